"""Joins the annotations of `--boxes` to the images."""

import dataclasses
import functools
from collections import Counter

import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.common.name_matching import AMBIGUOUS
from evenshard.common.notes import Notes, Reject
from evenshard.common.option_spec import Input
from evenshard.common.split_names import TRAIN
from evenshard.errors import DataError
from evenshard.sources.annotations.gather import TRAINVAL, Found, SplitList, gather, lists_beside
from evenshard.sources.annotations.model import BOXES, EXTRAS, PLACES, Annotations, Entry
from evenshard.sources.annotations.pairing import Finder, split_in_path


@dataclasses.dataclass(frozen=True)
class JoinedAnnotations:
    table: pa.Table  # row for row with the images: `split`, `keep`, and the `box_*` columns
    notes: Notes
    class_numbers: dict[str, int] | None  # None where the sorted names count from 1
    understood: tuple[str, ...]
    files: dict[str, set[str]]  # the names of those that were used, by the path of their input


def read_annotations(
    inputs: tuple[Input, ...], images: pa.Table, work: str, look_beside: bool = True, chosen: bool = False
) -> JoinedAnnotations:
    """`images` has `name`, `full` (the whole path under the input) and `split` (ready-made, or null).

    With `look_beside`, images in no split follow the VOC lists that lie beside an `Annotations` folder.
    Where the images were `chosen` by a list, the annotations of others are counted, and not rejected.
    """
    notes = Notes()
    found = gather(inputs, work, notes)
    used = {
        each.given.path: {e.file for m in each.marks for e in m.entries}
        | {listed.file for listed in each.lists}
        | {names.file for names in each.names}
        for each in found
    }
    join = _Join(images, notes, chosen)
    every = [(each, marks) for each in found for marks in each.marks]
    seeming = [_seeming_splits(each.given, marks) for each, marks in every]
    # A lone `test.csv` does not make all images test images.
    binding = len({split for splits in seeming for split in splits} - {None}) > 1
    for (each, marks), splits in zip(every, seeming, strict=True):
        # Several inputs may hold files of one name.
        shown = f"{each.given.path}: " if len(found) > 1 else ""
        join.add(marks, splits, binding or bool(each.given.split), shown)
    join.require_a_match(found)

    lists = [listed for each in found if not each.given.split for listed in each.lists if listed.names]
    if look_beside and not lists and not any(join.splits):
        lists = [
            listed for each, m in every if m.format == "Pascal VOC" for listed in lists_beside(each.given)
        ]
    join.follow(lists)
    all_marks = [marks for _, marks in every]
    join.settle_the_rest(any(marks.format == "YOLO" for marks in all_marks), all_marks[0].format == "box CSV")
    table = join.table({marks.format for marks in all_marks})
    numbers = _class_numbers(all_marks, notes)
    understood = [
        *map(_summary, all_marks[:20]),
        *(f"{each.file}: {len(each.names):,} names" for each in lists),
    ]
    if unread := [name for each in found for name in each.passed_over]:
        understood.append(f"{len(unread):,} files under --boxes hold no boxes, such as {unread[0]}")
    return JoinedAnnotations(table, notes, numbers, tuple(understood), used)


def _seeming_splits(given: Input, marks: Annotations) -> list[str | None]:
    if given.split or not marks.entries:
        return [given.split] * len(marks.entries)
    if marks.file_per_image:
        of_folder = functools.cache(lambda folder: split_in_path(f"{folder}/", by_stem=False))
        return [of_folder(entry.file.rpartition("/")[0]) for entry in marks.entries]
    file = marks.entries[0].file
    if given.path.endswith(file):  # named on its own, as in valid/_annotations.coco.json
        file = "/".join(given.path.split("/")[-2:])
    return [split_in_path(file, by_stem=True)] * len(marks.entries)


