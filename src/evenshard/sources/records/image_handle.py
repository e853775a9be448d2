"""An image as a record holds it: where its bytes are, and its pixels on request."""

import dataclasses
from typing import Any, NamedTuple

import cv2
import numpy as np

from evenshard import storage
from evenshard.common.hashing import content_hash
from evenshard.errors import DataError
from evenshard.format.record_schema import Bands, Pixels
from evenshard.imaging import decoding, formats
from evenshard.imaging.thumbnails import padded_of

_ANY_SIZE = 2**40  # the image has passed --max-pixels already


class Place(NamedTuple):
    """Of bytes that stay in their file."""

    path: str
    offset: int
    size: int
    hash: int

    def read(self) -> bytes:
        (data,) = storage.read_ranges([self.path], [self.offset], [self.size])
        if isinstance(data, OSError):
            raise data
        if content_hash(data) != self.hash:
            raise DataError(f"{self.path} changed during the build: run it again")
        return data


@dataclasses.dataclass(eq=False, repr=False)
class ImageHandle:
    """`np.asarray(handle)` decodes it, as a reader would. `bytes`, `height` and `width` need no decoding."""

    height: int
    width: int
    channels: int  # as stored: a grey photo among colour ones has 1, and decodes to 3
    format: str
    parts: tuple[Place | bytes, ...]  # the main image, then each further channel that is stored apart
    pixels: Pixels
    hash: int
    nodata: tuple[float | None, ...]  # of each part
    _datas: Any = None
    _images: list[np.ndarray] | None = None

    def part_bytes(self) -> tuple[bytes, ...]:
        self._datas = self._datas or tuple(p.read() if isinstance(p, Place) else p for p in self.parts)
        return self._datas

    def images(self) -> list[np.ndarray]:
        """Each part's pixels, which must not be changed. Damage is a BadRecord."""
        if self._images is None:
            self._images = list(map(self._decoded, self.part_bytes(), self.pixels.parts))
        return self._images

    def _decoded(self, data: bytes, bands: Bands) -> np.ndarray:
        if bands.raw:
            return decoding.decode_part(data, bands, self.height, self.width)
        return decoding.conform(formats.decode_to_measure(data, formats.read_header(data, _ANY_SIZE)), bands)

    def release(self) -> None:
        """Forgets what can be read again."""
        self._datas = self._images = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_datas": None, "_images": None}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Always the caller's own, to change at will."""
        parts = list(map(_compact, self.images()))
        image = decoding.stack(parts, self.pixels.dtype)
        return image.astype(dtype or image.dtype, copy=any(image is own for own in self.images()))

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.pixels.channels

    def __repr__(self) -> str:
        return f"<{self.format} image, {self.width}×{self.height}, {self.pixels.channels} of {self.pixels.dtype}>"

    @property
    def bytes(self) -> "bytes":  # last, as it hides the type
        return self.part_bytes()[0]


def _compact(image: np.ndarray) -> np.ndarray:
    """A photo is decoded with a fourth channel of padding, which OpenCV drops far faster than NumPy."""
    padded = padded_of(image)
    return image if padded is None else cv2.cvtColor(padded, cv2.COLOR_RGBA2RGB)
