"""What tables and arrays share: labels, names, groups and hashes of rows, their encoding and statistics."""

import dataclasses
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.notes import Notes, Reject
from evenshard.errors import DataError
from evenshard.format.record_schema import LABEL_KEY, NAME_KEY, Feature, RecordSchema
from evenshard.format.rope import FILE_RANGE, FileRange, Rope
from evenshard.sources.model import Batch
from evenshard.sources.options import Build
from evenshard.sources.tables import numbers
from evenshard.sources.tables.encoding import content_hashes, examples, mixed_hashes, value_hashes
from evenshard.stats import column_stats


def schema_with(
    features: list[Feature], label: str | None, classes: bool, several: bool = False, apart: bool = False
) -> RecordSchema:
    """Adds the keys that evenshard writes itself. `apart` keeps class numbers out of the label's column."""
    added, target = [Feature(NAME_KEY, "string", "bytes")], label
    own = next((feature for feature in features if feature.name == label), None)
    if (
        classes
        and own
        and (apart or own.storage != "int64" or own.dtype == "bool" or own.shape not in ((), (None,)))
    ):
        shape = (None,) if several else ()
        added, target = [Feature(LABEL_KEY, "int64", "int64", shape), *added], LABEL_KEY
    integers = classes and own is not None and own.dtype not in ("string", "bytes")
    return RecordSchema((*features, *added), target, label, integers)


def nulls(feature: Feature, rows: int) -> pa.Array:
    """The label column of a split that has none."""
    kind = {"int64": pa.int64(), "float": pa.float32()}.get(feature.storage, pa.large_binary())
    return pa.nulls(rows, pa.list_(kind) if feature.shape and feature.storage != "raw" else kind)


def has_classes(schema: RecordSchema) -> bool:
    return schema.integer_labels or schema.label == LABEL_KEY


def class_names(values: pa.Array, keep_na: bool = False) -> pa.Array:
    """Each label as text, and null where it is missing. A list gives several classes."""
    if pa.types.is_nested(values.type):
        items, lengths = columns.unlist(values)
        names = class_names(items, keep_na)
        present = columns.offsets_of(numbers.mask(names.is_valid()))[columns.offsets_of(lengths)]
        return pa.ListArray.from_arrays(present, names.drop_null(), mask=pa.array(np.diff(present) == 0))
    if pa.types.is_integer(values.type):
        return values.cast(pa.string())
    coded = values.dictionary_encode()
    texts = [
        unicodedata.normalize("NFC", text).strip() for text in coded.dictionary.cast(pa.string()).to_pylist()
    ]
    no_label = ("",) if keep_na and not pa.types.is_floating(values.type) else numbers.NO_LABEL
    return pa.array([None if text in no_label else text for text in texts], pa.string()).take(coded.indices)


@dataclasses.dataclass
class Rows:
    """One task's rows, before those that cannot be used are taken out."""

    where: str  # the file's name
    split: str | None
    numbers: np.ndarray  # of the rows in `row_data`, within the task
    place: Callable[[int], str]  # where a row of `row_data` is in its file
    row_data: dict[str, pa.Array]
    classes: pa.Array | None  # from `class_names`
    names: pa.Array | None
    groups: pa.Array | None
    unlabelled: np.ndarray | None  # a mask; None where no label is asked for
    faults: dict[int, str] = dataclasses.field(default_factory=dict)  # by place in `row_data`


