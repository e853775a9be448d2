"""The options of `evenshard arrays`."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from evenshard.common.option_spec import Input, inputs, option, texts
from evenshard.common.split_names import split_name, split_of_folder
from evenshard.sources.tables.row_options import Held, RowOptions


def _is_paths(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(item, str | os.PathLike | Input) for item in items)


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) == 2


def _named(value: Any) -> Mapping[str, Any]:
    if isinstance(value, Mapping):
        return value
    return {"x": value[0], "y": value[1]} if _is_pair(value) else {"x": value}


def _input(value: Any) -> Any:
    if isinstance(value, Held):
        return value
    if not isinstance(value, Mapping):
        if _is_paths(value):
            return inputs(value)
        if _is_pair(value) and all(map(_is_pair, value)):  # what Keras's load_data returns
            return Held({"train": _named(value[0]), "test": _named(value[1])})
        return Held({None: _named(value)})
    if not value:
        raise ValueError("no array was given")
    if all(map(_is_paths, value.values())):
        return inputs(value)
    if all(isinstance(v, Mapping) or (_is_pair(v) and split_of_folder(str(k))) for k, v in value.items()):
        return Held({split_name(name): _named(arrays) for name, arrays in value.items()})
    return Held({None: value})


@dataclasses.dataclass(frozen=True)
class Arrays(RowOptions):
    """NumPy arrays of equal length: .npy and .npz files, or a dict of arrays in memory."""

    kind = "arrays"
    module = "evenshard.sources.arrays.source"

    input: Any = option(
        dataclasses.MISSING,
        "a .npy or .npz file, a folder or a glob; NAME=PATH or a name like x_train gives a ready-made split",
        _input,
        "PATH",
        many=True,
        private=True,
    )
    label: str | int | None = option(
        None, "an array's name, or a position from 0, with -1 the last", str, "ARRAY"
    )
    name_column: str | int | None = option(
        None, "the array that names each record, in place of file and row number", str, "ARRAY"
    )
    columns: tuple[str, ...] | None = option(None, "keep only these arrays", texts, "ARRAY", many=True)
    drop: tuple[str, ...] | None = option(None, "leave these arrays out", texts, "ARRAY", many=True)
