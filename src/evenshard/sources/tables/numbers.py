"""Reads text as numbers, many columns at once, and decides a column's type from all that was seen in it."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.format.record_schema import Feature

# What was seen in a column. Blocks add theirs with `|`, so the type depends on no block boundary.
GAP = 1  # a missing value
NUMBER = 2
POINT = 4  # a number that is not written as an integer
FRACTION = 8
WIDE = 16  # float32 would lose its units, or round it to 0
LONG = 32  # float64 would lose its units
HUGE = 64  # int64 cannot hold it
TEXT = 128  # a word, or an integer with a leading zero

_SHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!")
NO_LABEL = ("", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "?", "null", "NULL", "<NA>", "\\N", *_SHEET_ERRORS)
# These may name a class, but not a number.
MISSING = (*NO_LABEL, "None", "none", "na", "Null", "-", ".")
# Exactly what Arrow's cast takes.
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?|nan(\(\w*\))?)$"
_MONTH = r"^0[1-9]\.(19|20)\d\d$"
_GROUPING = {".": "[, '\u00a0\u202f]", ",": "[. '\u00a0\u202f]"}


@dataclasses.dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # float64, rows × columns; NaN where missing or a word
    seen: np.ndarray  # for each column
    words: np.ndarray | None = None  # rows × columns, where there are any
    exact: np.ndarray | None = None  # int64, rows × columns, where some integer is LONG

    def integers(self, column: int | slice | list[int]) -> np.ndarray:
        """0 where missing."""
        if self.exact is not None:
            return self.exact[:, column]
        values = self.values[:, column]
        return np.where(np.abs(values) < 2.0**63, values, 0).astype(np.int64)

    def column(self, column: int, integer: bool) -> pa.Array:
        values = self.values[:, column]
        gaps = np.isnan(values) if self.seen[column] & (GAP | TEXT) else None
        return pa.array(self.integers(column) if integer else values, mask=gaps)


def dtype_of(seen: int) -> str:
    if seen & TEXT or (seen & HUGE and not seen & POINT):
        return "string"
    if seen & NUMBER and not seen & POINT:
        return "int64"
    return "float64" if seen & WIDE else "float32"


def feature_of(name: str, dtype: str, shape: tuple[int | None, ...] = ()) -> Feature:
    if dtype in ("string", "bytes"):
        return Feature(name, dtype, "bytes", shape)
    if dtype in ("float32", "float64"):
        return Feature(name, dtype, "float" if dtype == "float32" else "raw", shape)
    return Feature(name, dtype, "int64", shape)


def marked(decimal: str) -> str:
    """A regular expression for numbers with this decimal mark, their thousands grouped or not."""
    return rf"^[+-]?(\d+|[1-9]\d{{0,2}}({_GROUPING[decimal]}\d{{3}})+)(\{decimal}\d+)?([eE][+-]?\d+)?$"


def is_missing(texts: pa.Array, words: tuple[str, ...] = MISSING) -> np.ndarray:
    return mask(pc.is_in(texts, pa.array([*words, None], texts.type)))


def mask(flags: pa.Array) -> np.ndarray:
    return (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)


def parse(texts: pa.Array, known: np.ndarray, decimal: str | None = None) -> Numbers:
    """`texts` holds rows of `len(known)` cells. What is `known` of a column is not looked for again."""
    shape = (-1, len(known))
    if decimal:
        plain = pc.replace_substring_regex(texts, _GROUPING[decimal], "")
        plain = pc.replace_substring(plain, decimal, ".")
        # Beside decimal commas, 1.5 is no number: were it one, 1.500 would be read in two ways.
        other = pc.replace_substring(texts, ".", "..") if decimal == "," else texts
        texts = pc.if_else(pc.match_substring_regex(texts, marked(decimal)), plain, other)
    floats, words = _floats(texts, gaps=bool((known & GAP).any()))
    values = floats.to_numpy(zero_copy_only=False).reshape(shape)
    seen = known | survey(values, known)
    if words is not None:
        words = words.reshape(shape)
        seen[words.any(axis=0)] |= TEXT
    # Digits that would not survive as a number: a leading zero, or more than a float can hold.
    codes = np.concatenate([_zero_led(texts), np.flatnonzero(np.isinf(values))])
    if len(codes):
        column, found = codes % len(known), texts.take(codes)
        seen[column[mask(pc.ascii_is_decimal(found))]] |= TEXT
        # 01.2020 is a month, unless it stands among other numbers that are padded with zeros.
        seen[np.setdiff1d(column, column[~mask(pc.match_substring_regex(found, _MONTH))])] |= TEXT

    exact = None
    for_integers = np.flatnonzero(seen & POINT == 0)
    if len(for_integers):
        cells = np.arange(len(values))[:, None] * len(known) + for_integers
        digits = pc.ascii_ltrim(texts if len(for_integers) == len(known) else texts.take(cells.ravel()), "+-")
        integral = mask(pc.ascii_is_decimal(digits)).reshape(cells.shape)
        seen[for_integers[~(integral | np.isnan(values[:, for_integers])).all(axis=0)]] |= POINT
    if (seen & LONG).any():
        exact, fits = _exact(texts, values.ravel())
        exact = exact.reshape(shape)
        seen[~fits.reshape(shape).all(axis=0)] |= HUGE
    return Numbers(values, seen, words, exact)


def survey(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """What the values of each column show, however they were written."""
    # NumPy is slow to reduce along short rows.
    size = np.abs(values, order="F" if len(known) < 32 else "K")
    largest = size.max(axis=0, initial=0)  # NaN where there is a gap
    gaps = np.isnan(largest)
    present = np.full(len(known), len(values) > 0)
    if not np.isfinite(largest).all():
        largest = size.max(axis=0, initial=0, where=np.isfinite(size))
        present = ~np.isnan(size).all(axis=0)
    wide = largest > 2**24
    if (tiny := size < 1e-45).any():
        wide |= (tiny & (size > 0)).any(axis=0)
    seen = gaps * GAP | present * NUMBER | wide * WIDE | (largest >= 2**53) * LONG
    unsure = np.flatnonzero(known & FRACTION == 0)
    rest = size[:, unsure]
    seen[unsure[((rest > np.floor(rest)) | np.isinf(rest)).any(axis=0)]] |= FRACTION | POINT
    return seen


def _floats(texts: pa.Array, gaps: bool) -> tuple[pa.Array, np.ndarray | None]:
    """The values, and which cells are words. Each step is dearer than the one before, and rarer."""
    try:
        if not gaps:
            return texts.cast(pa.float64()), None
    except pa.ArrowInvalid:
        pass
    missing = is_missing(texts)
    try:
        # A cast is slow to fail on many words, so try a few cells first.
        _without(texts[:1000], missing[:1000]).cast(pa.float64())
        return _without(texts, missing).cast(pa.float64()), None
    except pa.ArrowInvalid:
        numeric = mask(pc.match_substring_regex(texts, _NUMBER)) & mask(pc.string_is_ascii(texts))
        return _without(texts, ~numeric).cast(pa.float64()), ~numeric & ~missing


def _without(texts: pa.Array, dropped: np.ndarray) -> pa.Array:
    return pc.if_else(dropped, pa.scalar(None, texts.type), texts)


def _zero_led(texts: pa.Array) -> np.ndarray:
    """The cells that start with a zero, other than 0 and 0.5."""
    data, offsets = columns.unbinary(texts)
    if not len(data):
        return np.empty(0, np.int64)
    starts = offsets[:-1]
    second = data[1:].take(starts, mode="clip") if len(data) > 1 else data[:1]
    cells = np.flatnonzero((data.take(starts, mode="clip") == ord("0")) & (second >= ord("0")))
    return cells[offsets[cells + 1] - offsets[cells] > 1]


def _exact(texts: pa.Array, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cells as int64, and which of them fit."""
    short = np.abs(values) < 2**53
    exact, fits = np.where(short, values, 0).astype(np.int64), short | np.isnan(values)
    cells = np.flatnonzero(~fits)
    digits = pc.replace_substring_regex(texts.take(cells), r"^[+-]?0*(\d+)(\.0*)?$", r"\1")
    length, negative = pc.binary_length(digits).to_numpy(), values[cells] < 0
    limit = pc.if_else(negative, str(2**63), str(2**63 - 1))
    sound = mask(pc.ascii_is_decimal(digits)) & (
        (length < 19) | (length == 19) & mask(pc.less_equal(digits, limit))
    )
    sizes = digits.filter(sound).cast(pa.uint64()).to_numpy().view(np.int64)
    exact[cells[sound]], fits[cells[sound]] = np.where(negative[sound], -sizes, sizes), True
    return exact, fits
