"""Reads text as numbers, many columns at once, and decides a column's type from all that was seen in it."""

import contextlib
import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.format.record_schema import Feature
from evenshard.sources.tables.float_precision import FloatRange

# What was seen in a column. Blocks add theirs with `|`, so the type depends on no block boundary.
GAP = 1  # a missing value
NUMBER = 2
POINT = 4  # a number that is not written as an integer
FRACTION = 8
LONG = 16  # float64 would lose its units
HUGE = 32  # int64 cannot hold it
TEXT = 64  # a word, or an integer with a leading zero
MONTH = 128  # 01.2020
PADDED = 256  # any other number with a leading zero, such as 03.1415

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
    ranges: list[FloatRange]
    words: np.ndarray | None = None  # rows × columns, where there are any
    exact: np.ndarray | None = None  # int64, rows × columns, where some integer is LONG

    @staticmethod
    def beside(parts: list["Numbers"]) -> "Numbers":
        """The columns of all, which have the same rows."""

        def joined(matrices: list[np.ndarray]) -> np.ndarray:
            return np.concatenate([matrix.T for matrix in matrices]).T

        if len(parts) == 1:
            return parts[0]
        words = exact = None
        if any(part.words is not None for part in parts):
            words = joined([np.zeros(p.values.shape, bool) if p.words is None else p.words for p in parts])
        if any(part.exact is not None for part in parts):
            exact = joined([part.integers(slice(None)) for part in parts])
        seen, ranges = np.concatenate([part.seen for part in parts]), [r for p in parts for r in p.ranges]
        return Numbers(joined([part.values for part in parts]), seen, ranges, words, exact)

    def integers(self, column: int | slice | list[int]) -> np.ndarray:
        """0 where missing."""
        if self.exact is not None:
            return self.exact[:, column]
        values = self.values[:, column]
        if not np.any(self.seen[column] & (GAP | TEXT | LONG | FRACTION)):
            return values.astype(np.int64)
        return np.where(np.abs(values) < 2.0**63, values, 0).astype(np.int64)

    def column(self, column: int, integer: bool) -> pa.Array:
        values = self.values[:, column]
        gaps = np.isnan(values) if self.seen[column] & (GAP | TEXT) else None
        return pa.array(self.integers(column) if integer else values, mask=gaps)


def is_text(seen: int) -> bool:
    """01.2020 is a month, unless it stands among other numbers that are padded with zeros."""
    return bool(seen & TEXT) or seen & (MONTH | PADDED) == MONTH


def dtype_of(seen: int, floats: FloatRange) -> str:
    if is_text(seen) or (seen & HUGE and not seen & POINT):
        return "string"
    if seen & NUMBER and not seen & POINT:
        return "int64"
    return floats.dtype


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
    if decimal:
        texts = _with_decimal_point(texts, decimal)
    floats, words = _floats(texts, gaps=bool((known & GAP).any()))
    values = floats.to_numpy(zero_copy_only=False).reshape(-1, len(known))
    seen, ranges = survey(values, known)
    if words is not None:
        words = words.reshape(values.shape)
        seen[words.any(axis=0)] |= TEXT
    _note_codes(seen, texts, values)
    seen[_pointed_columns(texts, values, np.flatnonzero(seen & POINT == 0))] |= POINT
    if not (seen & LONG).any():
        return Numbers(values, seen, ranges, words)
    exact, fits = _exact(texts, values.ravel())
    seen[~fits.reshape(values.shape).all(axis=0)] |= HUGE
    return Numbers(values, seen, ranges, words, exact.reshape(values.shape))


def _with_decimal_point(texts: pa.Array, decimal: str) -> pa.Array:
    plain = pc.replace_substring(pc.replace_substring_regex(texts, _GROUPING[decimal], ""), decimal, ".")
    # Beside decimal commas, 1.5 is no number: were it one, 1.500 would be read in two ways.
    other = (
        pc.if_else(is_missing(texts), texts, pc.replace_substring(texts, ".", ".."))
        if decimal == ","
        else texts
    )
    return pc.if_else(pc.match_substring_regex(texts, marked(decimal)), plain, other)


def _note_codes(seen: np.ndarray, texts: pa.Array, values: np.ndarray) -> None:
    """Digits that would not survive as a number: a leading zero, or more than a float can hold."""
    cells = np.concatenate([_zero_led(texts), np.flatnonzero(np.isinf(values))])
    if len(cells):
        column, codes = cells % len(seen), texts.take(cells)
        month = mask(pc.match_substring_regex(codes, _MONTH))
        seen[column[mask(pc.ascii_is_decimal(codes))]] |= TEXT
        seen[column[month]] |= MONTH
        seen[column[~month]] |= PADDED


def _pointed_columns(texts: pa.Array, values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Those with a number that is not written as an integer."""
    if not len(among):
        return among
    rows, width = values.shape
    if len(among) < width:
        texts = texts.take((np.arange(rows)[:, None] * width + among).ravel())
    data, _ = columns.unbinary(texts)
    if data.max(initial=0) <= ord("9") and not (data == ord(".")).any():
        return among[:0]
    integral = mask(pc.ascii_is_decimal(pc.ascii_ltrim(texts, "+-"))).reshape(rows, len(among))
    return among[~(integral | np.isnan(values[:, among])).all(axis=0)]


def survey(values: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, list[FloatRange]]:
    """What the values of each column show beside what is `known`, however they were written."""
    if len(known) < 32:  # NumPy is slow to reduce along short rows
        values = np.asfortranarray(values)
    ranges, gaps = FloatRange.of_columns(values), np.isnan(values)
    seen = known | np.array([each.largest >= 2**53 for each in ranges]) * LONG
    if gaps.any():
        seen |= gaps.any(axis=0) * GAP | ~gaps.all(axis=0) * NUMBER
    elif len(values):
        seen |= NUMBER
    unsure = np.flatnonzero(known & FRACTION == 0)
    rest = values if len(unsure) == len(known) else values[:, unsure]
    seen[unsure[((rest > np.floor(rest)) | np.isinf(rest)).any(axis=0)]] |= FRACTION | POINT
    return seen, ranges


def _floats(texts: pa.Array, gaps: bool) -> tuple[pa.Array, np.ndarray | None]:
    """The values, and which cells are words. Each step is dearer than the one before, and rarer."""
    with contextlib.suppress(pa.ArrowInvalid):
        if not gaps:
            return texts.cast(pa.float64()), None
        data, offsets = columns.unbinary(texts)
        if data.max(initial=0) <= ord("9"):  # no letters, so the gaps may all be empty cells
            return _cast(texts, offsets[1:] == offsets[:-1]), None
    missing = is_missing(texts)
    with contextlib.suppress(pa.ArrowInvalid):
        return _cast(texts, missing), None
    numeric = mask(pc.match_substring_regex(texts, _NUMBER)) & mask(pc.string_is_ascii(texts))
    return _cast(texts, ~numeric), ~numeric & ~missing


def _cast(texts: pa.Array, dropped: np.ndarray) -> pa.Array:
    data, offsets = columns.unbinary(texts)
    valid = np.packbits(~dropped, bitorder="little")
    kept = pa.Array.from_buffers(
        pa.large_string(), len(texts), list(map(pa.py_buffer, (valid, offsets, data)))
    )
    kept[:1000].cast(pa.float64())  # a cast is slow to fail on many words, so try a few cells first
    return kept.cast(pa.float64())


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
