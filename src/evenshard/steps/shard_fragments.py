"""A fragment is what one batch has for one run of shards, in their order.

Its records are already encoded and framed, as segments: bytes that travel in the fragment, or references to bytes
that are still in their files.
"""

import dataclasses
import functools
import os
import struct
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from evenshard import storage
from evenshard.common import columns
from evenshard.format.rope import FileRange, Rope, join
from evenshard.steps.job import ShuffleBlock, receive, receive_all
from evenshard.steps.writer import Records, Window

_RECORD = np.dtype([("position", "<u4"), ("name", "<u4"), ("segments", "<u4")])
_SEGMENT = np.dtype([("size", "<u4"), ("path", "<u4")])  # the path's length: 0 where the bytes travel
_SOURCE = np.dtype([("offset", "<i8"), ("hash", "<u8")])  # for each segment that has a path
_SECTIONS = struct.Struct("<5Q")  # sizes of: records, names, segments, sources, paths. The bytes follow.
_WINDOW = 4 << 20
_REMOTE_WINDOW = 32 << 20  # enough requests at once to hide their latency
_STRETCH = 16 << 20  # of carried bytes, which are read from every fragment at once


def cut(records: Rope, names: columns.Column, places: np.ndarray) -> dict[int, list[Any]]:
    """The buffers of each shard's fragment. `places` has one for each record."""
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
    fragments = {}
    for i, shard in enumerate(places["shard"][bounds[:-1]].tolist()):
        chunks = [view[ends[i] : ends[i + 1]] for view, ends in views]
        fragments[shard] = [_SECTIONS.pack(*map(len, chunks[:-1])), *chunks]
    return fragments


@dataclasses.dataclass(frozen=True)
class Fragments:
    """All fragments of one shard, end to end. The bytes that they carry stay on the disk."""

    records: np.ndarray  # _RECORD
    names: pa.Array
    segments: np.ndarray  # _SEGMENT
    sources: np.ndarray  # _SOURCE
    paths: pa.Array
    files: list[str]  # where each fragment's bytes are,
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
        """Of each segment among the bytes that the fragments carry."""
        return columns.offsets_of(np.where(self.segments["path"] > 0, 0, self.segments["size"]))

    @functools.cached_property
    def source_of(self) -> np.ndarray:
        """For each segment that has a path: its row of `sources` and `paths`."""
        return np.cumsum(self.segments["path"] > 0) - 1

    def carried(self, segments: np.ndarray) -> pa.Array:
        """The bytes of these segments, which ascend. Those of a stretch of the shard take one read a fragment."""
        at = self.carried_offsets
        bounds = np.searchsorted(segments, self.first_segment)
        fragments = np.flatnonzero(np.diff(bounds))
        first, last = at[segments[bounds[fragments]]], at[segments[bounds[fragments + 1] - 1] + 1]
        starts = self.starts[fragments] + first - at[self.first_segment[fragments]]
        data = receive_all(
            [self.files[p] for p in fragments.tolist()], starts.tolist(), (last - first).tolist()
        )
        return columns.binary(data, columns.offsets_of(at[segments + 1] - at[segments]))


def records_of(blocks: Iterable[ShuffleBlock], spool: IO[bytes]) -> Records:
    """Fragments that come in memory wait in `spool`, a file with a name."""
    fragments = Fragments.of(blocks, spool)
    return Records(fragments.records["position"], functools.partial(_windows, fragments))


def _windows(fragments: Fragments, order: np.ndarray) -> Iterator[Window]:
    bounds = columns.offsets_of(fragments.records["segments"])
    sizes = np.add.reduceat(fragments.segments["size"], bounds[:-1], dtype=np.int64)[order]
    first, last = bounds[order], bounds[order + 1]  # of each record's segments
    remote = len(fragments.paths) and storage.is_remote(os.fsdecode(fragments.paths[0].as_py()))
    at, names = fragments.carried_offsets, fragments.names.take(order)
    for begin, end in columns.batches(at[last] - at[first], _STRETCH, len(sizes)):
        counts, own = last[begin:end] - first[begin:end], sizes[begin:end]
        ends = columns.offsets_of(counts)
        segments = np.arange(ends[-1]) + np.repeat(first[begin:end] - ends[:-1], counts)
        ascending, rank = np.argsort(segments), np.empty(len(segments), np.int64)
        rank[ascending] = np.arange(len(segments))
        carried = fragments.carried(segments[ascending])
        for start, stop in columns.batches(own, _REMOTE_WINDOW if remote else _WINDOW, len(own)):
            chosen = slice(ends[start], ends[stop])
            data = _filled(fragments, segments[chosen], carried.take(rank[chosen]))
            yield Window(data, own[start:stop], names[begin + start : begin + stop])


def _filled(fragments: Fragments, segments: np.ndarray, carried: pa.Array) -> np.ndarray:
    """The segments end to end, with those that were not carried fetched from their files."""
    holes = np.flatnonzero(fragments.segments["path"][segments])
    if not len(holes):
        return columns.unbinary(carried)[0]
    rows, sizes = fragments.source_of[segments[holes]], fragments.segments["size"][segments[holes]]
    sources, parts = fragments.sources[rows], carried.to_pylist()
    fetched = FileRange(fragments.paths.take(rows), sources["offset"], sizes, sources["hash"]).fetch()
    for hole, content in zip(holes.tolist(), fetched, strict=True):
        parts[hole] = content
    return np.frombuffer(bytearray().join(parts), np.uint8)
