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
from evenshard.sources.images.unpacked import LooseImages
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
    beside_images: bool = False  # an archive that the user did not name, among loose images


@dataclasses.dataclass(frozen=True)
class Scan:
    origin: Origin
    path: str  # of saved ENTRIES, with `label` from WebDataset's .cls files
    folders: dict[str, int]  # how many images each holds
    containers: tuple[str, ...]  # folders that stand for archives
    bytes: int
    labels: frozenset[str]
    notes: Notes
    archive: str | None = None  # the name of the one that was scanned
    beside_images: bool = False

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
    notes, packed, any_image = Notes(), list[File](), False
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
        any_image |= bool((kept & images).any())
        yield Piece(origin, _save(entries.filter(kept), work))
    yield Piece(origin, _save(files.ENTRIES.empty_table(), work), notes)
    for file in packed:
        whole = alone and file.path in named
        own = dataclasses.replace(origin, archive=_stem(file.name)) if whole else origin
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
        if len(chunk) >= _CHUNK and re.sub(_ENDINGS, "", pair[0]) != re.sub(_ENDINGS, "", chunk[-1][0]):
            yield chunk
            chunk = []
        chunk.append(pair)
    if chunk:
        yield chunk


def _is_unnamed_archive(file: File) -> bool:
    return archives.is_archive(file) or files.is_compressed(file.read(0, 8))


def _stem(name: str) -> str:
    return archives.SUFFIX.sub("", name)


def scan(piece: Piece, work: str) -> Scan:
    notes, containers, content = Notes(), list[str](), piece.content
    notes.add(piece.notes)
    if isinstance(content, str):
        listed = [columns.unpack(storage.load(content))]
    else:
        listed = list(_opened(content, piece.origin.archive is None, work, notes, containers, 1))
    entries = pa.concat_tables([_images(each, notes) for each in listed])
    folders = pc.value_counts(folders_of(entries["name"])).to_pylist()
    return Scan(
        piece.origin,
        _save(entries, work),
        {row["values"]: row["counts"] for row in folders},
        tuple(containers),
        int(entries["size"].to_numpy().sum()),
        frozenset(pc.unique(entries["label"]).drop_null().to_pylist()),
        notes,
        None if isinstance(content, str) else content.name,
        piece.beside_images,
    )


def without_downloads(scans: list[Scan], notes: Notes) -> list[Scan]:
    """Less the archives whose images lie unpacked beside them."""
    if not any(scan.beside_images for scan in scans):
        return scans
    loose = LooseImages(
        pa.concat_tables([scan.entries().select(files.ENTRIES.names) for scan in scans if not scan.archive])
    )
    return [
        scan
        for scan in scans
        if not (scan.beside_images and _is_download(str(scan.archive), scan.entries(), loose, notes))
    ]


def _is_download(archive: str, members: pa.Table, loose: LooseImages, notes: Notes) -> bool:
    if unpacked := loose.are_unpacked_from(archive, members):
        notes.skipped["archives beside the images"] += 1
        notes.guesses.append(f"{archive} is passed over, as its images lie unpacked beside it")
    elif len(members):
        notes.guesses.append(f"{archive} is read as a folder beside the loose images")
    return unpacked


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
        containers.append(_stem(file.name) + "/")
        entries = _in_folder(entries, _stem(file.name))
    inner = _matches(entries["name"], "(?i)" + archives.SUFFIX.pattern)
    loose = LooseImages(_named_as_images(entries)) if inner.any() and len(_named_as_images(entries)) else None
    for row in np.flatnonzero(inner):
        archive = archives.as_file(entries.slice(row, 1), work)
        members = list(_opened(archive, True, work, notes, containers, depth + 1))
        if not (
            loose and _is_download(archive.name, _named_as_images(pa.concat_tables(members)), loose, notes)
        ):
            yield from members
    yield entries.filter(~inner) if inner.any() else entries


def _in_folder(entries: pa.Table, folder: str) -> pa.Table:
    own, text = posixpath.basename(folder) + "/", pa.large_string()
    holds_itself = pc.all(pc.starts_with(entries["name"], own)).as_py()  # as n01.tar may hold n01/
    before = pa.scalar(folder.removesuffix(own[:-1]) if holds_itself else folder + "/", text)
    return entries.set_column(
        0, "name", pc.binary_join_element_wise(before, entries["name"], pa.scalar("", text))
    )


def _named_as_images(entries: pa.Table) -> pa.Table:
    return entries.filter(_matches(entries["name"], _IMAGE.pattern))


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
