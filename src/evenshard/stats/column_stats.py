"""Statistics of columns, measured batch by batch.

Counts, moments and extremes are exact. Quantiles and histograms come from the sampled records: by the
Dvoretzky-Kiefer-Wolfowitz bound, 99 times in 100 a column's quantiles are within `quantile_error` in rank.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.format.record_schema import Feature
from evenshard.stats.accumulators import Moments

QUANTILES = (0.01, 0.05, 0.1, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.9, 0.95, 0.99)
BINS = 20
TOP = 20
MAX_DISTINCT = 10_000  # values of a text column that are counted exactly
MAX_SHOWN = 200  # characters of a value
_SAMPLED_ELEMENTS = 20  # of each sampled tensor or list
_CHUNK = 1 << 17  # values at a time, so that their float64 copies stay in the cache
_SCALARS = ""  # all single numbers are measured as one matrix


@dataclasses.dataclass(frozen=True)
class _Extremes:
    least: np.ndarray
    most: np.ndarray

    def __add__(self, other: "_Extremes") -> "_Extremes":
        return _Extremes(np.minimum(self.least, other.least), np.maximum(self.most, other.most))


@dataclasses.dataclass(frozen=True)
class _Distinct:
    counts: Counter[str] | None  # None: too many

    def __add__(self, other: "_Distinct") -> "_Distinct":
        if self.counts is None or other.counts is None:
            return _Distinct(None)
        total = self.counts + other.counts
        return _Distinct(total if len(total) <= MAX_DISTINCT else None)


def _is_text(feature: Feature) -> bool:
    return feature.dtype in ("string", "bytes")


def _is_scalar(feature: Feature) -> bool:
    return not feature.shape and not _is_text(feature) and "complex" not in feature.dtype


def _scalars(features: Sequence[Feature]) -> list[Feature]:
    return list(filter(_is_scalar, features))


def elements(column: columns.Column, feature: Feature) -> np.ndarray:
    """The numbers in a column of scalars, lists or raw tensors, end to end, less the null rows."""
    array = columns.whole(column)
    if pa.types.is_nested(array.type):
        array = array.flatten()
    if pa.types.is_nested(array.type):  # complex numbers, as pairs
        return array.flatten().to_numpy().view(feature.dtype)
    if array.null_count:
        array = array.drop_null()
    if pa.types.is_primitive(array.type):
        return array.to_numpy(zero_copy_only=False)
    return columns.unbinary(array)[0].view(np.dtype(feature.dtype).newbyteorder("<"))


def measure_columns(table: pa.Table, features: Sequence[Feature], sampled: np.ndarray) -> dict[str, Any]:
    """For the features that `table` has columns of. `accumulators.merge` adds the results up."""
    by_name = dict(zip(table.column_names, table.columns, strict=True))
    features = [feature for feature in features if feature.name in by_name]
    measured: dict[str, Any] = {"records": len(table), "sampled": int(sampled.sum())}
    measured["absent"] = {feature.name: by_name[feature.name].null_count for feature in features}
    measured |= {"numbers": {}, "texts": {}, "long": {}, "lengths": {}}
    if scalars := _scalars(features):
        matrix, measured["long"] = _scalar_matrix(by_name, scalars, len(table))
        measured["numbers"][_SCALARS] = measure_matrix(matrix) | {"sample": [matrix[sampled]]}
    for feature in features:
        if _is_scalar(feature):
            continue
        column = columns.whole(by_name[feature.name])
        if feature.shape and not feature.columns and column.null_count < len(column):
            measured["lengths"][feature.name] = _lengths(column, feature)
        if _is_text(feature):
            measured["texts"][feature.name] = _measure_texts(column, feature, sampled)
        elif feature.columns and not column.null_count:
            matrix = elements(column, feature).reshape(len(column), len(feature.columns))
            measured["numbers"][feature.name] = measure_matrix(matrix) | {"sample": [matrix[sampled]]}
        else:
            measured["numbers"][feature.name] = _measure_tensors(column, feature, sampled)
    return measured


def _scalar_matrix(
    by_name: dict[str, columns.Column], scalars: list[Feature], rows: int
) -> tuple[np.ndarray, dict[str, _Extremes]]:
    """Also the extremes of 64-bit integers, whose last digits the matrix loses beyond 2**53."""
    matrix, long = np.empty((rows, len(scalars)), order="F"), {}
    for i, feature in enumerate(scalars):
        column = by_name[feature.name]
        values = elements(column, feature)
        if column.null_count:
            matrix[:, i] = np.nan
            matrix[:, i][column.is_valid().to_numpy(zero_copy_only=False)] = values
        else:
            matrix[:, i] = values
        if values.dtype.kind in "iu" and values.itemsize == 8 and len(values):
            long[feature.name] = _Extremes(values.min(), values.max())
    return matrix, long


def _measure_tensors(column: pa.Array, feature: Feature, sampled: np.ndarray) -> dict[str, Any]:
    """Over all their elements."""
    values = elements(column, feature)
    some = values if sampled.all() else elements(column.filter(sampled), feature)
    if len(some) > (most := _SAMPLED_ELEMENTS * int(sampled.sum())):
        some = some[np.random.default_rng(0).integers(len(some), size=most)]
    if "complex" in feature.dtype:
        values, some = np.abs(values), np.abs(some)
    return measure_matrix(values[:, None]) | {"sample": [some[:, None]]}


def _lengths(column: pa.Array, feature: Feature) -> _Extremes:
    """The fewest and the most elements in a record."""
    if pa.types.is_nested(column.type):
        lengths = column.value_lengths().drop_null().to_numpy()
    else:
        lengths = pc.binary_length(column).drop_null().to_numpy() // np.dtype(feature.dtype).itemsize
    return _Extremes(lengths.min(), lengths.max())


def measure_matrix(matrix: np.ndarray) -> dict[str, Any]:
    """Of each column. NaN is missing, and infinities are counted apart."""
    rows, width = matrix.shape
    step = max(_CHUNK // width, 1024 if matrix.flags.f_contiguous else 64)
    with np.errstate(invalid="ignore", over="ignore"):
        chunks = [_measure_chunk(matrix[start : start + step]) for start in range(0, max(rows, 1), step)]
    count, mean, variance, least, most, gaps, zeros = map(np.stack, zip(*chunks, strict=True))
    return {
        "values": rows,
        "gaps": gaps.sum(axis=0),
        "zeros": zeros.sum(axis=0),
        "moments": Moments.pooled(count, mean, variance),
        "extremes": _Extremes(least.min(axis=0), most.max(axis=0)),
    }


def _measure_chunk(chunk: np.ndarray) -> tuple[np.ndarray, ...]:
    """Count, mean, variance, least and most of each column's finite values; then its gaps and its zeros."""
    rows, width = chunk.shape
    values, count, odd = chunk.astype(np.float64), np.full(width, rows), None
    least, most = np.full(width, np.inf), np.full(width, -np.inf)
    gaps, zeros = np.zeros((2, width), np.int64)
    if rows:
        least, most = chunk.min(axis=0).astype(np.float64), chunk.max(axis=0).astype(np.float64)
    if not chunk.all():
        zeros += rows - np.count_nonzero(chunk, axis=0 if width > 1 else None)
    if not np.isfinite(least + most).all():
        gaps, odd = np.isnan(values).sum(axis=0), ~np.isfinite(values)
        count -= odd.sum(axis=0)
        values[odd] = np.nan
        least, most = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
        values[odd] = 0
    mean = values.sum(axis=0) / np.maximum(count, 1)
    if chunk.itemsize == width == 1:  # pixels: whole sums are exact, in whatever order BLAS adds
        squares = values[:, 0] @ values[:, 0] - count * mean**2
    else:
        values -= mean
        if odd is not None:
            values[odd] = 0
        squares = np.einsum("ij,ij->j", values, values)
    return count, mean, squares / np.maximum(count, 1), least, most, gaps, zeros


