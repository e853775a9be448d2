"""Takes the user's records one by one, and saves them in batches.

An image is checked and measured as it comes, while its pixels are at hand. Other values wait for their batch.
"""

import dataclasses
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
from evenshard.common.hashing import content_hash, hash_texts
from evenshard.common.notes import Notes, Reject
from evenshard.common.split_names import split_name
from evenshard.errors import BadRecord, DataError
from evenshard.format.record_schema import Pixels
from evenshard.sources.classes import INTEGER
from evenshard.sources.options import Build
from evenshard.sources.records import boxes, keys, masks, values
from evenshard.sources.records.images import ImageMaker, joint_hash
from evenshard.sources.records.keys import RESERVED, Record
from evenshard.sources.records.masks import MaskSurvey
from evenshard.sources.records.options import Storage
from evenshard.sources.records.origin import Origin
from evenshard.sources.records.staged_images import StagedImage, StagedImages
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
    # The name of one record that is so: "imaged", "bare", "tied", "loose", "boxed".
    witnesses: dict[str, str] = dataclasses.field(default_factory=dict)
    passed: dict[str, int] = dataclasses.field(default_factory=dict)  # as in `Listing`
    cost: int = 0  # bytes of input that are now done
    masks: MaskSurvey | None = None


class Stager:
    """`grouped` says that `--group-by` was applied when the inputs were read."""

    def __init__(self, options: Storage, build: Build, work: str, grouped: bool = False) -> None:
        self.options, self.build, self.work, self.grouped = options, build, work, grouped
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
            split = _split_of(
                record.get(keys.key_for("split", record)), record.get(keys.key_for("origin", record))
            )
            self.notes.rejects.append(Reject(_called(record), str(error), split))
            return
        except DataError as error:
            raise DataError(f"the record {_called(record)}: {error}") from None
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
                record[key], _called(record), provenance, self._images_seen, self.notes
            )
            if mask is not None:
                self._take_mask(record, mask, image, record[key])
        key = keys.key_for("boxes", record)
        if record.get(key) is not None:
            given = {
                own: record.get(keys.key_for(own, record))
                for own in ("boxes", "box_labels", *keys.BOX_VALUES)
            }
            record[key] = boxes.checked_boxes(given, _called(record), self.notes)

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
        reserved, others = _columns(self._records, self.options.label)
        names, named = _names(reserved["name"], reserved["origin"])
        table, types = _typed(reserved, others, names)
        check_early(types, self.work)
        labelled = table[LABEL].is_valid().to_pylist() if LABEL in table else [False] * len(names)
        ties = self._ties(reserved, others, names)
        table |= ties | boxes.box_columns(reserved["boxes"]) | self._images.columns(reserved["image"])
        table |= {"name": pa.array(names, pa.large_string()), "named": named}
        table |= masks.staged_columns(reserved["mask"])
        packed = columns.pack(pa.table(table), compress=False)
        storage.write(self._path, packed)
        splits = ties["split"].to_pylist()
        tied = ties["group"].is_valid().to_numpy(False) | np.array(
            [own is not None for own in reserved["origin"]]
        )
        pool, imaged = (
            ties["split"].is_null().to_numpy(False),
            np.array([i is not None for i in reserved["image"]]),
        )
        kinds = {"imaged": imaged, "bare": ~imaged, "tied": tied & pool, "loose": ~tied & pool}
        kinds["boxed"] = np.array([own is not None for own in reserved["boxes"]])
        return Staged(
            order,
            self._path,
            self.notes,
            len(names),
            len(packed) + sum(image.bytes for image in reserved["image"] if image),
            types,
            self._images.kinds(),
            tuple(key for key in table if key.startswith("box_")),
            tuple(others),
            LABEL not in types or _are_whole(table[LABEL], types[LABEL]),
            dict(sorted(set(zip(splits, labelled, strict=True)), key=lambda pair: pair[1])),
            {kind: names[which.argmax()] for kind, which in kinds.items() if which.any()},
            masks=masks.survey(reserved["mask"], splits),
        )

    def _ties(
        self, reserved: dict[str, list[Any]], others: dict[str, list[Any]], names: list[str]
    ) -> dict[str, Any]:
        """The columns by which the planner splits and orders the records."""
        count, origins = len(names), reserved["origin"]
        identity = hash_texts(pa.array(names, pa.large_string()))
        name_hashes = identity.copy()
        origin, content = np.zeros(count, np.uint64), np.zeros(count, np.uint64)
        groups = _texts(reserved["group"])
        thumbnails = [image and image.thumbnail for image in reserved["image"]]
        for row, source in enumerate(origins):
            image: StagedImage | None = reserved["image"][row]
            if isinstance(source, Origin) and not source.provenance.whole:
                known = source.provenance
                regrouped = groups[row] not in (None, known.group)
                groups[row] = groups[row] if regrouped else known.group
                origin[row], content[row] = known.identity, known.content
                identity[row] = known.identity if names[row] == source else identity[row]
                thumbnails[row] = known.thumbnail
                if regrouped and known.content and image and image.hash != known.content:
                    # Tiles that were given groups stay apart, yet each goes with its twin from a copy of the input.
                    content[row], thumbnails[row] = joint_hash([known.content, image.hash]), None
            elif source is not None and not isinstance(source, Origin):
                origin[row], thumbnails[row] = content_hash(str(source).encode()), None
            elif image:
                content[row] = image.hash
        if self.build.group_by and not self.grouped:
            groups = self._grouped(groups, others, origins, names)
        splits = (
            list(map(_split_of, reserved["split"], origins))
            if any(reserved["split"]) or any(origins)
            else [None] * count
        )
        ties = {"name_hash": name_hashes, "identity": identity, "origin": origin, "content": content}
        ties |= {"split": pa.array(splits, pa.string()), "group": pa.array(groups, pa.string())}
        return ties | ({"thumbnail": pa.array(thumbnails, pa.large_binary())} if any(thumbnails) else {})

    def _grouped(
        self, groups: list[str | None], others: dict[str, list[Any]], origins: list[Any], names: list[str]
    ) -> list[str | None]:
        pattern, by = self.build.group_pattern, self.build.group_by
        if pattern:
            asked = [pattern.value(str(origin or name)) for origin, name in zip(origins, names, strict=True)]
        else:
            asked = groups if by == "group" else _texts(others.get(str(by), [None] * len(names)))
        for name, own, given in zip(names, groups, asked, strict=True):
            if own is None and given is None and (pattern or by not in others):
                problem = f"does not fit '{by}'" if pattern else f'has no "{by}"'
                raise DataError(f"group_by: the record {name} {problem}")
        return [given if own is None else own for own, given in zip(groups, asked, strict=True)]


