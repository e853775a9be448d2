"""`evenshard.open_tar`: the members of a tar, by position or by name, with no conversion."""

import operator
import os
import unicodedata
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from xxhash import xxh3_64_intdigest

from evenshard import storage
from evenshard.common import option_spec
from evenshard.errors import DataError, UsageError
from evenshard.readers import tar_index
from evenshard.readers.tar_index import ENTRY, ENTRY_STEP, SPARSE
from evenshard.storage.base import pinned

Names = str | os.PathLike[str] | Iterable[str] | None


def open_tar(
    path: str | os.PathLike[str], names: Names = None, transform: Callable[[bytes], Any] | None = None
) -> "Tar":
    """A map-style dataset, as PyTorch's DataLoader takes it, on an uncompressed tar.

    names: a file of names, one a line and each with or without a label, or a list. It gives the order.
    transform: applied to a member's bytes.
    """
    try:
        listed = (
            option_spec.path(names)
            if isinstance(names, str | os.PathLike)
            else None
            if names is None
            else list(map(os.fspath, names))
        )
        return Tar(option_spec.path(path), listed, transform)
    except ValueError as error:
        raise error if isinstance(error, DataError) else UsageError(str(error)) from None


def _file(path: str) -> storage.Info:
    info = storage.stat(path)
    if info is None or info.is_folder:
        raise DataError(f"{path}: no such file")
    return info


class Tar:
    """Safe in threads, and in forked or spawned processes: it keeps no position in the file."""

    def __init__(
        self,
        path: str,
        names: str | list[str] | None,
        transform: Callable[[bytes], Any] | None,
        fingerprint: bytes | None = None,
    ) -> None:
        self.path, self.transform, self._listed = path, transform, names
        info = _file(path)
        self._pinned = pinned(path, info.changed)
        self._descriptor = None if storage.is_remote(path) else os.open(path, os.O_RDONLY)
        if self._descriptor is not None:
            weakref.finalize(self, os.close, self._descriptor)
            self._written = os.fstat(self._descriptor).st_mtime_ns
        infos = [info, _file(names)] if isinstance(names, str) else [info]
        self._stamp = tar_index.fingerprint(*infos)
        if fingerprint not in (None, self._stamp):
            raise self._changed()
        self.index, sections = tar_index.load(
            tar_index.homes(path), tar_index.fingerprint(info), lambda: tar_index.of_members(info)
        )
        if _file(path) != info:
            raise self._changed()
        counts, self._entries, slots, self._names = sections
        (count, self._width), self._slots = counts.cast("Q"), slots.cast("i")
        self._rows: range | memoryview = range(count)
        self._labels: list[memoryview] = []
        if isinstance(names, str):
            home = tar_index.homes(f"{path}\0{names}")[-1:]
            make = lambda: tar_index.of_list(storage.read(names), names, self._names, self._entries)  # noqa: E731
            order, *self._labels = tar_index.load(home, self._stamp, make)[1]
            self._rows = order.cast("I")
        elif names is not None:
            self._rows = memoryview(tar_index.of_list(names, "names", self._names, self._entries)[0]).cast(
                "I"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Tar, (self.path, self._listed, self.transform, self._stamp)

    def _changed(self) -> DataError:
        return DataError(f"{self.path}, or its list of names, changed after it was opened: open it again")

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._find(name))

    def __getitem__(self, key: int | str) -> Any:
        if not isinstance(key, str):
            entry = ENTRY.unpack_from(self._entries, self._rows[operator.index(key)] * ENTRY_STEP)
        elif not (entry := self._find(key)):
            raise KeyError(key)
        _, offset, size, _ = entry
        if self._descriptor is None or size == SPARSE:
            data = self._read_slowly(offset, size)
        else:
            data = os.pread(self._descriptor, size, offset)
            if os.fstat(self._descriptor).st_mtime_ns != self._written or len(data) != size:
                raise self._changed()
        return data if self.transform is None else self.transform(data)

    def _read_slowly(self, offset: int, size: int) -> bytes:
        from evenshard.storage import files, tar

        if size != SPARSE:
            return files.File(self.path, self._pinned, offset, size, 0).read()
        with storage.open_range(self._pinned, 0, 2**62) as file:
            return tar.read_sparse(file, offset)

    def _find(self, name: str) -> tuple[int, ...]:
        """The member's ENTRY, or an empty one."""
        wanted = (
            name.encode() if name.isascii() else unicodedata.normalize("NFC", name).encode(errors="replace")
        )
        slot = xxh3_64_intdigest(wanted) % self._width
        while (row := self._slots[slot]) >= 0:
            entry = ENTRY.unpack_from(self._entries, row * ENTRY_STEP)
            if self._names[entry[0] : entry[3]] == wanted:
                return entry
            slot += 1
        plain = name.replace("\\", "/").removeprefix("./").lstrip("/")
        return self._find(plain) if plain != name else ()

    def name(self, position: int) -> str:
        start, _, _, end = ENTRY.unpack_from(self._entries, self._rows[position] * ENTRY_STEP)
        return str(self._names[start:end], "utf-8")

    def names(self) -> list[str]:
        return list(map(self.name, range(len(self))))

    def label(self, position: int) -> str | None:
        """What follows the name on its line of the list."""
        position = range(len(self))[position]
        if not self._labels:
            return None
        ends = self._labels[0].cast("Q")
        return str(self._labels[1][ends[position] : ends[position + 1]], "utf-8") or None
