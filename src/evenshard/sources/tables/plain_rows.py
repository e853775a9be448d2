"""A quicker way through blocks of CSV text with nothing unusual in them: Arrow's own reader.

Each check here rules out one way in which Arrow would read the text otherwise than `TextRows` does.
"""

import codecs

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from evenshard.common import columns
from evenshard.sources.tables import numbers, tokenizer
from evenshard.sources.tables.dialect import Dialect
from evenshard.sources.tables.numbers import Numbers

_WIDEST = 100  # columns; beyond that, handling each on its own costs more than Arrow saves
_SPACE, _TAB = b" \t"


class PlainRows:
    """As TextRows, where every line is a sound row."""

    def __init__(self, cells: dict[str, pa.Array], dialect: Dialect, where: str, line: int) -> None:
        self._cells, self._where, self._line, self.decimal = cells, where, line, dialect.decimal
        self.total = len(cells[dialect.names[0]])
        self.rows = np.arange(self.total)
        self.skipped: dict[str, int] = {}
        self.misfits: list[tuple[str, str]] = []

    def place(self, row: int) -> str:
        return f"{self._where} line {self._line + row}"

    def column(self, name: str) -> pa.Array:
        return self._cells[name]

    def texts(self, names: list[str]) -> pa.Array:
        return row_by_row([self._cells[name] for name in names])

    def numbers(self, names: list[str], known: np.ndarray) -> Numbers:
        return Numbers.beside(
            [numbers.parse(self._cells[name], known[i : i + 1], self.decimal) for i, name in enumerate(names)]
        )


def row_by_row(cells: list[pa.Array]) -> pa.Array:
    """The cells of equally long columns, row after row."""
    joined = pa.concat_arrays(cells)
    return joined.take(np.arange(len(joined)).reshape(len(cells), -1).T.ravel())


def plain_rows(text: bytes, dialect: Dialect, where: str, line: int) -> PlainRows | None:
    """None if the text needs the tokenizer."""
    syntax = dialect.syntax
    if syntax.aligned or dialect.spare or not 1 < len(dialect.names) <= _WIDEST:
        return None
    if text.startswith(codecs.BOM_UTF8) or (syntax.separator == " " and b"\t" in text):
        return None
    text = text if text.endswith((b"\n", b"\r")) else text + b"\n"
    if syntax.quotes and b'"' in text and not _quotes_enclose_cells(text, syntax.separator):
        return None
    tokenizer.check_utf8(text, where, line)
    cells = _read(text, dialect)
    # Fewer rows than lines: some are blank, or end inside quotes.
    if cells is None or len(cells[0]) != tokenizer.count_lines(text):
        return None
    if any(map(_is_padded, cells)) or _has_empty_row(cells) or _repeats_header(cells, dialect):
        return None
    return PlainRows(dict(zip(dialect.names, cells, strict=True)), dialect, where, line)


def _read(text: bytes, dialect: Dialect) -> list[pa.Array] | None:
    """As text. None if some row has another number of fields."""
    names, syntax = [str(i) for i in range(len(dialect.names))], dialect.syntax
    try:
        table = csv.read_csv(
            pa.py_buffer(text),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
            csv.ParseOptions(delimiter=syntax.separator, quote_char=syntax.quotes and '"'),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    return list(map(columns.whole, table.columns))


def _quotes_enclose_cells(text: bytes, separator: str) -> bool:
    """Whether each quote opens a cell, closes one, or is doubled inside one. The text ends in a line end."""
    data, quotes = np.frombuffer(text, np.uint8), tokenizer.places_of(text, b'"')
    quotes[::2] -= 1
    quotes[1::2] += 1
    beside = data.take(quotes).tobytes()
    return len(quotes) % 2 == 0 and not beside.translate(None, b'\r\n"' + separator.encode())


def _is_padded(cells: pa.Array) -> bool:
    data = np.frombuffer(cells.buffers()[2], np.uint8)
    if data.min(initial=255) > _SPACE:
        return False
    data, offsets = columns.unbinary(cells)
    edges = np.concatenate([data.take(offsets[:-1], mode="clip"), data.take(offsets[1:] - 1, mode="clip")])
    return bool(((edges == _SPACE) | (edges == _TAB)).any())


def _has_empty_row(cells: list[pa.Array]) -> bool:
    return _has_row(cells, [""] * len(cells))


def _repeats_header(cells: list[pa.Array], dialect: Dialect) -> bool:
    return dialect.header and _has_row(cells, dialect.header_cells)


def _has_row(cells: list[pa.Array], row: list[str]) -> bool:
    equal = np.ones(len(cells[0]), bool)
    for column, text in zip(cells, row, strict=True):
        equal &= numbers.mask(pc.equal(column, pa.scalar(text, column.type)))
        if not equal.any():
            return False
    return True
