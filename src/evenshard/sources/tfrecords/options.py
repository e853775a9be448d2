"""The options of `evenshard records`."""

import dataclasses
from typing import Any

from evenshard.common.option_spec import inputs, option
from evenshard.sources.options import SourceOptions


@dataclasses.dataclass(frozen=True)
class Records(SourceOptions):
    """TFRecords from any tool, to rebalance, shuffle, split and index, with payloads untouched."""

    kind = "records"
    module = "evenshard.sources.tfrecords.source"

    input: Any = option(
        dataclasses.MISSING,
        "TFRecord files, plain or compressed: a file, glob or folder; NAME=PATH gives a ready-made split",
        inputs,
        "PATH",
        many=True,
        private=True,
    )
    label: str | None = option(
        None,
        "the feature that holds the class; without it, image/class/label or label where the records have one",
        str,
        "FEATURE",
    )
