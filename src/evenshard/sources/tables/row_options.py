"""The options that tables and arrays share."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

from evenshard.common.option_spec import Input, option
from evenshard.errors import UsageError
from evenshard.sources.options import SourceOptions


@dataclasses.dataclass(frozen=True, eq=False)
class Held:
    """Data in memory, by ready-made split."""

    splits: dict[str | None, Any]


@dataclasses.dataclass(frozen=True)
class RowOptions(SourceOptions):
    # Each subclass declares these two in its own words.
    input: Any
    label: str | int | None
    regression: bool | None = option(
        None, "whether the label is a number to predict and not a class; without it, one with fractions is"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.regression is not None and self.label is None:
            raise UsageError("--regression and --no-regression describe --label, which was not given")

    def in_files(self, save: Callable[[Held, str], tuple[Input, ...]], work: str) -> tuple[Self, bool]:
        """These options with any data in memory saved for the workers, and whether there was some."""
        held = isinstance(self.input, Held)
        return dataclasses.replace(self, input=save(self.input, work)) if held else self, held
