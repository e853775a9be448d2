"""A disk cache of a bucket's files, which the processes of a machine share.

Its only state is its files. Each is named by the manifest's checksum, and placed by rename once it is whole.
"""

import contextlib
import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any, NamedTuple

from evenshard.common import hashing
from evenshard.errors import UsageError
from evenshard.storage.local_store import cache_folder

LEASE_SECONDS = 60  # a file in use has its access time so far ahead, and nobody evicts it until then
SHARD, SIDE_FILES, PARTIAL = ".shard", ".index", ".partial"
_OURS = re.compile(r"[0-9a-f]{16}\.(shard|index)(\.partial)?")
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([KMGT])(I?))?B?")
_LOCK_SECONDS = 2


class NoRoom(Exception):
    """All that could make room is in use."""


class Busy(Exception):
    """Someone else is writing this file."""


class Entry(NamedTuple):
    name: str
    size: int
    used: float  # its access time


def parse_size(size: Any) -> int:
    match = _SIZE.fullmatch(str(size).strip().upper())
    if match is None or (not match[2] and float(match[1]) < 1000):
        raise UsageError(f'cache_size={size!r}: give a size with its unit, such as "200GB"')
    power = " KMGT".index(match[2] or " ")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


class Cache:
    """Failures are OSError."""

    def __init__(self, parent: str | None = None, size: int | None = None) -> None:
        # A folder of its own, so that nobody's files lie among those that it evicts.
        own = f"evenshard-cache-{os.getuid()}"
        self.folder = os.path.join(parent, own) if parent else os.path.join(cache_folder(), "shards")
        self._size = size

    def create(self) -> None:
        os.makedirs(self.folder, 0o700, exist_ok=True)
        if os.stat(self.folder).st_uid != os.getuid():
            raise PermissionError(f"{self.folder} belongs to another user")

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def entries(self) -> list[Entry]:
        entries = []
        with contextlib.suppress(FileNotFoundError), os.scandir(self.folder) as files:
            for file in files:
                with contextlib.suppress(FileNotFoundError):
                    if _OURS.fullmatch(file.name) and file.is_file(follow_symlinks=False):
                        entries.append(Entry(file.name, file.stat().st_size, file.stat().st_atime))
        return entries

    def limit(self) -> int:
        return self._limit(sum(entry.size for entry in self.entries()))

    def _limit(self, used: int) -> int:
        return (shutil.disk_usage(self.folder).free + used) // 2 if self._size is None else self._size

    def use(self, name: str) -> str | None:
        """The file's path, if it is there as it was written. It is then leased."""
        if not _OURS.fullmatch(name):
            return None
        with contextlib.suppress(OSError):
            status = os.stat(self.path(name))
            if status.st_mtime != _seal(name):
                self.discard(name)
                return None
            if status.st_atime < time.time() + LEASE_SECONDS / 2:
                os.utime(self.path(name), (time.time() + LEASE_SECONDS, _seal(name)))
            return self.path(name)
        return None

    def release(self, name: str) -> None:
        with contextlib.suppress(OSError):
            if self.use(name):
                os.utime(self.path(name), (time.time(), _seal(name)))

    def discard(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self.path(name))

    def clear(self) -> int:
        """Gives the bytes that were freed. A reader that is running fetches again what it needs."""
        return sum(entry.size for entry in self.entries() if self._evict(entry))

    @contextlib.contextmanager
    def writing(self, name: str, size: int, next_use: Mapping[str, int]) -> Iterator[IO[bytes]]:
        """A file that takes its name if the block ends well. Raises NoRoom, or Busy if it exists or soon will.

        next_use: for the files that the caller will need, when. The others are evicted first.
        """
        if not _OURS.fullmatch(name):
            raise NoRoom
        with self._claim(name, size, next_use) as file:
            try:
                yield file
                file.flush()
                os.utime(file.name, (time.time() + LEASE_SECONDS, _seal(name)))
                with self._locked():  # a count of the files could else miss it under both names
                    os.replace(file.name, self.path(name))
            except BaseException:
                self.discard(name + PARTIAL)
                raise
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # a forked worker would else keep the lock

    def idle_seconds(self, name: str) -> float:
        """Since whoever is writing this file last did."""
        try:
            return time.time() - os.stat(self.path(name + PARTIAL)).st_mtime
        except FileNotFoundError:
            return 0

    def _claim(self, name: str, size: int, next_use: Mapping[str, int]) -> IO[bytes]:
        """The partial file, locked and at its full size. The kernel unlocks it if this process is killed."""
        with self._locked():
            if os.path.exists(self.path(name)) or not self._remove_abandoned(name + PARTIAL):
                raise Busy
            self._make_room(size, next_use)
            with contextlib.ExitStack() as unless_claimed:
                file = unless_claimed.enter_context(open(self.path(name + PARTIAL), "xb"))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                file.truncate(size)
                unless_claimed.pop_all()
            return file

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Held only to count, claim and rename files. A holder that was stopped is not waited for."""
        self.create()
        deadline = time.monotonic() + _LOCK_SECONDS
        with open(self.path("lock"), "ab") as lock:
            while not _try_lock(lock):
                if time.monotonic() > deadline:
                    raise NoRoom
                time.sleep(0.002)
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)

    def _make_room(self, size: int, next_use: Mapping[str, int]) -> None:
        entries = self.entries()
        used = sum(entry.size for entry in entries)
        lacking = used + size - self._limit(used)
        if lacking <= 0:
            return
        for entry in _in_order_of_eviction(entries, next_use) if size <= self._limit(used) else ():
            lacking -= entry.size * self._evict(entry)
            if lacking <= 0:
                return
        raise NoRoom

    def _evict(self, entry: Entry) -> bool:
        if entry.name.endswith(PARTIAL):
            return self._remove_abandoned(entry.name)
        self.discard(entry.name)
        return True

    def _remove_abandoned(self, partial: str) -> bool:
        """False if it is being written."""
        with contextlib.suppress(FileNotFoundError), open(self.path(partial), "r+b") as file:
            if not _try_lock(file):
                return False
            os.unlink(self.path(partial))
        return True


def _in_order_of_eviction(entries: Iterable[Entry], next_use: Mapping[str, int]) -> list[Entry]:
    """Partial files, then shards that the caller will not need, longest unused first, then those it needs last.

    Indexes and names are small, and go last.
    """

    def key(entry: Entry) -> tuple[bool, bool, float, float]:
        small = entry.name.endswith(SIDE_FILES)
        return not entry.name.endswith(PARTIAL), small, -next_use.get(entry.name, float("inf")), entry.used

    now = time.time()
    return sorted((entry for entry in entries if not now < entry.used <= now + LEASE_SECONDS), key=key)


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _seal(name: str) -> int:
    """A modification time in the past that follows from the name. A file that was changed or swapped loses it."""
    return 1_000_000_000 + 2 * (hashing.content_hash(name.encode()) % 100_000_000)
