"""The further columns of a label file, as features: one value for each image, of a type that a record holds."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.format.record_schema import Feature
from evenshard.sources.tables.float_precision import FloatRange
from evenshard.sources.tables.numbers import feature_of
from evenshard.sources.tables.sheet import typed_columns

Typed = tuple[pa.Array, Feature]


def typed(table: dict[str, pa.Array], separator: str | None) -> list[Typed]:
    """`separator` is that of a CSV file, whose cells are all text."""
    if separator is None:
        return [_storable(name, column) for name, column in table.items()]
    return list(typed_columns({name: column.fill_null("") for name, column in table.items()}, separator))


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def plain(column: columns.Column) -> pa.Array:
    """Without dictionaries, views and extension types, which few of Arrow's functions take."""
    array = columns.whole(column)
    if pa.types.is_dictionary(array.type):
        return plain(array.dictionary).take(array.indices)
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    simpler = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(array.type)
    return array.cast(simpler) if simpler else array


def _storable(name: str, column: pa.Array) -> Typed:
    if not is_list(column.type):
        values, dtype = _scalars(column)
        return values, feature_of(name, dtype)
    items, lengths = columns.unlist(column)
    if pa.types.is_floating(items.type):
        items = items.fill_null(np.nan)
    if items.null_count or pa.types.is_nested(items.type):
        return _as_json(column), feature_of(name, "string")
    items, dtype = _scalars(plain(items), keep_nan=True)
    # Embeddings have one length, and so batch as a matrix.
    sizes = set(lengths[column.is_valid().to_numpy(zero_copy_only=False)].tolist())
    fixed = (
        len(sizes) == 1
        and 0 not in sizes
        and (dtype.startswith("float") or hasattr(column.type, "list_size"))
    )
    lists = pa.LargeListArray.from_arrays(columns.offsets_of(lengths), items, mask=column.is_null())
    return lists, feature_of(name, dtype, (sizes.pop() if fixed else None,))


def _scalars(values: pa.Array, keep_nan: bool = False) -> tuple[pa.Array, str]:
    kind, types = values.type, pa.types
    if types.is_boolean(kind):
        return values, "bool"
    if types.is_duration(kind) or (types.is_integer(kind) and (pc.max(values).as_py() or 0) < 2**63):
        return values.cast(pa.int64()), "int64"
    if types.is_floating(kind) or types.is_decimal(kind):
        narrow = kind in (pa.float16(), pa.float32())
        values = values.cast(pa.float32() if narrow else pa.float64())
        dtype = "float32" if narrow else FloatRange.of(values.to_numpy(zero_copy_only=False)).dtype
        values = values if keep_nan else pc.if_else(values.is_null(nan_is_null=True), None, values)
        return values.cast(dtype), dtype
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind):
        return values.cast(pa.large_binary()), "bytes"
    return (_as_json(values) if types.is_nested(kind) else values.cast(pa.large_string())), "string"


def _as_json(column: pa.Array) -> pa.Array:
    texts = [v if v is None else json.dumps(v, ensure_ascii=False, default=str) for v in column.to_pylist()]
    return pa.array(texts, pa.large_string())


def by_sample(column: Typed, owners: np.ndarray, count: int) -> Typed:
    """From a value for each row, and the sample that owns each row. Null for a sample with no row.

    Where the rows of one sample differ, as five captions do, each sample gets the list of its values.
    """
    values, feature = column
    first = np.full(count, -1)
    first[owners[::-1]] = np.arange(len(owners))[::-1]
    if np.count_nonzero(first >= 0) == len(owners) or values.equals(values.take(first[owners])):
        return values.take(pa.array(first, mask=first < 0)), feature
    if feature.shape:
        return by_sample((_as_json(values), feature_of(feature.name, "string")), owners, count)
    order = np.argsort(owners, kind="stable")
    order = order[values.is_valid().to_numpy(zero_copy_only=False)[order]]
    starts = columns.offsets_of(np.bincount(owners[order], minlength=count))
    lists = pa.LargeListArray.from_arrays(starts, values.take(order), mask=pa.array(first < 0))
    return lists, feature_of(feature.name, feature.dtype, (None,))
