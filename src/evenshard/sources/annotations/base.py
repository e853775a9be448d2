"""An annotation is anything that is matched to an image and moves with it: a label, boxes or a mask.

Each kind is a subclass of `Annotation`, whose methods are in the order in which a build calls them.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from evenshard.common.columns import Column
from evenshard.common.notes import Notes
from evenshard.format.record_schema import RecordSchema
from evenshard.format.rope import Rope
from evenshard.imaging.header import Header
from evenshard.sources.images.finding import kind_of_file
from evenshard.sources.images.options import Images
from evenshard.sources.images.samples import ImageSettings, Samples
from evenshard.sources.options import Build
from evenshard.storage.files import File


class FoundFile(NamedTuple):
    """One under --input that describes its images."""

    file: File
    split: str | None  # that the call names


class MaskPairer(Protocol):
    def paired(self, samples: Samples) -> tuple[Samples, pa.Table]: ...


@dataclasses.dataclass
class Matching:
    """What annotations need while they are matched to the whole input, and what they find beside samples."""

    options: Images
    build: Build
    work: str
    notes: Notes = dataclasses.field(default_factory=Notes)
    settings: ImageSettings = dataclasses.field(default_factory=ImageSettings)
    class_numbers: dict[str, int] | None = None
    understood: list[str] = dataclasses.field(default_factory=list)  # lines for --dry-run
    selected: bool = False  # whether a list has left images out, whose annotations are then only counted
    seeks_label: bool = True  # false once something other than a folder has given the images classes
    side_files: list[FoundFile] = dataclasses.field(default_factory=list)
    claimed: set[str] = dataclasses.field(
        default_factory=set
    )  # the files under --input that --boxes has read
    # The numbers of the classes that a table's metadata names, by column. None where its files disagree.
    declared_classes: dict[str, dict[str, int] | None] = dataclasses.field(default_factory=dict)
    mask_files: MaskPairer | None = None
    unlabelled_because: str = ""  # why an image may have no label

    def settle(self, **settings: Any) -> None:
        self.settings = dataclasses.replace(self.settings, **settings)

    def guess(self, line: str) -> None:
        self.notes.guesses.append(line)

    def is_in_input(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{given.path}/") for given in self.options.input)

    def count_as_used(self, names: Iterable[str]) -> None:
        """Listing took these files for ones that are not data."""
        self.notes.skipped = Counter(self.notes.skipped) - Counter(map(kind_of_file, names))


@dataclasses.dataclass(frozen=True)
class ImageBatch:
    """The samples of one task whose headers could be read."""

    samples: Samples
    headers: list[Header]  # of each one's first file
    options: Images
    settings: ImageSettings
    notes: Notes


class Reading:
    """One kind's annotations of one batch. As it stands, it leaves them as they were matched."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()  # added up over the input, for `Annotation.complete`
        self.faults: dict[int, str] = {}  # why the samples in these rows are rejected

    def fit(self, rows: np.ndarray, refs: dict[str, Column], schema: RecordSchema) -> None:
        """Moves the annotations of these rows as their images moved, and puts them in their refs."""


class Annotation:
    key: str  # of its part of statistics.json

    def match(self, samples: Samples, matching: Matching) -> Samples:
        """Gives each sample its annotation, and perhaps its split. Samples may be left out or rejected."""
        return samples

    def read(self, batch: ImageBatch) -> Reading:
        return Reading()

    def complete(
        self, schema: RecordSchema, settings: ImageSettings, counts: Counter[str], options: Images
    ) -> RecordSchema:
        """The schema, with what the counts of all readings decide."""
        return schema

    def is_in(self, refs: pa.Table, schema: RecordSchema) -> bool:
        """Whether these records have it."""
        raise NotImplementedError

    def encode(self, refs: pa.Table, schema: RecordSchema) -> list[Rope]:
        raise NotImplementedError

    def measure(self, refs: pa.Table, schema: RecordSchema, sampled: np.ndarray) -> dict[str, Any]:
        raise NotImplementedError

    def describe(self, measured: dict[str, Any], schema: RecordSchema) -> "Description":
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Description:
    statistics: dict[str, Any] | None = None
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)  # what readers need from the manifest
    missing: tuple[str, ...] = ()  # the features that some record lacks
