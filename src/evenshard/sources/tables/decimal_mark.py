"""Tells whether a CSV file's numbers have a decimal point or a decimal comma."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.errors import DataError
from evenshard.sources.tables import numbers


def decimal_mark(texts: pa.Array, names: Collection[str], separator: str, where: str) -> str | None:
    """From sampled rows of the columns whose type is to be found. None: plain numbers, with a point."""
    shape = (-1, len(names))
    commas = numbers.mask(pc.match_substring(texts, ",")).reshape(shape)
    if not commas.any() and separator != ";":
        return None
    # Beside semicolons, 1.200 is as likely to be twelve hundred.
    points = numbers.mask(pc.match_substring(texts, ".")).reshape(shape) & (separator == ";")
    missing = numbers.is_missing(texts).reshape(shape)
    point, comma = (
        (numbers.mask(pc.match_substring_regex(texts, numbers.marked(mark))).reshape(shape) | missing).all(
            axis=0
        )
        for mark in ".,"
    )
    doubtful = np.flatnonzero(commas.any(axis=0) & (point | comma) | points.any(axis=0) & point & comma)
    if not len(doubtful):
        return None
    only_point, only_comma = (point & ~comma).any(), (comma & ~point).any()
    if only_point and not only_comma:
        return "." if (commas.any(axis=0) & point).any() else None
    # In other dialects, 1,2 may well be a list.
    if only_comma and not only_point and separator == ";":
        return ","
    column = int(doubtful[0])
    value = texts[int((commas | points)[:, column].argmax()) * len(names) + column]
    name = list(names)[column]
    raise DataError(
        f'{where}: column "{name}" holds "{value}", which can be read in more than one way: pass --decimal , '
        f"for a decimal comma, --decimal . for a decimal point, or --types '{name}=text'"
    )
