"""`storage` on the local disk."""

import contextlib
import fcntl
import functools
import glob
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from typing import IO, Any

from evenshard.storage.base import Info, ReadAt

MAX_DEPTH = 100
_AT_ONCE = 64  # reads that the disk is asked for together, and so the most files open
_NEXT = 4096  # a range this near after another is read ahead by the system itself


class LocalStore:
    def stat(self, path: str) -> Info | None:
        try:
            return _info(path, os.stat(path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def walk(self, folder: str, above: tuple[tuple[int, int], ...] = ()) -> Iterator[Info]:
        try:
            status = os.stat(folder)
            if (status.st_dev, status.st_ino) in above:
                return  # a loop of links: its files are found on the way in
            if len(above) > MAX_DEPTH:
                raise OSError(0, f"more than {MAX_DEPTH} folders deep")
            with os.scandir(folder) as found:
                paths = sorted(entry.path for entry in found)
        except OSError as error:
            yield Info(folder, 0, 0, True, error.strerror)
            return
        for path in paths:
            try:
                info = _info(path, os.stat(path))
            except OSError as error:
                info = Info(
                    path, 0, 0, False, "a link to nothing" if os.path.islink(path) else error.strerror
                )
            if info.is_folder:
                yield from self.walk(path, (*above, (status.st_dev, status.st_ino)))
            else:
                yield info

    def glob(self, pattern: str) -> list[Info]:
        # Folders that exist are taken literally, so that `[` in their names is no pattern.
        base = pattern
        while not os.path.isdir(base):
            base = os.path.dirname(base) or "."
        matches = glob.glob(os.path.relpath(pattern, base), root_dir=base, recursive=True)
        found = (self.stat(os.path.normpath(os.path.join(base, match))) for match in sorted(matches))
        return [info for info in found if info]

    def read(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()

    def load(self, path: str) -> Any:
        import pyarrow as pa  # open_tar starts without it

        with pa.memory_map(path) as file:
            return file.read_buffer()

    @contextlib.contextmanager
    def reader(self, path: str) -> Iterator[ReadAt]:
        with open(path, "rb", buffering=0) as file:
            yield functools.partial(os.pread, file.fileno())

    def fetch(self, ranges: Sequence[tuple[str, int, int]]) -> list[bytes | OSError]:
        found: list[bytes | OSError] = []
        for start in range(0, len(ranges), _AT_ONCE):
            found += _read_together(ranges[start : start + _AT_ONCE])
        return found

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        with _replacing(path, path) as partial, open(partial, "wb") as file:
            yield file

    def copy(self, source: str, target: str) -> None:
        # The partial file lies beside the source, so that a kill leaves nothing behind at the target.
        with _replacing(target, source) as partial:
            try:
                os.link(source, partial)
            except OSError:  # exFAT and some network shares have no links
                shutil.copyfile(source, partial)

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)

    def delete_tree(self, folder: str) -> None:
        shutil.rmtree(folder, ignore_errors=True)

    @contextlib.contextmanager
    def lock(self, folder: str) -> Iterator[None]:
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
        finally:
            os.close(descriptor)


def cache_folder() -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "evenshard")


def _read_together(ranges: Sequence[tuple[str, int, int]]) -> list[bytes | OSError]:
    """All are announced before any is waited for: small ones that are not cached then come far sooner."""
    opened: dict[str, int] = {}
    failed: dict[str, OSError] = {}
    announce = getattr(os, "posix_fadvise", None) if len(ranges) > 1 else None
    found: list[bytes | OSError] = []
    end = 0
    try:
        for path, offset, size in ranges:
            follows, end = path in opened and 0 <= offset - end <= _NEXT, offset + size
            try:
                if path not in opened:
                    opened[path] = os.open(path, os.O_RDONLY)
                if announce and size and not follows:
                    announce(opened[path], offset, size, os.POSIX_FADV_WILLNEED)
            except OSError as error:
                failed[path] = error  # counts only where the file did not open
        for path, offset, size in ranges:
            try:
                found.append(os.pread(opened[path], size, offset) if path in opened else failed[path])
            except OSError as error:
                found.append(error)
    finally:
        for descriptor in opened.values():
            os.close(descriptor)
    return found


def _info(path: str, status: os.stat_result) -> Info:
    folder = stat.S_ISDIR(status.st_mode)
    problem = None if folder or stat.S_ISREG(status.st_mode) else "not a regular file"
    # The change time sees an edit whose modification time was put back.
    return Info(
        path, status.st_size, status.st_mtime_ns ^ status.st_ctime_ns << 1 & 2**63 - 1, folder, problem
    )


@contextlib.contextmanager
def _replacing(path: str, beside: str) -> Iterator[str]:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    partial = os.path.join(os.path.dirname(beside), f".{os.urandom(8).hex()}.partial")
    try:
        yield partial
        os.replace(partial, path)
    finally:
        LOCAL.delete(partial)


LOCAL = LocalStore()