def _are_whole(labels: pa.Array, kind: ValueType) -> bool:
    if kind.dtype != "string":
        return kind.family in ("number", values.EMPTY) and not kind.fractions
    texts = pc.unique(labels.flatten() if kind.shape else labels)
    return pc.all(pc.match_substring_regex(texts, f"^({INTEGER.pattern})$"), min_count=0).as_py()


def _called(record: Record) -> str:
    name, origin = (record.get(keys.key_for(key, record)) for key in ("name", "origin"))
    return str(name if name is not None else origin or "with no name")


def _texts(given: list[Any]) -> list[str | None]:
    return [None if value is None or value != value else str(value) for value in given]


def _split_of(split: Any, origin: Any) -> str | None:
    if split is None:
        return origin.provenance.split if isinstance(origin, Origin) else None
    return split_name(str(split))


def _columns(records: list[Record], label: str | None) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
    """The values of the keys that mean something, and those of all others."""
    every = set[str]().union(*records)
    if odd := [key for key in every if not isinstance(key, str) or not key]:
        raise DataError(f"a record has the key {odd[0]!r}: keys are texts")
    others = {key: [record.get(key) for record in records] for key in every}
    none = [None] * len(records)
    reserved = {meaning: others.pop(keys.key_for(meaning, every), none) for meaning in RESERVED}
    reserved["mask"] = others.pop(masks.STAGED, none)
    if label and label != "label":
        reserved["label"] = others.get(label, none)
    return reserved, others


def _typed(
    reserved: dict[str, list[Any]], others: dict[str, list[Any]], names: list[str]
) -> tuple[dict[str, Any], dict[str, ValueType]]:
    """The staged columns of the label and the other values, and their types."""
    table, types = {}, {}
    for key, own in {LABEL: _labels(reserved, others), **{VALUE + k: v for k, v in others.items()}}.items():
        if typed := values.staged_column(_shown(key), own, names):
            table[key], types[key] = typed
    return table, types


def types_of(record: Record, name: str) -> dict[str, ValueType]:
    record = dict(record)
    masks.pop_mask(record)
    return _typed(*_columns([record], None), [name])[1]


def _shown(column: str) -> str:
    return "label" if column == LABEL else column.removeprefix(VALUE)


def _names(names: list[Any], origins: list[Any]) -> tuple[list[str], np.ndarray]:
    """And whether each was given. The others are named by their content, once that is known."""
    if set(map(type, names)) == {str}:
        return names, np.ones(len(names), bool)
    texts = [
        str(origin or "with no name") if name is None else str(name)
        for name, origin in zip(names, origins, strict=True)
    ]
    return texts, np.array([name is not None for name in names])


def _labels(reserved: dict[str, list[Any]], others: dict[str, list[Any]]) -> list[Any]:
    """Where only a table's label column was changed, the label follows it."""
    labels = list(reserved["label"])
    for row, origin in enumerate(reserved["origin"]):
        if isinstance(origin, Origin) and origin.provenance.label:
            column, value, label = origin.provenance.label
            now = others[column][row] if column in others else value
            if np.isscalar(now) and now != value and np.isscalar(labels[row]) and labels[row] == label:
                labels[row] = str(now) if isinstance(label, str) else now
    return labels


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
