"""Finds the records and cells of CSV text, a whole block at a time.

Quoting is that of RFC 4180 as Python's csv module reads it: a quote opens a field only at the field's start.
Arrow's and Polars' readers give no line numbers, trip on spaces before a quote, and cannot cut blocks.
"""

import contextlib
import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.errors import DataError

_LF, _CR, _QUOTE = b'\n\r"'
_SHORT_PADDING = 8
_TAIL = 1 << 16
_CHUNK = 1 << 18  # bytes compared at a time, so that the masks stay in the cache
_QUOTE_REMEDY = "close or double that quote, or pass --no-quotes if quotes are ordinary characters here"


@dataclasses.dataclass(frozen=True)
class Syntax:
    separator: str = ","
    quotes: bool = True
    aligned: bool = False  # a run of separators is one

    @property
    def separators(self) -> bytes:
        return b" \t" if self.separator == " " else self.separator.encode()

    @property
    def padding(self) -> bytes:
        return b" \t".translate(None, self.separators)


@dataclasses.dataclass(frozen=True)
class Cells:
    # Cell i is item 2i, and the odd items are what lies between, so that no byte has been copied.
    spans: pa.Array
    escaped: np.ndarray | None  # for each cell, whether "" in it stands for "
    firsts: np.ndarray  # for each record that is not blank: its first cell,
    counts: np.ndarray  # its number of cells,
    lines: np.ndarray  # and the line on which it starts
    empty_rows: int  # records of separators alone

    def texts(self, cells: np.ndarray) -> pa.Array:
        cells = cells.ravel()
        found = pc.take(self.spans, cells * 2, boundscheck=False)
        if self.escaped is not None and (escaped := self.escaped[cells]).any():
            return _unescaped(found, escaped)
        return found

    def floats(self) -> np.ndarray | None:
        """Every cell as a number, read where it lies. None if one is not a number, or has a leading zero."""
        _, bounds, text = self.spans.buffers()
        data, starts = np.frombuffer(text, np.uint8), np.frombuffer(bounds, np.int32)[:-1:2].astype(np.intp)
        if ((data[1:].take(starts, mode="clip") - np.uint8(48) < 10) & (data.take(starts) == 48)).any():
            return None
        even = pa.py_buffer(b"\x55" * (len(self.spans) // 8 + 1))  # a cast passes over what is null
        try:
            found = pa.Array.from_buffers(pa.string(), len(self.spans), [even, bounds, text]).cast(
                pa.float64()
            )
        except pa.ArrowInvalid:
            return None
        return np.frombuffer(found.buffers()[1], np.float64, len(found))[::2].copy()

    def record(self, number: int) -> list[str]:
        return self.texts(self.firsts[number] + np.arange(self.counts[number])).to_pylist()

    def sizes(self, cells: np.ndarray) -> np.ndarray:
        bounds = np.frombuffer(self.spans.buffers()[1], np.int32)
        return bounds[cells * 2 + 1] - bounds[cells * 2]


def _unescaped(texts: pa.Array, escaped: np.ndarray) -> pa.Array:
    """Less every second quote of the `escaped` cells. Arrow's replace is several times slower."""
    data, offsets = columns.unbinary(texts)
    quotes = np.flatnonzero(data == _QUOTE)
    dropped = quotes[np.repeat(escaped, np.diff(np.searchsorted(quotes, offsets)))][::2]
    if not len(dropped):
        return texts
    rest = columns.cut(data, np.append(0, dropped + 1), np.append(dropped, len(data)))
    ends = (offsets - np.searchsorted(dropped, offsets)).astype(np.int32)
    return pa.Array.from_buffers(pa.string(), len(texts), [None, pa.py_buffer(ends), rest.buffers()[2]])


def count_lines(text: bytes, size: int = -1) -> int:
    """The line ends in `text`, or in its first `size` bytes: LF, CRLF or CR."""
    data = np.frombuffer(text, np.uint8, size)
    count = sum(np.count_nonzero(data[at : at + _CHUNK] == _LF) for at in range(0, len(data), _CHUNK))
    if b"\r" in text:
        returns = np.flatnonzero(data == _CR)
        count += np.count_nonzero(data.take(returns + 1, mode="clip") != _LF)
    return int(count)


def whole_records(text: bytes, syntax: Syntax) -> int:
    """The length of the whole records in `text`, which starts with one and may stop anywhere."""
    # If the tail ends alike whether it starts inside quotes or outside, the rest need not be looked at.
    start = text.rfind(b"\n", 0, max(0, len(text) - _TAIL)) + 1
    if start and syntax.quotes and b'"' in text:
        end = _last_record_end(text[start:], syntax)
        if end and end + 2 == _last_record_end(b'"\n' + text[start:], syntax):
            return start + end
    return _last_record_end(text, syntax)


def _last_record_end(text: bytes, syntax: Syntax) -> int:
    opens, closes = _quoted(text, syntax)
    stop = len(text) - text.endswith(b"\r")  # its LF may follow
    end = text.rfind(b"\n", 0, stop)
    end = max(end, text.rfind(b"\r", end + 1, stop))
    field = int(np.searchsorted(opens, end)) - 1
    if field < 0 or closes[field] <= end:
        return end + 1
    data = np.frombuffer(text, np.uint8, int(opens[field]))
    ends = _outside(np.flatnonzero((data == _LF) | (data == _CR)), opens, closes)
    return int(ends[-1]) + 1 if len(ends) else 0


@dataclasses.dataclass
class _Bounds:
    starts: np.ndarray  # of each cell
    stops: np.ndarray
    firsts: np.ndarray  # as in Cells
    counts: np.ndarray
    lines: np.ndarray


def split(text: bytes, syntax: Syntax, where: str, line: int = 1, width: int = 0) -> Cells:
    """Splits whole records that start on `line`.

    With spaces as separators, a record that does not have `width` cells is read as aligned.
    """
    check_utf8(text, where, line)
    text = text if text.endswith((b"\n", b"\r")) else text + b"\n"
    opens, closes = _quoted(text, syntax)
    if len(opens) and closes[-1] > len(text):
        place = line + count_lines(text[: opens[-1]])
        raise DataError(f"{where} line {place}: a quote opens here and never closes: {_QUOTE_REMEDY}")
    bounds, breaks = _bounds(text, syntax, opens, closes, line)
    if syntax.separator == " " and (syntax.aligned or (bounds.counts != width).any()):
        _drop_gaps(bounds, -1 if syntax.aligned else width)
    if any(byte in text for byte in syntax.padding):
        bounds.starts = _past(text, bounds.starts, syntax.padding, forwards=True)
        bounds.stops = np.maximum(bounds.starts, _past(text, bounds.stops, syntax.padding, forwards=False))
    escaped = _unquote(bounds, text, (opens, closes), breaks, where, line) if len(opens) else None
    empty_rows = _drop_empty_records(bounds)
    offsets = np.empty(2 * len(bounds.starts) + 1, np.int32)
    offsets[:-1:2], offsets[1::2], offsets[-1] = bounds.starts, bounds.stops, len(text)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    spans = pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)
    return Cells(spans, escaped, bounds.firsts, bounds.counts, bounds.lines, empty_rows)


def _bounds(
    text: bytes, syntax: Syntax, opens: np.ndarray, closes: np.ndarray, line: int
) -> tuple[_Bounds, np.ndarray]:
    """Also where all lines end, if some end inside quotes."""
    data = np.frombuffer(text, np.uint8)
    marks = places_of(text, b"\n\r" + syntax.separators)
    stops = _outside(marks, opens, closes)
    ending = data.take(stops)
    starts, stops = np.zeros(len(stops), np.int32), stops.astype(np.int32)
    np.add(stops[:-1], 1, out=starts[1:])
    if b"\r" in text:
        own = (ending != _LF) | (data[np.maximum(stops - 1, 0)] != _CR)
        starts, stops, ending = starts[own], stops[own], ending[own]
    lasts = np.flatnonzero((ending == _LF) | (ending == _CR))
    counts = np.diff(lasts, prepend=-1)
    firsts = lasts + 1 - counts
    if not len(opens) or count_lines(text) == len(firsts):
        return _Bounds(starts, stops, firsts, counts, np.arange(line, line + len(firsts))), marks[:0]
    breaks = marks[(data[marks] == _LF) | (data[marks] == _CR) & (data.take(marks + 1, mode="clip") != _LF)]
    return _Bounds(starts, stops, firsts, counts, line + np.searchsorted(breaks, starts[firsts])), breaks


def _drop_gaps(bounds: _Bounds, width: int) -> None:
    """The empty cells between aligned values, but for those of records that have `width` cells."""
    kept = (bounds.stops > bounds.starts) | np.repeat(bounds.counts == width, bounds.counts)
    counts = np.add.reduceat(kept, bounds.firsts, dtype=np.int64)
    bounds.starts, bounds.stops = bounds.starts[kept], bounds.stops[kept]
    bounds.lines, bounds.counts = bounds.lines[counts > 0], counts[counts > 0]
    bounds.firsts = columns.offsets_of(bounds.counts)[:-1]


def _unquote(
    bounds: _Bounds,
    text: bytes,
    quoted: tuple[np.ndarray, np.ndarray],
    breaks: np.ndarray,
    where: str,
    line: int,
) -> np.ndarray | None:
    """Leaves out the quotes around cells, and gives `Cells.escaped`."""
    opens, closes = quoted
    cells = np.searchsorted(bounds.starts, opens, "right") - 1
    sound = bounds.stops[cells] == closes
    # `"Hi" she said` is kept as it is. Over several lines, it is a stray quote that has swallowed rows.
    swallowed = ~sound & (np.searchsorted(breaks, opens) != np.searchsorted(breaks, closes))
    if swallowed.any():
        first, last = (line + count_lines(text[: at[swallowed][0]]) for at in quoted)
        raise DataError(
            f"{where} line {first}: a quote opens here and closes in mid-field on line {last}: {_QUOTE_REMEDY}"
        )
    bounds.starts[cells[sound]] += 1
    bounds.stops[cells[sound]] -= 1
    if np.count_nonzero(np.frombuffer(text, np.uint8) == _QUOTE) <= 2 * len(opens):
        return None
    escaped = np.zeros(len(bounds.starts), bool)
    escaped[cells[sound]] = True
    return escaped


def _drop_empty_records(bounds: _Bounds) -> int:
    """Gives the number that were separators alone, and not blank lines."""
    if (bounds.stops[bounds.firsts] > bounds.starts[bounds.firsts]).all():
        return 0
    filled = np.logical_or.reduceat(bounds.stops > bounds.starts, bounds.firsts)
    dropped = int(np.count_nonzero(~filled & (bounds.counts > 1)))
    bounds.firsts, bounds.counts = bounds.firsts[filled], bounds.counts[filled]
    bounds.lines = bounds.lines[filled]
    return dropped


def check_utf8(text: bytes, where: str, line: int) -> None:
    with contextlib.suppress(pa.ArrowInvalid):
        columns.binary(text, np.array([0, len(text)])).cast(pa.large_string())  # checks without a copy
        return
    try:
        text.decode()
    except UnicodeDecodeError as error:
        raise DataError(
            f"{where} line {line + count_lines(text[: error.start])}: byte 0x{text[error.start]:02x} is not "
            "UTF-8: save the file as UTF-8 CSV, or give its encoding with --charset (cp1252, utf-16...)"
        ) from None


def places_of(text: bytes, wanted: bytes) -> np.ndarray:
    """Where any of these bytes stands."""
    data, present = np.frombuffer(text, np.uint8), bytes(byte for byte in wanted if byte in text)
    chunks = range(0, len(data) if present else 0, _CHUNK)
    places = [np.flatnonzero(_among(data[at : at + _CHUNK], present)) + at for at in chunks]
    return np.concatenate(places) if places else np.empty(0, np.intp)


def _among(data: np.ndarray, wanted: bytes) -> np.ndarray:
    mask = data == wanted[0]
    for byte in wanted[1:]:
        mask |= data == byte
    return mask


def _runs(text: bytes, wanted: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Where each run of these bytes starts and stops. There must be one."""
    places = places_of(text, wanted)
    apart = np.flatnonzero(np.diff(places) > 1)
    return places[np.append(0, apart + 1)], places[np.append(apart, -1)] + 1


def _past(text: bytes, places: np.ndarray, padding: bytes, forwards: bool) -> np.ndarray:
    """`places`, each moved over the padding after or before it."""
    if not padding:
        return places
    data, places, moving = np.frombuffer(text, np.uint8), places.copy(), np.arange(len(places))
    # Most padding is short, and finding every run of spaces in prose costs more than all the rest.
    for step in range(_SHORT_PADDING + 1):
        at = places[moving] if step else places
        beside = data.take(at if forwards else at - 1, mode="clip")
        moving = moving[_among(beside, padding) & (forwards | (at > 0))]
        if not len(moving):
            return places
        if step < _SHORT_PADDING:
            places[moving] += 1 if forwards else -1
    starts, stops = _runs(text, padding)
    run = np.searchsorted(starts, places[moving], "right" if forwards else "left") - 1
    places[moving] = (stops if forwards else starts)[run]
    return places


def _quoted(text: bytes, syntax: Syntax) -> tuple[np.ndarray, np.ndarray]:
    """Where each quoted field opens, and the place after its closing quote: past the end if it has none."""
    if not syntax.quotes or b'"' not in text:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    data = np.frombuffer(text, np.uint8)
    starts, stops = _runs(text, b'"')
    before = _past(text, starts, syntax.padding, forwards=False)
    leading = (before == 0) | _among(data.take(before - 1), b"\n\r" + syntax.separators)
    # An even run of quotes changes nothing. An odd run after a separator opens or closes a field, and
    # any other odd run leaves us outside: so being inside is a parity since the last of those.
    odd = (stops - starts) & 1 == 1
    flips = np.cumsum(odd & leading)
    inside = (flips - np.maximum.accumulate(np.where(odd & ~leading, flips, 0))) & 1 == 1
    opening = np.flatnonzero(leading & ~np.concatenate([[False], inside[:-1]]))
    next_odd = np.append(stops[odd], len(text) + 1)[np.cumsum(odd)[opening]]
    return starts[opening], np.where(odd[opening], next_odd, stops[opening])


def _outside(places: np.ndarray, opens: np.ndarray, closes: np.ndarray) -> np.ndarray:
    if not len(opens):
        return places
    first, last = np.searchsorted(places, opens), np.searchsorted(places, closes)
    holding = last > first
    if not holding.any():
        return places
    depth = np.zeros(len(places) + 1, np.int8)
    depth[first[holding]] += 1
    depth[last[holding]] -= 1
    return places[np.cumsum(depth[:-1], dtype=np.int8) == 0]
