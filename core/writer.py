"""Writes one shard from its pieces, a few MB at a time.

A piece is what one batch has for one shard. Its records are already encoded and framed, as segments: bytes
that travel in the piece, or references to bytes that are still in their source files.
"""

import contextlib
import mmap
import os
import struct
import tempfile
from collections.abc import Iterable
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from evenshard.core import columns, storage, tfrecord
from evenshard.core.errors import DataError
from evenshard.core.hashing import content_hash
from evenshard.core.job import Job, Parcel, receive
from evenshard.core.manifest import Shard
from evenshard.core.rope import Rope, Stored

_RECORD = np.dtype([("position", "<u4"), ("name", "<u4"), ("segments", "<u4")])
_SEGMENT = np.dtype([("size", "<u4"), ("path", "<u4")])  # the path's length: 0 where the bytes travel
_SOURCE = np.dtype([("offset", "<i8"), ("hash", "<u8")])  # for each segment that has a path
_SECTIONS = struct.Struct("<5Q")  # sizes of: records, names, segments, sources, paths. The bytes follow.
_WINDOW = 4 << 20
_REMOTE_WINDOW = 32 << 20  # enough requests at once to hide their latency
_IN_MEMORY = 64 << 20


def cut(records: Rope, names: columns.Column, places: np.ndarray) -> dict[int, list[Any]]:
    """The buffers of each shard's piece. `places` is in the order of the records, and sorted by shard."""
    count, strands = len(places), records.segments()
    segments = np.zeros((count, len(strands)), _SEGMENT)
    sources = np.zeros((count, len(strands)), _SOURCE)
    for i, strand in enumerate(strands):
        segments["size"][:, i] = Rope.of(strand).lengths
        if isinstance(strand, Stored):
            segments["path"][:, i] = Rope.of(strand.path).lengths
            sources["offset"][:, i], sources["hash"][:, i] = strand.offset, strand.hash
    stored = segments["path"] > 0
    name_bytes, name_offsets = columns.unbinary(names)
    heads = np.empty(count, _RECORD)
    heads["position"], heads["name"], heads["segments"] = (
        places["position"],
        np.diff(name_offsets),
        len(strands),
    )
    each = np.arange(count + 1)
    paths = Rope((b"", *(s.path for s in strands if isinstance(s, Stored))), records.lengths)
    sections = [
        (heads.view(np.uint8), each * _RECORD.itemsize),
        (name_bytes, name_offsets),
        (segments.ravel().view(np.uint8), each * segments[0].nbytes),
        (sources[stored].view(np.uint8), columns.offsets_of(stored.sum(axis=1)) * _SOURCE.itemsize),
        columns.unbinary(paths.joined()),
        columns.unbinary(
            Rope(tuple(s for s in strands if not isinstance(s, Stored)), records.lengths).joined()
        ),
    ]
    bounds = columns.runs(places["shard"])
    views = [(memoryview(data.data), offsets[bounds].tolist()) for data, offsets in sections]
    pieces = {}
    for i, shard in enumerate(places["shard"][bounds[:-1]].tolist()):
        chunks = [view[ends[i] : ends[i + 1]] for view, ends in views]
        pieces[shard] = [_SECTIONS.pack(*map(len, chunks[:-1])), *chunks]
    return pieces


class _Spool:
    """Bytes in memory, or, past a limit, in a mapped file."""

    def __init__(self, folder: str | None, cleanup: contextlib.ExitStack) -> None:
        self._folder, self._cleanup = folder, cleanup
        self._memory = bytearray()
        self._file: IO[bytes] | None = None
        self._map: mmap.mmap | None = None

    def write(self, data: memoryview) -> None:
        if self._file is None and len(self._memory) + len(data) > _IN_MEMORY:
            self._file = self._cleanup.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
            self._file.write(self._memory)
            self._memory = bytearray()
        if self._file is None:
            self._memory += data
        else:
            self._file.write(data)

    def view(self) -> memoryview:
        if self._file is None:
            return memoryview(self._memory)
        self._file.flush()
        self._map = mmap.mmap(self._file.fileno(), 0, prot=mmap.PROT_READ)
        return memoryview(self._map)

    def release(self) -> None:
        """Keeps the pages of an oversized shard from piling up in this process."""
        if self._map is not None and len(self._map) > 4 * _IN_MEMORY:
            self._map.madvise(mmap.MADV_DONTNEED)


