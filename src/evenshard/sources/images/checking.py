"""Inspects one batch of images: one read and at most one decode serve the check, the hash and the statistics."""

import functools
from collections import Counter
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from evenshard.common.hashing import hash_bytes
from evenshard.common.notes import Notes, Reject
from evenshard.errors import BadRecord, DataError
from evenshard.format.record_schema import RecordSchema
from evenshard.imaging import formats
from evenshard.imaging.header import Header
from evenshard.sources.annotations.base import ImageBatch
from evenshard.sources.annotations.kinds import ANNOTATIONS
from evenshard.sources.images.bands import Kind
from evenshard.sources.images.convert import Converted, Converter, FileFault, kind_of
from evenshard.sources.images.known import KnownImages, kept_for_updates
from evenshard.sources.images.options import Images
from evenshard.sources.images.parts import Overflow, SampleFiles, part_columns
from evenshard.sources.images.samples import ImageSettings, Samples
from evenshard.stats import image_stats
from evenshard.storage import files


class Checker:
    """Making one reads the files and their headers. `samples`, `datas` and `headers` keep those that pass."""

    def __init__(self, samples: Samples, settings: ImageSettings, options: Images) -> None:
        self.samples, self.settings, self.options, self.notes = samples, settings, options, Notes()
        self.datas: list[tuple[bytes, ...]] = []
        self.headers: list[tuple[Header, ...]] = []
        readable = np.ones(len(samples), bool)
        datas: Any
        for row, datas in enumerate(zip(*map(files.read_entries, samples.files), strict=True)):
            try:
                self.headers.append(tuple(self._header(file, data) for file, data in enumerate(datas)))
                self.datas.append(datas)
            except FileFault as fault:
                self._reject(row, str(fault), fault.file)
                readable[row] = False
        self.samples = samples.filter(readable)
        batch = ImageBatch(self.samples, [each[0] for each in self.headers], options, settings, self.notes)
        self.readings = [annotation.read(batch) for annotation in ANNOTATIONS] if self.headers else []

    @functools.cached_property
    def hashes(self) -> list[np.ndarray]:
        """Of each file of the samples, and last of all their files together."""
        each = [hash_bytes(of_file) for of_file in zip(*self.datas, strict=True)]
        return [*each, each[0] if len(each) == 1 else hash_bytes(map(bytes, np.stack(each, axis=1)))]

    def _header(self, file: int, data: bytes | OSError) -> Header:
        if isinstance(data, OSError):  # the file's own fault: the machine's is raised
            raise FileFault(file, f"cannot be read: {data.strerror or data}")
        try:
            header = formats.read_header(data, self.options.max_pixels, self.options.pages)
        except BadRecord as error:
            raise FileFault(file, str(error)) from None
        if header.palette and file and self.options.channels:
            raise DataError(
                f"--channels: a file that fits '{self.options.channels[file]}' has a palette, as masks do. Give "
                "masks as --masks, which keeps their class indices, or save the channel as a grey image"
            )
        return header

    def _reject(self, row: int, reason: str, file: int | None = None) -> None:
        samples = self.samples
        if file is not None and len(samples.files) > 1:
            reason = f"{samples.files[file]['name'][row]}: {reason}"
        self.notes.rejects.append(Reject(samples.name[row].as_py(), reason, samples.split[row].as_py()))

    def kinds(self) -> list[Counter[Kind]]:
        """For each file of a sample: how many have each number of channels and depth."""
        return [
            Counter(kind_of(headers[file], tinted) for headers in self.headers)
            for file, tinted in enumerate(self.settings.tinted)
        ]

    def annotation_counts(self) -> Counter[str]:
        return sum((reading.counts for reading in self.readings), Counter())

    def check(
        self, schema: RecordSchema, work: str | None = None, known: KnownImages | None = None
    ) -> tuple[pa.Table, pa.Table | None]:
        """The refs and row data of the samples that pass."""
        assert schema.image
        cv2.setNumThreads(1)  # on a cluster too: the last digits of OpenCV's sums depend on its threads
        converter = Converter(self.options, schema.image, self.settings.tinted)
        statistics = image_stats.PixelColumns(schema.image.channels)
        sampled = image_stats.are_sampled(self.samples.name, self.settings.sample_share).tolist()
        faults = {row: fault for reading in self.readings for row, fault in reading.faults.items()}
        kept: dict[int, Converted] = {}
        overflow = Overflow(work)
        reusable = known and known.pixels == schema.image
        recalled = known.recall(self.hashes[-1], sampled, self.options.quick) if known and reusable else {}
        for row, headers in enumerate(self.headers):
            if row in faults:
                self._reject(row, faults[row])
            elif row in recalled:
                kept[row], measure = recalled[row]
                overflow.add(kept[row].parts)
                statistics.measures += [measure] if measure else []
            elif record := self._converted(row, converter):
                kept[row] = record
                overflow.add(record.parts)
                if record.images:
                    nodata = [converter.nodata_of(file, header) for file, header in enumerate(headers)]
                    statistics.add(record.images, nodata, sampled[row])
                    record.images.clear()
        if not kept:
            return pa.table({"name": self.samples.name, "split": self.samples.split}).slice(0, 0), None
        self.notes.add(
            Notes(repairs=Counter(repair for record in kept.values() for repair in record.repairs))
        )
        refs, row_data = self._columns(kept, schema)
        refs |= kept_for_updates(list(kept.values()))
        blanks = [[converter.nodata_of(*each) for each in enumerate(self.headers[row])] for row in kept]
        if any(value is not None for own in blanks for value in own):
            refs["nodata"] = pa.array(blanks, pa.list_(pa.float64()))  # for whoever measures the image later
        return pa.table(refs | statistics.columns()), pa.table(row_data) if row_data else None

    def _converted(self, row: int, converter: Converter) -> Converted | None:
        try:
            record = converter.convert(self.datas[row], self.headers[row])
        except FileFault as fault:
            self._reject(row, str(fault), fault.file)
            return None
        except (MemoryError, cv2.error) as error:
            if isinstance(error, cv2.error) and error.code != cv2.Error.StsNoMem:
                raise
            header = self.headers[row][0]
            raise DataError(
                f"too little memory to decode {self.samples.name[row]} ({header.width}×{header.height} pixels): "
                "free some, or use fewer workers, and run the same command again"
            ) from None
        return record

    def _columns(
        self, kept: dict[int, Converted], schema: RecordSchema
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Those of the refs, and those of the row data."""
        rows = np.fromiter(kept, np.int64)
        samples, datas = self.samples.take(rows), [self.datas[row] for row in kept]
        refs: dict[str, Any] = {"name": samples.name, "split": samples.split, **samples.values}
        if self.settings.labelled:
            refs["classes"] = samples.classes
        height, width, channels, stored_as, parts, *_ = zip(*kept.values(), strict=True)
        refs |= {"height": np.array(height), "width": np.array(width), "channels": np.array(channels)}
        refs["format"] = pa.array(stored_as, pa.string())
        *hashes, refs["hash"] = (each[rows] for each in self.hashes)
        refs["content"] = refs["hash"]
        places, row_data = part_columns(
            parts, SampleFiles(samples.files, datas, hashes), self.settings.fetch_once
        )
        refs |= places
        for reading in self.readings:
            reading.fit(rows, refs, schema)
        return refs, row_data
