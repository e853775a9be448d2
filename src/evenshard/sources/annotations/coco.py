"""COCO: one JSON file for many images."""

import codecs
import contextlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from evenshard.common.notes import Notes, Reject
from evenshard.errors import DataError
from evenshard.sources.annotations.model import (
    BOXES,
    MAX_COORDINATE,
    Annotations,
    Entry,
    bounds_of_rotated,
    box_table,
    coordinate,
    text_of,
)

Id = int | float | str | None
KEYPOINTS = "keypoints are left out"
_AT_A_TIME = 10_000
_NO_BOX = (None,) * 4
# Python's json writes these, though JSON has no such values. Strings are matched so as to be stepped over.
_STRING_OR_NAN = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*")|NaN|-?Infinity')


# Whatever is not named here, segmentations above all, is skipped without being built.
class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str = ""
    coco_url: str | None = None  # LVIS has no file names
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    id: Id = None
    image_id: Id = None
    category_id: Id = None
    bbox: tuple[float | None, ...] | None = None
    area: float | None = None
    iscrowd: float | bool | None = None
    num_keypoints: float | None = None
    attributes: Any = None


class _Category(msgspec.Struct, gc=False):
    id: Id
    name: str | int


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[msgspec.Raw]  # built some at a time: all at once would double the memory
    categories: list[_Category]


def _key(value: Id) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _parse(name: str, data: bytes) -> _File | None:
    utf8 = data if json.detect_encoding(data).startswith("utf-8") else text_of(data).encode()
    view = memoryview(utf8)[3 if utf8.startswith(codecs.BOM_UTF8) else 0 :]
    try:
        file = msgspec.json.decode(view, type=_File, strict=False)
        return None if file.annotations and b'"bbox"' not in utf8 else file
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        if re.search(rb"NaN|Infinity", utf8) and (mended := _STRING_OR_NAN.sub(_or_null, utf8)) != utf8:
            return _parse(name, mended)
        # Captions, lists of test images and other tools' files lack one of these; so may a file cut short.
        whole = isinstance(error, msgspec.ValidationError)
        if not (all if whole else any)(key in utf8 for key in (b'"images"', b'"bbox"')):
            return None
        raise DataError(f"{name} is not valid COCO JSON: {error}") from None


def _or_null(match: re.Match[bytes]) -> bytes:
    return match[1] or b"null"


def _annotations(name: str, raw: list[msgspec.Raw]) -> Iterator[tuple[int, list[_Annotation]]]:
    for first in range(0, len(raw), _AT_A_TIME):
        try:
            text = b"[%b]" % b",".join(raw[first : first + _AT_A_TIME])
            yield first, msgspec.json.decode(text, type=list[_Annotation], strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            fault = str(error)
            if index := re.search(r"\$\[(\d+)\]", fault):
                fault = fault.replace(index[0], f"$.annotations[{first + int(index[1])}]")
            raise DataError(f"{name} is not valid COCO JSON: {fault}") from None


def read_coco(name: str, data: bytes, notes: Notes) -> Annotations | None:
    """None for JSON that holds no boxes."""
    file = _parse(name, data)
    if file is None:
        return None
    reader, posed = _Reader(name, file, notes), bool(file.annotations)
    tables = [BOXES.empty_table()]
    for first, annotations in _annotations(name, file.annotations):
        tables.append(reader.boxes(first, annotations))
        posed = posed and all(each.num_keypoints is not None for each in annotations)
    return Annotations(
        "COCO", reader.entries, pa.concat_tables(tables), reader.declared, remark=KEYPOINTS * posed
    )


class _Reader:
    def __init__(self, name: str, file: _File, notes: Notes) -> None:
        self.name, self.notes = name, notes
        self.entries = [
            Entry(
                name, image.file_name or image.coco_url or _key(image.id), image.width or 0, image.height or 0
            )
            for image in file.images
        ]
        self.row_of = _by_id(name, "images", [_key(image.id) for image in file.images])
        ids = [_key(category.id) for category in file.categories]
        self.category_of = _by_id(name, "categories", ids)
        labels = [str(category.name).strip() or _key(category.id) for category in file.categories]
        numbers = [int(key) if key.isdecimal() and len(key) < 19 else 0 for key in ids]
        self.classes, self.declared = pa.array(labels, pa.string()), list(zip(labels, numbers, strict=True))

    def boxes(self, first: int, annotations: list[_Annotation]) -> pa.Table:
        """Those that are sound. `first` annotations of the file came before these."""
        rows = np.array([self.row_of.get(a.image_id, -1) for a in annotations])
        categories = np.array([self.category_of.get(a.category_id, -1) for a in annotations])
        sides = (a.bbox if a.bbox and len(a.bbox) == 4 else _NO_BOX for a in annotations)
        boxes = np.array(list(itertools.chain.from_iterable(sides)), float).reshape(-1, 4)
        numbered = enumerate(annotations, first + 1)
        places = np.array([a.id if type(a.id) is int and abs(a.id) < 2**63 else n for n, a in numbered])
        sound = (rows >= 0) & (categories >= 0) & (abs(boxes) < MAX_COORDINATE).all(axis=1)
        for n in np.flatnonzero(~sound).tolist():
            self._note(annotations[n], f"annotation {places[n]}", rows[n], categories[n])
        boxes[sound, 2:] += boxes[sound, :2]
        degrees = np.array([_rotation(a.attributes) if a.attributes else 0.0 for a in annotations])
        return box_table(
            rows[sound],
            places[sound],
            self.classes.take(categories[sound]),
            bounds_of_rotated(boxes[sound], degrees[sound]),
            is_crowd=np.array([bool(a.iscrowd) for a in annotations])[sound],
            area=np.array([a.area for a in annotations], float)[sound],
        )

    def _note(self, bad: _Annotation, place: str, row: int, category: int) -> None:
        if row < 0:
            reason = f"{self.name} {place}: no image in the file has the id {bad.image_id}"
            self.notes.rejects.append(Reject(f"{self.name} {place}", reason))
        elif category < 0:
            self.entries[row].problem = f"{place}: no category has the id {bad.category_id}"
        else:
            self.entries[row].problem = f"{place}: its bbox is {json.dumps(bad.bbox)[:80]}, not [x, y, w, h]"


def _rotation(attributes: Any) -> float:
    """In degrees, as CVAT gives it."""
    with contextlib.suppress(ValueError):
        return coordinate(str(attributes.get("rotation")), "") if isinstance(attributes, dict) else 0
    return 0


def _by_id(name: str, what: str, ids: list[str]) -> dict[Id, int]:
    rows: dict[Id, int] = {key: row for row, key in enumerate(ids)}
    if len(rows) < len(ids):
        key, count = Counter(ids).most_common(1)[0]
        raise DataError(f"{name}: {count} {what} have the id {key}: give each its own")
    return rows | {
        int(key): row for row, key in enumerate(ids) if re.fullmatch(r"-?(0|[1-9][0-9]{0,39})", key)
    }
