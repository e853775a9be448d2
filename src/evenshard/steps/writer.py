"""Writes one shard from its pieces, a few MB at a time."""

import os
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import xxhash

from evenshard import storage
from evenshard.common import columns
from evenshard.errors import DataError
from evenshard.format import tfrecord
from evenshard.format.manifest import Shard
from evenshard.format.rope import FileRange
from evenshard.steps import receipts
from evenshard.steps.job import Job, ShuffleBlock
from evenshard.steps.shard_fragments import Fragments

_WINDOW = 4 << 20
_REMOTE_WINDOW = 32 << 20  # enough requests at once to hide their latency
_STRETCH = 16 << 20  # of carried bytes, which are read from every piece at once


def write_shard(job: Job, folder: str, file: str, pieces: Iterable[ShuffleBlock]) -> Shard:
    """With its index and names. A shard that an earlier try finished is kept."""
    receipt = storage.join(folder, f"receipt-{file}.json")
    if shard := receipts.load(receipt, Shard):
        return shard
    scratch = None if storage.is_remote(job.work) else job.work
    with tempfile.NamedTemporaryFile(suffix=".partial", dir=scratch) as spool:
        fragments = Fragments.of(pieces, spool)
        order = np.argsort(fragments.records["position"])
        if not np.array_equal(fragments.records["position"][order], np.arange(len(order))):
            raise DataError(
                f"{file}: the runner lost or repeated records on their way here: run the build again"
            )
        first = columns.offsets_of(fragments.records["segments"])
        sizes = np.add.reduceat(fragments.segments["size"], first[:-1], dtype=np.int64)[order]
        checksum = xxhash.xxh3_64()
        with storage.create(storage.join(folder, file)) as target:
            for data in _windows(fragments, first[order], first[order + 1], sizes):
                checksum.update(data.data)
                target.write(data.data)
    names = fragments.names.take(order).cast(pa.large_string())
    packed = columns.pack(pa.table({"name": names})).to_pybytes()
    shard = Shard(file, len(order), int(sizes.sum()), checksum.hexdigest(), xxhash.xxh3_64_hexdigest(packed))
    checksums = {storage.join(folder, file): shard.xxh3_64}
    checksums |= receipts.write(storage.join(folder, shard.index), tfrecord.index_text(sizes))
    checksums |= receipts.write(storage.join(folder, shard.names), packed)
    receipts.save(receipt, shard, checksums)
    return shard


def _windows(
    fragments: Fragments, first: np.ndarray, last: np.ndarray, sizes: np.ndarray
) -> Iterator[np.ndarray]:
    """The shard's bytes. Record by record, it holds the segments from `first` up to `last`."""
    remote = len(fragments.paths) and storage.is_remote(os.fsdecode(fragments.paths[0].as_py()))
    at = fragments.carried_offsets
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
            tfrecord.seal(data, columns.offsets_of(own[start:stop]))
            yield data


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
