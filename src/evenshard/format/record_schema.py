"""What the records of a dataset hold. The manifest stores this, and readers parse by it."""

import dataclasses
from typing import Literal

# Keys that evenshard adds to the rows of tables and arrays.
NAME_KEY = "record/name"
LABEL_KEY = "record/label"


@dataclasses.dataclass(frozen=True)
class Feature:
    name: str  # the key in the Example
    dtype: str  # what readers give: a NumPy name, "string" or "bytes"
    # The Example's list. "raw" is one bytes value that holds the little-endian array.
    storage: Literal["int64", "float", "bytes", "raw"]
    shape: tuple[int | None, ...] = ()  # (None,) is a list of any length
    columns: tuple[str, ...] = ()  # the table columns packed into this vector


@dataclasses.dataclass(frozen=True)
class Bands:
    channels: int
    dtype: str
    raw: bool = False  # a little-endian array of height × width × channels, not a JPEG or PNG


@dataclasses.dataclass(frozen=True)
class Pixels:
    """The stacked image that readers give."""

    channels: int
    dtype: str
    # The first is `image/encoded`, and the rest are `image/additional_channels/encoded`.
    parts: tuple[Bands, ...]
    # What each input file of a sample was read as.
    files: tuple[Bands, ...] = ()


@dataclasses.dataclass(frozen=True)
class RecordSchema:
    features: tuple[Feature, ...] = ()
    label: str | None = None  # the feature that holds the class number, or the regression target
    label_column: str | None = None  # the column or array that the user named as the label
    # Whether classes that are all integers keep their values as numbers.
    integer_labels: bool = False
    first_class: int = 0  # detection counts from 1
    image: Pixels | None = None
