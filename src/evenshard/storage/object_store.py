"""`storage` on gs:// and s3://."""

import contextlib
import dataclasses
import errno
import fnmatch
import functools
import itertools
import os
import re
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO

import pyarrow as pa

from evenshard.common import extras
from evenshard.storage.base import Info, ReadAt, Store, changed_error, join, open_at_once, pin_of
from evenshard.storage.buckets import CONNECTIONS, Bucket, lease

NEAR = 8 << 10  # ranges closer than this are fetched as one; a tar's headers fit in between
REQUEST = 8 << 20  # the most that is merged into one request
STRIDE = 1 << 20  # a step forwards of up to this still counts as reading in order
LEAST_AHEAD, MOST_AHEAD, BEHIND = 256 << 10, 32 << 20, 64 << 10
LEASE = ".evenshard/lease"


def connect(scheme: str, name: str) -> Bucket:
    if scheme == "s3":
        extras.require("s3", f"s3://{name}")
        from evenshard.storage.buckets.s3 import S3Bucket

        return S3Bucket(name)
    extras.require("gcp", f"gs://{name}")
    from evenshard.storage.buckets.gcs import GcsBucket

    return GcsBucket(name)


@dataclasses.dataclass
class _Request:
    path: str
    start: int
    end: int
    rows: list[int]


def _merged(ranges: Sequence[tuple[str, int, int]]) -> list[_Request]:
    requests: list[_Request] = []
    for row in sorted(range(len(ranges)), key=ranges.__getitem__):
        path, start, size = ranges[row]
        last = requests[-1] if requests else None
        if last and last.path == path and start - last.end <= NEAR and start + size - last.start <= REQUEST:
            last.end = max(last.end, start + size)
            last.rows.append(row)
        else:
            requests.append(_Request(path, start, start + size, [row]))
    return requests


