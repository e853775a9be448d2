"""The keys that mean something in a record."""

from collections.abc import Collection, Mapping
from typing import Any

from evenshard.errors import DataError

Record = dict[str, Any]
UNNAMED = "with no name"
BOX_VALUES = ("box_area", "box_difficult", "box_is_crowd")
RESERVED = ("name", "label", "split", "group", "origin", "image", "boxes", "box_labels", *BOX_VALUES)


def key_for(meaning: str, keys: Collection[str]) -> str:
    """Where a record has `record/name`, that is its name, and `name` is a value like any other."""
    spelled_out = f"record/{meaning}"
    return spelled_out if spelled_out in keys else meaning


def as_record(item: Any, where: str) -> Record:
    """A copy, of a dict or of a row of one of Beam's connectors."""
    if isinstance(item, Mapping):
        return dict(item)
    if hasattr(item, "_asdict"):
        return item._asdict()
    raise DataError(f"{where} is {repr(item)[:60]}, and a record is a dict")


def name_of(record: Record) -> str:
    """For a message."""
    name, origin = (record.get(key_for(key, record)) for key in ("name", "origin"))
    return str(name if name is not None else origin or UNNAMED)
