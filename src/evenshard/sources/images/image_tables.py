"""Parquet and Arrow files with a column of images, as Hugging Face's `datasets` writes them.

Like a compressed tar, each is unpacked once into the work folder, where its images can be read singly.
"""

import contextlib
import dataclasses
import json
import os
import posixpath
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evenshard import storage
from evenshard.common import columns
from evenshard.errors import DataError
from evenshard.imaging import formats
from evenshard.sources.annotations.column_values import is_list, plain
from evenshard.sources.annotations.label_tables import flattened
from evenshard.sources.images.samples import CLASS_NAMES, COLUMN, EMBEDDED, MASK_FILE, Samples
from evenshard.storage import files
from evenshard.storage.files import File

_PARQUET, _ARROW_FILE = b"PAR1", b"ARROW1"
_PIECE_BYTES = 64 << 20  # of row groups that one worker unpacks
_BATCH_BYTES = 4 << 20
_MAIN = ("image", "img", "jpg", "png", "pixel_values")
_MASK = re.compile(r"(?i)(.*[ _-])?(mask|annotation|label|seg|segmentation)s?([ _-]?(map|image))?")


@dataclasses.dataclass(frozen=True)
class TableRows:
    """Some of the rows of one file."""

    file: File
    image_columns: tuple[str, ...]  # the records' own first
    class_names: dict[str, tuple[str, ...]]  # by column
    groups: range | None = None  # of Parquet; an Arrow file is one piece
    first: int = 0


def pieces_of(file: File) -> list[TableRows]:
    """None if it has no column of images."""
    with _opened(file) as reader:
        is_parquet = isinstance(reader, pq.ParquetFile)
        schema = reader.schema_arrow if is_parquet else reader.schema
        declared = _declared_features(schema)
        images = _image_columns(reader, schema, declared, file.name)
        whole = TableRows(file, tuple(sorted(images, key=_rank)), _class_names(declared, schema))
        if not images or not is_parquet:
            return [whole] * bool(images)
        groups = [reader.metadata.row_group(n) for n in range(reader.num_row_groups)]
    rows, sizes = np.array([(g.num_rows, g.total_byte_size) for g in groups], np.int64).reshape(-1, 2).T
    return [
        dataclasses.replace(whole, groups=range(start, stop), first=int(rows[:start].sum()))
        for start, stop in columns.batches(sizes, _PIECE_BYTES, len(sizes))
    ]


def _rank(column: str) -> tuple[bool, bool]:
    return column.lower() not in _MAIN, bool(_MASK.fullmatch(column))


@contextlib.contextmanager
def _opened(file: File) -> Iterator[Any]:
    try:
        with file.open() as handle:
            magic = handle.read(len(_ARROW_FILE))
            handle.seek(0)
            if magic.startswith(_PARQUET):
                yield pq.ParquetFile(handle, buffer_size=1 << 20, pre_buffer=False)
            else:
                yield (pa.ipc.open_file if magic == _ARROW_FILE else pa.ipc.open_stream)(handle)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise DataError(f"{file.name} is cut short or damaged ({str(error)[:200]}): copy it again") from None


