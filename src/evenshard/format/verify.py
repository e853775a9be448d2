"""Checks a dataset against its manifest."""

import os
import posixpath
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import xxhash

from evenshard import storage
from evenshard.common import columns, option_spec
from evenshard.common.machine import cores
from evenshard.errors import DataError
from evenshard.format import index, record_scan, tfrecord
from evenshard.format.manifest import Manifest, Shard, read_manifest
from evenshard.storage import files

_WINDOW = 4 << 20
_SHOWN = 20


def verify(path: str | os.PathLike[str]) -> Manifest:
    """Every checksum, count and index. Raises DataError, naming each shard at fault and its first bad record."""
    top = option_spec.path(path)
    manifest = read_manifest(top)
    folder = storage.join(top, manifest.root)
    with ThreadPoolExecutor(cores()) as threads:
        faults = list(filter(None, threads.map(lambda shard: _fault(folder, shard), manifest.shards())))
    for name, split in manifest.splits.items():
        if split.records != (held := sum(shard.records for shard in split.shards)):
            faults.append(f"the manifest gives {name} {split.records:,} records, and its shards {held:,}")
    faults += [
        f"{name} is missing" for name in manifest.files if not storage.stat(storage.join(folder, name))
    ]
    known, splits = set(manifest.every_file()), "|".join(map(re.escape, manifest.splits))
    for pattern in ("*", "index/*"):
        for info in storage.expand(storage.join(folder, pattern)):
            name = posixpath.relpath(info.path, folder)
            if name not in known and re.search(rf"\.tfrecord|\.idx$|^({splits})-", name):
                faults.append(
                    f"{name} is not in the manifest, yet a reader's glob would take it: move it away"
                )
    if faults:
        more = [f"and {len(faults) - _SHOWN:,} more"] if len(faults) > _SHOWN else []
        raise DataError("\n  ".join([f"{top} is not as its manifest says:", *faults[:_SHOWN], *more]))
    return manifest


def _fault(folder: str, shard: Shard) -> str | None:
    try:
        _check(folder, shard)
    except FileNotFoundError as error:
        return f"{posixpath.relpath(error.filename, folder) if error.filename else error} is missing"
    except DataError as error:
        return str(error)
    return None


def _check(folder: str, shard: Shard) -> None:
    info = storage.stat(storage.join(folder, shard.file))
    if info is None:
        raise DataError(f"{shard.file} is missing")
    file, lines = files.loose(shard.file, info), storage.read(storage.join(folder, shard.index))
    try:
        # Where all is well, the index saves a pass over the shard.
        offsets = index.parse(lines)
        if offsets[-1] != file.size:
            raise DataError
        checksum = _check_records(file, offsets)
    except ValueError:
        offsets = record_scan.scan(file)
        checksum = _check_records(file, offsets)
    count = len(offsets) - 1
    if count != shard.records:
        what = (
            f"is cut short before record {count}"
            if count < shard.records
            else f"has a record {shard.records} too many"
        )
        raise DataError(f"{shard.file} {what}: it holds {count:,}, and the manifest says {shard.records:,}")
    if (file.size, checksum) != (shard.bytes, shard.xxh3_64):
        raise DataError(f"{shard.file} holds sound records, but not those that the manifest's checksum is of")
    expected = tfrecord.index_text(np.diff(offsets)).tobytes()
    if lines != expected:
        record = expected.count(b"\n", 0, len(os.path.commonprefix([lines, expected])))
        raise DataError(f"{shard.index} is wrong at record {record} of {shard.file}")
    if xxhash.xxh3_64_hexdigest(storage.read(storage.join(folder, shard.names))) != shard.names_xxh3_64:
        raise DataError(f"{shard.names} is damaged: its checksum does not match")


def _check_records(file: files.File, offsets: np.ndarray) -> str:
    checksum = xxhash.xxh3_64()
    with storage.reader(file.path) as read_at:
        for start, stop in columns.batches(np.diff(offsets), _WINDOW, len(offsets)):
            data = read_at(int(offsets[stop] - offsets[start]), int(offsets[start]))
            ends = offsets[start : stop + 1] - offsets[start]
            record_scan.check(np.frombuffer(data, np.uint8), ends, record_scan.numbered(file.name, start))
            checksum.update(data)
    return checksum.hexdigest()
