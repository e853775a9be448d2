"""What the folders of an input mean: wrappers, splits and classes."""

import dataclasses
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from evenshard.common.formatting import some
from evenshard.common.split_names import TRAIN, any_split_name, split_mentioned, split_of_folder
from evenshard.errors import DataError
from evenshard.sources.images.finding import Origin

# The only folder of a split, under one of these names, is no class.
_NO_CLASS = re.compile(r"(?i)(jpeg)?images?|imgs?|data|unknown|unlabell?ed")
# An archive is a class, as ImageNet's n01440764 is, unless it is numbered as a shard.
_SHARD = re.compile(
    r"(?i)(?!class|label)(.*(shard|part|data|images?|batch|chunk)[a-z]*[-_.]?\d+|.*[-_.]\d{3,}|\d{4,})"
)


class Level(NamedTuple):
    name: str  # of a folder
    is_container: bool  # whether it stands for an archive or an input


@dataclasses.dataclass(frozen=True)
class Tree:
    split: str | None  # where the user named one
    wrapper: str  # left out of names
    splits: dict[str, str | None]  # by folder
    classes: dict[str, str | None]
    guesses: list[str]


def understand(
    folders: Collection[str], containers: Collection[str], origin: Origin, by_folder: bool, divided: bool
) -> Tree:
    """`folders` hold images, and end with a slash. `containers` are those that stand for archives or inputs.

    `by_folder` says that nothing else gives the classes, and `divided` that --split was given.
    """
    paths = {folder: folder.split("/")[:-1] for folder in folders}
    wrapper = _wrapper(list(paths.values()), origin, by_folder)
    levels = {folder: _levels(path, len(wrapper), containers) for folder, path in paths.items()}
    split_of_top = _splits(levels.values(), origin.split)
    own_split = {folder: split_of_top.get(rest[0].name) if rest else None for folder, rest in levels.items()}
    # One split folder alone divides nothing.
    distinct = set(own_split.values())
    alone = len(distinct) == 1 and (divided or TRAIN in distinct)
    splits = {folder: origin.split or (None if alone else split) for folder, split in own_split.items()}

    classes: dict[str, str | None] = {}
    for split in distinct:
        below = {folder: rest[bool(split) :] for folder, rest in levels.items() if own_split[folder] == split}
        classes |= _classes(below, split, {top for top in split_of_top if split_of_top[top] == split})

    guesses = []
    if split_of_top and not (alone or origin.split):
        guesses.append(f"splits from the names of {some(sorted(split_of_top), 5)}")
    if by_folder:
        names = sorted(name for name in set(classes.values()) if name and split_of_folder(name))
        guesses += [f'the folder "{name}" is a class, not a split' for name in names]
    return Tree(origin.split, "".join(name + "/" for name in wrapper), splits, classes, guesses)


def _levels(path: list[str], wrapped: int, containers: Collection[str]) -> list[Level]:
    """The folders below the wrapper. A container is left out, unless it is the last or names a split."""
    every = [Level(path[i], "/".join(path[: i + 1]) + "/" in containers) for i in range(wrapped, len(path))]
    return [level for level in every[:-1] if not level.is_container or split_mentioned(level.name)] + every[
        -1:
    ]


def _classes(below: dict[str, list[Level]], split: str | None, tops: set[str]) -> dict[str, str | None]:
    """For the folders of one split, from their levels below the split's own `tops`."""
    # train/images/cat, train/train/cat, test/unknown
    while (top := _only([level.name for level in rest[:1]] for rest in below.values())) and (
        _NO_CLASS.fullmatch(top) or top in tops or (split and split_of_folder(top) == split)
    ):
        below = {folder: rest[1:] for folder, rest in below.items()}
    return {
        folder: rest[0].name if rest and not _is_shard(rest[0]) else None for folder, rest in below.items()
    }


def _is_shard(level: Level) -> bool:
    return level.is_container and bool(_SHARD.fullmatch(level.name))


def _only(firsts: Iterable[list[str]]) -> str | None:
    """The one name that all these lists hold."""
    distinct = set(map(tuple, firsts))
    return min(distinct)[0] if len(distinct) == 1 and min(distinct) else None


def _wrapper(paths: list[list[str]], origin: Origin, by_folder: bool) -> list[str]:
    wrapper: list[str] = []
    while True:
        depth = len(wrapper)
        # A cover picture beside the one folder does not make that a class.
        below = [path[depth:] for path in paths if len(path) > depth]
        top = _only(path[:1] for path in below)
        if top is None:
            return wrapper
        is_split = split_of_folder(top) and not origin.split
        # An archive made of a folder gives the names that the folder itself gives.
        made_of = (
            not depth
            and origin.archive
            and len(below) == len(paths)
            and (top == origin.archive or not (by_folder or is_split))
        )
        if not made_of and (is_split or [top] in below):
            return wrapper
        wrapper.append(top)


def _splits(levels: Collection[list[Level]], given: str | None) -> dict[str, str]:
    """The split of each top folder that is one. Among `bus` and `car`, `train` is a class."""
    tops = {rest[0].name for rest in levels if rest}
    flat = {rest[0].name for rest in levels if len(rest) == 1}
    usual = {top: split for top in tops if (split := split_of_folder(top))}
    mentioned = {top: split_mentioned(top) for top in tops}
    if all(mentioned.values()) and len(set(mentioned.values())) > 1:  # cars_train and cars_test
        splits = {
            top: usual.get(top) or (any_split_name(top) if split in usual.values() else str(split))
            for top, split in mentioned.items()
        }
    elif not usual or (flat & set(usual) and len(usual) <= len(tops) / 2):
        splits = {}
    elif TRAIN in usual.values():  # and beside it, say, extra or unlabelled
        splits = {top: any_split_name(top) for top in tops}
    else:  # class folders, and test beside them
        splits = usual
    if given and len(set(splits.values())) > 1:
        raise DataError(f"--input {given}=… holds the splits {', '.join(sorted(splits))}: leave the name out")
    return splits
