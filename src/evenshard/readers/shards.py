"""The records of one split of a dataset, found through its manifest and index files."""

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from evenshard import storage
from evenshard.common import columns
from evenshard.common.split_names import TRAIN, split_name
from evenshard.errors import DataError, UsageError
from evenshard.format import index
from evenshard.format.manifest import MANIFEST, STATISTICS, Manifest, Shard, Split, read_manifest
from evenshard.readers.records import Fetched, Records

T = TypeVar("T")


class Shards(Records):
    def __init__(self, folder: str, split: str | Sequence[str] | None) -> None:
        self._folder = folder
        self._stamp = self._stat_manifest()
        self.manifest = read_manifest(folder)
        self.split_names = _chosen_splits(folder, self.manifest, split)
        self.split = _joined([self.manifest.splits[name] for name in self.split_names])
        self._shards = self.split.shards
        titles = [storage.join(folder, shard.file) for shard in self._shards]
        super().__init__(
            [self._path(s.file) for s in self._shards], titles, [s.records for s in self._shards]
        )

    @property
    def identity(self) -> object:
        return [shard.names_xxh3_64 or shard.records for shard in self._shards]

    @functools.cached_property
    def statistics(self) -> dict[str, Any]:
        """Of every split of the dataset."""

        def read() -> dict[str, Any]:
            try:
                return msgspec.json.decode(storage.read(self._path(STATISTICS)), type=dict)
            except (OSError, ValueError) as error:
                raise self._unreadable(STATISTICS, error) from None

        return self._guarded(read)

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
            if _content(manifest, self.split_names) != _content(self.manifest, self.split_names):
                raise DataError(
                    f"{self._folder} was replaced by another dataset while it was open: open it again"
                )
            self.manifest = manifest
            self.paths = [self._path(shard.file) for shard in self._shards]
            self._stamp = fingerprint

    def fetch(self, positions: np.ndarray) -> Fetched:
        return self._guarded(lambda: self._fetch(positions, {}))

    def _sizes(self) -> list[np.ndarray]:
        sizes = self._side_files(operator.attrgetter("index"), self._parse_index)
        if not self.is_remote:  # there it would be a request for each shard
            self._guarded(lambda: list(map(self._check_whole, self._shards, sizes)))
        return sizes

    def _names(self) -> list[pa.Array]:
        return self._side_files(operator.attrgetter("names"), self._parse_names)

    def _side_files(self, name_of: Callable[[Shard], str], parse: Callable[[Shard, bytes], T]) -> list[T]:
        """The index, or the names, of each shard."""
        contents = collections.deque(self._read_side_files(name_of))
        return [parse(shard, contents.popleft()) for shard in self._shards]

    def _read_side_files(self, name_of: Callable[[Shard], str]) -> list[bytes]:
        def read(shard: Shard) -> bytes:
            try:
                return storage.read(self._path(name_of(shard)))
            except OSError as error:
                raise self._unreadable(name_of(shard), error) from None

        with ThreadPoolExecutor(32 if self.is_remote else 1) as pool:
            return self._guarded(lambda: list(pool.map(read, self._shards)))

    def _parse_index(self, shard: Shard, text: bytes) -> np.ndarray:
        try:
            offsets = index.parse(text)
            if (len(offsets) - 1, offsets[-1]) != (shard.records, shard.bytes):
                raise ValueError("it does not agree with the manifest")
        except ValueError as error:
            raise self._unreadable(shard.index, error) from None
        return np.diff(offsets)

    def _check_whole(self, shard: Shard, sizes: np.ndarray) -> None:
        info = storage.stat(self._path(shard.file))
        if info is None:
            raise self._unreadable(shard.file, "it is missing")
        if info.size < shard.bytes:
            record = sizes.cumsum().searchsorted(info.size, "right")
            raise self._unreadable(shard.file, f"it is cut short in record {record}")

    def _parse_names(self, shard: Shard, packed: bytes) -> pa.Array:
        try:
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


def _chosen_splits(folder: str, manifest: Manifest, given: str | Sequence[str] | None) -> list[str]:
    known = list(manifest.splits)
    if given is None or given == "":
        given = known[0] if len(known) == 1 else TRAIN
    listed = list(given) if isinstance(given, list | tuple) else [given]
    if not listed or not all(isinstance(name, str) for name in listed):
        raise UsageError(f"split={given!r}: give a name or a list of names, from {', '.join(known)}")
    names = [name if name in known else split_name(name) for name in map(str, listed)]
    for name in names:
        if name not in known:
            raise UsageError(f'{folder} has no split "{name}": give one of {", ".join(known)}')
        if names.count(name) > 1:
            raise UsageError(f'the split "{name}" is given twice: its records would come twice')
    return names


def _joined(splits: list[Split]) -> Split:
    """With the facts that are true of them all."""
    facts = {
        key: value for key, value in splits[0].facts.items() if all(s.facts.get(key) == value for s in splits)
    }
    facts["missing"] = [key for split in splits for key in split.facts.get("missing", ())]
    shards = tuple(shard for split in splits for shard in split.shards)
    return Split(
        sum(split.records for split in splits), shards, sum(split.labelled for split in splits), facts
    )


def _content(manifest: Manifest, names: list[str]) -> Manifest:
    """All that decides what a reader of these splits gives."""
    splits = {name: split for name, split in manifest.splits.items() if name in names}
    return dataclasses.replace(manifest, splits=splits, root="", files=())
