"""The steps that give an input to the user, as records."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.common.notes import Notes, Reject
from evenshard.errors import BadRecord
from evenshard.format.manifest import Manifest
from evenshard.format.record_schema import RecordSchema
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
from evenshard.steps.references import Refs, load_refs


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


class BatchRecords:
    """The records of one batch. Once they have all been taken, `outcome` says which were not fit."""

    def __init__(self, reader: Reader, handle: BatchHandle, summary: DatasetSummary) -> None:
        self._reader, self._handle, self._summary = reader, handle, summary
        self._notes, self._passed = Notes(), dict[str, int]()
        self._maker = ImageMaker(Images("records", quick=not reader.decodes))

    def outcome(self) -> Staged:
        return Staged((self._handle.index,), None, self._notes, passed=self._passed)

    def __iter__(self) -> Iterator[Record]:
        refs, schema = load_refs(self._summary, self._handle), _schema(self._summary, self._reader.manifest)
        reserved, others, images = self._columns(refs, schema)
        provenances = self._provenances(refs, reserved, others, schema)
        reserved |= {key: own for key in ("split", "group") if any(own := _listed(refs, key, None))}
        reserved["origin"] = [None] * len(refs)
        names = reserved["name"]
        for name, record, image, known in zip(
            names, as_read.joined(reserved, others, len(refs)), images, provenances, strict=True
        ):
            try:
                image, known = self._checked(image, known) if image else (None, known)
            except BadRecord as error:
                self._notes.rejects.append(Reject(name, str(error), known.split))
                continue
            self._passed[known.split or POOL] = self._passed.get(known.split or POOL, 0) + 1
            record[key_for("origin", record)] = Origin(name, known)
            if image:
                record[key_for("image", record)] = image
            yield record
            if image:
                image.release()  # the steps that were fused with this one are done with it

    def _checked(self, value: Any, known: Provenance) -> tuple[ImageHandle, Provenance]:
        image = value if isinstance(value, ImageHandle) else self._maker.make(value)[0]
        small = thumbnail(image.images()[0]) if self._reader.decodes else None
        return image, known._replace(content=image.hash, thumbnail=small)

    def _provenances(
        self, refs: Refs, reserved: Columns, others: Columns, schema: RecordSchema
    ) -> Iterator[Provenance]:
        share = image_stats.sample_share(sum(self._summary.totals["records"].values()))
        column = schema.label_column
        labels: list[Any] = [None] * len(refs)
        if column in others and "label" in reserved:
            labels = list(zip([column] * len(refs), others[column], reserved["label"], strict=True))
        known = (
            refs.identity.tolist(),
            _listed(refs, "content", 0),
            _listed(refs, "group", None),
            _listed(refs, "split", None),
        )
        return (
            Provenance(identity, content, group, split, None, share, False, label)
            for identity, content, group, split, label in zip(*known, labels, strict=True)
        )

    def _columns(self, refs: Refs, schema: RecordSchema) -> tuple[Columns, Columns, Iterable[Any]]:
        """Those with a meaning, the others, and the images."""
        job, table = self._reader.job, refs.table
        reserved = {"name": table["name"].to_pylist()}
        images: Iterable[Any] = [None] * len(refs)
        classes = table["classes"] if "classes" in table.column_names else None
        if self._summary.schema.image:
            stored = as_read.further_columns(table)
            images = as_read.image_handles(
                table, self._handle.row_data(), self._summary.schema.image, self._reader.decodes
            )
            if "box_xmin" in table.column_names:
                reserved |= as_read.boxes_of(
                    dict(zip(table.column_names, table.columns, strict=True)), _listed(refs, "classes", None)
                )
        elif job.source.kind == "records":
            payloads = job.source.encode(table, self._handle.row_data(), self._summary.schema).joined()
            stored = features.parsed(payloads, schema.features, table["name"]) if schema.features else {}
            reserved |= {} if stored else {"payload": payloads.to_pylist()}
            if as_read.ENCODED in stored:
                manifest = self._reader.manifest
                images = as_read.stored_images(
                    stored, schema.image, manifest.options.get("nodata") if manifest else None
                )
                reserved |= as_read.stored_boxes(stored)
            if self._reader.manifest and self._reader.manifest.kind != "records":
                classes = _stored_classes(stored, self._reader.manifest)
        else:
            stored = features.load_features(
                job, self._summary, self._handle, [f.name for f in schema.features]
            )
        others = as_read.value_columns(stored, schema)
        self._add_label(reserved, others, classes, schema)
        return reserved, others, images

    def _add_label(self, reserved: Columns, others: Columns, classes: Any, schema: RecordSchema) -> None:
        label = next((feature for feature in schema.features if feature.name == schema.label), None)
        if label is None:
            return
        if classes is not None:
            reserved["label"] = as_read.labels_of(classes, several=None in label.shape)
        elif label.name in others:
            reserved["label"] = others[label.name]
        column = next((feature for feature in schema.features if feature.name == schema.label_column), None)
        if column and column.name == "label" and (column == label or column.storage == "bytes"):
            del others["label"]  # it says what the label says


def _listed(refs: Refs, column: str, default: Any) -> list[Any]:
    return refs.table[column].to_pylist() if column in refs.table.column_names else [default] * len(refs)


def _stored_classes(stored: dict[str, pa.Array], manifest: Manifest) -> pa.Array | None:
    """Names, from a dataset's class numbers."""
    if not (manifest.classes and manifest.label):
        return None
    numbers, lengths = columns.unlist(as_read.as_lists(stored[manifest.label]))
    names = pa.array(manifest.classes).take(np.searchsorted(manifest.class_numbers, numbers.to_numpy()))
    return columns.lists(names, lengths)
