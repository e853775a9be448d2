"""Looks through one CSV file: its dialect, the types at its start, and where it can be cut into blocks."""

import codecs
import dataclasses
from collections.abc import Iterator

import numpy as np

from evenshard import storage
from evenshard.errors import DataError
from evenshard.sources.tables import selection, tokenizer
from evenshard.sources.tables.column_plan import declared_types
from evenshard.sources.tables.dialect import Dialect, sniff
from evenshard.sources.tables.options import Table
from evenshard.sources.tables.text_rows import TextRows
from evenshard.storage.files import File

MAX_ROW = 64 << 20
BLOCK_CELLS = 1 << 20  # memory goes by cells, not bytes
MAX_BLOCK = 16 << 20
HEAD = 1 << 18


@dataclasses.dataclass(frozen=True)
class TextBlock:
    file: File
    dialect: Dialect
    start: int
    size: int
    line: int

    def rows(self, where: str, wanted: list[str]) -> TextRows:
        return TextRows(self.file.read(self.start, self.size), self.dialect, where, self.line)


def scan_text(file: File, options: Table, work: str) -> tuple[Dialect, dict[str, int], list[TextBlock]]:
    """The dialect, what the first rows show of each column, and the blocks."""
    if options.charset not in (None, "utf-8"):
        file = _as_utf8(file, str(options.charset), work)
    head, dialect = _sniff(file, options)
    if not dialect.names:
        return dialect, {}, []
    text = head[dialect.start :]
    text = text if len(head) == file.size else text[: tokenizer.whole_records(text, dialect.syntax)]
    rows = TextRows(text, dialect, file.name, dialect.line)
    if not options.decimal and (names := _inferred(options, dialect.names)):
        rows.find_decimal_mark(names)
    if decimal := options.decimal or rows.decimal:
        dialect = dataclasses.replace(dialect, decimal=decimal)
        rows = TextRows(text, dialect, file.name, dialect.line)
    width = len(dialect.names)
    seen = rows.numbers(list(dialect.names), np.zeros(width, np.int64)).seen.tolist()
    # Each column costs some fixed time in each block, so a wide table gets larger ones.
    block_cells = BLOCK_CELLS * (2 if width > 500 else 1)
    size = min(MAX_BLOCK, int(block_cells * (len(text) + 1) / (max(rows.total, 1) * width)) + 1)
    return dialect, dict(zip(dialect.names, seen, strict=True)), list(_blocks(file, dialect, size))


def _sniff(file: File, options: Table) -> tuple[bytes, Dialect]:
    named = [options.label, options.name_column, *(options.columns or ()), *(options.drop or ())]
    named += options.types or ()
    words = {
        selection.folded(name) for name in map(str, filter(None, named)) if not name.lstrip("-").isdecimal()
    }
    size = HEAD
    while True:
        head, whole = file.read(0, size), size >= file.size
        last = whole or size >= MAX_ROW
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
                raise _too_long(file, dialect.line)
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


def _blocks(file: File, dialect: Dialect, size: int) -> Iterator[TextBlock]:
    start, line = dialect.start, dialect.line
    with storage.reader(file.path) as read_at:
        while start < file.size:
            length, wanted = file.size - start, size
            while wanted < file.size - start:
                text = read_at(wanted, file.offset + start)
                if found := tokenizer.whole_records(text, dialect.syntax):
                    length = found
                    break
                if wanted >= MAX_ROW:
                    raise _too_long(file, line)
                wanted = min(wanted * 4, MAX_ROW)
            yield TextBlock(file, dialect, start, length, line)
            start += length
            line += tokenizer.count_lines(text, length) if start < file.size else 0


def _too_long(file: File, line: int) -> DataError:
    return DataError(
        f"{file.name} line {line}: the row is over {MAX_ROW >> 20} MB, the limit. Does a quote open there "
        "and never close? If quotes are ordinary characters here, pass --no-quotes"
    )


def _as_utf8(file: File, charset: str, work: str) -> File:
    path, size = storage.join(work, "inflated", f"{file.fingerprint()}.{charset}"), 0
    with file.open() as source, storage.create(path) as target:
        try:
            for text in codecs.iterdecode(iter(lambda: source.read(1 << 20), b""), charset):
                size += target.write(text.encode())
        except UnicodeError as error:
            raise DataError(f"{file.name} is not {charset} ({error}): is --charset right?") from None
    return File(file.name, path, 0, size, file.changed)
