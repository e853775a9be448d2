"""What is known of the whole input once it has been inspected, and the checks that need that."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from evenshard.common.formatting import some
from evenshard.common.split_names import TRAIN
from evenshard.errors import DataError, UsageError
from evenshard.format.record_schema import RecordSchema
from evenshard.plan.partitions import part_count, small_classes
from evenshard.sources.classes import MAX_CLASSES, number_classes
from evenshard.sources.options import MAX_SPLITS, Build
from evenshard.stats.accumulators import merge
from evenshard.steps import output
from evenshard.steps.inspection import POOL, BatchHandle, Listed
from evenshard.steps.job import Job


@dataclasses.dataclass(frozen=True)
class DatasetSummary:
    schema: RecordSchema
    splits: dict[str, float]  # each split, in the order of their numbers, with about how many records it gets
    classes: dict[str, int]  # name to number
    found: dict[str, int]  # each class as it was found, to its position in `classes`
    rarity: np.ndarray  # for each position in `classes`: its rank, from 1 for the rarest
    first_row: np.ndarray  # for each batch: the number of its first row within its series
    series: np.ndarray  # for each batch: its series' rank by name
    parts: int
    small_classes: int
    totals: dict[str, Any]  # the handles' tallies, less the classes
    fingerprint: str  # differs for any other input or options

    def staged(self, job: Job) -> str:
        """Where the dataset is put together."""
        return output.staging(job, self.fingerprint)


def summarize_input(
    job: Job, listed: Listed, schema: RecordSchema | None, handles: Iterable[BatchHandle]
) -> DatasetSummary:
    totals = merge({"records": {}, "classes": {}}, listed.handle.tally)
    kept = [listed.handle]
    for handle in handles:
        merge(totals, {key: value for key, value in handle.tally.items() if key != "shown"})
        kept.append(dataclasses.replace(handle, tally={"shown": handle.tally["shown"]}))
        if any(len(classes) > MAX_CLASSES for classes in totals["classes"].values()):
            raise DataError(
                f"there are over {MAX_CLASSES:,} classes: is the label an id, or a quantity to predict?"
            )
    kept.sort(key=lambda handle: handle.index)
    _check_rejects(job, totals, kept)
    totals.pop("shown")
    schema = schema or RecordSchema()

    by_split = totals.pop("classes")
    raw = sorted({name for classes in by_split.values() for name in classes})
    final, numbers = number_classes(raw, listed.listing.class_numbers, job.build, schema)
    if job.build.classes is None:
        _check_shared_classes({split: {final[name] for name in names} for split, names in by_split.items()})
    position = {name: i for i, name in enumerate(numbers)}
    found = {name: position[final[name]] for name in raw}
    counts = np.zeros(len(numbers), np.int64)
    for classes in by_split.values():
        np.add.at(counts, [found[name] for name in classes], list(classes.values()))

    rank = {name: i for i, name in enumerate(sorted({handle.series or "" for handle in kept}))}
    first_row, rows_so_far = [], dict.fromkeys(rank, 0)
    for handle in kept[1:]:
        first_row.append(rows_so_far[handle.series or ""])
        rows_so_far[handle.series or ""] += handle.rows
    return DatasetSummary(
        schema=schema,
        splits=expected_splits(job.build, totals["records"]),
        classes=numbers,
        found=found,
        rarity=np.argsort(np.argsort(counts, kind="stable")) + 1,
        first_row=np.array(first_row),
        series=np.array([rank[handle.series or ""] for handle in kept[1:]]),
        parts=(parts := part_count(sum(totals["records"].values()))),
        small_classes=small_classes(counts, parts),
        totals=totals,
        fingerprint=job.fingerprint([os.path.basename(handle.path) for handle in kept], numbers, found),
    )


def expected_splits(build: Build, records: dict[str, int]) -> dict[str, float]:
    """From the records by ready-made split."""
    records = {POOL: sum(records.values())} if build.resplit else records
    splits: dict[str, float] = {name: count for name, count in records.items() if name != POOL}
    pool = records.get(POOL, 0)
    if build.split and (not pool or set(build.split) & set(splits)):
        raise UsageError(
            f"--split: the input has ready-made splits ({', '.join(sorted(splits))}), which are never changed. "
            "Leave --split out; or name the part to divide, as in --input DATA/train --input test=DATA/test; "
            "or pass --resplit to divide all anew"
        )
    shares = (build.split or {TRAIN: 1}) if pool else {}
    for name, share in shares.items():
        splits[name] = splits.get(name, 0) + pool * share / sum(shares.values())
    if len(splits) > MAX_SPLITS:
        raise DataError(f"there are {len(splits)} splits, and a dataset holds at most {MAX_SPLITS}")
    usual = {TRAIN: 0, "validation": 1, "test": 2}
    return dict(sorted(splits.items(), key=lambda item: (usual.get(item[0], 3), item[0])))


def _check_rejects(job: Job, totals: dict[str, Any], handles: list[BatchHandle]) -> None:
    records, rejects = dict(totals["records"]), dict(totals["rejects"])
    if job.build.resplit:
        records, rejects = ({POOL: sum(each.values())} if each else {} for each in (records, rejects))
    if POOL not in records and records and POOL in rejects:
        # Inputs that belong to no split, such as listed names with no file, weigh on the largest.
        largest = max(records, key=lambda split: records[split])
        rejects[largest] = rejects.get(largest, 0) + rejects.pop(POOL)
    problem = None if records else "no record could be read"
    for split, count in sorted(rejects.items()):
        inputs = count + records.get(split, 0)
        if records and (count > job.build.rejects_allowed(inputs) or count == inputs):
            problem = f"{count:,} of {inputs:,} inputs{f' in {split}' if split else ''} were rejected"
            if count < inputs:
                problem += f", more than --max-rejects {job.build.max_rejects} allows: mend them or raise it"
    if problem:
        shown = [line for handle in handles for line in handle.tally["shown"]][:3]
        where = [f"(all are in {output.save_failed_rejects(job, handles)})"] if shown else []
        raise DataError("\n  ".join([problem, *shown, *where]))


def _check_shared_classes(by_split: dict[str, set[str]]) -> None:
    train = by_split.get(TRAIN, set()) | by_split.get(POOL, set())
    for split, classes in sorted(by_split.items()):
        if train and classes and not classes & train:
            raise DataError(
                f"{split} shares no class with train: it has {some(sorted(classes))}, and train has "
                f"{some(sorted(train))}. Rename them with --label-map '{min(classes)}={min(train)}', or, if they "
                "are meant to differ, list them all with --classes"
            )
