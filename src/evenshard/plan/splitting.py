"""Stratified splits that keep groups whole."""

import itertools

import numpy as np

from evenshard.common.columns import offsets_of
from evenshard.common.hashing import mix

_SEARCH_BITS = 1 << 28  # of the subset-sum table: 32 MB
_FEW_GROUPS = 100  # so few that a second try from another start may fit better, and costs nothing


def apportion(total: int, weights: np.ndarray) -> np.ndarray:
    """Whole numbers that add up to `total`, each within one of its share, and not 0 where that allows."""
    exact = (
        total * weights / weights.sum() if weights.sum() > 0 else np.full(len(weights), total / len(weights))
    )
    counts = np.floor(exact + 1e-9).astype(np.int64)
    claim = exact - counts + ((counts == 0) & (exact > 0))
    counts[np.argsort(-claim, kind="stable")[: total - counts.sum()]] += 1
    return counts


def wanted_by_part(sizes: list[int], shares: np.ndarray) -> list[np.ndarray]:
    """Each part's quotas. Rounding errors carry over, so that the whole is as exact as one part."""
    shares = shares / shares.sum()
    if len(sizes) == 1:
        return [sizes[0] * shares]
    given, found = np.zeros(len(shares)), []
    for size, so_far in zip(sizes, itertools.accumulate(sizes), strict=True):
        found.append(apportion(size, np.maximum(so_far * shares - given, 0)).astype(float))
        given += found[-1]
    return found


def assign_splits(stratum: np.ndarray, unit: np.ndarray | None, wanted: np.ndarray) -> np.ndarray:
    """The split of each record. Records come in random order, and those of one `unit` stay together."""
    labels, stratum = np.unique(stratum, return_inverse=True)
    split = np.zeros(len(stratum), np.uint8)
    single = np.ones(len(stratum), bool)
    if unit is not None:
        _, first, unit, weight = np.unique(unit, return_index=True, return_inverse=True, return_counts=True)
        single = weight[unit] == 1
        groups = np.flatnonzero(weight > 1)
        groups = groups[np.lexsort((first[groups], stratum[first[groups]]))]
        of_unit = np.zeros(len(weight), np.uint8)
        of_unit[groups] = _place_groups(weight[groups], int(single.sum()), wanted)
        split = of_unit[unit]

    shape = (len(labels), len(wanted))
    taken = np.bincount(stratum[~single] * shape[1] + split[~single], minlength=shape[0] * shape[1]).reshape(
        shape
    )
    singles = np.bincount(stratum[single], minlength=shape[0])
    ideal = np.maximum(np.outer(singles + taken.sum(axis=1), wanted / wanted.sum()) - taken, 0)
    ideal *= (singles / np.maximum(ideal.sum(axis=1), 1e-12))[:, None]
    # Ties between classes go by the place of a record of theirs, which is random.
    luck = np.empty(shape[0], np.int64)
    luck[stratum] = np.arange(len(stratum))
    counts = _round(ideal, singles, _fill(taken.sum(axis=0), int(singles.sum()), wanted), luck)

    rows = np.flatnonzero(single)
    rows = rows[np.argsort(stratum[rows].astype(np.min_scalar_type(shape[0])), kind="stable")]
    split[rows] = np.repeat(np.tile(np.arange(shape[1], dtype=np.uint8), shape[0]), counts.ravel())
    return split


def _fill(taken: np.ndarray, singles: int, wanted: np.ndarray) -> np.ndarray:
    """How many single records each split gets, beside the groups that it has."""
    room = np.maximum(wanted - taken, 0)
    if not taken.any() or singles == 0:
        return apportion(singles, room)
    # Where groups overfill one split, the others share the lack equally.
    ordered = np.sort(room)[::-1]
    level = max(0.0, ((np.cumsum(ordered) - singles) / np.arange(1, len(room) + 1)).max())
    return apportion(singles, np.maximum(room - level, 0))


def _round(ideal: np.ndarray, rows: np.ndarray, columns: np.ndarray, luck: np.ndarray) -> np.ndarray:
    """Whole numbers near `ideal`, with these sums for its rows and columns."""
    counts = np.floor(ideal + 1e-9).astype(np.int64)
    rank = np.argsort(np.argsort(counts - ideal, axis=1, kind="stable"), axis=1)
    counts += rank < (rows - counts.sum(axis=1))[:, None]
    while (excess := counts.sum(axis=0) - columns).any():
        over, under = excess.argmax(), excess.argmin()
        able = np.flatnonzero(counts[:, over])
        gain = (counts[able, over] - ideal[able, over]) - (counts[able, under] - ideal[able, under])
        order = np.lexsort((luck[able], -gain.round(9)))
        moved = able[order[: min(excess[over], -excess[under])]]
        counts[moved, over] -= 1
        counts[moved, under] += 1
    return counts


