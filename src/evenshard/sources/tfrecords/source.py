"""Other tools' TFRecords, as a Source."""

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
from evenshard.common.split_names import splits_of_files
from evenshard.errors import DataError
from evenshard.format import example_parse, record_files, record_scan, tfrecord
from evenshard.format.record_schema import LABEL_KEY, NAME_KEY, Feature, RecordSchema
from evenshard.format.rope import FETCHED_SINGLY, FileRange, Rope
from evenshard.sources.model import Batch, Listing, Task
from evenshard.sources.options import Build
from evenshard.sources.tfrecords.options import Records
from evenshard.stats.column_stats import describe_columns, measure_columns
from evenshard.storage import files

_LABELS = (LABEL_KEY, "image/class/label", "label")
_IMAGES = ("image/encoded", "image", "image_raw")
_PAYLOAD, _PRESENT = "\0payload", "\0present/"  # columns of row data that no key could be mistaken for
_MOST_BYTES, _MOST_ROWS, _SAMPLE = 16 << 20, 65_536, 64
Features = tuple[Feature, ...] | None  # None: not Examples, or not of one schema


@dataclasses.dataclass(frozen=True)
class _Scan:
    file: files.File
    split: str | None
    runs: list[
        tuple[int, bytes, int]
    ]  # each one's first record, the packed sizes of its records, and its offset
    features: Features


@dataclasses.dataclass(frozen=True)
class ObservedFeatures:
    features: Features