def _measure_texts(column: pa.Array, feature: Feature, sampled: np.ndarray) -> dict[str, Any]:
    values, some = (
        (c.flatten() if pa.types.is_nested(c.type) else c).drop_null()
        for c in (column, column.filter(sampled))
    )
    lengths = pc.binary_length(values).to_numpy()
    found = {"values": len(values), "bytes": int(lengths.sum())}
    if feature.dtype == "bytes":
        return found
    counts = None
    if lengths.max(initial=0) <= MAX_SHOWN and len(pc.unique(values[: MAX_DISTINCT + 1])) <= MAX_DISTINCT:
        counts = _counted(values.cast(pa.large_string()), MAX_DISTINCT)
    shown = pc.utf8_slice_codeunits(some.cast(pa.large_string()), 0, MAX_SHOWN)
    return found | {"distinct": _Distinct(counts), "sample": [columns.pack(pa.table({"value": shown}))]}


def _counted(values: columns.Column, most: float = math.inf) -> Counter[str] | None:
    counted = pc.value_counts(values)
    if len(counted) > most:
        return None
    return Counter(dict(zip(*(field.to_pylist() for field in counted.flatten()), strict=True)))


def describe_columns(
    measured: dict[str, Any], features: Sequence[Feature]
) -> tuple[dict[str, Any], list[str]]:
    """The "columns" of statistics.json, and the features that some record lacks, wholly or in part."""
    features = [feature for feature in features if feature.name in measured.get("absent", ())]
    scalars = {feature.name: i for i, feature in enumerate(_scalars(features))}
    ordered = {
        key: np.sort(np.ascontiguousarray(np.concatenate(found["sample"]).T))
        for key, found in measured.get("numbers", {}).items()
    }
    described: dict[str, Any] = {}
    lacking = []
    for feature in features:
        absent, entries = measured["absent"][feature.name], {}
        if _is_text(feature):
            entries[feature.name] = _describe_texts(measured["texts"][feature.name], absent)
        else:
            key = _SCALARS if feature.name in scalars else feature.name
            for i, name in enumerate(feature.columns or [feature.name], scalars.get(feature.name, 0)):
                entries[name] = _describe(
                    measured["numbers"][key], i, ordered[key][i], feature, measured["sampled"]
                )
            if feature.shape and not feature.columns:
                entries[feature.name]["missing"] += absent
            if long := measured["long"].get(feature.name):
                entries[feature.name] |= {"min": int(long.least), "max": int(long.most)}
        if lengths := measured["lengths"].get(feature.name):
            entries[feature.name] |= {"absent": absent, "lengths": [int(lengths.least), int(lengths.most)]}
        described |= {name: {"dtype": feature.dtype, **entry} for name, entry in entries.items()}
        if absent or (feature.columns and any(entry["missing"] for entry in entries.values())):
            lacking.append(feature.name)
    return described, lacking


