"""The options of `evenshard table`."""

import codecs
import dataclasses
from collections.abc import Mapping
from typing import Any

from evenshard.common.option_spec import choice, inputs, option, pairs, texts, whole
from evenshard.common.split_names import split_name
from evenshard.sources.tables.row_options import Held, RowOptions

_TYPES = {
    "text": "string",
    "string": "string",
    "str": "string",
    "int": "int64",
    "int64": "int64",
    "float": "float32",
    "float32": "float32",
    "float64": "float64",
}


def _input(value: Any) -> Any:
    if isinstance(value, Held):
        return value
    if _is_table(value):
        return Held({None: value})
    if isinstance(value, Mapping) and value and all(map(_is_table, value.values())):
        return Held({split_name(name): table for name, table in value.items()})
    try:
        return inputs(value)
    except TypeError:
        raise ValueError("give paths, a pandas or Arrow table, or a dict from split to either") from None


def _is_table(value: Any) -> bool:
    return hasattr(value, "__arrow_c_stream__")


def _types(value: Any) -> dict[str, str]:
    given = {"*": value} if isinstance(value, str) and "=" not in value else value
    if isinstance(given, list | tuple):
        given = [text if "=" in text else f"*={text}" for text in given]
    return {column: _TYPES[choice(*_TYPES)(name)] for column, name in pairs(given).items()}


def _pack(value: Any) -> dict[str, tuple[str, ...]]:
    if value is False or value in ("none", ["none"], ("none",)):
        return {}
    given = value if isinstance(value, Mapping) else pairs(value)
    return {str(name): texts(columns) for name, columns in given.items()}


def _separator(value: Any) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value)
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise ValueError(f'"{value}" is not tab, space or one ASCII character other than a quote')
    return text


def _charset(value: Any) -> str:
    try:
        "a".encode(value)
    except LookupError:
        raise ValueError(f'"{value}" is not a text encoding: try cp1252, utf-16 or shift_jis') from None
    return codecs.lookup(value).name


@dataclasses.dataclass(frozen=True)
class Table(RowOptions):
    """CSV files in any dialect, Parquet files, or a pandas or Arrow table."""

    kind = "table"
    module = "evenshard.sources.tables.source"

    input: Any = option(
        dataclasses.MISSING,
        "a CSV or Parquet file, a folder or a glob; NAME=PATH gives a ready-made split",
        _input,
        "PATH",
        many=True,
        private=True,
    )
    label: str | int | None = option(None, "a name, or a position from 0, with -1 the last", str, "COLUMN")
    name_column: str | int | None = option(
        None, "the column that names each record, in place of file and row number", str, "COLUMN"
    )
    columns: tuple[str, ...] | None = option(
        None, "keep only these: names, positions, ranges (3:10) or patterns (px*)", texts, "COLUMN", many=True
    )
    drop: tuple[str, ...] | None = option(None, "leave these columns out", texts, "COLUMN", many=True)
    types: dict[str, str] | None = option(
        None,
        "text, int64, float32 or float64, as in zip=text; a type alone is for all columns",
        _types,
        "COLUMN=TYPE",
        many=True,
    )
    pack: dict[str, tuple[str, ...]] | None = option(
        None,
        "store numeric columns as one vector, as in 'pixels=px*'; none keeps a file with no header unpacked",
        _pack,
        "NAME=COLUMNS",
        many=True,
    )
    header: bool | None = option(None, "whether the first row names the columns; without it, the rows tell")
    separator: str | None = option(
        None, "tab, space or one character; without it, the rows tell", _separator, "CHARACTER"
    )
    decimal: str | None = option(
        None, "the decimal mark; the other mark may then group thousands", choice(".", ","), ".|,"
    )
    quotes: bool = option(True, "take double quotes as ordinary characters")
    skip_lines: int = option(0, "lines to pass over at the top of each file", whole(0, 10_000), "N")
    charset: str | None = option(None, "the encoding of files that are not UTF-8", _charset, "NAME")
