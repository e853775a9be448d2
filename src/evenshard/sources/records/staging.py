"""Takes the user's records one by one, and saves them in batches.

An image is checked and measured as it comes, while its pixels are at hand. Other values wait for their batch.
"""

import dataclasses
import itertools
import os
import sys
from collections import Counter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard import storage
from evenshard.common import columns
from evenshard.common.notes import Notes, Reject
from evenshard.common.split_names import TRAIN
from evenshard.errors import BadRecord, DataError
from evenshard.format.record_schema import Pixels
from evenshard.sources.classes import INTEGER
from evenshard.sources.options import Build
from evenshard.sources.records import boxes, keys, masks, values
from evenshard.sources.records.images import ImageMaker
from evenshard.sources.records.keys import Record, name_of
from evenshard.sources.records.masks import MaskSurvey
from evenshard.sources.records.options import Storage
from evenshard.sources.records.origin import Origin
from evenshard.sources.records.record_columns import RecordColumns
from evenshard.sources.records.staged_images import StagedImage, StagedImages
from evenshard.sources.records.ties import split_of, tie_columns
from evenshard.sources.records.values import ValueType

VALUE, LABEL = "value/", "record/label"  # columns of a staged batch
BATCH_BYTES, BATCH_ROWS = 16 << 20, 1 << 15
_OVERHEAD = 100  # about what a value takes in a dict


@dataclasses.dataclass(frozen=True)
class Staged:
    """A saved batch of the user's records, and what they hold."""

    order: tuple[int, ...]  # of batches, where the input has one
    path: str | None  # None where there are only notes
    notes: Notes
    records: int = 0
    bytes: int = 0
    types: dict[str, ValueType] = dataclasses.field(default_factory=dict)  # by column
    pixels: tuple[tuple[Pixels, int], ...] = ()  # each kind of image, and how many are of it
    box_keys: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()  # of all values, those that are always missing too
    whole_labels: bool = True  # each is a whole number, or the text of one
    splits: dict[str | None, bool] = dataclasses.field(default_factory=dict)  # whether each has any label
    # For messages, the name of one record of each kind: "imaged" and "boxed"; among those that --split may divide,
    # "tied" by an origin or a group, and "loose"; and "stray", with no split and no input to take one from.
    witnesses: dict[str, str] = dataclasses.field(default_factory=dict)
    passed: dict[str, int] = dataclasses.field(default_factory=dict)  # as in `Listing`
    cost: int = 0  # bytes of input that are now done
    masks: MaskSurvey | None = None


class Stager:
    """`mapped` says that each record comes from `map=` on an input, whose group and split it has been given."""

    def __init__(self, options: Storage, build: Build, work: str, mapped: bool = False) -> None:
        self.options, self.build, self.work, self.mapped = options, build, work, mapped
        self.order: tuple[int, ...] = ()
        self.done: list[Staged] = []
        self._images_seen, self._maker = 0, ImageMaker(options.images)
        self._begin()

    def _begin(self) -> None:
        self.notes, self._records, self._bytes = Notes(), list[Record](), 0
        self._path = storage.join(self.work, "staged", os.urandom(12).hex())
        self._images = StagedImages(self.options.images, self._path + ".parts")

    def add(self, record: Record) -> None:
        """The dict becomes the stager's, but the caller may change the arrays in it afterwards."""
        try:
            self._take_image(record)
        except BadRecord as error:
            split, origin = (record.get(keys.key_for(key, record)) for key in ("split", "origin"))
            name = name_of(record)
            self.notes.rejects.append(Reject(name, str(error), split_of(split, origin, name)))
            return
        except DataError as error:
            raise DataError(f"the record {name_of(record)}: {error}") from None
        for key, value in record.items():
            if isinstance(value, np.ndarray | list | bytearray):
                record[key] = value = value.copy()
            self._bytes += _OVERHEAD + getattr(value, "nbytes", 0)
            self._bytes += sys.getsizeof(value) if isinstance(value, str | bytes | list) else 0
        self._records.append(record)
        if self._bytes + self._images.bytes >= BATCH_BYTES or len(self._records) >= BATCH_ROWS:
            self.flush()

    def add_all(self, records: list[Record]) -> None:
        """A batch's worth, which the caller gives up."""
        if any("image" in record or "boxes" in record for record in records):
            for record in records:
                self.add(record)
        else:
            self._records += records

    def _take_image(self, record: Record) -> None:
        key, mask = keys.key_for("image", record), masks.pop_mask(record)
        if (image := record.get(key)) is not None:
            origin = record.get(keys.key_for("origin", record))
            self._images_seen += 1
            provenance = (
                origin.provenance if isinstance(origin, Origin) and not origin.provenance.whole else None
            )
            record[key] = self._images.add(
                record[key], name_of(record), provenance, self._images_seen, self.notes
            )
            if mask is not None:
                self._take_mask(record, mask, image, record[key])
        key = keys.key_for("boxes", record)
        if record.get(key) is not None:
            given = {
                own: record.get(keys.key_for(own, record))
                for own in ("boxes", "box_labels", *keys.BOX_VALUES)
            }
            record[key] = boxes.checked_boxes(given, name_of(record), self.notes)

    def _take_mask(self, record: Record, mask: Any, image: Any, staged: StagedImage) -> None:
        repairs: list[str] = []
        stored = masks.checked_mask(mask, image, (staged.height, staged.width), self._maker, repairs)
        record[masks.STAGED] = stored
        self._bytes += len(stored.png) + len(stored.binary_png or b"") + stored.counts.nbytes
        self.notes.add(Notes(repairs=Counter(repairs)))

    def finish(self) -> list[Staged]:
        """All that has been staged since the last call."""
        self.flush()
        done, self.done = self.done, []
        return done

    def flush(self) -> None:
        order = (*self.order, len(self.done))
        if self._records:
            self.done.append(self._save(order))
        elif self.notes != Notes():
            self.done.append(Staged(order, None, self.notes))
        self._begin()

    def _save(self, order: tuple[int, ...]) -> Staged:
        records = RecordColumns.of(self._records, self.options.label)
        reserved = records.reserved
        table, types = _typed(records)
        check_early(types, self.work)
        table |= tie_columns(records, self.build, grouped=self.mapped)
        table |= boxes.box_columns(reserved["boxes"]) | self._images.columns(reserved["image"])
        table |= {"name": pa.array(records.names, pa.large_string()), "named": records.named}
        table |= masks.staged_columns(reserved["mask"])
        packed = columns.pack(pa.table(table), compress=False)
        storage.write(self._path, packed)
        splits = table["split"].to_pylist()
        return Staged(
            order,
            self._path,
            self.notes,
            records=len(records),
            bytes=len(packed) + sum(image.bytes for image in reserved["image"] if image),
            types=types,
            pixels=self._images.kinds(),
            box_keys=tuple(key for key in table if key.startswith("box_")),
            keys=tuple(records.others),
            whole_labels=LABEL not in types or _are_whole(table[LABEL], types[LABEL]),
            splits=_labelled_splits(splits, table.get(LABEL)),
            witnesses=_witnesses(records, table["split"], table["group"], self.build.resplit, self.mapped),
            masks=masks.survey(reserved["mask"], splits),
        )


