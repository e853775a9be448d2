"""Turns the rows of one block into typed columns."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.format.record_schema import LABEL_KEY, NAME_KEY, Feature, RecordSchema
from evenshard.sources.tables import numbers
from evenshard.sources.tables.column_plan import ColumnPlan, Seen
from evenshard.sources.tables.numbers import TEXT, Numbers, is_missing
from evenshard.sources.tables.plain_rows import PlainRows
from evenshard.sources.tables.row_source import class_names, nulls
from evenshard.sources.tables.text_rows import TextRows
from evenshard.sources.tables.typed import TypedRows

BlockRows: TypeAlias = TextRows | PlainRows | TypedRows
_PLAIN_NUMBER = r"^[+-]?(0|[1-9]\d*|\d*\.\d+([eE][+-]?\d+)?)$"


class Converter:
    def __init__(self, rows: BlockRows, constants: dict[str, str], plan: ColumnPlan, labelled: bool) -> None:
        """`constants` are the columns that the file's folders give."""
        self._rows, self._constants, self._plan, self._labelled = rows, constants, plan, labelled
        self.faults: dict[int, str] = {}  # by row
        self.numbers_as_text: dict[str, int] = {}  # by column
        names = sorted(filter(self._may_be_numbers, plan.stored), key=constants.__contains__)
        self._positions = {name: i for i, name in enumerate(names)}
        self._numbers = self._parse(names) if names else None
        self.seen = dict(plan.seen)
        if self._numbers:
            for name, flags, floats in zip(
                names, self._numbers.seen.tolist(), self._numbers.ranges, strict=True
            ):
                self.seen[name] = Seen(flags, floats + plan.seen[name].floats)
        if plan.label is not None and self._has_class_called_na(plan.label):
            self.seen[plan.label] += Seen(TEXT)

    def texts(self, name: str) -> pa.Array:
        if name in self._constants:
            return pa.repeat(self._constants[name], len(self._rows.rows))
        return self._rows.column(name)

    def _parse(self, names: list[str]) -> Numbers:
        known = np.array([self._plan.seen[name].flags for name in names], np.int64)
        own = [name for name in names if name not in self._constants]
        parts = [self._rows.numbers(own, known[: len(own)])] if own else []
        parts += [numbers.parse(self.texts(names[i]), known[i : i + 1]) for i in range(len(own), len(names))]
        return Numbers.beside(parts)

    def _is_written(self, name: str) -> bool:
        """Whether the column came as text with no type."""
        return name in self._constants or not isinstance(self._rows, TypedRows)

    def _has_class_called_na(self, label: str) -> bool:
        plan = self._plan
        if not plan.keep_na or plan.regression or label not in self._positions or not self._is_written(label):
            return False
        texts = self.texts(label)
        return bool((is_missing(texts) & ~is_missing(texts, ("",))).any())

    def _may_be_numbers(self, name: str) -> bool:
        plan = self._plan
        if name == plan.label and not self._labelled:
            return False
        if name in plan.declared:
            return plan.declared[name] != "string"
        return bool(name == plan.label and plan.regression) or not plan.seen[name].flags & TEXT

    def row_data(self, schema: RecordSchema) -> dict[str, pa.Array]:
        stored = {}
        for feature in schema.features:
            name = self._plan.label if feature.name == schema.label_column else feature.name
            if name is None or name in (NAME_KEY, LABEL_KEY):
                continue
            if name == self._plan.label and not self._labelled:
                stored[feature.name] = nulls(feature, len(self._rows.rows))
            elif name == self._plan.label and feature.dtype == "string" and not feature.shape:
                stored[feature.name] = self._classes(name, numeric=schema.integer_labels)
            else:
                stored[feature.name] = (
                    self._vector(feature) if feature.columns else self._column(name, feature)
                )
        return stored

    def _classes(self, name: str, numeric: bool) -> pa.Array:
        if numeric and self._numbers and self._is_written(name):
            return class_names(self._numbers.column(self._positions[name], integer=False))
        return self.texts(name)

    def _column(self, name: str, feature: Feature) -> pa.Array:
        rows, plan = self._rows, self._plan
        if name in plan.native and isinstance(rows, TypedRows):
            return rows.native(name, feature)
        if feature.dtype == "string":
            return self._text(name)
        assert self._numbers is not None
        if name in plan.declared or name == plan.label:
            self._check(name, feature.dtype)
        # float32 stays float64 until it is encoded, so that its statistics are those of the file's values.
        return self._numbers.column(self._positions[name], feature.dtype == "int64")

    def _text(self, name: str) -> pa.Array:
        texts = self.texts(name)
        if name in self._plan.declared or not self._is_written(name):
            return texts
        if name not in self._plan.wordy and (count := _count_numbers(texts)):
            self.numbers_as_text[name] = count
        empty = pc.binary_length(texts).to_numpy() == 0
        return pc.if_else(empty, None, texts) if empty.any() else texts

    def _vector(self, feature: Feature) -> pa.Array:
        assert self._numbers is not None
        for name in feature.columns:
            if name in self._plan.declared:
                self._check(name, self._plan.declared[name])
        at = [self._positions[name] for name in feature.columns]
        span = slice(at[0], at[-1] + 1) if at == list(range(at[0], at[-1] + 1)) else at
        values = self._numbers.integers(span) if feature.dtype == "int64" else self._numbers.values[:, span]
        with np.errstate(over="ignore"):
            flat = np.ascontiguousarray(values, feature.dtype).ravel()
        return pa.FixedSizeListArray.from_arrays(flat, len(at))

    def _check(self, name: str, dtype: str) -> None:
        """Rejects the rows that do not fit a type that the user chose."""
        assert self._numbers is not None
        column = self._positions[name]
        values = self._numbers.values[:, column]
        bad = (
            np.zeros(len(values), bool)
            if self._numbers.words is None
            else self._numbers.words[:, column].copy()
        )
        if dtype == "int64":
            bad |= ~np.isnan(values) & (self._numbers.integers(column) != values)
        elif dtype == "float32":
            bad |= np.isfinite(values) & (np.abs(values) > np.finfo(np.float32).max)
        if bad.any():
            for row, text in zip(np.flatnonzero(bad).tolist(), self.texts(name).filter(bad), strict=True):
                self.faults.setdefault(row, f'"{text.as_py()[:50]}" in column "{name}" is not {dtype}')


def is_wordy(texts: pa.Array) -> bool:
    """Whether a column is plainly text. If it is nearly all numbers, the user should hear that it stayed text."""
    present = texts.filter(~is_missing(texts))
    return _count_numbers(present) < 0.9 * len(present)


def _count_numbers(texts: pa.Array) -> int:
    return pc.sum(pc.match_substring_regex(texts, _PLAIN_NUMBER), min_count=0).as_py()
