"""The steps that find near copies."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from evenshard.common import columns
from evenshard.plan import near_copies, partitions
from evenshard.plan.links import Links, connect
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.inspection import BatchHandle
from evenshard.steps.job import Job, Keyed, KeyGroup, ShuffleBlock, receive_rows

_TASK_SIGNATURES = 100_000  # from so many on, the sortings are shared among tasks
WithThumbnails = tuple[Iterable[ShuffleBlock], Iterable[ShuffleBlock]]


@dataclasses.dataclass(frozen=True)
class Copies:
    links: Links
    look_alikes: np.ndarray  # contents, sorted


def are_sought(job: Job) -> bool:
    return job.build.copies == "near" and job.options.get("quick") is False


def none(job: Job) -> Copies:
    return Copies(connect(np.empty((0, 2), np.uint64)), np.empty(0, np.uint64))


def _shape(summary: DatasetSummary) -> tuple[int, int]:
    """The sortings that one task does, and the slices into which each is cut."""
    records = sum(summary.totals["records"].values())
    return 1 if records > _TASK_SIGNATURES else near_copies.SORTINGS, partitions.part_count(records)


def signatures(job: Job, handle: BatchHandle, summary: DatasetSummary) -> Keyed:
    """Signatures by task of sorting; and under keys below 0, thumbnails by bucket."""
    refs = handle.refs()
    if "thumbnail" not in refs.column_names:
        return []
    refs = refs.select(["content", "thumbnail"]).drop_null()
    small = np.empty(len(refs), near_copies.THUMBNAIL)
    small["content"] = refs["content"].to_numpy()
    small["pixels"] = columns.unbinary(refs["thumbnail"])[0].reshape(small["pixels"].shape)
    rows, (each, slices) = near_copies.signatures(small), _shape(summary)
    keyed = job.send_rows(
        (-1 - key, own) for key, own in partitions.grouped(small, small["content"] % summary.buckets)
    )
    if slices == 1:
        (block,) = job.send([[rows.view(np.uint8)]])
        return keyed + [(sorting, block) for sorting in range(0, near_copies.SORTINGS, each)]
    for sorting in range(near_copies.SORTINGS):
        slice_ = (near_copies.sort_keys(rows["bits"], sorting) >> np.uint64(48)) % slices
        keyed += job.send_rows(partitions.grouped(rows, slice_ * near_copies.SORTINGS + sorting))
    return keyed


def neighbours(job: Job, task: KeyGroup, summary: DatasetSummary) -> Keyed:
    first = task[0] % near_copies.SORTINGS
    rows = receive_rows(task[1], near_copies.SIGNATURE)
    pairs = near_copies.neighbours(rows, range(first, first + _shape(summary)[0]))
    return job.send_rows(partitions.grouped(pairs, pairs["first"] % summary.buckets))


def fetch_first(job: Job, bucket: WithThumbnails, summary: DatasetSummary) -> Keyed:
    pairs = receive_rows(bucket[0], near_copies.PAIR)
    if not len(pairs):
        return []
    halves = near_copies.with_first_pixels(pairs, receive_rows(bucket[1], near_copies.THUMBNAIL))
    return job.send_rows(partitions.grouped(halves, halves["second"] % summary.buckets))


def confirm(job: Job, bucket: WithThumbnails) -> np.ndarray:
    halves = receive_rows(bucket[0], near_copies.HALF_PAIR)
    return near_copies.confirmed(
        halves, receive_rows(bucket[1] if len(halves) else (), near_copies.THUMBNAIL)
    )


def join_copies(job: Job, pairs: Iterable[np.ndarray], summary: DatasetSummary) -> Copies:
    every = np.concatenate([np.empty((0, 2), np.uint64), *pairs])
    return Copies(*near_copies.sets_of(every, sum(summary.totals["records"].values())))
