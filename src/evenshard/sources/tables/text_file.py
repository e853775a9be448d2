"""Looks through one CSV file: its dialect, its decimal mark, and its blocks."""

import codecs
import dataclasses
import functools
import operator
from collections.abc import Iterator, Mapping

from evenshard import storage
from evenshard.errors import DataError
from evenshard.sources.tables import cutting, selection, tokenizer, totals
from evenshard.sources.tables.column_plan import declared_types
from evenshard.sources.tables.cutting import Cut
from evenshard.sources.tables.decimal_mark import Marks, may_have_marks
from evenshard.sources.tables.dialect import Dialect, sniff
from evenshard.sources.tables.options import Table
from evenshard.sources.tables.plain_rows import PlainRows, plain_rows
from evenshard.sources.tables.text_rows import TextRows
from evenshard.storage.files import File

BLOCK_CELLS = 1 << 20  # memory goes by cells, not bytes
MAX_BLOCK = 16 << 20
HEAD = 1 << 18


@dataclasses.dataclass(frozen=True)
class TextFile:
    file: File  # less a row of totals
    dialect: Dialect
    head_size: int  # of the rows that the dialect was told from
    block_size: int
    plain: bool = False  # those rows need no tokenizer, so others may not either
    watched: tuple[str, ...] = ()  # the columns whose later rows could show another decimal mark
    awaits_a_point: bool = False  # it has semicolons, and no mark yet: 1.200 would need a decision
    has_totals: bool = False

    def head(self) -> bytes:
        return self.file.read(self.dialect.start, self.head_size)

    def head_rows(self) -> TextRows:
        return TextRows(self.head(), self.dialect, self.file.name, self.dialect.line)

    def first_cuts(self, whole: bool) -> list[Cut]:
        """Of the first span, or of the `whole` file."""
        dialect, stop = self.dialect, self.file.size if whole else cutting.SPAN
        return list(cutting.cut(self.file, dialect, self.block_size, dialect.start, dialect.line, stop))

    def blocks(self, ready: Mapping[int, list[Cut]]) -> list["TextBlock"]:
        """`ready` is as for `all_cuts`."""
        cuts = list(cutting.all_cuts(self.file, self.dialect, self.block_size, ready))
        text, line, blocks = self, self.dialect.line, []
        if more := max((cut.spare_used for cut in cuts), default=0):
            text = dataclasses.replace(self, dialect=self.dialect.widened(more))
        for cut in cuts:
            blocks.append(TextBlock(text, cut.start, cut.size, line))
            line += cut.lines
        return blocks

    def all_rows(self) -> Iterator[TextRows]:
        """A whole pass in one task, for the rare questions that only all rows can answer."""
        for block in self.blocks({}):
            yield TextRows(
                self.file.read(block.start, block.size), block.text.dialect, self.file.name, block.line
            )

    def marks(self, rows: TextRows | PlainRows) -> Marks:
        return Marks.of(rows.texts(list(self.watched)), self.watched, self.dialect.syntax.separator)

    def late_decimal_mark(self, rows: TextRows | PlainRows) -> str | None:
        """The mark to read these rows by, which show something that the head did not."""
        head, mark = self.marks(self.head_rows()), self.dialect.decimal
        both = head + self.marks(rows)
        if not both.needs_more_rows and both.decimal_mark("") == mark:
            return mark
        return _all_marks(self).decimal_mark(self.file.name)


@functools.lru_cache(4)
def _all_marks(text: TextFile) -> Marks:
    return functools.reduce(operator.add, map(text.marks, text.all_rows()))


@dataclasses.dataclass(frozen=True)
class TextBlock:
    text: TextFile
    start: int
    size: int
    line: int

    def rows(self, where: str, wanted: list[str]) -> TextRows | PlainRows:
        data, dialect = self.text.file.read(self.start, self.size), self.text.dialect
        plain = plain_rows(data, dialect, where, self.line) if self.text.plain else None
        return plain or TextRows(data, dialect, where, self.line)


def scan_text(file: File, options: Table, work: str) -> TextFile:
    if options.charset not in (None, "utf-8"):
        file = _as_utf8(file, str(options.charset), work)
    text = _from_head(file, options)
    if not text.dialect.names:
        return text
    text = _without_totals(text)
    if not options.decimal:
        text = _with_decimal_mark(text, _inferred(options, text.dialect.names))
    return dataclasses.replace(
        text, plain=bool(plain_rows(text.head(), text.dialect, file.name, text.dialect.line))
    )


