"""Decodes, crops, flips and normalizes the images of a batch, in threads and straight into place."""

import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future

import cv2
import numpy as np

from evenshard.errors import DataError, UsageError
from evenshard.imaging import cropping, crops, decoding, normalizing
from evenshard.readers.fields import Block, objects
from evenshard.readers.image_options import ImageOptions
from evenshard.readers.images import ADDITIONAL, MASK, Image, Size
from evenshard.readers.memory import Recycler
from evenshard.readers.randomness import Randomness

_SMALL = 4_000  # stored bytes; below it, threads wait for the GIL longer than they decode
_TASK = 4  # images for a thread at a time: few enough to stay in the processor's cache


@dataclasses.dataclass(frozen=True)
class Geometry:
    """A row for each image."""

    sizes: np.ndarray
    crops: np.ndarray
    flips: np.ndarray


@dataclasses.dataclass(frozen=True)
class Decoding:
    """The arrays of a batch, which are filled once the tasks are done."""

    columns: Block
    geometry: Geometry | None
    tasks: list[Future[None]]


class Decoder:
    def __init__(self, image: Image, options: ImageOptions, name_key: str) -> None:
        self.image, self._options, self._name_key = image, options, name_key
        self.size = options.resize or image.size  # None where it varies
        self._has_raw_part = any(bands.raw for bands in image.pixels.parts)
        self._normalizer = normalizing.Normalizer(*options.normalize) if options.normalize else None

    def is_small(self, block: Block) -> bool:
        return len(block[self.image.key][0]) <= _SMALL

    def start(
        self, block: Block, randomness: Randomness, stacked: bool, pool: Executor | None, memory: Recycler
    ) -> Decoding:
        """One finished array of all the images if `stacked`, and else an object for each, left to `finish`."""
        count, geometry = len(randomness.draws), self._geometry(block, randomness)
        columns = self._empty_columns(count, stacked, memory)
        placements = (
            list(zip(geometry.crops.tolist(), geometry.flips.tolist(), strict=True)) if geometry else None
        )

        def decode(rows: range) -> None:
            out = columns[self.image.key][rows.start : rows.stop]
            finishes = stacked and self._options.finishes
            images = np.empty((len(rows), *self._shape), self.image.pixels.dtype) if finishes else out
            for at, row in enumerate(rows):
                crop, flip = placements[row] if placements else (None, False)
                try:
                    _put(images, at, self._picture(block, row, crop), flip)
                    if self.image.mask_dtype:
                        _put(columns[MASK], row, self._mask(block, row, crop), flip)
                except (ValueError, IndexError) as error:
                    raise self._undecodable(block, row, error) from None
            if finishes:
                normalizing.finish(images, out, self._normalizer, self._options.channels_first)

        share = count if self.is_small(block) and np.prod(self.size or 0) < 10_000 else _TASK
        shares = [range(first, min(count, first + share)) for first in range(0, count, share)]
        if pool is None:
            for rows in shares:
                decode(rows)
        return Decoding(columns, geometry, [pool.submit(decode, rows) for rows in shares] if pool else [])

    def finish(self, image: np.ndarray) -> np.ndarray:
        """One image, which a transform may have changed."""
        image = np.ascontiguousarray(image)
        if image.ndim != 3 or (self._normalizer and image.shape[2] != self.image.pixels.channels):
            raise UsageError(
                f'transform= gave "{self.image.key}" the shape {image.shape}, but normalize= and '
                f"channels_first= come after it, and need height × width × {self.image.pixels.channels}"
            )
        out = np.empty(
            (1, *self._finished_shape(image.shape)), np.float32 if self._normalizer else image.dtype
        )
        normalizing.finish(image[None], out, self._normalizer, self._options.channels_first)
        return out[0]

    @property
    def _shape(self) -> tuple[int, ...]:
        assert self.size
        return *self.size, self.image.pixels.channels

    def _finished_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[2], *shape[:2]) if self._options.channels_first else shape

    def _empty_columns(self, count: int, stacked: bool, memory: Recycler) -> Block:
        if not stacked:
            return {key: objects([None] * count) for key in self.image.decoded_keys}
        dtype = np.float32 if self._normalizer else self.image.pixels.dtype
        columns = {self.image.key: memory.empty((count, *self._finished_shape(self._shape)), dtype)}
        if self.image.mask_dtype:
            columns[MASK] = np.empty((count, *self._shape[:2]), self.image.mask_dtype)
        return columns

    def _geometry(self, block: Block, randomness: Randomness) -> Geometry | None:
        if not self._options.moves:
            return None
        sizes, uniform = self._stored_sizes(block), randomness.uniform(1 + crops.RANDOM_NUMBERS)
        if self._options.crop == "random":
            chosen = crops.random(sizes, self._options.crop_scale, uniform[:, 1:])
        elif self._options.crop == "center":
            chosen = crops.centered(sizes, self._shape[1] / self._shape[0])
        else:
            chosen = crops.whole(sizes)
        return Geometry(sizes, chosen, (uniform[:, 0] < 0.5) & bool(self._options.flip))

    def _stored_sizes(self, block: Block) -> np.ndarray:
        if "height" in self.image.keys:
            return np.stack([block["height"], block["width"]], axis=1)
        sizes = []
        for row, data in enumerate(block[self.image.key]):
            try:
                sizes.append(cropping.size_of(data))
            except (ValueError, IndexError) as error:
                raise self._undecodable(block, row, error) from None
        return np.array(sizes, np.int64)

    def _undecodable(self, block: Block, row: int, error: Exception) -> DataError:
        return DataError(f"{block[self._name_key][row]}: cannot decode its image: {error}")

    def _picture(self, block: Block, row: int, crop: Sequence[int] | None) -> np.ndarray:
        pixels, resize = self.image.pixels, self._options.resize
        parts = [block[self.image.key][row], *(block[ADDITIONAL][row] if len(pixels.parts) > 1 else ())]
        stored = (block["height"][row], block["width"][row]) if self._has_raw_part else (0, 0)
        blends = self.image.nodata_from is None
        if crop and self._options.crop:
            assert self.size
            if blends:
                return cropping.resize_crop(
                    cropping.decode_crop(pixels, parts, stored, crop, self.size), *self.size
                )
            image = cropping.cut(decoding.decode_record(pixels, parts, *stored), crop)
            return self._keeping_nodata(image, self.size, cropping.resize_crop)
        if resize and blends:
            return decoding.decode_resized(pixels, parts, stored[0], stored[1], resize)
        image = decoding.decode_record(pixels, parts, *stored)
        return self._keeping_nodata(image, resize, decoding.resize) if resize else image

    def _keeping_nodata(self, image: np.ndarray, size: Size, blend: Callable[..., np.ndarray]) -> np.ndarray:
        """Blending would turn "no data" into values, so those channels take the nearest pixel."""
        first = self.image.nodata_from
        nearest = decoding.resize(np.ascontiguousarray(image[:, :, first:]), *size, nearest=True)
        if not first:
            return nearest
        photo = blend(image[:, :, :first].astype(np.uint8), *size)
        return decoding.stack([photo, nearest], self.image.pixels.dtype)

    def _mask(self, block: Block, row: int, crop: Sequence[int] | None) -> np.ndarray:
        mask = decoding.decode_png(block[MASK][row])
        if mask.shape != (block["height"][row], block["width"][row], 1):
            raise ValueError(f"its mask has the shape {mask.shape}, and not one channel of the image's size")
        if mask.dtype != self.image.mask_dtype and mask.max() > 255:
            raise ValueError(f"its mask holds {mask.max()}, which is no class")
        mask = cropping.cut(mask, crop) if crop else mask
        mask = decoding.resize(mask, *self.size, nearest=True) if self.size else mask
        return mask[:, :, 0].astype(self.image.mask_dtype, copy=False)


def _put(images: np.ndarray, row: int, image: np.ndarray, flip: bool) -> None:
    """Always copies, since `image` may lie in a buffer that is used again."""
    if images.dtype == object:
        images[row] = np.array(image[:, ::-1] if flip else image, order="C")
    elif (
        flip
        and images.dtype == image.dtype == np.uint8
        and images.shape[1:] == image.shape
        and image.shape[2:] <= (4,)
    ):
        cv2.flip(image, 1, images[row])  # many times faster than NumPy
    else:
        images[row] = image[:, ::-1] if flip else image
