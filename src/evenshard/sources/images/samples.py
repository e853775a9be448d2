"""What is known of the images before their pixels are read."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from evenshard.common.columns import Column, pack, unpack
from evenshard.common.notes import Notes, Reject
from evenshard.format.record_schema import Feature

CLASSES = pa.list_(pa.string())
COLUMN = "column/"  # in refs, before the name of a further column
# In `Samples.values` until labels are matched, before the name of: a column of the input's own table; its
# classes, where the table's metadata names them; the suffix of a WebDataset member.
EMBEDDED, CLASS_NAMES, MEMBER = "embedded/", "class names/", "member/"
MASK_FILE = "mask"  # in `Samples.companions`


@dataclasses.dataclass(frozen=True)
class Samples:
    """A row for each record to be. A sample is one image file, or the files of its channels."""

    path: Column  # of its first file, under the input
    files: tuple[pa.Table, ...]  # for each channel file, its `files.ENTRIES`
    name: Column
    split: Column  # ready-made, or null
    classes: Column  # null where it has no label
    id: Column  # with --channels: its folders and the value of {id}
    fault: Column  # why it cannot be used, or null
    # What annotations and --group-by add, under the names that refs will have.
    values: dict[str, Column] = dataclasses.field(default_factory=dict)
    # The `files.ENTRIES` of what is read along with it, such as its mask. Null where it has none.
    companions: dict[str, pa.Table] = dataclasses.field(default_factory=dict)

    @staticmethod
    def of(path: Column, *files: pa.Table) -> "Samples":
        """Named by their paths, with nothing else known yet."""
        unknown = pa.nulls(len(path), pa.string())
        return Samples(path, files, path, unknown, pa.nulls(len(path), CLASSES), unknown, unknown)

    def __len__(self) -> int:
        return len(self.name)

    def replace(self, **fields: Any) -> "Samples":
        return dataclasses.replace(self, **fields)

    def with_values(self, values: dict[str, Column]) -> "Samples":
        return self.replace(values=self.values | values)

    def take(self, rows: np.ndarray) -> "Samples":
        return self._each(lambda column: column.take(rows))

    def filter(self, kept: np.ndarray) -> "Samples":
        return self if kept.all() else self._each(lambda column: column.filter(kept))

    def slice(self, start: int, stop: int) -> "Samples":
        return self._each(lambda column: column.slice(start, stop - start))

    def reject(self, which: np.ndarray, reason: str | Column, notes: Notes) -> "Samples":
        """The others."""
        if which.any():
            names, splits = self.name.filter(which).to_pylist(), self.split.filter(which).to_pylist()
            reasons = [reason] * len(names) if isinstance(reason, str) else reason.filter(which).to_pylist()
            notes.rejects.extend(map(Reject, names, reasons, splits))
        return self.filter(~which)

    def as_images(self) -> pa.Table:
        """What annotation files are paired by."""
        return pa.table({"name": self.name, "full": self.path, "split": self.split})

    def _each(self, change: Callable[[Any], Any]) -> "Samples":
        return Samples(
            files=tuple(map(change, self.files)),
            values={key: change(column) for key, column in self.values.items()},
            companions={key: change(entries) for key, entries in self.companions.items()},
            **{field: change(getattr(self, field)) for field in _PLAIN_FIELDS},
        )

    @staticmethod
    def concat(parts: Sequence["Samples"]) -> "Samples":
        if len(parts) == 1:
            return parts[0]
        tables = [part._as_table() for part in parts]
        return Samples._from_table(pa.concat_tables(tables, promote_options="permissive").combine_chunks())

    def pack(self) -> bytes:
        return pack(self._as_table()).to_pybytes()

    @staticmethod
    def unpack(packed: bytes) -> "Samples":
        return Samples._from_table(unpack(packed))

    def _as_table(self) -> pa.Table:
        named = {field: getattr(self, field) for field in _PLAIN_FIELDS}
        named |= {f"values:{key}": column for key, column in self.values.items()}
        for field, tables in (("files", dict(enumerate(self.files))), ("companions", self.companions)):
            for key, table in tables.items():
                named |= {f"{field}:{key}:{column}": table[column] for column in table.column_names}
        return pa.table(named)

    @staticmethod
    def _from_table(table: pa.Table) -> "Samples":
        values: dict[str, Column] = {}
        nested: dict[str, dict[str, dict[str, Column]]] = {"files": {}, "companions": {}}
        for name, column in zip(table.column_names, table.columns, strict=True):
            field, _, rest = name.partition(":")
            if field == "values":
                values[rest] = column
            elif rest:
                key, _, inner = rest.rpartition(":")
                nested[field].setdefault(key, {})[inner] = column
        return Samples(
            files=tuple(map(pa.table, nested["files"].values())),
            values=values,
            companions={key: pa.table(entries) for key, entries in nested["companions"].items()},
            **{field: table[field] for field in _PLAIN_FIELDS},
        )


_PLAIN_FIELDS = ("path", "name", "split", "classes", "id", "fault")


@dataclasses.dataclass(frozen=True)
class ImageSettings:
    """What listing settled for all batches alike."""

    tinted: tuple[bool, ...] = (False,)  # for each file of a sample: one signal, even if it is saved as RGB
    features: tuple[Feature, ...] = ()  # that annotations add
    target: str | None = None  # the column to predict, where it is no class
    labelled: bool = False  # whether images have classes of their own
    several_classes: bool = False
    integer_labels: bool = False
    mask_colours: tuple[tuple[int, int], ...] = ()  # from --mask-colors: each colour with its index,
    mask_classes: tuple[tuple[str, int], ...] = ()  # and each class with its index
    sample_share: float = 1.0  # of images that give pixels to the histograms
    fetch_once: bool = False  # whether remote files wait on this machine's disk until they are written


def one_class_each(names: Column) -> pa.Array:
    """As `Samples.classes`."""
    names = names.combine_chunks() if isinstance(names, pa.ChunkedArray) else names
    starts = np.concatenate([[0], np.cumsum(names.is_valid().to_numpy(zero_copy_only=False))])
    return pa.ListArray.from_arrays(pa.array(starts, pa.int32()), names.drop_null(), mask=names.is_null())


def is_set(column: Column) -> np.ndarray:
    return column.is_valid().to_numpy(zero_copy_only=False)
