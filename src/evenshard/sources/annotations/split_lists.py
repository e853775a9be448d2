"""Lists of the images of each split, as Pascal VOC keeps them under `ImageSets`."""

import dataclasses
import os

from evenshard import storage
from evenshard.common.split_names import split_of_folder
from evenshard.sources.annotations.model import text_of

TRAINVAL = "trainval"


@dataclasses.dataclass(frozen=True)
class SplitList:
    file: str
    split: str  # or TRAINVAL
    names: list[str]


def split_of_list(name: str) -> str | None:
    file = name.lower().rpartition("/")[2]
    stem = file.removesuffix(".txt")
    return None if stem == file else stem if stem == TRAINVAL else split_of_folder(stem)


def read_split_list(name: str, data: bytes) -> SplitList | None:
    split = split_of_list(name)
    return (
        SplitList(name, split, list(filter(None, map(str.strip, text_of(data).splitlines()))))
        if split
        else None
    )


def lists_beside(folder: str, task: str) -> list[SplitList]:
    """Those in `../ImageSets/Main`, or in the folder of another task."""
    path = folder if storage.is_remote(folder) else os.path.abspath(folder)
    sets = storage.join(path.rstrip("/").rpartition("/")[0], "ImageSets", task)
    infos = storage.walk(sets) if storage.stat(sets) else ()
    paths = {
        f"ImageSets/{task}/{info.path.rpartition('/')[2]}": info.path for info in infos if not info.problem
    }
    lists = (read_split_list(name, storage.read(paths[name])) for name in paths if split_of_list(name))
    return [listed for listed in lists if listed and listed.names]