def _describe(
    found: dict[str, Any], i: int, ordered: np.ndarray, feature: Feature, records: int
) -> dict[str, Any]:
    moments, missing = found["moments"], int(found["gaps"][i])
    finite = int(moments.count[i])
    entry: dict[str, Any] = {"count": found["values"] - missing, "missing": missing}
    if entry["count"] > finite:
        entry["infinite"] = entry["count"] - finite
    if not finite:
        return entry | dict.fromkeys(("mean", "std", "min", "max"))
    integer = np.dtype(feature.dtype).kind in "iub"
    least, most = (float(edge[i]) for edge in (found["extremes"].least, found["extremes"].most))
    entry |= {
        "mean": float(moments.mean[i]),
        "std": math.sqrt(moments.squares[i] / (finite - 1)) if finite > 1 else None,
        "min": int(least) if integer else least,
        "max": int(most) if integer else most,
        "zeros": int(found["zeros"][i]),
    }
    ordered = ordered.astype(np.float64)
    ordered = ordered[np.searchsorted(ordered, least) : np.searchsorted(ordered, most, "right")]
    entry["sample"] = len(ordered)
    if len(ordered):
        entry |= _quantiles(ordered, finite, records)
        entry["histogram"] = _histogram(ordered, least, most, integer)
        if integer and max(-least, most) < 2**53:
            entry |= _commonest(ordered, finite)
    return entry


def _quantiles(ordered: np.ndarray, values: int, records: int) -> dict[str, Any]:
    """From a sorted sample of `values` values, which came from `records` records."""
    size = len(ordered)
    ranks = np.multiply(QUANTILES, size - 1)
    low, share = ranks.astype(np.int64), ranks % 1
    quantiles = ordered[low] + (ordered[np.minimum(low + 1, size - 1)] / 2 - ordered[low] / 2) * share * 2
    # The elements of one record are not independent, so they count as one.
    independent = max(1, min(size, records))
    return {
        "quantiles": dict(zip(map(str, QUANTILES), quantiles.tolist(), strict=True)),
        "quantile_error": 0.0 if size == values else min(1.0, math.sqrt(math.log(200) / 2 / independent)),
    }


def _histogram(ordered: np.ndarray, least: float, most: float, integer: bool) -> dict[str, Any]:
    if integer and most - least < BINS and abs(most) < 2**52:
        edges = np.arange(least - 0.5, most + 1)
    else:
        steps = np.linspace(0, 1, BINS + 1 if most > least else 2)
        edges = np.maximum.accumulate(least * (1 - steps) + most * steps)
    counts = np.diff(np.searchsorted(ordered, edges[1:-1]), prepend=0, append=len(ordered))
    return {"edges": edges.tolist(), "counts": counts.tolist()}


def _commonest(ordered: np.ndarray, values: int) -> dict[str, Any]:
    starts = columns.runs(ordered)
    counts = np.diff(starts)
    top = [
        {"value": int(ordered[starts[k]]), "count": round(counts[k] * values / len(ordered))}
        for k in np.argsort(-counts, kind="stable")[:TOP].tolist()
    ]
    return {"top": top, "top_exact": len(ordered) == values}


def _describe_texts(found: dict[str, Any], absent: int) -> dict[str, Any]:
    count = found["values"]
    entry = {"count": count, "missing": absent, "mean_bytes": found["bytes"] / count if count else None}
    if "distinct" not in found:
        return entry
    counts = exact = found["distinct"].counts
    if exact is None:
        counts = _counted(pa.concat_tables(map(columns.unpack, found["sample"]))["value"])
    scale = count / max(counts.total(), 1)
    top = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:TOP]
    return entry | {
        "distinct": None if exact is None else len(exact),
        # A value that the sample holds once may well be the only one of its kind.
        "top": [{"value": value, "count": round(n * scale) if n > 1 else 1} for value, n in top],
        "top_exact": exact is not None,
    }
