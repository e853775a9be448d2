"""What the folders of an input mean: wrappers, splits and classes."""

import dataclasses
import re
from collections.abc import Collection

from evenshard.core.errors import DataError
from evenshard.core.images.finding import Origin
from evenshard.core.split_names import TRAIN, split_of_folder

# The only folder of a split, under one of these names, is no class.
_NO_CLASS = re.compile(r"(?i)(jpeg)?images?|imgs?|data|unknown|unlabell?ed")
# An archive is a class, as ImageNet's are, unless it is named as a shard.
_SHARD = re.compile(r"(?i)(.*(shard|part|data|images?|batch|chunk)[a-z]*[-_.]?\d+|\d{5,})")


@dataclasses.dataclass(frozen=True)
class Tree:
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
    depth = 0
    while len(tops := {tuple(path[depth : depth + 1]) for path in paths.values()}) == 1 and (
        top := min(tops)
    ):
        # An archive made of a folder gives the names that the folder itself gives.
        made_of = depth == 0 and origin.archive is not None and (top[0] == origin.archive or not by_folder)
        holds_images = any(len(path) == depth + 1 for path in paths.values())
        if not made_of and (holds_images or (split_of_folder(top[0]) and not origin.split)):
            break
        if made_of and not origin.split and top[0] != origin.archive and split_of_folder(top[0]):
            break
        depth += 1
    wrapper = "".join(name + "/" for name in next(iter(paths.values()))[:depth])

    def is_container(path: list[str], level: int) -> bool:
        return "/".join(path[: level + 1]) + "/" in containers

    # The levels that may be splits or classes. A container is one only if nothing below it can be.
    levels = {
        folder: [
            (path[level], is_container(path, level))
            for level in range(depth, len(path))
            if not is_container(path, level) or level == len(path) - 1 or split_of_folder(path[level])
        ]
        for folder, path in paths.items()
    }
    of_top = _splits(levels.values(), origin.split)
    if of_top:
        found = {folder: of_top.get(rest[0][0]) if rest else None for folder, rest in levels.items()}
        levels = {folder: rest[1:] for folder, rest in levels.items()}
    else:
        found = dict.fromkeys(levels)
    # One split folder alone divides nothing.
    alone = len(set(found.values())) == 1 and (divided or TRAIN in found.values())
    splits = {folder: origin.split or (None if alone else split) for folder, split in found.items()}

    classes: dict[str, str | None] = dict.fromkeys(levels)
    for split in set(found.values()) if by_folder else ():
        own = {folder: rest for folder, rest in levels.items() if found[folder] == split}
        # train/images/cat, train/train/cat, test/unknown
        while len(tops := {tuple(name for name, _ in rest[:1]) for rest in own.values()}) == 1 and (
            top := min(tops)
        ):
            if not (_NO_CLASS.fullmatch(top[0]) or (split and split_of_folder(top[0]) == split)):
                break
            own = {folder: rest[1:] for folder, rest in own.items()}
        for folder, rest in own.items():
            classes[folder] = (
                rest[0][0] if rest and not (rest[0][1] and _SHARD.fullmatch(rest[0][0])) else None
            )
    return Tree(wrapper, splits, classes)


def _splits(levels: Collection[list[tuple[str, bool]]], given: str | None) -> dict[str, str]:
    """The split of each top folder, if they are splits. Among `bus` and `car`, `train` is a class."""
    tops = {rest[0][0] for rest in levels if rest}
    usual = {top: split for top in tops if (split := split_of_folder(top))}
    nested = usual and all(len(rest) > 1 for rest in levels if rest and rest[0][0] in usual)
    if not (len(usual) == len(tops) or len(set(usual.values())) > 1 or nested):
        return {}
    if given and len(set(usual.values())) > 1:
        raise DataError(f"--input {given}=… holds the splits {', '.join(sorted(usual))}: leave the name out")
    for top in tops - set(usual):
        name = re.sub(r"[^a-z0-9]+", "_", top.lower()).strip("_")
        usual[top] = name if name[:1].isalpha() else f"split_{name}"
    return usual
