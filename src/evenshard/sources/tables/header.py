"""Tells which of a CSV file's first rows, if any, names the columns."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow.compute as pc

from evenshard.errors import DataError
from evenshard.sources.tables import numbers
from evenshard.sources.tables.tokenizer import Cells

MAX_TITLE = 50  # rows above the header
_NUMBER = r"^[+-]?([\d.,]*\d[\d.,]*([eE][+-]?\d+)?|(?i:inf))$"


class Kinds:
    """Which cells of the sampled rows are numbers and which are words, and which columns are numeric."""

    def __init__(self, found: Cells, grid: np.ndarray) -> None:
        self.texts = found.texts(grid)
        self.width = grid.shape[1]
        self.number = numbers.mask(pc.match_substring_regex(self.texts, _NUMBER)).reshape(grid.shape)
        self.word = ~self.number & ~numbers.is_missing(self.texts).reshape(grid.shape)

    def numeric(self, below: int) -> np.ndarray:
        return self.number[below + 1 :].sum(axis=0) > self.word[below + 1 :].sum(axis=0)

    def column(self, column: int, below: int) -> list[str]:
        return self.texts[(below + 1) * self.width + column :: self.width].to_pylist()


def find_header(
    found: Cells,
    full: np.ndarray,
    kinds: Kinds,
    where: str,
    header: bool | None,
    is_name: Callable[[str], bool],
    undecided: bool | None,
) -> tuple[int | None, list[str]]:
    """The record that is the header, if any, and its names."""
    if header is False:
        return None, []
    width = kinds.width
    # A spreadsheet pads its title with separators. A row is a title if a fuller row of words follows.
    words = kinds.word[:MAX_TITLE].sum(axis=1)
    sparse = (words + kinds.number[:MAX_TITLE].sum(axis=1)) <= max(min(2, width - 2), width // 2)
    row = int(sparse.argmin())
    if row and not (
        words[row] > words[:row].max() and _is_header(kinds, row, is_name, found.record(full[row]))
    ):
        row = 0
    at = int(full[row])
    names = _trimmed(found.record(at))
    verdict = _is_header(kinds, row, is_name, found.record(at))
    above = _trimmed(found.record(at - 1)) if at and not row and not verdict else []
    if len(above) > 1 and not any(map(is_number, above)):
        # A header of another length than the rows.
        comment = above[0].startswith("#")
        above = above[1:] if above[0] == "#" else above
        row_names = not comment and (kinds.word[0, 0] or names[0] == "1")  # R gives those no heading
        if len(above) in (width, width - bool(row_names)):
            return at - 1, [""] * (width - len(above)) + above
        if header or (len(above) > 2 and not comment):
            raise DataError(
                f"{where} line {found.lines[at - 1]} has {len(above)} names, but rows have {width} fields: "
                f"mend the header, or pass --skip-lines {found.lines[at - 1]} --no-header"
            )
    if header is None and verdict is None and undecided is None:
        raise DataError(
            f"{where} line {found.lines[at]}: cannot tell whether {', '.join(names)[:80]!r} names the "
            "columns or is data: pass --header or --no-header"
        )
    if not (header or verdict or (verdict is None and undecided)):
        return None, []
    numeric = kinds.numeric(row + 1)
    if header is None and row + 2 < len(full) and numeric.sum() > 1:
        words = kinds.word[row + 1 :, numeric]
        # One unit, such as kg, is enough over columns that hold no other word.
        second = words[0].sum() > words[1:].any()
        if second and not kinds.number[row + 1, numeric].any() and found.record(full[row + 1]) != names:
            raise DataError(
                f"{where} lines {found.lines[at]} and {found.lines[full[row + 1]]} both look like headers: "
                f"delete one, pass --skip-lines {found.lines[at]} to use the second, or --header if it is data"
            )
    return at, [names[0].removeprefix("# "), *names[1:]]


def is_number(cell: str) -> bool:
    return len(cell) < 100 and bool(re.match(_NUMBER, cell))


def _trimmed(record: list[str]) -> list[str]:
    while record and not record[-1]:
        record.pop()
    return record


def _is_header(kinds: Kinds, row: int, is_name: Callable[[str], bool], record: list[str]) -> bool | None:
    numeric = kinds.numeric(row)
    if len(kinds.number) == row + 1:
        return not kinds.number[row].any()
    if any(
        is_name(cell) and cell not in kinds.column(i, row)[:50]
        for i, cell in enumerate(record[: kinds.width])
    ):
        return True
    heads = [record[i] for i in np.flatnonzero(numeric & kinds.number[row])]
    counting = [int(head) for head in heads if head.isdecimal() and len(head) < 10]
    rising = len(counting) == len(heads) and counting == sorted(set(counting))
    if (numeric & kinds.word[row]).any():
        return True if rising else None
    if heads:
        # Years, or the 0, 1, 2... that pandas writes over unnamed columns, may be names as well as data.
        years = rising and len(heads) > 1 and counting[0] >= 1900 and counting[-1] <= 2100
        positions = counting == list(range(len(heads))) and len(heads) > 1
        if years or positions:
            below = [cell for i in np.flatnonzero(numeric)[-3:] for cell in kinds.column(i, row)[:20]]
            unlike = not all(map(str.isdecimal, below)) or (years and len(set(map(len, below))) > 1)
            return None if unlike or len(heads) > 7 or (years and len(below[0]) != 4) else False
        return False
    # Words alone: a name does not come again below, while a category does.
    columns = [(record[i], Counter(kinds.column(i, row))) for i in range(min(kinds.width, 100))]
    again = [cell in below for cell, below in columns if cell]
    if any(again):
        return None if all(again) and max(below[cell] for cell, below in columns) == 1 else False
    return True if any(below.total() >= 20 and min(below.values()) >= 5 for _, below in columns) else None
