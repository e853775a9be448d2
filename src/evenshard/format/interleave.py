"""Joins many short pieces of each record with one `take`, which costs a fraction of Arrow's join."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.format.rope import FETCHED_SINGLY, FileRange, Rope

FEW = 4  # rows for each distinct value, from which a table of whole entries is quicker than encoding each
_MANY = 8  # pieces
_SHORT = 100  # bytes a piece, on average; longer ones cost more to copy once more than to join


@dataclasses.dataclass(frozen=True)
class Lookup:
    """A piece of a Rope that is one of a few strings in each record."""

    table: Rope
    rows: np.ndarray  # of the table

    def __call__(self) -> pa.Array:
        return self.table.joined().take(self.rows)

    def rope(self) -> Rope:
        return Rope((self,), self.table.lengths.take(self.rows))


def prefixed(body: Rope, prefix: Callable[[int], bytes], null: np.ndarray | None = None) -> Rope:
    """As `Rope.prefixed`. Where lengths lie close together, a table gives the prefixes, and only on demand."""
    lengths = body.lengths if null is None else np.where(null, -1, body.lengths)
    least, most = (int(lengths.min()), int(lengths.max())) if len(lengths) else (0, 0)
    if least == most or (most - least) * FEW > len(lengths):
        return body.prefixed(prefix, null)
    heads = Rope.of(pa.array(list(map(prefix, range(least, most + 1)))))
    return Rope.concat([Lookup(heads, lengths - least).rope(), body])


def fused(rope: Rope) -> Rope:
    """As one piece, if it has many short ones."""
    pieces, rows = rope.pieces, len(rope.lengths)
    if len(pieces) < _MANY or rope.lengths.sum() >= _SHORT * len(pieces) * rows:
        return rope
    if any(
        isinstance(p, FileRange) or (isinstance(p, pa.Array) and p.nbytes >= FETCHED_SINGLY * rows)
        for p in pieces
    ):
        return rope
    return Rope((functools.partial(_interleaved, pieces, rows),), rope.lengths)


def _interleaved(pieces: Sequence[Any], rows: int) -> pa.Array:
    pool, size, each_row = [], 0, np.arange(rows, dtype=np.int32)
    places = np.empty((len(pieces), rows), np.int32)  # in the pool
    for piece, own in zip(pieces, places, strict=True):
        if isinstance(piece, Lookup):
            strings, which = piece.table.joined(), piece.rows
        elif isinstance(piece, bytes):
            strings, which = pa.array([piece], pa.large_binary()), np.zeros(1, np.int32)
        else:
            strings, which = piece() if callable(piece) else piece, each_row
        own[:] = which + size
        pool.append(strings)
        size += len(strings)
    _, offsets, data = pc.take(pa.concat_arrays(pool), places.T.ravel(), boundscheck=False).buffers()
    return columns.binary(data, np.frombuffer(offsets, np.int64, places.size + 1)[:: len(pieces)])
