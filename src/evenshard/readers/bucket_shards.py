"""The records of a dataset in a bucket: from the cache where it has them, and else by ranged reads."""

import contextlib
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import msgspec
import numpy as np
import xxhash

from evenshard import storage
from evenshard.common.formatting import in_bytes
from evenshard.errors import DataError
from evenshard.format.manifest import Shard
from evenshard.readers import cache as caching
from evenshard.readers.cache import Busy, Cache, NoRoom
from evenshard.readers.prefetch import Prefetcher, Schedule
from evenshard.readers.records import Fetched
from evenshard.readers.shards import Shards

T = TypeVar("T")
_RANGE, _RANGES_AT_ONCE = 8 << 20, 4
_QUICK_DOWNLOAD = 64 << 20  # a first batch that needs more is fetched by range, before downloads compete
_STALLED_SECONDS = 10  # after which another process's download is not waited for
_SMALL_RECORD = 64_000  # bytes; for less, a request takes longer than its data


class BucketShards(Shards):
    is_cached = True

    def __init__(self, folder: str, split: str | Sequence[str] | None, cache: Cache) -> None:
        super().__init__(folder, split)
        self._cache, self._advised = cache, False
        self._cached_names = [shard.xxh3_64 + caching.SHARD for shard in self.split.shards]

    def fetch(self, positions: np.ndarray) -> Fetched:
        files = self.file_of(positions)
        needed = np.unique(files).tolist()
        copies = {file: path for file in needed if (path := self._cache.use(self._cached_names[file]))}
        try:
            return self._fetch_with(positions, copies, len(needed))
        except DataError:
            sound = {f: path for f, path in copies.items() if self._is_sound(f, path, positions[files == f])}
            if not copies:
                raise
        return self._fetch_with(positions, sound, len(needed))

    def _fetch_with(self, positions: np.ndarray, copies: dict[int, str], files: int) -> Fetched:
        if len(copies) == files:  # their names are their checksums, so no overwrite can change them
            return self._fetch(positions, copies)
        return self._guarded(lambda: self._fetch(positions, copies))

    def _is_sound(self, file: int, path: str, positions: np.ndarray) -> bool:
        """A copy that is not is discarded."""
        try:
            self._fetch(positions, {file: path})
        except DataError:
            self._cache.discard(self._cached_names[file])
            return False
        return True

    def _side_files(self, name_of: Callable[[Shard], str], parse: Callable[[Shard, bytes], T]) -> list[T]:
        """Those of all shards are cached as one file."""
        shards = self.split.shards
        key = repr([(name_of(shard), shard.xxh3_64, shard.names_xxh3_64) for shard in shards])
        name = xxhash.xxh3_64_hexdigest(key.encode()) + caching.SIDE_FILES
        if path := self._cache.use(name):
            try:
                contents = msgspec.msgpack.decode(storage.read(path), type=list[bytes])
                self._cache.release(name)
                return [parse(*each) for each in zip(shards, contents, strict=True)]
            except (OSError, ValueError):
                self._cache.discard(name)
        contents = self._read_side_files(name_of)
        parsed = [parse(*each) for each in zip(shards, contents, strict=True)]
        packed = msgspec.msgpack.encode(contents)
        with contextlib.suppress(OSError, Busy, NoRoom), self._cache.writing(name, len(packed), {}) as file:
            file.write(packed)
        self._cache.release(name)
        return parsed

    def most_at_once(self, sequential: bool) -> int:
        # A read that spans many shards would need them all in the cache at once.
        return max(1, len(self) // len(self.paths)) if sequential else len(self)

    def prefetcher(self, schedule: Callable[[], Schedule]) -> Prefetcher | None:
        planned = schedule()
        if planned.sequential:
            return Prefetcher(self, planned)
        if not self._fits(planned.files):
            return None
        return Prefetcher(self, planned, after_first_read=int(self.offsets[-1]) > _QUICK_DOWNLOAD)

    def advise(self, files: Iterable[int]) -> None:
        size = int(self.offsets[-1])
        if not self._advised and size < _SMALL_RECORD * len(self) and not self._fits(files):
            self._advised = True
            warnings.warn(
                f"the cache in {self._cache.folder} has no room for these {in_bytes(size)}, so each record is "
                'a request: shuffle="shards" would be much faster, or a larger cache= or cache_size=',
                stacklevel=2,
            )

    def _fits(self, files: Iterable[int]) -> bool:
        try:
            self._cache.create()
            return sum(self.split.shards[file].bytes for file in files) <= self._cache.limit()
        except OSError:
            return False

    # What a Prefetcher needs.

    def has(self, file: int) -> bool:
        return self._cache.use(self._cached_names[file]) is not None

    def release(self, file: int) -> None:
        self._cache.release(self._cached_names[file])

    def load(self, file: int, next_use: Mapping[int, int], stopped: Callable[[], bool]) -> None:
        """Downloads a shard, or waits for the process that does."""
        name, by_name = self._cached_names[file], {self._cached_names[f]: at for f, at in next_use.items()}
        while not (self.has(file) or stopped()):
            try:
                return self._download(file, by_name)
            except Busy:
                if self._cache.idle_seconds(name) > _STALLED_SECONDS:
                    raise TimeoutError from None
                time.sleep(0.02)
        return None

    def _download(self, file: int, next_use: Mapping[str, int]) -> None:
        shard, checksum = self.split.shards[file], xxhash.xxh3_64()
        with self._cache.writing(self._cached_names[file], shard.bytes, next_use) as copy:
            for first in range(0, shard.bytes, _RANGE * _RANGES_AT_ONCE):
                starts = range(first, min(shard.bytes, first + _RANGE * _RANGES_AT_ONCE), _RANGE)
                sizes = [min(_RANGE, shard.bytes - start) for start in starts]
                for data in storage.read_ranges([self.paths[file]] * len(starts), starts, sizes):
                    if isinstance(data, OSError):
                        raise data
                    checksum.update(data)
                    copy.write(data)
            if checksum.hexdigest() != shard.xxh3_64:
                raise DataError(f"{self.titles[file]} does not match the manifest's checksum")
