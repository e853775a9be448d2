"""Gives each record a shard and a position, in tasks small enough for one worker.

References are dealt to buckets by their random key. Each bucket reports its counts; from these, each learns
where its share of every class starts in one endless round of the shards.

Where records are many and of like size, chance evens out the bytes, and each bucket deals its own records.
Otherwise the round tells which partition, a set of shards, each record belongs to, with exactly the counts that
those shards need. Each partition is then balanced on its own.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from evenshard.common.columns import offsets_of, runs
from evenshard.plan import balancing

PART_RECORDS = 5_000_000  # the most that one worker balances
BUCKET_RECORDS, _SOME_BUCKETS = 250_000, 32
WHERE = [("batch", "<u4"), ("row", "<u4")]
# `key` is a hash of the name and the seed: the random order. With --no-shuffle, it is the record's rank among
# those of its batch and split.
REFERENCE = np.dtype([*WHERE, ("key", "<u8"), ("stratum", "<u4"), ("size", "<u4"), ("split", "u1")])
PLACE = np.dtype([*WHERE, ("shard", "<u4"), ("position", "<u4")])
_SMALL_CLASS = 10_000
_MOST_STARTS = 1_000_000  # buckets times shards: every worker gets a table of so many numbers


def part_count(records: int) -> int:
    return max(1, -(-records // PART_RECORDS))


def bucket_count(records: int) -> int:
    """Enough for many cores, but few, as every batch sends to every bucket."""
    return max(part_count(records), min(_SOME_BUCKETS, -(-records // BUCKET_RECORDS)))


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
    order = _stable_order(keys)
    rows, keys = rows.take(order), keys[order]
    bounds = runs(keys).tolist()
    for start, stop in zip(bounds, bounds[1:], strict=False):
        yield int(keys[start]), rows[start:stop]


def shuffled(rows: np.ndarray) -> np.ndarray:
    """In the order of the keys, whatever order the rows came in."""
    order = np.argsort(rows["key"])
    keys = rows["key"][order]
    if (keys[1:] == keys[:-1]).any():  # records of one name
        order = np.lexsort((rows["row"], rows["batch"], rows["stratum"], rows["key"]))
    return rows.take(order)


@dataclasses.dataclass(frozen=True)
class BucketCounts:
    """Of one bucket."""

    bucket: int
    cells: np.ndarray  # distinct values of `_cells`, sorted
    records: np.ndarray  # in each cell
    bytes: np.ndarray
    squares: np.ndarray  # of the records' sizes
    largest: int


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


@dataclasses.dataclass(frozen=True)
class Plan:
    counts: ShardCounts
    parts: int
    before: dict[
        int, np.ndarray
    ]  # for each bucket and each of its cells: the split's records that come before
    # Where buckets deal their own records: for each, the position at which it starts in every shard.
    starts: dict[int, np.ndarray] | None


def _cells(references: np.ndarray, shuffle: bool) -> np.ndarray:
    """What must be counted to know where a record starts: its class, or, in the input's order, its batch."""
    return references["split"].astype(np.int64) << 32 | references["stratum" if shuffle else "batch"]


def small_classes(counts: np.ndarray, parts: int) -> int:
    """How many of the rarest classes stay whole: scattered, they would leave no bucket a choice of record."""
    return int((counts < _SMALL_CLASS).sum()) if parts > 1 else 0


def bucketed(
    references: np.ndarray, buckets: int, small: int, shuffle: bool
) -> Iterator[tuple[int, np.ndarray]]:
    """By ranges of the key, but for small classes."""
    if not shuffle:
        return grouped(references, references["batch"] % buckets)
    bucket = (references["key"] >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)
    if small:
        stratum = references["stratum"]
        bucket = np.where((stratum > 0) & (stratum <= small), stratum % buckets, bucket)
    return grouped(references, bucket)


def count(bucket: int, references: np.ndarray, shuffle: bool) -> BucketCounts:
    every, size = _cells(references, shuffle), references["size"].astype(float)
    cells = np.unique(every)
    cell = np.searchsorted(cells, every)
    sums = np.bincount(cell), np.bincount(cell, size), np.bincount(cell, size**2)
    return BucketCounts(bucket, cells, *sums, int(size.max()))


def plan(counts: list[BucketCounts], splits: int, asked: int | None, shuffle: bool, small: int) -> Plan:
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
    befores = {each.bucket: own for each, own in zip(counts, each_before, strict=True)}
    whole = ShardCounts(totals, size, offsets_of(np.array(shards)))
    by_chance = shuffle and not small and 1 < len(counts) <= _MOST_STARTS / whole.first_shard[-1]
    starts = _starts(counts, befores, whole) if by_chance and _chance_will_do(counts, whole) else None
    return Plan(whole, part_count(int(totals.sum())), befores, starts)


