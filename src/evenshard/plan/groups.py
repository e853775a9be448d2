"""Gives whole groups to splits: near the shares, and with every class in every split where it can be."""

import dataclasses
import itertools
from collections.abc import Iterable

import numpy as np

from evenshard.common.columns import offsets_of, runs
from evenshard.common.hashing import mix
from evenshard.plan.quotas import fill

_SEARCH_BITS = 1 << 28  # of the subset-sum table: 32 MB
_FEW_GROUPS = 100  # so few that a second try from another start may fit better, and costs nothing
_FEW_SPLITS = 6  # so few that every pair of them is tried
_MOST_TRIES, _TRIED_CELLS = 200, 50_000
Misfit = tuple[int, float]


@dataclasses.dataclass(frozen=True)
class Target:
    wanted: np.ndarray  # records in each split
    held: np.ndarray  # those that each has already
    singles: int  # records of no group, which fill what the groups leave

    def misfit(self, taken: np.ndarray) -> Misfit:
        """Empty splits, then the distance from the shares. (0, 0) where each is within one record."""
        totals = taken + fill(taken, self.singles, self.wanted)
        off = np.abs(totals - self.wanted)
        empty = int(((totals == 0) & (self.wanted > 0)).sum())
        return empty, 0 if off.max() <= 1 + 1e-9 else float((off**2).sum())

    def taken(self, split: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.held + np.bincount(split, weights, len(self.wanted)).astype(np.int64)


def place_groups(weights: np.ndarray, target: Target) -> np.ndarray:
    """The split of each group. They come class by class, in random order within each."""
    best: tuple[Misfit, np.ndarray] | None = None
    room = np.maximum(target.wanted - target.held, 0)
    few = len(weights) <= _FEW_GROUPS and len(room) <= _FEW_SPLITS
    for attempt in range(40 if few else 1):
        order = np.argsort(mix(np.arange(len(weights)), attempt)) if attempt else np.arange(len(weights))
        split = np.empty(len(weights), np.uint8)
        split[order] = _in_proportion(weights[order], room / max(room.sum(), 1e-12))
        if len(room) > _FEW_SPLITS:
            _fill_empty(split, weights, target)
        misfit = _exchange(split, weights, target)
        if best is None or misfit < best[0]:
            best = misfit, split
        if misfit == (0, 0):
            break
    assert best is not None
    return best[1]


def spread_classes(
    split: np.ndarray,
    weights: np.ndarray,
    group: np.ndarray,
    stratum: np.ndarray,
    present: np.ndarray,
    target: Target,
) -> np.ndarray:
    """Moves groups until each class that has a group for every split is in all that have room for one.

    `group` and `stratum` pair each group with its classes. `present` says, by class and split, where a class
    is anyway.
    """
    present, open_ = present | (target.wanted <= 0), int((target.wanted > 0).sum())
    enough = np.bincount(stratum, minlength=len(present)) + present.sum(axis=1) >= present.shape[1]
    reached = present.copy()
    reached[stratum, split[group]] = True
    if open_ < 2 or reached[enough].all():
        return split
    # A group of several classes may be the only one that two of them could use, so other orders are tried.
    mixed, tries = len(group) > len(weights), []
    for attempt in range(min(_MOST_TRIES, 1 + _TRIED_CELLS // (len(group) + present.size)) if mixed else 1):
        own = present.copy()
        witnesses = _witnesses(split, weights, group, stratum, own, enough, target, attempt)
        tries.append((int((~own[enough]).sum()), witnesses))
        if not tries[-1][0]:
            break
    split, fixed = min(tries, key=lambda each: each[0])[1]
    rest = dataclasses.replace(target, held=target.taken(split[fixed], weights[fixed]))
    split[~fixed] = place_groups(weights[~fixed], rest)
    return split


def _witnesses(
    split: np.ndarray,
    weights: np.ndarray,
    group: np.ndarray,
    stratum: np.ndarray,
    present: np.ndarray,
    enough: np.ndarray,
    target: Target,
    attempt: int,
) -> tuple[np.ndarray, np.ndarray]:
    """One group for each class and split, which is marked in `present`.

    At the first attempt, classes with the fewest groups choose first, as do small splits. Later, luck decides.
    """
    split, fixed = split.copy(), np.zeros(len(split), bool)
    room = np.ceil(target.wanted) - target.held
    by_class, by_group = np.argsort(stratum, kind="stable"), np.argsort(group, kind="stable")
    class_starts = offsets_of(np.bincount(stratum, minlength=len(present)))
    group_starts = runs(group[by_group])
    lacking = (~present[enough]).sum(axis=0)
    turns = np.argsort(np.diff(class_starts), kind="stable")
    if attempt:
        turns = np.argsort(mix(np.arange(len(present)), attempt))
        by_class = np.lexsort((mix(np.arange(len(group)), attempt), stratum))
    for kind in turns[enough[turns]].tolist():
        own = group[by_class[class_starts[kind] : class_starts[kind + 1]]]
        for to in np.argsort(target.wanted, kind="stable").tolist():
            free = own[~fixed[own] & (weights[own] <= room[to])]
            if present[kind, to] or not len(free):
                continue
            # Any that leaves room for the other classes, so that small splits do not get the smallest alone.
            modest = free if attempt % 2 else free[weights[free] * lacking[to] <= room[to]]
            chosen = modest[0] if len(modest) else free[weights[free].argmin()]
            split[chosen], fixed[chosen] = to, True
            room[to] -= weights[chosen]
            brought = stratum[by_group[group_starts[chosen] : group_starts[chosen + 1]]]
            lacking[to] -= (enough[brought] & ~present[brought, to]).sum()
            present[brought, to] = True
    return split, fixed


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


def _fill_empty(split: np.ndarray, weights: np.ndarray, target: Target) -> None:
    """Each empty split takes the smallest group that another can spare."""
    for empty in np.flatnonzero((target.taken(split, weights) == 0) & (target.wanted > 0)).tolist():
        spare = np.flatnonzero(np.bincount(split, minlength=len(target.wanted))[split] > 1)
        if len(spare):
            split[spare[weights[spare].argmin()]] = empty


def _pairs(surplus: np.ndarray) -> Iterable[tuple[int, int]]:
    if len(surplus) <= _FEW_SPLITS:
        return itertools.combinations(range(len(surplus)), 2)
    ranked = np.argsort(surplus, kind="stable")
    low, high = ranked[: len(ranked) // 2], ranked[: (len(ranked) - 1) // 2 : -1]
    return [
        pair for shift in range(3) for pair in zip(high.tolist(), np.roll(low, shift).tolist(), strict=True)
    ]


def _exchange(split: np.ndarray, weights: np.ndarray, target: Target) -> Misfit:
    """Moves groups between two splits at a time, while that helps."""
    taken, wanted = target.taken(split, weights), target.wanted
    misfit, improved = target.misfit(taken), True
    while improved:
        improved = False
        for a, b in _pairs(taken - wanted):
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
            found, _, amount = min((target.misfit(taken + shift * x), abs(x), x) for x in near)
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
