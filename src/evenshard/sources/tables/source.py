"""Tables as a Source."""

import dataclasses
import re
from collections.abc import Iterator

import msgspec

from evenshard.common.formatting import some
from evenshard.common.notes import Notes, Reject
from evenshard.common.split_names import splits_of_files
from evenshard.errors import DataError
from evenshard.format.record_schema import Feature, RecordSchema
from evenshard.sources.model import Batch, Listing, Task
from evenshard.sources.options import Build
from evenshard.sources.tables import inputs, typed
from evenshard.sources.tables.column_plan import ColumnPlan, choose
from evenshard.sources.tables.convert import Converter
from evenshard.sources.tables.inputs import PACKED, InputFile
from evenshard.sources.tables.numbers import mask
from evenshard.sources.tables.options import Table
from evenshard.sources.tables.row_source import Rows, RowSource, class_names, has_classes, summary
from evenshard.sources.tables.selection import check_present
from evenshard.sources.tables.text_file import TextBlock, scan_text
from evenshard.storage import archives, files
from evenshard.storage.files import File

_SUFFIX = re.compile(
    rf"\.(csv|tsv|tab|txt|dat|data|train|test|trn|tst|tra|tes|parquet|pq|arrow|feather|zip|tar|tgz){PACKED}",
    re.I,
)
_OTHER_FORMAT = re.compile(rf"\.(xlsx?|xlsm|ods|jsonl?|ndjson|npy|npz|pkl|pickle|h5|sqlite|db){PACKED}", re.I)


@dataclasses.dataclass(frozen=True)
class _TableFile:
    name: str
    path: str
    split: str | None
    names: tuple[str, ...]
    header: bool
    native: dict[str, Feature]
    seen: dict[str, int]
    blocks: list[TextBlock] | list[typed.TypedBlock]
    understood: str


@dataclasses.dataclass(frozen=True)
class _TaskSpec:
    block: TextBlock | typed.TypedBlock
    where: str
    split: str | None
    labelled: bool
    plan: bytes  # a ColumnPlan as JSON, which a wide table's tasks pass on far faster than the object


@dataclasses.dataclass(frozen=True)
class ObservedColumns:
    plan: bytes
    seen: dict[str, int]  # in the columns that held more than the plan knew
    file: str
    decimal_mark: str | None


