"""What is known of the whole input once it has been inspected."""

import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from evenshard import storage
from evenshard.common.split_names import TRAIN
from evenshard.errors import DataError, UsageError
from evenshard.format.record_schema import RecordSchema
from evenshard.plan import partitions
from evenshard.sources.classes import MAX_CLASSES, Classes, number_classes
from evenshard.sources.options import MAX_SPLITS, Build
from evenshard.stats.accumulators import merge
from evenshard.steps import checks, output
from evenshard.steps.inspection import POOL, BatchHandle, Listed
from evenshard.steps.job import Job


@dataclasses.dataclass(frozen=True)
class DatasetSummary:
    schema: RecordSchema
    splits: dict[str, float]  # each split, in the order of their numbers, with about how many records it gets
    classes: Classes
    unlabelled: tuple[str, ...]  # ready-made splits whose labels only stand for "unknown"
    first_row: np.ndarray  # for each batch: the number of its first row within its series
    buckets: int
    small_classes: int
    totals: dict[str, Any]  # the handles' tallies, less the classes
    fingerprint: str  # differs for any other input or options

    def staged(self, job: Job) -> str:
        """Where the dataset is put together."""
        return output.staging(job, self.fingerprint)


def summarize_input(
    job: Job, listed: Listed, schema: RecordSchema | None, handles: Iterable[BatchHandle]
) -> DatasetSummary:
    totals, kept = add_up(listed, handles)
    checks.check_rejects(job, totals, kept)
    return summary_of(job, listed, schema or RecordSchema(), totals, kept)


def add_up(listed: Listed, handles: Iterable[BatchHandle]) -> tuple[dict[str, Any], list[BatchHandle]]:
    """The handles' tallies, and the handles in order, the listing's first, with only their examples of rejects."""
    totals = merge({"records": {}, "classes": {}}, listed.handle.tally)
    kept = [listed.handle]
    for handle in handles:
        counts = {split: msgspec.json.decode(text) for split, text in handle.tally["classes"].items()}
        merge(
            totals,
            {key: value for key, value in handle.tally.items() if key != "shown"} | {"classes": counts},
        )
        kept.append(dataclasses.replace(handle, tally={"shown": handle.tally["shown"]}))
        if any(len(classes) > MAX_CLASSES for classes in totals["classes"].values()):
            raise DataError(
                f"there are over {MAX_CLASSES:,} classes: is the label an id, or a quantity to predict?"
            )
    del totals["shown"]
    totals["passed"] = listed.listing.passed or {}
    totals["input_bytes"] = listed.listing.input_bytes or totals.get("input_bytes", 0)
    return totals, sorted(kept, key=lambda handle: handle.index)


def take_unlabelled(job: Job, totals: dict[str, Any]) -> tuple[str, ...]:
    """Takes the splits whose labels stand for "unknown" out of the counts of classes."""
    splits = checks.unlabelled_splits(job, totals["classes"])
    for split in splits:
        totals["guesses"][f"{split} has no labels: all of them are -1"] = 1
        del totals["classes"][split]
    return splits


def summary_of(
    job: Job, listed: Listed, schema: RecordSchema, totals: dict[str, Any], handles: list[BatchHandle]
) -> DatasetSummary:
    unlabelled, by_split = take_unlabelled(job, totals), totals.pop("classes")
    counts: dict[str, int] = functools.reduce(merge, by_split.values(), {})
    checks.check_not_quantities(job, schema, listed.listing, counts)
    old = output.published(job) if job.build.update else None
    classes = number_classes(counts, listed.listing.class_numbers, job.build, schema, old)
    if job.build.classes is None:
        checks.check_shared_classes(classes, by_split)
    if job.local:
        classes = classes.saved_if_many(storage.join(job.work, "shuffle", os.urandom(12).hex()))

    records = sum(totals["records"].values())
    return DatasetSummary(
        schema=schema,
        splits=expected_splits(job.build, totals["records"]),
        classes=classes,
        unlabelled=unlabelled,
        first_row=first_rows(handles),
        buckets=partitions.bucket_count(records),
        small_classes=partitions.small_classes(classes.counts, partitions.part_count(records)),
        totals=totals,
        fingerprint=job.fingerprint(
            [os.path.basename(each.path) for each in handles], classes.fingerprint(), old and old.shards()
        ),
    )


def first_rows(handles: list[BatchHandle]) -> np.ndarray:
    """As in `DatasetSummary`, from the handles that `add_up` gives."""
    first, so_far = [], Counter[str | None]()
    for handle in handles[1:]:
        first.append(so_far[handle.series])
        so_far[handle.series] += handle.rows
    return np.array(first)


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
