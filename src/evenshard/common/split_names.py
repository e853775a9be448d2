"""What splits are called, and where a name mentions one."""

import dataclasses
import functools
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from evenshard.common.formatting import some
from evenshard.errors import DataError, UsageError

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
    rf"(?:(?:seg|split|images?|imgs?|data)[ _=-])?({'|'.join(_USUAL)})"
    r"(?:[ _-]?(?:\d+|set|data|images?|imgs?))?"
)
_ENDINGS = {"trn": TRAIN, "tra": TRAIN, "tst": "test", "tes": "test"}  # as in sat.trn and optdigits.tes
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")  # KDDTest too
_STEM = re.compile(r"[^/.]+")


@dataclasses.dataclass(frozen=True)
class Mention:
    split: str
    rest: str  # the name without it
    whole: bool  # it is all of a folder's name, a file's stem or its ending, and so means nothing else


def split_name(text: str) -> str:
    """The name under which a split that the user named is stored."""
    # No hyphen: `train-*` must match the shards of `train` alone.
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", text):
        raise UsageError(f'"{text}" cannot name a split: use letters, digits and _, starting with a letter')
    return "validation" if text.lower() in ("val", "valid") else text.lower()


def mentions(name: str) -> list[Mention]:
    """The splits among the words of a name or path, such as `x_train` or `val2017/part-1.csv`, in order."""
    mentioned = []
    for stem in _STEM.finditer(name):
        is_suffix, text = name[stem.start() - 1 : stem.start()] == ".", stem[0].lower()
        is_ending = is_suffix and stem.end() == len(name)
        own = _usual(text) or (_ENDINGS.get(text) if is_ending else None)
        words = [(split, word) for word in _WORD.finditer(name, *stem.span()) if (split := _usual(word[0]))]
        whole = bool(own) and (is_ending or not is_suffix)
        mentioned += [
            Mention(split, _without(name, *word.span()), whole)
            for split, word in words or ([(own, stem)] if own else [])
        ]
    return mentioned


def _usual(word: str) -> str | None:
    match = _FOLDER.fullmatch(word.lower())
    return _USUAL[match[1]] if match else None


def _without(name: str, start: int, stop: int) -> str:
    before, after = name[:start], name[stop:]
    return before + after[1:] if after[:1] in ("/", "_", "-") else before.rstrip("_-. ") + after


def split_of_folder(folder: str) -> str | None:
    """The split that a folder or file stem such as `Training` or `val2017` stands for, if any."""
    whole = [mention.split for mention in mentions(folder) if mention.whole]
    return whole[0] if whole and _STEM.fullmatch(folder) else None


def split_mentioned(name: str) -> str | None:
    """The split among the words of a name such as `cars_test` or `trainLabels`. Of several, the last."""
    return next((mention.split for mention in reversed(mentions(name))), None)


def splits_of_files(
    names: Sequence[str], given: Sequence[str | None] = (), alone: bool = False, strict: bool = True
) -> list[str | None]:
    """The split of each path: the one `given`, or the one it mentions, as `Split-eval/data.gz` does.

    Train by itself sets nothing apart, so --split may divide it. Nor does a split that all paths mention,
    unless one may stand `alone`. If `strict`, a name that can be read in two ways is an error.
    """
    given = given or [None] * len(names)
    telling = _telling(list(map(mentions, names)), alone)
    # The splits under which each name occurs: mnist.csv is there as train and as test.
    forms: dict[str, set[str | None]] = defaultdict(set, {name: {None} for name in names})
    for mention in (mention for own in telling for mention in own):
        forms[mention.rest].add(mention.split)
    all_named = all(told or own for told, own in zip(given, telling, strict=True))
    read: list[str | None] = []
    for name, told, own in zip(names, given, telling, strict=True):
        sure = [mention.split for mention in own if mention.whole or len(forms[mention.rest]) > 1]
        splits = [] if told else sure or [mention.split for mention in own]
        if strict and (len(set(splits)) > 1 or (set(splits) - {TRAIN} and not (sure or all_named))):
            raise DataError(
                f"cannot tell whether {name} is the split {' or '.join(dict.fromkeys(splits))}: name each "
                f"split, as in --input {splits[-1]}=PATH, or pass --input train=FOLDER if all files are one set"
            )
        read.append(splits[-1] if splits else None)
    if set(read) <= {TRAIN, None}:
        return list(given)
    return [told or split for told, split in zip(given, read, strict=True)]


def _telling(by_name: list[list[Mention]], alone: bool) -> list[list[Mention]]:
    """Less what all names mention: in blood_test_train.csv and blood_test_val.csv, "test" tells nothing."""
    counts = [Counter(mention.split for mention in own) for own in by_name]
    shared = functools.reduce(operator.and_, counts) if counts else Counter()
    if alone and all(count == shared for count in counts):
        return [own[-1:] for own in by_name]
    return [
        [mention for mention in own if count[mention.split] > shared[mention.split]]
        for own, count in zip(by_name, counts, strict=True)
    ]


def split_guesses(
    names: Sequence[str], given: Sequence[str | None], splits: Sequence[str | None]
) -> list[str]:
    """A line for each split that was read from names."""
    guessed = defaultdict(set)
    for name, told, split in zip(names, given, splits, strict=True):
        if split and not told:
            guessed[split].add(name)
    return [f"the split {split}, by its name: {some(sorted(own), 3)}" for split, own in guessed.items()]


def any_split_name(text: str) -> str:
    """For a folder or a value that stands beside usual splits, and so is one too."""
    name = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")
    return split_of_folder(text) or (name if name[:1].isalpha() else f"split_{name}")
