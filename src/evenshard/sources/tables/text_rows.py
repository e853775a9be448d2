"""The rows of one block of CSV text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.sources.tables import numbers, tokenizer
from evenshard.sources.tables.dialect import Dialect
from evenshard.sources.tables.numbers import Numbers


class TextRows:
    def __init__(self, text: bytes, dialect: Dialect, where: str, line: int) -> None:
        width = len(dialect.names)
        self._cells = cells = tokenizer.split(text, dialect.syntax, where, line, width + dialect.spare)
        self._where, self.decimal = where, dialect.decimal
        self._positions = {name: position for position, name in enumerate(dialect.names)}
        fits = _fitting(cells, dialect)
        is_row = np.ones(len(fits), bool)
        is_row[_repeated_headers(cells, np.flatnonzero(fits), dialect)] = False
        self.total = int(is_row.sum())
        self.skipped = {"empty rows": cells.empty_rows, "repeated headers": len(fits) - self.total}
        self.rows = np.flatnonzero(fits[is_row])  # the number of each sound row among all
        self.lines = cells.lines[fits & is_row]
        self._firsts = cells.firsts[fits & is_row].astype(np.int32)
        self.misfits = [  # where, and why
            (f"{where} line {line}", f"{count} field{'s' * (count != 1)}, not {width}")
            for line, count in zip(cells.lines[~fits].tolist(), cells.counts[~fits].tolist(), strict=True)
        ]

    def place(self, row: int) -> str:
        return f"{self._where} line {self.lines[row]}"

    def texts(self, names: list[str]) -> pa.Array:
        """The cells of these columns, row after row."""
        positions = np.array([self._positions[name] for name in names], np.int32)
        return self._cells.texts(self._firsts[:, None] + positions)

    def column(self, name: str) -> pa.Array:
        return self.texts([name])

    def numbers(self, names: list[str], known: np.ndarray) -> Numbers:
        return self._all_numbers(names, known) or numbers.parse(self.texts(names), known, self.decimal)

    def _all_numbers(self, names: list[str], known: np.ndarray) -> Numbers | None:
        """A shorter way to the same result, for a block that is mostly floats and holds nothing else."""
        others = np.flatnonzero(known & numbers.POINT == 0)
        whole = names == list(self._positions) and len(self._firsts) * len(names) * 2 == len(
            self._cells.spans
        )
        if not whole or self.decimal or len(others) > len(names) / 4 or (known & numbers.GAP).any():
            return None
        values = self._cells.floats()
        if values is None or not np.isfinite(values).all():
            return None
        values = values.reshape(-1, len(names))
        seen, ranges = numbers.survey(values, known)
        if len(others):
            seen[others] = numbers.parse(self.texts([names[i] for i in others]), known[others]).seen
        return None if (seen & numbers.LONG).any() else Numbers(values, seen, ranges)


def _fitting(cells: tokenizer.Cells, dialect: Dialect) -> np.ndarray:
    """Which records have a cell for each column, and after those only spare ones that are empty."""
    width = len(dialect.names)
    fits = cells.counts == width
    for extra in range(1, dialect.spare + 1):
        longer = np.flatnonzero(cells.counts == width + extra)
        fits[longer] = ~cells.sizes(cells.firsts[longer, None] + width + np.arange(extra)).any(axis=1)
    return fits


def _repeated_headers(cells: tokenizer.Cells, records: np.ndarray, dialect: Dialect) -> np.ndarray:
    """Files that were joined with `cat` repeat their header."""
    if not dialect.header or len(dialect.names) < 2:
        return records[:0]
    for position, name in reversed(list(enumerate(dialect.header_cells))):
        if not len(records):
            break
        records = records[numbers.mask(pc.equal(cells.texts(cells.firsts[records] + position), name))]
    return records
