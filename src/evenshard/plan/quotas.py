"""Whole numbers of records for shares."""

import numpy as np


def apportion(total: int, weights: np.ndarray) -> np.ndarray:
    """Whole numbers that add up to `total`, each within one of its share, and not 0 where that allows."""
    exact = (
        total * weights / weights.sum() if weights.sum() > 0 else np.full(len(weights), total / len(weights))
    )
    counts = np.floor(exact + 1e-9).astype(np.int64)
    claim = exact - counts + ((counts == 0) & (exact > 0))
    counts[np.argsort(-claim, kind="stable")[: total - counts.sum()]] += 1
    return counts


def fill(taken: np.ndarray, singles: int, wanted: np.ndarray) -> np.ndarray:
    """How many single records each split gets, beside the groups that it has."""
    room = np.maximum(wanted - taken, 0)
    if not taken.any() or singles == 0:
        return apportion(singles, room)
    # Where groups overfill one split, the others share the lack equally.
    ordered = np.sort(room)[::-1]
    level = max(0.0, ((np.cumsum(ordered) - singles) / np.arange(1, len(room) + 1)).max())
    return apportion(singles, np.maximum(room - level, 0))


def round_table(ideal: np.ndarray, rows: np.ndarray, columns: np.ndarray, luck: np.ndarray) -> np.ndarray:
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


def divide(quotas: np.ndarray, counts: np.ndarray, luck: np.ndarray) -> np.ndarray:
    """`counts` records out of each row of `quotas`, in its proportions. `luck`, from 0 to 1, does the rounding."""
    total = quotas.sum(axis=1, keepdims=True)
    ends = (quotas.cumsum(axis=1) * counts[:, None] + (luck[:, None] * total).astype(np.int64)) // total
    return np.diff(ends, axis=1, prepend=0)