@dataclasses.dataclass(frozen=True)
class RecordSource:
    options: Records
    build: Build
    kind = "records"
    Observed = ObservedFeatures
    keeps_duplicates_together = False  # rows may be equal by chance; copies of an image are made a group

    def find(self, work: str) -> Iterator[tuple[files.File, str | None] | Notes]:
        found: dict[str, tuple[files.File, str | None]] = {}
        notes = Notes()
        for given in self.options.input:
            for file, is_data in record_files.find(given):
                if is_data:
                    found[file.path] = file, given.split
                else:
                    notes.skipped["files beside the records"] += 1
        names = [file.name for file, _ in found.values()]
        if len(set(names)) < len(names):
            above = len(os.path.commonprefix(list(found)).rpartition("/")[0]) + 1
            names = [files.text_name(path[above:]) for path in found]
        splits = splits_of_files(names, [split for _, split in found.values()], alone=not self.build.split)
        for (file, _), name, split in zip(found.values(), names, splits, strict=True):
            yield dataclasses.replace(file, name=name), split
        yield notes

    def scan(self, piece: tuple[files.File, str | None] | Notes, work: str) -> _Scan | Notes:
        if isinstance(piece, Notes):
            return piece
        file = files.inflated(piece[0], work) if record_files.is_compressed(piece[0]) else piece[0]
        offsets = record_scan.scan(file)
        ranges = columns.batches(np.diff(offsets), _MOST_BYTES, _MOST_ROWS)
        runs = [
            (
                start,
                columns.pack(pa.table({"size": np.diff(offsets[start : stop + 1])})).to_pybytes(),
                int(offsets[start]),
            )
            for start, stop in ranges
        ]
        first = offsets[: min(_SAMPLE, ranges[0][1]) + 1] if ranges else offsets
        data = np.frombuffer(file.read(0, int(first[-1])), np.uint8)
        return _Scan(
            file, piece[1], runs, _infer(record_scan.payloads(data, first, record_scan.numbered(file.name)))
        )

    def arrange(self, scans: list[_Scan | Notes], work: str) -> Iterator[Task | Listing]:
        found = [scan for scan in scans if isinstance(scan, _Scan)]
        if not any(scan.runs for scan in found):
            raise DataError(f"no records in {', '.join(given.path for given in self.options.input)}")
        features = _union(scan.features for scan in found)
        for scan in found:
            for first, sizes, offset in scan.runs:
                cost = int(columns.unpack(sizes)["size"].to_numpy().sum())
                yield Task((scan.file, scan.split, first, sizes, offset, features), cost)
        (notes,) = (scan for scan in scans if isinstance(scan, Notes))
        what = "tf.train.Example" if features else "no tf.train.Example of one schema, so kept unparsed"
        yield Listing(notes, understood=(f"{len(found):,} files of {what}",))

    def inspect(self, task: Task, schema: RecordSchema | None) -> Batch:
        file, split, first, sizes, start, features = task.spec
        offsets = columns.offsets_of(columns.unpack(sizes)["size"].to_numpy())
        data, place = (
            np.frombuffer(file.read(start, int(offsets[-1])), np.uint8),
            record_scan.numbered(file.name, first),
        )
        payloads = record_scan.payloads(data, offsets, place)
        if schema:
            features = schema.features
        try:
            parsed = example_parse.parse(payloads, features, place, whole=True) if features else None
        except DataError:
            if schema:
                raise
            features = _union([features, _infer(payloads)])
            parsed = example_parse.parse(payloads, features, place) if features else None
        observed = ObservedFeatures(features)
        schema = schema or self._record_schema(features)

        rows = pa.array(np.arange(first, first + len(payloads))).cast(pa.string())
        names = pc.binary_join_element_wise(re.sub(r"\.gz$", "", file.name), rows, ":").cast(
            pa.large_string()
        )
        refs = {
            "name": names,
            "split": pa.repeat(pa.scalar(split, pa.string()), len(names)),
            "hash": hash_values(payloads),
        }
        row_data = {}
        if storage.is_remote(file.path) or offsets[-1] < FETCHED_SINGLY * len(names):
            row_data[_PAYLOAD] = payloads
        else:
            starts, sizes = (
                file.offset + start + offsets[:-1] + tfrecord.HEAD,
                np.diff(offsets) - tfrecord.FRAMING,
            )
            refs["stored"] = FileRange.within(file.path, starts, sizes, refs["hash"]).column()
        if parsed is not None:
            refs |= self._from_features(parsed, schema, names, refs["hash"])
            for feature in schema.features:
                column = parsed[feature.name]
                row_data |= (
                    {_PRESENT + feature.name: column.is_valid()}
                    if feature.dtype == "bytes"
                    else {feature.name: column}
                )
        return Batch(pa.table(refs), pa.table(row_data) if row_data else None, schema, observed, Notes())

    def _from_features(
        self, parsed: pa.Table, schema: RecordSchema, names: pa.Array, hashes: np.ndarray
    ) -> dict[str, Any]:
        refs: dict[str, Any] = {}
        kinds = {feature.name: (feature.dtype, feature.shape) for feature in schema.features}
        if key := next(
            (key for key in (NAME_KEY, "image/filename") if kinds.get(key) == ("string", ())), None
        ):
            refs["name"] = pc.coalesce(parsed[key], names)
        if schema.label and kinds[schema.label][0] in ("int64", "string"):
            column = columns.whole(parsed[schema.label])
            if kinds[schema.label][1]:
                refs["classes"] = column.cast(pa.list_(pa.string()))
            else:
                refs["classes"] = columns.lists(
                    column.drop_null().cast(pa.string()), column.is_valid().to_numpy(False)
                )
        if key := next((key for key in _IMAGES if kinds.get(key) == ("bytes", ())), None):
            absent, image = parsed[key].is_null().to_numpy(), hash_values(parsed[key].fill_null(b""))
            refs["hash"] = np.where(absent, hashes, image)
            refs["group"] = pa.array(image, mask=absent).cast(pa.string())
        by = self.build.group_by
        if pattern := self.build.group_pattern:
            refs["group"] = pa.array(
                [pattern.value(n) for n in refs.get("name", names).to_pylist()], pa.string()
            )
            for name in refs.get("name", names).filter(refs["group"].is_null())[:1]:
                raise DataError(f"--group-by: the name {name} does not fit '{by}'")
        elif by and by in kinds:
            if kinds[by][0] == "bytes" or kinds[by][1]:
                raise DataError(f'--group-by: "{by}" is not one number or text in each record')
            refs["group"] = parsed[by].cast(pa.string())
        return refs

    def _record_schema(self, features: Features) -> RecordSchema:
        keys = [feature.name for feature in features or ()]
        label = next(
            (key for key in ([self.options.label] if self.options.label else _LABELS) if key in keys), None
        )
        return RecordSchema(features or (), label, label, integer_labels=True)

    def merge_schemas(self, observed: list[ObservedFeatures]) -> RecordSchema:
        schema = self._record_schema(_union(batch.features for batch in observed))
        keys = [feature.name for feature in schema.features]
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
