"""The values of records as columns. Their types are decided from the whole input, as a table's are."""

import dataclasses
import datetime
import decimal
import os
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.errors import DataError
from evenshard.format.record_schema import Feature
from evenshard.sources.arrays import features
from evenshard.sources.tables.float_precision import FloatRange
from evenshard.sources.tables.numbers import feature_of
from evenshard.stats.column_stats import elements

EMPTY = "empty"  # a list with nothing in it to tell its type by
_TEXTS = {"string": pa.large_string(), "bytes": pa.large_binary()}
_MAY_BE_NAN = (float, np.floating, np.datetime64, np.timedelta64, datetime.datetime)
_PLAIN = {int: "int64", float: "float64", bool: "bool", str: "string", bytes: "bytes"}


@dataclasses.dataclass(frozen=True)
class ValueType:
    """Of one key, in some records."""

    dtype: str  # a NumPy name, "string", "bytes" or EMPTY
    shape: tuple[int | None, ...]
    witness: str  # the name of a record that has it
    wide: bool = False  # NumPy values that float32 must not stand for
    floats: FloatRange = FloatRange()
    fractions: bool = False
    zeros_and_ones: bool = False  # known of labels alone

    @property
    def family(self) -> str:
        return self.dtype if self.dtype in (*_TEXTS, "bool", EMPTY) else "number"

    @property
    def is_one_hot(self) -> bool:
        """As lists of classes, such rows would say nothing."""
        return self.zeros_and_ones and len(self.shape) == 1 and (self.shape[0] or 0) > 1

    def __str__(self) -> str:
        what = {"string": "text", "bytes": "bytes", "bool": "true or false", EMPTY: "nothing"}.get(self.dtype)
        if len(self.shape) > 1:
            return f"an array of shape {self.shape}"
        return f"a list of {what or 'numbers'}" if self.shape else what or "a number"

    def merged(self, other: "ValueType", key: str) -> "ValueType":
        ragged = len(self.shape) == len(other.shape) == 1
        alike = self.family == other.family or EMPTY in (self.dtype, other.dtype)
        if not alike or not (ragged or self.shape == other.shape):
            raise DataError(
                f'"{key}" is {self} in the record {self.witness}, and {other} in {other.witness}: give it one '
                "type in all, or None where it is missing"
            )
        lead, rest = (other, self) if self.dtype == EMPTY else (self, other)
        return ValueType(
            _joint_dtype(lead.dtype, rest.dtype) if rest.family == "number" else lead.dtype,
            self.shape if self.shape == other.shape else (None,),
            lead.witness,
            self.wide or other.wide,
            self.floats + other.floats,
            self.fractions or other.fractions,
            self.zeros_and_ones and other.zeros_and_ones,
        )

    def feature(self, key: str, hint: Feature | None = None) -> Feature:
        """`hint` is what the key was in the input. It holds while the values fit it."""
        dtype = self.floats.dtype if self.dtype == "float64" and not self.wide else self.dtype
        fits = hint and (hint.shape == self.shape or (hint.shape == (None,) and len(self.shape) == 1))
        if hint and fits and dtype in (hint.dtype, EMPTY):
            return dataclasses.replace(hint, name=key)
        if dtype in (*_TEXTS, EMPTY) or self.shape in ((None,), (0,)):
            dtype = {EMPTY: "int64", "float16": "float32"}.get(dtype, dtype)
            if "complex" in dtype:
                raise DataError(f'"{key}" holds complex numbers, which need one shape in all records')
            return feature_of(key, dtype, (None,) if self.shape == (0,) else self.shape)
        return features.feature(key, np.dtype(dtype), tuple(filter(None, self.shape)))


def _joint_dtype(first: str, second: str) -> str:
    """As NumPy's, but the same in whatever order types meet, and whole numbers stay whole."""
    kinds = {np.dtype(first).kind, np.dtype(second).kind}
    if len(kinds) == 1:
        return np.result_type(first, second).name
    if kinds != {"i", "u"}:
        return "complex128" if "c" in kinds else "float64"
    return "uint64" if "uint64" in (first, second) else "int64"


def is_missing(value: Any) -> bool:
    """None, NaN, and the NaT and NA of NumPy and pandas."""
    if isinstance(value, _MAY_BE_NAN):
        return bool(value != value)
    return value is None or type(value).__name__ == "NAType"


