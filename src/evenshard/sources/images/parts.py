"""Where the stored images of a batch wait until they are written: in their own files, the row data or a work file."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard import storage
from evenshard.common import columns
from evenshard.common.hashing import digest, hash_bytes
from evenshard.format.rope import FileRange, Rope
from evenshard.storage import files

_MOST_HELD = 48 << 20  # bytes of converted images, which may be a thousand times their files


class Saved(NamedTuple):
    """Converted bytes that wait in the work folder."""

    path: bytes
    offset: int
    size: int
    hash: int


Part = bytes | int | Saved  # an int is the number of the sample's file that passes through


class Overflow:
    """Bounds the memory of a batch, however large its images turn out, by saving what was converted."""

    def __init__(self, work: str | None) -> None:
        self._work, self._size = work, 0
        self._held: list[tuple[list[Any], int]] = []

    def add(self, parts: list[Any]) -> None:
        """One record's. Its bytes may be replaced by `Saved`, now or later."""
        for number, part in enumerate(parts):
            if isinstance(part, bytes):
                self._held.append((parts, number))
                self._size += len(part)
        if self._work and self._size > _MOST_HELD:
            self._save(self._work)

    def _save(self, work: str) -> None:
        datas = [parts[number] for parts, number in self._held]
        hashes, offset = hash_bytes(datas), 0
        path = storage.join(work, "batches", digest(hashes.tobytes()) + ".parts")
        storage.write(path, *datas)
        for (parts, number), data, checksum in zip(self._held, datas, hashes.tolist(), strict=True):
            parts[number] = Saved(os.fsencode(path), offset, len(data), checksum)
            offset += len(data)
        self._held, self._size = [], 0


class SampleFiles(NamedTuple):
    entries: tuple[pa.Table, ...]  # by file
    datas: list[tuple[bytes, ...]]  # by record, then by file
    hashes: list[np.ndarray]  # by file


def part_columns(
    parts: Sequence[Sequence[Part]], sources: SampleFiles, fetch_once: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """From each record's parts: the columns `bytes` and `partN/...` of the refs, and `partN` of the row data."""
    refs: dict[str, Any] = {"bytes": np.zeros(len(parts), np.int64)}
    row_data = {}
    for number, column in enumerate(zip(*parts, strict=True)):
        key, file = f"part{number}", next((part for part in column if isinstance(part, int)), 0)
        entries = sources.entries[file]
        stays = np.array([isinstance(part, int) for part in column]) & _fetchable(entries, fetch_once)
        ranges = {
            "path": pc.if_else(stays, entries["path"], pa.scalar(b"", pa.large_binary())),
            "offset": entries["offset"],
            "size": pa.array(np.where(stays, entries["size"].to_numpy(), 0)),
            "hash": pa.array(sources.hashes[file]),
        }
        if not stays.all():
            ranges = _with_saved(ranges, column)
            carried = [
                b"" if stay or isinstance(part, Saved) else datas[file] if isinstance(part, int) else part
                for datas, part, stay in zip(sources.datas, column, stays.tolist(), strict=True)
            ]
            lengths = np.fromiter(map(len, carried), np.int64)
            row_data[key] = columns.binary(b"".join(carried), columns.offsets_of(lengths))
            refs["bytes"] += lengths
        refs |= {f"{key}/{field}": values for field, values in ranges.items()}
        refs["bytes"] += ranges["size"].to_numpy()
    return refs, row_data


def _with_saved(ranges: dict[str, columns.Column], parts: Sequence[Part]) -> dict[str, columns.Column]:
    saved = [part if isinstance(part, Saved) else None for part in parts]
    if not any(saved):
        return ranges
    return {
        field: pc.coalesce(pa.array([each and getattr(each, field) for each in saved], column.type), column)
        for field, column in ranges.items()
    }


def _fetchable(entries: pa.Table, fetch_once: bool) -> np.ndarray:
    """Not if it must be inflated again, nor if it would cost a request for each member of a remote archive."""
    remote = pc.match_substring_regex(entries["path"], "^(gs|s3)://").to_numpy()
    carried = remote & (fetch_once | (entries["offset"].to_numpy() > 0))
    return (entries["packing"].to_numpy() == files.PLAIN) & ~carried


def part_bytes(refs: pa.Table, row_data: pa.Table | None, number: int) -> Rope:
    """Each record's bytes are either carried or still in their file; the other is empty."""
    key, ropes = f"part{number}", []
    offset, size, hashes = (refs[f"{key}/{field}"].to_numpy() for field in ("offset", "size", "hash"))
    if size.any():
        ropes.append(Rope.of(FileRange(columns.whole(refs[f"{key}/path"]), offset, size, hashes)))
    if row_data is not None and key in row_data.column_names:
        ropes.append(Rope.of(row_data[key]))
    return Rope.concat(ropes)