class _ReadAhead:
    """Fetches what is asked for, and an eighth more of all that was read in order before it."""

    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        self._read = read
        # Where the run began, where the data begins, the data, and whether the file ends there.
        # One value, so that threads never see half of a change.
        self._state = (0, -2 * STRIDE, b"", False)

    def __call__(self, size: int, offset: int) -> bytes:
        run, start, data, ended = self._state
        end = start + len(data)
        if offset < start or (offset + size > end and not ended):
            if start <= offset <= end + STRIDE:
                ahead = min(max(LEAST_AHEAD, (offset - run) // 8), MOST_AHEAD)
            else:
                run, ahead = offset, 0
            kept = data[max(0, offset - start - BEHIND) :] if start <= offset <= end else b""
            at = end if kept else offset
            wanted = offset + size + ahead - at
            more = self._read(at, wanted)
            start, data = at - len(kept), kept + more
            self._state = (run, start, data, len(more) < wanted)
        return data[offset - start : offset - start + size]


class ObjectStore:
    def __init__(self, connect: Callable[[str, str], Bucket] = connect) -> None:
        self._connect = functools.cache(connect)
        self._connecting = threading.Lock()
        self._pool = ThreadPoolExecutor(open_at_once(CONNECTIONS), "evenshard-store")

    def _locate(self, path: str) -> tuple[Bucket, str]:
        scheme, _, rest = path.partition("://")
        name, _, key = rest.partition("/")
        with self._connecting:
            return self._connect(scheme, name), key

    def _list(self, folder: str, deep: bool, start: str = "") -> Iterator[Info]:
        bucket, prefix = self._locate(folder.rstrip("/") + "/" + start)
        # Consoles make a folder as an empty object whose name ends in a slash.
        return (info for info in bucket.list(prefix, deep) if not info.path.endswith("/"))

    def stat(self, path: str) -> Info | None:
        bucket, key = self._locate(path.rstrip("/"))
        info = None
        denied = None
        try:
            info = bucket.head(key) if key else None
        except FileNotFoundError:
            pass
        except PermissionError as error:  # rights on `team/*` do not cover the name `team`
            denied = error
        if info is None or not info.size:
            with contextlib.suppress(FileNotFoundError):
                if any(bucket.list(key and key + "/", deep=True, page=1)) or not key:
                    return Info(path, 0, 0, True)
        if denied and _exists(bucket, key):
            raise denied
        return info

    def walk(self, folder: str) -> Iterator[Info]:
        # As on a disk, where a/ comes before a.b/.
        return iter(sorted(self._list(folder, deep=True), key=lambda info: info.path.split("/")))

    def glob(self, pattern: str) -> list[Info]:
        # Folders that exist are taken literally, so that `[` in their names is no pattern.
        parts = pattern.split("/")
        depth = next((i for i, part in enumerate(parts) if re.search(r"[*?[]", part)), 0)
        if depth < 3:
            return []
        while depth < len(parts) - 1 and "[" in "".join(parts[depth:-1]):
            if not self.stat("/".join(parts[: depth + 1])):
                break
            depth += 1
        base, parts = "/".join(parts[:depth]), parts[depth:]
        tree = _tree(base, self._list(base, deep=True)) if "**" in parts else None

        def matches(folder: Info, part: str) -> Iterator[Info]:
            start = re.split(r"[*?[]", part)[0]
            inside = self._list(folder.path, False, start) if tree is None else tree[folder.path].values()
            if part == "**":
                yield folder
            for info in inside:
                name = info.path.rpartition("/")[2]
                if fnmatch.fnmatchcase(name, part) and (part.startswith(".") or not name.startswith(".")):
                    yield from matches(info, part) if part == "**" and info.is_folder else [info]

        found = {Info(base, 0, 0, True)} if tree is None or tree[base] else set()
        for part in parts:
            found = {info for folder in found if folder.is_folder for info in matches(folder, part)}
        return sorted((info for info in found if info.path != base), key=lambda info: info.path)

    def read(self, path: str) -> bytes:
        return self._get(path, 0, None)

    def load(self, path: str) -> pa.Buffer:
        return pa.py_buffer(self.read(path))

    def _get(self, path: str, offset: int, size: int | None) -> bytes:
        if size is not None and size <= 0:
            return b""
        (bucket, key), pin = self._locate(path), pin_of(path)
        try:
            data, changed = bucket.get(key, offset, size)
            if pin and pin != (changed or bucket.head(key).changed):
                raise changed_error(path)
        except FileNotFoundError:
            if pin:
                raise changed_error(path) from None
            raise
        return data

    def _get_in_parts(self, path: str, offset: int, size: int) -> bytes:
        if size <= REQUEST or size > 2 * MOST_AHEAD:  # the latter may stand for "all that is left"
            return self._get(path, offset, size)
        end = offset + size
        starts = range(offset, end, REQUEST)
        return b"".join(self._pool.map(lambda at: self._get(path, at, min(REQUEST, end - at)), starts))

    def reader(self, path: str) -> contextlib.AbstractContextManager[ReadAt]:
        def read(offset: int, size: int) -> bytes:
            # A reader may be carried through a fork, which this store's threads and sockets do not survive.
            store = self if os.getpid() == pid else _shared()
            return store._get_in_parts(path, offset, size)

        pid = os.getpid()
        return contextlib.nullcontext(_ReadAhead(read))

    def fetch(self, ranges: Sequence[tuple[str, int, int]]) -> list[bytes | OSError]:
        """Only a missing object is an answer. Other failures are raised: an outage must not reject records."""
        found: list[bytes | OSError] = [b""] * len(ranges)

        def serve(request: _Request) -> None:
            try:
                data = self._get(request.path, request.start, request.end - request.start)
            except FileNotFoundError as error:
                for row in request.rows:
                    found[row] = error
                return
            for row in request.rows:
                _, offset, size = ranges[row]
                found[row] = data[offset - request.start : offset - request.start + size]

        requests = _merged(ranges)
        list(self._pool.map(serve, requests) if len(requests) > 1 else map(serve, requests))
        return found

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        # Nothing is sent before the file is whole, and a finished upload appears all at once.
        with tempfile.SpooledTemporaryFile(REQUEST) as file:
            try:
                yield file
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                remedy = "set TMPDIR to a larger disk, or on Dataflow raise --disk_size_gb"
                raise OSError(
                    errno.ENOSPC, f"No room to hold a file before its upload ({remedy})", path
                ) from None
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            bucket, key = self._locate(path)
            bucket.put(key, file, size)

    def copy(self, source: str, target: str) -> None:
        bucket, key = self._locate(source)
        bucket.copy(key, *target.split("/", 3)[2:])

    def sync(self, paths: Sequence[str]) -> None:
        """A finished upload is durable."""

    def write_durably(self, path: str, data: bytes) -> None:
        with self.create(path) as file:
            file.write(data)

    def delete(self, path: str) -> None:
        bucket, key = self._locate(path)
        with contextlib.suppress(FileNotFoundError):
            bucket.delete(key)

    def delete_tree(self, folder: str) -> None:
        bucket, prefix = self._locate(folder.rstrip("/") + "/")
        with contextlib.suppress(FileNotFoundError):
            list(self._pool.map(self.delete, [info.path for info in bucket.list(prefix, deep=True)]))

    def lock(self, folder: str) -> contextlib.AbstractContextManager[None]:
        return lease.hold(*self._locate(join(folder, LEASE)), folder)


def _exists(bucket: Bucket, key: str) -> bool:
    """For an object that may not be read. Where rights cover only what lies below its name, it counts as absent."""
    with contextlib.suppress(PermissionError):
        return any(info.path.endswith("/" + key) for info in itertools.islice(bucket.list(key, True, 1), 1))
    return False


def _tree(base: str, files: Iterator[Info]) -> dict[str, dict[str, Info]]:
    """What each folder holds."""
    tree: dict[str, dict[str, Info]] = defaultdict(dict)
    for info in files:
        while info.path != base and info.path not in tree[folder := info.path.rpartition("/")[0]]:
            tree[folder][info.path] = info
            info = Info(folder, 0, 0, True)
    return tree


_shared = functools.cache(ObjectStore)
os.register_at_fork(after_in_child=_shared.cache_clear)


def store_for(path: str) -> Store:
    """One store serves every bucket. A forked process starts a new one."""
    return _shared()