def _chance_will_do(counts: list[BucketCounts], whole: ShardCounts) -> bool:
    """Whether, by Bernstein's bound, every shard comes within 0.4% of the mean but once in ten billion."""
    squares = sum(np.bincount(c.cells >> 32, c.squares, len(whole.records)) for c in counts)
    shards, records = np.maximum(np.diff(whole.first_shard), 1), np.maximum(whole.records, 1)
    variance = np.maximum(squares - whole.bytes.astype(float) ** 2 / records, 0) / shards
    furthest = 7 * np.sqrt(variance) + 17 * max(each.largest for each in counts)
    return bool(((shards == 1) | (furthest <= 0.004 * whole.bytes / shards)).all())


def _starts(
    counts: list[BucketCounts], before: dict[int, np.ndarray], whole: ShardCounts
) -> dict[int, np.ndarray]:
    starts, filled = {}, np.zeros(whole.first_shard[-1], np.int64)
    for each in counts:
        starts[each.bucket] = filled.copy()
        for split in np.unique(each.cells >> 32).tolist():
            here, shards = each.cells >> 32 == split, whole.shards(split)
            first = before[each.bucket][here]
            got = _dealt(first + each.records[here], shards) - _dealt(first, shards)
            filled[whole.first_shard[split] : whole.first_shard[split + 1]] += got
    return starts


def _dealt(turns: np.ndarray, shards: int) -> np.ndarray:
    """What each shard gets, in all, from rounds that start at the first and last so many turns."""
    return (turns // shards).sum() + len(turns) - np.bincount(turns % shards, minlength=shards).cumsum()


def _turns(references: np.ndarray, before: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each split's rows in random order, and their turns in the round, class by class."""
    for split, rows in grouped(references, references["split"]):
        rows = shuffled(rows)
        counts = np.unique(rows["stratum"], return_counts=True)[1]
        starts, before = before[: len(counts)], before[len(counts) :]
        yield split, rows, np.arange(len(rows)) + np.repeat(starts - offsets_of(counts)[:-1], counts)


def _stable_order(keys: np.ndarray) -> np.ndarray:
    """NumPy sorts small integers in linear time."""
    return np.argsort(keys.astype(np.min_scalar_type(int(keys.max(initial=0)))), kind="stable")


def _ranks(shard: np.ndarray) -> np.ndarray:
    """Of each record among those of its shard."""
    counts, rank = np.bincount(shard), np.empty(len(shard), np.int64)
    rank[_stable_order(shard)] = np.arange(len(shard)) - np.repeat(offsets_of(counts)[:-1], counts)
    return rank


def _place_by_chance(bucket: int, references: np.ndarray, plan: Plan) -> np.ndarray:
    """PLACE for one bucket."""
    assert plan.starts
    places = []
    for split, rows, turns in _turns(references, plan.before[bucket]):
        shard = np.empty(len(rows), np.int64)
        shard[_stable_order(rows["stratum"])] = turns % plan.counts.shards(split)
        shard += plan.counts.first_shard[split]
        position = plan.starts[bucket][shard] + _ranks(shard)
        places.append(made(PLACE, batch=rows["batch"], row=rows["row"], shard=shard, position=position))
    return np.concatenate(places)


def to_partitions(bucket: int, references: np.ndarray, plan: Plan) -> Iterator[tuple[int, np.ndarray]]:
    """One bucket's references, by part. Part p holds shards p, p + parts, p + 2 × parts... of each split."""
    whole, parts = plan.counts, plan.parts
    for split, rows, turns in _turns(references, plan.before[bucket]):
        mean = whole.bytes[split] / whole.records[split]
        yield from grouped(
            rows, balancing.fill(turns % whole.shards(split) % parts, rows["stratum"], rows["size"], mean)
        )


def place(key: int, references: np.ndarray, plan: Plan, shuffle: bool) -> np.ndarray:
    """PLACE for one part, or for one bucket where `needs_partitions` is false."""
    if not shuffle:
        return _place_in_order(references, plan.counts, plan.before[key])
    if plan.starts:
        return _place_by_chance(key, references, plan)
    return _place_by_size(key, references, plan.counts, plan.parts)


def needs_partitions(plan: Plan, shuffle: bool) -> bool:
    return shuffle and not plan.starts


def _place_by_size(part: int, references: np.ndarray, whole: ShardCounts, parts: int) -> np.ndarray:
    found = []
    for split, rows in grouped(references, references["split"]):
        rows = shuffled(rows)
        own = np.arange(part, whole.shards(split), parts)
        shard = balancing.deal(rows["stratum"], rows["size"], len(own))
        position = _ranks(shard)
        shard = whole.first_shard[split] + own[shard]
        found.append(made(PLACE, batch=rows["batch"], row=rows["row"], shard=shard, position=position))
    return np.concatenate(found)


def _place_in_order(references: np.ndarray, whole: ShardCounts, before: np.ndarray) -> np.ndarray:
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
