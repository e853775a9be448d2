"""Turns the files that were found into samples, with the names, splits and classes that their paths give."""

import re
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.patterns import NamePattern
from evenshard.errors import DataError
from evenshard.sources.annotations.base import Matching
from evenshard.sources.images import channels
from evenshard.sources.images.finding import folders_of
from evenshard.sources.images.folders import Tree, understand
from evenshard.sources.images.samples import MEMBER, Samples, one_class_each
from evenshard.sources.images.scanning import MASK_FOLDER, Scan
from evenshard.storage.files import ENTRIES


class Namer:
    def __init__(self, scans: list[Scan], matching: Matching) -> None:
        self.scans, self.tables = (
            [scan for scan in scans if scan.is_table == kind] for kind in (False, True)
        )
        self.matching, self.options = matching, matching.options
        options, members = self.options, {suffix for scan in scans for suffix in scan.members}
        self.has_masks = bool(options.masks) or (
            not (options.channels or options.boxes) and _in_pairs(self.scans)
        )
        self.is_annotated = bool(self.has_masks or self.tables or members - {"cls"})
        given = options.labels or options.label_from or options.boxes
        self.by_folder = not (given or self.has_masks or "cls" in members)
        self.by_class_file = "cls" in members and not (given or options.no_label or options.label)
        if options.label_from:
            matching.seeks_label = False
            matching.unlabelled_because = f"its name does not fit '{options.label_from}'"
        elif self.by_class_file:
            matching.seeks_label, matching.unlabelled_because = False, "no .cls file gives it one"
            matching.settle(integer_labels=True)
            matching.guess("classes from the .cls files")

    def by_scan(self) -> Iterator[Samples]:
        """A few at a time, for an input that is too large to hold."""
        for scans in self._trees().values():
            tree = self._understand(scans, (folder for scan in scans for folder in scan.folders))
            for scan in scans:
                samples = self._samples(scan.entries())
                yield self._named(samples, tree, self._folders(samples))

    def whole(self) -> Samples:
        trees = self._trees()
        listed = {
            split: pa.concat_tables(
                [scan.entries() for scan in scans], promote_options="default"
            ).combine_chunks()
            for split, scans in trees.items()
        }
        if self.options.masks or (self.has_masks and not self.tables):
            listed = self._without_masks(listed)
        if self.tables:
            from evenshard.sources.images.table_naming import table_samples

            return self._with_own_classes(table_samples(self.tables, self.scans, self.matching), None)
        parts = []
        for split, entries in listed.items():
            samples = self._samples(entries)
            folders = self._folders(samples)
            tree = self._understand(trees[split], folders.dictionary.to_pylist())
            parts.append(_under_own_input(self._named(samples, tree, folders), trees[split]))
        return Samples.concat(parts)

    def _trees(self) -> dict[str | None, list[Scan]]:
        """By the split that the call names."""
        trees: dict[str | None, list[Scan]] = {}
        for scan in self.scans:
            trees.setdefault(scan.origin.split, []).append(scan)
        return trees

    def _without_masks(self, listed: dict[str | None, pa.Table]) -> dict[str | None, pa.Table]:
        from evenshard.sources.annotations.mask_files import MaskFiles

        masks = MaskFiles(
            {split: each.select(ENTRIES.names) for split, each in listed.items()}, self.matching
        )
        self.matching.mask_files = masks
        images = {split: entries.filter(masks.images_among(entries)) for split, entries in listed.items()}
        if not self.tables and not all(map(len, images.values())):
            raise DataError("every image of an --input is one of the masks: give --masks the masks alone")
        return images

    def _samples(self, entries: pa.Table) -> Samples:
        """Their classes are those of the .cls files."""
        values = {key: entries[key] for key in entries.column_names if key.startswith(MEMBER)}
        samples = Samples.of(entries["name"], entries.select(ENTRIES.names)).replace(fault=entries["fault"])
        if MEMBER + "cls" in values:
            names = pc.utf8_trim_whitespace(values.pop(MEMBER + "cls"))
            samples = samples.replace(classes=one_class_each(pc.if_else(pc.equal(names, ""), None, names)))
        samples, patterns = samples.with_values(values), self.options.channels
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

        name = _without_start(samples.path, tree.wrapper)
        if self.matching.build.resplit and tree.split:  # another split may have the same names
            name = pc.binary_join_element_wise(
                pa.scalar(tree.split, name.type), name, pa.scalar("/", name.type)
            )
        samples = samples.replace(name=name, split=by_folder(tree.splits))
        return self._with_own_classes(samples, None if self.has_masks else by_folder(tree.classes))

    def _with_own_classes(self, samples: Samples, folders: pa.Array | None) -> Samples:
        """Those that need no label file."""
        if self.options.label_from:
            names = NamePattern(self.options.label_from, "label").values(samples.path)
        elif self.by_class_file:
            return samples
        else:
            names = (
                pa.nulls(len(samples), pa.string()) if folders is None or self.options.no_label else folders
            )
        return samples.replace(classes=one_class_each(names))


def _in_pairs(scans: list[Scan]) -> bool:
    """Whether there are folders of masks, and each lies beside its folder of images."""
    folders = {folder.lower() for scan in scans for folder in scan.folders}
    masks = re.compile(f"(?i)(^|/){MASK_FOLDER}/")
    beside = [
        {masks.sub(rf"\1\2{name}/", folder) for name in ("images", "image", "imgs", "img", "jpegimages")}
        for folder in folders
        if masks.search(folder)
    ]
    return bool(beside) and all(folders & names for names in beside)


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
