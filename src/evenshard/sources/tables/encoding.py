"""The bytes of rows: their Examples, and their hashes."""

import functools
import itertools
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns, hashing
from evenshard.format import example
from evenshard.format.record_schema import Feature
from evenshard.format.rope import FILE_RANGE, FileRange, Rope
from evenshard.sources.tables import numbers

# Equal values of this size are copies. Smaller ones may be equal by chance.
_LARGE_ARRAY, _LARGE_TEXT = 256, 100  # values; bytes


def examples(table: Mapping[str, columns.Column], features: Iterable[Feature]) -> Rope:
    """As `example.feature` for each column, but neighbouring whole columns of floats are done as one."""

    def is_floats(feature: Feature) -> bool:
        return feature.storage == "float" and not feature.shape and not table[feature.name].null_count

    found = []
    for floats, group in itertools.groupby(features, is_floats):
        if floats:
            keys = tuple(feature.name for feature in group)
            lengths = np.full(len(table[keys[0]]), len(_template(keys)[0]))
            found.append(Rope((functools.partial(_floats, table, keys),), lengths))
        else:
            found += [_feature(table[feature.name], feature) for feature in group]
    return example.examples(found)


def _feature(column: columns.Column, feature: Feature) -> Rope:
    if column.type == FILE_RANGE:
        return example.bytes_feature(feature.name, Rope.of(FileRange.of(column)))
    return example.feature(feature.name, as_stored(column, feature))


def as_stored(column: columns.Column, feature: Feature) -> columns.Column:
    """A table's float32 is kept wide until it is stored, so that its statistics are the file's."""
    return column.cast(pa.float32()) if feature.dtype == "float32" and column.type == pa.float64() else column


def _floats(table: Mapping[str, columns.Column], keys: tuple[str, ...]) -> pa.Array:
    template, places = _template(keys)
    with np.errstate(over="ignore"):
        values = np.array([columns.whole(table[key]).to_numpy() for key in keys], "<f4").T
    data = np.tile(template, len(values))
    entries = np.ndarray((len(values), len(template) - 3), "<f4", data, strides=(len(template), 1))
    entries[:, places] = values
    return columns.binary(data, np.arange(len(values) + 1) * len(template))


@functools.lru_cache(4096)
def _template(keys: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The entries of a row of zeros, and where each value is in them: in its entry's last four bytes."""
    entries = list(map(example.float_entry, keys))
    return np.frombuffer(b"".join(entries), np.uint8), np.cumsum(list(map(len, entries))) - 4


def row_hashes(stored: Iterable[pa.Array], rows: int) -> np.ndarray:
    return mixed_hashes(map(value_hashes, stored), rows)


def mixed_hashes(by_column: Iterable[np.ndarray], rows: int) -> np.ndarray:
    total = np.zeros(rows, np.uint64)
    for hashes in by_column:
        total = hashing.mix(total + hashes)
    return total


def content_hashes(
    stored: Mapping[str, pa.Array], hashes: Mapping[str, np.ndarray], features: Iterable[Feature], rows: int
) -> np.ndarray:
    """One hash over each row's large values, in the columns that have `hashes`. 0 for a row with none."""
    total = np.zeros(rows, np.uint64)
    for feature in features:
        if feature.name in hashes and (feature.shape or feature.storage == "bytes"):
            large = np.flatnonzero(_is_large(stored[feature.name], feature))
            total[large] = hashing.mix(total[large] + hashes[feature.name][large])
    return total


def _is_large(column: pa.Array, feature: Feature) -> np.ndarray:
    if column.type == FILE_RANGE or not pa.types.is_nested(column.type):
        sizes = FileRange.of(column).size if column.type == FILE_RANGE else _sizes(column)
        is_text = feature.storage == "bytes"
        return sizes >= (_LARGE_TEXT if is_text else _LARGE_ARRAY * np.dtype(feature.dtype).itemsize)
    items, lengths = columns.unlist(column)
    large = lengths >= _LARGE_ARRAY
    if feature.storage == "bytes":
        large[np.repeat(np.arange(len(lengths)), lengths)[_sizes(items) >= _LARGE_TEXT]] = True
    return large


def _sizes(texts: pa.Array) -> np.ndarray:
    if texts.null_count == len(texts):
        return np.zeros(len(texts), np.int64)
    sizes = pc.binary_length(texts)
    return (sizes.fill_null(0) if sizes.null_count else sizes).to_numpy()


def value_hashes(column: pa.Array) -> np.ndarray:
    if column.type == FILE_RANGE:
        return FileRange.of(column).hash
    if pa.types.is_nested(column.type):
        items, lengths = columns.unlist(column)
        values = (
            items.to_numpy(zero_copy_only=False) if pa.types.is_primitive(items.type) else value_hashes(items)
        )
        return hashing.hash_values(
            columns.binary(values.view(np.uint8), columns.offsets_of(lengths) * values.itemsize)
        )
    if pa.types.is_primitive(column.type):
        filled = column.fill_null(pa.scalar(0).cast(column.type)) if column.null_count else column
        values = filled.to_numpy(zero_copy_only=False)
        bits = values.view(f"u{values.itemsize}").astype(np.uint64)
    elif _repeats_itself(column):
        coded = column.dictionary_encode(null_encoding="encode")
        bits = hashing.hash_texts(coded.dictionary)[coded.indices.to_numpy()]
    else:
        bits = hashing.hash_texts(column)
    if column.null_count:
        bits[numbers.mask(column.is_null())] = 0x9E3779B97F4A7C15
    return bits


def _repeats_itself(texts: pa.Array) -> bool:
    """Whether it is quicker to hash each distinct value once."""
    first = texts[:2000]
    return texts.nbytes < _LARGE_TEXT * len(texts) and len(pc.unique(first)) < 0.75 * len(first)