def _place_groups(weights: np.ndarray, singles: int, wanted: np.ndarray) -> np.ndarray:
    """The split of each group. They come class by class, in random order within each."""
    best: tuple[tuple[int, float], np.ndarray] | None = None
    for attempt in range(40 if len(weights) <= _FEW_GROUPS else 1):
        order = np.argsort(mix(np.arange(len(weights)), attempt)) if attempt else np.arange(len(weights))
        split = np.empty(len(weights), np.uint8)
        split[order] = _in_proportion(weights[order], wanted / wanted.sum())
        misfit = _exchange(split, weights, singles, wanted)
        if best is None or misfit < best[0]:
            best = misfit, split
        if misfit == (0, 0):
            break
    assert best is not None
    return best[1]


def _in_proportion(weights: np.ndarray, shares: np.ndarray) -> list[int]:
    """Each goes to the split that is furthest behind, so every run of groups is shared out fairly."""
    given, found, part = [0] * len(shares), [], shares.tolist()
    # A group's own size has no say, or all large ones would go to the largest split.
    aims = offsets_of(weights)[:-1] + weights.sum() / max(1, len(weights))
    for weight, so_far in zip(weights.tolist(), aims.tolist(), strict=True):
        behind = [so_far * share - has for share, has in zip(part, given, strict=True)]
        found.append(behind.index(max(behind)))
        given[found[-1]] += weight
    return found


def _misfit(taken: np.ndarray, singles: int, wanted: np.ndarray) -> tuple[int, float]:
    """Empty splits, then the distance from the shares. (0, 0) where each is within one record."""
    totals = taken + _fill(taken, singles, wanted)
    off = np.abs(totals - wanted)
    return int(((totals == 0) & (wanted > 0)).sum()), 0 if off.max() <= 1 + 1e-9 else float((off**2).sum())


def _exchange(split: np.ndarray, weights: np.ndarray, singles: int, wanted: np.ndarray) -> tuple[int, float]:
    """Moves groups between two splits at a time, while that helps."""
    taken = np.bincount(split, weights, len(wanted)).astype(np.int64)
    misfit, improved = _misfit(taken, singles, wanted), True
    while improved:
        improved = False
        for a, b in itertools.combinations(range(len(wanted)), 2):
            if misfit == (0, 0):
                return misfit
            # In random order, so that the exchange falls on no one class.
            rows = np.flatnonzero((split == a) | (split == b))
            rows = rows[np.argsort(mix(rows))]
            steps = np.where(split[rows] == a, weights[rows], -weights[rows])
            sums = _Sums(steps)
            least, most = taken[a] - wanted[a], wanted[b] - taken[b]
            shift = np.zeros(len(wanted), np.int64)
            shift[[a, b]] = -1, 1
            near = {x for aim in (least, most, (least + most) / 2) for x in sums.near(aim)}
            found, _, amount = min((_misfit(taken + shift * x, singles, wanted), abs(x), x) for x in near)
            if found < misfit:
                moved = rows[sums.subset(amount)]
                split[moved] = a + b - split[moved]
                taken, misfit, improved = taken + shift * amount, found, True
    return misfit


class _Sums:
    """The sums that subsets of the first steps reach, as bit sets."""

    def __init__(self, steps: np.ndarray) -> None:
        fits = np.cumsum(np.abs(steps)) * np.arange(1, len(steps) + 1) <= _SEARCH_BITS
        self.steps = steps[fits].tolist()
        self.zero = -sum(step for step in self.steps if step < 0)
        self.tables = [1 << self.zero]
        for step in self.steps:
            last = self.tables[-1]
            self.tables.append(last | (last << step if step > 0 else last >> -step))

    def near(self, aim: float) -> list[int]:
        """Up to two reachable sums on each side of `aim`."""
        table = self.tables[-1]
        bits = np.frombuffer(table.to_bytes(table.bit_length() // 8 + 1, "little"), np.uint8)
        sums = np.flatnonzero(np.unpackbits(bits, bitorder="little")) - self.zero
        at = int(np.searchsorted(sums, aim))
        return sums[max(0, at - 2) : at + 2].tolist()

    def subset(self, total: int) -> list[int]:
        """Steps that add up to `total`, from as near the start as can be."""
        found = []
        for i in reversed(range(len(self.steps))):
            if not self.tables[i] >> (total + self.zero) & 1:
                found.append(i)
                total -= self.steps[i]
        return found


def linked_units(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From pairs of units that must stay together: those units, sorted, and one leader for each set."""
    units, ends = np.unique(pairs, return_inverse=True)
    ends = ends.reshape(-1, 2)
    leader = np.arange(len(units))
    while (leader[ends[:, 0]] != leader[ends[:, 1]]).any():
        roots = leader[ends]
        np.minimum.at(leader, roots.max(axis=1), roots.min(axis=1))
        while (leader != (above := leader[leader])).any():
            leader = above
    return units, units[leader]
