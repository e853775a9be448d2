"""How the rows of an array are stored, and what they mean as a label."""

import math

import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.errors import DataError
from evenshard.format.record_schema import Feature
from evenshard.sources.tables.numbers import feature_of

# What a label's values rule out. Tasks add theirs with `|`.
NOT_WHOLE, NOT_BINARY, NOT_ONE_HOT = 1, 2, 4
CLASS_LISTS = pa.list_(pa.string())


def feature(name: str, dtype: np.dtype, shape: tuple[int, ...]) -> Feature:
    """Lists where a plain FixedLenFeature is what people expect; else the bytes, which keep any type."""
    if dtype.hasobject:
        raise DataError(
            f'array "{name}" holds pickled Python objects, which are never loaded: save it as numbers or '
            "text of one shape, or --drop it"
        )
    if dtype.kind in "US":
        return feature_of(name, "string" if dtype.kind == "U" else "bytes", shape)
    if dtype.kind not in "biufc" or dtype.itemsize > (16 if dtype.kind == "c" else 8):
        raise DataError(
            f'array "{name}" is {dtype}, which TensorFlow has no type for: convert it, or --drop it'
        )
    if not math.prod(shape):
        raise DataError(f'the rows of array "{name}" are empty, of shape {shape}: --drop it')
    if dtype == np.float32 and len(shape) <= 1:
        return Feature(name, "float32", "float", shape)
    if dtype.kind in "biu" and (not shape or (len(shape) == 1 and dtype.name in ("int32", "int64"))):
        return Feature(name, dtype.name, "int64", shape)
    return Feature(name, dtype.name, "raw", shape)


def column(values: np.ndarray, stored: Feature) -> pa.Array:
    if stored.storage == "raw" and (stored.shape or stored.dtype != "float64"):
        return columns.binary(
            values.reshape(-1).view(np.uint8), np.arange(len(values) + 1) * values[:1].nbytes
        )
    flat = texts(values) if stored.dtype == "string" else values.reshape(-1)
    # Arrow would end a NumPy byte string at its first NUL.
    flat = pa.array(flat.tolist(), pa.large_binary()) if stored.dtype == "bytes" else pa.array(flat)
    return pa.FixedSizeListArray.from_arrays(flat, len(flat) // len(values)) if stored.shape else flat


def texts(values: np.ndarray) -> pa.Array:
    try:
        flat = values.reshape(-1)
        return pa.array(flat.tolist() if flat.dtype.kind in "US" else flat, from_pandas=True).cast(
            pa.string()
        )
    except (pa.ArrowException, UnicodeError) as error:
        raise DataError(f"an array of {values.dtype} cannot be read as text: {error}") from None


def survey(values: np.ndarray) -> int:
    """Of a label array."""
    if values.dtype.kind not in "biuf" or values.ndim > 2:
        return NOT_WHOLE | NOT_BINARY | NOT_ONE_HOT
    values = values.reshape(len(values), -1)
    values = values[~np.isnan(values).any(axis=1)]
    whole = (
        values.dtype.kind == "b"
        or ((np.abs(values.astype(np.float64)) < 2.0**63) & (values == np.floor(values))).all()
    )
    binary = ((values == 0) | (values == 1)).all()
    one_hot = binary and (np.count_nonzero(values, axis=1) == 1).all()
    return NOT_WHOLE * (not whole) | NOT_BINARY * (not binary) | NOT_ONE_HOT * (not one_hot)


def classes(values: np.ndarray) -> pa.Array:
    """One value a row, or, for rows of 0 and 1, a list of the places of the ones. Null for NaN."""
    if values.dtype.kind in "US":
        return texts(values)
    values = values.reshape(len(values), -1)
    gaps = np.isnan(values).any(axis=1)
    if values.shape[1] > 1:
        hot = (values == 1) & ~gaps[:, None]
        starts = columns.offsets_of(hot.sum(axis=1))
        return pa.ListArray.from_arrays(starts, np.nonzero(hot)[1], mask=pa.array(gaps))
    if survey(values) & NOT_WHOLE:
        return pa.array(values[:, 0].astype(np.float64) if values.itemsize == 2 else values[:, 0], mask=gaps)
    return pa.array(np.where(gaps, 0, values[:, 0]).astype(np.int64), mask=gaps)
