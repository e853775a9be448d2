"""Finds the mask files, and the image of each."""

import dataclasses
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard import storage
from evenshard.common.formatting import some
from evenshard.common.name_matching import IMAGE_SUFFIXES, match_names
from evenshard.common.option_spec import Input
from evenshard.common.patterns import NamePattern
from evenshard.errors import DataError
from evenshard.sources.annotations import split_lists
from evenshard.sources.annotations.base import Matching
from evenshard.sources.annotations.model import BOXES, Annotations, Entry
from evenshard.sources.annotations.pairing import Given, Pairing
from evenshard.sources.annotations.split_lists import SplitList
from evenshard.sources.images.finding import matches
from evenshard.sources.images.options import MaskPattern
from evenshard.sources.images.samples import Samples
from evenshard.sources.images.scanning import MASK_FOLDER, SEGMENTATION_LIST
from evenshard.storage import archives, files

# Among other images, the masks are those of the first of these that any file fits.
_MASK_PATHS = (
    f"(?i)(^|/){MASK_FOLDER}/",
    r"(?i)(^|/)(annotations?|labels?|segmentations?|gt|ground_?truths?)/",
    r"(?i)[_.-](mask|seg|segmentation|gt|label)s?\.[^./]*$",
)
_ENDING = re.compile(r"(?i)[_.-](mask|seg|segmentation|gt|label)s?$")
_ROLE = re.compile(r"(?i)(^|(?<=/))(masks?|segmentation\w*|gt|ground_?truths?)/")
_SPLIT_ROLE = re.compile(r"(?i)([_-])masks?/")  # train_masks/
_VOC_MASKS = r"(?i)(^|/)Segmentation(Class|Object)\w*(/|$)"


@dataclasses.dataclass(frozen=True)
class _MaskSet:
    """The masks of one input."""

    given: Input
    entries: pa.Table  # files.ENTRIES
    images: list[str]  # for each, its image's path, less the extension


