"""Reads the files of `--boxes`, and tells their formats apart by content."""

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.name_lists import check_size
from evenshard.common.name_matching import IMAGE_SUFFIXES
from evenshard.common.notes import Notes
from evenshard.common.option_spec import Input
from evenshard.errors import DataError
from evenshard.sources.annotations import box_csv, coco, yolo
from evenshard.sources.annotations.model import MAX_SIDE_FILE, Annotations, text_of
from evenshard.sources.annotations.split_lists import SplitList, read_split_list, split_of_list
from evenshard.sources.annotations.voc import VocReader
from evenshard.storage import archives, files

_ANY_SIZE = r"(?i)\.(json|[ct]sv|txt)(\.gz)?$"
_OTHER_TASK = re.compile(r"(?i)(^|/)ImageSets/(Segmentation|Layout|Action)/")


@dataclasses.dataclass
class BoxFiles:
    """What one input of `--boxes` holds."""

    given: Input
    annotations: list[Annotations] = dataclasses.field(default_factory=list)
    lists: list[SplitList] = dataclasses.field(default_factory=list)
    texts: list[tuple[str, str]] = dataclasses.field(default_factory=list)  # YOLO's, if any is
    names: list[yolo.Names] = dataclasses.field(default_factory=list)
    passed_over: list[str] = dataclasses.field(default_factory=list)

    def used(self) -> set[str]:
        files = {entry.file for each in self.annotations for entry in each.entries}
        return files | {listed.file for listed in self.lists} | {names.file for names in self.names}


def gather(inputs: tuple[Input, ...], work: str, notes: Notes, keep_na: bool) -> list[BoxFiles]:
    gathered = [_Sorter(given, notes, keep_na).read(work) for given in inputs]
    every_names = [names for each in gathered for names in each.names]
    for each in gathered:
        if any(yolo.starts_with_box(text) for _, text in each.texts):
            each.annotations += yolo.read_yolo(each.texts, each.names, every_names)
        else:
            each.passed_over += [name for name, _ in each.texts]
        each.texts = []
        if not (each.annotations or each.lists or each.names):
            raise DataError(_nothing_in(each))
    if not any(each.annotations for each in gathered):
        raise DataError(_nothing_in(gathered[0]))
    _drop_keypoint_copies(gathered, notes)
    return gathered


def _contents(entries: pa.Table, work: str) -> Iterator[tuple[str, bytes]]:
    for start, stop in columns.batches(entries["size"].to_numpy(), 32 << 20, 10_000):
        batch = entries[start:stop]
        for row, (name, data) in enumerate(
            zip(batch["name"].to_pylist(), files.read_entries(batch), strict=True), start
        ):
            if isinstance(data, OSError):
                raise DataError(f"cannot read {name}: {data}")
            if name.lower().endswith((".json.gz", ".csv.gz")):
                data = files.inflated(archives.as_file(entries[row : row + 1], work), work).read()
            yield name, data


class _Sorter:
    """Hands each file of one input to the reader of its format."""

    def __init__(self, given: Input, notes: Notes, keep_na: bool) -> None:
        self.files, self.notes, self.keep_na, self.voc = BoxFiles(given), notes, keep_na, VocReader()

    def read(self, work: str) -> BoxFiles:
        entries = self._worth_reading(archives.list_files(self.files.given.path, work, self.notes))
        for name, data in _contents(entries, work):
            if not self._add(name, data, alone=len(entries) == 1):
                self.files.passed_over.append(name)
        if self.voc.entries:
            self.files.annotations.append(self.voc.annotations())
        return self.files

    def _worth_reading(self, entries: pa.Table) -> pa.Table:
        """Weights and videos lie beside annotations."""
        images = pc.match_substring_regex(entries["name"], rf"(?i)\.({IMAGE_SUFFIXES})$")
        small = pc.less_equal(entries["size"], MAX_SIDE_FILE if len(entries) > 1 else archives.MAX_MEMBER)
        wanted = pc.and_not(pc.or_(small, pc.match_substring_regex(entries["name"], _ANY_SIZE)), images)
        self.files.passed_over = entries["name"].filter(pc.invert(pc.or_(wanted, images))).to_pylist()
        entries = entries.filter(wanted).sort_by("name")
        for file in entries.filter(pc.greater(entries["size"], MAX_SIDE_FILE)).to_pylist():
            if not re.search(r"(?i)\.json(\.gz)?$", file["name"]):
                check_size(file["size"], file["name"])
            if file["size"] > archives.MAX_MEMBER:
                raise DataError(
                    f"{file['name']} is over 2 GB: divide it, or save it without its segmentations"
                )
        return entries

    def _add(self, name: str, data: bytes, alone: bool) -> bool:
        """Whether the file is of any use."""
        start, suffix, files = text_of(data[:4096]).lstrip(), name.rpartition(".")[2].lower(), self.files
        if start.startswith("<") or (suffix == "xml" and not start):
            return (suffix == "xml" or "<annotation" in start) and self.voc.add(name, data)
        if yolo.NAMES_FILE.search(name) and not (yolo.starts_with_box(start) or box_csv.has_header(start)):
            return _kept(yolo.names_from_lines(name, text_of(data)), files.names)
        if suffix in ("yaml", "yml"):
            return _kept(yolo.names_from_yaml(name, text_of(data)), files.names)
        if start.startswith("{") or suffix == "json":
            return _kept(coco.read_coco(name, data, self.notes), files.annotations)
        if suffix == "txt" and yolo.starts_with_box(start):
            return _kept((name, text_of(data)), files.texts)
        if box_csv.has_header(start) or (alone and suffix in ("csv", "tsv")):
            return _kept(box_csv.read_box_csv(name, data, self.notes, self.keep_na), files.annotations)
        if split_of_list(name) and not _OTHER_TASK.search(name):
            return _kept(read_split_list(name, data), files.lists)
        return (
            suffix == "txt" and "imagesets/" not in name.lower() and _kept((name, text_of(data)), files.texts)
        )


def _kept(item: Any, kept: list[Any]) -> bool:
    if item is not None:
        kept.append(item)
    return item is not None


def _drop_keypoint_copies(gathered: list[BoxFiles], notes: Notes) -> None:
    """COCO's `person_keypoints` repeats the people of its `instances`."""
    every = [one for each in gathered for one in each.annotations if one.format == "COCO"]
    plain = [one for one in every if one.remark != coco.KEYPOINTS]
    for each in gathered:
        for posed in [one for one in each.annotations if one.remark == coco.KEYPOINTS and one.entries]:
            first = posed.entries[0]
            if any(entry.listed == first.listed for other in plain for entry in other.entries):
                each.annotations = [other for other in each.annotations if other is not posed]
                each.passed_over.append(first.file)
                notes.guesses.append(f"{first.file} is left out, as another file has the boxes of its images")


def _nothing_in(files: BoxFiles) -> str:
    others = files.passed_over + [each.file for each in files.lists] + [each.file for each in files.names]
    kinds = Counter(os.path.splitext(name)[1].lower() or "unnamed" for name in others)
    held = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(5))
    what = f"it holds {held} files, such as {others[0]}" if others else "it holds images at most"
    return f"--boxes {files.given.path} has no Pascal VOC XML, COCO JSON, YOLO text or box CSV: {what}"