def staged_column(key: str, values: list[Any], names: Sequence[str]) -> tuple[pa.Array, ValueType] | None:
    """None where all are missing. Numbers are kept as the bytes of the type's `dtype`."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {int, float} and any(type(value) is float and value == value for value in values):
        kinds = {float}
    kind = next(iter(kinds)) if len(kinds) == 1 else None
    try:
        if kind in _PLAIN:
            return _plain_column(values, names, _PLAIN[kind])
        if kind and issubclass(kind, np.number) and np.dtype(kind).name in ("float32", "float64", "int64"):
            return _plain_column(values, names, np.dtype(kind).name, wide=kind is np.float64)
    except (pa.ArrowException, OverflowError, UnicodeError):
        pass  # the long way names the record
    return _any_column(key, values, names)


def _plain_column(
    values: list[Any], names: Sequence[str], dtype: str, wide: bool = False
) -> tuple[pa.Array, ValueType] | None:
    array = pa.array(
        values, _TEXTS.get(dtype) or pa.type_for_alias(dtype), from_pandas=dtype.startswith("float")
    )
    if array.null_count == len(array):
        return None
    valid = array.is_valid().to_numpy(zero_copy_only=False)
    kind = ValueType(dtype, (), names[valid.argmax()], wide)
    if dtype in _TEXTS:
        return array, kind
    return _numbers(array.drop_null().to_numpy(zero_copy_only=False), valid.astype(np.int64), valid, kind)


def _any_column(key: str, values: list[Any], names: Sequence[str]) -> tuple[pa.Array, ValueType] | None:
    arrays, kind, seen = list[np.ndarray](), None, set[tuple[Any, ...]]()
    valid = np.zeros(len(values), bool)
    for row, value in enumerate(values):
        if is_missing(value):
            continue
        array, dtype = _as_array(value, key, names[row])
        wide = hasattr(value, "dtype") and (dtype == "float64" or array.ndim > 0)
        if (signature := (dtype, array.shape, wide)) not in seen:
            seen.add(signature)
            own = ValueType(dtype, array.shape, names[row], wide)
            kind = kind.merged(own, key) if kind else own
        arrays.append(array.reshape(-1))
        valid[row] = True
    if kind is None:
        return None
    lengths = np.zeros(len(values), np.int64)
    lengths[valid] = list(map(len, arrays))
    if kind.dtype in _TEXTS:
        items = pa.array([item for array in arrays for item in array.tolist()], _TEXTS[kind.dtype])
        return (_lists(items, lengths, valid) if kind.shape else _spread(items, valid)), kind
    dtype = "int64" if kind.dtype == EMPTY else kind.dtype
    if dtype == "uint64":
        for array in arrays:
            _check_unsigned(array, key)
    flat = np.concatenate(arrays, dtype=dtype, casting="unsafe")
    if key == "label":
        whole = flat.dtype.kind != "f" or not _has_fractions(flat)
        kind = dataclasses.replace(
            kind, fractions=not whole, zeros_and_ones=bool(np.isin(flat, (0, 1)).all())
        )
    return _numbers(flat, lengths, valid, kind)


def _check_unsigned(numbers: np.ndarray, key: str) -> None:
    if numbers.dtype.kind == "i" and (numbers < 0).any():
        raise DataError(f'"{key}" has both {numbers.min()} and values of uint64, and no type holds them all')


def _as_array(value: Any, key: str, name: str) -> tuple[np.ndarray, str]:
    """And the name of its type."""
    value = _simplified(value)
    if isinstance(value, str | bytes) or (
        isinstance(value, list | tuple) and value and isinstance(value[0], str | bytes)
    ):
        array = np.array(value, object)  # NumPy's own text types drop trailing NULs
    elif isinstance(value, list | tuple) and not value:
        return np.empty(0), EMPTY
    else:
        array = _numbers_array(value)
    if array.dtype.kind in "biufc":
        return array, array.dtype.name
    if array.dtype.kind in "Mm":
        array = array.astype(str)
    items = array.reshape(-1).tolist()
    for dtype, kind in (("string", str), ("bytes", bytes)):
        if all(isinstance(item, kind) for item in items):
            return array, dtype
    if array.dtype == object and array.ndim == 1 and (plain := _plain_items(items)) is not None:
        return _as_array(plain, key, name)
    raise DataError(
        f'"{key}" of the record {name} is {repr(value)[:60]}, which cannot be stored: give a number of at most '
        "64 bits, a text, bytes, or an array or list of one of these. A dict needs a key for each of its "
        "values, and a list of texts cannot hold None"
    )


def _numbers_array(value: Any) -> np.ndarray:
    """An array of objects, where the value is not all numbers."""
    try:
        array = np.asarray(value)
    except ValueError:  # its rows differ in length
        return np.array(None)
    if (
        isinstance(value, list | tuple) and array.dtype.kind in "US"
    ):  # NumPy makes text of numbers among texts
        return np.array(value, object)
    if array.dtype == np.float64 and isinstance(value, list | tuple) and all(type(v) is int for v in value):
        return np.array(value, np.uint64) if min(value) >= 0 else np.array(None)  # some are beyond int64
    return array


def _plain_items(items: list[Any]) -> list[Any] | None:
    """With dates and paths as text, and NaN for None. None where they are no list of one type even so."""
    plain = [np.nan if is_missing(item) else _simplified(item) for item in items]
    numbers = all(np.isscalar(item) and np.asarray(item).dtype.kind in "iuf" for item in plain)
    return plain if numbers or all(isinstance(item, str) for item in plain) else None


def _simplified(value: Any) -> Any:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike | uuid.UUID):
        return str(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    return float(value) if isinstance(value, decimal.Decimal) else value


def _numbers(
    flat: np.ndarray, lengths: np.ndarray, valid: np.ndarray, kind: ValueType
) -> tuple[pa.Array, ValueType]:
    if flat.dtype.kind in "iuf" and not (kind.shape and kind.wide):
        fractions = flat.dtype.kind == "f" and _has_fractions(flat)
        kind = dataclasses.replace(kind, floats=FloatRange.of(flat), fractions=fractions)
    return _raw(flat, lengths, valid), kind


def _has_fractions(floats: np.ndarray) -> bool:
    return bool((floats != np.floor(floats)).any() or np.isinf(floats).any())


def _raw(flat: np.ndarray, lengths: np.ndarray, valid: np.ndarray) -> pa.Array:
    offsets = columns.offsets_of(lengths) * flat.itemsize
    buffers = [np.packbits(valid, bitorder="little"), offsets, np.ascontiguousarray(flat).view(np.uint8)]
    return pa.Array.from_buffers(pa.large_binary(), len(valid), list(map(pa.py_buffer, buffers)))


def _lists(items: pa.Array, lengths: np.ndarray, valid: np.ndarray) -> pa.Array:
    starts = pa.array(columns.offsets_of(lengths), pa.int32())
    return pa.ListArray.from_arrays(starts, items, mask=None if valid.all() else pa.array(~valid))


def _spread(items: pa.Array, valid: np.ndarray) -> pa.Array:
    return items if valid.all() else items.take(pa.array(np.cumsum(valid) - 1, mask=~valid))


def stored_column(staged: pa.Array | None, kind: ValueType | None, feature: Feature, rows: int) -> pa.Array:
    """A staged column of this type, or none at all, as the sources hold the feature."""
    if staged is None or kind is None:
        staged, kind = pa.nulls(rows, pa.large_binary()), ValueType(EMPTY, feature.shape, "")
    if kind.dtype in _TEXTS:
        return staged
    valid = staged.is_valid().to_numpy(zero_copy_only=False)
    data, offsets = columns.unbinary(staged)
    flat = data.view("int64" if kind.dtype == EMPTY else kind.dtype)
    lengths = np.diff(offsets) // flat.itemsize
    if feature.dtype == "uint64":
        _check_unsigned(flat, feature.name)
    if feature.storage == "raw" and (feature.shape or feature.dtype != "float64"):
        return _raw(flat.astype(feature.dtype, copy=False), lengths, valid)
    items = (
        pa.array([], _TEXTS[feature.dtype])
        if feature.dtype in _TEXTS
        else pa.array(flat.astype(feature.dtype))
    )
    return _lists(items, lengths, valid) if feature.shape else _spread(items, valid)


def python_values(column: pa.Array, feature: Feature) -> list[Any]:
    """As a record holds them: None where one is missing, and NumPy's types where Python's would lose the type."""
    if feature.dtype in _TEXTS:
        kind = _TEXTS[feature.dtype]
        values = column.cast(pa.large_list(kind) if feature.shape else kind).to_pylist()
        deep = len(feature.shape) > 1
        return [v and np.array(v, object).reshape(feature.shape) for v in values] if deep else values
    flat = elements(column, feature).astype(feature.dtype)
    if None in feature.shape:
        present = column.drop_null()
        nested = pa.types.is_nested(column.type)
        ends = (
            np.cumsum(columns.unlist(present)[1])
            if nested
            else columns.unbinary(present)[1][1:] // flat.itemsize
        )
        values = np.split(flat, ends[:-1])
    elif not feature.shape and feature.dtype in ("int64", "bool"):
        values = flat.tolist()
    else:
        values = list(flat.reshape(-1, *feature.shape))
    if not column.null_count:
        return values
    rest = iter(values)
    return [next(rest) if valid else None for valid in column.is_valid().to_pylist()]
