"""Checks that need the whole input: too many rejects, and labels that cannot be what was meant."""

import shlex
from typing import Any

from evenshard.common.formatting import some
from evenshard.common.split_names import TRAIN
from evenshard.errors import DataError
from evenshard.format.record_schema import RecordSchema
from evenshard.sources.classes import Classes
from evenshard.sources.model import Listing
from evenshard.sources.options import allowed
from evenshard.steps import output
from evenshard.steps.inspection import POOL, BatchHandle
from evenshard.steps.job import Job

_MANY_CLASSES = 100


def check_rejects(job: Job, totals: dict[str, Any], handles: list[BatchHandle]) -> None:
    if problem := _too_many_rejected(job, totals) or _too_many_unlabelled(job, totals):
        shown = [line for handle in handles for line in handle.tally["shown"]][:3]
        where = [f"(all are in {output.save_failed_rejects(job, handles)})"] if shown else []
        raise DataError("\n  ".join([problem, *shown, *where]))


def _by_split(job: Job, totals: dict[str, Any], key: str) -> list[tuple[str, int, int]]:
    """Where they are, as words; how many inputs were counted under `key`; and how many inputs there were."""
    records, counts = dict(totals["records"]), dict(totals[key])
    # The user's code may have dropped most of the sound inputs.
    records |= {split: max(count, records.get(split, 0)) for split, count in totals["passed"].items()}
    if job.build.resplit:
        records, counts = ({POOL: sum(each.values())} if each else {} for each in (records, counts))
    if POOL not in records and records and POOL in counts:
        # Inputs that belong to no split, such as listed names with no file, weigh on the largest.
        largest = max(records, key=lambda split: records[split])
        counts[largest] = counts.get(largest, 0) + counts.pop(POOL)
    return [
        (f" in {split}" * bool(split), n, n + records.get(split, 0)) for split, n in sorted(counts.items())
    ]


def _too_many_rejected(job: Job, totals: dict[str, Any]) -> str | None:
    if not totals["records"]:
        return None if totals["unlabelled"] else "no record could be read"
    for where, count, inputs in _by_split(job, totals, "rejects"):
        problem = f"{count:,} of {inputs:,} inputs{where} were rejected"
        if count == inputs:
            return problem
        if count > allowed(job.build.max_rejects, inputs):
            return f"{problem}, more than --max-rejects {job.build.max_rejects} allows: mend them or raise it"
    return None


def _too_many_unlabelled(job: Job, totals: dict[str, Any]) -> str | None:
    for where, count, inputs in _by_split(job, totals, "unlabelled"):
        if count > allowed(job.build.max_unlabelled, inputs) or not totals["records"]:
            return (
                f"{count:,} of {inputs:,} rows{where} have no label. To leave them out, pass --max-unlabelled "
                '100%. If "NA", "null" or the like is the name of a class, pass --keep-na'
            )
    return None


def unlabelled_splits(job: Job, classes: dict[str, dict[str, int]]) -> tuple[str, ...]:
    """Those whose every label is -1, where no other split has that class. `classes` is by ready-made split."""
    blank = [split for split, own in classes.items() if set(own) == {"-1"} and split not in (TRAIN, POOL)]
    others = [own for split, own in classes.items() if split not in blank]
    if not any(others) or any("-1" in own for own in others) or "-1" in (job.build.label_map or ()):
        return ()
    if blank and job.build.resplit:
        raise DataError(
            f"--resplit would mix {blank[0]}, whose labels are all -1, into the others: leave it out"
        )
    return tuple(sorted(blank))


def check_not_quantities(job: Job, schema: RecordSchema, listing: Listing, counts: dict[str, int]) -> None:
    """Prices and ids are whole numbers too."""
    undecided = job.options.get("regression", False) is None and not (
        job.build.classes or listing.class_numbers
    )
    if undecided and schema.integer_labels and len(counts) > _MANY_CLASSES:
        once = sum(count == 1 for count in counts.values())
        if once >= 0.9 * len(counts) and all(name.removeprefix("-").isdecimal() for name in counts):
            raise DataError(
                f"the label has {len(counts):,} different whole numbers, and {once:,} occur once: pass "
                "--regression if it is a quantity to predict, or --no-regression if these are classes"
            )


def check_shared_classes(classes: Classes, by_split: dict[str, dict[str, int]]) -> None:
    if not by_split.keys() - {TRAIN, POOL}:
        return
    final = {split: set(classes.renamed(list(names))) for split, names in by_split.items()}
    train = final.get(TRAIN, set()) | final.get(POOL, set())
    for split, own in sorted(final.items()):
        if train and own and not own & train:
            renaming = shlex.quote(f"{min(own)}={min(train)}")
            raise DataError(
                f"{split} shares no class with train: it has {some(sorted(own))}, and train has "
                f"{some(sorted(train))}. Rename them with --label-map {renaming}, or, if they "
                "are meant to differ, list them all with --classes"
            )
