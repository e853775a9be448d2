"""`evenshard inspect`, `verify` and `index`."""

import argparse
import dataclasses
import itertools
import json
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from evenshard import storage
from evenshard.common import option_spec
from evenshard.common.formatting import counted, in_bytes, some
from evenshard.errors import DataError, UsageError
from evenshard.format import example_parse, record_files, record_scan
from evenshard.format.example_parse_proto import NotExamples
from evenshard.format.manifest import MANIFEST, to_json
from evenshard.format.record_schema import Feature, Pixels
from evenshard.pipeline import overview
from evenshard.pipeline.progress import printable
from evenshard.readers import keys as keymaps
from evenshard.storage import files

_SHOWN_VALUES, _SHOWN_LETTERS, _SHOWN_KEYS, _INFERRED_FROM = 8, 200, 40, 200


def verify(arguments: argparse.Namespace) -> None:
    from evenshard.format.verify import verify

    shards = verify(_path(arguments.path)).shards()
    records, size = sum(shard.records for shard in shards), sum(shard.bytes for shard in shards)
    print(
        f"sound: {counted(records, 'record')} in {counted(len(shards), 'shard')}, {in_bytes(size)}",
        file=sys.stderr,
    )


def index(arguments: argparse.Namespace) -> None:
    from evenshard.readers.tar import open_tar

    tar = open_tar(arguments.path)
    if tar.index == "memory":
        raise DataError("neither the tar's folder nor the cache can be written: set XDG_CACHE_HOME")
    print(printable(f"{counted(len(tar), 'member')}, indexed in {tar.index}"), file=sys.stderr)


@dataclasses.dataclass(frozen=True)
class _Seen:
    text: str
    facts: dict[str, Any]
    features: tuple[Feature, ...]
    payloads: list[bytes]
    image: Pixels | None = None


def inspect(arguments: argparse.Namespace) -> None:
    paths = list(map(_path, arguments.path))
    is_dataset = len(paths) == 1 and storage.stat(storage.join(paths[0], MANIFEST))
    seen = (
        _dataset(paths[0], arguments.split, arguments.records)
        if is_dataset
        else _foreign(paths, arguments.records)
    )
    rows = [{"payload": payload} for payload in seen.payloads]
    if seen.features and rows:
        rows = example_parse.parse(pa.array(seen.payloads, pa.large_binary()), seen.features).to_pylist()
    raw = {feature.name: feature.dtype for feature in seen.features if feature.storage == "raw"}
    records = [
        {
            key: _shown(
                np.frombuffer(value, raw[key]).tolist() if key in raw and value else value, arguments.json
            )
            for key, value in row.items()
        }
        for row in rows
    ]
    if arguments.json:
        _print_json(to_json(seen.facts | {"sample": records}).decode())
    else:
        _print(seen.text)
        for number, record in enumerate(records):
            lines = [f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in record.items()]
            _print("\n".join([f"record {number}", *lines]))
    if arguments.save:
        saved = _save(rows, seen.image, arguments.save)
        print(printable(f"{counted(saved, 'image')} saved in {arguments.save}"), file=sys.stderr)


def _print(text: str) -> None:
    """What the terminal's encoding lacks is shown as escapes."""
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def _print_json(text: str) -> None:
    if (sys.stdout.encoding or "utf-8").lower() != "utf-8":
        text = re.sub(r"[^\x00-\x7f]+", lambda match: json.dumps(match[0])[1:-1], text)
    sys.stdout.write(text)


def _path(text: str) -> str:
    try:
        return option_spec.path(text)
    except ValueError as error:
        raise UsageError(str(error)) from None


def _dataset(folder: str, split: str | None, count: int) -> _Seen:
    manifest, statistics, text = overview.summarize(folder)
    split = option_spec.split_name(split) if split else next(iter(manifest.splits))
    if split not in manifest.splits:
        raise UsageError(f"--split: {folder} has no {split}, only {', '.join(manifest.splits)}")
    paths = [storage.join(folder, manifest.root, shard.file) for shard in manifest.splits[split].shards]
    found = (
        record
        for path in paths
        for file, _ in record_files.find(option_spec.Input(path))
        for record in _payloads(file)
    )
    keys = keymaps.of_manifest(manifest, manifest.splits[split]).keys
    text += f"\n  the readers' keys: {some(keys, _SHOWN_KEYS)}"
    facts = dataclasses.asdict(manifest) | {"statistics": statistics, "keys": keys}
    return _Seen(text, facts, manifest.features, list(itertools.islice(found, count)), manifest.image)


