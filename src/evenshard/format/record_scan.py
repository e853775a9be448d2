"""Finds the records of a TFRecord file, and checks them. Records are numbered from 0."""

import array
import functools
import struct
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from evenshard import storage
from evenshard.common import columns
from evenshard.errors import DataError
from evenshard.format import tfrecord
from evenshard.format.tfrecord import FRAMING, HEAD
from evenshard.storage import files

Place = Callable[[int], str]  # from a row of a batch to words for a message: "a.tfrecord record 7"
_BLOCK = 1 << 20
_LARGE = 1 << 15  # past this size, a read for each record's head is cheaper than reading it all


def numbered(name: str, first: int = 0) -> Place:
    """For consecutive records of one file."""
    return lambda row: f"{name} record {first + row}"


def is_tfrecord(start: bytes) -> bool:
    """From a file's first 12 bytes. Ask this before `files.is_compressed`: a length can look like gzip."""
    return len(start) >= HEAD and start[:HEAD] == tfrecord.head(int.from_bytes(start[:8], "little"))


def scan(file: files.File) -> np.ndarray:
    """Where each record starts within the file, and where the last ends. `np.diff` gives framed sizes."""
    offsets, at, size = array.array("q", [0]), 0, 0
    with storage.reader(file.path) as read_at:
        while at < file.size:
            start = at
            block = read_at(min(HEAD if size > _LARGE else _BLOCK, file.size - at), file.offset + at)
            if len(block) < HEAD:
                raise DataError(
                    f"{file.name} is cut short in record {len(offsets) - 1}, at byte {at:,}: copy it again"
                )
            last = start + len(block) - HEAD
            while at <= last:
                size = _framed_size(block[at - start : at - start + HEAD])
                if not size or at + size > file.size:
                    raise _fault(file.name, len(offsets) - 1, at, size, file.size)
                at += size
                offsets.append(at)
    return np.frombuffer(offsets, np.int64)


@functools.lru_cache(1 << 14)
def _framed_size(head: bytes) -> int:
    """0 where the length does not match its checksum."""
    return struct.unpack_from("<Q", head)[0] + FRAMING if is_tfrecord(head) else 0


def _fault(name: str, number: int, at: int, size: int, total: int) -> DataError:
    if size:
        lacks = f"it lacks {at + size - total:,} of its {size:,} bytes"
        return DataError(f"{name} is cut short in record {number}: {lacks}; copy it again")
    if not number:
        return DataError(f"{name} is not a TFRecord file, or record 0 is damaged: no valid length starts it")
    return DataError(f"{name} record {number} is damaged: the length at byte {at:,} fails its checksum")


def check(data: np.ndarray, offsets: np.ndarray, place: Place) -> None:
    """Both checksums, and the length, of each of the framed records that lie end to end in `data`."""
    lengths = np.diff(offsets) - FRAMING
    unfit = (lengths < 0) | (offsets[1:] > len(data))
    if unfit.any():
        raise DataError(f"{place(int(unfit.argmax()))} is cut short: copy the file again")
    if not len(lengths):
        return
    # A 32-bit word at every byte.
    words = np.ndarray(len(data) - 3, "<u4", data.data, strides=(1,))
    starts = offsets[:-1]
    distinct, which = np.unique(lengths, return_inverse=True)
    heads = np.frombuffer(b"".join(map(tfrecord.head, distinct.tolist())), "<u4").reshape(-1, 3)
    bad_length = (words[starts[:, None] + (0, 4, 8)] != heads[which]).any(axis=1)
    bad = bad_length | (words[offsets[1:] - 4] != tfrecord.payload_crcs(data, offsets))
    if bad.any():
        row = int(bad.argmax())
        what = "its length is wrong" if bad_length[row] else "its checksum does not match"
        raise DataError(f"{place(row)} is damaged: {what}; copy the file again")


def payloads(data: np.ndarray, offsets: np.ndarray, place: Place) -> pa.Array:
    """The payloads of framed records, checked, as a binary array."""
    check(data, offsets, place)
    return columns.cut(data, offsets[:-1] + HEAD, offsets[1:] - 4)
