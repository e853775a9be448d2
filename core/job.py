"""One build: what it reads, where it works, and how its steps hand each other bytes."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from evenshard.core import storage
from evenshard.core.hashing import digest
from evenshard.core.local_store import cache_folder
from evenshard.core.manifest import FORMAT, WORK
from evenshard.core.model import Source
from evenshard.core.options import Build, SourceOptions
from evenshard.core.version import VERSION

# Bytes on their way through a shuffle: themselves, or (path, offset, size) where they wait.
Parcel = bytes | tuple[str, int, int]
_SMALL = 1 << 15
# What a task's result does not depend on, so that a second try may change it and keep the work done.
_AFTER_INSPECTION = ("max_rejects", "shards", "split", "seed", "shuffle")


@dataclasses.dataclass(frozen=True)
class Job:
    source: Source
    build: Build
    output: str
    work: str
    options: dict[str, Any]  # as the manifest records them
    inputs: tuple[str, ...]
    # The local runner keeps every shuffle in memory, so there parcels wait in files.
    local: bool

    @staticmethod
    def of(source: SourceOptions, build: Build, output: str, local: bool, work: str | None = None) -> "Job":
        if work is None:
            work = storage.join(output, WORK)
            if local and storage.is_remote(output):
                work = os.path.join(cache_folder(), "work", digest(output.encode()))
        given = getattr(source, "input", None)
        inputs = tuple(each.path for each in given) if isinstance(given, tuple) else ()
        options = msgspec.to_builtins(source.public() | build.public())
        return Job(source.source(build, work), build, output, work, options, inputs, local)

    def stamp(self, *more: Any, inspection: bool = False) -> str:
        """Names a result by the options, and by whatever else decides it."""
        options = {k: v for k, v in self.options.items() if not (inspection and k in _AFTER_INSPECTION)}
        return digest(msgspec.json.encode([VERSION, FORMAT, self.source.kind, options, *more]))

    def send(self, contents: Sequence[Sequence[Any]]) -> list[Parcel]:
        """A parcel for each list of buffers."""
        sizes = [sum(memoryview(chunk).nbytes for chunk in chunks) for chunks in contents]
        if not self.local or sum(sizes) < _SMALL:
            return [b"".join(chunks) for chunks in contents]
        path = storage.join(self.work, "parcels", os.urandom(12).hex())
        storage.write(path, *(chunk for chunks in contents for chunk in chunks))
        offsets = np.cumsum([0, *sizes]).tolist()
        return [(path, offset, size) for offset, size in zip(offsets, sizes, strict=False)]

    def send_rows(self, groups: Iterable[tuple[int, np.ndarray]]) -> list[tuple[int, Parcel]]:
        groups = list(groups)
        parcels = self.send([[rows.view(np.uint8)] for _, rows in groups])
        return [(key, parcel) for (key, _), parcel in zip(groups, parcels, strict=True)]


def parcel_size(parcel: Parcel) -> int:
    return len(parcel) if isinstance(parcel, bytes) else parcel[2]


def receive(parcel: Parcel, start: int, size: int) -> bytes:
    if isinstance(parcel, bytes):
        return parcel[start : start + size]
    return receive_all([parcel[0]], [parcel[1] + start], [size])


def opened(parcel: Parcel) -> bytes:
    return receive(parcel, 0, parcel_size(parcel))


def receive_all(paths: list[str], offsets: list[int], sizes: list[int]) -> bytes:
    """Ranges of the files that parcels wait in, end to end."""
    found: list[Any] = storage.read_ranges(paths, offsets, sizes)
    for data in found:
        if isinstance(data, OSError):
            raise data
    return b"".join(found)


def receive_rows(parcels: Iterable[Parcel], dtype: np.dtype) -> np.ndarray:
    data = bytearray()
    for parcel in parcels:
        data += opened(parcel)
    return np.frombuffer(data, dtype)