def scan_later_span(file: File, options: Table, start: int) -> list[Cut]:
    try:
        text = _from_head(file, options)
        return cutting.cut_later_span(file, text.dialect, text.block_size, start)
    except DataError:
        return []  # the span is cut again in order, where the line's number is known


def _from_head(file: File, options: Table) -> TextFile:
    head, dialect = _sniff(file, options)
    rows = head[dialect.start :]
    rows = rows if len(head) == file.size else rows[: tokenizer.whole_records(rows, dialect.syntax)]
    width = max(1, len(dialect.names))
    records = len(
        tokenizer.split(rows, dialect.syntax, file.name, dialect.line, width + dialect.spare).counts
    )
    # Each column costs some fixed time in each block, so a wide table gets larger ones.
    block_cells = BLOCK_CELLS * (2 if width > 500 else 1)
    block_size = min(MAX_BLOCK, block_cells * (len(rows) + 1) // (max(records, 1) * width) + 1)
    return TextFile(file, dataclasses.replace(dialect, decimal=options.decimal), len(rows), block_size)


def _without_totals(text: TextFile) -> TextFile:
    file, dialect = text.file, text.dialect
    tail_start = max(dialect.start, file.size - text.head_size)
    tail = file.read(tail_start)
    at = totals.last_row_called_total(tail, dialect)
    if at is None:
        return text
    above = dataclasses.replace(text, file=dataclasses.replace(file, size=tail_start + at), has_totals=True)
    return above if totals.adds_up(tail[at:], dialect, above.all_rows) else text


def _with_decimal_mark(text: TextFile, names: list[str]) -> TextFile:
    if not names:
        return text
    text, separator = dataclasses.replace(text, watched=tuple(names)), text.dialect.syntax.separator
    cells = text.head_rows().texts(names)
    if not may_have_marks(cells, separator):
        return text
    marks = Marks.of(cells, names, separator)
    if marks.needs_more_rows:
        marks, text = _all_marks(text), dataclasses.replace(text, watched=())
    dialect = dataclasses.replace(text.dialect, decimal=marks.decimal_mark(text.file.name))
    return dataclasses.replace(
        text, dialect=dialect, awaits_a_point=separator == ";" and not marks.marked.any()
    )


def _sniff(file: File, options: Table) -> tuple[bytes, Dialect]:
    named = [options.label, options.name_column, *(options.columns or ()), *(options.drop or ())]
    named += options.types or ()
    words = {
        selection.folded(name) for name in map(str, filter(None, named)) if not name.lstrip("-").isdecimal()
    }
    size = HEAD
    while True:
        head, whole = file.read(0, size), size >= file.size
        last = whole or size >= cutting.MAX_ROW
        if last or tokenizer.count_lines(head) > options.skip_lines + 20:
            dialect = sniff(
                head,
                whole,
                file.name,
                header=options.header,
                separator=options.separator,
                quotes=options.quotes,
                decimal=options.decimal,
                skip_lines=options.skip_lines,
                is_name=lambda cell: selection.folded(cell) in words,
            )
            if dialect.names or whole:
                return head, dialect
            if last:
                raise cutting.too_long(file, dialect.line)
        size *= 4


def _inferred(options: Table, names: tuple[str, ...]) -> list[str]:
    """The columns that may be numbers."""

    def meant(*selectors: str | int | None) -> set[str]:
        return {
            name for each in selectors if each is not None for name in selection.matching(str(each), names)
        }

    wanted = meant(*options.columns) if options.columns else set(names)
    wanted = wanted - meant(options.name_column, *(options.drop or ())) | meant(options.label)
    declared = declared_types(options, names)
    return [name for name in names if name in wanted and declared.get(name) != "string"]


def _as_utf8(file: File, charset: str, work: str) -> File:
    path, size = storage.join(work, "inflated", f"{file.fingerprint()}.{charset}"), 0
    with file.open() as source, storage.create(path) as target:
        try:
            for text in codecs.iterdecode(iter(lambda: source.read(1 << 20), b""), charset):
                size += target.write(text.encode())
        except UnicodeError as error:
            raise DataError(f"{file.name} is not {charset} ({error}): is --charset right?") from None
    return File(file.name, path, 0, size, file.changed)
