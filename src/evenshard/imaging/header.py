"""What an image file says of itself, before any pixel is decoded."""

import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Header(NamedTuple):
    format: str
    height: int  # before any EXIF turn
    width: int
    channels: int
    dtype: str
    decode: Callable[..., np.ndarray]  # from the bytes and this header: height × width × channels, unturned
    orientation: int = 1
    # Why the bytes cannot be stored as they are, as a phrase for the summary.
    repair: str | None = None
    lossy: bool = False
    nodata: float | None = None
    palette: bool = False  # `decode` then takes `indices=True`, to give those and not their colours
    all_bands_are_data: bool = False  # so a second or fourth is no alpha, which may be dropped

    def upright_size(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation > 4 else (self.height, self.width)


def exif_orientation(exif: bytes) -> int:
    """From the TIFF structure in a JPEG's APP1 or a PNG's eXIf. Anything malformed is upright."""
    order = {b"II": "<", b"MM": ">"}.get(exif[:2])
    try:
        if order:
            (at,) = struct.unpack_from(order + "I", exif, 4)
            (count,) = struct.unpack_from(order + "H", exif, at)
            for entry in range(at + 2, at + 2 + 12 * count, 12):
                tag, kind = struct.unpack_from(order + "HH", exif, entry)
                if tag == 0x112:
                    (value,) = struct.unpack_from(order + ("I" if kind == 4 else "H"), exif, entry + 8)
                    return value if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1


def upright(image: np.ndarray, orientation: int) -> np.ndarray:
    if orientation > 4:
        image = image.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        image = image[:, ::-1]
    return image[::-1] if orientation in (3, 4, 7, 8) else image
