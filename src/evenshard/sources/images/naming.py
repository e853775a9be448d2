"""Turns the files that were found into samples, with the names, splits and classes that their paths give."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.patterns import NamePattern
from evenshard.sources.annotations.base import Matching
from evenshard.sources.images import channels
from evenshard.sources.images.finding import Scan, folders_of
from evenshard.sources.images.folders import Tree, understand
from evenshard.sources.images.samples import CLASSES, Samples, one_class_each
from evenshard.storage.files import ENTRIES


class Namer:
    def __init__(self, scans: list[Scan], matching: Matching) -> None:
        self.scans, self.matching, self.options = scans, matching, matching.options
        options = self.options
        self.has_class_files = any(scan.labels for scan in scans)
        self.by_folder = not (options.labels or options.label_from or options.boxes or self.has_class_files)
        self.by_class_file = self.has_class_files and not (
            options.labels or options.label_from or options.boxes
        )
        if options.label_from:
            matching.seeks_label = False
            matching.unlabelled_because = f"its name does not fit '{options.label_from}'"
        elif self.by_class_file and not (options.no_label or options.label):
            matching.seeks_label, matching.unlabelled_because = False, "no .cls file gives it one"
            matching.settle(integer_labels=True)
            matching.guess("classes from the .cls files")

    def by_scan(self) -> Iterator[Samples]:
        """A few at a time, for an input that is too large to hold."""
        for scans in self._trees():
            tree = self._understand(scans, (folder for scan in scans for folder in scan.folders))
            for scan in scans:
                samples = self._samples(scan.entries())
                yield self._named(samples, tree, self._folders(samples))

    def whole(self) -> Samples:
        parts = []
        for scans in self._trees():
            samples = self._samples(pa.concat_tables([scan.entries() for scan in scans]).combine_chunks())
            folders = self._folders(samples)
            tree = self._understand(scans, folders.dictionary.to_pylist())
            parts.append(_under_own_input(self._named(samples, tree, folders), scans))
        return Samples.concat(parts)

    def _trees(self) -> Iterator[list[Scan]]:
        for split in dict.fromkeys(scan.origin.split for scan in self.scans):
            yield [scan for scan in self.scans if scan.origin.split == split]

    def _samples(self, entries: pa.Table) -> Samples:
        """Their classes are those of the .cls files."""
        samples = Samples.of(entries["name"], entries.select(ENTRIES.names))
        if self.has_class_files:
            samples = samples.replace(classes=one_class_each(entries["label"]))
        patterns = self.options.channels
        return channels.gather(samples, patterns, self.matching.notes) if patterns else samples

    def _folders(self, samples: Samples) -> pa.DictionaryArray:
        paths = samples.id if self.options.channels else samples.path
        return columns.whole(folders_of(paths)).dictionary_encode()

    def _understand(self, scans: list[Scan], folders: Iterable[str]) -> Tree:
        containers = {folder for scan in scans for folder in scan.containers}
        for prefix in {scan.origin.prefix for scan in scans}:
            containers.update(prefix[: end + 1] for end, letter in enumerate(prefix) if letter == "/")
        divided = bool(self.matching.build.split)
        tree = understand(set(folders), containers, scans[0].origin, self.by_folder, divided)
        self.matching.notes.guesses += tree.guesses
        return tree

    def _named(self, samples: Samples, tree: Tree, folders: pa.DictionaryArray) -> Samples:
        def by_folder(meanings: dict[str, str | None]) -> pa.Array:
            own = [meanings[folder] for folder in folders.dictionary.to_pylist()]
            return pa.array(own, pa.string()).take(folders.indices)

        options, name = self.options, _without_start(samples.path, tree.wrapper)
        if self.matching.build.resplit and tree.split:  # another split may have the same names
            name = pc.binary_join_element_wise(
                pa.scalar(tree.split, name.type), name, pa.scalar("/", name.type)
            )
        if options.label_from:
            classes = one_class_each(NamePattern(options.label_from, "label").values(samples.path))
        elif options.no_label:
            classes = pa.nulls(len(samples), CLASSES)
        elif self.by_class_file:
            classes = samples.classes
        else:
            classes = one_class_each(by_folder(tree.classes))
        return samples.replace(name=name, split=by_folder(tree.splits), classes=classes)


def _without_start(names: columns.Column, start: str) -> columns.Column:
    if not start:
        return names
    return pc.if_else(pc.starts_with(names, start), pc.utf8_slice_codeunits(names, len(start)), names)


def _under_own_input(samples: Samples, scans: list[Scan]) -> Samples:
    """Names from several inputs lose their inputs' folders, unless these tell them apart or are their classes."""
    prefixes = {scan.origin.prefix for scan in scans}
    if prefixes == {""}:
        return samples

    def under_input(name: str) -> str:
        ends = (end for end in range(1, len(name)) if name[end - 1] == "/" and name[:end] in prefixes)
        return name[max(ends, default=0) :]

    names = list(map(under_input, samples.name.to_pylist()))
    if len(set(names)) < len(names) or not all("/" in name for name in names):
        return samples
    return samples.replace(name=pa.array(names, pa.large_string()))
