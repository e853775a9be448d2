"""Tells which of a CSV file's first rows, if any, names the columns."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow.compute as pc

from evenshard.errors import DataError
from evenshard.sources.tables import numbers
from evenshard.sources.tables.tokenizer import Cells

MAX_TITLE = 50  # rows above the header
SAMPLE_ROWS = 2_000
_NUMBER = r"^[+-]?([\d.,]*\d[\d.,]*([eE][+-]?\d+)?|(?i:inf))$"


class Sample:
    """The first rows that have the usual width, and which of their cells are numbers and which are words."""

    def __init__(self, cells: Cells, width: int) -> None:
        self.cells = cells
        self.records = np.flatnonzero(cells.counts == width)[:SAMPLE_ROWS]  # each row's place in `cells`
        grid = cells.firsts[self.records, None] + np.arange(width)
        self.filled = cells.sizes(grid) > 0
        self.width = self.columns_used(0)
        grid = grid[:, : self.width]
        self._texts = cells.texts(grid)
        self.number = numbers.mask(pc.match_substring_regex(self._texts, _NUMBER)).reshape(grid.shape)
        self.word = ~self.number & ~numbers.is_missing(self._texts).reshape(grid.shape)

    def __len__(self) -> int:
        return len(self.records)

    def columns_used(self, first_record: int) -> int:
        """The width from this record on, less the columns at the end that are always empty."""
        return int(np.flatnonzero(self.filled[self.records >= first_record].any(axis=0)).max(initial=0)) + 1

    def row(self, row: int) -> list[str]:
        return self.cells.record(self.records[row])

    def line(self, row: int) -> int:
        return int(self.cells.lines[self.records[row]])

    def numeric(self, below: int) -> np.ndarray:
        """Which columns are mostly numbers, under this row."""
        return self.number[below + 1 :].sum(axis=0) > self.word[below + 1 :].sum(axis=0)

    def column(self, column: int, below: int) -> list[str]:
        return self._texts[(below + 1) * self.width + column :: self.width].to_pylist()


@dataclasses.dataclass(frozen=True)
class Header:
    record: int  # its place among all records, titles too
    names: list[str]
    underlined: bool = False  # by a row of dashes, or of units where no column has one


def find_header(
    sample: Sample, where: str, header: bool | None, is_name: Callable[[str], bool], undecided: bool | None
) -> Header | None:
    """`header` is what the user said, and `undecided` what holds where the rows do not tell."""
    if header is False:
        return None
    row = _after_padded_titles(sample, is_name)
    names, verdict = _trimmed(sample.row(row)), _is_header(sample, row, is_name)
    if not row and not verdict and (uneven := _uneven_header(sample, where, required=bool(header))):
        return uneven
    if header is None and verdict is None and undecided is None:
        raise DataError(
            f"{where} line {sample.line(row)}: cannot tell whether {', '.join(names)[:80]!r} names the "
            "columns or is data: pass --header or --no-header"
        )
    if not (header or verdict or (verdict is None and undecided)):
        return None
    record = int(sample.records[row])
    below = sample.cells.record(record + 1) if row + 1 < len(sample) else []
    underlined = len(below) > 1 and all(map(_is_blank, below))
    if (
        header is None
        and not underlined
        and _is_second_header(sample, row + 1)
        and sample.row(row + 1) != names
    ):
        raise DataError(
            f"{where} lines {sample.line(row)} and {sample.line(row + 1)} both look like headers: "
            f"delete one, pass --skip-lines {sample.line(row)} to use the second, or --header if it is data"
        )
    return Header(record, [names[0].removeprefix("# "), *names[1:]], underlined)


def is_number(cell: str) -> bool:
    return len(cell) < 100 and bool(re.match(_NUMBER, cell))


def _is_blank(cell: str) -> bool:
    return not cell.strip("-=\u2013\u2014")


def _trimmed(record: list[str]) -> list[str]:
    while record and not record[-1]:
        record.pop()
    return record


def _after_padded_titles(sample: Sample, is_name: Callable[[str], bool]) -> int:
    """A spreadsheet pads its title with separators. A row is a title if a fuller row of words follows."""
    words = sample.word[:MAX_TITLE].sum(axis=1)
    filled = words + sample.number[:MAX_TITLE].sum(axis=1)
    sparse = filled <= max(min(2, sample.width - 2), sample.width // 2)
    row = int(sparse.argmin())
    return row if row and words[row] > words[:row].max() and _is_header(sample, row, is_name) else 0


def _uneven_header(sample: Sample, where: str, required: bool) -> Header | None:
    """A header of another length than the rows, just above them."""
    record, width = int(sample.records[0]) - 1, sample.width
    names = _trimmed(sample.cells.record(record)) if record >= 0 else []
    if len(names) < 2 or any(map(is_number, names)):
        return None
    comment = names[0].startswith("#")
    names = names[1:] if names[0] == "#" else names
    row_names = not comment and (sample.word[0, 0] or sample.row(0)[0] == "1")  # R gives those no heading
    if len(names) in (width, width - bool(row_names)):
        return Header(record, [""] * (width - len(names)) + names)
    if required or (len(names) > 2 and not comment):
        line = sample.cells.lines[record]
        raise DataError(
            f"{where} line {line} has {len(names)} names, but rows have {width} fields: "
            f"mend the header, or pass --skip-lines {line} --no-header"
        )
    return None


def _is_second_header(sample: Sample, row: int) -> bool:
    """Whether the row has words over the columns of numbers, as a row of units has."""
    numeric = sample.numeric(row)
    if row + 1 >= len(sample) or sample.number[row, numeric].any():
        return False
    words = sample.word[row:, numeric]
    others = [cell for cell, is_numeric in zip(sample.row(row), numeric, strict=False) if not is_numeric]
    if others and all(map(_is_blank, others)):
        return bool(words[0].any())
    # One unit, such as kg, is enough over columns that hold no other word.
    return numeric.sum() > 1 and words[0].sum() > words[1:].any()


def _is_header(sample: Sample, row: int, is_name: Callable[[str], bool]) -> bool | None:
    """None where it cannot be told."""
    if len(sample) == row + 1:
        return not sample.number[row].any()
    cells, numeric = sample.row(row)[: sample.width], sample.numeric(row)
    if any(is_name(cell) and cell not in sample.column(i, row)[:50] for i, cell in enumerate(cells)):
        return True
    heads = [cells[i] for i in np.flatnonzero(numeric & sample.number[row])]
    if (numeric & sample.word[row]).any():
        return True if _counts_up(heads) else None
    if heads:
        return None if _may_be_names(heads, sample, row) else False
    return _are_names(cells, sample, row)


def _counts_up(heads: list[str]) -> bool:
    values = [int(head) for head in heads if head.isdecimal() and len(head) < 10]
    return len(values) == len(heads) and values == sorted(set(values))


def _may_be_names(heads: list[str], sample: Sample, row: int) -> bool:
    """Years, or the 0, 1, 2... that pandas writes over unnamed columns, may be names as well as data."""
    if len(heads) < 2 or not _counts_up(heads):
        return False
    years = int(heads[0]) >= 1900 and int(heads[-1]) <= 2100
    if not years and int(heads[-1]) != len(heads) - 1:
        return False
    below = [cell for i in np.flatnonzero(sample.numeric(row))[-3:] for cell in sample.column(i, row)[:20]]
    alike = all(map(str.isdecimal, below)) and (not years or set(map(len, below)) == {4})
    return not alike or len(heads) > 7


def _are_names(cells: list[str], sample: Sample, row: int) -> bool | None:
    """Of words over words: a name does not come again below, while a category does."""
    columns = [(cell, Counter(sample.column(i, row))) for i, cell in enumerate(cells[:100])]
    again = [cell in below for cell, below in columns if cell]
    if any(again):
        return None if all(again) and max(below[cell] for cell, below in columns) == 1 else False
    return True if any(below.total() >= 20 and min(below.values()) >= 5 for _, below in columns) else None
