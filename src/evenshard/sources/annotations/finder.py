"""Finds the image, and the split, that each annotation is about."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.name_matching import AMBIGUOUS, MISSING, match_names
from evenshard.common.split_names import split_of_folder
from evenshard.sources.annotations.model import Annotations

# Folders that say what kind of file they hold, and not which: train/labels/1.txt is for train/images/1.jpg.
_ROLES = r"(?i)(^|/)((jpeg|png)?_?images?|imgs?|labels?|annotations?|annots?|anns?|xmls?)/"


def _without_roles(names: columns.Column) -> pa.Array:
    slashed = pc.replace_substring(columns.whole(names), "\\", "/")
    return pc.replace_substring_regex(slashed, _ROLES, r"\1")


def _parts(names: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The innermost folder, and the file's own name."""
    parts = pc.extract_regex(names, r"(?s)(?:(?P<folder>[^/]*)/)?(?P<name>[^/]*)$")
    return parts.field("folder"), parts.field("name")


def _texts(values: list[str]) -> pa.Array:
    return pa.array(values, pa.large_string())


def split_in_path(file: str, by_stem: bool) -> str | None:
    """`valid/labels/1.txt` and, by its stem, `instances_val2017.json` are about validation."""
    *folders, name = file.split("/")
    words = re.split(r"[-_. ]", name) if by_stem else []
    named = {split for split in map(split_of_folder, words) if split}
    if named:
        return named.pop() if len(named) == 1 else None
    return next(filter(None, map(split_of_folder, reversed(folders))), None)


class Finder:
    """Every method gives rows of the images, MISSING or AMBIGUOUS."""

    def __init__(self, images: pa.Table) -> None:
        self._paths = _without_roles(images["full"].cast(pa.large_string()))
        self._folders, self._files = _parts(self._paths)
        self._splits = columns.whole(images["split"].cast(pa.string()))

    def named(self, names: list[str], split: str | None, file: str = "") -> np.ndarray:
        """Prefers images of `split`, and those in the folder of the `file` that names them."""
        wanted = _without_roles(_texts(names))
        matched = np.full(len(names), MISSING)
        everywhere = np.arange(len(self._paths))
        inside = np.flatnonzero(pc.equal(self._splits, split or "").fill_null(False))
        for among in (inside, everywhere) if 0 < len(inside) < len(everywhere) else (everywhere,):
            rows = np.flatnonzero(matched == MISSING)
            if len(rows):
                matched[rows] = self._among(wanted.take(rows), among, file)
        return matched

    def _among(self, wanted: pa.Array, among: np.ndarray, file: str) -> np.ndarray:
        paths = self._paths.take(among)
        matched = match_names(wanted, paths)
        # A folder that no image is in (`voc/1.xml`, a path on another machine) says nothing.
        if len(rows := np.flatnonzero(matched == MISSING)):
            folders, names = _parts(wanted.take(rows))
            foreign = pc.and_not(pc.not_equal(folders, ""), pc.is_in(folders, self._folders))
            rows = rows[np.flatnonzero(foreign)]
            loosely = match_names(names.filter(foreign), self._files.take(among))
            matched[rows] = np.where(np.isin(loosely, matched[matched >= 0]), MISSING, loosely)
        if "/" in file and len(rows := np.flatnonzero(matched == AMBIGUOUS)):
            folder = file.rpartition("/")[0]
            nearby = _without_roles(_texts([f"{folder}/{name}" for name in wanted.take(rows).to_pylist()]))
            matched[rows] = np.where((closer := match_names(nearby, paths)) >= 0, closer, AMBIGUOUS)
        return np.where(matched >= 0, among[matched.clip(0)], matched)

    def annotated(self, annotations: Annotations, splits: list[str | None]) -> np.ndarray:
        """The image of each entry, given the split that each seems to be about."""
        entries, matched = annotations.entries, np.full(len(annotations.entries), MISSING)
        for split in dict.fromkeys(splits):
            rows = [row for row, own in enumerate(splits) if own == split]
            matched[rows] = self.named(
                [entries[row].listed for row in rows],
                split,
                entries[rows[0]].file * (not annotations.file_per_image),
            )
            # VOC's <filename> is often stale, so it counts only where the XML file's own name does not do.
            if rows := [row for row in rows if matched[row] < 0 and entries[row].alias]:
                other = self.named([entries[row].alias for row in rows], split)
                free = (other >= 0) & ~np.isin(other, matched)
                matched[rows] = np.where(free, other, matched[rows])
        return matched
