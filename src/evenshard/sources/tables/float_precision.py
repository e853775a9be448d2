"""Decides between float32 and float64, from all of a column's values, however they were batched."""

import dataclasses

import numpy as np

_FINEST_SHARE = 1e-4  # of a column's range, which float32's step must be under
_FIRST_ROWS = 64
_LAST_UNIT = 2.0**24  # beyond this, float32 skips whole numbers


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
        with np.errstate(over="ignore"):
            narrow = matrix.astype(np.float32)
        # The first rows nearly always settle it.
        rounded = _changed(narrow[:_FIRST_ROWS], matrix[:_FIRST_ROWS])
        rest = slice(None) if not rounded.any() else ~rounded
        rounded[rest] = _changed(narrow[:, rest], matrix[:, rest])
        vanishes = np.zeros(matrix.shape[1], bool)
        if rounded.any() and (zero := narrow == 0).any():
            vanishes = (zero & (matrix != 0)).any(axis=0)
        least, most = _extremes(matrix)
        if (odd := (least == 0) | (most == 0) | np.isinf(least) | np.isinf(most)).any():
            part = matrix[:, odd]
            least[odd], most[odd] = _extremes(np.where((part == 0) | np.isinf(part), np.nan, part))
        least, most = np.nan_to_num(least), np.nan_to_num(most)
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
    def largest(self) -> float:
        return max(-self.least, self.most)

    @property
    def dtype(self) -> str:
        """float32, unless it would blur the values, as it does timestamps or nearby coordinates."""
        if not self.rounded:
            return "float32"
        if self.vanishes or self.largest > _LAST_UNIT:
            return "float64"
        span, step = self.most - self.least, float(np.spacing(np.float32(self.largest)))
        return "float32" if not span or step < span * _FINEST_SHARE else "float64"


def _changed(narrow: np.ndarray, wide: np.ndarray) -> np.ndarray:
    return ((narrow != wide) & ~np.isnan(narrow)).any(axis=0)


def _extremes(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each column, less NaN."""
    return np.fmin.reduce(matrix, axis=0, initial=np.nan), np.fmax.reduce(matrix, axis=0, initial=np.nan)