def _foreign(paths: list[str], count: int) -> _Seen:
    counts, payloads = {}, list[bytes]()
    for file in [
        file for path in paths for file, is_data in record_files.find(option_spec.Input(path)) if is_data
    ]:
        with tempfile.TemporaryDirectory() as work:
            plain = files.inflated(file, work) if record_files.is_compressed(file) else file
            counts[file.path] = {"records": len(record_scan.scan(plain)) - 1, "bytes": file.size}
            if (lacking := max(count, _INFERRED_FROM) - len(payloads)) > 0:
                payloads += itertools.islice(_payloads(plain), lacking)
    if not counts:
        raise DataError(f"{paths[0]} holds neither a dataset nor TFRecord files")
    each = [found["records"] for found in counts.values()]
    size = in_bytes(sum(found["bytes"] for found in counts.values()))
    text = f"{counted(sum(each), 'record')} in {counted(len(each), 'file')}"
    text += f" of {min(each):,} to {max(each):,} each, {size}\n  "
    try:
        features = example_parse.infer_features(payloads)
        text += overview.content(features, None)
    except NotExamples as error:
        features, text = (), text + str(error)
    facts = {
        "records": sum(each),
        "files": {files.text_name(path): n for path, n in counts.items()},
        "features": features,
    }
    return _Seen(text, facts, features, payloads[:count])


def _payloads(file: files.File) -> Iterator[bytes]:
    """From the start, reading no further than is asked."""
    at = 0
    for number in itertools.count():
        if at >= file.size:
            return
        size = min(int.from_bytes(file.read(at, 8), "little") + record_scan.FRAMING, file.size - at + 1)
        data = np.frombuffer(file.read(at, size), np.uint8)
        yield record_scan.payloads(data, np.array([0, size]), record_scan.numbered(file.name, number))[
            0
        ].as_py()
        at += size


def _shown(value: Any, whole: bool) -> Any:
    if isinstance(value, bytes):
        return f"<{counted(len(value), 'byte')}>"
    if isinstance(value, list):
        more = [f"… {len(value):,} in all"] if len(value) > _SHOWN_VALUES and not whole else []
        return [_shown(item, whole) for item in (value[:_SHOWN_VALUES] if more else value)] + more
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    if isinstance(value, float) and float(np.float32(min(abs(value), 1e38))) == abs(value):
        return float(str(np.float32(value)))  # 39.1, not 39.099998474121094
    return (
        value[:_SHOWN_LETTERS] + "…"
        if isinstance(value, str) and len(value) > _SHOWN_LETTERS and not whole
        else value
    )


def _save(rows: list[dict[str, Any]], image: Pixels | None, folder: str) -> int:
    from evenshard.imaging import formats, png, preview

    saved = 0
    for number, row in enumerate(rows):
        if image:
            pictures = [("png", png.encode(picture)) for picture in preview.pictures(row, image)]
        else:
            values = [v for value in row.values() for v in (value if isinstance(value, list) else [value])]
            found = [value for value in values if isinstance(value, bytes) and formats.is_image(value[:16])]
            pictures = [(formats.read_header(data, 2**40).format, data) for data in found]
        # A record's name is the data's, and must not choose where a file goes.
        name = re.sub(r"[^\w-]+", "_", os.path.splitext(str(row.get("image/filename") or ""))[0])[-60:]
        name = name.encode(sys.getfilesystemencoding(), "ignore").decode(sys.getfilesystemencoding())
        for part, (suffix, data) in enumerate(pictures):
            stem = "-".join(filter(None, [f"{number:04d}", name, f"extra{part}" if part else ""]))
            storage.write(storage.join(_path(folder), f"{stem}.{suffix}"), data)
            saved += 1
    return saved
