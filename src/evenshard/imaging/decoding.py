"""Decodes the JPEG, PNG and raw images that records hold. Builds and readers both see pixels through this."""

import contextlib
from collections.abc import Callable, Sequence

import cv2
import numpy as np
import simplejpeg

from evenshard.errors import BadRecord
from evenshard.format.record_schema import Bands, Pixels
from evenshard.imaging.jpeg_segments import tidied

JPEG_MAGIC = b"\xff\xd8\xff"
PNG_MAGIC = b"\x89PNG\r\n\x1a\n"
# Channels by PNG colour type. A palette has four where it has transparency.
PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}
_OPENCV_TYPES = frozenset(map(np.dtype, ("uint8", "uint16", "int16", "float32", "float64")))


def decode_with_opencv(data: bytes, flags: int) -> np.ndarray:
    """Height × width × channels, in RGB order, with no EXIF turn."""
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise BadRecord("its pixel data is damaged or cut short")
    if image.ndim == 2:
        return image[:, :, None]
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB if image.shape[2] == 3 else cv2.COLOR_BGRA2RGBA, image)


def least_decoded(stored: tuple[int, int], wanted: tuple[int, int]) -> tuple[int, int]:
    """How far libjpeg may shrink a picture that will be resized, or zeros for not at all.

    It skips the detail that would be lost anyway, and twice the size keeps the result sharp.
    """
    far = all(side >= 4 * to for side, to in zip(stored, wanted, strict=True))
    return (2 * wanted[0], 2 * wanted[1]) if far else (0, 0)


def libjpeg(
    data: bytes | bytearray,
    colours: str,
    least: tuple[int, int] = (0, 0),
    strict: bool = True,
    buffer: np.ndarray | None = None,
) -> np.ndarray:
    """The one call to libjpeg. It may shrink the picture, to no less than the height and width in `least`.

    A failure is a ValueError, and with `strict` so is a warning.
    """
    return simplejpeg.decode_jpeg(
        data, colours, min_height=least[0], min_width=least[1], buffer=buffer, strict=strict
    )


def colours_of(channels: int) -> str:
    return "GRAY" if channels == 1 else "RGB"


def decode_jpeg(data: bytes, channels: int, least: tuple[int, int] = (0, 0)) -> np.ndarray:
    """A stored JPEG, however untidy. `jpeg.decode` is for inputs, where damage must be told from that."""
    try:
        return libjpeg(data, colours_of(channels), least)
    except ValueError as error:
        unusual, data = "subsampling" in str(error), tidied(data, 3)
    # Only OpenCV knows the unusual chroma samplings, and it prints libjpeg's warnings.
    if not unusual:
        with contextlib.suppress(ValueError):
            return libjpeg(data, colours_of(channels), least, strict=False)
    flag = cv2.IMREAD_GRAYSCALE if channels == 1 else cv2.IMREAD_COLOR
    return decode_with_opencv(data, flag | cv2.IMREAD_IGNORE_ORIENTATION)


def decode_png(data: bytes) -> np.ndarray:
    image = decode_with_opencv(data, cv2.IMREAD_UNCHANGED)
    colour_type = data[25]
    # OpenCV makes RGBA of grey with alpha, and of RGB with one transparent colour.
    if image.shape[2] == 4 and colour_type in (0, 2, 4):
        return image[:, :, ::3] if colour_type == 4 else image[:, :, : PNG_CHANNELS[colour_type]]
    return image


def conform(image: np.ndarray, bands: Bands) -> np.ndarray:
    """A stray grey, alpha or 16-bit image as the rest of its set is, the way TensorFlow converts it."""
    if bands.dtype == "uint8" and image.itemsize == 2:
        image = (image >> 8).astype(np.uint8)
    if image.shape[2] == bands.channels:
        return image
    if image.shape[2] < 3 and bands.channels == 3:
        return np.repeat(image[:, :, :1], 3, axis=2)
    return image[:, :, : bands.channels]


def decode_part(
    data: bytes, bands: Bands, height: int, width: int, least: tuple[int, int] = (0, 0)
) -> np.ndarray:
    """With `least`, a JPEG may come smaller, down to that height and width, for a fraction of the work."""
    if bands.raw:
        dtype = np.dtype(bands.dtype).newbyteorder("<")
        return np.frombuffer(data, dtype).reshape(height, width, bands.channels)
    is_jpeg = data[:3] == JPEG_MAGIC
    return conform(decode_jpeg(data, bands.channels, least) if is_jpeg else decode_png(data), bands)


def stack(images: Sequence[np.ndarray], dtype: str) -> np.ndarray:
    """Parts of mixed depth widen with their values unchanged."""
    parts = [image.astype(dtype, copy=False) for image in images]
    if len(parts) == 1:
        return parts[0]
    stacked = np.empty((*parts[0].shape[:2], sum(part.shape[2] for part in parts)), dtype)
    if dtype in ("uint8", "uint16", "float32") and stacked.shape[2] <= 128:
        # Many times faster than NumPy along the last axis.
        cv2.mixChannels(
            parts, [stacked], [n for channel in range(stacked.shape[2]) for n in (channel, channel)]
        )
        return stacked
    return np.concatenate(parts, axis=2, out=stacked)


def decode_record(pixels: Pixels, parts: Sequence[bytes], height: int, width: int) -> np.ndarray:
    """From `image/encoded` and then each of `image/additional_channels/encoded`."""
    decoded = [
        decode_part(data, bands, height, width) for data, bands in zip(parts, pixels.parts, strict=True)
    ]
    return stack(decoded, pixels.dtype)


def decode_resized(
    pixels: Pixels, parts: Sequence[bytes], height: int, width: int, size: tuple[int, int]
) -> np.ndarray:
    """A lone JPEG is shrunk while it is decoded, as in a build."""
    if len(parts) == 1 and parts[0][:3] == JPEG_MAGIC and not pixels.parts[0].raw:
        with contextlib.suppress(ValueError, KeyError):  # an untidy file takes the long way
            least = least_decoded(simplejpeg.decode_jpeg_header(parts[0])[:2], size)
            return resize(libjpeg(parts[0], colours_of(pixels.channels), least), *size)
    return resize(decode_record(pixels, parts, height, width), *size)


def resize(image: np.ndarray, height: int, width: int, nearest: bool = False) -> np.ndarray:
    """By area when shrinking and bilinear otherwise; any number of channels, any type."""
    if image.shape[:2] == (height, width):
        return image
    shrinks = height <= image.shape[0] and width <= image.shape[1]
    method = cv2.INTER_NEAREST_EXACT if nearest else cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    halves = zip((height, width), image.shape, strict=False)
    by_halves = image.dtype == np.uint8 and not nearest and all(to < side <= 4 * to for to, side in halves)

    def resized(group: np.ndarray) -> np.ndarray:
        if by_halves:
            # The area filter is slow but for exact halves. A bilinear step to twice the size skips no pixel here.
            group = cv2.resize(group, (2 * width, 2 * height))
        return cv2.resize(group, (width, height), interpolation=method)

    return through_opencv(image, resized)


def through_opencv(image: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Applies a function that takes at most four channels, and only OpenCV's types, to any image."""
    if image.dtype not in _OPENCV_TYPES:
        exact = through_opencv(image.astype(np.float64), function)
        return (exact if image.dtype.kind == "f" else exact.round()).astype(image.dtype)
    if image.shape[2] > 4:
        groups = (image[:, :, first : first + 4] for first in range(0, image.shape[2], 4))
        return np.concatenate([through_opencv(group, function) for group in groups], axis=2)
    changed = function(image)
    return changed if changed.ndim == 3 else changed[:, :, None]