def _labelled_splits(splits: list[str | None], labels: pa.Array | None) -> dict[str | None, bool]:
    labelled = set() if labels is None else set(itertools.compress(splits, labels.is_valid().to_pylist()))
    return {split: split in labelled for split in dict.fromkeys(splits)}


def _witnesses(
    records: RecordColumns, splits: pa.Array, groups: pa.Array, resplit: bool, mapped: bool
) -> dict[str, str]:
    """As in `Staged`."""
    unsplit = splits.is_null().to_numpy(False)
    dividable = pc.equal(splits.fill_null(TRAIN), TRAIN).to_numpy(False) | resplit
    tied, traced = groups.is_valid().to_numpy(False), np.full(len(records), mapped)
    if "origin" in records.given:
        tied = tied | np.array([origin is not None for origin in records.origins])
        traced |= np.array([type(origin) is Origin for origin in records.origins])
    kinds = {
        "imaged": records.has("image"),
        "boxed": records.has("boxes"),
        "tied": dividable & tied,
        "loose": dividable & ~tied,
        "stray": unsplit & ~traced,
    }
    return {kind: records.names[which.argmax()] for kind, which in kinds.items() if which.any()}


def _are_whole(labels: pa.Array, kind: ValueType) -> bool:
    if kind.dtype != "string":
        return kind.family in ("number", values.EMPTY) and not kind.fractions
    texts = pc.unique(labels.flatten() if kind.shape else labels)
    return pc.all(pc.match_substring_regex(texts, f"^({INTEGER.pattern})$"), min_count=0).as_py()


def _typed(records: RecordColumns) -> tuple[dict[str, Any], dict[str, ValueType]]:
    """The staged columns of the label and the other values, and their types."""
    table, types = {}, {}
    given = {LABEL: records.labels()} | {VALUE + key: own for key, own in records.others.items()}
    for column, own in given.items():
        if typed := values.staged_column(_shown(column), own, records.names):
            table[column], types[column] = typed
    return table, types


def types_of(record: Record, name: str) -> dict[str, ValueType]:
    record = record | {keys.key_for("name", record): name}
    masks.pop_mask(record)
    return _typed(RecordColumns.of([record]))[1]


def _shown(column: str) -> str:
    return "label" if column == LABEL else column.removeprefix(VALUE)


def check_early(types: dict[str, ValueType], work: str) -> None:
    """Against the first batch that any worker staged, so that a clash does not wait for the last."""
    path = storage.join(work, "staged", "types.json")
    if storage.stat(path):
        merge_columns(msgspec.json.decode(storage.read(path), type=dict[str, ValueType]), types)
    else:
        storage.write(path, msgspec.json.encode(types))


def merge_columns(total: dict[str, ValueType], more: dict[str, ValueType]) -> None:
    for key, own in more.items():
        total[key] = total[key].merged(own, _shown(key)) if key in total else own
