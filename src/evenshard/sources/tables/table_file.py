"""What scanning finds in one file of a table, whatever its format."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from evenshard.common.formatting import counted, some
from evenshard.sources.tables import numbers, typed
from evenshard.sources.tables.column_plan import Columns, Seen
from evenshard.sources.tables.convert import BlockRows, is_wordy
from evenshard.sources.tables.cutting import Cut
from evenshard.sources.tables.folder_columns import partition_values
from evenshard.sources.tables.options import Table
from evenshard.sources.tables.text_file import TextBlock, TextFile, scan_text
from evenshard.sources.tables.typed import TypedBlock
from evenshard.storage.files import File


@dataclasses.dataclass(frozen=True)
class TableFile:
    name: str
    path: str
    split: str | None
    columns: Columns  # its own
    blocks: list[TextBlock] | list[TypedBlock]  # of CSV, filled in by `with_blocks`
    text: TextFile | None = None
    cuts: list[Cut] = dataclasses.field(default_factory=list)
    constants: dict[str, str] = dataclasses.field(default_factory=dict)  # from folders such as country=de

    def with_blocks(self, later_spans: Mapping[int, list[Cut]]) -> "TableFile":
        if self.text is None or not self.text.dialect.names:
            return self
        blocks = self.text.blocks({**later_spans, self.text.dialect.start: self.cuts})
        names = blocks[0].text.dialect.names if blocks else ()
        seen = {name: self.columns.seen.get(name, Seen()) for name in names}
        return dataclasses.replace(self, columns=dataclasses.replace(self.columns, seen=seen), blocks=blocks)

    def with_folder_columns(self) -> "TableFile":
        constants = {k: v for k, v in partition_values(self.name).items() if k not in self.columns.seen}
        seen, wordy = dict(self.columns.seen), set(self.columns.wordy)
        for name, value in constants.items():
            (seen[name],) = _seen(numbers.parse(pa.array([value]), np.zeros(1, np.int64)))
            wordy.add(name)
        columns = dataclasses.replace(self.columns, seen=seen, wordy=wordy, from_folders=tuple(constants))
        return dataclasses.replace(self, columns=columns, constants=constants)

    def dialect_guess(self, options: Table) -> str:
        """What was told from the rows, and not by an option."""
        if self.text is None:
            return ""
        dialect, syntax = self.text.dialect, self.text.dialect.syntax
        guesses = {
            "aligned spaces" if syntax.aligned else f"separator {syntax.separator!r}": not options.separator,
            "a header" if dialect.header else "no header": options.header is None,
            f"{counted(dialect.titles, 'title row')} at the top": dialect.titles,
            "a row of totals at the end": self.text.has_totals,
        }
        return ", ".join(guess for guess, made in guesses.items() if made)


def scan_file(
    file: File, options: Table, work: str, name: str, path: str, split: str | None, whole: bool
) -> TableFile:
    """Unless `whole`, other tasks cut the later spans of a CSV file."""
    if typed.is_typed(file):
        names, native, blocks = typed.scan_typed(file, work)
        readable = [each for each in names if each not in native or native[each].dtype != typed.UNSUPPORTED]
        seen = _first_seen(blocks[0].rows(file.name, readable), readable) if blocks and readable else {}
        columns = Columns({each: seen.get(each, Seen()) for each in names}, True, native, set(), ())
        return TableFile(name, path, split, columns, blocks)
    text = scan_text(file, options, work)
    if not text.dialect.names:
        return TableFile(name, path, split, Columns({}, False, {}, set(), ()), [])
    head = text.head_rows()
    seen = _first_seen(head, list(text.dialect.names))
    wordy = {each for each in seen if seen[each].flags & numbers.TEXT and is_wordy(head.column(each))}
    columns = Columns(seen, text.dialect.header, {}, wordy, ())
    return TableFile(name, path, split, columns, [], text, text.first_cuts(whole))


def _first_seen(rows: BlockRows, names: list[str]) -> dict[str, Seen]:
    return dict(zip(names, _seen(rows.numbers(names, np.zeros(len(names), np.int64))), strict=True))


def _seen(parsed: numbers.Numbers) -> list[Seen]:
    return list(map(Seen, parsed.seen.tolist(), parsed.ranges))


def dialect_guesses(tables: list[TableFile], options: Table) -> list[str]:
    """A line for each dialect, however many files have it."""
    names: dict[str, list[str]] = {}
    for table in tables:
        names.setdefault(table.dialect_guess(options), []).append(table.name)
    return [f"{some(sorted(own), 2)}: {guess}" for guess, own in names.items() if guess]
