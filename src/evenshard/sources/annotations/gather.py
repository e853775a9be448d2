"""Reads the files of `--boxes`, and tells their formats apart by content."""

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from evenshard import storage
from evenshard.common import columns
from evenshard.common.name_matching import IMAGE_SUFFIXES
from evenshard.common.notes import Notes
from evenshard.common.option_spec import Input
from evenshard.common.split_names import split_of_folder
from evenshard.errors import DataError
from evenshard.sources.annotations import box_csv, coco, yolo
from evenshard.sources.annotations.model import MAX_SIDE_FILE, Annotations, text_of
from evenshard.sources.annotations.voc import VocReader
from evenshard.storage import archives, files

TRAINVAL = "trainval"
_ANY_SIZE = r"(?i)\.(json|[ct]sv|txt)(\.gz)?$"
_OTHER_TASK = re.compile(r"(?i)(^|/)ImageSets/(Segmentation|Layout|Action)/")


@dataclasses.dataclass(frozen=True)
class SplitList:
    file: str
    split: str  # or TRAINVAL
    names: list[str]


@dataclasses.dataclass
class Found:
    """What one input of `--boxes` holds."""

    given: Input
    marks: list[Annotations] = dataclasses.field(default_factory=list)
    lists: list[SplitList] = dataclasses.field(default_factory=list)
    texts: list[tuple[str, str]] = dataclasses.field(default_factory=list)  # YOLO's, if any is
    names: list[yolo.Names] = dataclasses.field(default_factory=list)
    passed_over: list[str] = dataclasses.field(default_factory=list)


def gather(inputs: tuple[Input, ...], work: str, notes: Notes) -> list[Found]:
    found = [_read_input(given, work, notes) for given in inputs]
    every_names = [names for each in found for names in each.names]
    for each in found:
        if any(yolo.starts_with_box(text) for _, text in each.texts):
            each.marks.append(yolo.read_yolo(each.texts, _agreed(each.names or every_names)))
        else:
            each.passed_over += [name for name, _ in each.texts]
        each.texts = []
        if not (each.marks or each.lists or each.names):
            raise DataError(_nothing_in(each))
    if not any(each.marks for each in found):
        raise DataError(_nothing_in(found[0]))
    _drop_keypoint_copies(found)
    return found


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


def _read_input(given: Input, work: str, notes: Notes) -> Found:
    entries = archives.list_files(given.path, work, notes)
    found, voc = Found(given), VocReader()
    images = pc.match_substring_regex(entries["name"], rf"(?i)\.({IMAGE_SUFFIXES})$")
    # Weights and videos lie beside annotations, and are not worth reading.
    small = pc.less_equal(entries["size"], MAX_SIDE_FILE if len(entries) > 1 else archives.MAX_MEMBER)
    wanted = pc.and_not(pc.or_(small, pc.match_substring_regex(entries["name"], _ANY_SIZE)), images)
    found.passed_over = entries["name"].filter(pc.invert(pc.or_(wanted, images))).to_pylist()
    entries = entries.filter(wanted).sort_by("name")
    for name in entries["name"].filter(pc.greater(entries["size"], archives.MAX_MEMBER)).to_pylist():
        raise DataError(f"{name} is over 2 GB: divide it, or save it without its segmentations")

    for name, data in _contents(entries, work):
        start, suffix = text_of(data[:4096]).lstrip(), name.rpartition(".")[2].lower()
        marks, used = None, False
        if start.startswith("<") or (suffix == "xml" and not start):
            used = (suffix == "xml" or "<annotation" in start) and voc.add(name, data)
        elif yolo.NAMES_FILE.search(name) and not (yolo.starts_with_box(start) or box_csv.has_header(start)):
            found.names.append(yolo.names_from_lines(name, text_of(data)))
            used = True
        elif suffix in ("yaml", "yml"):
            if names := yolo.names_from_yaml(name, text_of(data)):
                found.names.append(names)
                used = True
        elif start.startswith("{") or suffix == "json":
            marks = coco.read_coco(name, data, notes)
        elif suffix == "txt" and yolo.starts_with_box(start):
            found.texts.append((name, text_of(data)))
            used = True
        elif box_csv.has_header(start) or (len(entries) == 1 and suffix in ("csv", "tsv")):
            marks = box_csv.read_box_csv(name, data, notes)
        elif suffix == "txt" and (listed := _split_list(name, data)):
            found.lists.append(listed)
            used = True
        elif used := suffix == "txt" and "imagesets/" not in name.lower():
            found.texts.append((name, text_of(data)))
        if marks:
            found.marks.append(marks)
        elif not used:
            found.passed_over.append(name)
    if voc.entries:
        found.marks.append(voc.marks())
    return found


def _split_list(name: str, data: bytes) -> SplitList | None:
    stem = name.rpartition("/")[2].removesuffix(".txt").lower()
    split = stem if stem == TRAINVAL else split_of_folder(stem)
    if not split or _OTHER_TASK.search(name):
        return None
    return SplitList(name, split, [line.strip() for line in text_of(data).splitlines() if line.strip()])


def lists_beside(given: Input) -> list[SplitList]:
    """VOC keeps its lists in `ImageSets/Main`, beside `Annotations`."""
    path = given.path if storage.is_remote(given.path) else os.path.abspath(given.path)
    parent, _, folder = path.rstrip("/").rpartition("/")
    main = storage.join(parent, "ImageSets/Main")
    if folder.lower() != "annotations" or not storage.stat(main):
        return []
    paths = {info.path.rpartition("/")[2]: info.path for info in storage.walk(main) if not info.problem}
    named = [name for name in paths if name.endswith(".txt") and _split_list(name, b"")]
    return [listed for n in named if (listed := _split_list(f"ImageSets/Main/{n}", storage.read(paths[n])))]


def _agreed(lists: list[yolo.Names]) -> yolo.Names | None:
    for other in lists[1:]:
        if other.by_number != lists[0].by_number:
            raise DataError(f"{lists[0].file} and {other.file} give different class names: remove one")
    return max(lists, key=lambda names: names.keypoints, default=None)


def _drop_keypoint_copies(found: list[Found]) -> None:
    """COCO's `person_keypoints` repeats the people of its `instances`."""
    plain = [m for each in found for m in each.marks if m.format == "COCO" and m.remark != coco.KEYPOINTS]
    for each in found:
        for marks in [m for m in each.marks if m.remark == coco.KEYPOINTS and m.entries]:
            if any(entry.listed == marks.entries[0].listed for other in plain for entry in other.entries):
                each.marks = [other for other in each.marks if other is not marks]
                each.passed_over.append(marks.entries[0].file)


def _nothing_in(found: Found) -> str:
    others = found.passed_over + [each.file for each in found.lists] + [each.file for each in found.names]
    kinds = Counter(os.path.splitext(name)[1].lower() or "unnamed" for name in others)
    held = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(5))
    what = f"it holds {held} files, such as {others[0]}" if others else "it holds images at most"
    return f"--boxes {found.given.path} has no Pascal VOC XML, COCO JSON, YOLO text or box CSV: {what}"
