"""The image of a record: stored, decoded and resized."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from evenshard.common.machine import cores
from evenshard.errors import DataError
from evenshard.format.record_schema import Feature, Pixels
from evenshard.readers.fields import Block, Fixed, Parsed, objects

Size = tuple[int, int]
ADDITIONAL = "additional_channels"
_SMALL = 4_000  # bytes; below it, threads wait for the GIL longer than they decode


@dataclasses.dataclass(frozen=True)
class Image:
    key: str
    pixels: Pixels
    size: Size | None  # None where it varies
    parts: tuple[Fixed, ...]  # the encoded image, and then any of: further channels, height, width

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(part.key for part in self.parts)

    @property
    def features(self) -> tuple[Feature, ...]:
        return tuple(part.feature for part in self.parts)

    def block(self, parsed: Parsed) -> Block:
        return {key: column for part in self.parts for key, column in part.block(parsed).items()}

    def decoded(
        self, block: Block, resize: Size | None, stacked: bool, threads: int, place: Callable[[int], str]
    ) -> np.ndarray:
        """One array of all the images if `stacked`, and else an object for each."""
        rows, size = range(len(block[self.key])), resize or self.size
        if stacked and size:
            images = np.empty((len(rows), *size, self.pixels.channels), self.pixels.dtype)
        else:
            images = objects(None for _ in rows)

        def decode(share: range) -> None:
            for row in share:
                try:
                    image = self._decode(block, row, resize)
                except (ValueError, IndexError) as error:
                    raise DataError(f"{place(row)}: cannot decode its image: {error}") from None
                images[row] = image if stacked else np.require(image, requirements=("C", "W"))

        threads = min(threads, len(rows)) if len(block[self.key][0]) > _SMALL else 1
        if threads == 1:
            decode(rows)
        else:
            # A pool that outlived the batch would not survive a fork.
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(decode, (rows[first : first + 4] for first in rows[::4])))
        return images

    def _decode(self, block: Block, row: int, resize: Size | None) -> np.ndarray:
        from evenshard.imaging import decoding

        parts = [block[self.key][row], *(block[ADDITIONAL][row] if len(self.pixels.parts) > 1 else ())]
        raw = any(bands.raw for bands in self.pixels.parts)
        height, width = (block["height"][row], block["width"][row]) if raw else (0, 0)
        if resize:
            return decoding.decode_resized(self.pixels, parts, height, width, resize)
        return decoding.decode_record(self.pixels, parts, height, width)


def usable_threads() -> int:
    return min(16, cores())
