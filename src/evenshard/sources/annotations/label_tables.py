"""Reads a label file, whether it is CSV, JSON Lines or Parquet."""

import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from evenshard.common.name_lists import check_size
from evenshard.common.notes import Reject
from evenshard.common.option_spec import Input
from evenshard.common.text import as_text
from evenshard.errors import DataError
from evenshard.storage import files
from evenshard.storage.files import File

_PARQUET = b"PAR1"
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
_INDEX = re.compile(r"|__index_level_\d+__|Unnamed: 0")  # as pandas saves its row numbers


@dataclasses.dataclass(frozen=True)
class SideFile:
    """A list or a label file."""

    where: str
    split: str | None
    data: bytes


@dataclasses.dataclass(frozen=True)
class LabelTable:
    table: pa.Table
    lines: np.ndarray  # where each row is in its file, from 1
    separator: str | None = None  # of a CSV file, whose cells are all text; None where they have types
    rejects: list[Reject] = dataclasses.field(default_factory=list)


def side_files(inputs: tuple[Input, ...], work: str) -> Iterator[SideFile]:
    for given in inputs:
        infos = [
            info for name, info in files.find(given) if info.path == given.path or not files.is_clutter(name)
        ]
        if not infos:
            raise DataError(f"{given.path} holds no file: name the list or label file itself")
        for info in infos:
            yield side_file(files.loose(info.path, info), given.split, work)


def side_file(file: File, split: str | None, work: str) -> SideFile:
    inflated = files.inflated(file, work)
    check_size(inflated.size, file.name)
    return SideFile(file.name, split, inflated.read())


def read_label_table(file: SideFile) -> LabelTable:
    is_json = _JSON.match(file.data) or file.where.lower().endswith((".jsonl", ".json"))
    read = _parquet if file.data.startswith(_PARQUET) else _json_lines if is_json else _csv
    labels = read(file)
    if not len(labels.table):
        raise DataError(f"{file.where} has no rows")
    return dataclasses.replace(labels, table=flattened(labels.table))


def _csv(file: SideFile) -> LabelTable:
    from evenshard.sources.tables.sheet import read_sheet

    sheet = read_sheet(file.data, file.where)
    return LabelTable(sheet.table, sheet.lines, sheet.separator, sheet.rejects)


def _parquet(file: SideFile) -> LabelTable:
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(pa.BufferReader(file.data)).read(use_threads=False)
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{file.where} is cut short or damaged ({str(error)[:200]}): copy it again") from None
    return LabelTable(table, np.arange(len(table)) + 1)


def _json_lines(file: SideFile) -> LabelTable:
    """An object a line, or one array of objects."""
    text, objects, lines, rejects = as_text(file.data, file.where), list[Any](), list[int](), []
    whole = text.lstrip().startswith("[")
    for number, line in enumerate([text] if whole else re.split(r"\r\n?|\n", text), 1):
        try:
            values = [] if not line.strip() else json.loads(line) if whole else [json.loads(line)]
            if not all(isinstance(value, dict) for value in values):
                raise ValueError("it is not an object")
        except (ValueError, RecursionError) as error:
            place = file.where if whole else f"{file.where} line {number}"
            if not objects:
                raise DataError(f"{place} is not JSON Lines, with one object a line: {error}") from None
            rejects.append(Reject(place, f"{place}: not valid JSON: {error}", file.split))
        else:
            objects += values
            lines += range(1, len(values) + 1) if whole else [number] * len(values)
    return LabelTable(table_of_objects(objects), np.array(lines), rejects=rejects)


def table_of_objects(objects: Sequence[dict[str, Any]]) -> pa.Table:
    """A column for each top-level key."""
    keys = dict.fromkeys(key for each in objects for key in each)
    return pa.table({_valid(key): _column([each.get(key) for each in objects]) for key in keys})


def _column(values: list[Any]) -> pa.Array:
    """Objects, and values of mixed kinds, stay JSON text."""
    kinds = set(map(type, values)) - {type(None)}
    if dict not in kinds and (len(kinds) < 2 or kinds == {int, float}):
        try:
            column = pa.array(values)
            if not pa.types.is_list(column.type) or not pa.types.is_nested(column.type.value_type):
                return column
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError, UnicodeError):
            pass
    texts = [v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values]
    return pa.array([text and _valid(text) for text in texts], pa.string())


def _valid(text: str) -> str:
    """JSON may spell half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()


def flattened(table: pa.Table) -> pa.Table:
    """With the fields of structs as columns, and without row numbers."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table.select([n for n, name in enumerate(table.column_names) if not _INDEX.fullmatch(name)])


def concat(tables: Sequence[pa.Table], where: str) -> pa.Table:
    """Columns are matched by name."""
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise DataError(f"the files of {where} give one column two types: {error}") from None
