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
from evenshard.sources.annotations import box_records
from evenshard.sources.annotations.base import Annotation, Description, ImageBatch, Matching, Reading
from evenshard.sources.annotations.box_geometry import PlacedBoxes, check_not_misread
from evenshard.sources.images.options import Images
from evenshard.sources.images.samples import CLASSES, ImageSettings, Samples

_PREFIX = "box_"


class Boxes(Annotation):
    key = "boxes"

    def match(self, samples: Samples, matching: Matching) -> Samples:
        options, build = matching.options, matching.build
        if not options.boxes:
            return samples
        from evenshard.sources.annotations.joining import read_annotations

        joined = read_annotations(
            options.boxes,
            samples.as_images(),
            matching.work,
            not build.split,
            matching.selected,
            build.keep_na,
        )
        matching.notes.add(joined.notes)
        for path, names in joined.files.items():
            if matching.is_in_input(path):
                matching.count_as_used(names)
                matching.claimed |= names
        table = joined.table
        matching.class_numbers = joined.class_numbers
        matching.understood += joined.understood
        matching.settle(features=matching.settings.features + box_records.box_features(table.column_names))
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
        if not options.clip_boxes:
            check_not_misread(counts)
        return dataclasses.replace(schema, first_class=1, integer_labels=False)

    def is_in(self, refs: pa.Table, schema: RecordSchema) -> bool:
        return "box_xmin" in refs.column_names

    def encode(self, refs: pa.Table, schema: RecordSchema) -> list[Rope]:
        return box_records.encode_boxes(refs)

    def measure(self, refs: pa.Table, schema: RecordSchema, sampled: np.ndarray) -> dict[str, Any]:
        return box_records.measure_boxes(refs)

    def describe(self, measured: dict[str, Any], schema: RecordSchema) -> Description:
        return Description(*box_records.describe_boxes(measured))


class _BatchBoxes(Reading):
    def __init__(self, batch: ImageBatch) -> None:
        super().__init__()
        samples, self.notes = batch.samples, batch.notes
        shapes = np.array([(each.width, each.height, each.orientation) for each in batch.headers])
        given = pa.table({"name": samples.name, "split": samples.split, **samples.values})
        self.boxes = PlacedBoxes(given, shapes[:, :2], shapes[:, 2])
        self.counts = self.boxes.signs_of_misreading()

    def fit(self, rows: np.ndarray, refs: dict[str, Column], schema: RecordSchema) -> None:
        for key in [key for key in refs if key.startswith(_PREFIX)]:
            del refs[key]
        refs |= self.boxes.fitted(rows, np.asarray(refs["height"], float) * refs["width"], self.notes)
