"""Tables whose columns have types already: Parquet and Arrow files, and tables in memory."""

import contextlib
import dataclasses
import uuid
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evenshard import storage
from evenshard.common import columns
from evenshard.common.option_spec import Input
from evenshard.errors import DataError
from evenshard.format.record_schema import Feature
from evenshard.sources.tables import numbers
from evenshard.sources.tables.dialect import unique_names
from evenshard.sources.tables.float_precision import FloatRange
from evenshard.sources.tables.numbers import Numbers
from evenshard.sources.tables.row_options import Held
from evenshard.storage.files import File

_PARQUET, _ARROW, _STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
BLOCK_BYTES = 8 << 20
_LARGEST = 4 * BLOCK_BYTES  # a file with larger row groups is cut up under `work`
_CUT = ".evenshard-cut"
UNSUPPORTED = "unsupported"


def is_typed(file: File) -> bool:
    start = file.read(0, 6)
    # A CSV's first column may be called PAR1.
    parquet = start.startswith(_PARQUET) and start[4:5] < b"\x20" and start[4:5] not in b"\t\r\n"
    return parquet or start.startswith((_ARROW, _STREAM))


def save_held(held: Held, work: str) -> tuple[Input, ...]:
    saved = []
    for split, data in held.splits.items():
        try:
            table = pa.table(data)
        except (pa.ArrowException, ValueError, TypeError) as error:
            raise DataError(
                f"the table cannot be read: {error}: give each column one name and one type"
            ) from None
        saved.append(Input(storage.join(work, "listing", "held", split or "table"), split))
        _save(saved[-1].path, table.schema, table.to_batches())
    return tuple(saved)


def _size(rows: int, width: int, stored: int) -> int:
    return max(stored, rows * width * 8)


def _decoded(array: pa.Array) -> pa.Array:
    """Without dictionaries, string views, JSON and UUIDs, which few of Arrow's functions take."""
    if isinstance(array.type, pa.UuidType):
        texts = [value and str(uuid.UUID(bytes=value)) for value in array.storage.to_pylist()]
        return pa.array(texts, pa.string())
    if isinstance(array.type, pa.JsonType):
        return _decoded(array.storage)
    if pa.types.is_dictionary(array.type):
        return _decoded(array.dictionary).take(array.indices)
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(array.type)
    return array.cast(plain) if plain else array


def _save(path: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    def decoded(batch: pa.RecordBatch) -> pa.RecordBatch:
        # An Arrow file cannot change its dictionaries from batch to batch.
        return pa.record_batch(list(map(_decoded, batch.columns)), names=schema.names)

    plain = decoded(pa.record_batch([pa.nulls(0, kind) for kind in schema.types], schema=schema)).schema
    with storage.create(path) as file, pa.ipc.new_file(file, plain) as writer:
        for batch in batches:
            step = 1 + len(batch) * BLOCK_BYTES // (_size(len(batch), len(plain), batch.nbytes) + 1)
            for start in range(0, len(batch), step):
                writer.write_batch(decoded(batch.slice(start, step)))


_Reader: TypeAlias = pq.ParquetFile | pa.ipc.RecordBatchFileReader | pa.ipc.RecordBatchStreamReader


@contextlib.contextmanager
def _opened(file: File) -> Iterator[_Reader]:
    start = file.read(0, 4)
    try:
        with file.open() as handle:
            if start == _PARQUET:
                yield pq.ParquetFile(handle, buffer_size=1 << 16, pre_buffer=False)
            else:
                yield pa.ipc.open_stream(handle) if start == _STREAM else pa.ipc.open_file(handle)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):
            raise
        raise DataError(f"{file.name} is cut short or damaged ({str(error)[:200]}): copy it again") from None


