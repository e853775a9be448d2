"""Tells from the start of a CSV file how it is written: separator, title, header and decimal mark."""

import dataclasses
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.errors import DataError
from evenshard.sources.tables import numbers, tokenizer
from evenshard.sources.tables.header import MAX_TITLE, Kinds, find_header, is_number
from evenshard.sources.tables.tokenizer import Cells, Syntax

MAX_COLUMNS = 100_000
_SEPARATORS = "\t;,|"  # on a tie, the one that is rarer inside values
_SAMPLE_ROWS = 2_000
_ONE_COLUMN = re.compile(rb"[^\d,\r\n][^,\r\n]*(?:[\r\n]++-?\d++(?:,\d++)?)+\s*")  # a name over 12,5
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|$)")


@dataclasses.dataclass(frozen=True)
class Dialect:
    syntax: Syntax
    names: tuple[str, ...]
    header: bool
    line: int  # where the data starts,
    start: int  # and at which byte
    titles: int = 0  # rows passed over above the header
    spare: int = 0  # empty cells that may end a row
    decimal: str | None = None  # None: a point, and no grouping of thousands

    def __str__(self) -> str:
        separator = "aligned spaces" if self.syntax.aligned else f"separator {self.syntax.separator!r}"
        header = f"header on line {self.line - 1}" if self.header else "no header"
        return f"{separator}, {header}" + (f", decimal mark {self.decimal!r}" if self.decimal else "")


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
    text = head[start:]
    if b"\0" in text[:4]:
        raise DataError(
            f"{where} is not UTF-8 text: save it as UTF-8 CSV, or give its encoding with --charset"
        )
    syntax, found, width = _syntax(text, whole, where, line, separator, quotes)
    if (
        not separator
        and decimal != "."
        and _ONE_COLUMN.fullmatch(text[:2000].rpartition(b"\n")[0])
        and width == 2
    ):
        if not decimal:
            raise DataError(
                f"{where} line {line} has one name, over values with a comma: pass --decimal , if that is a "
                "decimal comma, or --separator , if it divides two columns"
            )
        syntax, found, width = _syntax(text, whole, where, line, ";", quotes)
    if not len(found.counts):
        return Dialect(syntax, (), False, line, len(head) if whole else start)
    if width > MAX_COLUMNS:
        raise DataError(f"{where} has {width:,} columns, and the limit is {MAX_COLUMNS:,}: use .npy arrays")

    full = np.flatnonzero(found.counts == width)[:_SAMPLE_ROWS]
    grid = found.firsts[full, None] + np.arange(width)
    filled = found.sizes(grid) > 0
    used = int(np.flatnonzero(filled.any(axis=0))[-1]) + 1
    kinds = Kinds(found, grid[:, :used])
    at, names = find_header(found, full, kinds, where, header, is_name, undecided)
    if at is None:
        names = [f"c{i}" for i in range(used)]
        # A phrase above the rows, as in UCI's adult.test, is a title. Anything else is a row that is too short.
        above = [found.record(i) for i in range(full[0])]
        titles = (
            len(above)
            if all(len(row) == 1 and " " in row[0] and not row[0][0].isdigit() for row in above)
            else 0
        )
        first = int(found.lines[titles]) if titles else line
        start = _after_lines(head, start, first - line)
        return Dialect(syntax, tuple(names), False, first, start, titles, width - used)
    used = max(len(names), int(np.flatnonzero(filled[full > at].any(axis=0)).max(initial=0)) + 1)
    names += [""] * (used - len(names))
    record = found.record(at)
    data_line = int(found.lines[at]) + 1 + sum(tokenizer.count_lines(cell.encode()) for cell in record)
    start = _after_lines(head, start, data_line - line)
    return Dialect(syntax, unique_names(names), True, data_line, start, at, max(0, width - used))


def unique_names(names: list[str]) -> tuple[str, ...]:
    """A column with no name is called by its position, and a repeated name is numbered."""
    found: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, text in enumerate(names):
        name = first = unicodedata.normalize("NFC", text.strip()) or f"c{position}"
        while name in found:
            repeats[first] += 1
            name = f"{first}_{repeats[first] + 1}"
        found[name] = None
    return tuple(found)


def _after_lines(text: bytes, start: int, lines: int) -> int:
    for _, match in zip(range(lines), _LINE.finditer(text, start), strict=False):
        start = match.end()
    return start


