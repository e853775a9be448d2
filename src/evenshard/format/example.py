"""Encodes columns as tf.train.Example, a whole batch at a time."""

import functools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.format.rope import Rope

# Field tags in Feature.
BYTES, FLOAT, INT64 = b"\x0a", b"\x12", b"\x1a"


def examples(features: Iterable[Rope]) -> Rope:
    return Rope.concat(features).prefixed(_first_field)


def feature(key: str, column: columns.Column) -> Rope:
    """Integers, booleans, float32, text, bytes, and lists of them; float64 as its raw bytes.

    A null is a feature with no kind, which TensorFlow fills with the default; an empty list keeps its kind.
    """
    array = columns.whole(column)
    null = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    if pa.types.is_nested(array.type):
        values, counts = columns.unlist(array)
    else:
        values = array if null is None else array.drop_null()
        counts = np.ones(len(array), np.int64) if null is None else (~null).astype(np.int64)
    starts = columns.offsets_of(counts)
    if pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
        data, ends = varints(values.to_numpy(zero_copy_only=False))
        return _entry(key, INT64, Rope.of(columns.binary(data, ends[starts])), null)
    if pa.types.is_floating(values.type):
        wide = values.type == pa.float64()
        floats = values.to_numpy(zero_copy_only=False).astype("<f8" if wide else "<f4", copy=False)
        body = Rope.of(columns.binary(floats.view(np.uint8), starts * floats.itemsize))
        return _entry(key, BYTES if wide else FLOAT, body, null)
    if not pa.types.is_nested(array.type):
        return bytes_feature(key, Rope.of(array), null)
    data, ends = columns.unbinary(Rope.of(values).prefixed(_first_field).joined())
    return _entry(key, BYTES, Rope.of(columns.binary(data, ends[starts])), null, delimited=True)


def bytes_feature(key: str, value: Rope, null: np.ndarray | None = None) -> Rope:
    """One bytes value per record."""
    return _entry(key, BYTES, value, null, keep_empty=True)


def bytes_list_feature(key: str, values: list[Rope]) -> Rope:
    """The same number of bytes values in every record."""
    return _entry(key, BYTES, Rope.concat(v.prefixed(_first_field) for v in values), None, delimited=True)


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
    return body.prefixed(functools.partial(_entry_head, key, kind, delimited, keep_empty), null)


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


def varints(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The varints of `values` end to end, and their offsets."""
    rest = values.astype(np.int64).view(np.uint64)
    width = len(varint(int(rest.max(initial=0))))
    digits = np.empty((len(rest), width), np.uint8)
    used = np.ones((len(rest), width + 1), bool)
    for place in range(width):
        low, rest = rest.astype(np.uint8) & 127, rest >> np.uint64(7)
        used[:, place + 1] = more = rest != 0
        digits[:, place] = low | (more.view(np.uint8) << 7)
    data = digits[used[:, :width]]
    return data, np.concatenate([[0], np.flatnonzero(data < 128) + 1])
