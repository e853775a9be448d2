"""Arrays as a Source."""

import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from evenshard.common.formatting import some
from evenshard.common.notes import Notes
from evenshard.common.split_names import splits_of_files
from evenshard.errors import DataError, UsageError
from evenshard.format.record_schema import Feature, RecordSchema
from evenshard.sources.arrays import features
from evenshard.sources.arrays.features import NOT_BINARY, NOT_ONE_HOT, NOT_WHOLE
from evenshard.sources.arrays.npy import Array, arrays_in, save_held
from evenshard.sources.arrays.options import Arrays
from evenshard.sources.model import Batch, Listing, Task
from evenshard.sources.options import Build
from evenshard.sources.tables import inputs, selection
from evenshard.sources.tables.inputs import PACKED, Piece
from evenshard.sources.tables.row_source import (
    Rows,
    RowSource,
    class_names,
    has_classes,
    nulls,
    schema_with,
    summary,
)
from evenshard.sources.tables.selection import select_one
from evenshard.storage import files

BLOCK_BYTES = 8 << 20
BLOCK_ROWS = 1 << 17
_SUFFIX = re.compile(rf"\.np[yz]{PACKED}", re.I)
_LONE = "x"  # an array that has no name but its split's


@dataclasses.dataclass(frozen=True)
class _Part:
    """Arrays whose rows belong together."""

    name: str
    path: str
    split: str | None
    arrays: dict[str, Array]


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

    def find(self, work: str) -> list[Piece]:
        return inputs.find_pieces(self.options.input, _SUFFIX)

    def scan(self, piece: Piece, work: str) -> tuple[Piece, list[Array]]:
        if not piece.is_data:
            return piece, []
        file = dataclasses.replace(piece.file, name=re.sub(PACKED, "", piece.file.name, flags=re.I))
        found = [array.in_row_order(work) for array in arrays_in(files.inflated(file, work), work)]
        return dataclasses.replace(piece, file=file), found

    def arrange(self, scans: list[tuple[Piece, list[Array]]], work: str) -> Iterator[Task | Listing]:
        notes = Notes()
        if others := sum(not piece.is_data for piece, _ in scans):
            notes.skipped["files that are not arrays"] = others
        if single := sum(not array.shape for _, arrays in scans for array in arrays):
            notes.skipped["arrays of one value, with no rows"] = single
        parts = self._parts([(piece, array) for piece, arrays in scans for array in arrays if array.shape])
        plan = self._plan(parts, {array.name for _, arrays in scans for array in arrays})
        wanted = {*(feature.name for feature in plan.features), plan.name, plan.group}
        tasks, records = [], dict[str, int]()
        for part in parts:
            part = dataclasses.replace(part, arrays={k: v for k, v in part.arrays.items() if k in wanted})
            rows = _length(part)
            step = min(BLOCK_ROWS, 1 + BLOCK_BYTES // max(1, sum(a.row_bytes for a in part.arrays.values())))
            tasks += [(part, start, min(rows, start + step)) for start in range(0, rows, step)]
            records[part.split or ""] = records.get(part.split or "", 0) + rows
        if not tasks:
            raise DataError(f"the arrays have no rows: {some(list(parts[0].arrays))}")
        for part, start, stop in tasks:
            if plan.label is not None and plan.label in part.arrays:
                plan = dataclasses.replace(
                    plan, seen=features.survey(part.arrays[plan.label].rows(start, stop))
                )
                break
        yield Listing(notes, understood=tuple(summary(self._record_schema(plan, plan.seen))), records=records)
        for part, start, stop in tasks:
            cost = (stop - start) * sum(array.row_bytes for array in part.arrays.values())
            series = None if plan.name else f"{part.name}:" if part.name else ""
            yield Task((part, start, stop, plan), cost, series)

    def _parts(self, found: list[tuple[Piece, Array]]) -> list[_Part]:
        if not found:
            raise DataError("the input holds no array with rows")
        by_name = splits_of_files([array.name for _, array in found])
        paths = [piece.file.name for piece, _ in found]
        if None in by_name and len({array.shape[0] for _, array in found}) == 1:
            by_name = [None] * len(found)  # x beside train_mask and test_mask
            if len({array.name for _, array in found}) == len(found):
                paths = [re.sub(r"(?i)[^/]*\.npy$", "", path) for path in paths]
        by_file = splits_of_files(paths, [piece.split for piece, _ in found])
        folders, splits_in = defaultdict(list), defaultdict(set)
        for (piece, array), named, filed in zip(found, by_name, by_file, strict=True):
            split = piece.split or named or filed
            if any(by_name) and array.name in (self.options.drop or ()):
                continue
            if any(by_name) and not split:
                raise DataError(f'array "{array.name}" belongs to no split, unlike the others: --drop it')
            splits_in[piece.file.path].add(split)
            word, rest = inputs.split_word(array.name)
            name = (rest or _LONE) if word and (named or word == split) else array.name
            folders[split, piece.file.path.rpartition("/")[0]].append((piece.file, name, array))
        parts = []
        for (split, _), members in folders.items():
            # Files that hold the same arrays follow one another; files of different arrays lie side by side.
            groups = defaultdict(list)
            apart = len({name for _, name, _ in members}) < len(members)
            for member in members:
                groups[member[0].path if apart else ""].append(member)
            for group in groups.values():
                file = min((file for file, _, _ in group), key=lambda file: file.name)
                arrays = {name: array for _, name, array in group}
                if len(arrays) < len(group):
                    raise DataError(f"{file.name} has two arrays of one name in one split: rename one")
                shared = len(splits_in[file.path]) > 1
                parts.append(_Part(f"{file.name}/{split}" if shared else file.name, file.path, split, arrays))
        if len({name for part in parts for name in part.arrays}) > 1 and all(
            len(p.arrays) == 1 for p in parts
        ):
            parts = [dataclasses.replace(p, arrays={_LONE: a}) for p in parts for a in p.arrays.values()]
        names = inputs.distinct_names([part.name for part in parts], [part.path for part in parts])
        return [
            dataclasses.replace(part, name=(part.split or "") if self.held else name)
            for part, name in zip(parts, names, strict=True)
        ]

    def _plan(self, parts: list[_Part], every: set[str]) -> _ArrayPlan:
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
        for part in parts:
            for key in wanted.keys() & part.arrays.keys():
                if (own := features.feature(key, *part.arrays[key].item)) != wanted[key]:
                    raise DataError(
                        f'array "{key}" has rows of {own.dtype} {own.shape} in {part.name}, and of '
                        f"{wanted[key].dtype} {wanted[key].shape} in {ranked[0].name}: make them alike"
                    )
        return _ArrayPlan(tuple(wanted[key] for key in stored), label, name, group)

    def _record_schema(self, plan: _ArrayPlan, seen: int) -> RecordSchema:
        label = next((feature for feature in plan.features if feature.name == plan.label), None)
        if label is None:
            return schema_with(list(plan.features), None, False)
        text, single, regression = (
            label.storage == "bytes",
            label.shape in ((), (1,)),
            self.options.regression,
        )
        possible = (single and "complex" not in label.dtype) or not seen & NOT_BINARY
        if (text and (regression or not single)) or (regression is False and not possible):
            raise UsageError(
                f'the label "{label.name}" has rows of {label.dtype} {label.shape}, which cannot be '
                + (
                    "a number to predict"
                    if regression
                    else "classes: give one value, or zeros and ones, a row"
                )
            )
        classes = text or regression is False or (regression is None and possible and not seen & NOT_WHOLE)
        several = not single and bool(seen & NOT_ONE_HOT)
        # New class numbers may not fit the array's type.
        apart = self.renumbered and label.dtype != "int64"
        return schema_with(list(plan.features), label.name, classes, several, apart)

    def inspect(self, task: Task, schema: RecordSchema | None) -> Batch:
        part, start, stop, plan = task.spec
        values = {name: array.rows(start, stop) for name, array in part.arrays.items()}
        labels = values.get(plan.label)
        seen = plan.seen | (0 if labels is None else features.survey(labels))
        schema = schema or self._record_schema(plan, seen)
        classes, unlabelled = None, None
        if labels is not None and has_classes(schema):
            classes = features.classes(labels)
            single = math.prod(labels.shape[1:]) == 1
            classes = class_names(classes) if single else classes.cast(features.CLASS_LISTS)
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
        return self.batch(rows, schema, dataclasses.replace(plan, seen=seen), Notes(), stop - start)

    def merge_schemas(self, observed: list[_ArrayPlan]) -> RecordSchema:
        return self._record_schema(observed[0], int(np.bitwise_or.reduce([plan.seen for plan in observed])))


def _length(part: _Part) -> int:
    (first, lead), *others = part.arrays.items()
    where = f"{part.name}: " if part.name else ""
    for name, array in others:
        if array.shape[0] != lead.shape[0]:
            raise DataError(
                f'{where}array "{first}" has {lead.shape[0]:,} rows and "{name}" has '
                f"{array.shape[0]:,}: each record needs a row of each. Leave one out with --drop"
            )
    return lead.shape[0]


def open_source(options: Arrays, build: Build, work: str) -> ArraySource:
    options, held = options.in_files(save_held, work)
    return ArraySource(options, build, held)
