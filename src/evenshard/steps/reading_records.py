"""The steps that give an input to the user, as records."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.common.notes import Notes, Reject
from evenshard.errors import BadRecord
from evenshard.format.manifest import Manifest
from evenshard.format.record_schema import Pixels, RecordSchema
from evenshard.imaging.thumbnails import thumbnail
from evenshard.sources.classes import number_classes
from evenshard.sources.images.options import Images
from evenshard.sources.options import Build, SourceOptions
from evenshard.sources.records import as_read
from evenshard.sources.records.as_read import Columns
from evenshard.sources.records.image_handle import ImageHandle
from evenshard.sources.records.images import ImageMaker
from evenshard.sources.records.keys import Record, key_for
from evenshard.sources.records.origin import Origin, Provenance
from evenshard.sources.records.source import Upstream
from evenshard.sources.records.staging import Staged
from evenshard.stats import image_stats
from evenshard.stats.accumulators import merge
from evenshard.steps import dataset_summary, features
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.inspection import POOL, BatchHandle, Listed
from evenshard.steps.job import Job
from evenshard.steps.references import Refs


@dataclasses.dataclass(frozen=True)
class Reader:
    """An input that is read for the user's code."""

    job: Job  # its images are inspected by their headers alone
    decodes: bool  # whether each is decoded, and so checked, just before it is handed over
    manifest: Manifest | None = None  # where it is a dataset

    @staticmethod
    def of(
        source: SourceOptions, build: Build, output: str, local: bool, work: str | None = None
    ) -> "Reader":
        decodes = not getattr(source, "quick", False)
        source = dataclasses.replace(source, quick=True) if isinstance(source, Images) else source
        build = dataclasses.replace(build, label_map=None, classes=None)  # the writer renames and numbers
        return Reader(Job.of(source, build, output, local, work), decodes)


def summarize(
    job: Job, listed: Listed, schema: RecordSchema | None, handles: Iterable[BatchHandle]
) -> DatasetSummary:
    """As much of a summary as names the records. It is the writer that judges them."""
    totals, ordered = dataset_summary.add_up(listed, handles)
    schema, unlabelled = schema or RecordSchema(), dataset_summary.take_unlabelled(job, totals)
    counts: dict[str, int] = functools.reduce(merge, totals.pop("classes").values(), {})
    classes = number_classes(counts, listed.listing.class_numbers, job.build, schema)
    return DatasetSummary(
        schema, {}, classes, unlabelled, dataset_summary.first_rows(ordered), 1, 0, totals, ""
    )


def scattered(job: Job, handles: Iterable[BatchHandle]) -> list[tuple[int, BatchHandle]]:
    """The last, the first, and then from all over the input: what is wrong with any part of it shows early."""
    ordered = sorted(handles, key=lambda handle: handle.index)
    turns = np.argsort(np.arange(len(ordered)) * 0.6180339887 % 1).tolist()
    turns = [len(ordered) - 1, *(turn for turn in turns if turn != len(ordered) - 1)]
    return [(number, ordered[turn]) for number, turn in enumerate(turns[: len(ordered)])]


def upstream(
    job: Job,
    listed: Listed,
    summary: DatasetSummary,
    handles: Iterable[BatchHandle],
    manifest: Manifest | None,
) -> Upstream:
    totals, decoder = summary.totals, msgspec.json.Decoder(Reject)
    ordered = sorted([listed.handle, *handles], key=lambda handle: handle.index)
    rejects = [reject for handle in ordered for reject in decoder.decode_lines(handle.rejects())]
    notes = Notes(rejects, totals["repairs"], totals["skipped"], [] if manifest else list(totals["guesses"]))
    listing = dataclasses.replace(listed.listing, notes=notes, input_bytes=totals.get("input_bytes"))
    if manifest:
        numbers = dict(zip(manifest.classes, manifest.class_numbers, strict=True))
        listing = dataclasses.replace(listing, class_numbers=numbers or None)
    return Upstream(job.source.kind, _schema(summary, manifest), listing)


def _schema(summary: DatasetSummary, manifest: Manifest | None) -> RecordSchema:
    if manifest is None:
        return summary.schema
    integers = bool(manifest.classes) and manifest.classes == tuple(map(str, manifest.class_numbers))
    return RecordSchema(
        manifest.features, manifest.label, manifest.label_column, integers, image=manifest.image
    )


@dataclasses.dataclass(frozen=True)
class _Content:
    """What a batch holds, whichever source read it."""

    stored: dict[str, pa.Array]  # by the name of the feature
    classes: columns.Column | None  # a list of class names for each record
    images: Iterable[Any] | None = None
    reserved: Columns = dataclasses.field(default_factory=dict)  # boxes, or payloads that are no Examples


