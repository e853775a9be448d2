"""Decodes a part of a picture and resizes it, with as little work as that part needs."""

import contextlib
import math
import struct
import threading
from collections.abc import Sequence

import cv2
import numpy as np

from evenshard.format.record_schema import Pixels
from evenshard.imaging import decoding, jpeg_segments

Size = tuple[int, int]
Crop = Sequence[int]  # top, left, height, width

_BILINEAR_UP_TO = 1.25  # times smaller. So far, bilinear sampling is within a few levels of a true filter
_BLURRED_UP_TO = 4  # times smaller. Further, averaging by area comes first
_CHROMA_ROWS = 2  # below the crop, from which libjpeg blends its last row's colours
_FEW_ROWS = 16  # libjpeg decodes so many at once, so leaving out fewer saves nothing
_WHOLE_BELOW = 2_000  # bytes; such a JPEG decodes whole in the time that it takes to plan less
_LARGEST_BUFFER = 64 << 20
_scratch = threading.local()


def size_of(data: bytes) -> Size:
    """Of a JPEG or PNG, as it is stored."""
    if data[:3] == decoding.JPEG_MAGIC:
        return _jpeg_size(data, jpeg_segments.frame_start(data))
    if not data.startswith(decoding.PNG_MAGIC) or len(data) < 24:
        raise ValueError("it is no JPEG or PNG")
    width, height = struct.unpack_from(">II", data, 16)
    return height, width


def _jpeg_size(data: bytes, frame: int) -> Size:
    return data[frame + 5] << 8 | data[frame + 6], data[frame + 7] << 8 | data[frame + 8]


def decode_crop(pixels: Pixels, parts: Sequence[bytes], stored: Size, crop: Crop, wanted: Size) -> np.ndarray:
    """The crop, not yet resized, though a JPEG may have shrunk towards `wanted`.

    It may lie in memory that this thread's next call overwrites.
    """
    if len(parts) == 1 and not pixels.parts[0].raw and parts[0][:3] == decoding.JPEG_MAGIC:
        if len(parts[0]) < _WHOLE_BELOW:
            return cut(decoding.decode_jpeg(parts[0], pixels.channels), crop)
        with contextlib.suppress(ValueError):  # an untidy file takes the long way
            return _jpeg_crop(parts[0], pixels.channels, crop, wanted)
    return cut(decoding.decode_record(pixels, parts, *stored), crop)


def cut(image: np.ndarray, crop: Crop) -> np.ndarray:
    top, left, height, width = crop
    return image[top : top + height, left : left + width]


def _jpeg_crop(data: bytes, channels: int, crop: Crop, wanted: Size) -> np.ndarray:
    frame = jpeg_segments.frame_start(data)
    height, width = _jpeg_size(data, frame)
    shrink = _shrink_for(crop, wanted)
    rows = crop[0] + crop[2] + _CHROMA_ROWS * shrink
    # libjpeg stops early if the header gives a smaller height. It then warns of the rest of the file, so
    # warnings cannot tell of a file that was cut short, and its last marker has to.
    shortens = (
        rows + _FEW_ROWS <= height
        and data[frame + 1] == jpeg_segments.BASELINE
        and data.endswith(b"\xff\xd9")
    )
    source: bytes | bytearray = data
    if shortens:
        source, height = bytearray(data), rows
        source[frame + 5 : frame + 7] = rows.to_bytes(2, "big")
    least = -(-height // shrink), -(-width // shrink)
    buffer = _buffer(least[0] * least[1] * channels)
    colours = decoding.colours_of(channels)
    image = decoding.libjpeg(source, colours, least if shrink > 1 else (0, 0), not shortens, buffer)
    if image.shape[:2] != least:
        raise ValueError("libjpeg chose another scale")
    if shrink == 1:
        return cut(image, crop)
    top, left, bottom, right = (
        round(at / shrink) for at in (*crop[:2], crop[0] + crop[2], crop[1] + crop[3])
    )
    return image[top:bottom, left:right]


def _shrink_for(crop: Crop, wanted: Size) -> int:
    """As in `decoding.least_decoded`, twice the wanted size is left."""
    times = min(crop[2] // wanted[0], crop[3] // wanted[1])
    return 8 if times >= 16 else 4 if times >= 8 else 2 if times >= 4 else 1


def _buffer(size: int) -> np.ndarray | None:
    """Fresh memory for each picture would cost a page fault for every 4 KB."""
    if size > _LARGEST_BUFFER:
        return None
    if len(getattr(_scratch, "buffer", ())) < size:
        _scratch.buffer = np.empty(size, np.uint8)
    return _scratch.buffer


def resize_crop(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Bilinear with antialiasing, close to torchvision's. Each side is filtered by how far it shrinks."""
    if image.shape[:2] == (height, width):
        return image
    if (
        image.dtype == np.uint8
        and image.shape[2] == 3
        and image.shape[0] <= height
        and image.shape[1] <= width
    ):
        return cv2.resize(image, (width, height))  # as below, but tiny images feel every step

    def resized(group: np.ndarray) -> np.ndarray:
        rows, columns = group.shape[:2]
        if rows > _BLURRED_UP_TO * height or columns > _BLURRED_UP_TO * width:
            rows, columns = min(rows, 2 * height), min(columns, 2 * width)
            group = cv2.resize(group, (columns, rows), interpolation=cv2.INTER_AREA)
        (taps_x, sigma_x), (taps_y, sigma_y) = _blur(columns / width), _blur(rows / height)
        if taps_x > 1 or taps_y > 1:
            group = cv2.GaussianBlur(group, (taps_x, taps_y), sigma_x, sigmaY=sigma_y)
        return cv2.resize(group, (width, height))

    return decoding.through_opencv(image, resized)


def _blur(times: float) -> tuple[int, float]:
    """The taps and deviation of a Gaussian that, with bilinear sampling, is as wide as a triangle filter.

    That has a variance of times² / 6, and sampling alone 1 / 6. So few taps need a tenth more.
    """
    if times <= _BILINEAR_UP_TO:
        return 1, 1
    return 3 if times < 2.3 else 5, 1.1 * math.sqrt((times * times - 1) / 6)