def write_shard(job: Job, folder: str, file: str, pieces: Iterable[Parcel]) -> Shard:
    """With its index and names. A shard that an earlier try finished is kept."""
    receipt = storage.join(folder, "receipts", file)
    if storage.stat(receipt):
        shard = msgspec.json.decode(storage.read(receipt), type=Shard)
        if all(storage.stat(storage.join(folder, name)) for name in (file, shard.index, shard.names)):
            return shard
    with contextlib.ExitStack() as cleanup:
        spool = _Spool(None if storage.is_remote(job.work) else job.work, cleanup)
        sections = [bytearray() for _ in range(5)]
        for parcel in pieces:
            piece, at = memoryview(receive(parcel)), _SECTIONS.size
            for section, size in zip(sections, _SECTIONS.unpack_from(piece), strict=True):
                section += piece[at : at + size]
                at += size
            spool.write(piece[at:])
        heads = np.frombuffer(sections[0], _RECORD)
        order = np.argsort(heads["position"])
        if not np.array_equal(heads["position"][order], np.arange(len(order))):
            raise DataError(
                f"{file}: the runner lost or repeated records on their way here: run the build again"
            )
        sizes, checksum = _write_records(
            storage.join(folder, file), heads["segments"], order, sections[2:], spool
        )
    names = columns.binary(sections[1], columns.offsets_of(heads["name"])).take(order).cast(pa.large_string())
    packed = columns.pack(pa.table({"name": names})).to_pybytes()
    shard = Shard(file, len(order), int(sizes.sum()), checksum, xxhash.xxh3_64_hexdigest(packed))
    storage.write(storage.join(folder, shard.index), tfrecord.index_text(sizes))
    storage.write(storage.join(folder, shard.names), packed)
    storage.write(receipt, msgspec.json.encode(shard))
    return shard


def _write_records(
    path: str, counts: np.ndarray, order: np.ndarray, sections: list[bytearray], spool: _Spool
) -> tuple[np.ndarray, str]:
    segments, sources = np.frombuffer(sections[0], _SEGMENT), np.frombuffer(sections[1], _SOURCE)
    stored = segments["path"] > 0
    paths = columns.binary(sections[2], columns.offsets_of(segments["path"][stored]))
    source_of = np.cumsum(stored) - 1
    carried = columns.binary(spool.view(), columns.offsets_of(np.where(stored, 0, segments["size"])))
    first = columns.offsets_of(counts)[:-1]
    sizes = np.add.reduceat(segments["size"], first, dtype=np.int64)[order]
    counts, first = counts[order].astype(np.int64), first[order]
    remote = len(paths) and storage.is_remote(os.fsdecode(paths[0].as_py()))
    checksum = xxhash.xxh3_64()
    with storage.create(path) as file:
        for start, stop in columns.batches(sizes, _REMOTE_WINDOW if remote else _WINDOW, len(sizes)):
            ends = columns.offsets_of(counts[start:stop])
            chosen = np.arange(ends[-1]) + np.repeat(first[start:stop] - ends[:-1], counts[start:stop])
            holes = np.flatnonzero(stored[chosen])
            if len(holes):
                parts, rows = carried.take(chosen).to_pylist(), source_of[chosen[holes]]
                fetched = _fetch(paths.take(rows), sources[rows], segments["size"][chosen[holes]])
                for hole, content in zip(holes.tolist(), fetched, strict=True):
                    parts[hole] = content
                data = np.frombuffer(bytearray().join(parts), np.uint8)
            else:
                data = columns.unbinary(carried.take(chosen))[0]
            tfrecord.seal(data, columns.offsets_of(sizes[start:stop]))
            checksum.update(data.data)
            file.write(data.data)
            spool.release()
    return sizes, checksum.hexdigest()


def _fetch(encoded: pa.Array, sources: np.ndarray, sizes: np.ndarray) -> list[Any]:
    codes = encoded.dictionary_encode()
    distinct = list(map(os.fsdecode, codes.dictionary.to_pylist()))
    paths = [distinct[code] for code in codes.indices.to_numpy().tolist()]
    found = storage.read_ranges(paths, sources["offset"].tolist(), sizes.tolist())
    for path, data, expected in zip(paths, found, sources["hash"].tolist(), strict=True):
        if isinstance(data, OSError):
            raise DataError(f"{path} could be read before, but not now ({data}): run the build again")
        if content_hash(data) != expected:
            raise DataError(f"{path} changed during the build: run it again")
    return found
