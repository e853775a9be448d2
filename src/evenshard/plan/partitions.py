"""The plan, in parts small enough for one worker.

References are dealt to buckets by hash. Each bucket reports its counts; from these, each learns where its
share of every class starts in one endless round of the shards. That tells which part, a set of shards, each
record belongs to, with exactly the counts that those shards need. Each part is then dealt on its own.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from evenshard.common.columns import offsets_of, runs
from evenshard.plan import balancing, splitting

PART_RECORDS = 5_000_000
_WHERE = [("batch", "<u4"), ("row", "<u4")]
# `key` is a hash of the name and the seed: the random order. `hash` is of the content.
_WHAT = [("key", "<u8"), ("hash", "<u8"), ("stratum", "<u4")]
CANDIDATE = np.dtype([*_WHERE, *_WHAT, ("unit", "<u8")])
CHOICE = np.dtype([*_WHERE, ("split", "u1")])
# With --no-shuffle, `key` is the record's rank among those of its batch and split.
REFERENCE = np.dtype([*_WHERE, *_WHAT, ("size", "<u4"), ("labels", "<u4"), ("split", "u1")])
PLACE = np.dtype([*_WHERE, ("shard", "<u4"), ("position", "<u4")])
_EXAMPLES = 20
_SMALL_CLASS = 10_000


def part_count(records: int) -> int:
    return max(1, -(-records // PART_RECORDS))


def made(dtype: np.dtype, **fields: Any) -> np.ndarray:
    rows = np.empty(len(fields["row"]), dtype)
    for name, values in fields.items():
        rows[name] = values
    return rows


def grouped(rows: np.ndarray, keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each key with its rows, in their order."""
    if len(keys) and keys.min() == keys.max():
        yield int(keys[0]), rows
        return
    order = np.argsort(keys.astype(np.min_scalar_type(int(keys.max(initial=0)))), kind="stable")
    rows, keys = rows.take(order), keys[order]
    bounds = runs(keys).tolist()
    for start, stop in zip(bounds, bounds[1:], strict=False):
        yield int(keys[start]), rows[start:stop]


def shuffled(rows: np.ndarray) -> np.ndarray:
    """In the order of the keys, whatever order the rows came in."""
    order = np.argsort(rows["key"])
    keys = rows["key"][order]
    if (keys[1:] == keys[:-1]).any():  # records of one name
        order = np.lexsort((rows["stratum"], rows["hash"], rows["key"]))
    return rows.take(order)


def links(candidates: np.ndarray) -> np.ndarray:
    """Pairs of units that share an image. All copies of it must be among `candidates`."""
    rows = candidates.take(np.argsort(candidates["hash"]))
    linked = (rows["hash"][1:] == rows["hash"][:-1]) & (rows["unit"][1:] != rows["unit"][:-1])
    return np.stack([rows["unit"][1:][linked], rows["unit"][:-1][linked]], axis=1)


def relinked(unit: np.ndarray, units: np.ndarray, leaders: np.ndarray) -> np.ndarray:
    if not len(units):
        return unit
    at = np.minimum(np.searchsorted(units, unit), len(units) - 1)
    return np.where(units[at] == unit, leaders[at], unit)


