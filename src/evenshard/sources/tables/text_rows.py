"""The rows of one block of CSV text."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.sources.tables import numbers, tokenizer
from evenshard.sources.tables.decimal_mark import decimal_mark
from evenshard.sources.tables.dialect import Dialect
from evenshard.sources.tables.numbers import Numbers

_TOTAL = re.compile(r"(?i)((grand )?totals?|sum):?")


class TextRows:
    def __init__(self, text: bytes, dialect: Dialect, where: str, line: int) -> None:
        width = len(dialect.names)
        self._cells = found = tokenizer.split(text, dialect.syntax, where, line, width + dialect.spare)
        self._where, self._separator, self.decimal = where, dialect.syntax.separator, dialect.decimal
        self._positions = {name: position for position, name in enumerate(dialect.names)}
        fits = found.counts == width
        for extra in range(1, dialect.spare + 1):
            longer = np.flatnonzero(found.counts == width + extra)
            fits[longer] = ~found.sizes(found.firsts[longer, None] + width + np.arange(extra)).any(axis=1)

        # Files that were joined with `cat` repeat their header.
        repeats = np.flatnonzero(fits) if dialect.header and width > 1 else np.empty(0, np.int64)
        for position in range(width - 1, -1, -1):
            if len(repeats):
                name, places = dialect.names[position], found.firsts[repeats] + position
                unnamed = "" if name == f"c{position}" else name
                repeats = repeats[numbers.mask(pc.equal(found.texts(places), unnamed))]
        is_row = np.ones(len(fits), bool)
        is_row[repeats] = False
        totals = bool(len(fits)) and self._ends_in_totals(found.firsts[fits & is_row], width) and fits[-1]
        is_row[-1:] &= not totals

        self.skipped = {
            "empty rows": found.empty_rows,
            "repeated headers": len(repeats),
            "rows of totals": int(totals),
        }
        self.total = int(is_row.sum())
        self.rows = np.flatnonzero(fits[is_row])  # the number of each sound row among all
        self.lines = found.lines[fits & is_row]
        self._firsts = found.firsts[fits & is_row].astype(np.int32)
        self.misfits = [  # where, and why
            (f"{where} line {line}", f"{count} field{'s' * (count != 1)}, not {width}")
            for line, count in zip(found.lines[~fits].tolist(), found.counts[~fits].tolist(), strict=True)
        ]

    def _ends_in_totals(self, firsts: np.ndarray, width: int) -> bool:
        """Whether the last of these rows says so, and holds the sum of some column."""
        if len(firsts) < 3 or not _TOTAL.fullmatch(self._cells.texts(firsts[-1:])[0].as_py()):
            return False
        grid = self._cells.texts(firsts[:, None] + np.arange(width))
        values = numbers.parse(grid, np.zeros(width, np.int64), self.decimal).values
        several = np.count_nonzero(np.nan_to_num(values[:-1]), axis=0) > 1
        with np.errstate(all="ignore"):
            return bool((several & np.isclose(np.nansum(values[:-1], axis=0), values[-1], 1e-4, 0)).any())

    def place(self, row: int) -> str:
        return f"{self._where} line {self.lines[row]}"

    def texts(self, names: list[str]) -> pa.Array:
        """The cells of these columns, row after row."""
        positions = np.array([self._positions[name] for name in names], np.int32)
        return self._cells.texts(self._firsts[:, None] + positions)

    def column(self, name: str) -> pa.Array:
        return self.texts([name])

    def find_decimal_mark(self, names: list[str]) -> bool:
        """Whether these columns show one, by which they are read from now on."""
        self.decimal = decimal_mark(self.texts(names), names, self._separator, self._where)
        return self.decimal is not None

    def doubts_decimal_mark(self, before: np.ndarray, now: np.ndarray) -> bool:
        """Whether columns that the file began with plain numbers may now hold a mark that it did not show."""
        first_point = self._separator == ";" and not (before & numbers.POINT).any()
        return bool((now & ~before & (numbers.TEXT | numbers.POINT * first_point)).any())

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
        seen = known | numbers.survey(values, known)
        if len(others):
            seen[others] = numbers.parse(self.texts([names[i] for i in others]), known[others]).seen
        return None if (seen & numbers.LONG).any() else Numbers(values, seen)
