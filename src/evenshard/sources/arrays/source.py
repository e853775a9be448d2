"""Arrays as a Source."""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from evenshard.common.formatting import some
from evenshard.common.notes import Notes
from evenshard.errors import DataError, UsageError
from evenshard.format.record_schema import Feature, RecordSchema
from evenshard.format.tfrecord import MAX_RECORD
from evenshard.sources.arrays import features
from evenshard.sources.arrays.alignment import Aligned, align
from evenshard.sources.arrays.features import NOT_BINARY, NOT_ONE_HOT, NOT_WHOLE
from evenshard.sources.arrays.npy import Array, arrays_in, bytes_per_row, read_rows, save_held
from evenshard.sources.arrays.options import Arrays
from evenshard.sources.model import Batch, Listing, Task
from evenshard.sources.options import Build
from evenshard.sources.tables import inputs, selection
from evenshard.sources.tables.inputs import PACKED, InputFile
from evenshard.sources.tables.label_kind import holds_classes, label_guesses
from evenshard.sources.tables.row_source import (
    Rows,
    RowSource,
    class_names,
    has_classes,
    nulls,
    schema_with,
)
from evenshard.sources.tables.selection import select_one
from evenshard.storage import files

BLOCK_BYTES = 8 << 20
BLOCK_ROWS = 1 << 17
_SUFFIX = re.compile(rf"\.np[yz]{PACKED}", re.I)


@dataclasses.dataclass(frozen=True)
class _ArrayPlan:
    features: tuple[Feature, ...]
    label: str | None
    name: str | None
    group: str | None
    seen: int = 0  # in the label's first rows


class ArraySource(RowSource):
    kind = "arrays"
    Observed = _ArrayPlan

    def __init__(self, options: Arrays, build: Build, held: bool) -> None:
        super().__init__(build, held)
        self.renumbered = bool(build.label_map or build.classes)
        self.options = options

    def find(self, work: str) -> list[InputFile]:
        return inputs.find_files(self.options.input, _SUFFIX)

    def scan(self, given: InputFile, work: str) -> tuple[InputFile, list[Array]]:
        if not given.is_data:
            return given, []
        file = dataclasses.replace(given.file, name=re.sub(PACKED, "", given.file.name, flags=re.I))
        found = list(arrays_in(files.inflated(file, work), work))
        return dataclasses.replace(given, file=file), found

    def arrange(self, scans: list[tuple[InputFile, list[Array]]], work: str) -> Iterator[Task | Listing]:
        arrays = [(given, array) for given, own in scans for array in own]
        with_rows = [(given, array) for given, array in arrays if array.shape]
        parts, guesses = align(with_rows, self.options.drop or (), self.held, self.resplit)
        others = [given.file.name for given, _ in scans if not given.is_data]
        skipped = {
            "files that are not arrays": len(others),
            "arrays of one value, with no rows": len(arrays) - len(with_rows),
        }
        notes = Notes(skipped=+Counter(skipped), guesses=guesses + inputs.passed_over(others))
        plan = self._plan(parts, {array.name for _, array in arrays})
        wanted = {*(feature.name for feature in plan.features), plan.name, plan.group}
        parts = [
            dataclasses.replace(part, arrays={k: v for k, v in part.arrays.items() if k in wanted})
            for part in parts
        ]
        blocks = [(part, *rows) for part in parts for rows in _row_ranges(part)]
        if not blocks:
            raise DataError(f"the arrays have no rows: {some(list(parts[0].arrays))}")
        plan = _with_first_labels(plan, blocks)
        self._record_schema(plan, plan.seen)  # a label that cannot be used fails now
        records = Counter[str]()
        for part in parts:
            records[part.split or ""] += part.rows()
        yield Listing(notes, records=dict(records))
        for part, start, stop in blocks:
            series = None if plan.name else f"{part.name}:" if part.name else ""
            yield Task(
                (part, start, stop, plan), (stop - start) * bytes_per_row(part.arrays.values()), series
            )

    def _plan(self, parts: list[Aligned], every: set[str]) -> _ArrayPlan:
        ranked = sorted(parts, key=lambda part: (-len(part.arrays), part.split != "train", part.name))
        arrays = {name: array for part in reversed(ranked) for name, array in part.arrays.items()}
        names = list(dict.fromkeys(name for part in ranked for name in part.arrays))
        options = self.options
        label = select_one("--label", options.label, names)
        name = select_one("--name-column", options.name_column, names)
        group = select_one("--group-by", self.group_column, names)
        drop = [key for key in options.drop or () if key in names or key not in every]
        stored = selection.kept(names, options.columns, drop, label, name)
        wanted = {key: features.feature(key, *arrays[key].item) for key in (*stored, name, group) if key}
        for key in filter(None, (name, group)):
            if math.prod(arrays[key].item[1]) != 1:
                raise UsageError(
                    f'array "{key}" has shape {arrays[key].shape}: names and groups need one value a row'
                )
        selection.check_present(
            {part.name: (part.split, part.arrays) for part in ranked}, list(wanted), label
        )
        _check_alike(parts, wanted, ranked[0].name)
        return _ArrayPlan(tuple(wanted[key] for key in stored), label, name, group)

    def _record_schema(self, plan: _ArrayPlan, seen: int) -> RecordSchema:
        label = next((feature for feature in plan.features if feature.name == plan.label), None)
        if label is None:
            return schema_with(list(plan.features), None, False)
        text, single = label.storage == "bytes", label.shape in ((), (1,))
        one_value = single and "complex" not in label.dtype
        countable = one_value or not (text or seen & NOT_BINARY)
        quantities = not text and (not countable or bool(seen & NOT_WHOLE))
        classes = holds_classes(label.name, self.options.regression, words=text, quantities=quantities)
        if (classes and not countable) or (text and not classes):
            wanted = "classes: give one value, or zeros and ones, a row" if classes else "a number to predict"
            raise UsageError(
                f'the label "{label.name}" has rows of {label.dtype} {label.shape}, which cannot be {wanted}'
            )
        several = not single and bool(seen & NOT_ONE_HOT)
        # New class numbers may not fit the array's type.
        apart = self.renumbered and label.dtype != "int64"
        return schema_with(list(plan.features), label.name, classes, several, apart)

    def inspect(self, task: Task, schema: RecordSchema | None) -> Batch:
        part, start, stop, plan = task.spec
        values = read_rows(part.arrays, start, stop)
        labels = values.get(plan.label)
        seen = plan.seen | (0 if labels is None else features.survey(labels))
        schema = schema or self._record_schema(plan, seen)
        classes, unlabelled = None, None
        if labels is not None and has_classes(schema):
            classes = features.classes(labels)
            single = math.prod(labels.shape[1:]) == 1
            classes = class_names(classes, self.keep_na) if single else classes.cast(features.CLASS_LISTS)
            unlabelled = classes.is_null().to_numpy(zero_copy_only=False)
        elif labels is not None:
            unlabelled = np.isnan(labels).reshape(len(labels), -1).all(axis=1)

        def column(feature: Feature) -> pa.Array:
            if feature.name not in values:
                return nulls(feature, stop - start)
            own = values[feature.name]
            stored = feature.storage == "raw" and part.arrays[feature.name].left_in_file(start, own)
            return stored.column() if stored else features.column(own, feature)

        rows = Rows(
            part.name,
            part.split,
            np.arange(stop - start),
            lambda row: f"{part.name} row {start + row}".lstrip(),
            {feature.name: column(feature) for feature in plan.features},
            classes,
            features.texts(values[plan.name]) if plan.name else None,
            features.texts(values[plan.group]) if plan.group else None,
            unlabelled,
        )
        notes = Notes(guesses=label_guesses(schema, has_classes(schema), self.options.regression))
        return self.batch(rows, schema, dataclasses.replace(plan, seen=seen), notes, stop - start)

    def merge_schemas(self, observed: list[_ArrayPlan]) -> RecordSchema:
        return self._record_schema(observed[0], int(np.bitwise_or.reduce([plan.seen for plan in observed])))


