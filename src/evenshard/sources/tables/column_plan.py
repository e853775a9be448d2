"""What is done with each column of a table, and the schema that follows from what was seen in them."""

import dataclasses
import functools
import operator
from collections.abc import Sequence

from evenshard.errors import DataError, UsageError
from evenshard.format.record_schema import Feature, RecordSchema
from evenshard.sources.tables import selection
from evenshard.sources.tables.label_kind import holds_classes
from evenshard.sources.tables.numbers import FRACTION, GAP, HUGE, LONG, TEXT, WIDE, dtype_of, feature_of
from evenshard.sources.tables.options import Table
from evenshard.sources.tables.row_source import schema_with
from evenshard.sources.tables.selection import select, select_one

PACKED_NAME, LABEL_NAME = "features", "label"  # where there is no header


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
    native: dict[str, Feature]  # columns of typed files that are neither single numbers nor text
    seen: dict[str, int]  # at the start of the files: a floor, so that most blocks agree at once

    @property
    def needed(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (*self.stored, self.name, self.group))))

    def key(self, column: str) -> str:
        return LABEL_NAME if column == self.label and not self.header else column

    def schema(self, seen: dict[str, int]) -> RecordSchema:
        features = {name: self._feature(name, seen[name]) for name in self.stored}
        classes = False
        if self.label is not None:
            features[self.label], classes = self._label(features[self.label], seen[self.label])
        packs = self.packs
        if packs is None:
            rest = tuple(name for name in self.stored if name != self.label)
            packable = not self.header and rest and not self._obstacle([features[n] for n in rest], seen)
            packs = {PACKED_NAME: rest} if packable else {}
        for key, names in packs.items():
            parts = [features[name] for name in names]
            if obstacle := self._obstacle(parts, seen):
                raise DataError(f"--pack {key}: {obstacle}: leave it out, or give its type with --types")
            for name in names[1:]:
                del features[name]
            vector = feature_of(key, self._packed_dtype(parts, seen), (len(names),))
            features[names[0]] = dataclasses.replace(vector, columns=names)
        several = self.label is not None and bool(features[self.label].shape)
        return schema_with(list(features.values()), self.label and self.key(self.label), classes, several)

    def _feature(self, name: str, seen: int) -> Feature:
        native = self.native.get(name)
        if native and not native.dtype.startswith("float"):
            return native
        dtype = self.declared.get(name) or dtype_of(seen)
        return feature_of(self.key(name), dtype, native.shape if native else ())

    def _label(self, feature: Feature, seen: int) -> tuple[Feature, bool]:
        """The label's feature, and whether it holds classes."""
        assert self.label is not None
        declared = self.declared.get(self.label) == "string"
        words = not declared and bool(seen & TEXT)
        fractions = bool(seen & FRACTION) and (words or feature.dtype.startswith("float"))
        if not holds_classes(feature.name, self.regression, words=words, quantities=fractions):
            dtype = dtype_of(seen & ~TEXT & ~HUGE) if feature.dtype == "string" else feature.dtype
            return feature_of(feature.name, dtype, feature.shape), False
        whole = feature.dtype == "int64" or (
            feature.dtype.startswith("float") and not seen & (FRACTION | HUGE)
        )
        return feature_of(feature.name, "int64" if whole else "string", (None,) * len(feature.shape)), True

    def _obstacle(self, parts: list[Feature], seen: dict[str, int]) -> str | None:
        for part in parts:
            if part.shape or part.dtype not in ("int64", "float32", "float64"):
                return f'column "{part.name}" is not all numbers'
        if self._packed_dtype(parts, seen) != "int64":
            for part in parts:
                if part.dtype == "int64" and seen[part.name] & LONG:
                    return f'column "{part.name}" has integers that a vector of floats would round'
        return None

    def _packed_dtype(self, parts: list[Feature], seen: dict[str, int]) -> str:
        dtypes = {part.dtype for part in parts}
        integers = functools.reduce(operator.or_, (seen[p.name] for p in parts if p.dtype == "int64"), 0)
        if dtypes == {"int64"} and not integers & GAP:
            return "int64"
        # In a vector, only NaN can stand for a missing value.
        return "float64" if "float64" in dtypes or integers & WIDE else "float32"


def declared_types(options: Table, names: Sequence[str]) -> dict[str, str]:
    """Where several apply, the last."""
    types = options.types or {}
    return {name: dtype for selector, dtype in types.items() for name in selection.matching(selector, names)}


def choose(
    names: Sequence[str],
    header: bool,
    options: Table,
    group: str | None,
    native: dict[str, Feature],
    seen: dict[str, int],
) -> ColumnPlan:
    label = select_one("--label", options.label, names)
    name = select_one("--name-column", options.name_column, names)
    stored = selection.kept(names, options.columns, options.drop, label, name)
    select("--types", options.types or (), names)
    packs = None
    if options.pack is not None:
        packs, free = {}, set(stored) - {label}
        for key, selectors in options.pack.items():
            packs[key] = tuple(each for each in select("--pack", selectors, names) if each in free)
            free -= set(packs[key])
            if not packs[key]:
                raise UsageError(f"--pack {key}: its columns are all dropped, packed already, or the label")
        taken = free | {label if header else label and LABEL_NAME}
        for key in [key for key in packs if key in taken]:
            raise UsageError(f'--pack {key}: a column is called "{key}" already: choose another name')
    return ColumnPlan(
        stored,
        header,
        label,
        name,
        select_one("--group-by", group, names),
        options.regression,
        declared_types(options, names),
        packs,
        {each: native[each] for each in stored if each in native},
        {each: seen.get(each, 0) for each in stored},
    )
