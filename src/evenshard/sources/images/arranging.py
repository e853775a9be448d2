"""Gives each image its name, split, classes and group, and cuts the whole into tasks."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard import storage
from evenshard.common import columns
from evenshard.common.formatting import some
from evenshard.common.notes import Notes, Reject
from evenshard.common.patterns import NamePattern
from evenshard.common.split_names import TRAIN
from evenshard.errors import DataError
from evenshard.sources.images import channels, labels
from evenshard.sources.images.checking import ImageSettings
from evenshard.sources.images.finding import Scan, folders_of, kind_of_file
from evenshard.sources.images.folders import Tree, understand
from evenshard.sources.images.labels import COLUMN, replaced
from evenshard.sources.images.options import Images
from evenshard.sources.model import Listing, Task
from evenshard.sources.options import Build
from evenshard.stats.image_stats import SAMPLE_IMAGES

_MOST_BYTES, _LEAST_BYTES, _MOST_ROWS = 32 << 20, 2 << 20, 4096
_FETCH_ONCE_BYTES = 4 << 30  # more remote files than this are fetched again, so that a small disk will do
_OWN = "own classes"  # those of the folders, while files give others
_GROWTH = {"png": 8, "raw": 32}  # about how much larger than their files decoded images are


def arrange(scans: list[Scan], options: Images, build: Build, work: str) -> Iterator[Task | Listing]:
    return _Arranger(scans, options, build, work).run()


class _Arranger:
    def __init__(self, scans: list[Scan], options: Images, build: Build, work: str) -> None:
        self.options, self.build, self.work, self.notes = options, build, work, Notes()
        for scan in scans:
            self.notes.add(scan.notes)
        self.scans = [scan for scan in scans if scan.folders]
        self.sidecars = any(scan.labels for scan in scans)
        self.by_folder = not (options.labels or options.label_from or options.boxes or self.sidecars)
        self.settings = ImageSettings((False,), integer_labels=self.sidecars and not options.label_from)
        self.listing = Listing(self.notes)
        filled = {scan.origin.split for scan in self.scans}
        for given in options.input:
            if given.split not in filled:
                found = [f"{count:,} {kind}" for kind, count in Counter(self.notes.skipped).most_common(5)]
                found += [f"{reject.name}: {reject.reason}" for reject in self.notes.rejects[:3]]
                raise DataError(f"no images in {given.path}: found {', '.join(found) or 'nothing'}")

    def run(self) -> Iterator[Task | Listing]:
        options = self.options
        chunks: Callable[[], Iterable[pa.Table]] = self._chunks
        # Only what matches names across the whole input needs it all at once. Where it is small, that is faster.
        count = sum(sum(scan.folders.values()) for scan in self.scans)
        across = options.channels or options.list or options.labels or options.boxes
        if across or count < 5_000_000 or any(scan.origin.prefix for scan in self.scans):
            whole = self._whole()
            chunks = lambda: [whole]  # noqa: E731

        labelled, classes, several = set(), set(), False
        for samples in chunks():
            values, lengths = columns.unlist(samples["classes"])
            labelled.update(pc.unique(samples["split"].filter(self._has_label(samples))).to_pylist())
            classes.update(pc.unique(values).to_pylist())
            several = several or bool((lengths[samples["classes"].is_valid().to_numpy()] != 1).any())
        if not classes and not self.settings.target and (options.labels or options.label_from):
            raise DataError(
                f"{'--labels' if options.labels else f'--label-from {options.label_from!r}'} gives no "
                f"image a class. The images have names like {some(samples['name'][:3].to_pylist())}"
            )
        if TRAIN in labelled and not self.build.split:
            labelled.add(None)  # what is in no split goes to train
        # A power of two, so that a few more files change no task that a second try could keep.
        share = 1 / (1 << (count // SAMPLE_IMAGES).bit_length())
        once = (
            not storage.is_remote(self.work) and sum(scan.bytes for scan in self.scans) <= _FETCH_ONCE_BYTES
        )
        settings = dataclasses.replace(
            self.settings,
            labelled=bool(classes),
            several_classes=several,
            sample_share=share,
            fetch_once=once,
        )

        records: Counter[str] = Counter()
        for samples in chunks():
            lacking = (
                ~self._has_label(samples)
                & pc.is_in(samples["split"], pa.array(list(labelled), pa.string())).to_numpy()
            )
            samples = self._grouped(
                self._reject(samples, lacking, f"no label, in a labelled split: {self._remedy()}")
            )
            records.update(
                {row["values"] or "": row["counts"] for row in pc.value_counts(samples["split"]).to_pylist()}
            )
            unused = {"full", "id", "label", "fault", "keep", *(() if classes else ("classes",))}
            yield from self._tasks(
                samples.drop_columns(list(unused.intersection(samples.column_names))), settings
            )
        yield dataclasses.replace(self.listing, records=dict(records), classes=tuple(sorted(classes)) or None)

    def _has_label(self, samples: pa.Table) -> np.ndarray:
        return (
            samples[COLUMN + self.settings.target if self.settings.target else "classes"]
            .is_valid()
            .to_numpy()
        )

    def _remedy(self) -> str:
        if self.options.label_from:
            return f"its name does not fit '{self.options.label_from}'"
        return "it lies in no class folder" if self.by_folder else "no label file gives it one"

    def _trees(self) -> Iterator[list[Scan]]:
        for split in dict.fromkeys(scan.origin.split for scan in self.scans):
            yield [scan for scan in self.scans if scan.origin.split == split]

    def _understand(self, scans: list[Scan], folders: Iterable[str]) -> Tree:
        containers = {folder for scan in scans for folder in scan.containers}
        for prefix in {scan.origin.prefix for scan in scans}:
            containers.update(prefix[: end + 1] for end, letter in enumerate(prefix) if letter == "/")
        return understand(set(folders), containers, scans[0].origin, self.by_folder, bool(self.build.split))

    def _chunks(self) -> Iterator[pa.Table]:
        for scans in self._trees():
            tree = self._understand(scans, (folder for scan in scans for folder in scan.folders))
            for scan in scans:
                samples = _lone_files(scan.entries())
                yield self._named(
                    samples, tree, columns.whole(folders_of(samples["full"])).dictionary_encode()
                )

    def _whole(self) -> pa.Table:
        options, found = self.options, []
        for scans in self._trees():
            entries = pa.concat_tables([scan.entries() for scan in scans])
            samples = (
                channels.gather(entries, options.channels, self.notes)
                if options.channels
                else _lone_files(entries)
            )
            folders = columns.whole(
                folders_of(samples["id" if options.channels else "full"])
            ).dictionary_encode()
            tree = self._understand(scans, folders.dictionary.to_pylist())
            found.append(_under_own_input(self._named(samples, tree, folders), scans))
        samples = pa.concat_tables(found).combine_chunks()
        samples = samples.append_column(_OWN, samples["classes"])
        if options.list:
            samples, labelled = labels.follow_lists(
                samples, options.list, not self.build.shuffle, self.notes, self.work
            )
            if labelled:
                self.by_folder, self.settings = False, dataclasses.replace(self.settings, integer_labels=True)
        if options.labels:
            joined = labels.join_labels(
                samples, options.labels, options.label, bool(self.build.split), self.notes, self.work
            )
            samples = joined.samples
            self.settings = dataclasses.replace(
                self.settings, features=joined.features, target=joined.target, integer_labels=True
            )
        samples = _with_folder_classes(samples, self.settings.target)
        if options.boxes:
            samples = self._with_boxes(samples)
        if options.channels:
            samples = self._reject(samples, samples["fault"].is_valid().to_numpy(), samples["fault"])
            tinted = channels.tinted(samples, options.channels, options.max_pixels)
            self.settings = dataclasses.replace(self.settings, tinted=tinted)
        return samples

    def _named(self, samples: pa.Table, tree: Tree, folders: pa.DictionaryArray) -> pa.Table:
        name = samples["full"]
        if tree.wrapper:
            name = pc.if_else(
                pc.starts_with(name, tree.wrapper), pc.utf8_slice_codeunits(name, len(tree.wrapper)), name
            )
        split, label = (
            pa.array([meaning[folder] for folder in folders.dictionary.to_pylist()], pa.string()).take(
                folders.indices
            )
            for meaning in (tree.splits, tree.classes)
        )
        if self.build.resplit and tree.split:  # another split may have the same names
            name = pc.binary_join_element_wise(
                pa.scalar(tree.split, name.type), name, pa.scalar("/", name.type)
            )
        if self.options.label_from:
            label = _values(NamePattern(self.options.label_from, "label"), samples["full"])
        elif self.sidecars and not (self.options.labels or self.options.boxes):
            label = columns.whole(samples["label"])
        starts = pa.array(
            columns.offsets_of(label.is_valid().to_numpy(zero_copy_only=False)).astype(np.int32)
        )
        classes = pa.ListArray.from_arrays(starts, label.drop_null(), mask=label.is_null())
        return (
            samples.append_column("name", name)
            .append_column("split", split)
            .append_column("classes", classes)
        )

    def _with_boxes(self, samples: pa.Table) -> pa.Table:
        from evenshard.sources.annotations.joining import read_annotations
        from evenshard.sources.annotations.records import box_features

        images = samples.select(["name", "full", "split"])
        found = read_annotations(
            self.options.boxes,
            images,
            self.work,
            look_beside=not self.build.split,
            chosen=bool(self.options.list),
        )
        self.notes.add(found.notes)
        for path, names in found.files.items():
            if any(f"{path}/".startswith(f"{given.path}/") for given in self.options.input):
                # Listing took these for files that are not data.
                self.notes.skipped = Counter(self.notes.skipped) - Counter(map(kind_of_file, names))
        self.listing = Listing(self.notes, found.class_numbers, found.understood)
        self.settings = dataclasses.replace(self.settings, features=box_features(found.table.column_names))
        for name in found.table.column_names:
            samples = replaced(samples, name, found.table[name])
        return replaced(samples, "classes", pa.nulls(len(samples), samples["classes"].type)).filter(
            samples["keep"]
        )

    def _grouped(self, samples: pa.Table) -> pa.Table:
        by = self.build.group_by
        if not by:
            return samples
        if pattern := self.build.group_pattern:
            group, reason = _values(pattern, samples["full"]), f"its name does not fit --group-by '{by}'"
            pool = samples["split"].is_null().to_numpy() | self.build.resplit
            return self._reject(
                samples.append_column("group", group), pool & group.is_null().to_numpy(False), reason
            )
        if COLUMN + by not in samples.column_names:
            have = [name.removeprefix(COLUMN) for name in samples.column_names if name.startswith(COLUMN)]
            raise DataError(
                f'--group-by: --labels has no further column "{by}"; it has {some(have, 20) or "none"}'
            )
        return samples.append_column("group", samples[COLUMN + by].cast(pa.string()))

    def _reject(self, samples: pa.Table, which: np.ndarray, reason: str | columns.Column) -> pa.Table:
        if not which.any():
            return samples
        reasons = [reason] * int(which.sum()) if isinstance(reason, str) else reason.filter(which).to_pylist()
        names, splits = (samples[key].filter(which).to_pylist() for key in ("name", "split"))
        self.notes.rejects.extend(map(Reject, names, reasons, splits))
        return samples.filter(~which)

    def _tasks(self, samples: pa.Table, settings: ImageSettings) -> Iterator[Task]:
        sizes: Any = sum(samples[f"{file}/size"].to_numpy() for file in range(len(settings.tinted)))
        # A zip's members are in memory packed, inflated and joined.
        growth = _GROWTH.get(self.options.encoding, 3 if pc.max(samples["0/packing"]).as_py() else 1)
        # Small inputs are cut finer, so that every core has work.
        most = min(
            _MOST_BYTES // growth,
            max(_LEAST_BYTES, 1 << (sum(s.bytes for s in self.scans) // 16).bit_length()),
        )
        for start, stop in columns.batches(sizes, most, _MOST_ROWS // growth):
            packed = columns.pack(samples.slice(start, stop - start)).to_pybytes()
            yield Task((packed, settings), int(sizes[start:stop].sum()))


def _with_folder_classes(samples: pa.Table, target: str | None) -> pa.Table:
    """A split that no file labels keeps its folders' classes, if they are of the same kind as the files'."""
    own, given, samples = samples[_OWN], samples["classes"], samples.drop_columns(_OWN)
    if target:
        return replaced(samples, "classes", pa.nulls(len(samples), given.type))
    for split in pc.unique(samples["split"]).to_pylist() if given.null_count else ():
        here = pc.is_in(samples["split"], pa.array([split], pa.string()))
        names = columns.unlist(own.filter(here))[0]
        if (
            pc.all(given.filter(here).is_null()).as_py()
            and pc.any(pc.is_in(names, columns.unlist(given)[0])).as_py()
        ):
            given = pc.if_else(here, own, given)
    return replaced(samples, "classes", given)


def _lone_files(entries: pa.Table) -> pa.Table:
    return pa.table({"full": entries["name"], "label": entries["label"], **channels.as_files(entries, 0)})


def _values(pattern: NamePattern, names: columns.Column) -> pa.Array:
    return pa.array(map(pattern.value, names.to_pylist()), pa.string(), size=len(names))


def _under_own_input(samples: pa.Table, scans: list[Scan]) -> pa.Table:
    """Names from several inputs lose their inputs' folders, unless these tell them apart or are their classes."""
    prefixes = {scan.origin.prefix for scan in scans}
    if prefixes == {""}:
        return samples

    def under(name: str) -> str:
        return name[
            max(
                end for end in range(len(name)) if name[end - 1] == "/" and name[:end] in prefixes or not end
            ) :
        ]

    names = list(map(under, samples["name"].to_pylist()))
    if len(set(names)) < len(names) or not all("/" in name for name in names):
        return samples
    return replaced(samples, "name", pa.array(names, pa.large_string()))
