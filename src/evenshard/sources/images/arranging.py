"""Matches the annotations to the samples, gives each its group, and cuts the whole into tasks."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard import storage
from evenshard.common import columns
from evenshard.common.formatting import some
from evenshard.common.split_names import TRAIN
from evenshard.errors import DataError, UsageError
from evenshard.format.image_keys import MASK
from evenshard.sources.annotations.base import FoundFile, Matching
from evenshard.sources.annotations.kinds import ANNOTATIONS
from evenshard.sources.images import channels
from evenshard.sources.images.naming import Namer
from evenshard.sources.images.options import Images
from evenshard.sources.images.samples import COLUMN, Samples, is_set
from evenshard.sources.images.scanning import Scan, without_downloads
from evenshard.sources.model import Listing, Task
from evenshard.sources.options import Build
from evenshard.stats.image_stats import sample_share

_MOST_BYTES, _LEAST_BYTES, _MOST_ROWS = 32 << 20, 2 << 20, 4096
_MOST_HELD = 5_000_000  # samples that are arranged at once where they need not be, which is faster
_FETCH_ONCE_BYTES = 4 << 30  # more remote files than this are fetched again, so that a small disk will do
_GROWTH = {"png": 8, "raw": 32}  # about how much larger than their files decoded images are


def arrange(scans: list[Scan], options: Images, build: Build, work: str) -> Iterator[Task | Listing]:
    return _Arranger(scans, Matching(options, build, work)).run()


@dataclasses.dataclass
class _Labelling:
    """Which labels the input has."""

    splits: set[str | None] = dataclasses.field(default_factory=set)
    classes: set[str] = dataclasses.field(default_factory=set)
    several: bool = False  # whether some sample has more classes than one, or fewer


class _Arranger:
    def __init__(self, scans: list[Scan], matching: Matching) -> None:
        self.matching, self.notes = matching, matching.notes
        self.options, self.build = matching.options, matching.build
        scans = without_downloads(scans, self.notes)
        for scan in scans:
            self.notes.add(scan.notes)
            matching.side_files += [FoundFile(file, scan.origin.split) for file in scan.side_files]
        self.scans = [scan for scan in scans if scan.folders]
        self._require_images()
        self.count = sum(sum(scan.folders.values()) for scan in self.scans)
        self.bytes = sum(scan.bytes for scan in self.scans)
        self.namer = Namer(self.scans, matching)

    def _require_images(self) -> None:
        filled = {scan.origin.split for scan in self.scans}
        for given in self.options.input:
            if given.split not in filled:
                others = [f"{count:,} {kind}" for kind, count in Counter(self.notes.skipped).most_common(5)]
                others += [f"{reject.name}: {reject.reason}" for reject in self.notes.rejects[:3]]
                raise DataError(f"no images in {given.path}: found {', '.join(others) or 'nothing'}")

    def run(self) -> Iterator[Task | Listing]:
        chunks = self._chunks()
        labelling = self._labelling(chunks())
        self.matching.settle(
            labelled=bool(labelling.classes),
            several_classes=labelling.several,
            sample_share=sample_share(self.count),
            fetch_once=not storage.is_remote(self.matching.work) and self.bytes <= _FETCH_ONCE_BYTES,
        )
        if MASK in self.matching.settings.features and not (labelling.classes or self.options.boxes):
            self.matching.settle(integer_labels=not self.matching.settings.target)
            self.matching.class_numbers = dict(self.matching.settings.mask_classes) or None
        records: Counter[str] = Counter()
        for chunk in chunks():
            samples = self._grouped(self._labelled_alone(self._sound(chunk), labelling))
            for row in pc.value_counts(samples.split).to_pylist():
                records[row["values"] or ""] += row["counts"]
            yield from self._tasks(samples)
        if labelling.classes and self.matching.seeks_label:
            self.matching.guess("classes from the folders' names")
        yield Listing(
            self.notes,
            self.matching.class_numbers,
            tuple(self.matching.understood),
            dict(records),
            tuple(sorted(labelling.classes)) or None,
        )

    def _chunks(self) -> Callable[[], Iterable[Samples]]:
        """All samples, as often as it is called."""
        options = self.options
        given = options.channels or options.list or options.labels or options.boxes
        matches_across = given or self.namer.is_annotated or self.matching.side_files
        if matches_across or self.count < _MOST_HELD or any(scan.origin.prefix for scan in self.scans):
            whole = self._annotated(self.namer.whole())
            return lambda: [whole]
        return self.namer.by_scan

    def _annotated(self, samples: Samples) -> Samples:
        options = self.options
        if options.list:
            from evenshard.sources.annotations.label_files import follow_lists

            samples = follow_lists(samples, self.matching)
        for annotation in ANNOTATIONS:
            samples = annotation.match(samples, self.matching)
        samples = self._sound(samples)
        if options.channels:
            self.matching.settle(tinted=channels.tinted(samples, options))
            for pattern in itertools.compress(options.channels, self.matching.settings.tinted):
                self.matching.guess(f"'{pattern}' is one channel, even where it is saved as RGB")
        return samples

    def _sound(self, samples: Samples) -> Samples:
        return samples.reject(is_set(samples.fault), samples.fault, self.notes)

    def _has_label(self, samples: Samples) -> np.ndarray:
        target = self.matching.settings.target
        return is_set(samples.values[COLUMN + target] if target else samples.classes)

    def _labelling(self, chunks: Iterable[Samples]) -> _Labelling:
        labelling, options = _Labelling(), self.options
        for samples in chunks:
            names, lengths = columns.unlist(samples.classes)
            labelling.splits.update(pc.unique(samples.split.filter(self._has_label(samples))).to_pylist())
            labelling.classes.update(pc.unique(names).to_pylist())
            labelling.several |= bool((lengths[is_set(samples.classes)] != 1).any())
        if options.label_from and not labelling.classes:
            raise DataError(
                f"--label-from {options.label_from!r} gives no image a class. "
                f"The images have names like {some(samples.name[:3].to_pylist())}"
            )
        if (options.label or options.regression) and not (labelling.classes or self.matching.settings.target):
            flag = "--label" if options.label else "--regression"
            raise UsageError(f"{flag} is about a column, and these images have none: add --labels FILE")
        if TRAIN in labelling.splits and not self.build.split:
            labelling.splits.add(None)  # what is in no split goes to train
        return labelling

    def _labelled_alone(self, samples: Samples, labelling: _Labelling) -> Samples:
        """Rejects the samples that have no label where others of their split have."""
        in_labelled_split = pc.is_in(samples.split, pa.array(list(labelling.splits), pa.string()))
        lacking = ~self._has_label(samples) & in_labelled_split.to_numpy(zero_copy_only=False)
        cause = self.matching.unlabelled_because or "it lies in no class folder"
        return samples.reject(lacking, f"no label, in a labelled split: {cause}", self.notes)

    def _grouped(self, samples: Samples) -> Samples:
        by = self.build.group_by
        if not by:
            return samples
        if pattern := self.build.group_pattern:
            groups = pattern.values(samples.path)
            to_divide = ~is_set(samples.split) | self.build.resplit
            return samples.with_values({"group": groups}).reject(
                to_divide & ~is_set(groups), f"its name does not fit --group-by '{by}'", self.notes
            )
        if COLUMN + by not in samples.values:
            have = [name.removeprefix(COLUMN) for name in samples.values if name.startswith(COLUMN)]
            if not have:
                raise UsageError(
                    f"--group-by {by}: give a pattern like '{{group}}_*.png' or a --labels column"
                )
            raise DataError(
                f'--group-by: the images have no further column "{by}"; they have {some(have, 20)}'
            )
        groups = samples.values[COLUMN + by]
        if pa.types.is_nested(groups.type):
            raise DataError(f'--group-by: the column "{by}" has several values for one image: give each one')
        return samples.with_values({"group": groups.cast(pa.string())})

    def _tasks(self, samples: Samples) -> Iterator[Task]:
        every = [*samples.files, *samples.companions.values()]
        sizes: Any = sum(entries["size"].fill_null(0).to_numpy() for entries in every)
        # A zip's members are in memory packed, inflated and joined.
        growth = _GROWTH.get(self.options.encoding, 3 if pc.max(samples.files[0]["packing"]).as_py() else 1)
        # Small inputs are cut finer, so that every core has work.
        most = min(_MOST_BYTES // growth, max(_LEAST_BYTES, 1 << (self.bytes // 16).bit_length()))
        unused = pa.nulls(len(samples))
        samples = samples.replace(path=unused, id=unused, fault=unused)
        for start, stop in columns.batches(sizes, most, _MOST_ROWS // growth):
            spec = samples.slice(start, stop).pack(), self.matching.settings
            yield Task(spec, int(sizes[start:stop].sum()))
