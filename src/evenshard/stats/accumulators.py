"""Statistics that merge."""

import dataclasses
from typing import Any

import numpy as np


def merge(total: dict[Any, Any], more: dict[Any, Any]) -> dict[Any, Any]:
    """Adds `more` into `total`: dicts key by key, and everything else with `+`."""
    for key, value in more.items():
        if isinstance(value, dict):
            merge(total.setdefault(key, {}), value)
        else:
            total[key] = total[key] + value if key in total else value
    return total


@dataclasses.dataclass(frozen=True)
class Moments:
    """Weight, mean and summed squared deviation, for each of several columns or channels."""

    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    @staticmethod
    def pooled(count: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> "Moments":
        """Of groups (along the first axis) with these weights, means and variances."""
        total = count.sum(axis=0)
        # An infinite value makes its column's moments NaN, which JSON shows as null.
        with np.errstate(invalid="ignore", over="ignore"):
            centre = (count * mean).sum(axis=0) / np.maximum(total, 1)
            return Moments(total, centre, (count * (variance + (mean - centre) ** 2)).sum(axis=0))

    def __add__(self, other: "Moments") -> "Moments":
        pairs = ((self.count, other.count), (self.mean, other.mean), (self.variance(), other.variance()))
        return Moments.pooled(*map(np.stack, pairs))

    def variance(self, ddof: int = 0) -> np.ndarray:
        return self.squares / np.maximum(self.count - ddof, 1)
