"""What is done with each column of a table, and the schema that follows from what was seen in them."""

import dataclasses
import re
from collections.abc import Sequence

from evenshard.errors import DataError, UsageError
from evenshard.format.record_schema import Feature, RecordSchema
from evenshard.sources.tables import selection
from evenshard.sources.tables.float_precision import FloatRange
from evenshard.sources.tables.label_kind import holds_classes
from evenshard.sources.tables.numbers import (
    FRACTION,
    GAP,
    HUGE,
    LONG,
    MONTH,
    TEXT,
    dtype_of,
    feature_of,
    is_text,
)
from evenshard.sources.tables.options import Table
from evenshard.sources.tables.row_source import schema_with
from evenshard.sources.tables.selection import select, select_one

PACKED_NAME, LABEL_NAME = "features", "label"  # where there is no header


@dataclasses.dataclass(frozen=True)
class Seen:
    """What some rows show of one column."""

    flags: int = 0  # as in `numbers`
    floats: FloatRange = dataclasses.field(default_factory=FloatRange)

    def __add__(self, other: "Seen") -> "Seen":
        return Seen(self.flags | other.flags, self.floats + other.floats)


@dataclasses.dataclass(frozen=True)
class Columns:
    """What scanning found in one file, or in all."""

    seen: dict[str, Seen]  # in the first rows; every column, in order
    header: bool
    native: dict[str, Feature]  # columns of typed files that are neither single numbers nor text
    wordy: set[str]  # plainly text in the first rows, and not numbers with a few other values
    from_folders: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class ColumnPlan:
    stored: tuple[str, ...]
    header: bool
    label: str | None
    name: str | None
    group: str | None
    regression: bool | None
    declared: dict[str, str]  # by --types
    packs: dict[str, tuple[str, ...]] | None  # None: all columns, if there is no header and all are numeric
    native: dict[str, Feature]
    seen: dict[str, Seen]  # at the start of the files: a floor, so that most blocks agree at once
    wordy: tuple[str, ...]
    from_folders: tuple[str, ...]
    keep_na: bool

    @property
    def needed(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (*self.stored, self.name, self.group))))

    def key(self, column: str) -> str:
        return LABEL_NAME if column == self.label and not self.header else column

    def schema(self, seen: dict[str, Seen]) -> RecordSchema:
        features = {name: self._feature(name, seen[name]) for name in self.stored}
        if self.label is None:
            return schema_with(self._packed(features, seen), None, False)
        label, classes = self._label(features[self.label], seen[self.label])
        stored = self._packed(features | {self.label: label}, seen)
        schema = schema_with(stored, label.name, classes, several=bool(label.shape))
        # Fractions as classes are stored as text, but are numbers all the same: 0.5 and 0.50 are one.
        if classes and features[self.label].dtype.startswith("float") and seen[self.label].flags & FRACTION:
            return dataclasses.replace(schema, integer_labels=True)
        return schema

    def _feature(self, name: str, seen: Seen) -> Feature:
        native = self.native.get(name)
        if native and not native.dtype.startswith("float"):
            return native
        dtype = self.declared.get(name) or dtype_of(seen.flags, seen.floats)
        return feature_of(self.key(name), dtype, native.shape if native else ())

    def _label(self, feature: Feature, seen: Seen) -> tuple[Feature, bool]:
        """The label's feature, and whether it holds classes."""
        assert self.label is not None
        floats = feature.dtype.startswith("float")
        words = self.declared.get(self.label) != "string" and is_text(seen.flags)
        fractions = bool(seen.flags & FRACTION) and (words or floats)
        if not holds_classes(feature.name, self.regression, words=words, quantities=fractions):
            numeric = dtype_of(seen.flags & ~(TEXT | MONTH | HUGE), seen.floats)
            return feature_of(
                feature.name, numeric if feature.dtype == "string" else feature.dtype, feature.shape
            ), False
        whole = feature.dtype == "int64" or (floats and not seen.flags & (FRACTION | HUGE))
        return feature_of(feature.name, "int64" if whole else "string", (None,) * len(feature.shape)), True

    def _packed(self, features: dict[str, Feature], seen: dict[str, Seen]) -> list[Feature]:
        """With a vector in place of the columns of each pack."""
        packs = self.packs
        if packs is None:
            rest = tuple(name for name in self.stored if name != self.label and name not in self.from_folders)
            packable = not self.header and rest and not _obstacle([features[n] for n in rest], seen)
            packs = {PACKED_NAME: rest} if packable else {}
        for key, names in packs.items():
            parts = [features[name] for name in names]
            if obstacle := _obstacle(parts, seen):
                raise DataError(f"--pack {key}: {obstacle}: leave it out, or give its type with --types")
            for name in names[1:]:
                del features[name]
            vector = feature_of(key, _packed_dtype(parts, seen), (len(names),))
            features[names[0]] = dataclasses.replace(vector, columns=names)
        return list(features.values())


