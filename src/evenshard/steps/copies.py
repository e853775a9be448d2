"""The steps that find near copies, and say where they ended up."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from evenshard.common import columns
from evenshard.plan import near_copies, partitions
from evenshard.plan.links import Links, connect, positions_in
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.inspection import BatchHandle
from evenshard.steps.job import Job, Keyed, KeyGroup, ShuffleBlock, receive_rows
from evenshard.steps.references import Assigned, load_refs

_TASK_SIGNATURES = 100_000  # from so many on, the sortings are shared among tasks
_EXAMPLES, _SHOWN = 12, 4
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


@dataclasses.dataclass(frozen=True)
class Member:
    leader: int
    content: int
    name: str
    split: str
    classes: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Sightings:
    """In one batch."""

    members: list[Member]
    look_alikes: Counter[str]  # by split


def sightings(job: Job, batch: Assigned, summary: DatasetSummary, copies: Copies) -> Sightings:
    refs, names = load_refs(summary, batch.handle), list(summary.splits)
    if (column := refs.get("content")) is None:
        return Sightings([], Counter())
    content = column.to_numpy()
    alike = Counter(
        names[split] for split in batch.splits[positions_in(copies.look_alikes, content) >= 0].tolist()
    )
    rows = np.flatnonzero(positions_in(copies.links.members, content) >= 0)
    if not len(rows):
        return Sightings([], alike)
    table = refs.table.select([key for key in ("name", "classes") if key in refs.table.column_names]).take(
        rows
    )
    own = zip(
        copies.links.leader_of(content[rows]).tolist(),
        content[rows].tolist(),
        table.to_pylist(),
        batch.splits[rows].tolist(),
        strict=True,
    )
    members = [
        Member(leader, each, row["name"], names[split], tuple(sorted(set(row.get("classes") or ()))))
        for leader, each, row, split in own
    ]
    return Sightings(members, alike)


@dataclasses.dataclass(frozen=True)
class CopiesReport:
    by_split: dict[str, dict[str, Any]]  # `near_copies` in statistics.json
    listing: bytes  # near_copies.jsonl


def report(job: Job, seen: Iterable[Sightings], summary: DatasetSummary) -> CopiesReport:
    by_split: dict[str, dict[str, Any]] = {
        split: {"records": 0, "across_splits": 0, "labels_disagree": 0, "look_alikes": 0, "examples": []}
        for split in summary.splits
    }
    sets, lines = defaultdict(list), []
    for batch in seen:
        for split, count in batch.look_alikes.items():
            by_split[split]["look_alikes"] += count
        for member in batch.members:
            sets[member.leader].append(member)
    ordered = (sorted(members, key=lambda each: (each.name, each.split)) for members in sets.values())
    for members in sorted(ordered, key=lambda members: (members[0].name, members[0].split)):
        faults = {
            "across_splits": len({each.split for each in members}) > 1,
            "labels_disagree": _disagree(members),
        }
        records = [{"name": each.name, "split": each.split, "classes": each.classes} for each in members]
        lines.append({**faults, "records": records})
        for each in members:
            for key, is_so in {"records": True, **faults}.items():
                by_split[each.split][key] += is_so
        if any(faults.values()) and len(examples := by_split[members[0].split]["examples"]) < _EXAMPLES:
            examples.append(list({(own["split"], own["classes"]): own for own in records}.values())[:_SHOWN])
    return CopiesReport(by_split, msgspec.json.Encoder().encode_lines(lines))


def _disagree(members: list[Member]) -> bool:
    """Of the pictures: tiles that were cut from one may well differ."""
    by_picture = defaultdict[int, set[str]](set)
    for each in members:
        by_picture[each.content].update(each.classes)
    return len({frozenset(classes) for classes in by_picture.values() if classes}) > 1
