"""Tables as a Source."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from evenshard.common.formatting import some
from evenshard.common.notes import Notes, Reject
from evenshard.common.split_names import split_guesses, splits_of_files
from evenshard.errors import DataError
from evenshard.format.record_schema import Feature, RecordSchema
from evenshard.sources.model import Batch, Listing, Task
from evenshard.sources.options import Build
from evenshard.sources.tables import cutting, inputs, typed
from evenshard.sources.tables.column_plan import ColumnPlan, Columns, Seen, choose
from evenshard.sources.tables.convert import BlockRows, Converter
from evenshard.sources.tables.inputs import PACKED, InputFile
from evenshard.sources.tables.label_kind import label_guesses
from evenshard.sources.tables.numbers import POINT, TEXT, mask
from evenshard.sources.tables.options import Table
from evenshard.sources.tables.row_source import Rows, RowSource, class_names, has_classes
from evenshard.sources.tables.selection import check_present
from evenshard.sources.tables.table_file import TableFile, dialect_guesses, scan_file
from evenshard.sources.tables.text_file import TextBlock, TextFile, scan_later_span
from evenshard.storage import archives, files
from evenshard.storage.files import File

_SUFFIX = re.compile(
    r"\.(csv|tsv|psv|tab|txt|dat|data|train|val|valid|validation|dev|eval|test|trn|tst|tra|tes"
    rf"|parquet|parq|pq|arrows?|ipc|feather|zip|tar|tgz){PACKED}",
    re.I,
)
_OTHER_FORMAT = re.compile(rf"\.(xlsx?|xlsm|ods|jsonl?|ndjson|npy|npz|pkl|pickle|h5|sqlite|db){PACKED}", re.I)


@dataclasses.dataclass(frozen=True)
class _Span:
    """A later part of a large CSV file, which is cut into blocks by a task of its own."""

    file: File
    start: int
    cuts: list[cutting.Cut] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class _Scanned:
    """One file of the input, which may be an archive of several."""

    tables: list[TableFile]
    others: list[str]  # the names of files that are not tables
    notes: Notes = dataclasses.field(default_factory=Notes)


@dataclasses.dataclass(frozen=True)
class _TaskSpec:
    block: TextBlock | typed.TypedBlock
    where: str
    split: str | None
    constants: dict[str, str]
    labelled: bool
    plan: bytes  # a ColumnPlan as JSON, which a wide table's tasks pass on far faster than the object


@dataclasses.dataclass(frozen=True)
class ObservedColumns:
    plan: bytes
    seen: dict[str, Seen]  # in the columns that held more than the plan knew


class TableSource(RowSource):
    kind = "table"
    Observed = ObservedColumns

    def __init__(self, options: Table, build: Build, held: bool) -> None:
        super().__init__(build, held)
        self.options = options

    def find(self, work: str) -> Iterator[InputFile | _Span]:
        for given in inputs.find_files(self.options.input, _SUFFIX):
            yield given
            if given.is_data and self._has_spans(given.file):
                yield from (_Span(given.file, start) for start in cutting.span_starts(given.file))

    def _has_spans(self, file: File) -> bool:
        """Whether it is a large CSV file that is read where it lies."""
        if not cutting.span_starts(file) or self.options.charset not in (None, "utf-8"):
            return False
        return not (files.is_compressed(file.read(0, 8)) or archives.is_archive(file) or typed.is_typed(file))

    def scan(self, piece: InputFile | _Span, work: str) -> _Scanned | _Span:
        if isinstance(piece, _Span):
            return dataclasses.replace(piece, cuts=scan_later_span(piece.file, self.options, piece.start))
        if not piece.is_data:
            return _Scanned([], [piece.file.name])
        if _OTHER_FORMAT.search(piece.file.name):
            raise DataError(f"{piece.file.name} is not CSV or Parquet: save it as one of those")
        notes = Notes()
        members, others = _unpacked(piece.file, work, notes)
        tables, whole = [], not self._has_spans(piece.file)
        for file in members:
            name = re.sub(PACKED, "", file.name, flags=re.I)
            path = piece.file.path if file.name == piece.file.name else f"{piece.file.path}/{file.name}"
            tables.append(scan_file(file, self.options, work, name, path, piece.split, whole))
        return _Scanned(tables, others, notes)

    def arrange(self, scans: list[_Scanned | _Span], work: str) -> Iterator[Task | Listing]:
        notes = Notes()
        tables = self._named(_with_rows(scans, notes), notes)
        plan = self._plan(tables)
        plan.schema(plan.seen)  # options that cannot be followed fail now
        notes.guesses += dialect_guesses(tables, self.options)
        if plan.from_folders:
            notes.guesses.append(f"columns from the folders' names: {some(plan.from_folders)}")
        yield Listing(notes)
        encoded = msgspec.json.encode(plan)
        for table in tables:
            series = None if plan.name else f"{table.name}:" if table.name else ""
            labelled = plan.label in table.columns.seen
            for block in table.blocks:
                spec = _TaskSpec(block, table.name, table.split, table.constants, labelled, encoded)
                yield Task(spec, block.size, series)

    def _named(self, tables: list[TableFile], notes: Notes) -> list[TableFile]:
        """Each with a name of its own, and its ready-made split."""
        names = inputs.distinct_names([table.name for table in tables], [table.path for table in tables])
        given = [table.split for table in tables]
        splits = splits_of_files(names, given, strict=not self.resplit)
        notes.guesses += [] if self.resplit else split_guesses(names, given, splits)
        return [
            dataclasses.replace(table, name=(table.split or "") if self.held else name, split=split)
            for table, name, split in zip(tables, names, splits, strict=True)
        ]

    def _plan(self, tables: list[TableFile]) -> ColumnPlan:
        # The order of the columns must not depend on the order of the files.
        ranked = sorted(tables, key=lambda each: (-len(each.columns.seen), each.split != "train", each.name))
        plan = choose(_all_columns(ranked), self.options, self.group_column, self.keep_na)
        check_present(
            {each.name: (each.split, each.columns.seen) for each in ranked}, plan.needed, plan.label
        )
        for name, feature in plan.native.items():
            if feature.dtype == typed.UNSUPPORTED:
                raise DataError(
                    f'column "{name}" is a map, a nested list or the like: flatten it, or --drop it'
                )
            for table in tables:
                if name in table.columns.seen and table.columns.native.get(name) != feature:
                    raise DataError(
                        f'column "{name}" has another type in {table.name} than in the other files'
                    )
        return plan

    def inspect(self, task: Task, schema: RecordSchema | None) -> Batch:
        spec: _TaskSpec = task.spec
        plan = msgspec.json.decode(spec.plan, type=ColumnPlan)
        rows, converter = _read(spec, plan)
        schema = schema or plan.schema(converter.seen)
        row_data = converter.row_data(schema)
        labels = row_data[schema.label_column] if spec.labelled and schema.label_column else None
        classes = class_names(labels, self.keep_na) if labels is not None and has_classes(schema) else None
        converted = Rows(
            spec.where,
            spec.split,
            rows.rows,
            rows.place,
            row_data,
            classes,
            converter.texts(plan.name) if plan.name else None,
            converter.texts(plan.group) if plan.group else None,
            None if labels is None else mask((labels if classes is None else classes).is_null()),
            converter.faults,
        )
        more = {name: seen for name, seen in converter.seen.items() if seen != plan.seen[name]}
        notes = self._notes(rows, converter, schema, spec.split)
        return self.batch(converted, schema, ObservedColumns(spec.plan, more), notes, rows.total)

    def _notes(self, rows: BlockRows, converter: Converter, schema: RecordSchema, split: str | None) -> Notes:
        notes = Notes([Reject(place, f"{place}: {why}", split) for place, why in rows.misfits])
        notes.skipped.update({kind: count for kind, count in rows.skipped.items() if count})
        for name, count in converter.numbers_as_text.items():
            notes.repairs[f'numbers kept as text, since "{name}" holds other values too (see --types)'] = (
                count
            )
        notes.guesses += label_guesses(schema, has_classes(schema), self.options.regression)
        if not isinstance(rows, typed.TypedRows) and rows.decimal and not self.options.decimal:
            notes.guesses.append(f"the decimal mark is {rows.decimal!r} (see --decimal)")
        return notes

    def merge_schemas(self, observed: list[ObservedColumns]) -> RecordSchema:
        plan = msgspec.json.decode(observed[0].plan, type=ColumnPlan)
        seen = dict(plan.seen)
        for batch in observed:
            for name, more in batch.seen.items():
                seen[name] += more
        return plan.schema(seen)


def _unpacked(file: File, work: str, notes: Notes) -> tuple[list[File], list[str]]:
    """The file, or the tables in it if it is an archive, and the names of its other members."""
    file = files.inflated(file, work)
    if not archives.is_archive(file):
        return [file], []
    entries = archives.members(file, work, notes)
    names = entries["name"].to_pylist()
    is_data = inputs.data_among(names, _SUFFIX)
    members = [archives.as_file(entries.slice(i, 1), work) for i, wanted in enumerate(is_data) if wanted]
    others = [name for name, wanted in zip(names, is_data, strict=True) if not wanted]
    return [files.inflated(member, work) for member in members], others


def _with_rows(scans: list[_Scanned | _Span], notes: Notes) -> list[TableFile]:
    """The tables that have rows, with their blocks. All else is noted."""
    spans: dict[str, dict[int, list[cutting.Cut]]] = defaultdict(dict)
    for span in scans:
        if isinstance(span, _Span) and span.cuts:
            spans[span.file.path][span.cuts[0].start] = span.cuts
    scanned = [scan for scan in scans if isinstance(scan, _Scanned)]
    every = [table.with_blocks(spans[table.path]) for scan in scanned for table in scan.tables]
    tables = [table.with_folder_columns() for table in every if table.blocks]
    if not tables:
        raise DataError(f"{some([table.name for table in every]) or 'the input'} holds no rows of data")
    others, texts = [name for scan in scanned for name in scan.others], [t.text for t in every if t.text]
    skipped = {
        "files that are not tables": len(others),
        "files with no rows": len(every) - len(tables),
        "lines above the table": sum(text.dialect.titles for text in texts),
        "rows of totals": sum(text.has_totals for text in texts),
    }
    notes.add(
        Notes(skipped={kind: n for kind, n in skipped.items() if n}, guesses=inputs.passed_over(others))
    )
    for scan in scanned:
        notes.add(scan.notes)
    return tables


def _all_columns(tables: list[TableFile]) -> Columns:
    """In the order of the first file."""
    lead, seen, native = tables[0], dict[str, Seen](), dict[str, Feature]()
    for table in tables:
        if table.columns.header != lead.columns.header:
            headed, bare = (table, lead) if table.columns.header else (lead, table)
            raise DataError(
                f"{headed.name} seems to have a header and {bare.name} none: if both or neither has, "
                "pass --header or --no-header"
            )
        native = table.columns.native | native
        for name, own in table.columns.seen.items():
            seen[name] = seen[name] + own if name in seen else own
    wordy = {name for table in tables for name in table.columns.wordy}
    return Columns(seen, lead.columns.header, native, wordy, lead.columns.from_folders)


def _read(spec: _TaskSpec, plan: ColumnPlan) -> tuple[BlockRows, Converter]:
    wanted = [n for n in plan.needed if n not in spec.constants and (spec.labelled or n != plan.label)]
    rows = spec.block.rows(spec.where, wanted)
    converter = Converter(rows, spec.constants, plan, spec.labelled)
    if isinstance(spec.block, TextBlock) and not isinstance(rows, typed.TypedRows):
        text = spec.block.text
        doubted = _may_show_a_mark(text, plan.seen, converter.seen)
        if doubted and (mark := text.late_decimal_mark(rows)) != rows.decimal:
            rows.decimal = mark
            converter = Converter(rows, spec.constants, plan, spec.labelled)
    return rows, converter


def _may_show_a_mark(text: TextFile, before: dict[str, Seen], now: dict[str, Seen]) -> bool:
    """Whether a column of numbers has met its first word, or a file with semicolons its first point."""
    watched = [name for name in text.watched if name in now]
    if any(now[name].flags & ~before[name].flags & TEXT for name in watched):
        return True
    return text.awaits_a_point and any(now[name].flags & (POINT | TEXT) == POINT for name in watched)


def open_source(options: Table, build: Build, work: str) -> TableSource:
    options, held = options.in_files(typed.save_held, work)
    return TableSource(options, build, held)
