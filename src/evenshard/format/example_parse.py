"""Parses tf.train.Example, a whole batch at a time.

NumPy walks all records in step, and knows only the one spelling that protobuf itself writes. A batch with
any other (unpacked lists, unknown fields, damage), or too small to repay NumPy's calls, is left to protobuf.
"""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.errors import DataError
from evenshard.format import example
from evenshard.format.example_parse_proto import features_of, infer_features
from evenshard.format.record_scan import Place
from evenshard.format.record_schema import Feature

__all__ = ["Spans", "Values", "infer_features", "parse", "parse_ranges", "texts"]

_TAGS = {
    "bytes": example.BYTES[0],
    "raw": example.BYTES[0],
    "float": example.FLOAT[0],
    "int64": example.INT64[0],
}
_KINDS = {tag: kind for kind, tag in _TAGS.items() if kind != "raw"}
_FEW = 16
_FIRST, _SECOND = 0x0A, 0x12  # the tags of fields 1 and 2, with a length


@dataclasses.dataclass(frozen=True)
class Spans:
    """Byte strings that still lie in the records, so that each is copied only once."""

    data: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Any) -> "Spans":
        return Spans(self.data, self.starts[rows], self.stops[rows])

    def arrow(self) -> pa.Array:
        return columns.cut(self.data, self.starts, self.stops)

    def tolist(self) -> list[bytes]:
        view = self.data.data
        return [view[a:b].tobytes() for a, b in zip(self.starts.tolist(), self.stops.tolist(), strict=True)]


@dataclasses.dataclass(frozen=True)
class Values:
    """One feature of a batch."""

    flat: np.ndarray | Spans  # of all records end to end; numbers have the feature's dtype
    counts: np.ndarray  # how many of them each record has
    present: np.ndarray


class _Unusual(Exception):
    """Not as protobuf writes it."""


def parse(
    payloads: columns.Column,
    features: Sequence[Feature],
    place: Place = "record {}".format,
    whole: bool = False,
) -> pa.Table:
    """A column per feature: plain for shape (), else a flat list. What a record lacks is null.

    With `whole`, a value under any other key is a DataError.
    """
    data, offsets = columns.unbinary(payloads)
    found = parse_ranges(Spans(data, offsets[:-1], offsets[1:]), features, place, whole)
    return pa.table({f.name: _arrow(f, found[f.name], place) for f in features})


def parse_ranges(
    records: Spans, features: Sequence[Feature], place: Place, whole: bool = False
) -> dict[str, Values]:
    """For payloads that lie, in order, anywhere in one buffer."""
    if len(records) > _FEW:
        with contextlib.suppress(_Unusual):
            return _by_numpy(records, features, place, whole)
    messages = [features_of(payload, place(row)) for row, payload in enumerate(records.tolist())]
    known = {feature.name for feature in features}
    for row, message in enumerate(messages if whole else ()):
        for key in message.keys() - known:
            if message[key].WhichOneof("kind"):
                raise DataError(f'{place(row)} has the unknown key "{key}"')
    return {feature.name: _by_protobuf(feature, messages, place) for feature in features}


def _by_protobuf(feature: Feature, messages: list[Any], place: Place) -> Values:
    found = [message.get(feature.name) for message in messages]
    kinds = [None if each is None else each.WhichOneof("kind") for each in found]
    lists = [getattr(each, kind).value if kind else () for each, kind in zip(found, kinds, strict=True)]
    kind = _KINDS[_TAGS[feature.storage]]
    for row, values in enumerate(lists):
        if values and kinds[row] != kind:
            raise _unfit(feature, place(row), f"{kinds[row]} values")
    flat: Any = list(itertools.chain.from_iterable(lists))
    if kind == "bytes":
        offsets = np.array([0, *itertools.accumulate(map(len, flat))], np.int64)
        flat = Spans(np.frombuffer(b"".join(flat), np.uint8), offsets[:-1], offsets[1:])
    else:
        flat = np.array(flat, np.float32 if kind == "float" else np.int64)
    return _values(feature, flat, np.array(list(map(len, lists)), np.int64), np.array(kinds, bool), place)


