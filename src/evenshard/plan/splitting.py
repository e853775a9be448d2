"""Stratified splits that keep units whole. A unit is a group, a set of copies, or a single record.

Records are dealt to buckets by unit. Each bucket is surveyed, one worker allots splits to the groups and
quotas to the buckets, and each bucket then fills its quotas.
"""

import dataclasses

import numpy as np

from evenshard.common.columns import runs
from evenshard.common.hashing import mix
from evenshard.plan import groups, quotas
from evenshard.plan.links import positions_in
from evenshard.plan.partitions import WHERE, made, shuffled

FREE = 255  # in `pinned`: the record has no split yet
# `key` is a hash of the name and the seed: the random order.
CANDIDATE = np.dtype([*WHERE, ("key", "<u8"), ("unit", "<u8"), ("stratum", "<u4"), ("pinned", "u1")])
CHOICE = np.dtype([*WHERE, ("split", "u1")])
# The records of one unit that have one class and one pin. `key` is that of the first.
_CELL = np.dtype([("unit", "<u8"), ("key", "<u8"), ("stratum", "<u4"), ("records", "<u4"), ("pinned", "u1")])
_FEW_SINGLES = 64  # with --group-by, a class of so few is placed as its groups are, to reach every split


@dataclasses.dataclass(frozen=True)
class Survey:
    """Of one bucket."""

    bucket: int
    strata: np.ndarray  # those that have single records with no split yet,
    singles: np.ndarray  # how many,
    last_keys: np.ndarray  # and the greatest key of each
    cells: np.ndarray  # of the units of several records
    pinned: np.ndarray  # _CELL, of the single records that have a split


@dataclasses.dataclass(frozen=True)
class Allotment:
    """For one bucket."""

    units: np.ndarray  # its units of several records, sorted,
    splits: np.ndarray  # and the split of each
    quotas: np.ndarray  # of single records, by the survey's strata and by split


def survey(bucket: int, rows: np.ndarray, grouped: bool) -> Survey:
    """`grouped` says that the user has named groups."""
    units = np.sort(rows["unit"])
    single = positions_in(units[1:][units[1:] == units[:-1]], rows["unit"]) < 0
    free = single & (rows["pinned"] == FREE)
    if grouped:
        rare = np.bincount(rows["stratum"], free)[rows["stratum"]] < _FEW_SINGLES
        single, free = single & ~(rare & free), free & ~rare
    stratum = rows["stratum"][free]
    counts = np.bincount(stratum)
    last_keys = np.zeros(len(counts), np.uint64)
    np.maximum.at(last_keys, stratum, rows["key"][free])
    strata, pinned = np.flatnonzero(counts), rows[single & ~free]
    pinned["unit"] = 0
    return Survey(bucket, strata, counts[strata], last_keys[strata], _cells(rows[~single]), _cells(pinned))


def _cells(rows: np.ndarray) -> np.ndarray:
    rows = rows.take(np.lexsort([rows[field] for field in ("key", "pinned", "stratum", "unit")]))
    bounds = runs(rows[["unit", "stratum", "pinned"]])
    cells = np.empty(len(bounds) - 1, _CELL)
    for field in ("unit", "key", "stratum", "pinned"):
        cells[field] = rows[field][bounds[:-1]]
    cells["records"] = np.diff(bounds)
    return cells


def allot(surveys: list[Survey], shares: np.ndarray, grouped: bool) -> dict[int, Allotment]:
    """By bucket. A split of share 0 keeps what is pinned to it, and gets no more."""
    surveys = sorted(surveys, key=lambda each: each.bucket)
    cells, pinned = (np.concatenate([getattr(each, key) for each in surveys]) for key in ("cells", "pinned"))
    strata = np.unique(np.concatenate([cells["stratum"], pinned["stratum"], *(s.strata for s in surveys)]))
    for table in (cells, pinned):
        table["stratum"] = np.searchsorted(strata, table["stratum"])
    singles, luck = np.zeros(len(strata), np.int64), np.zeros(len(strata), np.uint64)
    for each in surveys:
        rows = np.searchsorted(strata, each.strata)
        singles[rows] += each.singles
        luck[rows] = np.maximum(luck[rows], each.last_keys)

    taken = np.zeros((len(strata), len(shares)), np.int64)
    np.add.at(taken, (pinned["stratum"], pinned["pinned"]), pinned["records"])
    wanted = (singles.sum() + taken.sum() + cells["records"].sum()) * shares / shares.sum()
    units, splits = _place_units(cells, taken, singles, wanted, grouped)
    left = _quotas(taken, singles, wanted, luck)

    allotments = {}
    for each in surveys:
        rows, own = np.searchsorted(strata, each.strata), np.unique(each.cells["unit"])
        share = quotas.divide(left[rows], each.singles, (mix(each.last_keys) >> np.uint64(32)) / 2.0**32)
        left[rows] -= share
        allotments[each.bucket] = Allotment(own, splits[np.searchsorted(units, own)], share)
    return allotments


