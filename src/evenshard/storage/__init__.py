"""Files, local or in an object store, behind one set of functions. Failures are OSError."""

import contextlib
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any

from evenshard.storage.base import Info, ReadAt, Store
from evenshard.storage.base import is_machine_failure as is_machine_failure
from evenshard.storage.base import is_remote as is_remote
from evenshard.storage.base import join as join

if TYPE_CHECKING:
    import pyarrow as pa


def _store(path: str) -> Store:
    if is_remote(path):
        from evenshard.storage.object_store import store_for

        return store_for(path)
    from evenshard.storage.local_store import LOCAL

    return LOCAL


def stat(path: str) -> Info | None:
    return _store(path).stat(path)


def walk(folder: str) -> Iterator[Info]:
    """Every file below a folder, in the order of their paths. Links are followed."""
    return _store(folder).walk(folder)


def expand(pattern: str) -> list[Info]:
    """The file or folder of this name, or else those that it matches as a glob."""
    info = stat(pattern)
    return [info] if info else _store(pattern).glob(pattern)


def read(path: str) -> bytes:
    return _store(path).read(path)


def load(path: str) -> "pa.Buffer":
    """A whole file, memory-mapped where it is local."""
    return _store(path).load(path)


def reader(path: str) -> contextlib.AbstractContextManager[ReadAt]:
    """For many reads of one file, mostly forwards."""
    return _store(path).reader(path)


def read_ranges(paths: Sequence[str], offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes | OSError]:
    """Fetches each range, or says what is wrong with its file. A failure of the machine is raised."""
    rows: dict[bool, list[int]] = {False: [], True: []}
    for row, path in enumerate(paths):
        rows[is_remote(path)].append(row)
    found: list[Any] = [None] * len(paths)
    for alike in filter(None, rows.values()):
        ranges = [(paths[row], offsets[row], sizes[row]) for row in alike]
        for row, data in zip(alike, _store(ranges[0][0]).fetch(ranges), strict=True):
            if isinstance(data, OSError) and is_machine_failure(data):
                raise data
            short = isinstance(data, bytes) and len(data) != sizes[row]
            found[row] = OSError(f"{paths[row]} is shorter than it was") if short else data
    return found


def create(path: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    """A file to write, which appears under its name only when it is whole."""
    return _store(path).create(path)


def write_back(file: IO[bytes]) -> None:
    """Sends what has been written of a local file on to the disk, and frees the pages that are there already.

    The next write then takes those pages. Fresh ones cost several times as much, and `sync` has little to wait for.
    """
    if hasattr(os, "posix_fadvise") and isinstance(file, io.BufferedWriter):
        file.flush()
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write(path: str, *chunks: Any) -> None:
    with create(path) as file:
        for chunk in chunks:
            file.write(chunk)


def sync(folder: str, names: Iterable[str]) -> None:
    """Waits until these files below a folder would survive a power cut, and the folders that hold them too."""
    below = {
        "/".join(parts[:end])
        for name in names
        for parts in [name.split("/")]
        for end in range(len(parts) + 1)
    }
    _store(folder).sync([*(join(folder, name) for name in sorted(below)), os.path.dirname(folder)])


def write_durably(path: str, data: bytes) -> None:
    """A power cut leaves the old file or the new one, and after the return, the new one."""
    _store(path).write_durably(path, data)


def copy(source: str, target: str) -> None:
    """Within one store. `target` is whole at every moment, old or new."""
    _store(source).copy(source, target)


def delete(path: str) -> None:
    """A file that is not there is no error."""
    _store(path).delete(path)


def delete_tree(folder: str) -> None:
    _store(folder).delete_tree(folder)


def lock(folder: str) -> contextlib.AbstractContextManager[None]:
    """Holds a folder while this process lives. Raises BlockingIOError while another does."""
    return _store(folder).lock(folder)


class _Window(io.RawIOBase):
    def __init__(self, read_at: ReadAt, start: int, size: int) -> None:
        self._read_at, self._start, self._size, self._at = read_at, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        at = offset + (0, self._at, self._size)[whence]
        if at < 0:
            raise OSError("cannot seek before the start of the file")
        self._at = at
        return at

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._size - self._at)
        data = self._read_at(size, self._start + self._at) if size > 0 else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


@contextlib.contextmanager
def open_range(path: str, start: int, size: int) -> Iterator[IO[bytes]]:
    """A part of a file, as a file, for libraries that want one."""
    with reader(path) as read_at:
        yield io.BufferedReader(_Window(read_at, start, size), 1 << 16)
