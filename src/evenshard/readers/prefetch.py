"""Loads whole shards before a pass needs them. It only ever makes reads faster: none depends on it."""

import collections
import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

import numpy as np

from evenshard.errors import DataError
from evenshard.readers.cache import LEASE_SECONDS, NoRoom

WINDOW = 4  # shards that are shuffled together, and loaded ahead. Each is a random, balanced sample already
_THREADS = 4
_TRIES = 2  # for each shard, in a pass
_FIRST_BATCH_SECONDS = 0.3
_SHUFFLED_SECONDS = 15  # that a fully shuffled pass waits in all, before it reads by range what has not come


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Which files a pass reads, and when. Time is counted in the records read before."""

    files: list[int]  # in the order of their first use
    first_use: list[int]
    last_use: list[int]
    sequential: bool  # a few files at a time, and not all of them throughout

    @classmethod
    def throughout(cls, files: Iterable[int], records: int) -> "Schedule":
        files = list(files)
        return cls(files, [0] * len(files), [records] * len(files), False)

    @classmethod
    def in_turn(cls, file_of_read: np.ndarray, least: np.ndarray | None = None) -> "Schedule":
        """least: for each file, how many reads repay loading it."""
        files, first, reads = np.unique(file_of_read, return_index=True, return_counts=True)
        last = len(file_of_read) - 1 - np.unique(file_of_read[::-1], return_index=True)[1]
        order = first.argsort()
        order = order if least is None else order[(reads >= least[files])[order]]
        return cls(files[order].tolist(), first[order].tolist(), last[order].tolist(), True)


class Loadable(Protocol):
    def has(self, file: int) -> bool:
        """Asking keeps it there for a while."""

    def load(self, file: int, next_use: Mapping[int, int], stopped: Callable[[], bool]) -> None: ...
    def release(self, file: int) -> None: ...


class Prefetcher:
    """Its threads are daemons, so that a program's end waits for no download."""

    def __init__(self, source: Loadable, schedule: Schedule, after_first_read: bool = False) -> None:
        self._source, self._schedule, self._after_first_read = source, schedule, after_first_read
        self._changed = threading.Condition()
        self._queue: collections.deque[int] = collections.deque()
        self._pending: set[int] = set()  # queued, or being loaded
        self._tries: collections.Counter[int] = collections.Counter()
        self._active: dict[int, int] = {}  # the files to keep, and the last use of each
        self._upcoming = 0  # the first of the schedule's files that has not been active
        self._threads, self._closed = 0, False
        self._read, self._swept = 0, 0.0
        self._patience = float("inf") if schedule.sequential else _SHUFFLED_SECONDS

    def before_reading(self, files: np.ndarray, hurried: bool = False) -> None:
        """files: that of each record of the next read. Waits for them, but hardly at all if `hurried`."""
        if hurried and self._after_first_read:
            return
        with self._changed:
            moved = self._move_window(len(files))
            needed = [file for file in np.unique(files).tolist() if file in self._active]
            # Now and then, leases are renewed, and what found no room or was lost is asked for again.
            if moved or time.monotonic() > self._swept + LEASE_SECONDS / 12:
                self._request(self._active)
                self._swept = time.monotonic()
            self._wait(needed, _FIRST_BATCH_SECONDS if hurried else self._patience)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._queue.clear()
            self._changed.notify_all()
            for file in self._active:
                self._source.release(file)

    def _move_window(self, reads: int) -> bool:
        schedule, start, self._read = self._schedule, self._read, self._read + reads
        done = [file for file, last in self._active.items() if last < start]
        for file in done:
            del self._active[file]
            self._source.release(file)
        reached = int(np.searchsorted(schedule.first_use, self._read))
        coming = range(self._upcoming, min(len(schedule.files), reached + WINDOW))
        self._active |= {schedule.files[at]: schedule.last_use[at] for at in coming}
        self._upcoming += len(coming)
        return bool(done or coming)

    def _request(self, files: Iterable[int]) -> None:
        for file in () if self._closed else files:
            if file not in self._pending and not self._source.has(file) and self._tries[file] < _TRIES:
                self._pending.add(file)
                self._queue.append(file)
        for _ in range(min(len(self._queue), _THREADS - self._threads)):
            threading.Thread(target=self._work, name="evenshard-prefetch", daemon=True).start()
            self._threads += 1

    def _wait(self, files: list[int], seconds: float) -> None:
        started = time.monotonic()
        while not (self._closed or self._pending.isdisjoint(files)):
            if (left := started + seconds - time.monotonic()) <= 0:
                break
            if not self._changed.wait(min(left, LEASE_SECONDS / 12)):
                self._request(self._active)
        self._patience -= time.monotonic() - started

    def _work(self) -> None:
        while (file := self._next_file()) is not None:
            tried = True
            try:
                # The read that needs this file meets any failure again, and reports it. RuntimeError is
                # that of thread pools, once the program is ending.
                with contextlib.suppress(OSError, DataError, RuntimeError):
                    self._source.load(file, self._next_use(), lambda: self._closed)
            except NoRoom:
                tried = False
            finally:
                with self._changed:
                    self._pending.discard(file)
                    self._tries[file] += tried
                    self._changed.notify_all()
                    if self._closed or file not in self._active:
                        self._source.release(file)

    def _next_file(self) -> int | None:
        with self._changed:
            if self._queue:
                return self._queue.popleft()
            self._threads -= 1
            return None

    def _next_use(self) -> dict[int, int]:
        uses = zip(self._schedule.files, self._schedule.first_use, self._schedule.last_use, strict=True)
        return {file: first for file, first, last in uses if last >= self._read}


class PageCache:
    """Loads local shards by reading them through once, so that a slow disk need not seek for each record."""

    def __init__(self, paths: list[str]) -> None:
        self._paths, self._loaded = paths, set[int]()

    def has(self, file: int) -> bool:
        return file in self._loaded

    def load(self, file: int, next_use: Mapping[int, int], stopped: Callable[[], bool]) -> None:
        buffer = bytearray(1 << 20)
        with open(self._paths[file], "rb", buffering=0) as opened:
            while opened.readinto(buffer) and not stopped():
                pass
        self._loaded.add(file)

    def release(self, file: int) -> None:
        self._loaded.discard(file)