def _batches(reader: Any, groups: range | None, names: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    if isinstance(reader, pq.ParquetFile):
        for number in range(reader.num_row_groups) if groups is None else groups:
            group = reader.metadata.row_group(number)
            # A dictionary makes equal images look small.
            rows = min(256, 1 + group.num_rows * _BATCH_BYTES // (group.total_byte_size + 1))
            yield from reader.iter_batches(rows, [number], names, use_threads=False)
    elif isinstance(reader, pa.ipc.RecordBatchFileReader):
        yield from map(reader.get_batch, range(reader.num_record_batches))
    else:
        yield from reader


def _declared_features(schema: pa.Schema) -> dict[str, Any]:
    try:
        return dict(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return {}


def _item(feature: Any) -> dict[str, Any]:
    """The declaration of a column's values, or of the items of its lists."""
    inner = feature[0] if isinstance(feature, list) and feature else feature
    inner = inner.get("feature", inner) if isinstance(inner, dict) else {}
    return inner if isinstance(inner, dict) else {}


def _class_names(declared: dict[str, Any], schema: pa.Schema) -> dict[str, tuple[str, ...]]:
    named = {key: _item(feature) for key, feature in declared.items() if key in schema.names}
    lists = {key: item.get("names") for key, item in named.items() if item.get("_type") == "ClassLabel"}
    return {key: _distinct(list(map(str, names))) for key, names in lists.items() if isinstance(names, list)}


def _distinct(names: list[str]) -> tuple[str, ...]:
    """ImageNet has two classes called crane."""
    first = {name: number for number, name in reversed(list(enumerate(names)))}
    return tuple(name if first[name] == number else f"{name} ({number})" for number, name in enumerate(names))


def _image_columns(reader: Any, schema: pa.Schema, declared: dict[str, Any], where: str) -> list[str]:
    """Those that the metadata calls images; with no such, those whose first bytes are an image's."""
    images = [name for name in schema.names if _item(declared.get(name)).get("_type") == "Image"]
    for name in (name for name in images if not _holds_bytes(schema.field(name).type)):
        raise DataError(
            f'{where}: the column "{name}" holds lists of images: give each image a row, or a column'
        )
    candidates = [field.name for field in schema if _holds_bytes(field.type)]
    if images or not candidates:
        return images
    batch = next(filter(len, _batches(reader, None, candidates)), None)
    starts = {
        name: _bytes_and_paths(batch[name])[0].drop_null()[:16].to_pylist() for name in candidates if batch
    }
    return [name for name, datas in starts.items() if any(map(formats.is_image, datas))]


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _bytes_and_paths(column: pa.Array) -> tuple[pa.Array, pa.Array]:
    fields = {"bytes": column}
    if pa.types.is_struct(column.type):
        fields = dict(zip(column.type.names, column.flatten(), strict=True))
    paths = plain(fields.get("path", pa.nulls(len(column))))
    return plain(fields["bytes"]).cast(pa.large_binary()), paths.cast(pa.large_string())


def unpack(piece: TableRows, work: str) -> Samples:
    """Their `path` is the file's name and the row's number, and their `id` the path that the row gives."""
    file = piece.file
    target = storage.join(work, "inflated", f"{file.fingerprint()}-{piece.first}")
    places: dict[str, list[pa.Table]] = {name: [] for name in piece.image_columns}
    others = []
    with _opened(file) as reader, storage.create(target) as sink:
        writer = _Writer(sink)
        for batch in _batches(reader, piece.groups):
            for name in piece.image_columns:
                places[name].append(writer.add(*_bytes_and_paths(batch[name])))
            # A copy, as the columns of an Arrow batch share one buffer with its images.
            rest = pa.Table.from_batches([batch.drop_columns(list(piece.image_columns))])
            others.append(columns.unpack(columns.pack(rest, compress=False)))
    pa.default_memory_pool().release_unused()  # or the reader's pages would stay beside the next step's memory
    if not others:
        return Samples.of(pa.array([], pa.large_string()), files.ENTRIES.empty_table())
    tables = {name: pa.concat_tables(parts) for name, parts in places.items()}
    return _samples(piece, target, tables, flattened(pa.concat_tables(others)))


class _Writer:
    def __init__(self, sink: IO[bytes]) -> None:
        self._sink, self._at = sink, 0

    def add(self, datas: pa.Array, paths: pa.Array) -> pa.Table:
        """Where each was written. Its size is null where the row has no bytes."""
        data, offsets = columns.unbinary(datas)
        self._sink.write(data.data)
        self._at += len(data)
        sizes = pa.array(np.diff(offsets), mask=datas.is_null().to_numpy(zero_copy_only=False))
        own = pa.array(paths.to_pylist(), paths.type)  # again a copy
        return pa.table({"offset": offsets[:-1] + self._at - len(data), "size": sizes, "given": own})


def _samples(piece: TableRows, target: str, places: dict[str, pa.Table], others: pa.Table) -> Samples:
    main, *further = piece.image_columns
    stem = piece.file.name.rpartition(".")[0] or piece.file.name
    rows = range(piece.first, piece.first + len(places[main]))
    names = pa.array([f"{stem}/{row}" for row in rows], pa.large_string())
    entries = {column: _entries(piece.file, target, names, table) for column, table in places.items()}
    given, absent = places[main]["given"], entries[main]["size"].is_null()
    no_file = pc.binary_join_element_wise(
        "its row has no bytes, and names no file here: ", given.cast(pa.string()), ""
    )
    fault = pc.if_else(absent, no_file.fill_null("its row has no image"), None)
    masks = [column for column in further if _MASK.fullmatch(column)]
    companions = {MASK_FILE if [c] == masks else COLUMN + c: entries[c] for c in further}
    values = {EMBEDDED + name: plain(others[name]) for name in others.column_names}
    for name, classes in piece.class_names.items():
        values[CLASS_NAMES + name] = _named(
            plain(others[name]), classes, f'{piece.file.name}: the column "{name}"'
        )
    samples = Samples.of(names, entries[main])
    return samples.replace(id=given, fault=fault, values=values, companions=companions)


def _entries(file: File, target: str, names: pa.Array, places: pa.Table) -> pa.Table:
    """ENTRIES. `to_parquet` saves an image that came from a file as its path, which `datasets` opens as here."""
    unpacked = files.entries_of([("", storage.Info(target, 0, 0))]).take(np.zeros(len(names), np.int64))
    own = dict(zip(unpacked.column_names, unpacked.columns, strict=True))
    entries = own | {
        "offset": places["offset"],
        "size": places["size"],
        "changed": pa.repeat(file.changed, len(names)),
    }
    linked = pc.and_(places["size"].is_null(), places["given"].is_valid()).to_numpy()
    if linked.any() and not storage.is_remote(file.path):
        infos = [_linked_file(file, path) for path in places["given"].filter(linked).to_pylist()]
        linked[linked] = [info is not None for info in infos]
        loose = files.entries_of([("", info) for info in infos if info])
        entries = {
            key: pc.replace_with_mask(columns.whole(column), pa.array(linked), columns.whole(loose[key]))
            for key, column in entries.items()
        }
    return pa.table(entries | {"name": names}, schema=files.ENTRIES)


def _linked_file(table: File, path: str) -> storage.Info | None:
    """Only a local file: the rows of a table do not choose which hosts a build talks to."""
    local = os.path.abspath(posixpath.join(posixpath.dirname(table.path), path))
    return storage.stat(local) if "\0" not in path and os.path.isfile(local) else None


def _named(numbers: pa.Array, classes: tuple[str, ...], where: str) -> pa.Array:
    """As lists of names. -1 is no label."""
    several = is_list(numbers.type)
    values, lengths = columns.unlist(numbers) if several else (numbers, np.ones(len(numbers), np.int64))
    if not pa.types.is_integer(values.type) or (pc.max(values).as_py() or 0) >= len(classes):
        raise DataError(
            f"{where} holds {pc.max(values)}, and its metadata names {len(classes):,} classes from 0"
        )
    known = pc.greater_equal(values, 0).fill_null(False).to_numpy(zero_copy_only=False)
    starts = columns.offsets_of(known)[columns.offsets_of(lengths)]
    unlabelled = numbers.is_null() if several else pa.array(~known)
    names = pa.array(classes, pa.string()).take(values.filter(known))
    return pa.ListArray.from_arrays(pa.array(starts, pa.int32()), names, mask=unlabelled)
