"""Pairs annotation files with images, and settles the images' splits. Boxes and masks both go through this."""

import dataclasses
import functools

import numpy as np
import pyarrow as pa

from evenshard.common.name_matching import AMBIGUOUS
from evenshard.common.notes import Notes, Reject
from evenshard.common.option_spec import Input
from evenshard.common.split_names import TRAIN
from evenshard.errors import DataError
from evenshard.sources.annotations.finder import Finder, split_in_path
from evenshard.sources.annotations.model import Annotations, Entry
from evenshard.sources.annotations.split_lists import TRAINVAL, SplitList


@dataclasses.dataclass(frozen=True)
class Given:
    """Annotations, with the input that holds them."""

    input: Input
    annotations: Annotations


class Pairing:
    """What is known of each image, as annotations are added.

    `images` has `name`, `full` (the whole path under the input) and `split` (ready-made, or null). Where they
    were `chosen` by a list, the annotations of others are counted, and not rejected.
    """

    def __init__(self, images: pa.Table, flag: str, notes: Notes, chosen: bool) -> None:
        self.flag, self.notes, self.finder, self.chosen = flag, notes, Finder(images), chosen
        self.names: list[str] = images["name"].to_pylist()
        self.splits: list[str | None] = images["split"].to_pylist()
        self.entries: list[Entry | None] = [None] * len(images)
        self.keep = np.ones(len(images), bool)
        self._deciders: dict[int, str] = {}  # the file that gave an image its split
        self._first_unmatched = ""

    def add(self, every: list[Given]) -> list[np.ndarray]:
        """For each, the image of each of its entries. Negative where there is none."""
        seeming = [_seeming_splits(each) for each in every]
        # A lone `test.csv` does not make all images test images.
        named = len({split for splits in seeming for split in splits} - {None}) > 1
        paths = list(dict.fromkeys(each.input.path for each in every))
        unsplit = self.splits.count(None)
        rows = []
        for each, splits in zip(every, seeming, strict=True):
            shown = f"{each.input.path}: " * (len(paths) > 1)  # several inputs may hold files of one name
            rows.append(self._add(each.annotations, splits, named or bool(each.input.split), shown))
        if not any(self.entries):
            images = f", whose images have names like {self.names[0]}" if self.names else ""
            first = f". For one, {self._first_unmatched}" if self._first_unmatched else ""
            raise DataError(f"no annotation in {', '.join(paths)} matches an image of --input{images}{first}")
        if self.splits.count(None) < unsplit and not all(each.input.split for each in every):
            self.notes.guesses.append(f"splits from the names of the files of {self.flag}")
        return rows

    def _add(
        self, annotations: Annotations, splits: list[str | None], binding: bool, shown: str
    ) -> np.ndarray:
        rows = self.finder.annotated(annotations, splits)
        for entry, row, split in zip(annotations.entries, rows.tolist(), splits, strict=True):
            entry.file = shown + entry.file
            if row >= 0:
                self._pair(row, entry)
                if binding and split:
                    self._put(row, split, entry.file)
            # Text that is neither boxes nor named for an image is a README.
            elif not (annotations.format == "YOLO" and entry.problem):
                name = entry.file if annotations.file_per_image else entry.listed
                self._unmatched(name, entry.file, entry.listed, row, split if binding else None)
        return rows

    def _pair(self, row: int, entry: Entry) -> None:
        if other := self.entries[row]:
            both = f"{other.file} and {entry.file} both label"
            twice = f"{entry.file} has two entries for" if other.file == entry.file else both
            raise DataError(f"{twice} {self.names[row]}: give {self.flag} one annotation for each image")
        self.entries[row] = entry

    def _unmatched(self, name: str, file: str, listed: str, row: int, split: str | None) -> None:
        fault = (
            "fits several images: give its folder" if row == AMBIGUOUS else "matches no image under --input"
        )
        reason = f'{file}: "{listed}" {fault}'
        self._first_unmatched = self._first_unmatched or reason
        if self.chosen and row != AMBIGUOUS:
            self.notes.skipped["annotations of images that a list leaves out"] += 1
        else:
            self.notes.rejects.append(Reject(name, reason, split))

    def _put(self, row: int, split: str, file: str) -> None:
        if self.splits[row] is None:
            self.splits[row], self._deciders[row] = split, file
        elif self.splits[row] != split:
            raise DataError(
                f"{file} puts {self.names[row]} in {split}, but {self._deciders.get(row, '--input')} puts it "
                f"in {self.splits[row]}: take it out of one"
            )

    def follow(self, lists: list[SplitList], split_them: bool = True) -> np.ndarray:
        """Puts the listed images in their lists' splits, and tells which images are listed."""
        is_listed = np.zeros(len(self.names), bool)
        # trainval is the other two together. It decides only for what neither of them lists.
        for listed in sorted(lists, key=lambda listed: listed.split == TRAINVAL):
            both = listed.split == TRAINVAL
            split = TRAIN if both else listed.split
            rows = self.finder.named(listed.names, split)
            is_listed[rows[rows >= 0]] = True
            for name, row in zip(listed.names, rows.tolist(), strict=True):
                if row < 0 and not both:
                    self._unmatched(name, listed.file, name, row, split if split_them else None)
                elif row >= 0 and split_them and not (both and self.splits[row] == "validation"):
                    self._put(row, split, listed.file)
        if lists and split_them:
            self.notes.guesses.append(f"splits from {', '.join(sorted(each.file for each in lists)[:5])}")
        return is_listed

    def settle_the_rest(self, what: str, absent_is_background: bool = False, remedy: str = "") -> None:
        """Images with a bad annotation, or with none. `what` they lack is "boxes" or "masks"."""
        annotated = {split for split, entry in zip(self.splits, self.entries, strict=True) if entry}
        if TRAIN in self.splits and TRAIN not in annotated:
            name = self.names[self.splits.index(TRAIN)]
            raise DataError(f"{self.flag} annotates no image of train, such as {name}: add its annotations")
        for row in np.flatnonzero(self.keep).tolist():
            entry, split = self.entries[row], self.splits[row]
            if entry:
                if entry.problem:
                    self._reject(row, f"{entry.file} {entry.problem}")
            elif split and split not in annotated:
                self.notes.repairs[f"images kept without {what} in a split that has no annotations"] += 1
            elif absent_is_background:
                self.notes.repairs["images with no label file kept as background"] += 1
            else:
                self._reject(row, f"{self.flag} has no annotation for it{remedy}")

    def _reject(self, row: int, reason: str) -> None:
        self.keep[row] = False
        self.notes.rejects.append(Reject(self.names[row], reason, self.splits[row]))


def _seeming_splits(given: Given) -> list[str | None]:
    """For each entry, the split that the call, or its file's path, names."""
    entries, path = given.annotations.entries, given.input.path
    if given.input.split or not entries:
        return [given.input.split] * len(entries)
    if given.annotations.file_per_image:
        of_folder = functools.cache(lambda folder: split_in_path(f"{folder}/", by_stem=False))
        return [of_folder(entry.file.rpartition("/")[0]) for entry in entries]
    file = entries[0].file
    if path.endswith(file):  # named on its own, as in valid/_annotations.coco.json
        file = "/".join(path.split("/")[-2:])
    return [split_in_path(file, by_stem=True)] * len(entries)
