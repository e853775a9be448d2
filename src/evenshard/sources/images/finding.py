"""Finds the image files in folders and archives, and counts what is not data."""

import dataclasses
import itertools
import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard import storage
from evenshard.common import columns
from evenshard.common.hashing import digest
from evenshard.common.name_matching import IMAGE_SUFFIXES
from evenshard.common.notes import Notes, Reject
from evenshard.common.option_spec import Input
from evenshard.common.text import as_text
from evenshard.errors import DataError
from evenshard.imaging import formats
from evenshard.storage import archives, files
from evenshard.storage.files import File

_CHUNK = 50_000  # loose files to a piece
_IMAGE = re.compile(rf"(?i)\.({IMAGE_SUFFIXES})$")
# Files of any other name are told by their first bytes.
_NO_IMAGE = (
    r"(?i)\.(txt|xml|jsonl?|[ct]sv|cls|md|ya?ml|py|ipynb|html?|np[yz]|mat|mp[34]|wav|pdf|tfrecord|idx|arrow)$"
)
_ENDINGS = r"\.[^/]*$"
_SNIFFED_WHOLE = 64 << 20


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
    content: File | str  # an archive, or the path of saved ENTRIES
    notes: Notes = dataclasses.field(default_factory=Notes)


@dataclasses.dataclass(frozen=True)
class Scan:
    origin: Origin
    path: str  # of saved ENTRIES, with `label` from WebDataset's .cls files
    folders: dict[str, int]  # how many images each holds
    containers: tuple[str, ...]  # folders that stand for archives
    bytes: int
    labels: frozenset[str]
    notes: Notes

    def entries(self) -> pa.Table:
        return columns.unpack(storage.load(self.path))


def _save(entries: pa.Table, work: str) -> str:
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
    notes, packed, image_bytes = Notes(), list[File](), 0
    named = {given.path for given in inputs}

    def is_loose(name: str, info: storage.Info) -> bool:
        file = files.loose(origin.prefix + name, info)
        if info.path not in named and files.is_clutter(name + "/" * info.is_folder):
            notes.skipped["hidden or system files"] += 1
        elif info.problem and re.search(_NO_IMAGE, name):
            notes.skipped["unreadable files"] += 1
        elif info.problem:
            what = "folder" if info.is_folder else "file"
            notes.rejects.append(
                Reject(file.name, f"the {what} cannot be read: {info.problem}", origin.split)
            )
        elif archives.SUFFIX.search(name) or (alone and info.path in named and _is_unnamed_archive(file)):
            packed.append(file)
        else:
            return True
        return False

    for chunk in _chunks(itertools.chain.from_iterable(map(files.find, inputs)), taken):
        entries = files.entries_of(
            [(origin.prefix + name, info) for name, info in chunk] if origin.prefix else chunk
        )
        images = _matches(entries["name"], _IMAGE.pattern)
        # Nearly all are plain images, which need no look of their own.
        kept = images & ~files.which_clutter(entries["name"])
        kept &= [not (info.problem or info.path in named) for _, info in chunk]
        kept[~kept] = [is_loose(*chunk[row]) for row in np.flatnonzero(~kept).tolist()]
        image_bytes += int(entries["size"].to_numpy()[kept & images].sum())
        yield Piece(origin, _save(entries.filter(kept), work))
    beside = [file for file in packed if file.path not in named]
    if beside and not _holds_the_data(sum(file.size for file in beside), image_bytes):
        notes.skipped["archives beside the images"] += len(beside)
        packed = [file for file in packed if file.path in named]
    yield Piece(origin, _save(files.ENTRIES.empty_table(), work), notes)
    for file in packed:
        whole = alone and file.path in named
        yield Piece(dataclasses.replace(origin, archive=_stem(file.name)) if whole else origin, file)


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
        if len(chunk) >= _CHUNK and re.sub(_ENDINGS, "", pair[0]) != re.sub(_ENDINGS, "", chunk[-1][0]):
            yield chunk
            chunk = []
        chunk.append(pair)
    if chunk:
        yield chunk


def _is_unnamed_archive(file: File) -> bool:
    return archives.is_archive(file) or files.is_compressed(file.read(0, 8))


def _holds_the_data(archive_bytes: int, image_bytes: int) -> bool:
    """An archive no larger than the loose images beside it is most likely their backup or download."""
    return archive_bytes > 0 if not image_bytes else archive_bytes > 2 * image_bytes + (1 << 20)


def _stem(name: str) -> str:
    return archives.SUFFIX.sub("", name)


def scan(piece: Piece, work: str) -> Scan:
    notes, containers = Notes(), list[str]()
    notes.add(piece.notes)
    if isinstance(piece.content, str):
        found = [columns.unpack(storage.load(piece.content))]
    else:
        found = list(_opened(piece.content, piece.origin.archive is None, work, notes, containers, 1))
    entries = pa.concat_tables([_images(each, notes) for each in found])
    folders = {
        row["values"]: row["counts"] for row in pc.value_counts(folders_of(entries["name"])).to_pylist()
    }
    labels = frozenset(pc.unique(entries["label"]).drop_null().to_pylist())
    size = int(entries["size"].to_numpy().sum())
    return Scan(piece.origin, _save(entries, work), folders, tuple(containers), size, labels, notes)


