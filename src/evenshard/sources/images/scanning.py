"""Looks through one piece of the input: tells its images from its other files, and counts what is not data."""

import dataclasses
import posixpath
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard import storage
from evenshard.common import columns
from evenshard.common.hashing import digest
from evenshard.common.notes import Notes, Reject
from evenshard.errors import DataError
from evenshard.imaging import formats
from evenshard.sources.images import members
from evenshard.sources.images.finding import (
    IMAGE,
    NO_IMAGE,
    Origin,
    Piece,
    archive_stem,
    folders_of,
    kind_of_file,
    matches,
    save_entries,
)
from evenshard.sources.images.samples import MEMBER, Samples
from evenshard.sources.images.unpacked import LooseImages
from evenshard.storage import archives, files
from evenshard.storage.files import File

# Files under the input that describe its images, and are found by themselves.
METADATA = r"(^|/)metadata\.(csv|jsonl|parquet)$"
SEGMENTATION_LIST = r"(?i)(^|/)ImageSets/Segmentation/[^/]*\.txt$"
MASK_FOLDER = r"((?:[^/]*[_-])?)(?:masks?|SegmentationClass)"
_SNIFFED_WHOLE = 64 << 20


@dataclasses.dataclass(frozen=True)
class Scan:
    origin: Origin
    path: str  # of what was saved: see `entries` and `samples`
    folders: dict[str, int]  # how many images each holds
    bytes: int
    notes: Notes
    source: str | None = None  # the name of the archive or table; None for loose files
    containers: tuple[str, ...] = ()  # folders that stand for archives
    members: tuple[str, ...] = ()  # the suffixes of WebDataset's members that its images have
    side_files: tuple[File, ...] = ()
    beside_images: bool = False
    is_table: bool = False
    class_names: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)  # of a table, by column

    def entries(self) -> pa.Table:
        """Of image files: their ENTRIES, any `fault`, and the text of their members."""
        return columns.unpack(storage.load(self.path))

    def samples(self) -> Samples:
        """Of a table."""
        return Samples.unpack(storage.read(self.path))


def scan(piece: Piece, work: str) -> Scan:
    notes, containers, content = Notes(), list[str](), piece.content
    notes.add(piece.notes)
    if isinstance(content, str):
        listed = [columns.unpack(storage.load(content))]
    elif isinstance(content, File):
        listed = list(_opened(content, piece.origin.archive is None, work, notes, containers, 1))
    else:
        return _scan_table(piece, work)
    in_archive, side_files = isinstance(content, File), list[File]()
    images = [_images(each, in_archive, side_files, notes, work) for each in listed]
    entries = pa.concat_tables(images, promote_options="default")
    folders = pc.value_counts(folders_of(entries["name"])).to_pylist()
    return Scan(
        piece.origin,
        save_entries(entries, work),
        {row["values"]: row["counts"] for row in folders},
        int(entries["size"].to_numpy().sum()),
        notes,
        content.name if isinstance(content, File) else None,
        tuple(containers),
        tuple(name.removeprefix(MEMBER) for name in entries.column_names if name.startswith(MEMBER)),
        tuple(side_files),
        piece.beside_images,
    )


def _scan_table(piece: Piece, work: str) -> Scan:
    from evenshard.sources.images.image_tables import TableRows, unpack

    rows = piece.content
    assert isinstance(rows, TableRows)
    samples = unpack(rows, work)
    packed = samples.pack()
    path = storage.join(work, "listing", digest(packed))
    storage.write(path, packed)
    size, folders = (
        pc.sum(samples.files[0]["size"], min_count=0).as_py(),
        {"": len(samples)} if len(samples) else {},
    )
    return Scan(
        piece.origin,
        path,
        folders,
        size,
        Notes(),
        rows.file.name,
        is_table=True,
        class_names=rows.class_names,
    )


