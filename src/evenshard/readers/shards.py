"""The records of one split of a dataset, found through its manifest and index files."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import pyarrow as pa
import xxhash

from evenshard import storage
from evenshard.common import columns
from evenshard.common.split_names import TRAIN, split_name
from evenshard.errors import DataError, UsageError
from evenshard.format import index
from evenshard.format.manifest import MANIFEST, Manifest, Shard, read_manifest
from evenshard.readers.records import Fetched, Records

T = TypeVar("T")


class Shards(Records):
    def __init__(self, folder: str, split: str | None) -> None:
        self._folder = folder
        self._stamp = self._stat_manifest()
        self.manifest = read_manifest(folder)
        splits = list(self.manifest.splits)
        self.split = split_name(split) if split else splits[0] if len(splits) == 1 else TRAIN
        if self.split not in splits:
            raise UsageError(f'{folder} has no split "{self.split}": give one of {", ".join(splits)}')
        self._shards = self.manifest.splits[self.split].shards
        titles = [storage.join(folder, shard.file) for shard in self._shards]
        super().__init__(
            [self._path(s.file) for s in self._shards], titles, [s.records for s in self._shards]
        )

    def _path(self, name: str) -> str:
        return storage.join(self._folder, self.manifest.root, name)

    def _stat_manifest(self) -> storage.Info | None:
        return storage.stat(storage.join(self._folder, MANIFEST))

    def _guarded(self, read: Callable[[], T]) -> T:
        """An overwrite changes the manifest before any other file. So what was read is of this dataset if
        the manifest is unchanged afterwards."""
        while True:
            before = self._stamp
            try:
                found = read()
                if self._stat_manifest() == before:
                    return found
            except DataError:
                if self._stat_manifest() == before:
                    raise
            fingerprint = self._stat_manifest()
            manifest = read_manifest(self._folder)
            if _content(manifest, self.split) != _content(self.manifest, self.split):
                raise DataError(
                    f"{self._folder} was replaced by another dataset while it was open: open it again"
                )
            self.manifest = manifest
            self.paths = [self._path(shard.file) for shard in self._shards]
            self._stamp = fingerprint

    def _of_each_shard(self, read: Callable[[Shard], T]) -> list[T]:
        with ThreadPoolExecutor(16 if storage.is_remote(self._folder) else 1) as pool:
            return self._guarded(lambda: list(pool.map(read, self._shards)))

    def fetch(self, positions: np.ndarray) -> Fetched:
        return self._guarded(lambda: Records.fetch(self, positions))

    def _sizes(self) -> list[np.ndarray]:
        return self._of_each_shard(self._read_index)

    def _names(self) -> list[pa.Array]:
        return self._of_each_shard(self._read_names)

    def _read_index(self, shard: Shard) -> np.ndarray:
        try:
            offsets = index.parse(storage.read(self._path(shard.index)))
            if (len(offsets) - 1, offsets[-1]) != (shard.records, shard.bytes):
                raise ValueError("it does not agree with the manifest")
        except (OSError, ValueError) as error:
            raise self._unreadable(shard.index, error) from None
        info = storage.stat(self._path(shard.file))
        if info is None:
            raise self._unreadable(shard.file, "it is missing")
        if info.size < shard.bytes:
            record = offsets.searchsorted(info.size, "right") - 1
            raise self._unreadable(shard.file, f"it is cut short in record {record}")
        return np.diff(offsets)

    def _read_names(self, shard: Shard) -> pa.Array:
        try:
            packed = storage.read(self._path(shard.names))
            if shard.names_xxh3_64 not in ("", xxhash.xxh3_64_hexdigest(packed)):
                raise ValueError("its checksum does not match")
            names = columns.unpack(packed)["name"]
            names.validate(full=True)
            if len(names) != shard.records:
                raise ValueError("it does not agree with the manifest")
            return columns.whole(names.cast(pa.large_string()))
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            raise self._unreadable(shard.names, error) from None

    def _unreadable(self, name: str, why: object) -> DataError:
        return DataError(f"cannot read {self._path(name)}: {why}; copy the dataset again, whole")


def _content(manifest: Manifest, split: str) -> Manifest:
    """All that decides what a reader of one split gives."""
    splits = {split: manifest.splits[split]} if split in manifest.splits else {}
    return dataclasses.replace(manifest, splits=splits, root="", files=())
