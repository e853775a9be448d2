"""Where the stored images of a batch wait until they are written: in their own files, or in the row data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.format.rope import FileRange, Rope
from evenshard.storage import files

Part = bytes | int  # new bytes, or the number of the sample's file that passes through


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
        refs[f"{key}/path"] = pc.if_else(stays, entries["path"], pa.scalar(b"", pa.large_binary()))
        refs[f"{key}/offset"], refs[f"{key}/hash"] = entries["offset"], sources.hashes[file]
        refs[f"{key}/size"] = np.where(stays, entries["size"].to_numpy(), 0)
        refs["bytes"] += refs[f"{key}/size"]
        if not stays.all():
            carried = [
                b"" if stay else datas[file] if isinstance(part, int) else part
                for datas, part, stay in zip(sources.datas, column, stays.tolist(), strict=True)
            ]
            lengths = np.fromiter(map(len, carried), np.int64)
            row_data[key] = columns.binary(b"".join(carried), columns.offsets_of(lengths))
            refs["bytes"] += lengths
    return refs, row_data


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
