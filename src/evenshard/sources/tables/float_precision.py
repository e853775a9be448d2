"""Decides between float32 and float64, from all of a column's values, however they were batched."""

import dataclasses

import numpy as np

_FINEST_SHARE = 1e-4  # of a column's range, which float32's step must be under
_LAST_UNIT = 2.0**24  # beyond this, float32 skips whole numbers
_SMALLEST = 1e-45  # below this, float32 has 0


@dataclasses.dataclass(frozen=True)
class FloatRange:
    """Of the finite values other than 0, which often stands for "none". `FloatRange()` is that of no values."""

    least: float = 0.0
    most: float = 0.0
    rounded: bool = False  # float32 changes some value
    vanishes: bool = False  # float32 has 0 for some value

    @staticmethod
    def of(values: np.ndarray) -> "FloatRange":
        return FloatRange.of_columns(np.asarray(values, np.float64).reshape(-1, 1))[0]

    @staticmethod
    def of_columns(matrix: np.ndarray) -> list["FloatRange"]:
        """One for each column of a float64 matrix."""
        size = np.abs(matrix)
        with np.errstate(over="ignore"):
            rounded = ((matrix.astype(np.float32) != matrix) & (size > 0)).any(axis=0)
        small = size < _SMALLEST
        vanishes = (small & (size > 0)).any(axis=0)
        counted = np.where((size == 0) | (size == np.inf), np.nan, matrix)
        least, most = (np.nan_to_num(f.reduce(counted, axis=0, initial=np.nan)) for f in (np.fmin, np.fmax))
        return list(map(FloatRange, least.tolist(), most.tolist(), rounded.tolist(), vanishes.tolist()))

    def __add__(self, other: "FloatRange") -> "FloatRange":
        if not self.most or not other.most:
            return self if self.most else other
        return FloatRange(
            min(self.least, other.least),
            max(self.most, other.most),
            self.rounded or other.rounded,
            self.vanishes or other.vanishes,
        )

    @property
    def dtype(self) -> str:
        """float32, unless it would blur the values, as it does timestamps or nearby coordinates."""
        largest = max(-self.least, self.most)
        if not self.rounded:
            return "float32"
        if self.vanishes or largest > _LAST_UNIT:
            return "float64"
        span, step = self.most - self.least, float(np.spacing(np.float32(largest)))
        return "float32" if not span or step < span * _FINEST_SHARE else "float64"
