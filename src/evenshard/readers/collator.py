"""Turns parsed rows into the records and batches that were asked for."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from evenshard.common.formatting import some
from evenshard.errors import DataError, UsageError
from evenshard.readers.fields import Block, Fixed, Listed, dtype_of, objects
from evenshard.readers.images import ADDITIONAL, Image, Size
from evenshard.readers.keys import BOX_COUNT, Keymap
from evenshard.readers.sampler import check_whole

Record = dict[str, Any]
Keys = str | Sequence[str]


class Collator:
    def __init__(
        self,
        keymap: Keymap,
        decode: bool = True,
        resize: int | Size | None = None,
        num_classes: int | None = None,
        transform: Callable[[Record], Record] | None = None,
        x: Keys | None = None,
        y: Keys | None = None,
    ) -> None:
        self._keymap, self._num_classes = keymap, num_classes
        self.transform, self.resize = transform, _size(resize)
        if transform is not None and not callable(transform):
            raise UsageError(
                f"transform= takes a function from a record's dict to another, not {transform!r}"
            )
        if y is not None and x is None:
            raise UsageError("y= needs x=: name the key of the model's input too")
        # What was asked for, and the key that it stands for.
        self._picks = [(keys, {key: key for key in _listed(keys)}) for keys in (x, y) if keys is not None]
        if y is not None and keymap.label:
            self._picks[1][1].update({key: keymap.label for key in _listed(y) if key == keymap.label_column})
        elif y is not None and keymap.label_column in _listed(y):
            raise UsageError(f'y="{keymap.label_column}": this split has no labels')
        wanted = {key for _, keys in self._picks for key in keys.values()}
        self.fields = [
            field
            for field in keymap.fields
            # The name goes with images, so that one that does not decode can be named.
            if transform or not wanted or wanted.intersection(field.keys) or self._names_images(field.keys)
        ]
        images = [field for field in self.fields if isinstance(field, Image)]
        self.images = [i for i in images if decode and (transform or not wanted or i.key in wanted)]
        if resize is not None and not (decode and any(isinstance(field, Image) for field in keymap.fields)):
            raise UsageError("resize= needs images to decode: leave it out")
        # Where a column is itself the label, and is called so, it is one-hot too.
        label = [f for f in keymap.fields if f.keys[0] == keymap.label]
        twins = [
            f for f in keymap.fields if label and f.features == label[0].features and f.keys[0] == "label"
        ]
        self._hot = [] if num_classes is None else [f for f in self.fields if f in label + twins]
        self._by_position = num_classes is not None and self._check_classes(num_classes)
        self.lists = [field for field in self.fields if isinstance(field, Listed) and field not in self._hot]
        if not transform:
            self._check_known(keymap.keys)
        self._check_masks(wanted)

    def _names_images(self, keys: tuple[str, ...]) -> bool:
        return keys == (self._keymap.name,) and any(isinstance(f, Image) for f in self._keymap.fields)

    @property
    def is_rowwise(self) -> bool:
        """Whether one batch of many steps is cheap, and equals their batches end to end."""
        return not (self.transform or self.images or self.lists or (self._num_classes or 0) > 256)

    def _check_known(self, known: Sequence[str]) -> None:
        for key in [key for _, keys in self._picks for key in keys.values() if key not in known]:
            why = "this split has no labels" if key in ("label", self._keymap.label_column) else "no such key"
            raise UsageError(f'"{key}": {why}; the keys are {some(known, 30)}')

    def _check_masks(self, wanted: set[str]) -> None:
        """A 0 that stands for nothing never leaves without the key that says so."""
        for field in self.fields if wanted and not self.transform else ():
            if isinstance(field, Fixed) and field.mask and dtype_of(field.feature).kind in "iub":
                needed, what = field.mask, "is missing from some records, where it would read as 0"
            elif isinstance(field, Listed) and field in self.lists and field.count != BOX_COUNT:
                needed, what = field.count, "is a list that batches pad"
            else:
                continue
            if field.key in wanted and needed not in wanted:
                hot = (
                    ", or pass num_classes="
                    if field.key == self._keymap.label and field in self.lists
                    else ""
                )
                raise UsageError(f'"{field.key}" {what}: ask for "{needed}" beside it{hot}')

    def _check_classes(self, num_classes: int) -> bool:
        """Whether a class's column is its place among the classes, rather than its number."""
        check_whole("num_classes", num_classes, 1)
        numbers = self._keymap.class_numbers
        if self._keymap.label is None or numbers == ():
            raise UsageError("num_classes= needs class labels, and this split has none")
        if numbers is None or 0 <= min(numbers) <= max(numbers) < num_classes:
            return False
        if num_classes != len(numbers):
            raise UsageError(
                f"num_classes={num_classes} does not fit {len(numbers):,} classes numbered from "
                f"{min(numbers)} to {max(numbers)}: give {len(numbers)}"
            )
        return True

    def _one_hot(self, field: Any, block: Block) -> np.ndarray:
        labels, rows = block[field.key], np.arange(len(block[field.key]))
        hot = np.zeros((len(rows), self._num_classes or 0), np.float32)
        if isinstance(field, Listed):
            labels, rows = np.concatenate(list(labels)), rows.repeat(block[field.count])
        elif field.mask:
            labels, rows = labels[~block[field.mask]], rows[~block[field.mask]]
        labels = np.searchsorted(self._keymap.class_numbers or (), labels) if self._by_position else labels
        for label in labels[(labels < 0) | (labels >= hot.shape[1])]:
            raise DataError(f"a record has the label {label}, which does not fit num_classes={hot.shape[1]}")
        hot[rows, labels.astype(np.int64)] = 1
        return hot

    def _finished(self, block: Block, stacked: bool, threads: int) -> Block:
        done = dict(block)
        for image in self.images:
            names = block[self._keymap.name]
            done[image.key] = image.decoded(block, self.resize, stacked, threads, names.__getitem__)
            if len(image.pixels.parts) > 1:
                del done[ADDITIONAL]
        for field in self._hot:
            done[field.keys[0]] = self._one_hot(field, block)
        return done

    def records(self, block: Block, threads: int = 1) -> list[Record]:
        """Lists have their own lengths, so they come with no count."""
        done = self._finished(block, False, threads)
        for field in self.lists:
            done[field.key] = objects(row.copy() for row in done[field.key])  # they may be held in memory
            done.pop(field.count, None)
        records = [dict(zip(done, row, strict=True)) for row in zip(*done.values(), strict=True)]
        return list(map(self.transform, records)) if self.transform else records

    def batch(self, block: Block, threads: int = 1) -> Any:
        return self.pick(self.whole_batch(block, threads))

    def whole_batch(self, block: Block, threads: int = 1) -> Block:
        if self.transform:
            batch = self._collated(self.records(block, threads))
            self._check_known(list(batch))
        else:
            batch = self._finished(block, True, threads)
            for field in self.lists:
                batch |= field.padded(batch[field.key])
        return batch

    def pick(self, batch: dict[str, Any]) -> Any:
        """What `x=` and `y=` ask for."""
        if not self._picks:
            return batch
        picked = tuple(
            batch[keys[asked]] if isinstance(asked, str) else {name: batch[key] for name, key in keys.items()}
            for asked, keys in self._picks
        )
        return picked if len(picked) == 2 else picked[0]

    def _collated(self, records: list[Record]) -> Block:
        if not all(isinstance(record, Mapping) and record.keys() == records[0].keys() for record in records):
            raise UsageError("transform= must return the record's dict, with the same keys each time")
        lists, batch = {field.key: field for field in self.lists}, dict[str, np.ndarray]()
        for key in records[0]:
            values = [record[key] for record in records]
            if key in lists:
                padded = lists[key].padded([np.asarray(value) for value in values])
                count = lists[key].count
                if not np.array_equal(batch.get(count, padded[count]), padded[count]):
                    raise UsageError(f'transform= left "{key}" with another length than the boxes have')
                batch |= padded
            elif isinstance(values[0], str | bytes):
                batch[key] = objects(values)
            else:
                arrays = [np.asarray(value) for value in values]
                if len(shapes := {array.shape for array in arrays}) > 1:
                    found = " and ".join(map(str, sorted(shapes)[:2]))
                    raise UsageError(
                        f'transform= gave "{key}" the shapes {found}: make them one, or pass resize='
                    )
                batch[key] = np.stack(arrays)
        return batch


def _listed(keys: Keys) -> list[str]:
    if isinstance(keys, str):
        return [keys]
    if not (isinstance(keys, Sequence) and keys and all(isinstance(key, str) for key in keys)):
        raise UsageError(f"x= and y= take a key or a list of keys, not {keys!r}")
    return list(keys)


def _size(resize: Any) -> Size | None:
    if resize is None:
        return None
    sides = tuple(resize) if isinstance(resize, tuple | list) and len(resize) == 2 else (resize, resize)
    for side in sides:
        check_whole("resize", side, 1)
    return int(sides[0]), int(sides[1])