class BatchRecords:
    """The records of one batch. Once they have all been taken, `outcome` says which were not fit."""

    def __init__(self, reader: Reader, handle: BatchHandle, summary: DatasetSummary) -> None:
        self._reader, self._handle, self._summary = reader, handle, summary
        self._schema = _schema(summary, reader.manifest)
        self._notes, self._passed = Notes(), Counter[str]()
        self._maker = ImageMaker(Images("records", quick=not reader.decodes))

    def outcome(self) -> Staged:
        return Staged((self._handle.index,), None, self._notes, passed=dict(self._passed))

    def __iter__(self) -> Iterator[Record]:
        refs = Refs(self._summary, self._handle)
        content = self._content(refs)
        reserved, others = self._columns(refs, content)
        records = as_read.joined(reserved, others, len(refs))
        images = [None] * len(refs) if content.images is None else content.images
        provenances = self._provenances(refs, reserved, others)
        for name, record, image, provenance in zip(
            reserved["name"], records, images, provenances, strict=True
        ):
            if image:
                try:
                    image, provenance = self._checked(image, provenance)
                except BadRecord as error:
                    self._notes.rejects.append(Reject(name, str(error), provenance.split))
                    continue
                record[key_for("image", record)] = image
            record[key_for("origin", record)] = Origin(name, provenance)
            self._passed[provenance.split or POOL] += 1
            yield record
            if image:
                image.release()  # the steps that were fused with this one are done with it

    def _content(self, refs: Refs) -> _Content:
        if self._summary.schema.image:
            return self._of_images(refs, self._summary.schema.image)
        if self._reader.job.source.kind == "records":
            return self._of_examples(refs)
        names = [feature.name for feature in self._schema.features]
        stored = features.load_features(self._reader.job, self._summary, self._handle, names)
        return _Content(stored, _classes_of(refs))

    def _of_images(self, refs: Refs, pixels: Pixels) -> _Content:
        table, boxes = refs.table, {}
        if "box_xmin" in table.column_names:
            lists = dict(zip(table.column_names, table.columns, strict=True))
            boxes = as_read.boxes_of(lists, _listed(refs, "classes", None))
        images = as_read.image_handles(table, self._handle.row_data(), pixels, self._reader.decodes)
        return _Content(as_read.further_columns(table), _classes_of(refs), images, boxes)

    def _of_examples(self, refs: Refs) -> _Content:
        """Of a dataset, or of another tool's TFRecords."""
        source, manifest, schema = self._reader.job.source, self._reader.manifest, self._schema
        payloads = source.encode(refs.table, self._handle.row_data(), self._summary.schema).joined()
        if not schema.features:
            return _Content({}, _classes_of(refs), None, {"payload": payloads.to_pylist()})
        stored = features.parsed(payloads, schema.features, refs.table["name"])
        ours = manifest and manifest.kind != "records"
        classes = (
            _stored_classes(stored, manifest, _listed(refs, "split", None))
            if manifest and ours
            else _classes_of(refs)
        )
        if as_read.ENCODED not in stored:
            return _Content(stored, classes)
        images = as_read.stored_images(
            stored, schema.image, manifest.options.get("nodata") if manifest else None
        )
        return _Content(stored, classes, images, as_read.stored_boxes(stored))

    def _columns(self, refs: Refs, content: _Content) -> tuple[Columns, Columns]:
        """Those whose keys have a meaning, and the others."""
        reserved = {"name": refs.table["name"].to_pylist(), **content.reserved}
        others = as_read.value_columns(content.stored, self._schema)
        self._add_label(reserved, others, content.classes)
        reserved |= {key: own for key in ("split", "group") if any(own := _listed(refs, key, None))}
        return reserved | {"origin": [None] * len(refs)}, others

    def _add_label(self, reserved: Columns, others: Columns, classes: columns.Column | None) -> None:
        by_name = {feature.name: feature for feature in self._schema.features}
        label, column = by_name.get(self._schema.label or ""), by_name.get(self._schema.label_column or "")
        if label is None:
            return
        if classes is not None:
            reserved["label"] = as_read.labels_of(classes, several=None in label.shape)
        elif label.name in others:
            reserved["label"] = others[label.name]
        if column and column.name == "label" and (column == label or column.storage == "bytes"):
            del others["label"]  # it says what the label says

    def _provenances(self, refs: Refs, reserved: Columns, others: Columns) -> Iterator[Provenance]:
        share = image_stats.sample_share(sum(self._summary.totals["records"].values()))
        column = self._schema.label_column
        labels: list[Any] = [None] * len(refs)
        if column in others and "label" in reserved:
            labels = list(zip([column] * len(refs), others[column], reserved["label"], strict=True))
        contents, groups = _listed(refs, "content", 0), _listed(refs, "group", None)
        rows = zip(
            refs.identity.tolist(), contents, groups, _listed(refs, "split", None), labels, strict=True
        )
        return (
            Provenance(identity, content, group, split, None, share, False, label)
            for identity, content, group, split, label in rows
        )

    def _checked(self, value: Any, provenance: Provenance) -> tuple[ImageHandle, Provenance]:
        image = value if isinstance(value, ImageHandle) else self._maker.make(value)[0]
        small = thumbnail(image.images()[0]) if self._reader.decodes else None
        return image, provenance._replace(content=image.hash, thumbnail=small)


def _listed(refs: Refs, column: str, default: Any) -> list[Any]:
    return refs.table[column].to_pylist() if column in refs.table.column_names else [default] * len(refs)


def _classes_of(refs: Refs) -> columns.Column | None:
    return refs.table["classes"] if "classes" in refs.table.column_names else None


def _stored_classes(stored: dict[str, pa.Array], manifest: Manifest, splits: list[str]) -> pa.Array | None:
    """Names, from a dataset's class numbers."""
    if not (manifest.classes and manifest.label):
        return None
    numbers, lengths = columns.unlist(as_read.as_lists(stored[manifest.label]))
    names = pa.array(manifest.classes).take(np.searchsorted(manifest.class_numbers, numbers.to_numpy()))
    starts = pa.array(columns.offsets_of(lengths), pa.int32())
    # An Example does not tell an empty list of classes from none, but the split does.
    labelled = {name for name, split in manifest.splits.items() if split.labelled}
    return pa.ListArray.from_arrays(starts, names, mask=pa.array([split not in labelled for split in splits]))