class MaskFiles:
    def __init__(self, listed: dict[str | None, pa.Table], matching: Matching) -> None:
        """`listed` has the ENTRIES of every image file under --input, by the split that the call names."""
        self._matching, self._listed = matching, listed
        self._paths = pa.concat_tables([files.ENTRIES.empty_table(), *listed.values()])["name"]
        self._lists: list[SplitList] = []
        self._sets = [each for given in matching.options.masks or () for each in self._sets_of(given)]
        if not matching.options.masks:
            self._sets = self._in_mask_folders()
        self._places = pa.concat_arrays([_places(each.entries) for each in self._sets])

    def _in_mask_folders(self) -> list[_MaskSet]:
        self._matching.guess("the files in the mask folders are the masks of the images beside them")
        paths = {given.split: given.path for given in self._matching.options.input}
        return [
            self._named_for_images(
                Input(paths[split], split), entries.filter(matches(entries["name"], _MASK_PATHS[0]))
            )
            for split, entries in self._listed.items()
        ]

    def _sets_of(self, given: Input) -> list[_MaskSet]:
        if isinstance(given, MaskPattern):
            return self._by_pattern(given)
        every = self._list(given.path)
        entries = every.filter(matches(every["name"], rf"(?i)\.({IMAGE_SUFFIXES})$"))
        if not len(entries):
            raise DataError(f"--masks {given.path} holds no image file")
        self._read_lists(given.path, every)
        # A whole download holds the photos too.
        holds_input = any(
            pc.all(pc.is_in(_places(own), _places(entries))).as_py() for own in self._listed.values()
        )
        for path in _MASK_PATHS if holds_input else _MASK_PATHS[:1]:
            if (fits := matches(entries["name"], path)).any():
                return [self._named_for_images(given, entries.filter(fits))]
        if holds_input:
            raise DataError(
                f"--masks {given.path} holds the images too: name the folder of the masks, or give a pattern such as "
                "'{id}_mask.png'"
            )
        return [self._named_for_images(given, entries)]

    def _list(self, path: str) -> pa.Table:
        return archives.list_files(path, self._matching.work, self._matching.notes)

    def _by_pattern(self, given: MaskPattern) -> list[_MaskSet]:
        """Among the files of --input, or else as a path of its own."""
        sets = [
            _fitting(Input(given.text, split), entries, given.text) for split, entries in self._listed.items()
        ]
        start, brace, rest = given.path.partition("{")
        folder, _, name = start.rpartition("/")
        if not any(each.images for each in sets) and "*" not in folder and storage.stat(folder):
            sets = [_fitting(Input(given.text, given.split), self._list(folder), name + brace + rest)]
        if not any(each.images for each in sets):
            raise DataError(
                f"--masks: no file fits '{given.text}'. The images have names like {some(self._paths[:3].to_pylist())}"
            )
        return sets

    def _named_for_images(self, given: Input, entries: pa.Table) -> _MaskSet:
        """`masks/1_mask.png` is for `images/1.jpg`, and `train_masks/1.png` for `train_images/1.jpg`."""
        beside = r"\1images/" if matches(self._paths, "[_-]images/").any() else "/"
        stems = [name.rpartition(".")[0] or name for name in entries["name"].to_pylist()]
        stems = [_SPLIT_ROLE.sub(beside, _ROLE.sub("", stem)) if "/" in stem else stem for stem in stems]
        images_end_so = len(self._paths) and matches(self._paths, _MASK_PATHS[2]).all()
        if stems and not images_end_so and all(map(_ENDING.search, stems)):
            stems = [_ENDING.sub("", stem) for stem in stems]
        return _MaskSet(given, entries, stems)

    def _read_lists(self, path: str, entries: pa.Table) -> None:
        if re.search(_VOC_MASKS, path.rpartition("/")[2]):
            self._lists += split_lists.lists_beside(path, "Segmentation")
        for row in np.flatnonzero(matches(entries["name"], SEGMENTATION_LIST)):
            self._add_list(archives.as_file(entries.slice(row, 1), self._matching.work))

    def _add_list(self, file: files.File) -> None:
        if (listed := split_lists.read_split_list(file.name, file.read())) and listed.names:
            self._lists.append(listed)

    def images_among(self, entries: pa.Table) -> np.ndarray:
        """Which of the files under --input are no masks."""
        is_mask = pc.is_in(_places(entries), self._places).to_numpy(zero_copy_only=False)
        is_other = matches(entries["name"], _VOC_MASKS) & ~is_mask
        if is_other.any():
            self._matching.notes.skipped["masks for another task"] += int(is_other.sum())
        return ~is_mask & ~is_other

    def paired(self, samples: Samples) -> tuple[Samples, pa.Table]:
        """The samples that are kept, with their splits; and the ENTRIES of their masks, null where there is none."""
        matching, notes = self._matching, self._matching.notes
        lists = self._split_lists()
        pairing = Pairing(self._as_images(samples), "--masks", notes, matching.selected or bool(lists))
        every = [
            Given(
                each.given,
                Annotations(
                    "mask",
                    list(map(Entry, each.entries["name"].to_pylist(), each.images)),
                    BOXES.empty_table(),
                ),
            )
            for each in self._sets
        ]
        owners = np.concatenate(pairing.add(every))
        if lists:
            pairing.keep &= pairing.follow(lists, split_them=not matching.build.split)
            matching.selected = True
            matching.guess("ImageSets/Segmentation selects the images")
            if left_out := int((~pairing.keep).sum()):
                notes.skipped["images not in ImageSets/Segmentation"] += left_out
        pairing.settle_the_rest("masks")
        mask_of = np.full(len(samples), -1)
        mask_of[owners[owners >= 0]] = np.flatnonzero(owners >= 0)
        masks = pa.concat_tables([each.entries for each in self._sets]).take(
            pa.array(mask_of, mask=mask_of < 0)
        )
        samples = samples.replace(split=pa.array(pairing.splits, pa.string()))
        return samples.filter(pairing.keep), masks.filter(pairing.keep)

    def _split_lists(self) -> list[SplitList]:
        """None where --list has chosen the images."""
        if self._matching.selected:
            return []
        inside = [
            each.file for each in self._matching.side_files if re.search(SEGMENTATION_LIST, each.file.name)
        ]
        for file in [] if self._lists else inside:
            self._add_list(file)
        self._matching.count_as_used(file.name for file in inside)
        return self._lists

    def _as_images(self, samples: Samples) -> pa.Table:
        """With --channels, masks are named for the samples' ids or for their first files."""
        if self._matching.options.channels:
            names = pa.array(
                [name.rpartition("/")[2] for each in self._sets for name in each.images], pa.string()
            )
            by_id, by_path = ((match_names(names, paths) != -1).sum() for paths in (samples.id, samples.path))
            samples = samples.replace(path=samples.id) if by_id > by_path else samples
        return samples.as_images()


def _fitting(given: Input, entries: pa.Table, text: str) -> _MaskSet:
    keys = list(map(NamePattern(text, "id").match, entries["name"].to_pylist()))
    return _MaskSet(
        given, entries.filter(np.array(list(map(bool, keys)), bool)), ["".join(key) for key in keys if key]
    )


def _places(entries: pa.Table) -> pa.Array:
    """Equal for the same file, under whatever name."""
    offsets = entries["offset"].cast(pa.string()).cast(pa.large_binary())
    return pc.binary_join_element_wise(
        entries["path"], offsets, pa.scalar(b"\0", pa.large_binary())
    ).combine_chunks()
