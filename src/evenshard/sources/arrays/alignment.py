"""Works out which arrays lie side by side, which follow one another, and the split of each."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from evenshard.common.formatting import some
from evenshard.common.split_names import mentions, split_guesses, splits_of_files
from evenshard.errors import DataError
from evenshard.sources.arrays.npy import Array
from evenshard.sources.tables import inputs
from evenshard.sources.tables.inputs import InputFile
from evenshard.storage.files import File

_LONE = "x"  # an array that has no name but its split's


@dataclasses.dataclass(frozen=True)
class Aligned:
    """Arrays whose rows belong together."""

    name: str
    path: str
    split: str | None
    arrays: dict[str, Array]

    def rows(self) -> int:
        (first, lead), *others = self.arrays.items()
        where = f"{self.name}: " if self.name else ""
        for name, array in others:
            if array.shape[0] != lead.shape[0]:
                raise DataError(
                    f'{where}array "{first}" has {lead.shape[0]:,} rows and "{name}" has '
                    f"{array.shape[0]:,}: each record needs a row of each. Leave one out with --drop"
                )
        return lead.shape[0]


@dataclasses.dataclass(frozen=True)
class _Member:
    file: File
    split: str | None
    key: str  # the array's name, less its split
    array: Array
    guessed_from: str | None  # the name that gave the split


def align(
    arrays: list[tuple[InputFile, Array]], dropped: Collection[str], held: bool, resplit: bool
) -> tuple[list[Aligned], list[str]]:
    """Also the guesses made. `held` arrays came from memory, so their files' names mean nothing."""
    if not arrays:
        raise DataError("the input holds no array with rows")
    members = list(_members(arrays, dropped, resplit))
    splits_in = defaultdict(set)
    for member in members:
        splits_in[member.file.path].add(member.split)
    parts = [_aligned(group, splits_in) for group in _side_by_side(members)]
    if all(len(part.arrays) == 1 for part in parts) and len({member.key for member in members}) > 1:
        parts = [dataclasses.replace(p, arrays={_LONE: a}) for p in parts for a in p.arrays.values()]
    names = inputs.distinct_names([part.name for part in parts], [part.path for part in parts])
    parts = [
        dataclasses.replace(part, name=(part.split or "") if held else name)
        for part, name in zip(parts, names, strict=True)
    ]
    return parts, _guesses(parts, members, resplit)


def _guesses(parts: list[Aligned], members: list[_Member], resplit: bool) -> list[str]:
    guessed = [member for member in members if member.guessed_from and not resplit]
    names, splits = [str(member.guessed_from) for member in guessed], [member.split for member in guessed]
    guesses = split_guesses(names, [None] * len(names), splits)
    if kept := sorted({member.key for member in members if not member.split and mentions(member.key)}):
        guesses.append(f"features, and not splits: {some(kept, 3)}")
    if len({member.file.path for member in members}) > 1:
        if len(parts[0].arrays) > 1 and len({array.file.path for array in parts[0].arrays.values()}) > 1:
            guesses.append(
                f"arrays of different names are features of one record: {some(parts[0].arrays, 3)}"
            )
        if len(parts) > len({part.split for part in parts}):
            guesses.append("files of the same arrays hold rows that follow one another")
    return guesses


def _splits(
    arrays: list[tuple[InputFile, Array]], resplit: bool
) -> tuple[list[str | None], list[str | None]]:
    """What the name of each array says, and what its file's does."""
    names, paths = [array.name for _, array in arrays], [given.file.name for given, _ in arrays]
    by_name = splits_of_files(names, strict=False)
    if None in by_name and len({array.shape[0] for _, array in arrays}) == 1:
        by_name = [None] * len(arrays)  # x beside train_mask and test_mask
        if len(set(names)) == len(names):
            paths = [re.sub(r"(?i)[^/]*\.npy$", "", path) for path in paths]
    return by_name, splits_of_files(
        paths, [given.split for given, _ in arrays], strict=not (resplit or any(by_name))
    )


def _members(
    arrays: list[tuple[InputFile, Array]], dropped: Collection[str], resplit: bool
) -> Iterator[_Member]:
    by_name, by_file = _splits(arrays, resplit)
    names_tell = any(by_name)
    for (given, array), named, filed in zip(arrays, by_name, by_file, strict=True):
        split = given.split or named or filed
        if names_tell and array.name in dropped:
            continue
        if names_tell and not split:
            raise DataError(f'array "{array.name}" belongs to no split, unlike the others: --drop it')
        rests = [mention.rest for mention in mentions(array.name) if mention.split == (named or split)]
        key = (rests[-1] or _LONE) if rests else array.name
        guessed_from = None if given.split or not split else array.name if named else given.file.name
        yield _Member(given.file, split, key, array, guessed_from)


def _side_by_side(members: list[_Member]) -> Iterator[list[_Member]]:
    """In one folder and split, files of different arrays lie side by side. Files of the same ones do not."""
    folders = defaultdict(list)
    for member in members:
        folders[member.split, member.file.path.rpartition("/")[0]].append(member)
    for neighbours in folders.values():
        repeated = len({member.key for member in neighbours}) < len(neighbours)
        groups = defaultdict(list)
        for member in neighbours:
            groups[member.file.path if repeated else ""].append(member)
        yield from groups.values()


def _aligned(group: list[_Member], splits_in: dict[str, set[str | None]]) -> Aligned:
    file, split = min((member.file for member in group), key=lambda file: file.name), group[0].split
    arrays = {member.key: member.array for member in group}
    if len(arrays) < len(group):
        raise DataError(f"{file.name} has two arrays of one name in one split: rename one")
    name = f"{file.name}/{split}" if len(splits_in[file.path]) > 1 else file.name
    return Aligned(name, file.path, split, arrays)
