"""Images, as a Source."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.errors import DataError, UsageError
from evenshard.format import example
from evenshard.format.record_schema import Feature, RecordSchema
from evenshard.format.rope import FileRange, Rope
from evenshard.sources.images import bands, finding
from evenshard.sources.images.arranging import arrange
from evenshard.sources.images.checking import Checker, ImageSettings
from evenshard.sources.images.labels import COLUMN
from evenshard.sources.images.options import Images
from evenshard.sources.model import Batch, Listing, Task
from evenshard.sources.options import Build
from evenshard.stats import image_stats

ENCODED, ADDITIONAL = "image/encoded", "image/additional_channels/encoded"
LABEL, TEXT = "image/class/label", "image/class/text"
# Each feature with the column of refs that holds it.
_PLAIN = {
    Feature("image/filename", "string", "bytes"): "name",
    Feature("image/source_id", "string", "bytes"): "name",
    Feature("image/format", "string", "bytes"): "format",
    Feature("image/height", "int64", "int64"): "height",
    Feature("image/width", "int64", "int64"): "width",
    Feature("image/channels", "int64", "int64"): "channels",
}


@dataclasses.dataclass(frozen=True)
class ObservedImages:
    settings: ImageSettings
    kinds: tuple[tuple[tuple[bands.Kind, int], ...], ...]  # for each file of a sample: how many are of each


@dataclasses.dataclass(frozen=True)
class ImageSource:
    options: Images
    build: Build
    kind = "images"
    Observed = ObservedImages
    keeps_duplicates_together = True

    def find(self, work: str) -> Iterator[finding.Piece]:
        return finding.find(self.options.input, work)

    def scan(self, piece: finding.Piece, work: str) -> finding.Scan:
        return finding.scan(piece, work)

    def arrange(self, scans: list[finding.Scan], work: str) -> Iterator[Task | Listing]:
        return arrange(scans, self.options, self.build, work)

    def inspect(self, task: Task, schema: RecordSchema | None) -> Batch:
        samples, settings = task.spec
        checker = Checker(columns.unpack(samples), settings, self.options)
        kinds = checker.kinds()
        observed = (
            ObservedImages(settings, tuple(tuple(each.items()) for each in kinds)) if kinds[0] else None
        )
        nothing = pa.table({"name": pa.array([], pa.large_string())})
        try:
            schema = schema or (self.merge_schemas([observed]) if observed else None)
        except DataError:  # these few cannot be stored as asked, but the set as a whole may be
            return Batch(nothing, None, RecordSchema(), observed, checker.notes)
        refs, row_data = checker.check(schema.image) if schema and schema.image else (nothing, None)
        return Batch(refs, row_data, schema, observed, checker.notes)

    def merge_schemas(self, observed: list[ObservedImages]) -> RecordSchema:
        kinds: dict[int, Counter[bands.Kind]] = {}
        for batch in observed:
            for file, counts in enumerate(batch.kinds):
                kinds.setdefault(file, Counter()).update(dict(counts))
        settings = observed[0].settings
        pixels = bands.pixels_of(tuple(bands.majority(kinds[file]) for file in sorted(kinds)), self.options)
        features = [*_PLAIN, *settings.features, Feature(ENCODED, "bytes", "bytes")]
        if len(pixels.parts) > 1:
            features.append(Feature(ADDITIONAL, "bytes", "bytes", (len(pixels.parts) - 1,)))
        if self.options.boxes:
            return RecordSchema(tuple(features), first_class=1, image=pixels)
        if settings.labelled:
            shape = (None,) if settings.several_classes else ()
            features += [Feature(LABEL, "int64", "int64", shape), Feature(TEXT, "string", "bytes", shape)]
        label = LABEL if settings.labelled else settings.target
        return RecordSchema(tuple(features), label, settings.target, settings.integer_labels, image=pixels)

    def encode(self, refs: pa.Table, row_data: pa.Table | None, schema: RecordSchema) -> Rope:
        assert schema.image
        found = [example.feature(feature.name, refs[column]) for feature, column in _PLAIN.items()]
        found += [example.feature(name, column) for name, column in _columns(refs).items()]
        if self.options.boxes:
            from evenshard.sources.annotations.records import encode_boxes

            found += encode_boxes(refs)
        elif schema.label == LABEL:
            for key, column in ((LABEL, refs["numbers"]), (TEXT, refs["classes"])):
                values, lengths = columns.unlist(column)
                # No label is a feature with no list, which TensorFlow fills with the default.
                starts = pa.array(columns.offsets_of(lengths).astype(np.int32))
                found.append(
                    example.feature(
                        key, pa.ListArray.from_arrays(starts, values, mask=pa.array(lengths == 0))
                    )
                )
        main, *others = (_part(refs, row_data, f"part{number}") for number in range(len(schema.image.parts)))
        found.append(example.bytes_feature(ENCODED, main))
        return example.examples(found + [example.bytes_list_feature(ADDITIONAL, others)] if others else found)

    def measure(
        self, refs: pa.Table, row_data: pa.Table | None, schema: RecordSchema, sampled: Any
    ) -> dict[str, Any]:
        assert schema.image
        found = {"images": image_stats.measure_images(refs, schema.image.channels, sampled)}
        if schema.label == LABEL:
            found["labels"] = {"lacking": int((columns.unlist(refs["classes"])[1] == 0).sum())}
        if self.options.boxes:
            from evenshard.sources.annotations.records import measure_boxes

            found["boxes"] = measure_boxes(refs)
        if further := _columns(refs):
            from evenshard.stats.column_stats import measure_columns

            found["columns"] = measure_columns(pa.table(further), schema.features, sampled)
        return found

    def describe(
        self, measured: dict[str, Any], schema: RecordSchema
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        assert schema.image
        described, facts = image_stats.describe_images(measured["images"], schema.image)
        facts["missing"] = [LABEL, TEXT] if measured.get("labels", {}).get("lacking") else []
        if "boxes" in measured:
            from evenshard.sources.annotations.records import describe_boxes

            described["boxes"], more = describe_boxes(measured["boxes"])
            facts |= more
        if "columns" in measured:
            from evenshard.stats.column_stats import describe_columns

            described["columns"], missing = describe_columns(measured["columns"], schema.features)
            facts["missing"] += missing
        return described, facts


def _columns(refs: pa.Table) -> dict[str, Any]:
    """The further columns of --labels."""
    return {key.removeprefix(COLUMN): refs[key] for key in refs.column_names if key.startswith(COLUMN)}


def _part(refs: pa.Table, row_data: pa.Table | None, part: str) -> Rope:
    """Each record's bytes are either carried or still in their file; the other is empty."""
    offset, size, hashes = (refs[f"{part}/{key}"].to_numpy() for key in ("offset", "size", "hash"))
    ropes = (
        [Rope.of(FileRange(columns.whole(refs[f"{part}/path"]), offset, size, hashes))] if size.any() else []
    )
    if row_data is not None and part in row_data.column_names:
        ropes.append(Rope.of(row_data[part]))
    return Rope.concat(ropes)


def open_source(options: Images, build: Build, work: str) -> ImageSource:
    if build.group_by and not (build.group_pattern or options.labels):
        raise UsageError(
            f"--group-by {build.group_by}: give a pattern like '{{group}}_*.png' or a --labels column"
        )
    return ImageSource(options, build)
