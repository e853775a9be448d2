"""The options that every build takes, whatever its source."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

from evenshard.common.option_spec import Options, choice, option, pairs, path, whole
from evenshard.common.patterns import NamePattern
from evenshard.common.split_names import split_name

MAX_SHARDS = 99_999  # five digits in a shard's name
MAX_SPLITS = 100


def _shares(value: Any) -> dict[str, float]:
    given = pairs([part.strip() for part in value.split(",")] if isinstance(value, str) else value)
    shares = {}
    for name, text in given.items():
        try:
            share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            share = math.nan
        if not 0 < share < math.inf:
            raise ValueError(f'the share of {name} is "{text}": give a number above 0, as in train=0.9')
        shares[split_name(name.strip())] = share
    if len(shares) != len(given) or not 1 <= len(shares) <= MAX_SPLITS:
        raise ValueError(f"give 1 to {MAX_SPLITS} splits, each once")
    total = sum(shares.values())
    # Whole numbers are a ratio (2:1). Fractions that miss 1 are more likely a slip than a ratio.
    if abs(total - 1) > 0.011 and not all(share.is_integer() for share in shares.values()):
        raise ValueError(f"the shares add up to {total:g}: make them add up to 1, or give whole numbers")
    return dict(sorted(shares.items()))


def _allowance(value: Any) -> str:
    text = str(value).strip()
    if not (text.isdecimal() or (text.endswith("%") and 0 <= float(text[:-1]) <= 100)):
        raise ValueError(f'"{value}" is neither a count nor a share such as 5%')
    return text


def allowed(allowance: str, inputs: int) -> int:
    """How many of these inputs a count or a share comes to."""
    if allowance.endswith("%"):
        return math.floor(round(inputs * float(allowance[:-1]) / 100, 6))
    return int(allowance)


def _function(value: Any) -> str | Callable[[Any], Any]:
    if callable(value):
        return value
    file, _, name = str(value).rpartition(":")
    if not (file and name.isidentifier()):
        raise ValueError(f'"{value}" does not name a function: give FILE.py:FUNCTION')
    return f"{path(file)}:{name}"


def _classes(value: Any) -> str | tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, list | tuple) else path(value)


@dataclasses.dataclass(frozen=True)
class Build(Options):
    split: dict[str, float] | None = option(
        None,
        "shares, stratified by class, as in train=0.9,validation=0.1; without it, all that is in no "
        "ready-made split goes to train",
        _shares,
        "NAME=SHARE,...",
    )
    resplit: bool = option(False, "ignore ready-made splits, and let --split divide all records anew")
    shards: int | None = option(
        None,
        "shards per split, fewer only where it has fewer records; without it, 100 to 250 MB each",
        whole(1, MAX_SHARDS),
        "N",
    )
    seed: int = option(0, "decides the splits and the order", whole(0, 2**64 - 1), "N")
    shuffle: bool = option(True, "keep the input's order, across shards too; gives up class and byte balance")
    # A few bad files are usual in a large set; more than that is usually a wrong call.
    max_rejects: str = option(
        "1%", "per split, a count or a share; past it the build fails", _allowance, "N|P%"
    )
    max_unlabelled: str = option(
        "10%", "per split, how many rows with no label may be left out", _allowance, "N|P%"
    )
    group_by: str | None = option(
        None,
        "a column, or a name pattern such as '{group}_*.png', whose records stay in one split",
        str,
        "COLUMN|PATTERN",
    )
    copies: str = option(
        "near",
        "which copies of an image share its split: resized and re-compressed ones too, or only identical files",
        choice("near", "exact"),
        "near|exact",
    )
    classes: str | tuple[str, ...] | None = option(
        None,
        "a file of class names, one a line, or a dataset, whose numbering to use",
        _classes,
        "FILE|DATASET",
        private=True,
    )
    label_map: dict[str, str] | None = option(
        None, "rename classes, as in '>50K.=>50K'", pairs, "OLD=NEW", many=True
    )
    map: str | Callable[[Any], Any] | None = option(
        None,
        "a function from each record to a record, to several, or to None to drop it",
        _function,
        "FILE.py:FUNCTION",
        private=True,
    )
    keep_na: bool = option(False, "labels such as NA, null and None are classes, and not missing")
    normalize: bool = option(
        False, "with TensorFlow Transform, learn z-scores and vocabularies from train, and save transform/"
    )
    preprocess: str | None = option(
        None,
        "with TensorFlow Transform, apply the preprocessing_fn in this file, and save transform/",
        path,
        "FILE.py",
        private=True,
    )
    overwrite: bool = option(False, "replace the dataset at --output", private=True)
    update: bool = option(
        False,
        "rebuild the dataset at --output: its records keep their splits, and its classes their numbers",
        private=True,
    )
    statistics_only: bool = option(False, "print the statistics as JSON, and write no dataset", private=True)
    dry_run: bool = option(False, "say how the input was understood, and write nothing", private=True)

    @functools.cached_property
    def group_pattern(self) -> NamePattern | None:
        return NamePattern(self.group_by, "group") if self.group_by and "{" in self.group_by else None

    @property
    def group_column(self) -> str | None:
        return None if self.group_pattern else self.group_by


@dataclasses.dataclass(frozen=True)
class SourceOptions(Options):
    """What to read. The first line of a subclass's docstring is its command's help."""

    kind: ClassVar[str]
    # Its `open_source(options, build, work)` gives the Source. Imported only by a build, as it is heavy.
    module: ClassVar[str]
