"""Writes one shard from its pieces, a few MB at a time."""

import os
import tempfile
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from evenshard.core import columns, storage, tfrecord
from evenshard.core.errors import DataError
from evenshard.core.job import Job, Parcel
from evenshard.core.manifest import Shard
from evenshard.core.pieces import Gathered
from evenshard.core.rope import Stored

_WINDOW = 4 << 20
_REMOTE_WINDOW = 32 << 20  # enough requests at once to hide their latency
_STRETCH = 16 << 20  # of carried bytes, which are read from every piece at once


def write_shard(job: Job, folder: str, file: str, pieces: Iterable[Parcel]) -> Shard:
    """With its index and names. A shard that an earlier try finished is kept."""
    receipt = storage.join(folder, "receipts", file)
    if storage.stat(receipt):
        shard = msgspec.json.decode(storage.read(receipt), type=Shard)
        if all(storage.stat(storage.join(folder, name)) for name in (file, shard.index, shard.names)):
            return shard
    scratch = None if storage.is_remote(job.work) else job.work
    with tempfile.NamedTemporaryFile(suffix=".partial", dir=scratch) as spool:
        gathered = Gathered.of(pieces, spool)
        order = np.argsort(gathered.records["position"])
        if not np.array_equal(gathered.records["position"][order], np.arange(len(order))):
            raise DataError(
                f"{file}: the runner lost or repeated records on their way here: run the build again"
            )
        first = columns.offsets_of(gathered.records["segments"])
        sizes = np.add.reduceat(gathered.segments["size"], first[:-1], dtype=np.int64)[order]
        checksum = xxhash.xxh3_64()
        with storage.create(storage.join(folder, file)) as target:
            for data in _windows(gathered, first[order], first[order + 1], sizes):
                checksum.update(data.data)
                target.write(data.data)
    names = gathered.names.take(order).cast(pa.large_string())
    packed = columns.pack(pa.table({"name": names})).to_pybytes()
    shard = Shard(file, len(order), int(sizes.sum()), checksum.hexdigest(), xxhash.xxh3_64_hexdigest(packed))
    storage.write(storage.join(folder, shard.index), tfrecord.index_text(sizes))
    storage.write(storage.join(folder, shard.names), packed)
    storage.write(receipt, msgspec.json.encode(shard))
    return shard


def _windows(
    gathered: Gathered, first: np.ndarray, last: np.ndarray, sizes: np.ndarray
) -> Iterator[np.ndarray]:
    """The shard's bytes. Record by record, it holds the segments from `first` up to `last`."""
    remote = len(gathered.paths) and storage.is_remote(os.fsdecode(gathered.paths[0].as_py()))
    at = gathered.carried_offsets
    for begin, end in columns.batches(at[last] - at[first], _STRETCH, len(sizes)):
        counts, own = last[begin:end] - first[begin:end], sizes[begin:end]
        ends = columns.offsets_of(counts)
        segments = np.arange(ends[-1]) + np.repeat(first[begin:end] - ends[:-1], counts)
        ascending, rank = np.argsort(segments), np.empty(len(segments), np.int64)
        rank[ascending] = np.arange(len(segments))
        carried = gathered.carried(segments[ascending])
        for start, stop in columns.batches(own, _REMOTE_WINDOW if remote else _WINDOW, len(own)):
            chosen = slice(ends[start], ends[stop])
            data = _filled(gathered, segments[chosen], carried.take(rank[chosen]))
            tfrecord.seal(data, columns.offsets_of(own[start:stop]))
            yield data


def _filled(gathered: Gathered, segments: np.ndarray, carried: pa.Array) -> np.ndarray:
    """The segments end to end, with those that were not carried fetched from their files."""
    holes = np.flatnonzero(gathered.segments["path"][segments])
    if not len(holes):
        return columns.unbinary(carried)[0]
    rows, sizes = gathered.source_of[segments[holes]], gathered.segments["size"][segments[holes]]
    sources, parts = gathered.sources[rows], carried.to_pylist()
    fetched = Stored(gathered.paths.take(rows), sources["offset"], sizes, sources["hash"]).fetch()
    for hole, content in zip(holes.tolist(), fetched, strict=True):
        parts[hole] = content
    return np.frombuffer(bytearray().join(parts), np.uint8)
