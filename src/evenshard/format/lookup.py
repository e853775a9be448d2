"""Finds single records of a dataset by name, for the build's own use."""

import functools

import numpy as np
import pyarrow as pa

from evenshard import storage
from evenshard.common import columns
from evenshard.common.hashing import content_hash, hash_texts
from evenshard.errors import DataError
from evenshard.format import index, record_scan
from evenshard.format.manifest import Manifest, Shard


class RecordFinder:
    def __init__(self, folder: str, manifest: Manifest) -> None:
        self._folder, self._manifest = storage.join(folder, manifest.root), manifest
        self._names, self._offsets = (
            functools.cache(self._read_names),
            functools.lru_cache(4096)(self._read_offsets),
        )

    def _read_names(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        """Their hashes, sorted, and the position in the split of each."""
        hashes = np.concatenate(
            [hash_texts(self.names(shard)) for shard in self._manifest.splits[split].shards]
        )
        order = np.argsort(hashes)
        return hashes[order], order

    def _read_offsets(self, shard: Shard) -> np.ndarray:
        try:
            return index.parse(storage.read(storage.join(self._folder, shard.index)))
        except ValueError as error:
            raise DataError(f"{self._folder}/{shard.index} is damaged: {error}") from None

    def names(self, shard: Shard) -> pa.Array:
        try:
            return columns.whole(
                columns.unpack(storage.read(storage.join(self._folder, shard.names)))["name"]
            )
        except (pa.ArrowException, KeyError) as error:
            raise DataError(f"{self._folder}/{shard.names} is damaged: {error}") from None

    def sizes(self, shard: Shard) -> np.ndarray:
        return np.diff(self._offsets(shard))

    def payloads(self, shard: Shard, start: int, stop: int) -> pa.Array:
        offsets, path = self._offsets(shard)[start : stop + 1], storage.join(self._folder, shard.file)
        (data,) = storage.read_ranges([path], [int(offsets[0])], [int(offsets[-1] - offsets[0])])
        if isinstance(data, OSError):
            raise data
        return record_scan.payloads(
            np.frombuffer(data, np.uint8), offsets - offsets[0], record_scan.numbered(path, start)
        )

    def find(self, split: str, name: str | int) -> pa.Array | None:
        """The payload of the one record of this name, or of this hash of a name."""
        hashes, order = self._names(split)
        wanted = np.uint64(content_hash(name.encode()) if isinstance(name, str) else name)
        first, last = hashes.searchsorted(wanted), hashes.searchsorted(wanted, "right")
        if last - first != 1:
            return None
        shards = self._manifest.splits[split].shards
        starts = columns.offsets_of(np.array([shard.records for shard in shards]))
        number = int(starts.searchsorted(order[first], "right")) - 1
        position = int(order[first] - starts[number])
        return self.payloads(shards[number], position, position + 1)
