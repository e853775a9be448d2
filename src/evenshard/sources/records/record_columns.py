"""A batch of the user's records, turned from dicts into a list for each key."""

import dataclasses
from typing import Any

import numpy as np

from evenshard.errors import DataError
from evenshard.sources.records import masks
from evenshard.sources.records.keys import RESERVED, UNNAMED, Record, key_for
from evenshard.sources.records.origin import Origin
from evenshard.sources.records.values import is_missing


@dataclasses.dataclass(frozen=True)
class RecordColumns:
    reserved: dict[str, list[Any]]  # by meaning, with None where a record lacks the key
    others: dict[str, list[Any]]
    given: set[str]  # the meanings that any record has a key for. The others need no look at each record
    origins: list[str | None]
    names: list[str]
    named: np.ndarray  # whether each name was given. The others come from the content, once that is known

    @staticmethod
    def of(records: list[Record], label: str | None = None) -> "RecordColumns":
        """`label` is the key that holds the label, in place of "label"."""
        keys = set[str]().union(*records)
        if odd := [key for key in keys if not isinstance(key, str) or not key]:
            raise DataError(f"a record has the key {odd[0]!r}: keys are texts")
        others = {key: [record.get(key) for record in records] for key in keys}
        absent = [None] * len(records)
        reserved = {meaning: others.pop(key_for(meaning, keys), absent) for meaning in RESERVED}
        reserved["mask"] = others.pop(masks.STAGED, absent)
        if label and label != "label":
            reserved["label"] = others.get(label, absent)
        given = {meaning for meaning, own in reserved.items() if own is not absent}
        origins = as_texts(reserved["origin"]) if "origin" in given else reserved["origin"]
        return RecordColumns(reserved, others, given, origins, *_names(reserved["name"], origins))

    def __len__(self) -> int:
        return len(self.names)

    def has(self, meaning: str) -> np.ndarray:
        if meaning not in self.given:
            return np.zeros(len(self), bool)
        return np.array([value is not None for value in self.reserved[meaning]])

    def texts(self, meaning: str) -> list[str | None]:
        return as_texts(self.reserved[meaning]) if meaning in self.given else [None] * len(self)

    def labels(self) -> list[Any]:
        """Where only a table's label column was changed, the label follows it."""
        labels = list(self.reserved["label"])
        for row, origin in enumerate(self.origins):
            if isinstance(origin, Origin) and origin.provenance.label:
                column, value, label = origin.provenance.label
                now = self.others[column][row] if column in self.others else value
                if np.isscalar(now) and now != value and np.isscalar(labels[row]) and labels[row] == label:
                    labels[row] = str(now) if isinstance(label, str) else now
        return labels


def _names(given: list[Any], origins: list[str | None]) -> tuple[list[str], np.ndarray]:
    if set(map(type, given)) == {str}:
        return given, np.ones(len(given), bool)
    given = as_texts(given)
    names = [
        str(origin or UNNAMED if name is None else name) for name, origin in zip(given, origins, strict=True)
    ]
    return names, np.array([name is not None for name in given])


def as_texts(values: list[Any]) -> list[str | None]:
    return list(values) if set(map(type, values)) <= {str, Origin, type(None)} else list(map(as_text, values))


def as_text(value: Any) -> str | None:
    """A name, group, split or origin. 7.0 is "7", since pandas makes floats of a column with gaps."""
    if isinstance(value, str):
        return value
    if is_missing(value):
        return None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)