class _Join:
    """What is known of each image, as annotations are added."""

    def __init__(self, images: pa.Table, notes: Notes, chosen: bool) -> None:
        self.notes, self.finder, self.chosen = notes, Finder(images), chosen
        self.names: list[str] = images["name"].to_pylist()
        self.splits: list[str | None] = images["split"].to_pylist()
        self.deciders: dict[int, str] = {}  # the file that gave an image its split
        self.entries: list[Entry | None] = [None] * len(images)
        self.marks: list[Annotations | None] = [None] * len(images)
        self.keep = np.ones(len(images), bool)
        self.boxes = [BOXES.empty_table()]  # with the image's row as `entry`
        self.first_unmatched = ""

    def add(self, marks: Annotations, splits: list[str | None], binding: bool, shown: str) -> None:
        rows = self.finder.annotated(marks, splits)
        for entry, row, split in zip(marks.entries, rows.tolist(), splits, strict=True):
            entry.file = shown + entry.file
            if row < 0:
                # Text that is neither boxes nor named for an image is a README.
                if not (marks.format == "YOLO" and entry.problem):
                    name = entry.file if marks.file_per_image else entry.listed
                    self._unmatched(name, entry.file, entry.listed, row, split if binding else None)
                continue
            if other := self.entries[row]:
                both = f"{other.file} and {entry.file} both label"
                twice = f"{entry.file} has two entries for" if other.file == entry.file else both
                raise DataError(f"{twice} {self.names[row]}: give --boxes one annotation for each image")
            self.entries[row], self.marks[row] = entry, marks
            if binding and split:
                self._put(row, split, entry.file)
        owners = rows[marks.boxes["entry"].to_numpy()]
        self.boxes.append(marks.boxes.set_column(0, BOXES.field(0), [owners]).filter(owners >= 0))

    def _unmatched(self, name: str, file: str, listed: str, row: int, split: str | None) -> None:
        fault = (
            "fits several images: give its folder" if row == AMBIGUOUS else "matches no image under --input"
        )
        reason = f'{file}: "{listed}" {fault}'
        self.first_unmatched = self.first_unmatched or reason
        if self.chosen and row != AMBIGUOUS:
            self.notes.skipped["annotations of images that --list leaves out"] += 1
        else:
            self.notes.rejects.append(Reject(name, reason, split))

    def require_a_match(self, found: list[Found]) -> None:
        if not any(self.entries):
            place = ", ".join(each.given.path for each in found)
            images = f", whose images have names like {self.names[0]}" if self.names else ""
            first = f". For one, {self.first_unmatched}" if self.first_unmatched else ""
            raise DataError(f"no annotation in {place} matches an image of --input{images}{first}")

    def _put(self, row: int, split: str, file: str) -> None:
        if self.splits[row] is None:
            self.splits[row], self.deciders[row] = split, file
        elif self.splits[row] != split:
            raise DataError(
                f"{file} puts {self.names[row]} in {split}, but {self.deciders.get(row, '--input')} puts it "
                f"in {self.splits[row]}: take it out of one"
            )

    def follow(self, lists: list[SplitList]) -> None:
        # trainval is the other two together. It decides only for what neither of them lists.
        for listed in sorted(lists, key=lambda listed: listed.split == TRAINVAL):
            split = TRAIN if listed.split == TRAINVAL else listed.split
            for name, row in zip(listed.names, self.finder.named(listed.names, split).tolist(), strict=True):
                if row >= 0 and not (listed.split == TRAINVAL and self.splits[row] == "validation"):
                    self._put(row, split, listed.file)
                elif row < 0 and listed.split != TRAINVAL:
                    self._unmatched(name, listed.file, name, row, split)
        if lists and (unlisted := self.splits.count(None)):
            self.notes.repairs["images in no split list"] += unlisted

    def settle_the_rest(self, absent_is_background: bool, in_csv: bool) -> None:
        """Images with a bad annotation, or with none."""
        annotated = {split for split, entry in zip(self.splits, self.entries, strict=True) if entry}
        if TRAIN in self.splits and TRAIN not in annotated:
            name = self.names[self.splits.index(TRAIN)]
            raise DataError(f"--boxes annotates no image of train, such as {name}: add its annotations")
        remedy = ": for a background image, add a row with its name and no box" if in_csv else ""
        for row, (entry, split) in enumerate(zip(self.entries, self.splits, strict=True)):
            if entry:
                if entry.problem:
                    self._reject(row, f"{entry.file} {entry.problem}")
            elif split and split not in annotated:
                self.notes.repairs["images kept without boxes in a split that has no annotations"] += 1
            elif absent_is_background:
                self.notes.repairs["images with no label file kept as background"] += 1
            else:
                self._reject(row, f"--boxes has no annotation for it{remedy}")

    def _reject(self, row: int, reason: str) -> None:
        self.keep[row] = False
        self.notes.rejects.append(Reject(self.names[row], reason, self.splits[row]))

    def table(self, formats: set[str]) -> pa.Table:
        boxes = pa.concat_tables(self.boxes)
        boxes = boxes.filter(self.keep[boxes["entry"].to_numpy()]).sort_by("entry")  # a stable sort
        counts = np.bincount(boxes["entry"].to_numpy(), minlength=len(self.names))
        if empty := sum(bool(self.entries[row]) for row in np.flatnonzero(self.keep & (counts == 0))):
            self.notes.repairs["images annotated with no box kept as background"] += empty
        wanted = [name for name in BOXES.names[1:] if name not in EXTRAS or EXTRAS[name] in formats]
        pairs = list(zip(self.entries, self.marks, strict=True))
        return pa.table(
            {
                "split": pa.array(self.splits, pa.string()),
                "keep": self.keep,
                "box_source": pa.array(
                    [e and m and f"{e.file} {PLACES[m.format]}" for e, m in pairs], pa.string()
                ),
                "box_width": np.array([entry.width if entry else 0 for entry in self.entries], float),
                "box_height": np.array([entry.height if entry else 0 for entry in self.entries], float),
                "box_relative": np.array([bool(marks and marks.relative) for marks in self.marks], bool),
                **{f"box_{name}": columns.lists(columns.whole(boxes[name]), counts) for name in wanted},
            }
        )


def _class_numbers(every: list[Annotations], notes: Notes) -> dict[str, int] | None:
    """The files' own numbers where they are from 1 and agree; else the sorted names, from 1."""
    declared = sorted({pair for marks in every for pair in marks.declared}, key=lambda pair: pair[::-1])
    if not declared:
        return None
    shared = {name for m in every for name, count in Counter(n for n, _ in m.declared).items() if count > 1}
    if shared:
        notes.repairs["class names declared twice, each made one class"] += len(shared)
    numbers = dict(reversed(declared))  # the lowest, for a name that has several
    used = {name for marks in every for name in marks.boxes["class"].unique().to_pylist()}
    merge_schemas = len({number for _, number in declared}) == len(declared) and all(
        numbers[name] == number or name in shared for name, number in declared
    )
    if merge_schemas and declared[0][1] >= 1 and used <= numbers.keys():
        return dict(sorted(numbers.items(), key=lambda pair: pair[1]))
    return {name: number for number, name in enumerate(sorted(used | numbers.keys()), 1)}


def _summary(marks: Annotations) -> str:
    where = "" if marks.file_per_image or not marks.entries else f" in {marks.entries[0].file}"
    sound = sum(not entry.problem for entry in marks.entries)
    remark = f"; {marks.remark}" if marks.remark else ""
    return f"{marks.format}{where}: {len(marks.boxes):,} boxes on {sound:,} images{remark}"
