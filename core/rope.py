"""Byte strings, one per record, kept as columns of pieces so that they are copied only once."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.core import columns


@dataclasses.dataclass(frozen=True)
class Stored:
    """Bytes that stay in their files until the shard is written. A size of 0 stands for none."""

    path: pa.Array  # binary, from os.fsencode
    offset: np.ndarray
    size: np.ndarray
    hash: np.ndarray  # `content_hash` of the bytes, checked when they are fetched


Piece: TypeAlias = bytes | pa.Array | Stored


@dataclasses.dataclass(frozen=True)
class Rope:
    pieces: tuple[Piece, ...]
    lengths: np.ndarray

    @staticmethod
    def of(values: columns.Column | Stored) -> "Rope":
        """A null is empty."""
        if isinstance(values, Stored):
            return Rope((values,), values.size.astype(np.int64))
        array = columns.whole(values.cast(pa.large_binary()))
        array = array.fill_null(b"") if array.null_count else array
        return Rope((array,), pc.binary_length(array).to_numpy())

    @staticmethod
    def concat(ropes: Iterable["Rope"]) -> "Rope":
        ropes = list(ropes)
        return Rope(
            tuple(p for rope in ropes for p in rope.pieces),
            sum((rope.lengths for rope in ropes[1:]), ropes[0].lengths),
        )

    def prefixed(self, prefix: Callable[[int], bytes], null: np.ndarray | None = None) -> "Rope":
        """Puts `prefix(length)` before each string, and `prefix(-1)` where `null` is set."""
        lengths = self.lengths if null is None else np.where(null, -1, self.lengths)
        if len(lengths) and lengths.min() == lengths.max():
            head = prefix(int(lengths[0]))
            return Rope((head, *self.pieces), self.lengths + len(head))
        distinct = pa.array(lengths).dictionary_encode()
        heads = pa.array(list(map(prefix, distinct.dictionary.to_pylist())), pa.large_binary())
        return Rope.concat([Rope.of(heads.take(distinct.indices)), self])

    def suffixed(self, tail: bytes) -> "Rope":
        return Rope((*self.pieces, tail), self.lengths + len(tail))

    def segments(self) -> list[pa.Array | Stored]:
        """The pieces, with all that lies between two Stored ones joined."""
        found: list[pa.Array | Stored] = []
        for stored, group in itertools.groupby(self.pieces, lambda piece: isinstance(piece, Stored)):
            pieces = list(group)
            found += pieces if stored else [_join(pieces, len(self.lengths))]
        return found

    def joined(self) -> pa.Array:
        """For a rope with no Stored piece."""
        return _join(list(self.pieces), len(self.lengths))


def _join(pieces: list[Piece], rows: int) -> pa.Array:
    values = [pa.scalar(p, pa.large_binary()) if isinstance(p, bytes) else p for p in pieces]
    if len(values) == 1:
        return pa.repeat(values[0], rows) if isinstance(pieces[0], bytes) else pieces[0]
    joined = pc.binary_join_element_wise(*values, pa.scalar(b"", pa.large_binary()))
    return pa.repeat(joined, rows) if isinstance(joined, pa.Scalar) else joined
