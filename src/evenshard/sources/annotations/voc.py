"""Pascal VOC: one XML file per image."""

from typing import Any
from xml.etree import ElementTree

import numpy as np

from evenshard.sources.annotations.model import (
    Annotations,
    Entry,
    bounds_of_rotated,
    box_table,
    coordinate,
    coordinates,
)

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class VocReader:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        # Flat lists: a tuple for each box would keep the garbage collector busy.
        self._facts: list[Any] = []  # entry, place, class and difficulty
        self._rotations: dict[int, float] = {}  # by box
        self._corners: list[float] = []

    def add(self, name: str, data: bytes) -> bool:
        """Whether the file is VOC, or is too damaged to tell."""
        entry = Entry(name, name.rpartition(".")[0] or name)
        try:
            # Without its zeros, UTF-16 spells this as ASCII does.
            if b"<!ENTITY" in data.replace(b"\0", b""):
                raise ValueError("it declares XML entities, which are never expanded")
            root = ElementTree.fromstring(data.lstrip())
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            entry.problem = f"cannot be read as XML: {error}"
        else:
            namespace, _, tag = root.tag.rpartition("}")
            if tag.lower() != "annotation":
                return False
            for element in root.iter() if namespace else ():
                element.tag = element.tag.rpartition("}")[2]
            self._read(root, entry)
        self.entries.append(entry)
        return True

    def _read(self, root: ElementTree.Element, entry: Entry) -> None:
        entry.alias = (root.findtext("filename") or "").strip()
        if (size := root.find("size")) is not None:
            entry.width, entry.height = _side(size.findtext("width")), _side(size.findtext("height"))
        number = len(self.entries)
        # A <part> has a name and a box too, so only an object's own children count.
        for place, thing in enumerate(root.iter("object"), 1):
            try:
                name, box = (thing.findtext("name") or "").strip(), thing.find("bndbox")
                if not name or box is None:
                    raise ValueError(f"it has no <{'bndbox' if name else 'name'}>")
                corners = coordinates(list(map(box.findtext, _CORNERS)), _CORNERS)
                if (attributes := thing.find("attributes")) is not None:  # CVAT's
                    rotation = attributes.findtext("attribute[name='rotation']/value") or "0"
                    self._rotations[len(self._corners) // 4] = coordinate(rotation, "the rotation")
            except ValueError as error:
                entry.problem = f"object {place}: {error}"
                return
            self._corners += corners
            difficult = (thing.findtext("difficult") or "").strip().lower() in ("1", "1.0", "true")
            self._facts += number, place, name, difficult

    def annotations(self) -> Annotations:
        entries, places, classes, difficult = (self._facts[n::4] for n in range(4))
        degrees = np.zeros(len(entries))
        degrees[list(self._rotations)] = list(self._rotations.values())
        corners = bounds_of_rotated(np.reshape(self._corners, (-1, 4)), degrees)
        boxes = box_table(entries, places, classes, corners, difficult=difficult)
        return Annotations("Pascal VOC", self.entries, boxes)


def _side(text: str | None) -> float:
    try:
        return coordinate(text, "the size")
    except ValueError:
        return 0