class TableSource(RowSource):
    kind = "table"
    Observed = ObservedColumns

    def __init__(self, options: Table, build: Build, held: bool) -> None:
        super().__init__(build, held)
        self.options = options

    def find(self, work: str) -> list[InputFile]:
        return inputs.find_files(self.options.input, _SUFFIX)

    def scan(self, given: InputFile, work: str) -> tuple[list[_TableFile], Notes]:
        notes = Notes()
        if not given.is_data:
            notes.skipped["files that are not tables"] += 1
            return [], notes
        if _OTHER_FORMAT.search(given.file.name):
            raise DataError(f"{given.file.name} is not CSV or Parquet: save it as one of those")
        found = [files.inflated(given.file, work)]
        if archives.is_archive(found[0]):
            entries = archives.members(found[0], work, notes)
            is_data = inputs.data_among(entries["name"].to_pylist(), _SUFFIX)
            found = [
                archives.as_file(entries.slice(i, 1), work) for i, wanted in enumerate(is_data) if wanted
            ]
            found = [files.inflated(file, work) for file in found]
            if len(found) < len(entries):
                notes.skipped["files that are not tables"] += len(entries) - len(found)
        return [self._scan(file, given, notes, work) for file in found], notes

    def _scan(self, file: File, given: InputFile, notes: Notes, work: str) -> _TableFile:
        name = re.sub(PACKED, "", file.name, flags=re.I)
        path = given.file.path if file.name == given.file.name else f"{given.file.path}/{file.name}"
        start = file.read(0, 6)
        # A CSV's first column may be called PAR1.
        if start == typed.ARROW or (
            start.startswith(typed.PARQUET) and start[4:5] < b"\x20" and start[4:5] != b"\t"
        ):
            names, native, seen, parts = typed.scan_typed(file, work)
            return _TableFile(name, path, given.split, names, True, native, seen, parts, "typed columns")
        dialect, seen, blocks = scan_text(file, self.options, work)
        if dialect.titles:
            notes.skipped["lines above the table"] += dialect.titles
        return _TableFile(
            name, path, given.split, dialect.names, dialect.header, {}, seen, blocks, str(dialect)
        )

    def arrange(self, scans: list[tuple[list[_TableFile], Notes]], work: str) -> Iterator[Task | Listing]:
        notes, every = Notes(), [scan for found, _ in scans for scan in found]
        for _, more in scans:
            notes.add(more)
        tables = [scan for scan in every if scan.blocks]
        if not tables:
            raise DataError(f"{some([scan.name for scan in every]) or 'the input'} holds no rows of data")
        if len(tables) < len(every):
            notes.skipped["files with no rows"] += len(every) - len(tables)
        names = inputs.distinct_names([scan.name for scan in tables], [scan.path for scan in tables])
        splits = splits_of_files(names, [scan.split for scan in tables])
        tables = [
            dataclasses.replace(scan, name=(scan.split or "") if self.held else name, split=split)
            for scan, name, split in zip(tables, names, splits, strict=True)
        ]
        plan = self._plan(tables)
        understood = [f"{scan.name or 'table'}: {scan.understood}" for scan in tables[:20]]
        yield Listing(notes, understood=(*understood, *summary(plan.schema(plan.seen))))
        encoded = msgspec.json.encode(plan)
        for scan in tables:
            series = None if plan.name else f"{scan.name}:" if scan.name else ""
            labelled = plan.label in scan.names
            for block in scan.blocks:
                yield Task(_TaskSpec(block, scan.name, scan.split, labelled, encoded), block.size, series)

    def _plan(self, tables: list[_TableFile]) -> ColumnPlan:
        # The order of the columns must not depend on the order of the files.
        ranked = sorted(tables, key=lambda scan: (-len(scan.names), scan.split != "train", scan.name))
        lead, seen, native = ranked[0], dict[str, int](), dict[str, Feature]()
        for scan in ranked:
            if scan.header != lead.header:
                headed, bare = (scan, lead) if scan.header else (lead, scan)
                raise DataError(
                    f"{headed.name} seems to have a header and {bare.name} none: if both or neither has, "
                    "pass --header or --no-header"
                )
            native = scan.native | native
            for name in scan.names:
                seen[name] = seen.get(name, 0) | scan.seen.get(name, 0)
        plan = choose(list(seen), lead.header, self.options, self.group_column, native, seen)
        check_present({scan.name: (scan.split, scan.names) for scan in ranked}, plan.needed, plan.label)
        for scan in tables:
            for name, feature in plan.native.items():
                if feature.dtype == typed.UNSUPPORTED:
                    raise DataError(
                        f'column "{name}" is a map, a nested list or the like: flatten it, or --drop it'
                    )
                if name in scan.names and scan.native.get(name) != feature:
                    raise DataError(
                        f'column "{name}" has another type in {scan.name} than in the other files'
                    )
        return plan

    def inspect(self, task: Task, schema: RecordSchema | None) -> Batch:
        work: _TaskSpec = task.spec
        plan = msgspec.json.decode(work.plan, type=ColumnPlan)
        rows = work.block.rows(work.where, [n for n in plan.needed if work.labelled or n != plan.label])
        converter = Converter(rows, plan, work.labelled)
        schema = schema or plan.schema(converter.seen)
        row_data = converter.row_data(schema)
        more = {name: seen for name, seen in converter.seen.items() if seen != plan.seen[name]}
        observed = ObservedColumns(work.plan, more, work.where, converter.mark)

        notes = Notes([Reject(place, f"{place}: {why}", work.split) for place, why in rows.misfits])
        notes.skipped.update({kind: count for kind, count in rows.skipped.items() if count})
        for name, count in converter.numbers_as_text.items():
            notes.repairs[f'numbers kept as text, since "{name}" holds other values too (see --types)'] = (
                count
            )
        labels = row_data[schema.label_column] if work.labelled and schema.label_column else None
        classes = class_names(labels) if labels is not None and has_classes(schema) else None
        found = Rows(
            work.where,
            work.split,
            rows.rows,
            rows.place,
            row_data,
            classes,
            rows.column(plan.name) if plan.name else None,
            rows.column(plan.group) if plan.group else None,
            None if labels is None else mask((labels if classes is None else classes).is_null()),
            converter.faults,
        )
        return self.batch(found, schema, observed, notes, rows.total)

    def merge_schemas(self, observed: list[ObservedColumns]) -> RecordSchema:
        plan = msgspec.json.decode(observed[0].plan, type=ColumnPlan)
        seen, marks = dict(plan.seen), dict[str, str]()
        for batch in observed:
            for name, more in batch.seen.items():
                seen[name] |= more
            if batch.decimal_mark and marks.setdefault(batch.file, batch.decimal_mark) != batch.decimal_mark:
                raise DataError(
                    f"{batch.file} has numbers with a decimal point, and others with a decimal comma: pass "
                    "--decimal , or --decimal . to say which is meant, or give such a column --types NAME=text"
                )
        return plan.schema(seen)


def open_source(options: Table, build: Build, work: str) -> TableSource:
    options, held = options.in_files(typed.save_held, work)
    return TableSource(options, build, held)