@dataclasses.dataclass(frozen=True)
class TypedBlock:
    file: File
    parts: range  # row groups, or record batches
    first: int  # row
    size: int

    def rows(self, where: str, wanted: list[str]) -> "TypedRows":
        with _opened(self.file) as reader:
            if isinstance(reader, pq.ParquetFile):
                table = reader.read_row_groups(self.parts, use_threads=False)
            else:
                table = pa.Table.from_batches(map(reader.get_batch, self.parts))
            table.validate(full=True)
        return TypedRows(_flat(table).select(wanted), where, self.first)


def scan_typed(file: File, work: str) -> tuple[tuple[str, ...], dict[str, Feature], list[TypedBlock]]:
    """The names, the features of those that are neither numbers nor text, and the blocks."""
    file, schema, parts = _in_small_parts(file, work)
    rows, sizes = np.array(parts, np.int64).reshape(-1, 2).T
    firsts = columns.offsets_of(rows)
    blocks = [
        TypedBlock(file, range(start, stop), int(firsts[start]), int(sizes[start:stop].sum()))
        for start, stop in columns.batches(sizes, BLOCK_BYTES, len(sizes))
    ]
    types = _flat(pa.Table.from_batches([], schema)).schema
    native = {field.name: feature for field in types if (feature := _native(field.name, field.type))}
    return tuple(types.names), native, blocks


