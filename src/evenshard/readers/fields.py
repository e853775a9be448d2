"""From a record's features to the keys of the dicts that users get."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from evenshard.common import columns
from evenshard.errors import DataError
from evenshard.format import example_parse
from evenshard.format.example_parse import Spans, Values
from evenshard.format.record_schema import Feature
from evenshard.readers.records import Fetched, Records

# A row for each record under each key. Where records differ in length, each row is an object.
Block = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Parsed:
    records: Records
    fetched: Fetched
    values: dict[str, Values]


class Field(Protocol):
    @property
    def keys(self) -> tuple[str, ...]: ...
    @property
    def features(self) -> tuple[Feature, ...]: ...
    def block(self, parsed: Parsed) -> Block: ...


def read_block(records: Records, fields: Sequence[Field], positions: np.ndarray) -> Block:
    fetched = records.fetch(positions)
    features = list({feature.name: feature for field in fields for feature in field.features}.values())
    try:
        values = example_parse.parse_ranges(fetched.payloads, features, fetched.place) if features else {}
        parsed = Parsed(records, fetched, values)
        block = {key: column for field in fields for key, column in field.block(parsed).items()}
    except DataError as error:
        raise DataError(f"{error}; {records.remedy}") from None
    return {key: column if column.flags.writeable else column.copy() for key, column in block.items()}


def objects(items: Iterable[Any]) -> np.ndarray:
    return np.fromiter(items, object)


def dtype_of(feature: Feature) -> np.dtype:
    return np.dtype(object if feature.dtype in ("string", "bytes") else feature.dtype)


def filler(feature: Feature, number: int = 0) -> Any:
    """What stands where there is no value."""
    if dtype_of(feature).kind == "O":
        return "" if feature.dtype == "string" else b""
    return {"f": np.nan, "c": np.nan, "i": number}.get(dtype_of(feature).kind, 0)


def _flat(feature: Feature, parsed: Parsed, numbers: Mapping[str, int] | None = None) -> np.ndarray:
    values = parsed.values[feature.name]
    if numbers:
        labels = (v.decode() if isinstance(v, bytes) else str(v) for v in values.flat.tolist())
        return np.array([numbers[label] for label in labels], np.int64)
    if not isinstance(values.flat, Spans):
        return values.flat
    if feature.dtype == "string":
        return example_parse.texts(feature, values, parsed.fetched.place).to_numpy(zero_copy_only=False)
    return objects(values.flat.tolist())


@dataclasses.dataclass(frozen=True)
class Fixed:
    """A feature of one shape."""

    key: str
    feature: Feature
    mask: str | None = None  # the key that says which records lack it
    fill: int = 0
    numbers: Mapping[str, int] | None = None  # of the classes, where the records hold something else

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key, self.mask) if self.mask else (self.key,)

    @property
    def features(self) -> tuple[Feature, ...]:
        return (self.feature,)

    def block(self, parsed: Parsed) -> Block:
        present, shape = parsed.values[self.feature.name].present, tuple(n or 0 for n in self.feature.shape)
        column = _flat(self.feature, parsed, self.numbers).reshape(np.count_nonzero(present), *shape)
        if len(column) < len(present):
            if self.mask is None:
                raise DataError(f'{parsed.fetched.place(int(present.argmin()))} has no "{self.feature.name}"')
            fill = filler(self.feature, self.fill)
            found, column = column, np.full((len(present), *shape), fill, column.dtype)
            column[present] = found
        if self.mask is None:
            return {self.key: column}
        if not self.feature.columns:
            return {self.key: column, self.mask: ~present}
        # A packed vector marks each cell that its table lacked with NaN.
        return {self.key: column, self.mask: (column != column) | ~present[:, None]}


@dataclasses.dataclass(frozen=True)
class Listed:
    """A list of any length, which batches pad. Several features make a list of rows, as boxes are."""

    key: str
    features: tuple[Feature, ...]
    count: str  # the key of its length in a batch
    pad: Any = 0
    width: int = 0  # the least length in a batch
    numbers: Mapping[str, int] | None = None

    @property
    def keys(self) -> tuple[str, ...]:
        return self.key, self.count

    def block(self, parsed: Parsed) -> Block:
        first, *others = self.features
        counts, flat = parsed.values[first.name].counts, _flat(first, parsed, self.numbers)
        bounds = columns.offsets_of(counts).tolist()
        if others:
            flat = np.stack([flat, *(_flat(feature, parsed) for feature in others)], axis=1)
        shape = (-1, flat.shape[1]) if others else tuple(-1 if n is None else n for n in first.shape)
        rows = objects(flat[a:b].reshape(shape) for a, b in zip(bounds, bounds[1:], strict=False))
        return {self.key: rows, self.count: np.fromiter(map(len, rows), np.int64)}

    def padded(self, rows: Sequence[np.ndarray] | np.ndarray) -> Block:
        counts = np.fromiter(map(len, rows), np.int64)
        flat = np.concatenate([row for row in rows if len(row)] or [rows[0]])
        width = max(self.width, counts.max())
        batch = np.full((len(rows), width, *flat.shape[1:]), self.pad, flat.dtype)
        batch[np.arange(width) < counts[:, None]] = flat
        return {self.key: batch, self.count: counts}


@dataclasses.dataclass(frozen=True)
class Name:
    """For records that do not hold their own names."""

    key: str
    features = ()

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key,)

    def block(self, parsed: Parsed) -> Block:
        return {self.key: parsed.records.names.take(parsed.fetched.positions).to_numpy(zero_copy_only=False)}


@dataclasses.dataclass(frozen=True)
class Payload:
    """The whole record, unparsed."""

    keys = ("payload",)
    features = ()

    def block(self, parsed: Parsed) -> Block:
        return {"payload": objects(parsed.fetched.payloads.tolist())}
