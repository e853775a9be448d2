"""The options of `evenshard records`."""

import dataclasses
from typing import TYPE_CHECKING, Any

from evenshard.core.declare import inputs, option
from evenshard.core.options import Build, SourceOptions

if TYPE_CHECKING:
    from evenshard.core.model import Source


@dataclasses.dataclass(frozen=True)
class Records(SourceOptions):
    """TFRecords from any tool, to rebalance, shuffle, split and index, with payloads untouched."""

    kind = "records"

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

    def source(self, build: Build, work: str) -> "Source":
        from evenshard.core.records.source import RecordSource

        return RecordSource(self, build)
