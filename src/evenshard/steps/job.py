"""One build: what it reads, where it works, and how its steps hand each other bytes."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from evenshard import storage
from evenshard.common.hashing import digest
from evenshard.format.manifest import FORMAT, WORK
from evenshard.sources.model import Source, open_source
from evenshard.sources.options import Build, SourceOptions
from evenshard.storage.local_store import cache_folder
from evenshard.version import VERSION

# Bytes on their way through a shuffle: themselves, or (path, offset, size) where they wait.
ShuffleBlock = bytes | tuple[str, int, int]
Keyed = list[tuple[int, ShuffleBlock]]
KeyGroup = tuple[int, Iterable[ShuffleBlock]]
_SMALL = 1 << 15
# What a task's result does not depend on, so that a second try may change it and keep the work done.
_AFTER_INSPECTION = ("max_rejects", "max_unlabelled", "shards", "split", "seed", "shuffle", "copies")


@dataclasses.dataclass(frozen=True)
class Job:
    source: Source
    build: Build
    output: str
    work: str
    options: dict[str, Any]  # as the manifest records them
    inputs: tuple[str, ...]
    # The local runner keeps every shuffle in memory, so there blocks wait in files.
    local: bool
    reads_shards: bool = False  # its inputs are TFRecords, which a dataset at the output may be among

    @staticmethod
    def of(source: SourceOptions, build: Build, output: str, local: bool, work: str | None = None) -> "Job":
        work = work or work_folder(output, local)
        given = getattr(source, "input", None)
        inputs = tuple(each.path for each in given) if isinstance(given, tuple) else ()
        options = msgspec.to_builtins(source.public() | build.public())
        return Job(
            open_source(source, build, work),
            build,
            output,
            work,
            options,
            inputs,
            local,
            source.kind == "records",
        )

    def fingerprint(self, *more: Any, inspection: bool = False) -> str:
        """Names a result by the options, and by whatever else decides it."""
        options = {k: v for k, v in self.options.items() if not (inspection and k in _AFTER_INSPECTION)}
        return digest(msgspec.json.encode([VERSION, FORMAT, self.source.kind, options, *more]))

    def send(self, contents: Sequence[Sequence[Any]]) -> list[ShuffleBlock]:
        """A block for each list of buffers."""
        sizes = [sum(memoryview(chunk).nbytes for chunk in chunks) for chunks in contents]
        if not self.local or sum(sizes) < _SMALL:
            return [b"".join(chunks) for chunks in contents]
        path = storage.join(self.work, "shuffle", os.urandom(12).hex())
        storage.write(path, *(chunk for chunks in contents for chunk in chunks))
        offsets = np.cumsum([0, *sizes]).tolist()
        return [(path, offset, size) for offset, size in zip(offsets, sizes, strict=False)]

    def send_rows(self, groups: Iterable[tuple[int, np.ndarray]]) -> list[tuple[int, ShuffleBlock]]:
        groups = list(groups)
        blocks = self.send([[rows.view(np.uint8)] for _, rows in groups])
        return [(key, block) for (key, _), block in zip(groups, blocks, strict=True)]


def work_folder(output: str, local: bool) -> str:
    if local and storage.is_remote(output):
        return os.path.join(cache_folder(), "work", digest(output.encode()))
    return storage.join(output, WORK)


def scratch_folder(temp_location: str | None) -> str:
    """For work that has no output to wait in. The system's temporary folder is often memory."""
    return storage.join(
        temp_location or os.path.join(cache_folder(), "work"), f"evenshard-{os.urandom(8).hex()}"
    )


def block_size(block: ShuffleBlock) -> int:
    return len(block) if isinstance(block, bytes) else block[2]


def receive(block: ShuffleBlock, start: int, size: int) -> bytes:
    if isinstance(block, bytes):
        return block[start : start + size]
    return receive_all([block[0]], [block[1] + start], [size])


def opened(block: ShuffleBlock) -> bytes:
    return receive(block, 0, block_size(block))


def receive_all(paths: list[str], offsets: list[int], sizes: list[int]) -> bytes:
    """Ranges of the files that blocks wait in, end to end."""
    found: list[Any] = storage.read_ranges(paths, offsets, sizes)
    for data in found:
        if isinstance(data, OSError):
            raise data
    return b"".join(found)


def receive_rows(blocks: Iterable[ShuffleBlock], dtype: np.dtype) -> np.ndarray:
    data = bytearray()
    for block in blocks:
        data += opened(block)
    return np.frombuffer(data, dtype)
