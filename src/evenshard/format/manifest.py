"""manifest.json, and the names of a dataset's files."""

import dataclasses
import re
from typing import Any

import msgspec

from evenshard import storage
from evenshard.errors import DataError
from evenshard.format.record_schema import Feature, Pixels

FORMAT = 1
MANIFEST = "manifest.json"
STATISTICS = "statistics.json"
REJECTS = "rejects.jsonl"
NEAR_COPIES = "near_copies.jsonl"
WORK = ".evenshard"
SHARD_NAME = re.compile(r"[a-z][a-z0-9_]*-\d{5}-of-\d{5}\.tfrecord")


def shard_name(split: str, number: int, count: int) -> str:
    return f"{split}-{number:05d}-of-{count:05d}.tfrecord"


@dataclasses.dataclass(frozen=True)
class Shard:
    file: str
    records: int
    bytes: int
    xxh3_64: str  # of the whole file, in hex
    names_xxh3_64: str = ""

    @property
    def index(self) -> str:
        return f"index/{self.file.removesuffix('.tfrecord')}.idx"

    @property
    def names(self) -> str:
        """An Arrow IPC stream with one column, `name`, in the order of the records."""
        return f"names/{self.file.removesuffix('.tfrecord')}.arrow"


@dataclasses.dataclass(frozen=True)
class Split:
    records: int
    shards: tuple[Shard, ...]
    labelled: int = 0  # records with at least one class
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)  # see docs/format.md


@dataclasses.dataclass(frozen=True)
class Manifest:
    format: int
    kind: str
    splits: dict[str, Split]
    features: tuple[Feature, ...] = ()
    label: str | None = None
    label_column: str | None = None
    image: Pixels | None = None
    classes: tuple[str, ...] = ()  # in the order of their numbers
    class_numbers: tuple[int, ...] = ()
    multi_label: bool = False
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    rejected: int = 0
    repairs: dict[str, int] = dataclasses.field(default_factory=dict)
    skipped: dict[str, int] = dataclasses.field(default_factory=dict)
    guesses: tuple[str, ...] = ()  # how the input was understood, where no option said
    update: dict[str, Any] = dataclasses.field(default_factory=dict)  # what --update changed
    input_bytes: int = 0
    files: tuple[str, ...] = ()  # all else that evenshard wrote here, beside shards, indexes and names
    root: str = ""  # while an overwrite moves files: the folder, below the dataset's, that holds them all

    def __repr__(self) -> str:
        splits = ", ".join(f"{name} {split.records:,}" for name, split in self.splits.items())
        return f"<evenshard manifest of {self.kind}: {splits}; {len(self.classes):,} classes>"

    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    def every_file(self) -> list[str]:
        return [name for s in self.shards() for name in (s.file, s.index, s.names)] + list(self.files)


def to_json(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n"


def is_inside(name: str) -> bool:
    """Whether a name from a file that anyone may have edited stays within the dataset's folder."""
    return not {"", ".", ".."} & set(re.split(r"[/\\]", name)) and ":" not in name


def read_manifest(folder: str) -> Manifest:
    path = storage.join(folder, MANIFEST)
    try:
        data = storage.read(path)
        found = msgspec.json.decode(data, type=dict).get("format")
        if isinstance(found, int) and found > FORMAT:
            raise DataError(f"{path} has format {found}, and this evenshard reads up to {FORMAT}: upgrade it")
        manifest = msgspec.json.decode(data, type=Manifest)
    except (FileNotFoundError, NotADirectoryError):
        raise DataError(f"{folder} is not a dataset: it has no {MANIFEST} (did its build finish?)") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DataError(f"{path} is damaged, or is not evenshard's: {error}") from None
    for name in [*manifest.every_file(), manifest.root or "root"]:
        if not is_inside(name):
            raise DataError(f'{path} names "{name}", which is outside the dataset')
    return manifest
