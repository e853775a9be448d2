"""Joins the annotations of `--boxes` to the images."""

import dataclasses

import pyarrow as pa

from evenshard.core.declare import Input
from evenshard.core.model import Notes


@dataclasses.dataclass(frozen=True)
class Annotations:
    table: pa.Table  # row for row with the images: `split`, `keep`, and the `box_*` columns
    notes: Notes
    class_numbers: dict[str, int] | None  # None where the sorted names count from 1
    understood: tuple[str, ...]


def read_annotations(inputs: tuple[Input, ...], images: pa.Table, work: str) -> Annotations:
    raise NotImplementedError