class RowSource:
    def __init__(self, build: Build, held: bool) -> None:
        self.held, self.resplit, self.keep_na = held, build.resplit, build.keep_na
        self.group_pattern, self.group_column = build.group_pattern, build.group_column

    def batch(self, rows: Rows, schema: RecordSchema, observed: Any, notes: Notes, total: int) -> Batch:
        kept = self._usable(rows, schema, notes)
        tables = [pa.table(self._refs(rows, schema)), pa.table(rows.row_data)]
        if not kept.all():
            tables = [table.filter(kept) for table in tables]
        return Batch(tables[0], tables[1], schema, observed, notes, total)

    def _usable(self, rows: Rows, schema: RecordSchema, notes: Notes) -> np.ndarray:
        """A mask. The other rows are noted as rejects."""
        kept, place = np.ones(len(rows.numbers), bool), rows.place
        problems: list[tuple[Iterable[int], Any, Any]] = [(rows.faults, rows.faults.get, "rejected")]
        if rows.names is not None:
            nameless = np.flatnonzero(numbers.is_missing(rows.names, ("",))).tolist()
            problems.append((nameless, lambda _: "no value in --name-column", "rejected"))
        if rows.unlabelled is not None:
            problems.append((np.flatnonzero(rows.unlabelled).tolist(), lambda _: "no label", "unlabelled"))
        elif schema.label_column and self.resplit:  # a test set with no labels would be mixed into train
            problems.append((range(len(kept)), lambda _: "no label", "unlabelled"))
        for places, reason, kind in problems:
            for i in filter(kept.__getitem__, places):
                kept[i] = False
                name = rows.names is not None and rows.names[i].as_py()
                notes.rejects.append(Reject(name or place(i), f"{place(i)}: {reason(i)}", rows.split, kind))
        return kept

    def _refs(self, rows: Rows, schema: RecordSchema) -> dict[str, Any]:
        count = len(rows.numbers)
        hashes = {key: value_hashes(c) for key, c in rows.row_data.items() if key != schema.label_column}
        refs: dict[str, Any] = {
            "row": rows.numbers.astype(np.int64),
            "hash": mixed_hashes(hashes.values(), count),
        }
        if (content := content_hashes(rows.row_data, hashes, schema.features, count)).any():
            refs["content"] = content
        if rows.split is not None:
            refs["split"] = pa.repeat(rows.split, count)
        if rows.classes is not None:
            several = pa.types.is_nested(rows.classes.type)
            refs["classes"] = (
                rows.classes if several else columns.lists(rows.classes, np.ones(count, np.int64))
            )
        if rows.names is not None:
            refs["name"] = rows.names.cast(pa.large_string())
        if (groups := self._groups(rows)) is not None:
            refs["group"] = groups
        return refs

    def _groups(self, rows: Rows) -> pa.Array | None:
        if rows.groups is not None:
            return pc.if_else(numbers.is_missing(rows.groups, ("",)), None, rows.groups).cast(pa.string())
        if not self.group_pattern:
            return None
        if rows.names is not None:
            return pa.array(map(self._group_of, rows.names.to_pylist()), pa.string())
        return pa.repeat(
            pa.scalar(self._group_of(rows.where or "(in memory)"), pa.string()), len(rows.numbers)
        )

    def _group_of(self, name: str | None) -> str | None:
        assert self.group_pattern
        group = self.group_pattern.value(name) if name else None
        if name and group is None:
            raise DataError(
                f"--group-by: {name} does not fit '{self.group_pattern.text}'. A pattern is matched against "
                "--name-column, or else the file's name"
            )
        return group

    def encode(self, refs: pa.Table, row_data: pa.Table | None, schema: RecordSchema) -> Rope:
        return examples(completed(refs, row_data, schema), schema.features)

    def measure(
        self, refs: pa.Table, row_data: pa.Table | None, schema: RecordSchema, sampled: Any
    ) -> dict[str, Any]:
        features = [feature for feature in schema.features if feature.name not in (NAME_KEY, LABEL_KEY)]
        table = {key: at_hand(column) for key, column in completed(refs, row_data, schema).items()}
        return column_stats.measure_columns(pa.table(table), features, sampled)

    def describe(
        self, measured: dict[str, Any], schema: RecordSchema
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        described, missing = column_stats.describe_columns(measured, schema.features)
        if schema.label == LABEL_KEY and schema.label_column in missing:
            missing.append(LABEL_KEY)
        return {"columns": described}, {"missing": missing}


def at_hand(column: columns.Column) -> columns.Column:
    """The values of a column, which may have been left in its file."""
    return FileRange.of(column).fetch_run() if column.type == FILE_RANGE else column


def completed(refs: pa.Table, row_data: pa.Table | None, schema: RecordSchema) -> dict[str, columns.Column]:
    """The row data, with the names, and the classes as the build has renamed and numbered them."""
    assert row_data is not None
    table = dict(zip(row_data.column_names, row_data.columns, strict=True)) | {NAME_KEY: refs["name"]}
    for feature in schema.features if has_classes(schema) else ():
        is_name = feature.name == schema.label_column and feature.dtype in ("string", "bytes")
        if is_name or feature.name == schema.label:
            kind = pa.string() if is_name else pa.int64()
            key = "classes" if is_name else "numbers"
            found = (
                columns.whole(refs[key]) if key in refs.column_names else pa.nulls(len(refs), pa.list_(kind))
            )
            items, lengths = columns.unlist(found)
            if feature.shape == (None,):
                table[feature.name] = found
            elif lengths.all():
                table[feature.name] = items
            else:
                table[feature.name] = items.take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0))
    return table
