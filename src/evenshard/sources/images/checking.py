"""Inspects one batch of images: one read and at most one decode serve the check, the hash and the statistics."""

import dataclasses
import os
from collections import Counter
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard import storage
from evenshard.common import columns
from evenshard.common.hashing import hash_bytes, hash_texts, mix
from evenshard.common.notes import Notes, Reject
from evenshard.errors import BadRecord
from evenshard.format.record_schema import Feature, Pixels
from evenshard.imaging import formats
from evenshard.imaging.header import Header
from evenshard.sources.images.convert import Converted, Converter, FileFault, kind_of
from evenshard.sources.images.options import Images
from evenshard.stats import image_stats
from evenshard.storage import files


@dataclasses.dataclass(frozen=True)
class ImageSettings:
    """What listing settled for all batches alike."""

    tinted: tuple[bool, ...]  # for each file of a sample: whether it is one signal, even if saved as RGB
    features: tuple[Feature, ...] = ()  # of boxes, or further columns of --labels
    target: str | None = None  # the column to predict, where it is no class
    labelled: bool = False
    several_classes: bool = False
    integer_labels: bool = False
    sample_share: float = 1.0  # of images that give pixels to the histograms
    fetch_once: bool = False  # whether remote files wait on this machine's disk until they are written


def entries_of(samples: pa.Table, file: int) -> pa.Table:
    """Each file of a sample has the columns of `files.ENTRIES`, as `0/name`, `0/path` and so on."""
    return samples.select([f"{file}/{key}" for key in files.ENTRIES.names]).rename_columns(
        files.ENTRIES.names
    )


