"""Byte strings, one per record, kept as columns of pieces so that they are copied only once."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard import storage
from evenshard.common import columns
from evenshard.common.hashing import content_hash, hash_values
from evenshard.errors import DataError

FETCHED_SINGLY = 2048  # bytes; past this, a read for each value costs less than carrying it
# A FileRange, as a column of a table.
FILE_RANGE = pa.struct(
    {"path": pa.large_binary(), "offset": pa.int64(), "size": pa.int64(), "hash": pa.uint64()}
)


@dataclasses.dataclass(frozen=True)
class FileRange:
    """Bytes that stay in their files until the shard is written. A size of 0 stands for none."""

    path: pa.Array  # binary, from os.fsencode
    offset: np.ndarray
    size: np.ndarray
    hash: np.ndarray  # `content_hash` of the bytes, checked when they are fetched; 0 in files of our own

    @staticmethod
    def within(path: str, offset: np.ndarray, size: np.ndarray, hash: np.ndarray) -> "FileRange":
        return FileRange(
            pa.repeat(pa.scalar(os.fsencode(path), pa.large_binary()), len(size)), offset, size, hash
        )

    @staticmethod
    def of(column: columns.Column) -> "FileRange":
        path, *numbers = columns.whole(column).flatten()
        return FileRange(path, *(each.to_numpy() for each in numbers))

    def column(self) -> pa.Array:
        return pa.StructArray.from_arrays([self.path, self.offset, self.size, self.hash], type=FILE_RANGE)

    def take(self, rows: np.ndarray) -> "FileRange":
        return FileRange(self.path.take(rows), self.offset[rows], self.size[rows], self.hash[rows])

    def fetch(self) -> list[bytes]:
        codes = self.path.dictionary_encode()
        distinct, which = list(map(os.fsdecode, codes.dictionary.to_pylist())), codes.indices.to_numpy()
        rows = np.lexsort((self.offset, which))  # each file is opened once, and read forwards
        rows = rows[self.size[rows] > 0]
        paths = [distinct[code] for code in which[rows].tolist()]
        contents = storage.read_ranges(paths, self.offset[rows].tolist(), self.size[rows].tolist())
        found = [b""] * len(which)
        for row, path, data, expected in zip(
            rows.tolist(), paths, contents, self.hash[rows].tolist(), strict=True
        ):
            if isinstance(data, OSError) or (expected and content_hash(data) != expected):
                raise _changed(path, data)
            found[row] = data
        return found

    def fetch_run(self) -> pa.Array:
        """With one read, for values that lie near each other in one file, in order."""
        path, starts = os.fsdecode(self.path[0].as_py()), self.offset - self.offset[0]
        (data,) = storage.read_ranges([path], [int(self.offset[0])], [int(starts[-1] + self.size[-1])])
        if isinstance(data, bytes):
            found = columns.cut(np.frombuffer(data, np.uint8), starts, starts + self.size)
            if np.array_equal(hash_values(found), self.hash):
                return found
        raise _changed(path, data)


def _changed(path: str, data: bytes | OSError) -> DataError:
    if isinstance(data, OSError):
        return DataError(f"{path} could be read before, but not now ({data}): run the build again")
    return DataError(f"{path} changed during the build: run it again")


# A function gives its array only when the bytes are needed, and not for their lengths.
Piece: TypeAlias = bytes | pa.Array | FileRange | Callable[[], pa.Array]


@dataclasses.dataclass(frozen=True)
class Rope:
    pieces: tuple[Piece, ...]
    lengths: np.ndarray

    @staticmethod
    def of(values: columns.Column | FileRange) -> "Rope":
        """A null is empty."""
        if isinstance(values, FileRange):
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

    def left_in(self, path: str, mapped: pa.Buffer) -> "Rope":
        """With references in place of the large values that lie in this memory-mapped file."""

        def left(piece: Piece) -> Piece:
            if not isinstance(piece, pa.Array) or piece.nbytes < FETCHED_SINGLY * len(piece):
                return piece
            data, offsets = columns.unbinary(piece)
            start = data.ctypes.data - mapped.address
            if not 0 <= start <= mapped.size - len(data):
                return piece
            return FileRange.within(
                path, start + offsets[:-1], np.diff(offsets), np.zeros(len(piece), np.uint64)
            )

        return Rope(tuple(map(left, self.pieces)), self.lengths)

    def segments(self) -> list[pa.Array | FileRange]:
        """The pieces, with all that lies between two FileRange ones joined."""
        found: list[pa.Array | FileRange] = []
        for stored, group in itertools.groupby(self.pieces, lambda piece: isinstance(piece, FileRange)):
            pieces = list(group)
            found += pieces if stored else [join(pieces, len(self.lengths))]
        return found

    def joined(self) -> pa.Array:
        """FileRange pieces are fetched."""
        pieces = [
            pa.array(p.fetch(), pa.large_binary()) if isinstance(p, FileRange) else p for p in self.pieces
        ]
        return join(pieces, len(self.lengths))


def join(pieces: list[Any], rows: int) -> pa.Array:
    """Row by row, of pieces that are not FileRange."""
    pieces = [piece() if callable(piece) else piece for piece in pieces]
    values = [pa.scalar(p, pa.large_binary()) if isinstance(p, bytes) else p for p in pieces]
    if len(values) == 1:
        return pa.repeat(values[0], rows) if isinstance(pieces[0], bytes) else pieces[0]
    joined = pc.binary_join_element_wise(*values, pa.scalar(b"", pa.large_binary()))
    return pa.repeat(joined, rows) if isinstance(joined, pa.Scalar) else joined
