"""Other tools' TFRecords, as a Source."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard import storage
from evenshard.common import columns
from evenshard.common.formatting import some
from evenshard.common.hashing import hash_values
from evenshard.common.notes import Notes
from evenshard.common.split_names import TRAIN, split_guesses, splits_of_files
from evenshard.errors import DataError
from evenshard.format import example_parse, record_files, record_scan, tfrecord
from evenshard.format.record_schema import LABEL_KEY, NAME_KEY, Feature, RecordSchema
from evenshard.format.rope import FETCHED_SINGLY, FileRange, Rope
from evenshard.sources.model import Batch, Listing, Task
from evenshard.sources.options import Build
from evenshard.sources.tables import encoding
from evenshard.sources.tfrecords import datasets
from evenshard.sources.tfrecords.options import Records
from evenshard.stats.column_stats import describe_columns, measure_columns
from evenshard.storage import files

_LABELS = ("image/class/label", "label")  # what other tools call it
_NAMES = (NAME_KEY, "image/filename")
_IMAGES = ("image/encoded", "image", "image_raw")
_PAYLOAD, _PRESENT = "\0payload", "\0present/"  # columns of row data that no key could be mistaken for
_MOST_BYTES, _MOST_ROWS, _SAMPLE = 16 << 20, 65_536, 64
_LARGE_PAYLOAD = 1024  # bytes; smaller unparsed records may be equal by chance
Features = tuple[Feature, ...] | None  # None: not Examples, or not of one schema


@dataclasses.dataclass(frozen=True)
class _Piece:
    """One file."""

    file: files.File
    split: str | None
    labels: datasets.Labels | None


@dataclasses.dataclass(frozen=True)
class _Run:
    """Records that follow each other in a file."""

    first: int
    offset: int
    sizes: bytes  # a packed table of their framed sizes

    def offsets(self) -> np.ndarray:
        return columns.offsets_of(columns.unpack(self.sizes)["size"].to_numpy())


@dataclasses.dataclass(frozen=True)
class _Scan:
    piece: _Piece
    runs: list[_Run]
    features: Features  # of its first records


@dataclasses.dataclass(frozen=True)
class ObservedFeatures:
    features: Features
    label: str | None = None  # where manifests name it


@dataclasses.dataclass(frozen=True)
class RecordSource:
    options: Records
    build: Build
    kind = "records"
    Observed = ObservedFeatures

    def find(self, work: str) -> Iterator[_Piece | Notes]:
        notes = Notes()
        by_path: dict[str, tuple[files.File, str | None]] = {}
        for given in self.options.input:
            for file, is_data in record_files.find(given):
                if is_data:
                    by_path[file.path] = file, given.split
                else:
                    notes.skipped["files beside the records"] += 1
        names = [file.name for file, _ in by_path.values()]
        if len(set(names)) < len(names):
            above = len(os.path.commonprefix(list(by_path)).rpartition("/")[0]) + 1
            names = [files.text_name(path[above:]) for path in by_path]
        origins = datasets.origins(list(by_path))
        splits = self._splits(names, [split for _, split in by_path.values()], origins, notes)
        labels = datasets.merge_classes(
            origins, self.options.label, bool(self.build.classes or self.build.label_map)
        )
        for (file, _), name, split, own in zip(by_path.values(), names, splits, labels, strict=True):
            yield _Piece(dataclasses.replace(file, name=name), split, own)
        yield notes

    def _splits(
        self, names: list[str], given: list[str | None], origins: list[datasets.Origin | None], notes: Notes
    ) -> list[str | None]:
        if self.build.resplit:
            return given
        if all(origins):
            known = [origin.split for origin in origins if origin]
            # One split by itself sets nothing apart, so --split may divide it.
            if len(set(known)) == 1 and (self.build.split or known[0] == TRAIN):
                return given
            return [told or split for told, split in zip(given, known, strict=True)]
        splits = splits_of_files(names, given, alone=not self.build.split, strict=not self.build.resplit)
        notes.guesses += split_guesses(names, given, splits)
        return splits

    def scan(self, piece: _Piece | Notes, work: str) -> _Scan | Notes:
        if isinstance(piece, Notes):
            return piece
        file = files.inflated(piece.file, work) if record_files.is_compressed(piece.file) else piece.file
        offsets = record_scan.scan(file)
        sizes = np.diff(offsets)
        ranges = columns.batches(sizes, _MOST_BYTES, _MOST_ROWS)
        runs = [
            _Run(start, int(offsets[start]), columns.pack(pa.table({"size": sizes[start:stop]})).to_pybytes())
            for start, stop in ranges
        ]
        first = offsets[: min(_SAMPLE, ranges[0][1]) + 1] if ranges else offsets
        data = np.frombuffer(file.read(0, int(first[-1])), np.uint8)
        sample = record_scan.payloads(data, first, record_scan.numbered(file.name))
        return _Scan(dataclasses.replace(piece, file=file), runs, _infer(sample))

    def arrange(self, scans: list[_Scan | Notes], work: str) -> Iterator[Task | Listing]:
        scanned = [scan for scan in scans if isinstance(scan, _Scan)]
        if not any(scan.runs for scan in scanned):
            raise DataError(f"no records in {', '.join(given.path for given in self.options.input)}")
        features = _union(scan.features for scan in scanned)
        for scan in scanned:
            for run in scan.runs:
                yield Task((scan.piece, run, features), int(run.offsets()[-1]))
        (notes,) = (scan for scan in scans if isinstance(scan, Notes))
        what = "tf.train.Example" if features else "no tf.train.Example of one schema, so kept unparsed"
        labels = scanned[0].piece.labels
        numbers = {name: number for number, name in labels.names.items()} if labels else None
        yield Listing(notes, numbers, understood=(f"{len(scanned):,} files of {what}",))

    def inspect(self, task: Task, schema: RecordSchema | None) -> Batch:
        piece, run, features = task.spec
        file, labels, offsets, notes = piece.file, piece.labels, run.offsets(), Notes()
        place = record_scan.numbered(file.name, run.first)
        payloads = record_scan.payloads(
            np.frombuffer(file.read(run.offset, int(offsets[-1])), np.uint8), offsets, place
        )
        if is_rewritten := bool(labels and labels.changes):
            payloads = datasets.renumbered(payloads, labels)
            notes.repairs["from a dataset whose classes were renumbered"] += len(payloads)
        features, parsed = _parse(payloads, schema, features, place)
        observed = ObservedFeatures(features, labels and labels.key)
        schema = schema or self._record_schema(observed)
        if schema.label and schema.label not in (LABEL_KEY, self.options.label, observed.label):
            notes.guesses.append(f'labels from the feature "{schema.label}" (--label names another)')

        rows = pa.array(np.arange(run.first, run.first + len(payloads))).cast(pa.string())
        names = pc.binary_join_element_wise(re.sub(r"\.gz$", "", file.name), rows, ":").cast(
            pa.large_string()
        )
        refs = {
            "name": names,
            "split": pa.repeat(pa.scalar(piece.split, pa.string()), len(names)),
            "hash": hash_values(payloads),
        }
        row_data = {}
        if is_rewritten or storage.is_remote(file.path) or offsets[-1] < FETCHED_SINGLY * len(names):
            row_data[_PAYLOAD] = payloads
        else:
            starts, sizes = (
                file.offset + run.offset + offsets[:-1] + tfrecord.HEAD,
                np.diff(offsets) - tfrecord.FRAMING,
            )
            refs["stored"] = FileRange.within(file.path, starts, sizes, refs["hash"]).column()
        if parsed is None:
            refs["content"] = refs["hash"] * (np.diff(offsets) >= _LARGE_PAYLOAD)
        else:
            refs |= _names(parsed, schema, names) | _classes(parsed, schema, labels)
            refs |= _contents(parsed, schema, refs["hash"])
            row_data |= _measured_columns(parsed, schema)
        refs |= self._groups(parsed, schema, refs["name"])
        return Batch(pa.table(refs), pa.table(row_data) if row_data else None, schema, observed, notes)

    def _groups(self, parsed: pa.Table | None, schema: RecordSchema, names: pa.Array) -> dict[str, Any]:
        by = self.build.group_by
        if pattern := self.build.group_pattern:
            groups = pa.array([pattern.value(name) for name in names.to_pylist()], pa.string())
            for name in names.filter(groups.is_null())[:1]:
                raise DataError(f"--group-by: the name {name} does not fit '{by}'")
            return {"group": groups}
        feature = next((feature for feature in schema.features if feature.name == by), None)
        if parsed is None or feature is None:
            return {}
        if feature.dtype == "bytes" or feature.shape:
            raise DataError(f'--group-by: "{by}" is not one number or text in each record')
        return {"group": parsed[by].cast(pa.string())}

    def _record_schema(self, observed: ObservedFeatures) -> RecordSchema:
        keys = [feature.name for feature in observed.features or ()]
        told = self.options.label or observed.label
        label = next((key for key in ([told] if told else [LABEL_KEY, *_LABELS]) if key in keys), None)
        return RecordSchema(observed.features or (), label, label, integer_labels=True)

    def merge_schemas(self, observed: list[ObservedFeatures]) -> RecordSchema:
        whole = ObservedFeatures(_union(batch.features for batch in observed), observed[0].label)
        schema = self._record_schema(whole)
        keys = [feature.name for feature in schema.features]
        if not (self.options.label or whole.label or LABEL_KEY in keys) and set(_LABELS) <= set(keys):
            raise DataError(f"the records have both {' and '.join(_LABELS)}: name the class with --label")
        for flag, key in (
            ("--label", self.options.label),
            ("--group-by", self.build.group_column),
        ):
            if key and key not in keys:
                have = (
                    f"their keys are {some(keys, 20)}"
                    if keys
                    else "they are no tf.train.Example of one schema"
                )
                raise DataError(f'{flag}: no record has "{key}": {have}')
        if self.build.label_map and any(
            f.name == schema.label and f.dtype != "string" for f in schema.features
        ):
            raise DataError(
                f'--label-map cannot change the numbers in "{schema.label}": payloads stay untouched'
            )
        return schema

    def encode(self, refs: pa.Table, row_data: pa.Table | None, schema: RecordSchema) -> Rope:
        if row_data is not None and _PAYLOAD in row_data.column_names:
            return Rope.of(row_data[_PAYLOAD])
        return Rope.of(FileRange.of(refs["stored"]))

    def measure(
        self, refs: pa.Table, row_data: pa.Table | None, schema: RecordSchema, sampled: Any
    ) -> dict[str, Any]:
        if row_data is None or not schema.features:
            return {}
        flags = {
            key.removeprefix(_PRESENT): row_data[key]
            for key in row_data.column_names
            if key.startswith(_PRESENT)
        }
        lacking = {key: len(row_data) - pc.sum(present).as_py() for key, present in flags.items()}
        return {"columns": measure_columns(row_data, schema.features, sampled), "lacking": lacking}

    def describe(
        self, measured: dict[str, Any], schema: RecordSchema
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        if not measured:
            return {}, {}
        described, missing = describe_columns(measured["columns"], schema.features)
        return {"columns": described}, {
            "missing": missing + [key for key, n in measured["lacking"].items() if n]
        }


def _parse(
    payloads: pa.Array, schema: RecordSchema | None, expected: Features, place: record_scan.Place
) -> tuple[Features, pa.Table | None]:
    """As `schema` says, or else as is `expected`, widened by what these records need."""
    if schema:
        features = schema.features or None
        return features, example_parse.parse(payloads, features, place, whole=True) if features else None
    if expected:
        with contextlib.suppress(DataError):
            return expected, example_parse.parse(payloads, expected, place, whole=True)
    features = None if expected is None else _union([expected, _infer(payloads)])
    return features, example_parse.parse(payloads, features, place) if features else None


def _first_of(keys: Iterable[str], schema: RecordSchema, dtype: str) -> str | None:
    """The first of these keys that holds one value of this type."""
    fitting = {feature.name for feature in schema.features if (feature.dtype, feature.shape) == (dtype, ())}
    return next((key for key in keys if key in fitting), None)


def _names(parsed: pa.Table, schema: RecordSchema, numbered: pa.Array) -> dict[str, Any]:
    key = _first_of(_NAMES, schema, "string")
    return {"name": pc.coalesce(parsed[key], numbered)} if key else {}


def _classes(parsed: pa.Table, schema: RecordSchema, labels: datasets.Labels | None) -> dict[str, Any]:
    feature = next((feature for feature in schema.features if feature.name == schema.label), None)
    if feature is None or feature.dtype not in ("int64", "string"):
        return {}
    column = columns.whole(parsed[feature.name])
    if feature.shape:
        values, lengths = columns.unlist(column)
    else:
        values, lengths = column.drop_null(), column.is_valid().to_numpy(False)
    texts = values.cast(pa.string())
    if labels:
        named = pa.array(labels.names.values(), pa.string()).take(
            pc.index_in(values, pa.array(labels.names.keys()))
        )
        texts = pc.coalesce(named, texts)
    return {"classes": columns.lists(texts, lengths)}


def _contents(parsed: pa.Table, schema: RecordSchema, hashes: np.ndarray) -> dict[str, Any]:
    """Records are copies where their image is the same, or, with no image, all their large values."""
    content, absent = np.zeros(len(parsed), np.uint64), np.ones(len(parsed), bool)
    if key := _first_of(_IMAGES, schema, "bytes"):
        absent = pc.equal(pc.binary_length(parsed[key]), 0).fill_null(True).to_numpy()
        content = np.where(absent, content, hash_values(parsed[key].fill_null(b"")))
        hashes = np.where(absent, hashes, content)
    if absent.any():
        about = (schema.label, *_NAMES)  # these tell of a record, and are not its content
        features = [f for f in schema.features if (f.shape or f.storage == "bytes") and f.name not in about]
        values = {feature.name: columns.whole(parsed[feature.name]) for feature in features}
        each = {name: encoding.value_hashes(column) for name, column in values.items()}
        content = np.where(absent, encoding.content_hashes(values, each, features, len(parsed)), content)
    return {"hash": hashes, "content": content}


def _measured_columns(parsed: pa.Table, schema: RecordSchema) -> dict[str, Any]:
    """Of binary values, only whether they are there."""
    binary = [feature.name for feature in schema.features if feature.dtype == "bytes"]
    plain = {feature.name: parsed[feature.name] for feature in schema.features if feature.dtype != "bytes"}
    return plain | {_PRESENT + key: parsed[key].is_valid() for key in binary}


def _infer(payloads: pa.Array) -> Features:
    try:
        return example_parse.infer_features(payloads)
    except DataError:
        return None


def _union(every: Iterable[Features]) -> Features:
    """The narrowest features that hold them all."""
    found: dict[str, Feature] = {}
    for features in every:
        if features is None:
            return None
        for new in features:
            old = found.setdefault(new.name, new)
            if old.storage != new.storage:
                return None
            dtype = old.dtype if old.dtype == new.dtype else "bytes"
            found[new.name] = Feature(
                new.name, dtype, new.storage, old.shape if old.shape == new.shape else (None,)
            )
    return tuple(found[key] for key in sorted(found))


def open_source(options: Records, build: Build, work: str) -> RecordSource:
    return RecordSource(options, build)