class Checker:
    def __init__(self, samples: pa.Table, settings: ImageSettings, options: Images) -> None:
        self.samples, self.settings, self.options, self.notes = samples, settings, options, Notes()
        self.entries = [entries_of(samples, file) for file in range(len(settings.tinted))]
        self.datas: list[Any] = list(zip(*map(files.read_entries, self.entries), strict=True))
        self.headers: dict[int, tuple[Header, ...]] = {}
        for row, datas in enumerate(self.datas):
            found: list[Header] = []
            for data in datas:
                try:
                    if isinstance(data, OSError):
                        raise self._unreadable(row, len(found), data)
                    found.append(formats.read_header(data, options.max_pixels))
                except BadRecord as error:
                    self._reject(row, len(found), str(error))
                    break
            else:
                self.headers[row] = tuple(found)

    def _unreadable(self, row: int, file: int, error: OSError) -> Exception:
        entry = self.entries[file].slice(row, 1).to_pylist()[0]
        remote = storage.is_remote(os.fsdecode(entry["path"])) and entry["packing"] == files.PLAIN
        # A store that does not answer is no fault of the image.
        if remote and not isinstance(error, FileNotFoundError | PermissionError):
            return error
        return BadRecord(f"cannot be read: {error.strerror or error}")

    def _reject(self, row: int, file: int, reason: str) -> None:
        if len(self.entries) > 1:
            reason = f"{self.entries[file]['name'][row]}: {reason}"
        self.notes.rejects.append(
            Reject(self.samples["name"][row].as_py(), reason, self.samples["split"][row].as_py())
        )

    def kinds(self) -> list[Counter[tuple[int, str]]]:
        """For each file of a sample: how many have each number of channels and depth."""
        return [
            Counter(kind_of(headers[file], tinted) for headers in self.headers.values())
            for file, tinted in enumerate(self.settings.tinted)
        ]

    def check(self, pixels: Pixels) -> tuple[pa.Table, pa.Table | None]:
        """The refs and row data of the samples that pass."""
        cv2.setNumThreads(1)  # on a cluster too: the last digits of OpenCV's sums depend on its threads
        converter = Converter(self.options, pixels, self.settings.tinted)
        sampled = (mix(hash_texts(self.samples["name"]), -2) / 2.0**64 < self.settings.sample_share).tolist()
        kept: dict[int, Converted] = {}
        moments: list[float] = []
        samples: list[bytes | None] = []
        for row, headers in self.headers.items():
            try:
                kept[row] = record = converter.convert(self.datas[row], headers)
            except FileFault as fault:
                self._reject(row, fault.file, str(fault))
                continue
            for repair in record.repairs:
                self.notes.repairs[repair] += 1
            if record.images:
                nodata = [converter.nodata_of(file, header) for file, header in enumerate(headers)]
                for of_each_file in zip(*map(image_stats.moments, record.images, nodata), strict=True):
                    for values in of_each_file:
                        moments += values
                samples.append(image_stats.pixel_sample(record.images, nodata) if sampled[row] else None)
                record.images.clear()
        if not kept:
            return self.samples.select(["name", "split"]).slice(0, 0), None
        refs, row_data = self._tables(kept)
        if samples:
            refs["moments"] = pa.FixedSizeListArray.from_arrays(np.array(moments, float), 3 * pixels.channels)
            refs["sample"] = pa.array(samples, pa.large_binary())
        return pa.table(refs), row_data

    def _tables(self, kept: dict[int, Converted]) -> tuple[dict[str, Any], pa.Table | None]:
        rows = np.fromiter(kept, np.int64)
        taken = self.samples.take(rows)
        refs: dict[str, Any] = {key: taken[key] for key in taken.column_names if not key[0].isdigit()}
        height, width, channels, kinds, parts, _, _ = zip(*kept.values(), strict=True)
        refs |= {"height": np.array(height), "width": np.array(width), "channels": np.array(channels)}
        refs |= {"format": pa.array(kinds, pa.string()), "bytes": np.zeros(len(rows), np.int64)}
        hashes = [hash_bytes(self.datas[row][file] for row in kept) for file in range(len(self.entries))]
        refs["hash"] = hashes[0] if len(hashes) == 1 else hash_bytes(map(bytes, np.stack(hashes, axis=1)))
        row_data = {}
        for number, column in enumerate(zip(*parts, strict=True)):
            file = next((part for part in column if isinstance(part, int)), 0)
            entries = entries_of(taken, file)
            stays = np.array([isinstance(part, int) for part in column]) & _fetchable(
                entries, self.settings.fetch_once
            )
            refs[f"part{number}/path"] = pc.if_else(stays, entries["path"], pa.scalar(b"", pa.large_binary()))
            refs[f"part{number}/offset"], refs[f"part{number}/hash"] = entries["offset"], hashes[file]
            refs[f"part{number}/size"] = size = np.where(stays, entries["size"].to_numpy(), 0)
            refs["bytes"] += size
            if not stays.all():
                carried = [
                    b"" if stay else self.datas[row][file] if isinstance(part, int) else part
                    for row, part, stay in zip(kept, column, stays.tolist(), strict=True)
                ]
                lengths = np.fromiter(map(len, carried), np.int64)
                row_data[f"part{number}"] = columns.binary(b"".join(carried), columns.offsets_of(lengths))
                refs["bytes"] += lengths
        if self.options.boxes:
            self._fit_boxes(refs, taken, [self.headers[row][0] for row in kept])
        return refs, pa.table(row_data) if row_data else None

    def _fit_boxes(self, refs: dict[str, Any], taken: pa.Table, headers: list[Header]) -> None:
        from evenshard.sources.annotations.records import fit_boxes

        height, width, orientation = np.array([(h.height, h.width, h.orientation) for h in headers]).T
        fitted = fit_boxes(
            taken,
            taken["name"].to_pylist(),
            height,
            width,
            orientation,
            refs["height"],
            refs["width"],
            self.notes,
        )
        for key in [key for key in refs if key.startswith("box_")]:
            del refs[key]
        refs.update(zip(fitted.column_names, fitted.columns, strict=True))


def _fetchable(entries: pa.Table, fetch_once: bool) -> np.ndarray:
    """Not if it must be inflated again, nor if it would cost a request for each member of a remote archive."""
    remote = pc.match_substring_regex(entries["path"], "^(gs|s3)://").to_numpy()
    carried = remote & (fetch_once | (entries["offset"].to_numpy() > 0))
    return (entries["packing"].to_numpy() == files.PLAIN) & ~carried
