"""The options of `evenshard images`."""

import dataclasses
import re
from typing import Any

from evenshard.common.option_spec import choice, inputs, option, texts, whole
from evenshard.common.patterns import NamePattern
from evenshard.errors import UsageError
from evenshard.sources.options import SourceOptions

MAX_PIXELS = 250_000_000
_side = whole(1, 65_500)  # the most that a JPEG can hold


def _resize(value: Any) -> int | tuple[int, int]:
    """The shorter side, or (height, width)."""
    if isinstance(value, tuple | list):
        height, width = value
        return _side(height), _side(width)
    exact = re.fullmatch(r"(\d+)\s*[xX×]\s*(\d+)", str(value))
    return (_side(exact[2]), _side(exact[1])) if exact else _side(value)


def _channels(value: Any) -> tuple[str, ...]:
    patterns = tuple(NamePattern(text, "id").text for text in texts(value))
    if not patterns or len(set(patterns)) < len(patterns):
        raise ValueError("give each pattern once, as in '{id}.jpg' '{id}_nir.png'")
    return patterns


@dataclasses.dataclass(frozen=True)
class Images(SourceOptions):
    """Images in folders, globs or archives, with classes, extra channels or boxes."""

    kind = "images"
    module = "evenshard.sources.images.source"

    input: Any = option(
        dataclasses.MISSING,
        "a folder, glob, archive or file; NAME=PATH gives a ready-made split",
        inputs,
        "PATH",
        many=True,
        private=True,
    )
    list: Any = option(
        None,
        "take only the names in this file, one a line, each with or without a label; NAME=FILE gives "
        "a ready-made split",
        inputs,
        "FILE",
        many=True,
        private=True,
    )
    labels: Any = option(
        None,
        "a CSV of file name and class or classes; further columns are kept as features",
        inputs,
        "FILE",
        many=True,
        private=True,
    )
    label: str | None = option(None, "the column of --labels that holds the class", str, "COLUMN")
    label_from: str | None = option(
        None,
        "take the class from the name, as in '{label}_*.jpg', and not from the folder",
        lambda text: NamePattern(text, "label").text,
        "PATTERN",
    )
    channels: tuple[str, ...] | None = option(
        None,
        "the files of one sample, in channel order, as in '{id}.jpg' '{id}_nir.png'",
        _channels,
        "PATTERN",
        many=True,
    )
    boxes: Any = option(
        None,
        "Pascal VOC, COCO, YOLO or box CSV annotations; NAME=PATH gives a ready-made split",
        inputs,
        "PATH",
        many=True,
        private=True,
    )
    quick: bool = option(
        False, "decode nothing that passes through: no pixel statistics, and no check of the pixel data"
    )
    encoding: str = option(
        "keep",
        "keep passes JPEG and PNG through; png and raw stack all channels into one array",
        choice("keep", "jpeg", "png", "raw"),
        "keep|jpeg|png|raw",
    )
    resize: int | tuple[int, int] | None = option(
        None, "256 is the shorter side; 320x240 is exactly that width and height", _resize, "N|WxH"
    )
    dtype: str | None = option(
        None,
        "with --encoding raw, the type to store; values are not scaled",
        choice("uint8", "uint16", "int16", "int32", "float16", "float32", "float64"),
        "TYPE",
    )
    nodata: float | None = option(
        None,
        "a value to leave out of the pixel statistics; the colours of an RGB photo beside other "
        "channels are exempt",
        float,
        "VALUE",
    )
    max_pixels: int = option(MAX_PIXELS, "reject larger images before decoding them", whole(1, 2**40), "N")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dtype and self.encoding != "raw":
            raise UsageError("--dtype needs --encoding raw")
        if self.label and not self.labels:
            raise UsageError("--label names a column of --labels, which was not given")
        if sum(map(bool, (self.labels, self.label_from, self.boxes))) > 1:
            raise UsageError("--labels, --label-from and --boxes each give the classes: use one of them")
