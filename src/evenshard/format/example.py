"""Encodes columns as tf.train.Example, a whole batch at a time.

A build asks for the records' lengths long before their bytes, so the bytes are made only when they are needed.
"""

import functools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.format.interleave import FEW, Lookup, prefixed
from evenshard.format.rope import Rope

# Field tags in Feature.
BYTES, FLOAT, INT64 = b"\x0a", b"\x12", b"\x1a"


def examples(features: Iterable[Rope]) -> Rope:
    return prefixed(Rope.concat(features), _first_field)


def feature(key: str, column: columns.Column) -> Rope:
    """Integers, booleans, float32, text, bytes, and lists of them; float64 as its raw bytes.

    A null is a feature with no kind, which TensorFlow fills with the default; an empty list keeps its kind.
    """
    array = columns.whole(column)
    null = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    if pa.types.is_nested(array.type):
        return _list_feature(key, array, null)
    if pa.types.is_integer(array.type) or pa.types.is_boolean(array.type):
        filled = array if null is None else array.fill_null(pa.scalar(0).cast(array.type))
        return _integer_feature(key, filled.to_numpy(zero_copy_only=False).astype(np.int64, copy=False), null)
    if pa.types.is_floating(array.type):
        counts = np.ones(len(array), bool) if null is None else ~null
        return _float_feature(key, array.drop_null(), counts, null)
    return bytes_feature(key, Rope.of(array), null)


def _list_feature(key: str, array: pa.Array, null: np.ndarray | None) -> Rope:
    values, counts = columns.unlist(array)
    if pa.types.is_floating(values.type):
        return _float_feature(key, values, counts, null)
    starts = columns.offsets_of(counts)
    if pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
        integers = values.to_numpy(zero_copy_only=False)
        ends = columns.offsets_of(_varint_sizes(integers))[starts]
        body = Rope((lambda: columns.binary(_varints(integers), ends),), np.diff(ends))
        return _entry(key, INT64, body, null)
    data, ends = columns.unbinary(prefixed(Rope.of(values), _first_field).joined())
    return _entry(key, BYTES, Rope.of(columns.binary(data, ends[starts])), null, delimited=True)


def _float_feature(key: str, values: pa.Array, counts: np.ndarray, null: np.ndarray | None) -> Rope:
    wide = values.type == pa.float64()
    floats = values.to_numpy(zero_copy_only=False).astype("<f8" if wide else "<f4", copy=False)
    ends = columns.offsets_of(counts) * floats.itemsize
    body = Rope((columns.binary(floats.view(np.uint8), ends),), np.diff(ends))
    return _entry(key, BYTES if wide else FLOAT, body, null)


def _integer_feature(key: str, values: np.ndarray, null: np.ndarray | None) -> Rope:
    least, most = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    if null is None and (most - least + 1) * FEW <= len(values):
        return Lookup(_integer_feature(key, least + np.arange(most - least + 1), None), values - least).rope()
    present, sizes = values if null is None else values[~null], _varint_sizes(values)
    sizes = sizes if null is None else sizes * ~null
    body = Rope((lambda: columns.binary(_varints(present), columns.offsets_of(sizes)),), sizes)
    return _entry(key, INT64, body, null)


def bytes_feature(key: str, value: Rope, null: np.ndarray | None = None) -> Rope:
    """One bytes value per record."""
    return _entry(key, BYTES, value, null, keep_empty=True)


def bytes_list_feature(key: str, values: list[Rope]) -> Rope:
    """The same number of bytes values in every record."""
    return _entry(key, BYTES, Rope.concat(prefixed(v, _first_field) for v in values), None, delimited=True)


def float_entry(key: str) -> bytes:
    """The entry of one float, 0, which is its last four bytes."""
    return _entry_head(key, FLOAT, False, False, 4) + bytes(4)


def _entry(
    key: str,
    kind: bytes,
    body: Rope,
    null: np.ndarray | None,
    delimited: bool = False,
    keep_empty: bool = False,
) -> Rope:
    """One entry of the Features map. All that comes before the values depends on their length alone."""
    return prefixed(body, functools.partial(_entry_head, key, kind, delimited, keep_empty), null)


@functools.lru_cache(1 << 16)
def _entry_head(key: str, kind: bytes, delimited: bool, keep_empty: bool, length: int) -> bytes:
    head = b""
    if length >= 0:
        if not delimited and (length or keep_empty):
            head = _first_field(length)
        head = kind + varint(len(head) + length) + head
    length, name = max(length, 0), key.encode()
    head = _first_field(len(name)) + name + b"\x12" + varint(len(head) + length) + head
    return _first_field(len(head) + length) + head


@functools.lru_cache(1 << 16)
def _first_field(length: int) -> bytes:
    return b"\x0a" + varint(length)


def varint(value: int) -> bytes:
    out = bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    out.append(value)
    return bytes(out)


def _varint_sizes(values: np.ndarray) -> np.ndarray:
    unsigned, sizes = values.astype(np.int64, copy=False).view(np.uint64), np.ones(len(values), np.uint8)
    for bits in range(7, int(unsigned.max(initial=0)).bit_length(), 7):
        sizes += unsigned >= np.uint64(1 << bits)
    return sizes.astype(np.int64)


def _varints(values: np.ndarray) -> np.ndarray:
    """End to end."""
    rest = values.astype(np.int64, copy=False).view(np.uint64)
    width = len(varint(int(rest.max(initial=0))))
    digits, used = np.empty((len(rest), width), np.uint8), np.ones((len(rest), width), bool)
    for place in range(width - 1):
        low, rest = rest.astype(np.uint8) & 127, rest >> np.uint64(7)
        used[:, place + 1] = more = rest != 0
        digits[:, place] = low | (more.view(np.uint8) << 7)
    digits[:, -1] = rest
    return digits[used]
