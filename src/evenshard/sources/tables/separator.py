"""Tells from the start of a CSV file what divides its cells."""

import dataclasses
import re
from collections import Counter

import numpy as np

from evenshard.errors import DataError
from evenshard.sources.tables import tokenizer
from evenshard.sources.tables.header import MAX_TITLE, SAMPLE_ROWS, is_number
from evenshard.sources.tables.tokenizer import Cells, Syntax

_SEPARATORS = "\t;,|"  # on a tie, the one that is rarer inside values


@dataclasses.dataclass(frozen=True)
class Reading:
    """The text under one syntax."""

    syntax: Syntax
    cells: Cells
    width: int  # the usual number of cells in a row


@dataclasses.dataclass(frozen=True)
class Head:
    """The start of a file, from `line`."""

    text: bytes
    whole: bool
    where: str
    line: int

    def read(self, syntax: Syntax, width: int = 0) -> Reading:
        text = self.text if self.whole else self.text[: tokenizer.whole_records(self.text, syntax)]
        cells = tokenizer.split(text, syntax, self.where, self.line, width)
        return Reading(syntax, cells, width or _usual_width(cells.counts[:SAMPLE_ROWS].tolist()))


def best_reading(head: Head, separator: str | None, quotes: bool) -> Reading:
    """The one under which the rows are of one width soonest."""
    best = _best_ranked(head, separator, quotes)
    if best is None:
        plain = head.read(Syntax(separator or ",", quotes, aligned=separator == " "))
        best = dataclasses.replace(plain, width=int(plain.cells.counts[:1].sum()))
    if best.syntax.aligned and _is_single_spaced(head.text, best.width):
        return head.read(Syntax(" ", quotes), best.width)
    return best


def _best_ranked(head: Head, separator: str | None, quotes: bool) -> Reading | None:
    ranked: list[tuple[tuple[int, float], Reading]] = []
    errors: list[DataError] = []
    for each in separator or [*(s for s in _SEPARATORS if s.encode() in head.text), " "]:
        if each == " " and not separator and (errors or ranked):
            break
        try:
            reading = head.read(Syntax(each, quotes, aligned=each == " "))
        except DataError as error:  # quotes that are sound under another separator, or under none
            errors.append(error)
            continue
        if rank := _rank(reading, guessed=not separator):
            ranked.append((rank, reading))
    best = min(ranked, key=lambda pair: pair[0], default=None)
    if errors and (best is None or best[0][0]):
        raise errors[0]
    return best[1] if best else None


def _usual_width(counts: list[int]) -> int:
    usual = Counter(count for count in counts if count > 1).most_common(1)
    return usual[0][0] if usual and usual[0][1] * 3 >= len(counts[MAX_TITLE:]) else 1


def _rank(reading: Reading, guessed: bool) -> tuple[int, float] | None:
    """The rows above the first of the usual width, and the share below that differ. None: this is no table."""
    fits = reading.cells.counts[:SAMPLE_ROWS] == reading.width
    first = int(fits.argmax()) if reading.width > 1 else MAX_TITLE + 1
    if first > MAX_TITLE or (first and fits.sum() < 2) or fits[first:].mean() < 0.5:
        return None
    if first and guessed and reading.syntax.aligned:
        second_row = reading.cells.record(np.flatnonzero(fits)[1])
        if not any(map(is_number, second_row)):
            return None  # one column of phrases under its name
    return first, 1 - fits[first:].mean()


def _is_single_spaced(text: bytes, width: int) -> bool:
    """With one space between values, two spaces have an empty value between them."""
    if re.search(rb"(?m)^ | {3}|\t", text[:20_000]):
        return False
    widths = Counter(len(row.split(b" ")) for row in text[:200_000].splitlines()).most_common(1)
    return bool(widths and widths[0][0] <= width) or b'"' in text
