"""Images, as a Source."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from evenshard.errors import DataError
from evenshard.format import example
from evenshard.format.manifest import Manifest
from evenshard.format.record_schema import Feature, Pixels, RecordSchema
from evenshard.format.rope import Rope
from evenshard.sources.annotations.kinds import ANNOTATIONS
from evenshard.sources.images import bands, finding, scanning
from evenshard.sources.images.arranging import arrange
from evenshard.sources.images.checking import Checker
from evenshard.sources.images.known import KnownImages
from evenshard.sources.images.options import Images
from evenshard.sources.images.parts import part_bytes
from evenshard.sources.images.samples import ImageSettings, Samples
from evenshard.sources.model import Batch, Listing, Task
from evenshard.sources.options import Build
from evenshard.stats import image_stats

ENCODED, ADDITIONAL = "image/encoded", "image/additional_channels/encoded"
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
    annotations: dict[str, int]  # the counts of their readings


@dataclasses.dataclass(frozen=True)
class ImageSource:
    options: Images
    build: Build
    work: str | None = None  # where large converted images wait; without it, in memory
    known: KnownImages | None = None
    kind = "images"
    Observed = ObservedImages

    def updating(self, folder: str, old: Manifest, options: dict[str, Any]) -> "ImageSource":
        return dataclasses.replace(self, known=KnownImages.of(folder, old, options))

    def find(self, work: str) -> Iterator[finding.Piece]:
        return finding.find(self.options.input, work)

    def scan(self, piece: finding.Piece, work: str) -> scanning.Scan:
        return scanning.scan(piece, work)

    def arrange(self, scans: list[scanning.Scan], work: str) -> Iterator[Task | Listing]:
        return arrange(scans, self.options, self.build, work)

    def inspect(self, task: Task, schema: RecordSchema | None) -> Batch:
        packed, settings = task.spec
        checker = Checker(Samples.unpack(packed), settings, self.options)
        nothing = pa.table({"name": pa.array([], pa.large_string())})
        if not checker.headers:
            return Batch(nothing, None, schema, None, checker.notes)
        kinds = tuple(tuple(each.items()) for each in checker.kinds())
        observed = ObservedImages(settings, kinds, dict(checker.annotation_counts()))
        try:
            schema = schema or self.merge_schemas([observed])
        except DataError:  # these few cannot be stored as asked, but the set as a whole may be
            return Batch(nothing, None, RecordSchema(), observed, checker.notes)
        refs, row_data = checker.check(schema, self.work, self.known)
        return Batch(refs, row_data, schema, observed, checker.notes)

    def merge_schemas(self, observed: list[ObservedImages]) -> RecordSchema:
        settings = observed[0].settings
        kinds = [Counter[bands.Kind]() for _ in settings.tinted]
        counts = Counter[str]()
        for batch in observed:
            counts.update(batch.annotations)
            for total, own in zip(kinds, batch.kinds, strict=True):
                total.update(dict(own))
        pixels = bands.pixels_of(
            tuple(bands.majority(each, self.options.bit_depth) for each in kinds), self.options
        )
        return image_schema(pixels, settings, counts, self.options)

    def encode(self, refs: pa.Table, row_data: pa.Table | None, schema: RecordSchema) -> Rope:
        assert schema.image
        features = [example.feature(feature.name, refs[column]) for feature, column in _PLAIN.items()]
        for annotation in ANNOTATIONS:
            if annotation.is_in(refs, schema):
                features += annotation.encode(refs, schema)
        main, *others = (part_bytes(refs, row_data, number) for number in range(len(schema.image.parts)))
        features.append(example.bytes_feature(ENCODED, main))
        if others:
            features.append(example.bytes_list_feature(ADDITIONAL, others))
        return example.examples(features)

    def measure(
        self, refs: pa.Table, row_data: pa.Table | None, schema: RecordSchema, sampled: Any
    ) -> dict[str, Any]:
        assert schema.image
        measured = {"images": image_stats.measure_images(refs, schema.image.channels, sampled)}
        for annotation in ANNOTATIONS:
            if annotation.is_in(refs, schema):
                measured[annotation.key] = annotation.measure(refs, schema, sampled)
        return measured

    def describe(
        self, measured: dict[str, Any], schema: RecordSchema
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        assert schema.image
        statistics, facts = image_stats.describe_images(measured["images"], schema.image)
        facts["missing"] = []
        for annotation in reversed(ANNOTATIONS):
            if annotation.key in measured:
                description = annotation.describe(measured[annotation.key], schema)
                if description.statistics is not None:
                    statistics[annotation.key] = description.statistics
                facts |= description.facts
                facts["missing"] += description.missing
        return statistics, facts


def image_schema(
    pixels: Pixels, settings: ImageSettings, counts: Counter[str], options: Images
) -> RecordSchema:
    """`counts` are those of the annotations' readings."""
    features = [*_PLAIN, *settings.features, Feature(ENCODED, "bytes", "bytes")]
    if len(pixels.parts) > 1:
        features.append(Feature(ADDITIONAL, "bytes", "bytes", (len(pixels.parts) - 1,)))
    schema = RecordSchema(tuple(features), integer_labels=settings.integer_labels, image=pixels)
    for annotation in ANNOTATIONS:
        schema = annotation.complete(schema, settings, counts, options)
    return schema


def open_source(options: Images, build: Build, work: str) -> ImageSource:
    return ImageSource(options, build, work)
