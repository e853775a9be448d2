"""Any source's records as columns, and those columns as the tensors that a preprocessing_fn is given."""

import dataclasses
import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.format.record_schema import LABEL_KEY, NAME_KEY, Feature
from evenshard.sources.tables.numbers import mask
from evenshard.stats.column_stats import elements
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.job import Job
from evenshard.steps.measuring import SplitStatistics


@dataclasses.dataclass(frozen=True)
class Input:
    feature: Feature
    # int64, float32, string or float64. The last is fed as decimal text, since neither a schema nor the
    # transform's Keras layer takes float64.
    dtype: str

    @property
    def dense(self) -> bool:
        return None not in self.feature.shape

    @property
    def fed(self) -> str:
        return "string" if self.dtype == "float64" else self.dtype

    @property
    def type(self) -> pa.DataType:
        return pa.large_list(pa.large_binary() if self.fed == "string" else pa.type_for_alias(self.fed))


def inputs(job: Job, summary: DatasetSummary, statistics: dict[str, SplitStatistics]) -> dict[str, Input]:
    schema, found = summary.schema, {}
    missing = {name for each in statistics.values() for name in each.facts.get("missing", ())}
    for feature in schema.features:
        if feature.name in (NAME_KEY, LABEL_KEY) or "complex" in feature.dtype:
            continue
        seen = [each.described.get("columns", {}).get(feature.name, {}) for each in statistics.values()]
        large = max(abs(column.get(end) or 0) for column in seen for end in ("min", "max")) > 2**24
        is_class = feature.name == schema.label and summary.classes
        needs_nan = feature.name in missing and not is_class and None not in feature.shape
        if feature.storage == "bytes":
            dtype = "string"
        elif np.dtype(feature.dtype).kind in "iub":
            dtype = "int64" if not needs_nan else "float64" if large else "float32"
        else:
            # An array is float64 by habit, and a table's column by need.
            wide = feature.dtype == "float64" and (large or job.source.kind != "arrays")
            dtype = "float64" if wide else "float32"
        found[feature.name] = Input(feature, dtype)
    return found


def tensor_values(column: pa.Array, given: Input) -> pa.Array:
    """A flat list for each record. In a dense tensor, a missing value is NaN, the empty text, or class -1."""
    feature, kind = given.feature, given.type.value_type
    if feature.storage == "bytes":
        flat = (column.flatten() if pa.types.is_nested(column.type) else column.drop_null()).cast(kind)
    else:
        flat = pa.array(elements(column, feature).astype(given.dtype, copy=False))
        flat = flat.cast(pa.large_string()).cast(kind) if given.dtype == "float64" else flat
    if not given.dense:
        if pa.types.is_nested(column.type):
            lengths = columns.unlist(column)[1]
        else:
            lengths = pc.binary_length(column).fill_null(0).to_numpy() // np.dtype(feature.dtype).itemsize
        return pa.LargeListArray.from_arrays(columns.offsets_of(lengths), flat)
    size = math.prod(filter(None, feature.shape))
    if column.null_count:
        present = np.repeat(mask(column.is_valid()), size)
        filler = {"string": b"", "int64": -1}.get(given.fed, math.nan)
        flat = flat.take(pa.array(np.cumsum(present) - 1, mask=~present)).fill_null(filler)
    return pa.LargeListArray.from_arrays(np.arange(len(column) + 1) * size, flat)


def record_batch(table: dict[str, pa.Array], wanted: dict[str, Input]) -> pa.RecordBatch:
    return pa.record_batch({name: tensor_values(table[name], given) for name, given in wanted.items()})
