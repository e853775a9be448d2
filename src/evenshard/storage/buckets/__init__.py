"""The few requests that an object store must answer, and each vendor's own client behind them.

The vendors' clients find credentials wherever users keep them, and a new one works after a fork.
"""

import errno
from collections.abc import Iterator
from typing import IO, Protocol

from evenshard.storage.base import Info

CONNECTIONS = 64
CONNECT_SECONDS, READ_SECONDS = 10, 25
RETRY_SECONDS = 60  # longer than two stalled reads


class Bucket(Protocol):
    """Failures are OSError, after RETRY_SECONDS of retries. `Info.path` is the whole URL."""

    def head(self, key: str) -> Info: ...

    def list(self, prefix: str, deep: bool, page: int = 1000) -> Iterator[Info]:
        """The objects whose keys start so. Unless `deep`, those further down come as their folders."""

    def get(self, key: str, offset: int = 0, size: int | None = None) -> tuple[bytes, int]:
        """One request: the bytes, and their `Info.changed`, or 0. Short at the end of the object, and empty past it."""

    def put(self, key: str, file: IO[bytes], size: int) -> None: ...
    def copy(self, key: str, target_bucket: str, target_key: str) -> None: ...
    def delete(self, key: str) -> None: ...

    def peek(self, key: str) -> tuple[bytes, str]:
        """A small object and its version."""

    def swap(self, key: str, data: bytes, version: str | None) -> bool:
        """Writes only if the object still has this version, or with None, if there is no object."""


def failure(url: str, status: int | None, reason: str, remedy: str) -> OSError:
    """`reason` is a code and never the server's text, which may repeat keys and signatures."""
    if status == 404:
        return FileNotFoundError(errno.ENOENT, f"Not found ({reason})", url)
    if status in (401, 403):
        return PermissionError(errno.EACCES, f"Access denied ({reason}; {remedy})", url)
    return OSError(errno.EIO, f"The request failed ({reason}; check the network, and {remedy})", url)
