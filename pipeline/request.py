"""What a build is asked to do."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from evenshard.sources.options import Build


@dataclasses.dataclass(frozen=True)
class Request:
    source: Any  # a SourceOptions, or an iterable
    build: Build
    beam_args: list[str]
    stored: dict[str, Any] = dataclasses.field(default_factory=dict)  # how the user's records are stored


class BuildOptions(TypedDict, total=False):
    """For editors, which cannot read `Build`'s declarations through `**options`. A test keeps the two alike."""

    split: Mapping[str, float] | str
    resplit: bool
    shards: int
    seed: int
    shuffle: bool
    max_rejects: int | str
    max_unlabelled: int | str
    group_by: str
    copies: str
    classes: Sequence[str] | str | os.PathLike[str]
    label_map: Mapping[str, str]
    map: Callable[[Any], Any] | str
    keep_na: bool
    normalize: bool
    preprocess: str | os.PathLike[str]
    overwrite: bool
    update: bool
    statistics_only: bool
    dry_run: bool
    # For an iterable, or with `map`.
    quick: bool
    encoding: str
    resize: int | tuple[int, int]
    dtype: str
    nodata: float
    max_pixels: int
    label: str
    regression: bool