def _obstacle(parts: list[Feature], seen: dict[str, Seen]) -> str | None:
    for part in parts:
        if part.shape or part.dtype not in ("int64", "float32", "float64"):
            return f'column "{part.name}" is not all numbers'
    if _packed_dtype(parts, seen) != "int64":
        for part in parts:
            if part.dtype == "int64" and seen[part.name].flags & LONG:
                return f'column "{part.name}" has integers that a vector of floats would round'
    return None


def _packed_dtype(parts: list[Feature], seen: dict[str, Seen]) -> str:
    integers = [seen[part.name] for part in parts if part.dtype == "int64"]
    # In a vector, only NaN can stand for a missing value.
    if len(integers) == len(parts) and not any(each.flags & GAP for each in integers):
        return "int64"
    dtypes = {part.dtype for part in parts} | {each.floats.dtype for each in integers}
    return "float64" if "float64" in dtypes else "float32"


def declared_types(options: Table, names: Sequence[str]) -> dict[str, str]:
    """Where several apply, the last."""
    types = options.types or {}
    return {name: dtype for selector, dtype in types.items() for name in selection.matching(selector, names)}


def choose(columns: Columns, options: Table, group: str | None, keep_na: bool) -> ColumnPlan:
    names = list(columns.seen)
    if columns.from_folders and re.fullmatch(r"-\d+", str(options.label)):
        raise UsageError(
            f'--label {options.label} could count from the folders\' column "{columns.from_folders[-1]}" or '
            "from the files' last: give the label's name"
        )
    label = select_one("--label", options.label, names)
    name = select_one("--name-column", options.name_column, names)
    stored = selection.kept(names, options.columns, options.drop, label, name)
    select("--types", options.types or (), names)
    label_key = label if columns.header else label and LABEL_NAME
    return ColumnPlan(
        stored,
        columns.header,
        label,
        name,
        select_one("--group-by", group, names),
        options.regression,
        declared_types(options, names),
        None if options.pack is None else _packs(options.pack, names, set(stored) - {label}, label_key),
        {each: columns.native[each] for each in stored if each in columns.native},
        {each: columns.seen[each] for each in stored},
        tuple(each for each in stored if each in columns.wordy),
        columns.from_folders,
        keep_na,
    )


def _packs(
    wanted: dict[str, tuple[str, ...]], names: Sequence[str], free: set[str], label_key: str | None
) -> dict[str, tuple[str, ...]]:
    packs = {}
    for key, selectors in wanted.items():
        packs[key] = tuple(each for each in select("--pack", selectors, names) if each in free)
        free = free - set(packs[key])
        if not packs[key]:
            raise UsageError(f"--pack {key}: its columns are all dropped, packed already, or the label")
    for key in packs:
        if key in free or key == label_key:
            raise UsageError(f'--pack {key}: a column is called "{key}" already: choose another name')
    return packs
