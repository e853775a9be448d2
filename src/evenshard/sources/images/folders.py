"""What the folders of an input mean: wrappers, splits and classes."""

import dataclasses
import re
from collections.abc import Collection, Iterable

from evenshard.common.split_names import TRAIN, any_split_name, split_mentioned, split_of_folder
from evenshard.errors import DataError
from evenshard.sources.images.finding import Origin

# The only folder of a split, under one of these names, is no class.
_NO_CLASS = re.compile(r"(?i)(jpeg)?images?|imgs?|data|unknown|unlabell?ed")
# An archive is a class, as ImageNet's n01440764 is, unless it is numbered as a shard.
_SHARD = re.compile(
    r"(?i)(?!class|label)(.*(shard|part|data|images?|batch|chunk)[a-z]*[-_.]?\d+|.*[-_.]\d{3,}|\d{4,})"
)
Level = tuple[str, bool]  # a folder's name, and whether it stands for an archive or an input


@dataclasses.dataclass(frozen=True)
class Tree:
    split: str | None  # where the user named one
    wrapper: str  # left out of names
    splits: dict[str, str | None]  # by folder
    classes: dict[str, str | None]


def understand(
    folders: Collection[str], containers: Collection[str], origin: Origin, by_folder: bool, divided: bool
) -> Tree:
    """`folders` hold images, and end with a slash. `containers` are those that stand for archives or inputs.

    `by_folder` says that nothing else gives the classes, and `divided` that --split was given.
    """
    paths = {folder: folder.split("/")[:-1] for folder in folders}
    wrapper = _wrapper(list(paths.values()), origin, by_folder)
    levels: dict[str, list[Level]] = {}
    for folder, path in paths.items():
        every = [
            (path[i], "/".join(path[: i + 1]) + "/" in containers) for i in range(len(wrapper), len(path))
        ]
        # A container is a class only if nothing below it can be.
        levels[folder] = [level for level in every[:-1] if not level[1] or split_mentioned(level[0])] + every[
            -1:
        ]
    of_top = _splits(levels.values(), origin.split)
    found = {folder: of_top.get(rest[0][0]) if rest else None for folder, rest in levels.items()}
    # One split folder alone divides nothing.
    alone = len(set(found.values())) == 1 and (divided or TRAIN in found.values())
    splits = {folder: origin.split or (None if alone else split) for folder, split in found.items()}

    classes: dict[str, str | None] = {}
    for split in set(found.values()):
        own = {folder: rest[bool(split) :] for folder, rest in levels.items() if found[folder] == split}
        repeats = {top for top in of_top if of_top[top] == split}
        # train/images/cat, train/train/cat, test/unknown
        while (top := _only([name for name, _ in rest[:1]] for rest in own.values())) and (
            _NO_CLASS.fullmatch(top) or top in repeats or (split and split_of_folder(top) == split)
        ):
            own = {folder: rest[1:] for folder, rest in own.items()}
        for folder, rest in own.items():
            classes[folder] = (
                rest[0][0] if rest and not (rest[0][1] and _SHARD.fullmatch(rest[0][0])) else None
            )
    return Tree(origin.split, "".join(name + "/" for name in wrapper), splits, classes)


def _only(firsts: Iterable[list[str]]) -> str | None:
    """The one name that all these lists hold."""
    distinct = set(map(tuple, firsts))
    return min(distinct)[0] if len(distinct) == 1 and min(distinct) else None


def _wrapper(paths: list[list[str]], origin: Origin, by_folder: bool) -> list[str]:
    found: list[str] = []
    while True:
        depth = len(found)
        # A cover picture beside the one folder does not make that a class.
        below = [path[depth:] for path in paths if len(path) > depth]
        top = _only(path[:1] for path in below)
        if top is None:
            return found
        is_split = split_of_folder(top) and not origin.split
        # An archive made of a folder gives the names that the folder itself gives.
        made_of = (
            not depth
            and origin.archive
            and len(below) == len(paths)
            and (top == origin.archive or not (by_folder or is_split))
        )
        if not made_of and (is_split or [top] in below):
            return found
        found.append(top)


def _splits(levels: Collection[list[Level]], given: str | None) -> dict[str, str]:
    """The split of each top folder that is one. Among `bus` and `car`, `train` is a class."""
    tops = {rest[0][0] for rest in levels if rest}
    flat = {rest[0][0] for rest in levels if len(rest) == 1}
    usual = {top: split for top in tops if (split := split_of_folder(top))}
    mentioned = {top: split_mentioned(top) for top in tops}
    if all(mentioned.values()) and len(set(mentioned.values())) > 1:  # cars_train and cars_test
        found = {
            top: usual.get(top) or (any_split_name(top) if split in usual.values() else str(split))
            for top, split in mentioned.items()
        }
    elif not usual or (flat & set(usual) and len(usual) <= len(tops) / 2):
        found = {}
    elif TRAIN in usual.values():  # and beside it, say, extra or unlabelled
        found = {top: any_split_name(top) for top in tops}
    else:  # class folders, and test beside them
        found = usual
    if given and len(set(found.values())) > 1:
        raise DataError(f"--input {given}=… holds the splits {', '.join(sorted(found))}: leave the name out")
    return found
