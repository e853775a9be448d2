"""Writes shards from their records, a few MB at a time."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from evenshard import storage
from evenshard.common import columns
from evenshard.errors import DataError
from evenshard.format import tfrecord
from evenshard.format.manifest import Shard
from evenshard.steps import receipts


class Window(NamedTuple):
    """Consecutive records, framed but for their payloads' checksums."""

    data: np.ndarray
    sizes: np.ndarray
    names: pa.Array

    def cut(self, count: int) -> tuple["Window", "Window"]:
        at = int(self.sizes[:count].sum())
        return (
            Window(self.data[:at], self.sizes[:count], self.names[:count]),
            Window(self.data[at:], self.sizes[count:], self.names[count:]),
        )


class Records(NamedTuple):
    """Those of a run of shards, which one task writes."""

    positions: np.ndarray  # each shard's follow the last one's after a fixed stride
    windows: Callable[
        [np.ndarray], Iterator[Window]
    ]  # given the order of `positions` in which they are wanted


def finished(folder: str, files: list[str]) -> list[Shard] | None:
    """Where an earlier try wrote them all."""
    shards = [shard for file in files if (shard := receipts.load(_receipt(folder, file), Shard))]
    return shards if len(shards) == len(files) else None


def _receipt(folder: str, file: str) -> str:
    return storage.join(
        folder, f"receipt-{file.removesuffix('.tfrecord')}.json"
    )  # no glob for shards may take it


def write_shards(folder: str, files: list[str], stride: int, records: Records) -> list[Shard]:
    """With their indexes and names."""
    order = np.argsort(records.positions)
    shard, position = np.divmod(records.positions[order], stride)
    counts = np.bincount(shard, minlength=len(files))
    if not counts.all() or (position != np.arange(len(order)) - columns.offsets_of(counts)[shard]).any():
        raise DataError(
            f"{files[0]}: the runner lost or repeated records on their way here: run the build again"
        )
    with contextlib.closing(records.windows(order)) as windows:  # type: ignore[type-var]
        supply = _Supply(windows)
        return [
            _write(folder, file, supply.take(count))
            for file, count in zip(files, counts.tolist(), strict=True)
        ]


class _Supply:
    """Cuts windows where shards end."""

    def __init__(self, windows: Iterator[Window]) -> None:
        self._windows = windows
        self._rest: Window | None = None

    def take(self, count: int) -> Iterator[Window]:
        while count:
            window, rest = (self._rest or next(self._windows)).cut(count)
            self._rest, count = rest if len(rest.sizes) else None, count - len(window.sizes)
            yield window


def _write(folder: str, file: str, windows: Iterable[Window]) -> Shard:
    checksum, sizes, names = xxhash.xxh3_64(), [], []
    with storage.create(storage.join(folder, file)) as target:
        for window in windows:
            tfrecord.seal(window.data, columns.offsets_of(window.sizes))
            checksum.update(window.data.data)
            target.write(window.data.data)
            storage.write_back(target)
            sizes.append(window.sizes)
            names.append(window.names.cast(pa.large_string()))
    every, packed = (
        np.concatenate(sizes),
        columns.pack(pa.table({"name": pa.concat_arrays(names)})).to_pybytes(),
    )
    shard = Shard(file, len(every), int(every.sum()), checksum.hexdigest(), xxhash.xxh3_64_hexdigest(packed))
    checksums = {storage.join(folder, file): shard.xxh3_64}
    checksums |= receipts.write(storage.join(folder, shard.index), tfrecord.index_text(every))
    checksums |= receipts.write(storage.join(folder, shard.names), packed)
    receipts.save(_receipt(folder, file), shard, checksums)
    return shard
