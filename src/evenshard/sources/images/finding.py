"""Walks the inputs, and names the pieces that can be scanned side by side."""

import dataclasses
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard import storage
from evenshard.common import columns
from evenshard.common.hashing import digest
from evenshard.common.name_matching import IMAGE_SUFFIXES
from evenshard.common.notes import Notes, Reject
from evenshard.common.option_spec import Input
from evenshard.storage import archives, files
from evenshard.storage.files import File

if TYPE_CHECKING:
    from evenshard.sources.images.image_tables import TableRows

_CHUNK = 50_000  # loose files to a piece
IMAGE = re.compile(rf"(?i)\.({IMAGE_SUFFIXES})$")
# Files of any other name are told by their first bytes.
NO_IMAGE = (
    r"(?i)\.(txt|xml|jsonl?|[ct]sv|cls|md|ya?ml|py|ipynb|html?|np[yz]|mat|mp[34]|wav|pdf|tfrecord|idx|arrow)$"
)
ENDINGS = r"\.[^/]*$"
_TABLE = re.compile(r"(?i)\.(parquet|arrow|feather)$")
_MAP_CACHE = re.compile(r"(^|/)cache-[0-9a-f]{16}[^/]*\.arrow$")  # what `Dataset.map` leaves beside the data


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a piece lies. All inputs of one ready-made split, or of none, are one tree."""

    split: str | None
    # Where the tree has several inputs: the folder that stands for this one in names.
    prefix: str = ""
    archive: str | None = None  # the stem of the archive that is the whole tree


@dataclasses.dataclass(frozen=True)
class Piece:
    origin: Origin
    content: "File | TableRows | str"  # an archive, rows of a table of images, or the path of saved ENTRIES
    notes: Notes = dataclasses.field(default_factory=Notes)
    beside_images: bool = False  # an archive that the user did not name, among loose images


def save_entries(entries: pa.Table, work: str) -> str:
    packed = columns.pack(entries)
    path = storage.join(work, "listing", digest(memoryview(packed)))  # type: ignore[arg-type]
    storage.write(path, packed)
    return path


def find(inputs: tuple[Input, ...], work: str) -> Iterator[Piece]:
    paths = defaultdict(list)
    for given in inputs:
        paths[given.split].append(given.path)
    above = {split: len(os.path.commonprefix(kin).rpartition("/")[0]) for split, kin in paths.items()}

    def origin_of(given: Input) -> Origin:
        if len(paths[given.split]) == 1:
            return Origin(given.split)
        info = storage.stat(given.path)
        root = given.path + "/" * info.is_folder if info else re.split(r"[*?[]", given.path)[0]
        return Origin(
            given.split, files.text_name(root[above[given.split] : root.rfind("/") + 1].lstrip("/"))
        )

    # Where inputs overlap, a file is taken once, and by a named split first.
    taken = set[str]() if len(inputs) > 1 else None
    for origin, run in itertools.groupby(sorted(inputs, key=lambda given: given.split is None), origin_of):
        yield from _find(list(run), origin, len(paths[origin.split]) == 1, taken, work)


def _find(
    inputs: list[Input], origin: Origin, alone: bool, taken: set[str] | None, work: str
) -> Iterator[Piece]:
    notes, packed, any_image = Notes(), list[File](), False
    tables: list[TableRows] = []
    named = {given.path for given in inputs}

    def is_loose(name: str, info: storage.Info) -> bool:
        file = files.loose(origin.prefix + name, info)
        if info.path not in named and files.is_clutter(name + "/" * info.is_folder):
            notes.skipped["hidden or system files"] += 1
        elif info.problem and re.search(NO_IMAGE, name):
            notes.skipped["unreadable files"] += 1
        elif info.problem:
            what = "folder" if info.is_folder else "file"
            notes.rejects.append(
                Reject(file.name, f"the {what} cannot be read: {info.problem}", origin.split)
            )
        elif archives.SUFFIX.search(name) or (alone and info.path in named and _is_unnamed_archive(file)):
            packed.append(file)
        elif _MAP_CACHE.search(name) and info.path not in named:
            notes.skipped["cache files of Hugging Face"] += 1
        elif rows := _table_rows(file, named=info.path in named):
            tables.extend(rows)
        else:
            return True
        return False

    for chunk in _chunks(itertools.chain.from_iterable(map(files.find, inputs)), taken):
        entries = files.entries_of(
            [(origin.prefix + name, info) for name, info in chunk] if origin.prefix else chunk
        )
        images = matches(entries["name"], IMAGE.pattern)
        # Nearly all are plain images, which need no look of their own.
        kept = images & ~files.which_clutter(entries["name"])
        kept &= [not (info.problem or info.path in named) for _, info in chunk]
        kept[~kept] = [is_loose(*chunk[row]) for row in np.flatnonzero(~kept).tolist()]
        any_image |= bool((kept & images).any())
        yield Piece(origin, save_entries(entries.filter(kept), work))
    yield Piece(origin, save_entries(files.ENTRIES.empty_table(), work), notes)
    yield from (Piece(origin, rows) for rows in tables)
    for file in packed:
        whole = alone and file.path in named
        own = dataclasses.replace(origin, archive=archive_stem(file.name)) if whole else origin
        yield Piece(own, file, beside_images=any_image and file.path not in named)


def _chunks(
    found: Iterable[tuple[str, storage.Info]], taken: set[str] | None
) -> Iterator[list[tuple[str, storage.Info]]]:
    """Less the files that are `taken`, which the others are added to."""
    chunk: list[tuple[str, storage.Info]] = []
    for pair in found:
        if taken is not None:
            if pair[1].path in taken:
                continue
            taken.add(pair[1].path)
        # Never between x.cls and x.rgb.jpg.
        if len(chunk) >= _CHUNK and re.sub(ENDINGS, "", pair[0]) != re.sub(ENDINGS, "", chunk[-1][0]):
            yield chunk
            chunk = []
        chunk.append(pair)
    if chunk:
        yield chunk


def _table_rows(file: File, named: bool) -> list["TableRows"]:
    """None unless it is a Parquet or Arrow file with a column of images."""
    if not (_TABLE.search(file.name) or (named and file.read(0, 4) in (b"PAR1", b"ARRO"))):
        return []
    from evenshard.sources.images.image_tables import pieces_of

    return pieces_of(file)


def _is_unnamed_archive(file: File) -> bool:
    return archives.is_archive(file) or files.is_compressed(file.read(0, 8))


def archive_stem(name: str) -> str:
    return archives.SUFFIX.sub("", name)


def folders_of(names: columns.Column) -> columns.Column:
    """With their last slash."""
    return pc.replace_substring_regex(names, "[^/]+$", "", max_replacements=1)


def matches(names: columns.Column, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(names, pattern).to_numpy(zero_copy_only=False), bool)


def kind_of_file(name: str) -> str:
    """What it is counted as, where it is not data."""
    suffix = re.search(r"\.[^./]{1,10}$", name)
    return f"{suffix[0].lower()} files" if suffix else "other files"
