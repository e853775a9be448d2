"""Decides whether a file's numbers have a decimal point or a decimal comma."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.errors import DataError
from evenshard.sources.tables import numbers


@dataclasses.dataclass(frozen=True)
class Marks:
    """What the cells of some columns show, column by column. Those of several blocks add up."""

    names: Sequence[str]
    separator: str
    commas: np.ndarray
    points: np.ndarray  # only beside semicolons, where 1.200 is as likely to be twelve hundred
    not_point: np.ndarray  # some cell is no number with a decimal point
    not_comma: np.ndarray
    words: np.ndarray  # some cell is no number either way
    examples: dict[int, str]  # the first cell with a mark

    @staticmethod
    def of(texts: pa.Array, names: Sequence[str], separator: str) -> "Marks":
        """`texts` holds rows of a cell for each name."""

        def cells(flags: pa.Array) -> np.ndarray:
            return numbers.mask(flags).reshape(-1, len(names))

        commas = cells(pc.match_substring(texts, ","))
        points = cells(pc.match_substring(texts, ".")) & (separator == ";")
        present = ~numbers.is_missing(texts).reshape(commas.shape)
        not_point, not_comma = (
            present & ~cells(pc.match_substring_regex(texts, numbers.marked(mark))) for mark in ".,"
        )
        marked = (commas | points) & present
        examples = {
            column: texts[int(marked[:, column].argmax()) * len(names) + column].as_py()
            for column in np.flatnonzero(marked.any(axis=0)).tolist()
        }
        flags = (commas, points & present, not_point, not_comma, not_point & not_comma)
        by_column: list[Any] = [each.any(axis=0) for each in flags]
        commas, points, not_point, not_comma, words = by_column
        return Marks(names, separator, commas, points, not_point, not_comma, words, examples)

    def __add__(self, other: "Marks") -> "Marks":
        return dataclasses.replace(
            self,
            commas=self.commas | other.commas,
            points=self.points | other.points,
            not_point=self.not_point | other.not_point,
            not_comma=self.not_comma | other.not_comma,
            words=self.words | other.words,
            examples=other.examples | self.examples,
        )

    @property
    def marked(self) -> np.ndarray:
        """The columns of numbers that a decimal mark decides."""
        return (self.commas | self.points) & ~self.words

    @property
    def needs_more_rows(self) -> bool:
        """Whether further rows could change what these mean, and not just show a clash."""
        try:
            self.decimal_mark("")
        except DataError:
            return True
        return bool((self.marked & ~self.not_point & ~self.not_comma).any())

    def decimal_mark(self, where: str) -> str | None:
        """None: plain numbers, with a point. Raises DataError where there are two readings."""
        if not self.marked.any():
            return None
        point, comma = (self.not_comma & ~self.words).any(), (self.not_point & ~self.words).any()
        if point and not comma:
            return "." if (self.commas & ~self.words).any() else None
        # In other dialects, 1,2 may well be a list.
        if comma and not point and self.separator == ";":
            return ","
        column = int(self.marked.argmax())
        name = self.names[column]
        raise DataError(
            f'{where}: column "{name}" holds "{self.examples[column]}", which can be read in more than one way: '
            f"pass --decimal , for a decimal comma, --decimal . for a decimal point, or --types '{name}=text'"
        )


def may_have_marks(texts: pa.Array, separator: str) -> bool:
    return separator == ";" or bool(pc.any(pc.match_substring(texts, ",")).as_py())


def decimal_mark(texts: pa.Array, names: Sequence[str], separator: str, where: str) -> str | None:
    """As `Marks.decimal_mark`, and quick where there is nothing to decide."""
    if not may_have_marks(texts, separator):
        return None
    return Marks.of(texts, names, separator).decimal_mark(where)
