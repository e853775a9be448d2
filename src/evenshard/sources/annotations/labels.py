"""An image's own classes, and the further columns of its label file."""

import dataclasses
import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.format import example
from evenshard.format.image_keys import LABEL, LABEL_TEXT
from evenshard.format.record_schema import Feature, RecordSchema
from evenshard.format.rope import Rope
from evenshard.sources.annotations.base import Annotation, Description, ImageBatch, Matching, Reading
from evenshard.sources.images.options import Images
from evenshard.sources.images.samples import COLUMN, EMBEDDED, MEMBER, ImageSettings, Samples, is_set
from evenshard.sources.images.scanning import METADATA
from evenshard.storage import files


class Labels(Annotation):
    key = "labels"

    def match(self, samples: Samples, matching: Matching) -> Samples:
        described = [
            each
            for each in matching.side_files
            if re.search(METADATA, each.file.name) and each.file.name not in matching.claimed
        ]
        embedded = any(key.startswith((EMBEDDED, MEMBER)) for key in samples.values)
        if not (matching.options.labels or described or embedded):
            return samples
        # These need the parser of tables, which is slow to import.
        from evenshard.sources.annotations.embedded import with_embedded
        from evenshard.sources.annotations.label_files import join_labels, join_metadata

        samples = with_embedded(samples, matching)
        if matching.options.labels:
            return join_labels(samples, matching)
        return join_metadata(samples, described, matching)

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

    def encode(self, refs: pa.Table, schema: RecordSchema) -> list[Rope]:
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

    def match(self, samples: Samples, matching: Matching) -> Samples:
        """A table's further columns of images stay encoded."""
        names = [key.removeprefix(COLUMN) for key in samples.companions if key.startswith(COLUMN)]
        matching.settle(
            features=(*matching.settings.features, *(Feature(n, "bytes", "bytes") for n in names))
        )
        return samples

    def read(self, batch: ImageBatch) -> Reading:
        return _EncodedColumns(batch.samples)

    def is_in(self, refs: pa.Table, schema: RecordSchema) -> bool:
        return bool(_columns(refs))

    def encode(self, refs: pa.Table, schema: RecordSchema) -> list[Rope]:
        return [example.feature(name, column) for name, column in _columns(refs).items()]

    def measure(self, refs: pa.Table, schema: RecordSchema, sampled: np.ndarray) -> dict[str, Any]:
        from evenshard.stats.column_stats import measure_columns

        return measure_columns(pa.table(_columns(refs)), schema.features, sampled)

    def describe(self, measured: dict[str, Any], schema: RecordSchema) -> Description:
        from evenshard.stats.column_stats import describe_columns

        statistics, missing = describe_columns(measured, schema.features)
        return Description(statistics, missing=tuple(missing))


class _EncodedColumns(Reading):
    def __init__(self, samples: Samples) -> None:
        super().__init__()
        self.columns: dict[str, pa.Array] = {}
        for key, entries in samples.companions.items():
            if key.startswith(COLUMN):
                rows, datas = (
                    np.flatnonzero(is_set(entries["size"])),
                    list[bytes | None]([None] * len(entries)),
                )
                for row, data in zip(rows.tolist(), files.read_entries(entries.take(rows)), strict=True):
                    if isinstance(data, OSError):
                        self.faults[row] = f"its {key.removeprefix(COLUMN)} cannot be read: {data}"
                    else:
                        datas[row] = data
                self.columns[key] = pa.array(datas, pa.large_binary())

    def fit(self, rows: np.ndarray, refs: dict[str, Any], schema: RecordSchema) -> None:
        refs |= {key: column.take(rows) for key, column in self.columns.items()}


def _columns(refs: pa.Table) -> dict[str, columns.Column]:
    return {key.removeprefix(COLUMN): refs[key] for key in refs.column_names if key.startswith(COLUMN)}
