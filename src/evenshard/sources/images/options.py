"""The options of `evenshard images`."""

import dataclasses
import os
import re
from typing import Any

from evenshard.common.option_spec import Input, choice, inputs, option, path, texts, whole
from evenshard.common.patterns import NamePattern
from evenshard.errors import UsageError
from evenshard.sources.options import SourceOptions

MAX_PIXELS = 250_000_000
NO_SEPARATOR = "none"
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
class MaskPattern(Input):
    """`text` is matched against the files of --input. Where none fits, `path` is the same text as a path."""

    text: str = ""


def _masks(value: Any) -> tuple[Input, ...]:
    if isinstance(value, list | tuple) and value:
        return tuple(dict.fromkeys(each for item in value for each in _masks(item)))
    if isinstance(value, str | os.PathLike) and "{" in os.fsdecode(value) and not os.path.exists(value):
        (given,) = inputs(value)
        text = os.fsdecode(value).partition("=")[2] if given.split else os.fsdecode(value)
        return (MaskPattern(given.path, given.split, NamePattern(text, "id").text),)
    return inputs(value)


def _label(value: Any) -> str | tuple[str, ...]:
    names = tuple(dict.fromkeys(texts(value)))
    if not names:
        raise ValueError("name a column")
    return names if len(names) > 1 else names[0]


def _separator(value: Any) -> str:
    if not str(value):
        raise ValueError(f"it is empty: give {NO_SEPARATOR} to keep each label whole")
    return str(value)


@dataclasses.dataclass(frozen=True)
class Images(SourceOptions):
    """Images in folders, archives or Parquet files, with classes, extra channels, boxes or masks."""

    kind = "images"
    module = "evenshard.sources.images.source"

    input: Any = option(
        dataclasses.MISSING,
        "a folder, glob, archive, image, or Parquet or Arrow file; NAME=PATH gives a ready-made split",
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
        "a CSV, JSON Lines or Parquet file of image names and classes; further columns are kept as features",
        inputs,
        "FILE",
        many=True,
        private=True,
    )
    label: Any = option(
        None,
        "the column that holds the class; or several columns of 0 and 1, which are a class each",
        _label,
        "COLUMN",
        many=True,
    )
    no_label: bool = option(False, "give the images no class, and keep every column as a feature")
    label_separator: str | None = option(
        None,
        f"what divides the classes within one label, as in ' ' or '|'; or {NO_SEPARATOR}",
        _separator,
        "TEXT",
    )
    regression: bool | None = option(
        None, "whether the label is a number to predict and not a class; without it, one with fractions is"
    )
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
    clip_boxes: bool = option(False, "repair boxes even where so many need it that their file seems misread")
    masks: Any = option(
        None,
        "segmentation masks: a folder, glob or archive, or a pattern such as 'masks/{id}_mask.png'; NAME=PATH "
        "gives a ready-made split",
        _masks,
        "PATH|PATTERN",
        many=True,
        private=True,
    )
    mask_colors: str | None = option(
        None,
        "for masks drawn in colours: a class and its colour a line, as in 'road 128 64 128'",
        path,
        "FILE",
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
    bit_depth: int | None = option(
        None,
        "for a set that mixes 8 and 16 bits: 8 scales the deeper files down, and 16 keeps every value",
        lambda value: int(choice("8", "16")(value)),
        "8|16",
    )
    pages: str | None = option(
        None,
        "for a TIFF of several pages: keep the first, or all as channels",
        choice("first", "channels"),
        "first|channels",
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
        if sum(map(bool, (self.labels or self.label, self.label_from, self.boxes))) > 1:
            raise UsageError("--labels, --label-from and --boxes each give the classes: use one of them")
        if self.no_label and (self.label or self.label_from or self.regression):
            raise UsageError(
                "--no-label leaves no label for --label, --label-from or --regression to describe"
            )
        if self.regression and len(self.label_columns) > 1:
            raise UsageError("--regression predicts one column: give --label one")

    @property
    def label_columns(self) -> tuple[str, ...]:
        return texts(self.label or ())
