"""What every store must do."""

import contextlib
import errno
import resource
from collections.abc import Callable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Protocol

from evenshard.errors import DataError

if TYPE_CHECKING:
    import pyarrow as pa

ReadAt = Callable[[int, int], bytes]  # (size, offset), as os.pread; short only at the end of the file


class Info(NamedTuple):
    path: str
    size: int
    changed: int  # differs once the file has been written again
    is_folder: bool = False
    problem: str | None = None  # why `walk` could not look at it


class PinnedPath(str):
    """The path of one version of a file. A read through it raises DataError once the file is another.

    The version goes wherever the path does, and a path made from it, such as a work file's, has none.
    """

    __slots__ = ("changed",)
    changed: int  # as Info's

    def __reduce__(self) -> tuple[Any, ...]:
        return pinned, (str(self), self.changed)


def pinned(path: str, changed: int) -> str:
    """With 0, the plain path."""
    if not changed:
        return path
    path = PinnedPath(path)
    path.changed = changed
    return path


def pin_of(path: str) -> int:
    return path.changed if isinstance(path, PinnedPath) else 0


def changed_error(path: str) -> DataError:
    return DataError(f"{path} changed, or was removed, while it was being read: run this again")


class Store(Protocol):
    def stat(self, path: str) -> Info | None: ...
    def walk(self, folder: str) -> Iterator[Info]: ...
    def glob(self, pattern: str) -> list[Info]: ...
    def read(self, path: str) -> bytes: ...
    def load(self, path: str) -> "pa.Buffer": ...
    def reader(self, path: str) -> contextlib.AbstractContextManager[ReadAt]: ...
    def fetch(self, ranges: Sequence[tuple[str, int, int]]) -> list[bytes | OSError]: ...
    def create(self, path: str) -> contextlib.AbstractContextManager[IO[bytes]]: ...
    def copy(self, source: str, target: str) -> None: ...
    def sync(self, paths: Sequence[str]) -> None: ...
    def write_durably(self, path: str, data: bytes) -> None: ...
    def delete(self, path: str) -> None: ...
    def delete_tree(self, folder: str) -> None: ...
    def lock(self, folder: str) -> contextlib.AbstractContextManager[None]: ...


# An OSError with no number comes from a parser, and says that the content is damaged.
_FILES_OWN_FAULTS = frozenset(
    {None, 0, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG}
    | {errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENXIO}
)


def is_remote(path: str) -> bool:
    return path.startswith(("gs://", "s3://"))


def is_machine_failure(error: OSError) -> bool:
    """Whether the same read may work on a rerun. Such an error must stop a build, and never reject a record."""
    if isinstance(error, TimeoutError | ConnectionError):
        return True
    if isinstance(error, PermissionError) and is_remote(str(error.filename)):
        return True  # credentials expire
    return error.errno not in _FILES_OWN_FAULTS


def open_at_once(most: int) -> int:
    """How many files or connections one task may hold: `most`, or fewer under a low `ulimit -n`."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return most if limit == resource.RLIM_INFINITY else min(most, 1 + limit // 4)


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *filter(None, names)])
