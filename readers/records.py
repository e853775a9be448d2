"""Checked records by position, from a row of TFRecord files."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from evenshard.core import columns, record_scan, storage
from evenshard.core.errors import DataError
from evenshard.core.example_parse import Spans
from evenshard.core.record_scan import Place
from evenshard.core.tfrecord import HEAD


@dataclasses.dataclass(frozen=True)
class Fetched:
    positions: np.ndarray
    payloads: Spans
    place: Place


class Records:
    """Holds no open file, so it is safe under fork, spawn and threads."""

    remedy = "build the dataset again"  # for records that do not have the features they should

    def __init__(self, paths: Sequence[str], titles: Sequence[str], counts: Sequence[int]) -> None:
        self.paths, self.titles = list(paths), list(titles)  # a title is what messages call the file
        self.firsts = columns.offsets_of(np.array(counts, np.int64))

    def __len__(self) -> int:
        return int(self.firsts[-1])

    def _sizes(self) -> list[np.ndarray]:
        """For each file, the framed size of each record."""
        raise NotImplementedError

    def _names(self) -> list[pa.Array]:
        raise NotImplementedError

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        """As if the files lay end to end."""
        return columns.offsets_of(np.concatenate([np.zeros(0, np.int64), *self._sizes()]))

    @functools.cached_property
    def names(self) -> pa.Array:
        return pa.concat_arrays([pa.array([], pa.large_string()), *self._names()])

    def _file_of(self, positions: np.ndarray) -> np.ndarray:
        return self.firsts.searchsorted(positions, "right") - 1

    def place(self, positions: np.ndarray) -> Place:
        def words(row: int) -> str:
            file = self._file_of(positions[row])
            return f"{self.titles[file]} record {positions[row] - self.firsts[file]}"

        return words

    def in_parts(self, positions: np.ndarray) -> list[np.ndarray]:
        """Each of a size to read at once."""
        sizes = self.offsets[positions + 1] - self.offsets[positions]
        return [positions[start:stop] for start, stop in columns.batches(sizes, 8 << 20, 1 << 14)]

    def fetch(self, positions: np.ndarray) -> Fetched:
        """`positions` ascend. Neighbours in a file are read as one."""
        file, starts, stops = self._file_of(positions), self.offsets[positions], self.offsets[positions + 1]

        place = self.place(positions)
        runs = columns.runs(positions - np.arange(len(positions)) + file)
        first, last = runs[:-1], runs[1:] - 1
        pieces = storage.read_ranges(
            [self.paths[number] for number in file[first].tolist()],
            (starts[first] - self.offsets[self.firsts[file[first]]]).tolist(),
            (stops[last] - starts[first]).tolist(),
        )
        try:
            data = np.frombuffer(b"".join(pieces), np.uint8)  # type: ignore[arg-type]
        except TypeError:
            run = next(i for i, piece in enumerate(pieces) if isinstance(piece, OSError))
            raise DataError(f"cannot read from {place(first[run])} on: {pieces[run]}") from None
        offsets = columns.offsets_of(stops - starts)
        record_scan.check(data, offsets, place)
        return Fetched(positions, Spans(data, offsets[:-1] + HEAD, offsets[1:] - 4), place)
