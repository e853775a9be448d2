"""What splits are called."""

import re

from evenshard.core.errors import UsageError

TRAIN = "train"
_USUAL = {
    "train": TRAIN,
    "training": TRAIN,
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "dev": "dev",
    "eval": "eval",
    "test": "test",
    "testing": "test",
}
_FOLDER = re.compile(
    rf"(?:(?:seg|split|images?|imgs?|data)[ _-])?({'|'.join(_USUAL)})"
    r"(?:[ _-]?(?:\d+|set|data|images?|imgs?))?"
)


def split_name(text: str) -> str:
    """The name under which a split that the user named is stored."""
    # No hyphen: `train-*` must match the shards of `train` alone.
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", text):
        raise UsageError(f'"{text}" cannot name a split: use letters, digits and _, starting with a letter')
    return "validation" if text.lower() in ("val", "valid") else text.lower()


def split_of_folder(folder: str) -> str | None:
    """The split that a folder or file stem such as `Training` or `val2017` stands for, if any."""
    match = _FOLDER.fullmatch(folder.lower())
    return _USUAL[match[1]] if match else None


def splits_of_files(names: list[str], divided: bool) -> list[str | None]:
    """The splits that paths such as `Split-eval/data.gz` and `mnist-train.tfrecord-00000` give.

    One alone divides nothing where it is train, or where --split was given (`divided`).
    """
    found = []
    for name in names:
        words = [word for part in name.split("/") for word in re.split(r"[^A-Za-z0-9]+", part)]
        found.append(next(filter(None, map(split_of_folder, words)), None))
    alone = len(set(found)) == 1 and (divided or TRAIN in found)
    return [None] * len(names) if alone else found
