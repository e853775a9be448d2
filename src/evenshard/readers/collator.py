"""Turns parsed rows into the records and batches that were asked for."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

import numpy as np

from evenshard.errors import UsageError
from evenshard.imaging import crops
from evenshard.readers import labels
from evenshard.readers.fields import Block, Field, Listed, objects
from evenshard.readers.image_options import ImageOptions
from evenshard.readers.images import ADDITIONAL, Image
from evenshard.readers.keys import BOX_COUNT, BOXES, Keymap
from evenshard.readers.memory import Recycler
from evenshard.readers.picks import Keys, Picks
from evenshard.readers.randomness import Randomness

if TYPE_CHECKING:
    from evenshard.readers.decoder import Decoder, Decoding, Geometry

Record = dict[str, Any]
Transform = Callable[..., Record]
_FEW_CLASSES = 256  # one-hot labels of so many are cheap to make for many steps at once


@dataclasses.dataclass(frozen=True)
class Started:
    """Rows whose images may still be decoding."""

    block: Block
    randomness: Randomness
    decodings: list["Decoding"]


class Collator:
    def __init__(
        self,
        keymap: Keymap,
        decode: bool = True,
        image_options: ImageOptions | None = None,
        num_classes: int | None = None,
        transform: Transform | None = None,
        x: Keys | None = None,
        y: Keys | None = None,
        collate: Callable[[list[Any]], Any] | None = None,
    ) -> None:
        if transform is not None and not callable(transform):
            raise UsageError(
                f"transform= takes a function from a record's dict to another, not {transform!r}"
            )
        self._keymap, self.image_options = keymap, image_options or ImageOptions()
        self.transform, self._takes_rng, self.collate = transform, _takes_rng(transform), collate
        self.picks = Picks(keymap, x, y)
        self.fields = self._needed_fields(decode)
        self.decoders = self._decoders() if decode else []
        self._one_hot = None if num_classes is None else labels.OneHot(keymap, num_classes)
        self._labels = [field for field in keymap.label_fields if field in self.fields]
        hot = self._labels if self._one_hot else []
        self.lists = [field for field in self.fields if isinstance(field, Listed) and field not in hot]
        if not transform:
            self.picks.check_known(keymap.keys)
            self.picks.check_fillers(self.fields, [] if collate else self.lists)

    def _wants(self, keys: tuple[str, ...]) -> bool:
        return bool(self.transform) or self.picks.wants(keys)

    @property
    def _moves_boxes(self) -> bool:
        return self.image_options.moves and any(self._wants(field.keys) for field in self._keymap.box_fields)

    def _needed_fields(self, decode: bool) -> list[Field]:
        also = set()
        if self._keymap.images:
            also.add(self._keymap.name)  # so that an image that does not decode can be named
        if decode and self._moves_boxes:
            also.update([BOXES, self._keymap.images[0].key])
        return [field for field in self._keymap.fields if self._wants(field.keys) or field.keys[0] in also]

    def _decoders(self) -> list["Decoder"]:
        images = [field for field in self.fields if isinstance(field, Image)]
        images = [image for image in images if self._wants(image.decoded_keys) or self._moves_boxes]
        if not images:
            return []
        from evenshard.readers.decoder import Decoder  # tables need no OpenCV

        return [Decoder(image, self.image_options, self._keymap.name) for image in images]

    @property
    def runs_users_code(self) -> bool:
        return bool(self.transform or self.collate)

    @property
    def sizes_vary(self) -> bool:
        """Whether the images make no batch, unless the transform sees to it."""
        return not self.collate and any(decoder.size is None for decoder in self.decoders)

    @property
    def is_rowwise(self) -> bool:
        """Whether one batch of many steps is cheap, and equals their batches end to end."""
        many_classes = self._one_hot is not None and self._one_hot.columns > _FEW_CLASSES
        return not (self.runs_users_code or self.decoders or self.lists or many_classes)

    def start(
        self,
        block: Block,
        randomness: Randomness,
        pool: Executor | None = None,
        memory: Recycler | None = None,
        apart: bool = False,
    ) -> Started:
        """With a pool, the images decode there meanwhile. apart: for `records`, rather than `batch`."""
        stacked, memory = not (apart or self.runs_users_code), memory or Recycler()
        decodings = [decoder.start(block, randomness, stacked, pool, memory) for decoder in self.decoders]
        return Started(block, randomness, decodings)

    def batch(self, started: Started) -> Any:
        if self.collate:
            return self.collate([self.picks.apply(record) for record in self.records(started)])
        return self.picks.apply(self.whole_batch(started))

    def whole_batch(self, started: Started) -> Block:
        if self.transform:
            batch = self._stacked(self.records(started))
            self.picks.check_known(list(batch))
            return batch
        batch = self._finished(started)
        for field in self.lists:
            batch |= field.padded(batch[field.key])
        return batch

    def records(self, started: Started) -> list[Record]:
        """Lists have their own lengths, so they come with no count."""
        block = self._finished(started)
        for field in self.lists:
            block[field.key] = objects(row.copy() for row in block[field.key])  # they may be held in memory
            block.pop(field.count, None)
        records = [dict(zip(block, row, strict=True)) for row in zip(*block.values(), strict=True)]
        if self.transform and self._takes_rng:
            generator = started.randomness.generator
            records = [self.transform(record, rng=generator(row)) for row, record in enumerate(records)]
        elif self.transform:
            records = list(map(self.transform, records))
        return list(map(self._with_finished_images, records)) if self.image_options.finishes else records

    def _with_finished_images(self, record: Record) -> Record:
        for decoder in self.decoders:
            key = decoder.image.key
            if not isinstance(record, Mapping) or key not in record:
                raise UsageError(f'transform= must return a dict with "{key}", to normalize or transpose it')
            record = {**record, key: decoder.finish(record[key])}
        return record

    def _finished(self, started: Started) -> Block:
        block = dict(started.block)
        for decoder, decoding in zip(self.decoders, started.decodings, strict=True):
            for task in decoding.tasks:
                task.result()
            block |= decoding.columns
            if len(decoder.image.pixels.parts) > 1:
                del block[ADDITIONAL]
            if decoding.geometry and self._moves_boxes:
                block |= self._moved_boxes(block, decoding.geometry)
        for field in self._labels:
            if self._keymap.new_numbers:
                block |= labels.renumbered(field, block, self._keymap.new_numbers)
            if self._one_hot:
                block[field.key] = self._one_hot.of(field, block)
        return block

    def _moved_boxes(self, block: Block, geometry: "Geometry") -> Block:
        """A box that is cut away takes its label and all else with it."""
        images = len(block[BOXES])
        rows = np.arange(images).repeat(block[BOX_COUNT])
        flat = {
            field.key: np.concatenate(list(block[field.key]))
            for field in self._keymap.box_fields
            if field.key in block
        }
        flat[BOXES] = crops.moved_boxes(
            flat[BOXES], geometry.sizes[rows], geometry.crops[rows], geometry.flips[rows]
        )
        visible = crops.is_visible(flat[BOXES]) | (self.image_options.crop is None)
        counts = np.bincount(rows[visible], minlength=images)
        ends = counts.cumsum()[:-1]
        return {key: objects(np.split(values[visible], ends)) for key, values in flat.items()} | {
            BOX_COUNT: counts
        }

    def _stacked(self, records: list[Record]) -> Block:
        if not all(isinstance(record, Mapping) and record.keys() == records[0].keys() for record in records):
            raise UsageError("transform= must return the record's dict, with the same keys each time")
        lists, batch = {field.key: field for field in self.lists}, dict[str, np.ndarray]()
        for key in records[0]:
            values = [record[key] for record in records]
            if key not in lists:
                batch[key] = _stacked_values(key, values)
                continue
            padded, count = lists[key].padded([np.asarray(value) for value in values]), lists[key].count
            if not np.array_equal(batch.get(count, padded[count]), padded[count]):
                raise UsageError(f'transform= left "{key}" with another length than the boxes have')
            batch |= padded
        return batch


def _stacked_values(key: str, values: list[Any]) -> np.ndarray:
    if isinstance(values[0], str | bytes):
        return objects(values)
    arrays = [np.asarray(value) for value in values]
    if len(shapes := {array.shape for array in arrays}) > 1:
        two = " and ".join(map(str, sorted(shapes)[:2]))
        raise UsageError(f'transform= gave "{key}" the shapes {two}: make them one, or pass resize=')
    return np.stack(arrays)


def _takes_rng(transform: Transform | None) -> bool:
    try:
        return transform is not None and "rng" in inspect.signature(transform).parameters
    except ValueError:  # a built-in, such as dict
        return False
