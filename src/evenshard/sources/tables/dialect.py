"""Tells from the start of a CSV file how it is written: separator, title and header."""

import dataclasses
import re
import unicodedata
from collections import Counter
from collections.abc import Callable

from evenshard.errors import DataError
from evenshard.sources.tables import tokenizer
from evenshard.sources.tables.header import Header, Sample, find_header
from evenshard.sources.tables.separator import Head, Reading, best_reading
from evenshard.sources.tables.tokenizer import Syntax

MAX_COLUMNS = 100_000
_ONE_COLUMN = re.compile(rb"[^\d,\r\n][^,\r\n]*(?:[\r\n]++-?\d++(?:,\d++)?)+\s*")  # a name over 12,5
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|$)")


@dataclasses.dataclass(frozen=True)
class Dialect:
    syntax: Syntax
    names: tuple[str, ...]
    header: bool
    line: int  # where the data starts,
    start: int  # and at which byte
    titles: int = 0  # rows passed over at the top, other than the header
    spare: int = 0  # empty cells that may end a row
    decimal: str | None = None  # None: a point, and no grouping of thousands

    @property
    def header_cells(self) -> list[str]:
        return ["" if name == f"c{position}" else name for position, name in enumerate(self.names)]

    def widened(self, more: int) -> "Dialect":
        """With some spare cells as columns."""
        return dataclasses.replace(
            self, names=unique_names([*self.names, *[""] * more]), spare=self.spare - more
        )


def sniff(
    head: bytes,
    whole: bool,
    where: str,
    *,
    header: bool | None = None,
    separator: str | None = None,
    quotes: bool = True,
    decimal: str | None = None,
    skip_lines: int = 0,
    is_name: Callable[[str], bool] = lambda cell: False,
    undecided: bool | None = None,
) -> Dialect:
    """From the file's `head`, which may be its `whole`.

    A first row with a cell that `is_name` is a header. Where nothing tells, `undecided` must.
    """
    start = _after_lines(head, 3 * head.startswith(b"\xef\xbb\xbf"), skip_lines)
    line = 1 + skip_lines
    if told := re.match(rb'"?sep=([\t -~])"?[,;\t]*[\r\n]', head[start : start + 1000]):  # Excel's hint
        separator, start, line = separator or told[1].decode(), _after_lines(head, start, 1), line + 1
    if b"\0" in head[start : start + 4]:
        raise DataError(
            f"{where} is not UTF-8 text: save it as UTF-8 CSV, or give its encoding with --charset"
        )
    reading = _reading(Head(head[start:], whole, where, line), separator, quotes, decimal)
    if not len(reading.cells.counts):
        return Dialect(reading.syntax, (), False, line, len(head) if whole else start)
    if reading.width > MAX_COLUMNS:
        raise DataError(
            f"{where} has {reading.width:,} columns, and the limit is {MAX_COLUMNS:,}: use .npy arrays"
        )
    sample = Sample(reading.cells, reading.width)
    named = find_header(sample, where, header, is_name, undecided)
    names, titles, data_line = _with_header(sample, named) if named else _without_header(sample, line)
    data_start, spare = _after_lines(head, start, data_line - line), max(0, reading.width - len(names))
    return Dialect(reading.syntax, unique_names(names), bool(named), data_line, data_start, titles, spare)


def _reading(head: Head, separator: str | None, quotes: bool, decimal: str | None) -> Reading:
    reading = best_reading(head, separator, quotes)
    one_column = reading.width == 2 and _ONE_COLUMN.fullmatch(head.text[:2000].rpartition(b"\n")[0])
    if separator or decimal == "." or not one_column:
        return reading
    if not decimal:
        raise DataError(
            f"{head.where} line {head.line} has one name, over values with a comma: pass --decimal , if that "
            "is a decimal comma, or --separator , if it divides two columns"
        )
    return best_reading(head, ";", quotes)


def _with_header(sample: Sample, header: Header) -> tuple[list[str], int, int]:
    """The names, the number of titles, and the line on which the data starts."""
    unnamed = [""] * (sample.columns_used(header.record + 1) - len(header.names))
    last = header.record + header.underlined
    lines = 1 + sum(tokenizer.count_lines(cell.encode()) for cell in sample.cells.record(last))
    return header.names + unnamed, last, int(sample.cells.lines[last]) + lines


def _without_header(sample: Sample, line: int) -> tuple[list[str], int, int]:
    """A phrase above the rows, as in UCI's adult.test, is a title. Anything else is a row that is too short."""
    above = [sample.cells.record(i) for i in range(sample.records[0])]
    titled = above and all(len(row) == 1 and " " in row[0] and not row[0][0].isdigit() for row in above)
    return ([""] * sample.width, len(above), sample.line(0)) if titled else ([""] * sample.width, 0, line)


def unique_names(names: list[str]) -> tuple[str, ...]:
    """A column with no name is called by its position, and a repeated name is numbered."""
    unique: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, text in enumerate(names):
        name = first = unicodedata.normalize("NFC", text.strip()) or f"c{position}"
        while name in unique:
            repeats[first] += 1
            name = f"{first}_{repeats[first] + 1}"
        unique[name] = None
    return tuple(unique)


def _after_lines(text: bytes, start: int, lines: int) -> int:
    for _, match in zip(range(lines), _LINE.finditer(text, start), strict=False):
        start = match.end()
    return start
