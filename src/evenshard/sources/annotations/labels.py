"""An image's own classes, and the further columns of its label file."""

import dataclasses
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.format import example
from evenshard.format.image_keys import LABEL, LABEL_TEXT
from evenshard.format.record_schema import Feature, RecordSchema
from evenshard.format.rope import Rope
from evenshard.sources.annotations.base import Annotation, Description, Matching
from evenshard.sources.images.options import Images
from evenshard.sources.images.samples import COLUMN, ImageSettings, Samples


class Labels(Annotation):
    key = "labels"

    def match(self, samples: Samples, matching: Matching) -> Samples:
        if not matching.options.labels:
            return samples
        from evenshard.sources.annotations.label_files import join_labels

        return join_labels(samples, matching)

    def complete(
        self, schema: RecordSchema, settings: ImageSettings, counts: Counter[str], options: Images
    ) -> RecordSchema:
        if not settings.labelled:
            return dataclasses.replace(schema, label=settings.target, label_column=settings.target)
        shape = (None,) if settings.several_classes else ()
        added = Feature(LABEL, "int64", "int64", shape), Feature(LABEL_TEXT, "string", "bytes", shape)
        return dataclasses.replace(schema, features=schema.features + added, label=LABEL)

    def is_in(self, refs: pa.Table, schema: RecordSchema) -> bool:
        return schema.label == LABEL

    def encode(self, refs: pa.Table, row_data: pa.Table | None) -> list[Rope]:
        return [
            example.feature(key, _null_if_empty(refs[column]))
            for key, column in ((LABEL, "numbers"), (LABEL_TEXT, "classes"))
        ]

    def measure(self, refs: pa.Table, schema: RecordSchema, sampled: np.ndarray) -> dict[str, Any]:
        return {"lacking": int((columns.unlist(refs["classes"])[1] == 0).sum())}

    def describe(self, measured: dict[str, Any], schema: RecordSchema) -> Description:
        return Description(missing=(LABEL, LABEL_TEXT) if measured["lacking"] else ())


def _null_if_empty(lists: columns.Column) -> pa.Array:
    """No label is a feature with no list, which TensorFlow fills with the default."""
    values, lengths = columns.unlist(lists)
    starts = pa.array(columns.offsets_of(lengths).astype(np.int32))
    return pa.ListArray.from_arrays(starts, values, mask=pa.array(lengths == 0))


class Columns(Annotation):
    """`Labels` matches them, as they come from the same files."""

    key = "columns"

    def is_in(self, refs: pa.Table, schema: RecordSchema) -> bool:
        return bool(_columns(refs))

    def encode(self, refs: pa.Table, row_data: pa.Table | None) -> list[Rope]:
        return [example.feature(name, column) for name, column in _columns(refs).items()]

    def measure(self, refs: pa.Table, schema: RecordSchema, sampled: np.ndarray) -> dict[str, Any]:
        from evenshard.stats.column_stats import measure_columns

        return measure_columns(pa.table(_columns(refs)), schema.features, sampled)

    def describe(self, measured: dict[str, Any], schema: RecordSchema) -> Description:
        from evenshard.stats.column_stats import describe_columns

        statistics, missing = describe_columns(measured, schema.features)
        return Description(statistics, missing=tuple(missing))


def _columns(refs: pa.Table) -> dict[str, columns.Column]:
    return {key.removeprefix(COLUMN): refs[key] for key in refs.column_names if key.startswith(COLUMN)}