def _place_units(
    cells: np.ndarray, taken: np.ndarray, singles: np.ndarray, wanted: np.ndarray, grouped: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The units, sorted, and their splits. Their records are added to `taken`, which is by class and split."""
    cells = cells.take(np.lexsort((cells["key"], cells["unit"])))
    bounds = runs(cells["unit"])
    first, unit = cells[bounds[:-1]], np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    # New records follow their unit. Where it lies in two splits, they take the earlier, which is train.
    splits = np.full(len(first), FREE, np.uint8)
    np.minimum.at(splits, unit, cells["pinned"])

    def count(which: np.ndarray) -> None:
        split = np.where(cells["pinned"] == FREE, splits[unit], cells["pinned"])
        np.add.at(taken, (cells["stratum"][which], split[which]), cells["records"][which])

    loose = splits[unit] == FREE
    count(~loose)
    order = np.flatnonzero(splits == FREE)
    order = order[np.lexsort((first["key"][order], first["stratum"][order]))]
    weights = np.bincount(unit, cells["records"]).astype(np.int64)[order]
    target = groups.Target(wanted, taken.sum(axis=0), int(singles.sum()))
    placed = groups.place_groups(weights, target)
    if grouped:
        rank = np.empty(len(first), np.int64)
        rank[order] = np.arange(len(order))
        by_luck = np.flatnonzero(loose)[np.argsort(cells["key"][loose], kind="stable")]
        present = (taken > 0) | (singles[:, None] * wanted >= wanted.sum())
        stratum = cells["stratum"][by_luck].astype(np.int64)
        placed = groups.spread_classes(placed, weights, rank[unit[by_luck]], stratum, present, target)
    splits[order] = placed
    count(loose)
    return first["unit"], splits


def _quotas(taken: np.ndarray, singles: np.ndarray, wanted: np.ndarray, luck: np.ndarray) -> np.ndarray:
    """By class and split. Ties between classes go by `luck`."""
    ideal = np.maximum(np.outer(singles + taken.sum(axis=1), wanted / wanted.sum()) - taken, 0)
    ideal *= (singles / np.maximum(ideal.sum(axis=1), 1e-12))[:, None]
    return quotas.round_table(
        ideal, singles, quotas.fill(taken.sum(axis=0), int(singles.sum()), wanted), luck
    )


def assign(rows: np.ndarray, allotment: Allotment) -> np.ndarray:
    """CHOICE for one bucket."""
    rows = shuffled(rows)
    split, unit = rows["pinned"].copy(), positions_in(allotment.units, rows["unit"])
    follows = (split == FREE) & (unit >= 0)
    split[follows] = allotment.splits[unit[follows]]
    free = np.flatnonzero(split == FREE)
    stratum = rows["stratum"][free]
    free = free[np.argsort(stratum.astype(np.min_scalar_type(stratum.max(initial=0))), kind="stable")]
    strata, splits = allotment.quotas.shape
    split[free] = np.repeat(np.tile(np.arange(splits, dtype=np.uint8), strata), allotment.quotas.ravel())
    return made(CHOICE, batch=rows["batch"], row=rows["row"], split=split)


@dataclasses.dataclass(frozen=True)
class Leaks:
    units: int  # that are pinned to several splits
    bridges: np.ndarray  # CANDIDATE: their records that have no split yet


def leaks(rows: np.ndarray) -> Leaks:
    held = rows[rows["pinned"] != FREE]
    held = held.take(np.argsort(held["unit"]))
    torn = (held["unit"][1:] == held["unit"][:-1]) & (held["pinned"][1:] != held["pinned"][:-1])
    units = np.unique(held["unit"][1:][torn])
    return Leaks(len(units), rows[(rows["pinned"] == FREE) & (positions_in(units, rows["unit"]) >= 0)])
