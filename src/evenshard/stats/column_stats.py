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


def _scalars(features: Sequence[Feature]) -> list[Feature]:
    return [f for f in features if not f.shape and not _is_text(f) and "complex" not in f.dtype]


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
    """For the features that `table` has columns of. `tally.merge` adds the results up."""
    by_name = dict(zip(table.column_names, table.columns, strict=True))
    features = [feature for feature in features if feature.name in by_name]
    found: dict[str, Any] = {"records": len(table), "sampled": int(sampled.sum()), "numbers": {}, "texts": {}}
    found["absent"] = {feature.name: by_name[feature.name].null_count for feature in features}
    found["long"], found["lengths"] = {}, {}
    if scalars := _scalars(features):
        matrix = np.full((len(table), len(scalars)), np.nan, order="F")
        for i, feature in enumerate(scalars):
            column = by_name[feature.name]
            values = elements(column, feature)
            rows = column.is_valid().to_numpy(zero_copy_only=False) if column.null_count else slice(None)
            matrix[rows, i] = values
            if values.dtype.kind in "iu" and values.itemsize == 8 and len(values):
                # Beyond 2**53, the matrix has lost their last digits.
                found["long"][feature.name] = _Extremes(values.min(), values.max())
        found["numbers"][_SCALARS] = measure_matrix(matrix) | {"sample": [matrix[sampled]]}
    for feature in features:
        column = columns.whole(by_name[feature.name])
        if feature.shape and not feature.columns and column.null_count < len(column):
            found["lengths"][feature.name] = _lengths(column, feature)
        if _is_text(feature):
            found["texts"][feature.name] = _measure_texts(column, feature, sampled)
        elif feature.columns and not column.null_count:
            matrix = elements(column, feature).reshape(len(column), len(feature.columns))
            found["numbers"][feature.name] = measure_matrix(matrix) | {"sample": [matrix[sampled]]}
        elif feature.shape or "complex" in feature.dtype:
            values, some = (
                elements(c, feature) for c in (column, column if sampled.all() else column.filter(sampled))
            )
            if len(some) > (most := _SAMPLED_ELEMENTS * found["sampled"]):
                some = some[np.random.default_rng(0).integers(len(some), size=most)]
            if "complex" in feature.dtype:
                values, some = np.abs(values), np.abs(some)
            found["numbers"][feature.name] = measure_matrix(values[:, None]) | {"sample": [some[:, None]]}
    return found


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
    parts, gaps, zeros = [], np.zeros(width, np.int64), np.zeros(width, np.int64)
    with np.errstate(invalid="ignore", over="ignore"):
        for start in range(0, max(rows, 1), step):
            own = matrix[start : start + step]
            part, count, odd = own.astype(np.float64), np.full(width, len(own)), None
            least, most = np.full(width, np.inf), np.full(width, -np.inf)
            if len(own):
                least, most = own.min(axis=0).astype(np.float64), own.max(axis=0).astype(np.float64)
            if not own.all():
                zeros += len(own) - np.count_nonzero(own, axis=0 if width > 1 else None)
            if not np.isfinite(least + most).all():
                gaps += np.isnan(part).sum(axis=0)
                odd = ~np.isfinite(part)
                count -= odd.sum(axis=0)
                part[odd] = np.nan
                least, most = np.fmin.reduce(part, initial=np.inf), np.fmax.reduce(part, initial=-np.inf)
                part[odd] = 0
            mean = part.sum(axis=0) / np.maximum(count, 1)
            if own.itemsize == width == 1:  # pixels: whole sums are exact, in whatever order BLAS adds
                squares = part[:, 0] @ part[:, 0] - count * mean**2
            else:
                part -= mean
                if odd is not None:
                    part[odd] = 0
                squares = np.einsum("ij,ij->j", part, part)
            parts.append((count, mean, squares / np.maximum(count, 1), least, most))
    count, mean, variance, least, most = map(np.stack, zip(*parts, strict=True))
    return {
        "values": rows,
        "gaps": gaps,
        "zeros": zeros,
        "moments": Moments.pooled(count, mean, variance),
        "extremes": _Extremes(least.min(axis=0), most.max(axis=0)),
    }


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
    size = entry["sample"] = len(ordered)
    if not size:
        return entry
    ranks = np.multiply(QUANTILES, size - 1)
    low, share = ranks.astype(np.int64), ranks % 1
    quantiles = ordered[low] + (ordered[np.minimum(low + 1, size - 1)] / 2 - ordered[low] / 2) * share * 2
    entry["quantiles"] = dict(zip(map(str, QUANTILES), quantiles.tolist(), strict=True))
    # The elements of one record are not independent, so they count as one.
    independent = max(1, min(size, records))
    entry["quantile_error"] = 0.0 if size == finite else min(1.0, math.sqrt(math.log(200) / 2 / independent))
    if integer and most - least < BINS and abs(most) < 2**52:
        edges = np.arange(least - 0.5, most + 1)
    else:
        steps = np.linspace(0, 1, BINS + 1 if most > least else 2)
        edges = np.maximum.accumulate(least * (1 - steps) + most * steps)
    counts = np.diff(np.searchsorted(ordered, edges[1:-1]), prepend=0, append=size)
    entry["histogram"] = {"edges": edges.tolist(), "counts": counts.tolist()}
    if integer and max(-least, most) < 2**53:
        starts = columns.runs(ordered)
        top = np.argsort(-np.diff(starts), kind="stable")[:TOP]
        entry["top"] = [
            {"value": int(ordered[starts[k]]), "count": round((starts[k + 1] - starts[k]) * finite / size)}
            for k in top.tolist()
        ]
        entry["top_exact"] = size == finite
    return entry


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
