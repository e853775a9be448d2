"""Checked records by position, from a row of TFRecord files."""

import dataclasses
import functools
import itertools
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from evenshard import storage
from evenshard.common import columns
from evenshard.errors import DataError
from evenshard.format import record_scan
from evenshard.format.example_parse import Spans
from evenshard.format.record_scan import Place
from evenshard.format.tfrecord import HEAD
from evenshard.readers.prefetch import Prefetcher, Schedule

# Records that lie end to end: the first one's row, its file and offset there, and their range in memory.
Run = tuple[int, int, int, int, int]


@dataclasses.dataclass(frozen=True)
class Fetched:
    positions: np.ndarray
    payloads: Spans
    place: Place


class Records:
    """Holds no open file, so it is safe under fork, spawn and threads."""

    is_cached = False  # whether remote files are mostly read from local copies
    remedy = "build the dataset again"  # for records that do not have the features they should

    def __init__(self, paths: Sequence[str], titles: Sequence[str], counts: Sequence[int]) -> None:
        self.paths, self.titles = list(paths), list(titles)  # a title is what messages call the file
        self.is_remote = any(map(storage.is_remote, paths))
        self.firsts = columns.offsets_of(np.array(counts, np.int64))

    def __len__(self) -> int:
        return int(self.firsts[-1])

    @property
    def identity(self) -> object:
        """The same for the same records, wherever they lie."""
        return self.firsts.tolist()

    def _sizes(self) -> list[np.ndarray]:
        """For each file, the framed size of each record."""
        raise NotImplementedError

    def _names(self) -> list[pa.Array]:
        raise NotImplementedError

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        """As if the files lay end to end."""
        return columns.offsets_of(np.concatenate([np.zeros(0, np.int64), *self._sizes()]))

    def load_index(self) -> None:
        """So that damage shows when a reader is made, and forked workers share the index."""
        _ = self.offsets

    @functools.cached_property
    def names(self) -> pa.Array:
        return pa.concat_arrays([pa.array([], pa.large_string()), *self._names()])

    def file_of(self, positions: np.ndarray) -> np.ndarray:
        return self.firsts.searchsorted(positions, "right") - 1

    def place(self, positions: np.ndarray) -> Place:
        def words(row: int) -> str:
            file = self.file_of(positions[row])
            return f"{self.titles[file]} record {positions[row] - self.firsts[file]}"

        return words

    def in_parts(self, positions: np.ndarray) -> list[np.ndarray]:
        """Each of a size to read at once."""
        sizes = self.offsets[positions + 1] - self.offsets[positions]
        most = min(1 << 14, self.most_at_once(sequential=True))
        return [positions[start:stop] for start, stop in columns.batches(sizes, 8 << 20, most)]

    def most_at_once(self, sequential: bool) -> int:
        """The most records for one read of a pass."""
        return len(self)

    def prefetcher(self, schedule: Callable[[], Schedule]) -> Prefetcher | None:
        """For a pass, where whole files are kept somewhere faster."""
        return None

    def advise(self, files: Iterable[int]) -> None:
        """Warns, once, if a full shuffle of these files is needlessly slow."""

    def fetch(self, positions: np.ndarray) -> Fetched:
        return self._fetch(positions, {})

    def _fetch(self, positions: np.ndarray, copies: Mapping[int, str]) -> Fetched:
        """Neighbours in a file are read as one. copies: the local paths of some remote files."""
        file, starts = self.file_of(positions), self.offsets[positions]
        offsets, place = columns.offsets_of(self.offsets[positions + 1] - starts), self.place(positions)
        follows = (np.diff(positions) == 1) & (np.diff(file) == 0)
        bounds = np.flatnonzero(np.concatenate([[True], ~follows, [True]]))
        order = positions[bounds[:-1]].argsort()
        first, stop = bounds[:-1][order], bounds[1:][order]
        within = starts[first] - self.offsets[self.firsts[file[first]]]
        runs = np.stack([first, file[first], within, offsets[first], offsets[stop]], axis=1).tolist()
        data = np.empty(offsets[-1], np.uint8)
        if not self.is_remote:
            _read_local(self.paths, runs, data.data, place)
        else:
            _read_local(copies, [run for run in runs if run[1] in copies], data.data, place)
            if remote := [run for run in runs if run[1] not in copies]:
                self._read_remote(remote, data.data, place)
        record_scan.check(data, offsets, place)
        return Fetched(positions, Spans(data, offsets[:-1] + HEAD, offsets[1:] - 4), place)

    def _read_remote(self, runs: list[Run], into: memoryview, place: Place) -> None:
        paths, offsets, sizes = zip(*((self.paths[f], at, b - a) for _, f, at, a, b in runs), strict=True)
        for (row, _, _, start, stop), piece in zip(
            runs, storage.read_ranges(paths, offsets, sizes), strict=True
        ):
            if isinstance(piece, OSError):
                raise DataError(f"cannot read from {place(row)} on: {piece}")
            into[start:stop] = piece


def _read_local(
    paths: Sequence[str] | Mapping[int, str], runs: list[Run], into: memoryview, place: Place
) -> None:
    """Straight into place: for small records, a second copy is a fifth of all the work.

    What is cached comes first. The disk is asked for all the rest before any of it is waited for.
    """
    for flags in (os.RWF_NOWAIT, 0) if hasattr(os, "RWF_NOWAIT") else (0,):
        late: list[Run] = []
        for file, group in itertools.groupby(runs, operator.itemgetter(1)):
            own = list(group)
            try:
                with open(paths[file], "rb", buffering=0) as opened:
                    late += _unread(opened.fileno(), own, into, flags)
            except OSError as error:
                raise DataError(f"cannot read from {place(own[0][0])} on: {error}") from None
        runs = late
    if runs:
        raise DataError(f"cannot read from {place(runs[0][0])} on: the file is shorter than it was")


def _unread(descriptor: int, runs: list[Run], into: memoryview, flags: int) -> Iterator[Run]:
    """Reads these runs, and gives those that did not come whole."""
    for run in runs:
        _, _, offset, start, stop = run
        try:
            if os.preadv(descriptor, (into[start:stop],), offset, flags) == stop - start:
                continue
        except OSError:  # with flags: not cached, or a file system that cannot tell
            if not flags:
                raise
        if flags:
            os.posix_fadvise(descriptor, offset, stop - start, os.POSIX_FADV_WILLNEED)
        yield run
