"""Parsed rows by position: read ahead from the files, or held in memory."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from evenshard.readers.fields import Block, Field, Fixed, read_block
from evenshard.readers.memory import aligned
from evenshard.readers.prefetch import Schedule
from evenshard.readers.records import Records

_OBJECT = 120  # bytes that a string or a small array costs beside its content


class Rows:
    def __init__(self, records: Records, hold: bool | None) -> None:
        """With `hold=None`, rows are held if they fit."""
        self.records, self._hold = records, hold
        self._held: Block = {}

    def __getstate__(self) -> dict[str, object]:
        # A spawned worker reads the files, rather than getting a copy of everything.
        return {**self.__dict__, "_held": {}}

    def at_once(self, fields: Sequence[Field]) -> int:
        """How many rows to read together: each call has a cost per feature, and each request its wait."""
        features = sum(len(field.features) for field in fields)
        by_request = self.records.is_remote and not self.records.is_cached
        budget = (32 if by_request else min(32, 12 + features // 16)) << 20
        return max(1, min(8192, budget * len(self.records) // max(1, int(self.records.offsets[-1]))))

    def held(self, fields: Sequence[Field]) -> Block | None:
        keys = [key for field in fields for key in field.keys]
        return {key: self._held[key] for key in keys} if all(key in self._held for key in keys) else None

    def read(self, fields: Sequence[Field], positions: np.ndarray) -> Block:
        held = self.held(fields)
        if held is None:
            return read_block(self.records, fields, positions)
        return {key: _take_aligned(column, positions) for key, column in held.items()}

    def in_order(self, fields: Sequence[Field], positions: np.ndarray | None = None) -> Iterator[Block]:
        """These records, or all, in parts of a size to read at once."""
        records = self.records
        chosen = np.arange(len(records)) if positions is None else positions
        held = self.held(fields) is not None
        prefetcher = None if held else records.prefetcher(lambda: Schedule.in_turn(records.file_of(chosen)))
        with contextlib.closing(prefetcher) if prefetcher else contextlib.nullcontext():
            for part in records.in_parts(chosen):
                if prefetcher:
                    prefetcher.before_reading(records.file_of(part))
                yield self.read(fields, part)

    def hold(self, fields: Sequence[Field], world: int) -> None:
        """Reads these fields of every record into memory, if they may stay there."""
        if self._hold is False or self.held(fields) is not None:
            return
        ranks = int(os.environ.get("LOCAL_WORLD_SIZE", world))  # those that share this machine
        if self._hold or self._bytes(fields) * ranks <= _memory() // 4:
            self.keep(fields)

    def keep(self, fields: Sequence[Field]) -> None:
        """Reads these fields of every record into memory."""
        lacking = [field for field in fields if not self._held.keys() >= set(field.keys)]
        if not lacking:
            return
        held: Block = {}
        start = 0
        for block in self.in_order(lacking):
            for key, column in block.items():
                if key not in held:
                    held[key] = np.empty((len(self.records), *column.shape[1:]), column.dtype)
                held[key][start : start + len(column)] = column
            start += len(column)
        self._held = self._held | held

    def _bytes(self, fields: Sequence[Field]) -> int:
        """An upper estimate."""
        per_record, growth = 0, 0
        for field in fields:
            if isinstance(field, Fixed):
                values = math.prod(n or 0 for n in field.feature.shape)
                text = field.feature.storage == "bytes"
                per_record += 1 + values * (_OBJECT if text else np.dtype(field.feature.dtype).itemsize)
                growth = max(growth, text)
            else:
                per_record += _OBJECT
                # One stored byte can become an int64.
                growth = max(growth, 8 if any(f.storage == "int64" for f in field.features) else 1)
        return per_record * len(self.records) + growth * int(self.records.offsets[-1])


def _take_aligned(column: np.ndarray, positions: np.ndarray) -> np.ndarray:
    if column.dtype == object:
        return column.take(positions, 0)
    rows = aligned((len(positions), *column.shape[1:]), column.dtype)
    return column.take(positions, 0, rows, "clip")  # the default mode goes through a second buffer


def _memory() -> int:
    """Of the machine, or of the container."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)