def _syntax(
    text: bytes, whole: bool, where: str, line: int, separator: str | None, quotes: bool
) -> tuple[Syntax, Cells, int]:
    """The syntax under which the rows are of one width soonest, with the cells and that width."""

    def read(syntax: Syntax, width: int = 0) -> tuple[Syntax, Cells, int]:
        sample = text if whole else text[: tokenizer.whole_records(text, syntax)]
        found = tokenizer.split(sample, syntax, where, line, width)
        counts = found.counts[:_SAMPLE_ROWS].tolist()
        usual = Counter(count for count in counts if count > 1).most_common(1)
        return syntax, found, usual[0][0] if usual and usual[0][1] * 3 >= len(counts[MAX_TITLE:]) else 1

    def rank(reading: tuple[Syntax, Cells, int]) -> tuple[int, float] | None:
        syntax, found, width = reading
        fits = found.counts[:_SAMPLE_ROWS] == width
        first = int(fits.argmax()) if width > 1 else MAX_TITLE + 1
        if first > MAX_TITLE or (first and fits.sum() < 2) or fits[first:].mean() < 0.5:
            return None
        if (
            first
            and syntax.aligned
            and not separator
            and not any(map(is_number, found.record(np.flatnonzero(fits)[1])))
        ):
            return None  # one column of phrases under its name
        return first, -fits[first:].mean()

    readings: list[tuple[Syntax, Cells, int]] = []
    errors: list[DataError] = []
    for each in separator or [*(s for s in _SEPARATORS if s.encode() in text), " "]:
        if each == " " and not separator and (errors or any(map(rank, readings))):
            break
        try:
            readings.append(read(Syntax(each, quotes, aligned=each == " ")))
        except DataError as error:  # quotes that are sound under another separator, or under none
            errors.append(error)
    ranked = sorted((place, i) for i, reading in enumerate(readings) if (place := rank(reading)))
    if errors and not (ranked and ranked[0][0][0] == 0):
        raise errors[0]
    if ranked:
        syntax, found, width = readings[ranked[0][1]]
    else:
        syntax, found, width = read(Syntax(separator or ",", quotes, aligned=separator == " "))
        width = int(found.counts[0]) if len(found.counts) else 0
    if syntax.aligned and not re.search(rb"(?m)^ | {3}|\t", text[:20_000]):
        # With one space between values, two spaces have an empty value between them.
        spaces = Counter(len(row.split(b" ")) for row in text[:200_000].splitlines())
        if spaces and spaces.most_common(1)[0][0] <= width or b'"' in text:
            return read(Syntax(" ", quotes), width)[:2] + (width,)
    return syntax, found, width


def decimal_mark(texts: pa.Array, names: Collection[str], separator: str, where: str) -> str | None:
    """From sampled rows of the columns whose type is to be found. None: plain numbers, with a point."""
    shape = (-1, len(names))
    commas = numbers.mask(pc.match_substring(texts, ",")).reshape(shape)
    if not commas.any() and separator != ";":
        return None
    # Beside semicolons, 1.200 is as likely to be twelve hundred.
    points = numbers.mask(pc.match_substring(texts, ".")).reshape(shape) & (separator == ";")
    missing = numbers.is_missing(texts).reshape(shape)
    point, comma = (
        (numbers.mask(pc.match_substring_regex(texts, numbers.marked(mark))).reshape(shape) | missing).all(
            axis=0
        )
        for mark in ".,"
    )
    doubtful = np.flatnonzero(commas.any(axis=0) & (point | comma) | points.any(axis=0) & point & comma)
    if not len(doubtful):
        return None
    only_point, only_comma = (point & ~comma).any(), (comma & ~point).any()
    if only_point and not only_comma:
        return "." if (commas.any(axis=0) & point).any() else None
    # In other dialects, 1,2 may well be a list.
    if only_comma and not only_point and separator == ";":
        return ","
    column = int(doubtful[0])
    value = texts[int((commas | points)[:, column].argmax()) * len(names) + column]
    name = list(names)[column]
    raise DataError(
        f'{where}: column "{name}" holds "{value}", which can be read in more than one way: pass --decimal , '
        f"for a decimal comma, --decimal . for a decimal point, or --types '{name}=text'"
    )