def without_downloads(scans: list[Scan], notes: Notes) -> list[Scan]:
    """Less the archives whose images lie unpacked beside them."""
    if not any(scan.beside_images for scan in scans):
        return scans
    loose = LooseImages(
        pa.concat_tables([scan.entries().select(files.ENTRIES.names) for scan in scans if not scan.source])
    )
    return [
        scan
        for scan in scans
        if not (scan.beside_images and _is_download(str(scan.source), scan.entries(), loose, notes))
    ]


def _is_download(archive: str, images: pa.Table, loose: LooseImages, notes: Notes) -> bool:
    if unpacked := loose.are_unpacked_from(archive, images):
        notes.skipped["archives beside the images"] += 1
        notes.guesses.append(f"{archive} is passed over, as its images lie unpacked beside it")
    elif len(images):
        notes.guesses.append(f"{archive} is read as a folder beside the loose images")
    return unpacked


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
        containers.append(archive_stem(file.name) + "/")
        entries = _in_folder(entries, archive_stem(file.name))
    inner = matches(entries["name"], "(?i)" + archives.SUFFIX.pattern)
    loose = LooseImages(_named_as_images(entries)) if inner.any() and len(_named_as_images(entries)) else None
    for row in np.flatnonzero(inner):
        archive = archives.as_file(entries.slice(row, 1), work)
        inside = list(_opened(archive, True, work, notes, containers, depth + 1))
        if not (
            loose and _is_download(archive.name, _named_as_images(pa.concat_tables(inside)), loose, notes)
        ):
            yield from inside
    yield entries.filter(~inner) if inner.any() else entries


def _in_folder(entries: pa.Table, folder: str) -> pa.Table:
    own, text = posixpath.basename(folder) + "/", pa.large_string()
    holds_itself = pc.all(pc.starts_with(entries["name"], own)).as_py()  # as n01.tar may hold n01/
    before = pa.scalar(folder.removesuffix(own[:-1]) if holds_itself else folder + "/", text)
    return entries.set_column(
        0, "name", pc.binary_join_element_wise(before, entries["name"], pa.scalar("", text))
    )


def _named_as_images(entries: pa.Table) -> pa.Table:
    return entries.filter(matches(entries["name"], IMAGE.pattern))


def _images(entries: pa.Table, in_archive: bool, side_files: list[File], notes: Notes, work: str) -> pa.Table:
    """Those that are images. The others are their members or side files, or are counted."""
    is_image = matches(entries["name"], IMAGE.pattern)
    if not is_image.all():
        is_image = is_image | _start_as_images(entries, ~is_image & ~matches(entries["name"], NO_IMAGE))
    large = is_image & (entries["size"].to_numpy() > archives.MAX_MEMBER)
    for name in entries["name"].filter(large).to_pylist():
        notes.rejects.append(Reject(name, "over 2 GB, the most that a record holds"))
    others = entries.filter(~is_image)
    in_tar = in_archive and not (entries["packing"].to_numpy() == files.ZIPPED).any()
    images, used = members.with_members(entries.filter(is_image & ~large), others, in_tar)
    notes.skipped.update(Counter(map(kind_of_file, others["name"].filter(~used).to_pylist())))
    for row in np.flatnonzero(matches(others["name"], METADATA) | matches(others["name"], SEGMENTATION_LIST)):
        side_files.append(archives.as_file(others.slice(row, 1), work))
    return images


def _start_as_images(entries: pa.Table, unknown: np.ndarray) -> np.ndarray:
    """Which of the files of unknown kind are images by their first bytes."""
    sizes, plain = entries["size"].to_numpy(), entries["packing"].to_numpy() == files.PLAIN
    rows = np.flatnonzero(unknown & (sizes > 0) & (plain | (sizes < _SNIFFED_WHOLE)))
    cut = np.where(plain, np.minimum(sizes, formats.MAGIC_BYTES), sizes)
    starts = members.contents(entries.set_column(3, "size", [cut]).take(rows))
    is_image = np.zeros(len(entries), bool)
    is_image[rows] = [isinstance(start, bytes) and formats.is_image(start) for start in starts]
    return is_image
