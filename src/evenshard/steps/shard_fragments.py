"""A piece is what one batch has for one shard, in the shard's order.

Its records are already encoded and framed, as segments: bytes that travel in the piece, or references to bytes
that are still in their files.
"""

import dataclasses
import functools
import struct
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.format.rope import FileRange, Rope, join
from evenshard.steps.job import ShuffleBlock, receive, receive_all

_RECORD = np.dtype([("position", "<u4"), ("name", "<u4"), ("segments", "<u4")])
_SEGMENT = np.dtype([("size", "<u4"), ("path", "<u4")])  # the path's length: 0 where the bytes travel
_SOURCE = np.dtype([("offset", "<i8"), ("hash", "<u8")])  # for each segment that has a path
_SECTIONS = struct.Struct("<5Q")  # sizes of: records, names, segments, sources, paths. The bytes follow.


def cut(records: Rope, names: columns.Column, places: np.ndarray) -> dict[int, list[Any]]:
    """The buffers of each shard's piece. `places` has one for each record."""
    places = places.take(np.argsort(places["shard"].astype(np.int64) << 32 | places["position"]))
    count, rows = len(places), places["row"]
    strands = [strand.take(rows) for strand in records.segments()]
    segments = np.zeros((count, len(strands)), _SEGMENT)
    sources = np.zeros((count, len(strands)), _SOURCE)
    for i, strand in enumerate(strands):
        segments["size"][:, i] = Rope.of(strand).lengths
        if isinstance(strand, FileRange):
            segments["path"][:, i] = Rope.of(strand.path).lengths
            sources["offset"][:, i], sources["hash"][:, i] = strand.offset, strand.hash
    stored = segments["path"] > 0
    name_bytes, name_offsets = columns.unbinary(names.take(rows))
    heads = np.empty(count, _RECORD)
    heads["position"], heads["name"], heads["segments"] = (
        places["position"],
        np.diff(name_offsets),
        len(strands),
    )
    each = np.arange(count + 1)
    paths = [strand.path for strand in strands if isinstance(strand, FileRange)]
    sections = [
        (heads.view(np.uint8), each * _RECORD.itemsize),
        (name_bytes, name_offsets),
        (segments.ravel().view(np.uint8), each * segments[0].nbytes),
        (sources[stored].view(np.uint8), columns.offsets_of(stored.sum(axis=1)) * _SOURCE.itemsize),
        columns.unbinary(join(paths or [b""], count)),
        columns.unbinary(join([strand for strand in strands if not isinstance(strand, FileRange)], count)),
    ]
    bounds = columns.runs(places["shard"])
    views = [(memoryview(data.data), offsets[bounds].tolist()) for data, offsets in sections]
    pieces = {}
    for i, shard in enumerate(places["shard"][bounds[:-1]].tolist()):
        chunks = [view[ends[i] : ends[i + 1]] for view, ends in views]
        pieces[shard] = [_SECTIONS.pack(*map(len, chunks[:-1])), *chunks]
    return pieces


@dataclasses.dataclass(frozen=True)
class Fragments:
    """All pieces of one shard, end to end. The bytes that they carry stay on the disk."""

    records: np.ndarray  # _RECORD
    names: pa.Array
    segments: np.ndarray  # _SEGMENT
    sources: np.ndarray  # _SOURCE
    paths: pa.Array
    files: list[str]  # where each piece's bytes are,
    starts: np.ndarray  # from which offset,
    first_segment: np.ndarray  # and its first segment; then one past the last

    @staticmethod
    def of(blocks: Iterable[ShuffleBlock], spool: IO[bytes]) -> "Fragments":
        """Pieces that come in memory are put in `spool`, a file with a name."""
        sections = [bytearray() for _ in range(5)]
        files, starts, first_segment = [], [], [0]
        for block in blocks:
            sizes = _SECTIONS.unpack(receive(block, 0, _SECTIONS.size))
            heads, at = memoryview(receive(block, _SECTIONS.size, sum(sizes))), 0
            for section, size in zip(sections, sizes, strict=True):
                section += heads[at : at + size]
                at += size
            if isinstance(block, bytes):
                file, start = spool.name, spool.tell()
                spool.write(memoryview(block)[_SECTIONS.size + at :])
            else:
                file, start = block[0], block[1] + _SECTIONS.size + at
            files.append(file)
            starts.append(start)
            first_segment.append(len(sections[2]) // _SEGMENT.itemsize)
        spool.flush()
        records, segments = np.frombuffer(sections[0], _RECORD), np.frombuffer(sections[2], _SEGMENT)
        return Fragments(
            records,
            columns.binary(sections[1], columns.offsets_of(records["name"])),
            segments,
            np.frombuffer(sections[3], _SOURCE),
            columns.binary(sections[4], columns.offsets_of(segments["path"][segments["path"] > 0])),
            files,
            np.array(starts),
            np.array(first_segment),
        )

    @functools.cached_property
    def carried_offsets(self) -> np.ndarray:
        """Of each segment among the bytes that the pieces carry."""
        return columns.offsets_of(np.where(self.segments["path"] > 0, 0, self.segments["size"]))

    @functools.cached_property
    def source_of(self) -> np.ndarray:
        """For each segment that has a path: its row of `sources` and `paths`."""
        return np.cumsum(self.segments["path"] > 0) - 1

    def carried(self, segments: np.ndarray) -> pa.Array:
        """The bytes of these segments, which ascend. Those of a stretch of the shard take one read a piece."""
        at = self.carried_offsets
        bounds = np.searchsorted(segments, self.first_segment)
        pieces = np.flatnonzero(np.diff(bounds))
        first, last = at[segments[bounds[pieces]]], at[segments[bounds[pieces + 1] - 1] + 1]
        starts = self.starts[pieces] + first - at[self.first_segment[pieces]]
        data = receive_all([self.files[p] for p in pieces.tolist()], starts.tolist(), (last - first).tolist())
        return columns.binary(data, columns.offsets_of(at[segments + 1] - at[segments]))