def _by_numpy(records: Spans, features: Sequence[Feature], place: Place, whole: bool) -> dict[str, Values]:
    data = records.data
    entries, counts = _repeated(_only(records)[1])
    key_tags, keys = _field(data, entries.starts, entries.stops)
    value_tags, values = _field(data, keys.stops, entries.stops)
    _expect((key_tags == _FIRST) & (value_tags == _SECOND) & (values.stops == entries.stops))
    which = pc.index_in(keys.arrow(), _keys(tuple(f.name for f in features))).fill_null(-1).to_numpy()
    if whole:
        _expect((which >= 0) | (values.stops == values.starts))
    # Each feature's range in each record: empty where it is absent. The last row takes unwanted keys.
    starts = np.tile(records.starts, (len(features) + 1, 1))
    stops = starts.copy()
    cells = which, np.repeat(np.arange(len(records)), counts)
    starts[cells], stops[cells] = values.starts, values.stops
    kinds, lists = _only(Spans(data, starts[:-1].ravel(), stops[:-1].ravel()), _KINDS)
    found = {}
    for number, feature in enumerate(features):
        rows = slice(number * len(records), (number + 1) * len(records))
        own = lists[rows]
        _expect((kinds[rows] == _TAGS[feature.storage]) | (own.stops == own.starts))
        if feature.storage in ("bytes", "raw"):
            stored: tuple[Any, np.ndarray] = _repeated(own)
        else:
            packed = columns.unbinary(_only(own)[1].arrow())
            stored = _floats(*packed) if feature.storage == "float" else _integers(*packed)
        found[feature.name] = _values(feature, *stored, kinds[rows] != 0, place)
    return found


@functools.lru_cache(16)
def _keys(names: tuple[str, ...]) -> pa.Array:
    return pa.array(names, pa.large_binary())


def _expect(usual: np.ndarray) -> None:
    if not usual.all():
        raise _Unusual


def _field(data: np.ndarray, at: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, Spans]:
    """The tag and the content of the field, with a length, that starts at each place."""
    tags, digit = data.take(at, mode="clip"), data.take(at + 1, mode="clip")
    at, lengths, shift = at + 2, (digit & 127).astype(np.int64), 7
    while (more := digit > 127).any():
        if shift > 28:
            raise _Unusual
        digit = data.take(at, mode="clip") * more
        lengths |= (digit & 127).astype(np.int64) << shift
        at += more
        shift += 7
    stops = at + lengths
    _expect(stops <= limits)
    return tags, Spans(data, at, stops)


def _only(messages: Spans, allowed: Iterable[int] = (_FIRST,)) -> tuple[np.ndarray, Spans]:
    """The one field of each message. An empty message gives tag 0, and stays as it is."""
    filled = messages.stops > messages.starts
    rows = slice(None) if filled.all() else np.flatnonzero(filled)
    found, fields = _field(messages.data, messages.starts[rows], messages.stops[rows])
    _expect(functools.reduce(np.logical_or, (found == tag for tag in allowed)))
    _expect(fields.stops == messages.stops[rows])
    tags, starts = np.zeros(len(messages), np.uint8), messages.starts.copy()
    tags[rows], starts[rows] = found, fields.starts
    return tags, Spans(messages.data, starts, messages.stops)


def _repeated(messages: Spans) -> tuple[Spans, np.ndarray]:
    """Every field 1 of each message, in order, and how many each has."""
    rows = np.flatnonzero(messages.stops > messages.starts)
    at, limits, rounds = messages.starts[rows], messages.stops[rows], []
    counts = np.zeros(len(messages), np.int64)
    while len(rows):
        tags, fields = _field(messages.data, at, limits)
        _expect(tags == _FIRST)
        rounds.append((rows, fields))
        at, more = fields.stops, fields.stops < limits
        if not more.all():
            counts[rows] = len(rounds)
            rows, at, limits = rows[more], at[more], limits[more]
    if len(rounds) == 1:
        return fields, counts
    firsts = columns.offsets_of(counts)
    starts, stops = np.empty((2, firsts[-1]), np.int64)
    for number, (rows, fields) in enumerate(rounds):
        places = firsts[rows] + number
        starts[places], stops[places] = fields.starts, fields.stops
    return Spans(messages.data, starts, stops), counts


