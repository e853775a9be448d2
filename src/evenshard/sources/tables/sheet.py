"""Small CSV files that are read whole, such as label files and box lists."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common.name_lists import check_size
from evenshard.common.notes import Reject
from evenshard.common.text import as_text
from evenshard.errors import DataError
from evenshard.format.record_schema import Feature
from evenshard.sources.tables import numbers, totals
from evenshard.sources.tables.decimal_mark import decimal_mark
from evenshard.sources.tables.dialect import Dialect, sniff
from evenshard.sources.tables.plain_rows import row_by_row
from evenshard.sources.tables.text_rows import TextRows

_HEAD = 1 << 18
_USUAL_NAME = re.compile(
    r"((image|img|file)[ _]?(id|name|path)?|id|name|path|labels?|class(es)?|category|target|tags?|xmin)", re.I
)


@dataclasses.dataclass(frozen=True)
class Sheet:
    table: pa.Table  # every column as text, with no nulls; c0, c1... where there is no header
    lines: np.ndarray  # each row's line in the file, from 1
    has_header: bool
    separator: str
    rejects: list[Reject]  # rows with the wrong number of fields


def read_sheet(data: bytes, where: str, header: bool | None = None) -> Sheet:
    """`where` names the file in messages. A first row that might be either is data."""
    check_size(len(data), where)
    as_text(data, where)  # for its message: that of tables names --charset, which these files do not have
    dialect = sniff(
        data[:_HEAD],
        len(data) <= _HEAD,
        where,
        header=header,
        is_name=lambda cell: bool(_USUAL_NAME.fullmatch(cell)),
        undecided=False,
    )
    if not dialect.names:
        raise DataError(f"{where} is empty, or its first row is over {_HEAD // 1024} KB")
    rows = _rows(data[dialect.start :], dialect, where)
    rejects = [Reject(place, f"{place}: {why}") for place, why in rows.misfits]
    return Sheet(
        pa.table({name: rows.column(name) for name in dialect.names}),
        rows.lines,
        dialect.header,
        dialect.syntax.separator,
        rejects,
    )


def _rows(text: bytes, dialect: Dialect, where: str) -> TextRows:
    """Less a row of totals."""
    above = functools.cache(lambda: [TextRows(text[:end], dialect, where, dialect.line)])
    end = totals.last_row_called_total(text, dialect)
    if end is not None and totals.adds_up(text[end:], dialect, above):
        return above()[0]
    return TextRows(text, dialect, where, dialect.line)


def typed_columns(texts: dict[str, pa.Array], separator: str) -> Iterator[tuple[pa.Array, Feature]]:
    """As `typed_column`, by the decimal mark that they show. What can be read in two ways stays as written."""
    texts = {name: column.cast(pa.string()) for name, column in texts.items()}

    def mark_of(*names: str) -> str | None:
        return decimal_mark(row_by_row([texts[name] for name in names]), names, separator, "")

    shared = None
    with contextlib.suppress(DataError):
        shared = mark_of(*texts) if texts else None
    for name, column in texts.items():
        try:
            yield typed_column(name, column, shared or mark_of(name))
        except DataError:
            yield _as_texts(name, column)


def typed_column(name: str, texts: pa.Array, decimal: str | None = None) -> tuple[pa.Array, Feature]:
    """A column of text as a table would store it: int64, float32, float64 or text, null where missing."""
    found = numbers.parse(texts, np.zeros(1, np.int64), decimal)
    feature = numbers.feature_of(name, numbers.dtype_of(found.seen[0], found.ranges[0]))
    if feature.dtype == "string":
        return _as_texts(name, texts)
    return found.column(0, feature.dtype == "int64").cast(feature.dtype), feature


def _as_texts(name: str, texts: pa.Array) -> tuple[pa.Array, Feature]:
    return pc.if_else(pc.equal(texts, ""), None, texts), numbers.feature_of(name, "string")
