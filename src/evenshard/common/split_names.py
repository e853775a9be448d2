"""What splits are called."""

import functools
import operator
import re
from collections import Counter
from collections.abc import Sequence

from evenshard.errors import UsageError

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
_ENDINGS = {"trn": TRAIN, "tra": TRAIN, "tst": "test", "tes": "test"}  # as in sat.trn and optdigits.tes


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


def splits_of_files(
    names: Sequence[str], given: Sequence[str | None] = (), alone: bool = False
) -> list[str | None]:
    """The split of each path: the one `given`, or the one it mentions, as `Split-eval/data.gz` does.

    Train by itself sets nothing apart, so --split may divide it. Nor does a split that all paths mention,
    unless one may stand `alone`.
    """
    given = given or [None] * len(names)
    mentions = [_mentions(name) for name in names]
    # In blood_test_train.csv and blood_test_val.csv, "test" tells nothing.
    shared = functools.reduce(operator.and_, mentions) if mentions else Counter()
    if alone and all(each == shared for each in mentions):
        shared = Counter()
    found = [
        None if told else next(iter(each - shared), None) for told, each in zip(given, mentions, strict=True)
    ]
    if set(found) <= {TRAIN, None}:
        return list(given)
    return [told or split for told, split in zip(given, found, strict=True)]


def _mentions(name: str) -> Counter[str]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)  # KDDTest too
    splits = [*map(split_of_folder, words), _ENDINGS.get(name.rpartition(".")[2]) if "." in name else None]
    return Counter(filter(None, splits))


def split_mentioned(name: str) -> str | None:
    """The split among the words of a name such as `cars_test` or `trainLabels`. Of several, the last."""
    return next(reversed(_mentions(name)), None)


def any_split_name(text: str) -> str:
    """For a folder or a value that stands beside usual splits, and so is one too."""
    name = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")
    return split_of_folder(text) or (name if name[:1].isalpha() else f"split_{name}")