def _in_small_parts(file: File, work: str) -> tuple[File, pa.Schema, list[tuple[int, int]]]:
    """The file, or a copy whose parts can be read singly. Also the rows and bytes of each part."""
    path = storage.join(work, "inflated", file.fingerprint() + _CUT)
    with _opened(file) as reader:
        if isinstance(reader, pa.ipc.RecordBatchStreamReader):
            _save(path, reader.schema, reader)
        else:
            schema, parts = _parts(reader)
            if file.path.endswith(_CUT) or all(size <= _LARGEST or rows <= 1 for rows, size in parts):
                return file, schema, parts
            if isinstance(reader, pq.ParquetFile):
                step = min(1 + rows * BLOCK_BYTES // size for rows, size in parts if rows)
                _save(path, schema, reader.iter_batches(step, use_threads=False))
            else:
                _save(path, schema, map(reader.get_batch, range(len(parts))))
    saved = storage.stat(path)
    assert saved is not None
    return _in_small_parts(File(file.name, path, 0, saved.size, file.changed), work)


def _parts(reader: _Reader) -> tuple[pa.Schema, list[tuple[int, int]]]:
    if isinstance(reader, pq.ParquetFile):
        groups = map(reader.metadata.row_group, range(reader.num_row_groups))
        parts = [(g.num_rows, _size(g.num_rows, g.num_columns, g.total_byte_size)) for g in groups]
        return reader.schema_arrow, parts
    batches = map(reader.get_batch, range(reader.num_record_batches))
    return reader.schema, [(len(b), _size(len(b), b.num_columns, b.nbytes)) for b in batches]


def _flat(table: pa.Table) -> pa.Table:
    """With the fields of structs as columns, and without the unnamed index of pandas."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    table = table.select(
        [i for i, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    )
    return table.rename_columns(list(unique_names(table.column_names)))


def _dtype(kind: pa.DataType) -> str:
    types = pa.types
    if types.is_dictionary(kind):
        return _dtype(kind.value_type)
    if isinstance(kind, pa.UuidType | pa.JsonType):
        return "string"
    if types.is_integer(kind) or types.is_duration(kind):
        return "int64"
    if types.is_floating(kind) or types.is_decimal(kind) or types.is_null(kind):
        return "float32"
    if types.is_boolean(kind):
        return "bool"
    if kind in (pa.string(), pa.large_string(), pa.string_view()) or types.is_temporal(kind):
        return UNSUPPORTED if types.is_interval(kind) else "string"
    binary = kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(kind)
    return "bytes" if binary else UNSUPPORTED


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _native(name: str, kind: pa.DataType) -> Feature | None:
    if _is_list(kind):
        dtype = "uint64" if kind.value_type == pa.uint64() else _dtype(kind.value_type)
        return numbers.feature_of(name, dtype, (getattr(kind, "list_size", None),))
    return None if _dtype(kind) in ("int64", "float32", "string") else numbers.feature_of(name, _dtype(kind))


class TypedRows:
    """As TextRows."""

    def __init__(self, table: pa.Table, where: str, first: int) -> None:
        self._columns = dict(zip(table.column_names, table.columns, strict=True))
        self._where, self._first = where, first
        self.total, self.rows = len(table), np.arange(len(table))
        self.skipped: dict[str, int] = {}
        self.misfits: list[tuple[str, str]] = []

    def place(self, row: int) -> str:
        return f"{self._where} row {self._first + row}".lstrip()

    def _array(self, name: str) -> pa.Array:
        array = _decoded(columns.whole(self._columns[name]))
        return array.view(pa.int64()) if pa.types.is_duration(array.type) else array

    def column(self, name: str) -> pa.Array:
        """As text."""
        array = self._array(name)
        if pa.types.is_floating(array.type):
            array = pc.if_else(array.is_null(nan_is_null=True), None, array)
        if pa.types.is_timestamp(array.type) or pa.types.is_time(array.type):
            # One moment is one text, whether its file counts seconds or nanoseconds.
            return pc.replace_substring_regex(
                array.cast(pa.string()), r"(?:(\.\d*[1-9])|\.)0*($|[Z+-])", r"\1\2"
            )
        try:
            return array.cast(pa.string())
        except pa.ArrowException:
            raise DataError(f'{self._where}: column "{name}" is {array.type}, which is not text') from None

    def native(self, name: str, feature: Feature) -> pa.Array:
        array = self._array(name)
        kind = {"string": pa.string(), "bytes": pa.large_binary()}.get(feature.dtype, feature.dtype)
        if not feature.shape:
            return array.cast(kind)
        items, lengths = columns.unlist(array)
        if items.null_count and not feature.dtype.startswith("float"):
            row = np.searchsorted(np.cumsum(lengths), numbers.mask(items.is_null()).argmax(), "right")
            raise DataError(f'{self.place(int(row))}: the list in "{name}" has a null: fill it, or --drop it')
        items = _decoded(items).cast(kind, safe=False)
        items = items.fill_null(np.nan) if items.null_count else items
        return pa.ListArray.from_arrays(columns.offsets_of(lengths), items, mask=array.is_null())

    def numbers(self, names: list[str], known: np.ndarray) -> Numbers:
        return Numbers.beside([self._numbers(name, known[i : i + 1]) for i, name in enumerate(names)])

    def _numbers(self, name: str, known: np.ndarray) -> Numbers:
        array = self._array(name)
        if not _is_list(array.type) and _dtype(array.type) != "bytes":
            return _read(array, known)
        none = np.full((self.total, 1), np.nan)
        if not _is_list(array.type) or _dtype(array.type.value_type) != "float32":
            return Numbers(none, known | numbers.GAP, [FloatRange()])
        items = _read(array.flatten(), known)
        return Numbers(none, items.seen | numbers.POINT | numbers.GAP, items.ranges)


def _read(array: pa.Array, known: np.ndarray) -> Numbers:
    if pa.types.is_decimal(array.type) or _dtype(array.type) == "string":
        found = numbers.parse(array.cast(pa.string()).fill_null(""), known)
        if _dtype(array.type) == "string":  # text stays text, unless --types says otherwise
            found.seen[0] |= numbers.TEXT
        return found
    values = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)[:, None]
    seen, ranges = numbers.survey(values, known)
    if not pa.types.is_integer(array.type):
        seen |= numbers.POINT * pa.types.is_floating(array.type)
        seen |= numbers.HUGE * (np.abs(values) >= 2.0**63).any()
        return Numbers(values, seen, ranges)
    integers = array.fill_null(0).to_numpy()[:, None]
    fits = integers <= np.iinfo(np.int64).max
    seen |= numbers.NUMBER | numbers.HUGE * (not fits.all())
    return Numbers(values, seen, ranges, None, np.where(fits, integers, 0).astype(np.int64))
