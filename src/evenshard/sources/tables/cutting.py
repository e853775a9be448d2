"""Cuts CSV text into blocks of whole records. A large file is cut in spans, side by side."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from evenshard import storage
from evenshard.errors import DataError
from evenshard.sources.tables import tokenizer
from evenshard.sources.tables.dialect import Dialect
from evenshard.storage.files import File

MAX_ROW = 64 << 20
SPAN = 128 << 20
_LOOK_BACK = 1 << 20  # from a span's start, for the quote that shows whether it lies inside a cell


@dataclasses.dataclass(frozen=True)
class Cut:
    start: int
    size: int
    lines: int
    spare_used: int  # how many of the dialect's spare columns hold values here after all


def span_starts(file: File) -> range:
    """Of the spans after the first."""
    return range(SPAN, file.size, SPAN)


def cut_later_span(file: File, dialect: Dialect, block_size: int, span_start: int) -> list[Cut]:
    """From where the span before it probably ends. `all_cuts` uses them only if it does."""
    first = max(dialect.start, span_start - _LOOK_BACK)
    text = file.read(first, span_start - first)
    line_start = text.find(b"\n") + 1
    start = first + line_start + tokenizer.whole_records(text[line_start:], dialect.syntax)
    return list(cut(file, dialect, block_size, start, 1, span_start + SPAN))


def all_cuts(file: File, dialect: Dialect, block_size: int, ready: Mapping[int, list[Cut]]) -> Iterator[Cut]:
    """Of the whole file. `ready` has the cuts of spans, by where they start. What it lacks is cut now."""
    start, line = dialect.start, dialect.line
    for stop in (*span_starts(file), file.size):
        cuts = ready.get(start) or list(cut(file, dialect, block_size, start, line, stop))
        for each in cuts:
            if each.start < file.size:  # a row of totals may have been taken off the end
                yield dataclasses.replace(each, size=min(each.size, file.size - each.start))
            start, line = each.start + each.size, line + each.lines


def cut(file: File, dialect: Dialect, block_size: int, start: int, line: int, stop: int) -> Iterator[Cut]:
    """From the record at `start`, on `line`, to the last that ends by `stop`."""
    stop = min(stop, file.size)
    with storage.reader(file.path) as read_at:
        wanted = block_size
        while start < stop:
            # The last block takes a small remainder with it.
            length = wanted if stop - start > min(wanted * 1.25, MAX_ROW) else stop - start
            text = read_at(length, file.offset + start)
            size = length if start + length == file.size else tokenizer.whole_records(text, dialect.syntax)
            if not size and wanted >= MAX_ROW:
                raise too_long(file, line)
            if size:
                lines = tokenizer.count_lines(text, size)
                used = _spare_used(text[:size], lines, dialect, file.name, line) if dialect.spare else 0
                yield Cut(start, size, lines, used)
                line += lines
            if start + length == stop:
                return
            start, wanted = start + size, block_size if size else min(wanted * 4, MAX_ROW)


def _spare_used(text: bytes, lines: int, dialect: Dialect, where: str, line: int) -> int:
    ending = dialect.syntax.separator.encode() * dialect.spare
    if text.endswith((b"\n", b"\r")) and text.count(ending + b"\n") + text.count(ending + b"\r") == lines:
        return 0
    width = len(dialect.names) + dialect.spare
    cells = tokenizer.split(text, dialect.syntax, where, line, width)
    spare = cells.firsts[cells.counts == width, None] + np.arange(len(dialect.names), width)
    return int(np.flatnonzero(cells.sizes(spare).any(axis=0)).max(initial=-1)) + 1


def too_long(file: File, line: int) -> DataError:
    return DataError(
        f"{file.name} line {line}: the row is over {MAX_ROW >> 20} MB, the limit. Does a quote open there "
        "and never close? If quotes are ordinary characters here, pass --no-quotes"
    )
