"""`storage` on the local disk."""

import contextlib
import errno
import fcntl
import fnmatch
import functools
import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from typing import IO, Any

from evenshard.storage.base import Info, PinnedPath, ReadAt, changed_error, is_machine_failure, open_at_once

MAX_DEPTH = 100
_AT_ONCE = 64  # reads that the disk is asked for together, and so the most files open
_NEXT = 4096  # a range this near after another is read ahead by the system itself
Lineage = frozenset[tuple[int, int]]  # device and inode of a folder and of all that it was reached through


class LocalStore:
    def stat(self, path: str) -> Info | None:
        try:
            return _info(path, os.stat(path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def walk(self, folder: str) -> Iterator[Info]:
        return _walk(folder, _lineage(folder) if os.path.isdir(folder) else frozenset(), 0)

    def glob(self, pattern: str) -> list[Info]:
        # Folders that exist are taken literally, so that `[` in their names is no pattern.
        base = pattern
        while not os.path.isdir(base):
            base = os.path.dirname(base) or "."
        reached = {base: _lineage(base)}
        for part in os.path.relpath(pattern, base).split("/"):
            reached = dict(match for each in reached.items() for match in _matches(*each, part))
        infos = (self.stat(os.path.normpath(path)) for path in sorted(reached) if path != base)
        return [info for info in infos if info]

    def read(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()

    def load(self, path: str) -> Any:
        import pyarrow as pa  # open_tar starts without it

        checked = self.reader(path) if isinstance(path, PinnedPath) else contextlib.nullcontext()
        with checked, pa.memory_map(str(path)) as file:
            return file.read_buffer()

    @contextlib.contextmanager
    def reader(self, path: str) -> Iterator[ReadAt]:
        with open(path, "rb", buffering=0, opener=_open) as file:
            _check_pin(path, file.fileno())
            try:
                yield functools.partial(os.pread, file.fileno())
            except Exception:  # it may come of the change
                _check_pin(path, file.fileno())
                raise
            _check_pin(path, file.fileno())

    def fetch(self, ranges: Sequence[tuple[str, int, int]]) -> list[bytes | OSError]:
        step = open_at_once(_AT_ONCE)
        found: list[bytes | OSError] = []
        for start in range(0, len(ranges), step):
            found += _read_together(ranges[start : start + step])
        return found

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        with _replacing(path, path) as partial, open(partial, "wb") as file:
            yield file

    def sync(self, paths: Sequence[str]) -> None:
        from concurrent.futures import ThreadPoolExecutor  # open_tar starts without it

        with ThreadPoolExecutor(8) as threads:  # those that wait together share one commit of the journal
            list(threads.map(_sync, paths))

    def write_durably(self, path: str, data: bytes) -> None:
        with self.create(path) as file:
            file.write(data)
            file.flush()
            _sync(file.name)
        _sync(os.path.dirname(path))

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


def _lineage(folder: str) -> Lineage:
    status, parent = os.stat(folder), os.path.dirname(folder)
    return (_lineage(parent) if parent not in ("", folder) else frozenset()) | {
        (status.st_dev, status.st_ino)
    }


def _entered(folder: str, above: Lineage) -> Lineage | None:
    """None for a link back to a folder above, which would give the same files again, without end."""
    status = os.stat(folder)
    identity = status.st_dev, status.st_ino
    return None if identity in above else above | {identity}


def _problem(error: OSError) -> str | None:
    if is_machine_failure(error):
        raise error
    return error.strerror


def _walk(folder: str, lineage: Lineage, depth: int) -> Iterator[Info]:
    try:
        if depth > MAX_DEPTH:
            raise OSError(0, f"more than {MAX_DEPTH} folders deep")
        with os.scandir(folder) as entries:
            paths = sorted(entry.path for entry in entries)
    except OSError as error:
        yield Info(folder, 0, 0, True, _problem(error))
        return
    for path in paths:
        try:
            info = _info(path, os.stat(path))
        except OSError as error:
            problem = _problem(error)
            info = Info(path, 0, 0, False, "a link to nothing" if os.path.islink(path) else problem)
        if not info.is_folder:
            yield info
        elif inner := _entered(path, lineage):
            yield from _walk(path, inner, depth + 1)


def _matches(folder: str, lineage: Lineage, part: str) -> Iterator[tuple[str, Lineage]]:
    """What one part of a glob matches in a folder. Python's own glob goes round a loop of links."""
    if not re.search(r"[*?[]", part):
        path = os.path.join(folder, part)
        yield path, _lineage(path) if os.path.isdir(path) else lineage
        return
    if part == "**" and os.path.isdir(folder):
        yield folder, lineage
    try:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if part.startswith(".") or not entry.name.startswith(".")]
    except OSError as error:
        _problem(error)
        return
    for entry in entries:
        if not fnmatch.fnmatchcase(entry.name, part):
            continue
        if not (os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()):
            yield entry.path, lineage
        elif inner := _entered(entry.path, lineage):
            yield from _matches(entry.path, inner, part) if part == "**" else [(entry.path, inner)]


def _open(path: str, flags: int) -> int:
    try:
        return os.open(path, flags)
    except FileNotFoundError:
        if isinstance(path, PinnedPath):
            raise changed_error(path) from None
        raise


def _check_pin(path: str, descriptor: int) -> None:
    if isinstance(path, PinnedPath) and _changed(os.fstat(descriptor)) != path.changed:
        raise changed_error(path) from None


def _sync(path: str) -> None:
    try:
        descriptor = os.open(path or ".", os.O_RDONLY)
    except PermissionError:  # a folder that may be entered, but not listed
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network shares cannot sync a folder
            raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(descriptor)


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
                    opened[path] = _open(path, os.O_RDONLY)
                if announce and size and not follows:
                    announce(opened[path], offset, size, os.POSIX_FADV_WILLNEED)
            except OSError as error:
                failed[path] = error  # counts only where the file did not open
        for path, offset, size in ranges:
            try:
                found.append(os.pread(opened[path], size, offset) if path in opened else failed[path])
            except OSError as error:
                found.append(error)
        for path, descriptor in opened.items():
            _check_pin(path, descriptor)
    finally:
        for descriptor in opened.values():
            os.close(descriptor)
    return found


def _info(path: str, status: os.stat_result) -> Info:
    folder = stat.S_ISDIR(status.st_mode)
    problem = None if folder or stat.S_ISREG(status.st_mode) else "not a regular file"
    return Info(path, status.st_size, _changed(status), folder, problem)


def _changed(status: os.stat_result) -> int:
    # The change time sees an edit whose modification time was put back.
    return status.st_mtime_ns ^ status.st_ctime_ns << 1 & 2**63 - 1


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
