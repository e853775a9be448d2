"""Bounding boxes, as an annotation."""

import dataclasses
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from evenshard.common.columns import Column
from evenshard.format.image_keys import CLASS_LABEL
from evenshard.format.record_schema import RecordSchema
from evenshard.format.rope import Rope
from evenshard.sources.annotations import records
from evenshard.sources.annotations.base import Annotation, Description, ImageBatch, Matching, Reading
from evenshard.sources.images.finding import kind_of_file
from evenshard.sources.images.options import Images
from evenshard.sources.images.samples import CLASSES, ImageSettings, Samples

_PREFIX = "box_"


class Boxes(Annotation):
    key = "boxes"

    def match(self, samples: Samples, matching: Matching) -> Samples:
        options, notes = matching.options, matching.notes
        if not options.boxes:
            return samples
        from evenshard.sources.annotations.joining import read_annotations

        images = pa.table({"name": samples.name, "full": samples.path, "split": samples.split})
        joined = read_annotations(
            options.boxes,
            images,
            matching.work,
            look_beside=not matching.build.split,
            chosen=bool(options.list),
        )
        notes.add(joined.notes)
        for path, names in joined.files.items():
            if any(f"{path}/".startswith(f"{given.path}/") for given in options.input):
                # Listing took these for files that are not data.
                notes.skipped = Counter(notes.skipped) - Counter(map(kind_of_file, names))
        table = joined.table
        matching.class_numbers = joined.class_numbers
        matching.understood += joined.understood
        matching.settle(features=matching.settings.features + records.box_features(table.column_names))
        samples = samples.replace(split=table["split"], classes=pa.nulls(len(samples), CLASSES))
        boxes = {key: table[key] for key in table.column_names if key.startswith(_PREFIX)}
        return samples.with_values(boxes).filter(table["keep"].to_numpy())

    def read(self, batch: ImageBatch) -> Reading:
        return _BatchBoxes(batch) if CLASS_LABEL in batch.settings.features else Reading()

    def complete(
        self, schema: RecordSchema, settings: ImageSettings, counts: Counter[str], options: Images
    ) -> RecordSchema:
        if CLASS_LABEL not in schema.features:
            return schema
        return dataclasses.replace(schema, first_class=1, integer_labels=False)

    def is_in(self, refs: pa.Table, schema: RecordSchema) -> bool:
        return "box_xmin" in refs.column_names

    def encode(self, refs: pa.Table, row_data: pa.Table | None) -> list[Rope]:
        return records.encode_boxes(refs)

    def measure(self, refs: pa.Table, schema: RecordSchema, sampled: np.ndarray) -> dict[str, Any]:
        return records.measure_boxes(refs)

    def describe(self, measured: dict[str, Any], schema: RecordSchema) -> Description:
        return Description(*records.describe_boxes(measured))


class _BatchBoxes(Reading):
    def __init__(self, batch: ImageBatch) -> None:
        super().__init__()
        self.notes = batch.notes
        self.given = pa.table({"split": batch.samples.split, **batch.samples.values})
        # Each image's own height, width and EXIF turn.
        self.shapes = np.array([(each.height, each.width, each.orientation) for each in batch.headers])

    def fit(
        self, rows: np.ndarray, refs: dict[str, Column], row_data: dict[str, Column], schema: RecordSchema
    ) -> None:
        height, width, orientation = self.shapes[rows].T
        fitted = records.fit_boxes(
            self.given.take(rows),
            refs["name"].to_pylist(),
            height,
            width,
            orientation,
            refs["height"],
            refs["width"],
            self.notes,
        )
        for key in [key for key in refs if key.startswith(_PREFIX)]:
            del refs[key]
        refs.update(zip(fitted.column_names, fitted.columns, strict=True))