def choose(candidates: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """CHOICE for one bucket. `split` is a position in `wanted`."""
    rows = shuffled(candidates)
    units = np.sort(rows["unit"])
    split = splitting.assign_splits(
        rows["stratum"], rows["unit"] if (units[1:] == units[:-1]).any() else None, wanted
    )
    return made(CHOICE, batch=rows["batch"], row=rows["row"], split=split)


@dataclasses.dataclass(frozen=True)
class BucketCounts:
    """Of one bucket."""

    bucket: int
    cells: np.ndarray  # distinct values of `_cells`, sorted
    records: np.ndarray  # in each cell
    bytes: np.ndarray
    duplicates: dict[int, dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class ShardCounts:
    """Of the whole dataset. Shards are numbered on through the splits."""

    records: np.ndarray  # in each split
    bytes: np.ndarray
    first_shard: np.ndarray  # of each split, and one past the last

    def shards(self, split: int) -> int:
        return int(self.first_shard[split + 1] - self.first_shard[split])

    def split_of(self, shard: int) -> int:
        return int(np.searchsorted(self.first_shard, shard, "right")) - 1


def _cells(references: np.ndarray, shuffle: bool) -> np.ndarray:
    """What must be counted to know where a record starts: its class, or, in the input's order, its batch."""
    return references["split"].astype(np.int64) << 32 | references["stratum" if shuffle else "batch"]


def small_classes(counts: np.ndarray, parts: int) -> int:
    """How many of the rarest classes stay whole: scattered, they would leave no bucket a choice of record."""
    return int((counts < _SMALL_CLASS).sum()) if parts > 1 else 0


def bucketed(references: np.ndarray, parts: int, small: int) -> Iterator[tuple[int, np.ndarray]]:
    """By content, but for small classes. Copies are then sought in a second set of buckets, numbered below 0."""
    by_content, stratum = references["hash"] % parts, references["stratum"]
    yield from grouped(references, np.where((stratum > 0) & (stratum <= small), stratum % parts, by_content))
    if small:
        yield from ((-1 - bucket, rows) for bucket, rows in grouped(references, by_content))


def count(bucket: int, references: np.ndarray, shuffle: bool, by_content: bool) -> BucketCounts:
    duplicates = _duplicates(references) if by_content or bucket < 0 else {}
    references = references[:0] if bucket < 0 else references
    every = _cells(references, shuffle)
    cells = np.unique(every)
    cell = np.searchsorted(cells, every)
    return BucketCounts(bucket, cells, np.bincount(cell), np.bincount(cell, references["size"]), duplicates)


def _duplicates(references: np.ndarray) -> dict[int, dict[str, Any]]:
    """Per split. Buckets go by content, so all copies are here."""
    hashes = np.sort(references["hash"])
    repeated = hashes[1:][hashes[1:] == hashes[:-1]]
    if not len(repeated):
        return {}
    rows = references[repeated[np.searchsorted(repeated[:-1], references["hash"])] == references["hash"]]
    rows = rows[np.lexsort((rows["row"], rows["batch"], rows["split"], rows["hash"]))]
    bounds = runs(rows["hash"])
    starts, sizes = bounds[:-1], np.diff(bounds)
    across = np.repeat(rows["split"][starts] != rows["split"][bounds[1:] - 1], sizes)
    labels = rows["labels"]  # 0 is no label, which disagrees with none
    lowest = np.minimum.reduceat(np.where(labels, labels, np.uint32(2**32 - 1)), starts)
    disagree = np.repeat(lowest < np.maximum.reduceat(labels, starts), sizes)
    copy = np.r_[False, (rows["hash"][1:] == rows["hash"][:-1]) & (rows["split"][1:] == rows["split"][:-1])]
    group = np.repeat(np.arange(len(starts)), sizes)
    found = {}
    for split in np.unique(rows["split"]).tolist():
        here = rows["split"] == split
        shown = [rows[starts[g] : bounds[g + 1]] for g in np.unique(group[here & disagree])[:_EXAMPLES]]
        found[split] = {
            "records": int((here & copy).sum()),
            "across_splits": int((here & across).sum()),
            "labels_disagree": int((here & disagree).sum()),
            "examples": [_witnesses(copies)[["batch", "row", "split"]].tolist() for copies in shown],
        }
    return found


def _witnesses(copies: np.ndarray) -> np.ndarray:
    """One copy for each of the first few labels."""
    return copies[np.sort(np.unique(copies["labels"], return_index=True)[1])[:5]]


def shape(
    counts: list[BucketCounts], splits: int, asked: int | None, shuffle: bool
) -> tuple[ShardCounts, dict[int, np.ndarray]]:
    """Also, for each bucket and each of its cells, how many records of the split come before."""
    counts = sorted(counts, key=lambda each: each.bucket)
    cells, records, held = (
        np.concatenate([getattr(c, key) for c in counts]) for key in ("cells", "records", "bytes")
    )
    split = cells >> 32
    totals, size = (np.bincount(split, each, splits).astype(np.int64) for each in (records, held))
    # Classes take their turns by the size of their records, so that like ones go to different parts.
    kind = np.unique(cells, return_inverse=True)[1]
    typical = (np.bincount(kind, held) / np.bincount(kind, records))[kind]
    order = np.lexsort((cells, typical, split) if shuffle else (cells,))
    before = np.empty(len(cells), np.int64)
    before[order] = offsets_of(records[order])[:-1] - offsets_of(totals)[split[order]]
    if not shuffle:  # a rank counts within its whole batch, over all buckets
        bounds = runs(cells[order])
        before[order] = np.repeat(before[order][bounds[:-1]], np.diff(bounds))
    shards = [balancing.shard_count(int(n), int(b), asked) for n, b in zip(totals, size, strict=True)]
    each_before = np.split(before, offsets_of(np.array([len(each.cells) for each in counts]))[1:-1])
    starts = {each.bucket: found for each, found in zip(counts, each_before, strict=True)}
    return ShardCounts(totals, size, offsets_of(np.array(shards))), starts


def to_partitions(
    references: np.ndarray, whole: ShardCounts, before: np.ndarray, parts: int
) -> Iterator[tuple[int, np.ndarray]]:
    """One bucket's references, by part. Part p holds shards p, p + parts, p + 2 × parts... of each split."""
    for split, rows in grouped(references, references["split"]):
        rows = shuffled(rows)
        counts = np.unique(rows["stratum"], return_counts=True)[1]
        starts, before = before[: len(counts)], before[len(counts) :]
        turns = np.arange(len(rows)) + np.repeat(starts - offsets_of(counts)[:-1], counts)
        mean = whole.bytes[split] / whole.records[split]
        yield from grouped(
            rows, balancing.fill(turns % whole.shards(split) % parts, rows["stratum"], rows["size"], mean)
        )


def place(part: int, references: np.ndarray, whole: ShardCounts, parts: int) -> np.ndarray:
    """PLACE for one part."""
    found = []
    for split, rows in grouped(references, references["split"]):
        rows = shuffled(rows)
        own = np.arange(part, whole.shards(split), parts)
        shard = balancing.deal(rows["stratum"], rows["size"], len(own))
        counts = np.bincount(shard)
        position = np.empty(len(rows), np.int64)
        order = np.argsort(shard.astype(np.min_scalar_type(len(own))), kind="stable")
        position[order] = np.arange(len(rows)) - np.repeat(offsets_of(counts)[:-1], counts)
        shard = whole.first_shard[split] + own[shard]
        found.append(made(PLACE, batch=rows["batch"], row=rows["row"], shard=shard, position=position))
    return np.concatenate(found)


def place_in_order(references: np.ndarray, whole: ShardCounts, before: np.ndarray) -> np.ndarray:
    """PLACE for one bucket, with --no-shuffle."""
    cell = np.unique(_cells(references, False), return_inverse=True)[1]
    turn = before[cell] + references["key"].astype(np.int64)
    split = references["split"]
    records, shards = whole.records[split], np.diff(whole.first_shard)[split]
    shard = turn * shards // records
    position = turn - -(-shard * records // shards)
    return made(
        PLACE,
        batch=references["batch"],
        row=references["row"],
        shard=whole.first_shard[split] + shard,
        position=position,
    )
