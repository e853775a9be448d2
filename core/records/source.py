"""Other tools' TFRecords, as a Source."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.core import columns, example_parse, files, record_files, record_scan, storage, tfrecord
from evenshard.core.errors import DataError
from evenshard.core.hashing import hash_values
from evenshard.core.layout import LABEL_KEY, NAME_KEY, Feature, Layout
from evenshard.core.model import Batch, Listing, Notes, Task
from evenshard.core.options import Build
from evenshard.core.patterns import NamePattern
from evenshard.core.records.options import Records
from evenshard.core.rope import FETCHED_SINGLY, Rope, Stored
from evenshard.core.split_names import splits_of_files
from evenshard.core.tables.statistics import describe_columns, measure_columns
from evenshard.core.words import some

_LABELS = (LABEL_KEY, "image/class/label", "label")
_IMAGES = ("image/encoded", "image", "image_raw")
_PAYLOAD, _PRESENT = "\0payload", "\0present/"  # columns of cargo that no key could be mistaken for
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
class RecordSource:
    options: Records
    build: Build
    kind = "records"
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

    def inspect(self, task: Task, layout: Layout | None) -> Batch:
        file, split, first, sizes, start, features = task.payload
        offsets = columns.offsets_of(columns.unpack(sizes)["size"].to_numpy())
        data, place = (
            np.frombuffer(file.read(start, int(offsets[-1])), np.uint8),
            record_scan.numbered(file.name, first),
        )
        payloads = record_scan.payloads(data, offsets, place)
        if layout:
            features = layout.features
        try:
            parsed = example_parse.parse(payloads, features, place, whole=True) if features else None
        except DataError:
            if layout:
                raise
            features = _union([features, _infer(payloads)])
            parsed = example_parse.parse(payloads, features, place) if features else None
        votes = {msgspec.json.encode(features).decode(): 1}
        layout = layout or self._layout(features)

        rows = pa.array(np.arange(first, first + len(payloads))).cast(pa.string())
        names = pc.binary_join_element_wise(re.sub(r"\.gz$", "", file.name), rows, ":").cast(
            pa.large_string()
        )
        refs = {
            "name": names,
            "split": pa.repeat(pa.scalar(split, pa.string()), len(names)),
            "hash": hash_values(payloads),
        }
        cargo = {}
        if storage.is_remote(file.path) or offsets[-1] < FETCHED_SINGLY * len(names):
            cargo[_PAYLOAD] = payloads
        else:
            starts, sizes = (
                file.offset + start + offsets[:-1] + tfrecord.HEAD,
                np.diff(offsets) - tfrecord.FRAMING,
            )
            refs["stored"] = Stored.within(file.path, starts, sizes, refs["hash"]).column()
        if parsed is not None:
            refs |= self._from_features(parsed, layout, names, refs["hash"])
            for feature in layout.features:
                column = parsed[feature.name]
                cargo |= (
                    {_PRESENT + feature.name: column.is_valid()}
                    if feature.dtype == "bytes"
                    else {feature.name: column}
                )
        return Batch(pa.table(refs), pa.table(cargo) if cargo else None, layout, votes, Notes())

    def _from_features(
        self, parsed: pa.Table, layout: Layout, names: pa.Array, hashes: np.ndarray
    ) -> dict[str, Any]:
        refs: dict[str, Any] = {}
        kinds = {feature.name: (feature.dtype, feature.shape) for feature in layout.features}
        if key := next(
            (key for key in (NAME_KEY, "image/filename") if kinds.get(key) == ("string", ())), None
        ):
            refs["name"] = pc.coalesce(parsed[key], names)
        if layout.label and kinds[layout.label][0] in ("int64", "string"):
            column = columns.whole(parsed[layout.label])
            if kinds[layout.label][1]:
                refs["classes"] = column.cast(pa.list_(pa.string()))
            else:
                refs["classes"] = columns.lists(
                    column.drop_null().cast(pa.string()), column.is_valid().to_numpy(False)
                )
        if key := next((key for key in _IMAGES if kinds.get(key) == ("bytes", ())), None):
            absent, image = parsed[key].is_null().to_numpy(), hash_values(parsed[key].fill_null(b""))
            refs["hash"] = np.where(absent, hashes, image)
            refs["group"] = pa.array(image, mask=absent).cast(pa.string())
        if (by := self.build.group_by) and "{" in by:
            pattern = NamePattern(by, "group")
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

    def _layout(self, features: Features) -> Layout:
        keys = [feature.name for feature in features or ()]
        label = next(
            (key for key in ([self.options.label] if self.options.label else _LABELS) if key in keys), None
        )
        return Layout(features or (), label, label, integer_labels=True)

    def agree(self, votes: dict[str, int]) -> Layout:
        layout = self._layout(_union(msgspec.json.decode(key, type=Features) for key in votes))
        keys, by = [feature.name for feature in layout.features], self.build.group_by
        for flag, key in (
            ("--label", self.options.label),
            ("--group-by", by if by and "{" not in by else None),
        ):
            if key and key not in keys:
                have = (
                    f"their keys are {some(keys, 20)}"
                    if keys
                    else "they are no tf.train.Example of one schema"
                )
                raise DataError(f'{flag}: no record has "{key}": {have}')
        if self.build.label_map and any(
            f.name == layout.label and f.dtype != "string" for f in layout.features
        ):
            raise DataError(
                f'--label-map cannot change the numbers in "{layout.label}": payloads stay untouched'
            )
        return layout

    def encode(self, refs: pa.Table, cargo: pa.Table | None, layout: Layout) -> Rope:
        if cargo is not None and _PAYLOAD in cargo.column_names:
            return Rope.of(cargo[_PAYLOAD])
        return Rope.of(Stored.of(refs["stored"]))

    def measure(self, refs: pa.Table, cargo: pa.Table | None, layout: Layout, sampled: Any) -> dict[str, Any]:
        if cargo is None or not layout.features:
            return {}
        flags = {
            key.removeprefix(_PRESENT): cargo[key] for key in cargo.column_names if key.startswith(_PRESENT)
        }
        lacking = {key: len(cargo) - pc.sum(present).as_py() for key, present in flags.items()}
        return {"columns": measure_columns(cargo, layout.features, sampled), "lacking": lacking}

    def describe(self, measured: dict[str, Any], layout: Layout) -> tuple[dict[str, Any], dict[str, Any]]:
        if not measured:
            return {}, {}
        described, missing = describe_columns(measured["columns"], layout.features)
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