def _row_ranges(part: Aligned) -> list[tuple[int, int]]:
    for name, array in part.arrays.items():
        dtype, shape = array.item
        if (size := dtype.itemsize * math.prod(shape)) > MAX_RECORD:
            raise DataError(
                f'a row of array "{name}" takes {size:,} bytes, and a record holds 2 GB: '
                f"is the first axis of {array.shape} the one that counts records?"
            )
    rows, step = part.rows(), min(BLOCK_ROWS, 1 + BLOCK_BYTES // max(1, bytes_per_row(part.arrays.values())))
    return [(start, min(rows, start + step)) for start in range(0, rows, step)]


def _with_first_labels(plan: _ArrayPlan, blocks: list[tuple[Aligned, int, int]]) -> _ArrayPlan:
    """So that most blocks agree on the schema at once."""
    for part, start, stop in blocks:
        if plan.label is not None and plan.label in part.arrays:
            return dataclasses.replace(plan, seen=features.survey(part.arrays[plan.label].rows(start, stop)))
    return plan


def _check_alike(parts: list[Aligned], wanted: dict[str, Feature], lead: str) -> None:
    for part in parts:
        for key in wanted.keys() & part.arrays.keys():
            if (own := features.feature(key, *part.arrays[key].item)) != wanted[key]:
                raise DataError(
                    f'array "{key}" has rows of {own.dtype} {own.shape} in {part.name}, and of '
                    f"{wanted[key].dtype} {wanted[key].shape} in {lead}: make them alike"
                )


def open_source(options: Arrays, build: Build, work: str) -> ArraySource:
    options, held = options.in_files(save_held, work)
    return ArraySource(options, build, held)
