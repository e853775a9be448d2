"""The bytes of rows: their Examples, and their hashes."""

import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.core import columns, example, hashing
from evenshard.core.rope import Rope
from evenshard.core.tables import numbers


def examples(table: Mapping[str, columns.Column]) -> Rope:
    """As `example.feature` for each column, but neighbouring whole columns of floats are done as one."""
    found = []
    for floats, group in itertools.groupby(
        table, lambda k: table[k].type == pa.float32() and not table[k].null_count
    ):
        keys = tuple(group)
        if not floats:
            found += [example.feature(key, table[key]) for key in keys]
            continue
        values = np.stack([table[key].to_numpy() for key in keys], axis=1)
        template, places = _template(keys)
        data = np.tile(template, len(values))
        entries = np.ndarray((len(values), len(template) - 3), "<f4", data, strides=(len(template), 1))
        entries[:, places] = values
        found.append(Rope.of(columns.binary(data, np.arange(len(values) + 1) * len(template))))
    return example.examples(found)


@functools.lru_cache(4096)
def _template(keys: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The entries of a row of zeros, and where each value is in them: in its entry's last four bytes."""
    entries = [example.feature(key, pa.array([0], pa.float32())).joined()[0].as_py() for key in keys]
    return np.frombuffer(b"".join(entries), np.uint8), np.cumsum(list(map(len, entries))) - 4


def row_hashes(stored: Iterable[pa.Array], rows: int) -> np.ndarray:
    total = np.zeros(rows, np.uint64)
    for column in stored:
        total = hashing.mix(total + _hashes(column))
    return total


def _hashes(column: pa.Array) -> np.ndarray:
    if pa.types.is_nested(column.type):
        items, lengths = columns.unlist(column)
        values = items.to_numpy(zero_copy_only=False) if pa.types.is_primitive(items.type) else _hashes(items)
        return _hash_spans(values.view(np.uint8), columns.offsets_of(lengths) * values.itemsize)
    if pa.types.is_primitive(column.type):
        filled = column.fill_null(pa.scalar(0).cast(column.type)) if column.null_count else column
        values = filled.to_numpy(zero_copy_only=False)
        bits = values.view(f"u{values.itemsize}").astype(np.uint64)
    elif len(pc.unique(column[:200])) < 100:
        coded = column.dictionary_encode(null_encoding="encode")
        bits = hashing.hash_texts(coded.dictionary)[coded.indices.to_numpy()]
    else:
        bits = hashing.hash_texts(column)
    if column.null_count:
        bits[numbers.mask(column.is_null())] = 0x9E3779B97F4A7C15
    return bits


def _hash_spans(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    view: Any = data.data
    return hashing.hash_bytes(
        view[a:b] for a, b in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True)
    )
