"""What every annotation format is read into."""

import contextlib
import dataclasses
import json
import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.errors import DataError
from evenshard.format.image_keys import CORNERS

Format = Literal["Pascal VOC", "COCO", "YOLO", "box CSV", "mask"]
BOXES = pa.schema(
    [
        ("entry", pa.int64()),  # the row of `Annotations.entries`
        ("place", pa.int64()),  # which object, annotation or line of its file
        ("class", pa.string()),
        *((corner, pa.float64()) for corner in CORNERS),
        ("difficult", pa.bool_()),
        ("is_crowd", pa.bool_()),
        ("area", pa.float64()),  # NaN where the box has none
    ]
)
# The optional columns of BOXES, and the format that has each.
EXTRAS: dict[str, Format] = {"difficult": "Pascal VOC", "is_crowd": "COCO", "area": "COCO"}
PLACES: dict[Format, str] = {"Pascal VOC": "object", "COCO": "annotation", "YOLO": "line", "box CSV": "line"}
MAX_COORDINATE = 1e12  # past this, or NaN, a number is no coordinate
MAX_SIDE_FILE = 16 << 20  # one image's XML or text, or a list of classes


class Entry(msgspec.Struct, gc=False):
    """What one file says about one image, but for its boxes."""

    file: str  # the annotation file, under its input
    listed: str  # the image, as the file names it or is named for it
    width: float = 0  # as stated; 0 where it is not
    height: float = 0
    alias: str = ""  # a second name to try
    problem: str | None = None  # follows the file's name: "object 2: xmin is missing"


@dataclasses.dataclass
class Annotations:
    """One COCO or CSV file, or all VOC, YOLO or mask files of one input."""

    format: Format
    entries: list[Entry]
    boxes: pa.Table  # BOXES; those of an entry with a problem do not count
    declared: list[tuple[str, int]] = dataclasses.field(default_factory=list)  # class names and numbers
    relative: bool = False  # coordinates run from 0 to 1
    remark: str = ""  # how its file was read, where that was a guess

    def __post_init__(self) -> None:
        """One spelling for a class's name, whatever spaces and accents it was typed with."""
        codes = columns.whole(self.boxes["class"]).dictionary_encode()
        names = pa.array(map(self._spelled, codes.dictionary.to_pylist()), pa.string())
        self.boxes = self.boxes.set_column(2, BOXES.field(2), [names.take(codes.indices)])
        self.declared = [(self._spelled(name), number) for name, number in self.declared]
        # No real set has all its boxes within the first two pixels.
        corners = np.array([self.boxes[corner].to_numpy() for corner in CORNERS])
        self.relative |= bool(corners.size and corners.max() < 2 and (corners % 1).any())

    def _spelled(self, name: str) -> str:
        if "\ufffd" in name:
            raise DataError(
                f'the {self.format} class "{name[:60]}" is not UTF-8 text: save its file as UTF-8'
            )
        return unicodedata.normalize("NFC", " ".join(name.split()))

    @property
    def file_per_image(self) -> bool:
        return self.format in ("Pascal VOC", "YOLO", "mask")


def box_table(
    entries: Any, places: Any, classes: Any, corners: Any, **extras: np.ndarray | list[bool]
) -> pa.Table:
    """`corners` has four numbers for each box."""
    defaults = {"difficult": False, "is_crowd": False, "area": float("nan")}
    rest = [
        extras[name] if name in extras else pa.repeat(value, len(entries)) for name, value in defaults.items()
    ]
    return pa.table([entries, places, classes, *np.reshape(corners, (-1, 4)).T, *rest], schema=BOXES)


def bounds_of_rotated(corners: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Of boxes that are rotated about their centres, as CVAT's are. Others stay exactly as they were."""
    centre, half = (corners[:, :2] + corners[:, 2:]) / 2, abs(corners[:, 2:] - corners[:, :2]) / 2
    cos, sin = (abs(function(np.radians(degrees)))[:, None] for function in (np.cos, np.sin))
    reach = half * cos + half[:, ::-1] * sin
    return np.where(degrees[:, None] % 180 == 0, corners, np.hstack([centre - reach, centre + reach]))


def text_of(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace")


def coordinates(texts: Sequence[Any], names: Iterable[str]) -> list[float]:
    """A ValueError names the first text that is no number."""
    try:
        values = list(map(float, texts))
        if math.hypot(*values) < MAX_COORDINATE:
            return values
    except (TypeError, ValueError):
        pass
    return list(map(coordinate, texts, names))


def coordinate(text: str | None, name: str) -> float:
    with contextlib.suppress(ValueError):
        if abs(value := float(text or "")) < MAX_COORDINATE:
            return value
    raise ValueError(f'{name} is "{text.strip()[:40]}", not a number' if text else f"{name} is missing")
