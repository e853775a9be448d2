"""Finds the row of totals that spreadsheets put under a table."""

import re
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from evenshard.errors import DataError
from evenshard.sources.tables import numbers
from evenshard.sources.tables.dialect import Dialect
from evenshard.sources.tables.text_rows import TextRows

_TOTAL = re.compile(rb'(?i)[ \t]*"?((grand )?totals?|sum):?"?')


def last_row_called_total(tail: bytes, dialect: Dialect) -> int | None:
    """Where it starts in `tail`, the end of a file."""
    filled = tail.rstrip(b'\r\n \t"' + dialect.syntax.separators)
    start = max(filled.rfind(b"\n"), filled.rfind(b"\r")) + 1
    called = _TOTAL.match(tail, start)
    divides = called and tail[called.end() : called.end() + 1] in b" \t" + dialect.syntax.separators
    return start if start and divides else None


def adds_up(last_row: bytes, dialect: Dialect, above: Callable[[], Iterable[TextRows]]) -> bool:
    """Whether the row holds the sum of some column of the rows `above`, under either decimal mark."""
    try:
        row = TextRows(last_row, dialect, "", 1)
        cells, marks = row.texts(list(dialect.names)), dialect.decimal or ".,"
        return len(row.rows) == 1 and any(_holds_a_sum(cells, dialect, mark, above) for mark in marks)
    except DataError:  # it ends a quoted text, or the file has a fault that reading it will show
        return False


def _holds_a_sum(
    cells: pa.Array, dialect: Dialect, mark: str, above: Callable[[], Iterable[TextRows]]
) -> bool:
    totals = _values(cells, len(dialect.names), mark)[0]
    names = [name for name, total in zip(dialect.names, totals, strict=True) if np.isfinite(total)]
    if not names:
        return False
    sums, terms = np.zeros(len(names)), np.zeros(len(names), np.int64)
    with np.errstate(all="ignore"):
        for rows in above():
            values = np.nan_to_num(_values(rows.texts(names), len(names), mark))
            sums, terms = sums + values.sum(axis=0), terms + np.count_nonzero(values, axis=0)
        return bool(((terms > 1) & np.isclose(sums, totals[np.isfinite(totals)], 1e-4, 0)).any())


def _values(cells: pa.Array, width: int, mark: str) -> np.ndarray:
    return numbers.parse(cells, np.zeros(width, np.int64), mark).values
