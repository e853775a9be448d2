"""A receipt says that a piece of work is done. It counts only while the files that it names are whole.

Work files are not synced to the device, so a power cut can leave them empty.
"""

import dataclasses
import posixpath
from typing import IO, Any, TypeVar

import msgspec
import xxhash

from evenshard import storage
from evenshard.storage import files

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class _Receipt:
    result: msgspec.Raw
    checksums: dict[str, str]  # by path from the receipt's own folder


class Summed:
    """A file that takes the checksum of what is written to it."""

    closed = False

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._sum = file, xxhash.xxh3_64()

    def write(self, data: Any) -> None:
        self._sum.update(data)
        self._file.write(data)

    def checksum(self) -> str:
        return self._sum.hexdigest()


def write(path: str, data: Any) -> dict[str, str]:
    """Gives the file's entry for a receipt."""
    storage.write(path, data)
    return {path: xxhash.xxh3_64_hexdigest(data)}


def save(path: str, result: Any, checksums: dict[str, str]) -> None:
    """The files must lie in the receipt's folder, or below it."""
    above = len(posixpath.dirname(path)) + 1
    named = {file[above:]: checksum for file, checksum in checksums.items()}
    storage.write(path, msgspec.json.encode(_Receipt(msgspec.Raw(msgspec.json.encode(result)), named)))


def load(path: str, kind: type[T]) -> T | None:
    if not storage.stat(path):
        return None
    try:
        receipt = msgspec.json.decode(storage.read(path), type=_Receipt)
        folder = posixpath.dirname(path)
        whole = all(_checksum(storage.join(folder, name)) == own for name, own in receipt.checksums.items())
        return msgspec.json.decode(receipt.result, type=kind) if whole else None
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _checksum(path: str) -> str | None:
    return files.checksum(path) if storage.stat(path) else None