def _unfit(feature: Feature, place: str, has: str) -> DataError:
    expected = f"{feature.dtype} of shape {feature.shape} in a {_KINDS[_TAGS[feature.storage]]} list"
    return DataError(f'{place}: "{feature.name}" has {has}, which is not {expected}')


def _values(feature: Feature, flat: Any, counts: np.ndarray, listed: np.ndarray, place: Place) -> Values:
    """From what the Example's lists hold, and which records have a list at all."""

    def refuse(bad: np.ndarray, amounts: np.ndarray, unit: str) -> None:
        if bad.any():
            raise _unfit(feature, place(int(bad.argmax())), f"{amounts[bad.argmax()]:,} {unit}")

    if feature.storage == "raw":
        refuse(counts > 1, counts, "values")
        data, offsets = columns.unbinary(flat.arrow())
        sizes, dtype = np.diff(offsets[columns.offsets_of(counts)]), np.dtype(feature.dtype).newbyteorder("<")
        refuse(sizes % dtype.itemsize != 0, sizes, "bytes")
        flat, counts = data.view(dtype), sizes // dtype.itemsize
    elif feature.storage != "bytes":
        flat = flat.astype(feature.dtype, copy=False)
    size = math.prod(n for n in feature.shape if n is not None)
    varies = None in feature.shape or not size
    refuse(counts % max(size, 1) != 0 if varies else (counts != size) & (counts != 0), counts, "values")
    return Values(flat, counts, listed if varies else counts > 0)


def _floats(data: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _expect(offsets & 3 == 0)
    return data.view("<f4"), np.diff(offsets) >> 2


def _integers(data: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if data.max(initial=0) < 128:
        return data.astype(np.int64), np.diff(offsets)
    bounds = np.concatenate([[0], np.flatnonzero(data < 128) + 1])
    firsts, widths = bounds.searchsorted(offsets), np.diff(bounds)
    _expect(bounds.take(firsts, mode="clip") == offsets)
    _expect(widths <= 10)
    values = np.zeros(len(widths), np.uint64)
    for digit in range(widths.max()):
        low = (data.take(bounds[:-1] + digit, mode="clip") & 127) * (widths > digit)
        values |= low.astype(np.uint64) << np.uint64(7 * digit)
    return values.view(np.int64), np.diff(firsts)


def texts(feature: Feature, values: Values, place: Place) -> pa.Array:
    """The flat values of a bytes feature: as text, where its dtype says so."""
    assert isinstance(values.flat, Spans)
    strings = values.flat.arrow()
    try:
        return strings.cast(pa.large_string()) if feature.dtype == "string" else strings
    except pa.ArrowInvalid:
        bad = next(i for i, s in enumerate(strings.to_pylist()) if s.decode(errors="ignore").encode() != s)
        row = int(np.cumsum(values.counts).searchsorted(bad, "right"))
        raise DataError(f'{place(row)}: "{feature.name}" is not UTF-8 text: read it as bytes') from None


def _arrow(feature: Feature, values: Values, place: Place) -> pa.Array:
    if isinstance(values.flat, Spans):
        flat = texts(feature, values, place)
    elif values.flat.dtype.kind == "c":  # Arrow has no complex numbers
        flat = pa.FixedSizeListArray.from_arrays(values.flat.view(values.flat.real.dtype), 2)
    else:
        flat = pa.array(values.flat)
    offsets, null = columns.offsets_of(values.counts), None if values.present.all() else ~values.present
    if feature.shape:
        return pa.LargeListArray.from_arrays(offsets, flat, mask=None if null is None else pa.array(null))
    return flat if null is None else flat.take(pa.array(offsets[:-1], mask=null))
