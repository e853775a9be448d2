"""COCO: one JSON file for many images."""

import codecs
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa

from evenshard.common.notes import Notes, Reject
from evenshard.errors import DataError
from evenshard.sources.annotations.model import BOXES, MAX_COORDINATE, Annotations, Entry, box_table, text_of

Id = int | float | str | None
KEYPOINTS = "keypoints are left out"
_AT_A_TIME = 10_000
_NO_BOX = (None,) * 4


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
        # Captions, lists of test images and other tools' files lack one of these; so may a file cut short.
        whole = isinstance(error, msgspec.ValidationError)
        if not (all if whole else any)(key in utf8 for key in (b'"images"', b'"bbox"')):
            return None
        raise DataError(f"{name} is not valid COCO JSON: {error}") from None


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
    entries = [
        Entry(name, image.file_name or image.coco_url or _key(image.id), image.width or 0, image.height or 0)
        for image in file.images
    ]
    row_of = _by_id(name, "images", [_key(image.id) for image in file.images])
    ids = [_key(category.id) for category in file.categories]
    category_of = _by_id(name, "categories", ids)
    labels = [str(category.name).strip() or _key(category.id) for category in file.categories]
    classes, tables, posed = pa.array(labels, pa.string()), [BOXES.empty_table()], bool(file.annotations)
    for first, found in _annotations(name, file.annotations):
        rows = np.array([row_of.get(a.image_id, -1) for a in found])
        categories = np.array([category_of.get(a.category_id, -1) for a in found])
        sides = itertools.chain.from_iterable(
            a.bbox if a.bbox and len(a.bbox) == 4 else _NO_BOX for a in found
        )
        boxes = np.array(list(sides), float).reshape(-1, 4)
        places = np.array(
            [a.id if type(a.id) is int and abs(a.id) < 2**63 else n for n, a in enumerate(found, first + 1)]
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
                ].problem = f"{place}: its bbox is {json.dumps(bad.bbox)[:80]}, not [x, y, w, h]"
        boxes[sound, 2:] += boxes[sound, :2]
        crowd = np.array([bool(a.iscrowd) for a in found])[sound]
        area = np.array([a.area for a in found], float)[sound]
        named = classes.take(categories[sound])
        tables.append(box_table(rows[sound], places[sound], named, boxes[sound], is_crowd=crowd, area=area))
        posed = posed and all(a.num_keypoints is not None for a in found)
    declared = [
        (label, int(key) if key.isdecimal() and len(key) < 19 else 0)
        for label, key in zip(labels, ids, strict=True)
    ]
    return Annotations("COCO", entries, pa.concat_tables(tables), declared, remark=KEYPOINTS * posed)


def _by_id(name: str, what: str, ids: list[str]) -> dict[Id, int]:
    rows: dict[Id, int] = {key: row for row, key in enumerate(ids)}
    if len(rows) < len(ids):
        key, count = Counter(ids).most_common(1)[0]
        raise DataError(f"{name}: {count} {what} have the id {key}: give each its own")
    return rows | {
        int(key): row for row, key in enumerate(ids) if re.fullmatch(r"-?(0|[1-9][0-9]{0,39})", key)
    }
