"""COCO: one JSON file for many images."""

import codecs
import json
from collections import Counter

import msgspec
import numpy as np
import pyarrow as pa

from evenshard.core.boxes.marks import MAX_COORDINATE, Entry, Marks, box_table, text_of
from evenshard.core.errors import DataError
from evenshard.core.model import Notes, Reject

Id = int | float | str | None
KEYPOINTS = "keypoints are left out"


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


class _Category(msgspec.Struct, gc=False):
    id: Id
    name: str | int


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def _key(value: Id) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _parse(name: str, data: bytes) -> _File | None:
    utf8 = data if json.detect_encoding(data).startswith("utf-8") else text_of(data).encode()
    view = memoryview(utf8)[3 if utf8.startswith(codecs.BOM_UTF8) else 0 :]
    try:
        return msgspec.json.decode(view, type=_File, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        # Captions, lists of test images and other tools' files lack one of these; so may a file cut short.
        whole = isinstance(error, msgspec.ValidationError)
        if not (all if whole else any)(key in utf8 for key in (b'"images"', b'"bbox"')):
            return None
        raise DataError(f"{name} is not valid COCO JSON: {error}") from None


def read_coco(name: str, data: bytes, notes: Notes) -> Marks | None:
    """None for JSON that holds no boxes."""
    file = _parse(name, data)
    if file is None or (file.annotations and not any(a.bbox for a in file.annotations)):
        return None
    entries = [
        Entry(name, image.file_name or image.coco_url or _key(image.id), image.width or 0, image.height or 0)
        for image in file.images
    ]
    row_of = _by_id(name, "images", [_key(image.id) for image in file.images])
    category_of = _by_id(name, "categories", [_key(category.id) for category in file.categories])
    found = file.annotations
    rows = np.array([row_of.get(_key(a.image_id), -1) for a in found], np.int64)
    categories = np.array([category_of.get(_key(a.category_id), -1) for a in found], np.int64)
    no_box = (None,) * 4
    boxes = np.array([a.bbox if a.bbox and len(a.bbox) == 4 else no_box for a in found], float).reshape(-1, 4)
    places = np.array(
        [a.id if type(a.id) is int and abs(a.id) < 2**63 else n for n, a in enumerate(found, 1)]
    )

    sound = (rows >= 0) & (categories >= 0) & (abs(boxes) < MAX_COORDINATE).all(axis=1)
    for n in np.flatnonzero(~sound).tolist():
        bad, place = found[n], f"annotation {places[n]}"
        if rows[n] < 0:
            reason = f"{name} {place}: no image in the file has the id {bad.image_id}"
            notes.rejects.append(Reject(f"{name} {place}", reason))
        elif categories[n] < 0:
            entries[rows[n]].problem = f"{place}: no category has the id {bad.category_id}"
        else:
            entries[
                rows[n]
            ].problem = f"{place}: its bbox is {json.dumps(bad.bbox)[:80]}, not [x, y, width, height]"

    labels = [str(category.name).strip() or _key(category.id) for category in file.categories]
    x, y, width, height = boxes[sound].T
    table = box_table(
        [
            rows[sound],
            places[sound].astype(np.int64),
            pa.array(labels, pa.string()).take(categories[sound]),
            *(x, y, x + width, y + height),
            np.zeros(len(x), bool),
            np.array([bool(a.iscrowd) for a in found], bool)[sound],
            np.array([a.area for a in found], float)[sound],
        ]
    )
    numbers = [int(key) if key.isdecimal() and len(key) < 19 else 0 for key in category_of]
    posed = bool(found) and all(a.num_keypoints is not None for a in found)
    return Marks("COCO", entries, table, list(zip(labels, numbers, strict=True)), remark=KEYPOINTS * posed)


def _by_id(name: str, what: str, ids: list[str]) -> dict[str, int]:
    rows = {key: row for row, key in enumerate(ids)}
    if len(rows) < len(ids):
        key, count = Counter(ids).most_common(1)[0]
        raise DataError(f"{name}: {count} {what} have the id {key}: give each its own")
    return rows
