"""`evenshard.open_tfrecords`: the files of any tool, with the methods of a dataset."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import option_spec
from evenshard.common.formatting import some
from evenshard.errors import DataError, UsageError
from evenshard.format import example_parse, record_files, record_scan
from evenshard.format.example_parse_proto import NotExamples
from evenshard.format.manifest import MANIFEST
from evenshard.format.record_schema import LABEL_KEY, NAME_KEY, Bands, Feature, Pixels
from evenshard.readers import keys as keymaps
from evenshard.readers.dataset import Dataset
from evenshard.readers.fields import Fixed, dtype_of
from evenshard.readers.images import Image
from evenshard.readers.records import Records
from evenshard.readers.rows import Rows
from evenshard.storage import files

_SAMPLE_RECORDS, _SAMPLE_BYTES = 10_000, 32 << 20
_RGB = Pixels(3, "uint8", (Bands(3, "uint8"),))


def open_tfrecords(
    paths: Any,
    features: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    label: str | None = None,
    sample: bool = True,
    parse: bool = True,
    hold: bool | None = False,
) -> Dataset:
    """Files, folders or globs of TFRecords, plain or gzipped. Features are inferred from a sample.

    features: what cannot be inferred, by key: `(dtype, shape)`, a dtype, "string", "bytes", "image" for a
        JPEG or PNG to decode as RGB, or None to leave the key out.
    name, label: the features that hold the record's name and class number, where they have no usual key.
    sample: False infers from every record, for files with keys, gaps or lengths too rare for a sample.
    parse: False gives each record whole, as `payload`, for files that do not hold tf.train.Example.
    hold: whether to keep the records in memory once read; None for "if they fit".
    """
    records = _Files(paths)
    if not parse:
        return Dataset(Rows(records, hold), keymaps.of_columns((), (), None, None))
    positions = _sample(records) if sample else np.arange(len(records))
    parts, declared = records.in_parts(positions), dict(features or {})
    payloads = (payload for part in parts for payload in records.fetch(part).payloads.tolist())
    try:
        found = {f.name: f for f in example_parse.infer_features(payloads, records.place(positions))}
    except NotExamples as error:
        raise DataError(f"{error}; pass parse=False to get each record's bytes") from None
    for key in [*declared, *filter(None, (name, label))]:
        if key not in found:
            raise UsageError(f'no sampled record has "{key}": their keys are {some(found, 30)}')
    for key, declaration in declared.items():
        if declaration is None:
            del found[key]
        else:
            found[key] = _declared(found[key], declaration)
    gaps: set[str] = set()
    for fetched in map(records.fetch, parts):
        values = example_parse.parse_ranges(fetched.payloads, list(found.values()), fetched.place)
        gaps.update(key for key in found if not values[key].present.all())

    texts = [key for key, f in found.items() if (f.dtype, f.shape) == ("string", ()) and key not in gaps]
    if name and name not in texts:
        raise UsageError(f'name="{name}" is not one text in every record: leave it out')
    name = name or next((key for key in (NAME_KEY, "image/filename", "name") if key in texts), None)
    label = label or next((key for key in (LABEL_KEY, "image/class/label", "label") if key in found), None)
    keymap = keymaps.of_columns(found.values(), gaps, name, label)
    keymap.label_column = label
    keymap.class_numbers = None if label and dtype_of(found[label]).kind in "iu" else ()
    keymap.fields = [
        Image(f.key, _RGB, None, (f,)) if isinstance(f, Fixed) and declared.get(f.key) == "image" else f
        for f in keymap.fields
    ]
    return Dataset(Rows(records, hold), keymap)


def _declared(inferred: Feature, declaration: Any) -> Feature:
    key, pair = inferred.name, isinstance(declaration, tuple | list) and len(declaration) == 2
    dtype, shape = declaration if pair else (declaration, None)
    try:
        if shape is not None:
            shape = tuple(
                None if n in (None, -1) else range(n).stop for n in np.array(shape, object, ndmin=1)
            )
            if None in shape[1:] or any(n is not None and n < 1 for n in shape):
                raise ValueError("sides are positive, and only the first may be None")
        if dtype in ("string", "bytes", "image", str, bytes):
            if inferred.storage != "bytes" or (dtype == "image" and (shape or inferred.shape)):
                raise ValueError(f"the records have {inferred.storage} values of shape {inferred.shape}")
            text = "string" if dtype in ("string", str) else "bytes"
            return Feature(key, text, "bytes", inferred.shape if shape is None else shape)
        dtype = np.dtype(dtype)
        if dtype.kind not in ("fc" if inferred.storage == "float" else "biufc") or not dtype.isnative:
            raise ValueError(f"the records have {inferred.storage} values")
    except (TypeError, ValueError) as error:
        raise UsageError(
            f'features["{key}"] cannot be {declaration!r} ({error}): give, say, ("float32", (224, 224, 3))'
        ) from None
    if inferred.storage == "bytes":
        return Feature(key, dtype.name, "raw", (None,) if shape is None else shape)
    return Feature(key, dtype.name, inferred.storage, inferred.shape if shape is None else shape)


def _sample(records: Records) -> np.ndarray:
    """Spread evenly, with the smallest and largest records: those show what is optional and what varies."""
    sizes = np.diff(records.offsets)
    count = int(np.clip(_SAMPLE_BYTES // sizes.mean(), 8, _SAMPLE_RECORDS))
    spread, by_size = np.linspace(0, len(sizes) - 1, count).astype(np.int64), sizes.argsort(kind="stable")
    return np.unique(np.concatenate([spread, by_size[: count // 4], by_size[-(count // 8) :]]))


class _Files(Records):
    remedy = "open the files with sample=False, or leave the key out with features="

    def __init__(self, paths: Any) -> None:
        try:
            inputs = option_spec.inputs(paths)
        except (TypeError, ValueError) as error:
            raise UsageError(f"cannot open {paths!r}: {error}") from None
        self._work: str | None = None
        found = {file.path: file for each in inputs for file in _find(each)}
        plain = [self._plain(file) for file in found.values()]
        self._sizes_found = [np.diff(record_scan.scan(file)) for file in plain]
        names = [file.name for file in plain]
        titles = names if len(set(names)) == len(names) else list(map(files.text_name, found))
        super().__init__([file.path for file in plain], titles, list(map(len, self._sizes_found)))
        if not len(self):
            raise DataError(f"no records in {', '.join(each.path for each in inputs)}")

    def _plain(self, file: files.File) -> files.File:
        """A compressed file has no random access, so its content waits in a temporary folder."""
        if not record_files.is_compressed(file):
            return file
        if self._work is None:
            self._work = tempfile.mkdtemp(prefix="evenshard-")
            weakref.finalize(self, _delete, self._work, os.getpid())
        return files.inflated(file, self._work)

    def _sizes(self) -> list[np.ndarray]:
        return self._sizes_found

    def _names(self) -> list[pa.Array]:
        numbers = (pa.array(np.arange(count)).cast(pa.string()) for count in np.diff(self.firsts))
        return [
            pc.binary_join_element_wise(title, each, ":").cast(pa.large_string())
            for title, each in zip(self.titles, numbers, strict=True)
        ]


def _find(given: option_spec.Input) -> Iterable[files.File]:
    for file, is_data in record_files.find(given):
        if file.name == MANIFEST and b'"xxh3_64"' in file.read(0, 1 << 16):
            raise UsageError(f"{given.path} is a dataset, with splits: use evenshard.open")
        if is_data:
            yield file


def _delete(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # not a forked worker
        shutil.rmtree(folder, ignore_errors=True)