def folders_of(names: columns.Column) -> columns.Column:
    """With their last slash."""
    return pc.replace_substring_regex(names, "[^/]+$", "", max_replacements=1)


def _matches(names: columns.Column, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(names, pattern).to_numpy(zero_copy_only=False), bool)


def _opened(
    file: File, as_folder: bool, work: str, notes: Notes, containers: list[str], depth: int
) -> Iterator[pa.Table]:
    if depth > archives.MAX_NESTING:
        raise DataError(f"{file.name} lies within {archives.MAX_NESTING} other archives: extract it first")
    entries = archives.members(file, work, notes)
    clutter = files.which_clutter(entries["name"])
    if clutter.any():
        notes.skipped["hidden or system files"] += int(clutter.sum())
        entries = entries.filter(~clutter)
    if as_folder and len(entries):
        folder = _stem(file.name)
        containers.append(folder + "/")
        own = posixpath.basename(folder) + "/"
        # n01.tar may hold n01/ itself.
        before = (
            folder.removesuffix(own[:-1])
            if pc.all(pc.starts_with(entries["name"], own)).as_py()
            else folder + "/"
        )
        text = pa.large_string()
        names = pc.binary_join_element_wise(pa.scalar(before, text), entries["name"], pa.scalar("", text))
        entries = entries.set_column(0, "name", names)
    inner = _matches(entries["name"], "(?i)" + archives.SUFFIX.pattern)
    sizes = entries["size"].to_numpy()
    if inner.any() and _holds_the_data(
        sizes[inner].sum(), sizes[_matches(entries["name"], _IMAGE.pattern)].sum()
    ):
        for row in np.flatnonzero(inner):
            yield from _opened(
                archives.as_file(entries.slice(row, 1), work), True, work, notes, containers, depth + 1
            )
        entries = entries.filter(~inner)
    yield entries


def _images(entries: pa.Table, notes: Notes) -> pa.Table:
    """Those that are images, with the class that a .cls file gives them."""
    names, sizes = entries["name"], entries["size"].to_numpy()
    chosen = _matches(names, _IMAGE.pattern).copy()
    labels = pa.nulls(len(entries), pa.string())
    if not chosen.all():
        unknown = ~chosen & ~_matches(names, _NO_IMAGE) & (sizes > 0)
        plain = entries["packing"].to_numpy() == files.PLAIN
        rows = np.flatnonzero(unknown & (plain | (sizes < _SNIFFED_WHOLE)))
        cut = np.where(plain, np.minimum(sizes, formats.MAGIC_BYTES), sizes)
        starts = _contents(entries.set_column(3, "size", [cut]).take(rows))
        chosen[rows] = [isinstance(start, bytes) and formats.is_image(start) for start in starts]
        is_class = _matches(names, r"(?i)\.cls$") & (sizes < 1 << 16)
        if is_class.any():
            labels = _sidecar_labels(names, entries.filter(is_class))
        notes.skipped.update(Counter(map(kind_of_file, names.filter(~chosen & ~is_class).to_pylist())))
    large = chosen & (sizes > archives.MAX_MEMBER)
    notes.rejects += [
        Reject(name, "over 2 GB, the most that a record holds") for name in names.filter(large).to_pylist()
    ]
    return entries.append_column("label", labels).filter(chosen & ~large)


def kind_of_file(name: str) -> str:
    """What it is counted as, where it is not data."""
    suffix = re.search(r"\.[^./]{1,10}$", name)
    return f"{suffix[0].lower()} files" if suffix else "other files"


def _contents(entries: pa.Table) -> Iterable[bytes | OSError]:
    for start, stop in columns.batches(entries["size"].to_numpy(), _SNIFFED_WHOLE, 10_000):
        yield from files.read_entries(entries.slice(start, stop - start))


def _sidecar_labels(names: columns.Column, sidecars: pa.Table) -> pa.Array:
    texts = []
    for name, data in zip(sidecars["name"].to_pylist(), _contents(sidecars), strict=True):
        if isinstance(data, OSError):
            raise DataError(f"cannot read {name}: {data}")
        texts.append(as_text(data, name).strip() or None)
    keys = columns.whole(pc.replace_substring_regex(sidecars["name"], r"\.[^./]*$", ""))
    # WebDataset's key ends at the first dot: x.rgb.jpg goes with x.cls.
    rows = (pc.index_in(pc.replace_substring_regex(names, end, ""), keys) for end in (r"\.[^./]*$", _ENDINGS))
    return columns.whole(pa.array(texts, pa.string()).take(pc.coalesce(*rows)))
