"""Moves between Arrow columns, NumPy arrays and bytes without touching single rows."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa

Column: TypeAlias = pa.Array | pa.ChunkedArray


def whole(column: Column) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Where each item starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def binary(data: np.ndarray | bytes | bytearray | memoryview | pa.Buffer, offsets: np.ndarray) -> pa.Array:
    """`data` cut at `offsets`, with no copy."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def unbinary(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of a text or binary column, end to end, and the offsets into them."""
    array = whole(column.cast(pa.large_binary()))
    if not len(array):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(array) + 1, array.offset * 8)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def cut(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> pa.Array:
    """A copy of ranges of `data`, which ascend and do not overlap, as a binary array."""
    bounds = np.zeros(2 * len(starts) + 1, np.int64)
    bounds[1::2], bounds[2::2] = starts, stops
    return binary(data, bounds).take(np.arange(1, len(bounds), 2))


def lists(values: pa.Array | np.ndarray, lengths: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(offsets_of(lengths).astype(np.int32), values)


def unlist(column: Column) -> tuple[pa.Array, np.ndarray]:
    """The values of a list column, end to end, and each list's length. A null list is empty."""
    array = whole(column)
    return array.flatten(), array.value_lengths().fill_null(0).to_numpy().astype(np.int64)


def runs(sorted_keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys starts, and where the last one ends."""
    if not len(sorted_keys):
        return np.zeros(1, np.int64)
    return np.concatenate([[0], np.flatnonzero(sorted_keys[1:] != sorted_keys[:-1]) + 1, [len(sorted_keys)]])


def batches(sizes: np.ndarray, most_bytes: int, most_rows: int) -> list[tuple[int, int]]:
    """Consecutive ranges of rows within both limits. A larger row is a range of its own."""
    offsets, ranges, start = offsets_of(sizes), [], 0
    while start < len(sizes):
        fits = int(np.searchsorted(offsets, offsets[start] + most_bytes, "right")) - 1
        stop = max(start + 1, min(fits, start + most_rows))
        ranges.append((start, stop))
        start = stop
    return ranges


def pack(table: pa.Table, compress: bool = True) -> pa.Buffer:
    """An Arrow IPC stream. Unlike a pickle, it holds a slice's rows alone."""
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd" if compress else None, use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table.combine_chunks())
    return sink.getvalue()


def unpack(data: bytes | pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
