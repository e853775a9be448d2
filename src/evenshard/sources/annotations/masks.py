"""Segmentation masks, as an annotation."""

import dataclasses
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.columns import Column
from evenshard.errors import BadRecord, DataError, UsageError
from evenshard.format import example
from evenshard.format.image_keys import CLASS_LABEL, MASK, MASK_FORMAT
from evenshard.format.record_schema import RecordSchema
from evenshard.format.rope import Rope
from evenshard.imaging import decoding, formats, masks, png
from evenshard.sources.annotations import mask_records
from evenshard.sources.annotations.base import Annotation, Description, ImageBatch, Matching, Reading
from evenshard.sources.annotations.mask_colours import read_mask_colours
from evenshard.sources.annotations.mask_records import IGNORED, INDICES, NAMES, PIXELS, PNG, StoredMask
from evenshard.sources.images.convert import stored_size
from evenshard.sources.images.options import Images
from evenshard.sources.images.samples import MASK_FILE, ImageSettings, Samples, is_set
from evenshard.storage import files


@dataclasses.dataclass(frozen=True)
class MaskedSchema(RecordSchema):
    binary_masks: bool = False  # whether 255 is class 1, and not "ignore"


def give_the_classes(schema: RecordSchema) -> bool:
    """Whether the dataset's classes are those of its masks: not where it has boxes or labels."""
    return MASK in schema.features and schema.label is None and CLASS_LABEL not in schema.features


class Masks(Annotation):
    key = "masks"

    def match(self, samples: Samples, matching: Matching) -> Samples:
        if matching.mask_files:
            samples, entries = matching.mask_files.paired(samples)
            samples = samples.replace(companions=samples.companions | {MASK_FILE: entries})
        path = matching.options.mask_colors
        if MASK_FILE not in samples.companions:
            if path:
                raise UsageError("--mask-colors describes masks, and there are none: add --masks")
            return samples
        matching.settle(features=(*matching.settings.features, MASK, MASK_FORMAT))
        if path:
            colours = read_mask_colours(path)
            matching.settle(mask_colours=colours.indices, mask_classes=tuple(colours.numbers.items()))
        return samples

    def read(self, batch: ImageBatch) -> Reading:
        return _BatchMasks(batch) if MASK in batch.settings.features else Reading()

    def complete(
        self, schema: RecordSchema, settings: ImageSettings, counts: Counter[str], options: Images
    ) -> RecordSchema:
        if MASK not in schema.features:
            return schema
        binary = mask_records.are_binary(counts) and not settings.mask_colours
        return MaskedSchema(**vars(schema), binary_masks=binary)

    def is_in(self, refs: pa.Table, schema: RecordSchema) -> bool:
        return INDICES in refs.column_names

    def encode(self, refs: pa.Table, schema: RecordSchema) -> list[Rope]:
        stored = columns.whole(refs[PNG])
        if give_the_classes(schema):
            stored = _with_final_numbers(stored, refs)
        kind = pc.if_else(stored.is_valid(), "png", pa.scalar(None, pa.string()))
        return [example.feature(MASK.name, stored), example.feature(MASK_FORMAT.name, kind)]

    def measure(self, refs: pa.Table, schema: RecordSchema, sampled: np.ndarray) -> dict[str, Any]:
        names, lengths = columns.unlist(refs["classes" if give_the_classes(schema) else NAMES])
        codes = names.dictionary_encode()
        classes, which = codes.dictionary.to_pylist(), codes.indices.to_numpy().astype(np.int64)
        pixels = np.bincount(which, columns.unlist(refs[PIXELS])[0].to_numpy(), len(classes)).astype(np.int64)
        # --label-map may have made one class of two in the same mask.
        pairs = np.unique(np.repeat(np.arange(len(refs)), lengths) * len(classes) + which)
        images = np.bincount(pairs % max(1, len(classes)), minlength=len(classes))
        return {
            "pixels": dict(zip(classes, pixels.tolist(), strict=True)),
            "images": dict(zip(classes, images.tolist(), strict=True)),
            "ignored_pixels": pc.sum(refs[IGNORED], min_count=0).as_py(),
            "images_without": refs[IGNORED].null_count,
        }

    def describe(self, measured: dict[str, Any], schema: RecordSchema) -> Description:
        order = sorted(measured["pixels"], key=lambda name: (name.isdecimal() and len(name), name))
        by_class = {key: {name: measured[key][name] for name in order} for key in ("pixels", "images")}
        missing = (MASK.name, MASK_FORMAT.name) if measured["images_without"] else ()
        return Description(measured | by_class, missing=missing)


def _with_final_numbers(stored: pa.Array, refs: pa.Table) -> pa.Array:
    """--label-map and --classes may give a class another number than it has in the file."""
    indices, numbers = (columns.unlist(refs[key])[0].to_numpy() for key in (INDICES, "numbers"))
    if np.array_equal(indices, numbers):
        return stored
    for number in numbers[(numbers < 0) | (numbers > masks.IGNORE)][:1]:
        raise DataError(f"a mask cannot hold the class number {number}: number its classes from 0 to 254")
    datas = stored.to_pylist()
    for row, (old, new) in enumerate(
        zip(refs[INDICES].to_pylist(), refs["numbers"].to_pylist(), strict=True)
    ):
        if old and old != new:
            changed = masks.renumbered(decoding.decode_png(datas[row]), dict(zip(old, new, strict=True)))
            datas[row] = png.encode_indices(changed)
    return pa.array(datas, pa.large_binary())


class _BatchMasks(Reading):
    def __init__(self, batch: ImageBatch) -> None:
        super().__init__()
        self.batch, entries = batch, batch.samples.companions[MASK_FILE]
        self.colours = dict(batch.settings.mask_colours) or None
        self.stored: list[StoredMask | None] = [None] * len(entries)
        self.repairs: list[list[str]] = [[] for _ in range(len(entries))]
        rows = np.flatnonzero(is_set(entries["size"]))
        for row, data in zip(rows.tolist(), files.read_entries(entries.take(rows)), strict=True):
            try:
                self.stored[row] = self._read(row, data)
            except BadRecord as error:
                self.faults[row] = f"its mask {entries['name'][row]}: {error}"
        self.counts = mask_records.survey(self.stored)

    def _read(self, row: int, data: bytes | OSError) -> StoredMask:
        if isinstance(data, OSError):
            raise BadRecord(f"cannot be read: {data.strerror or data}")
        options, image = self.batch.options, self.batch.headers[row]
        header = formats.read_header(data, options.max_pixels, options.pages)
        mask = masks.read_mask(data, header, self.colours)
        self.repairs[row] += filter(None, [mask.repair])
        size = stored_size(image, options)
        return mask_records.fitted(mask, header.orientation, image, size, self.repairs[row])

    def fit(self, rows: np.ndarray, refs: dict[str, Column], schema: RecordSchema) -> None:
        assert isinstance(schema, MaskedSchema)
        notes, stored = self.batch.notes, [self.stored[row] for row in rows]
        for repair in (repair for row in rows for repair in self.repairs[row]):
            notes.repairs[repair] += 1
        if not self.colours and any(mask.counts[masks.IGNORE] for mask in stored if mask):
            notes.guesses.append(mask_records.meaning_of_255(schema.binary_masks))
        names = {index: name for name, index in self.batch.settings.mask_classes}
        own = mask_records.mask_columns(stored, schema.binary_masks, names)
        refs |= own | ({"classes": own[NAMES]} if give_the_classes(schema) else {})
