"""Turns the rows of one block into typed columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.format.record_schema import LABEL_KEY, NAME_KEY, Feature, RecordSchema
from evenshard.sources.tables.column_plan import ColumnPlan
from evenshard.sources.tables.numbers import FRACTION, POINT, TEXT, is_missing
from evenshard.sources.tables.row_source import class_names, nulls
from evenshard.sources.tables.text_rows import TextRows
from evenshard.sources.tables.typed import TypedRows


class Converter:
    def __init__(self, rows: TextRows | TypedRows, plan: ColumnPlan, labelled: bool) -> None:
        self._rows, self._plan, self._labelled = rows, plan, labelled
        self.faults: dict[int, str] = {}  # by row
        self.numbers_as_text: dict[str, int] = {}  # by column
        names = [name for name in plan.stored if self._may_be_numbers(name)]
        known = np.array([plan.seen[name] for name in names], np.int64)
        self._found = rows.numbers(names, known) if names else None
        self.mark: str | None = None  # the decimal mark of these rows, where the start of their file had none
        if self._found and isinstance(rows, TextRows) and not rows.decimal:
            if rows.doubts_decimal_mark(known, self._found.seen) and rows.find_decimal_mark(names):
                self._found = rows.numbers(names, known)
            self.mark = rows.decimal or ("." if (self._found.seen & POINT).any() else None)
        self._positions = {name: i for i, name in enumerate(names)}
        self.seen = plan.seen | dict(
            zip(names, self._found.seen.tolist() if self._found else (), strict=True)
        )

    def _may_be_numbers(self, name: str) -> bool:
        plan = self._plan
        if name == plan.label and not self._labelled:
            return False
        if name in plan.declared:
            return plan.declared[name] != "string"
        return bool(name == plan.label and plan.regression) or not plan.seen[name] & TEXT

    def row_data(self, schema: RecordSchema) -> dict[str, pa.Array]:
        found = {}
        for feature in schema.features:
            name = self._plan.label if feature.name == schema.label_column else feature.name
            if name == self._plan.label and not self._labelled:
                found[feature.name] = nulls(feature, len(self._rows.rows))
            elif name is not None and name not in (NAME_KEY, LABEL_KEY):
                found[feature.name] = (
                    self._vector(feature) if feature.columns else self._column(name, feature)
                )
        return found

    def _column(self, name: str, feature: Feature) -> pa.Array:
        rows, plan = self._rows, self._plan
        if name in plan.native and isinstance(rows, TypedRows):
            return rows.native(name, feature)
        if feature.dtype == "string":
            return self._text(name)
        assert self._found is not None
        if name in plan.declared or name == plan.label:
            self._check(name, feature.dtype)
        # float32 stays float64 until it is encoded, so that its statistics are those of the file's values.
        return self._found.column(self._positions[name], feature.dtype == "int64")

    def _text(self, name: str) -> pa.Array:
        texts, plan = self._rows.column(name), self._plan
        if name in plan.declared or isinstance(self._rows, TypedRows):
            return texts
        if name == plan.label and self._found and self.seen[name] & (TEXT | FRACTION) == FRACTION:
            # 0.5 and 0.50 are one class.
            return class_names(self._found.column(self._positions[name], integer=False))
        if name != plan.label and (count := _numbers_among(texts)):
            self.numbers_as_text[name] = count
        empty = is_missing(texts, ("",))
        return pc.if_else(empty, None, texts) if empty.any() else texts

    def _vector(self, feature: Feature) -> pa.Array:
        assert self._found is not None
        for name in feature.columns:
            if name in self._plan.declared:
                self._check(name, self._plan.declared[name])
        at = [self._positions[name] for name in feature.columns]
        span = slice(at[0], at[-1] + 1) if at == list(range(at[0], at[-1] + 1)) else at
        values = self._found.integers(span) if feature.dtype == "int64" else self._found.values[:, span]
        with np.errstate(over="ignore"):
            flat = np.ascontiguousarray(values, feature.dtype).ravel()
        return pa.FixedSizeListArray.from_arrays(flat, len(at))

    def _check(self, name: str, dtype: str) -> None:
        """Rejects the rows that do not fit a type that the user chose."""
        assert self._found is not None
        column = self._positions[name]
        values = self._found.values[:, column]
        bad = (
            np.zeros(len(values), bool) if self._found.words is None else self._found.words[:, column].copy()
        )
        if dtype == "int64":
            bad |= ~np.isnan(values) & (self._found.integers(column) != values)
        elif dtype == "float32":
            bad |= np.isfinite(values) & (np.abs(values) > np.finfo(np.float32).max)
        if bad.any():
            for row, text in zip(
                np.flatnonzero(bad).tolist(), self._rows.column(name).filter(bad), strict=True
            ):
                self.faults.setdefault(row, f'"{text.as_py()[:50]}" in column "{name}" is not {dtype}')


def _numbers_among(texts: pa.Array) -> int:
    """How many cells are numbers, in a column of text that is nearly all numbers: worth telling the user."""
    pattern = r"^[+-]?(0|[1-9]\d*|\d*\.\d+([eE][+-]?\d+)?)$"
    some = texts[:200].filter(~is_missing(texts[:200]))
    if pc.sum(pc.match_substring_regex(some, pattern), min_count=0).as_py() < 0.9 * len(some):
        return 0
    return pc.sum(pc.match_substring_regex(texts, pattern), min_count=0).as_py()
