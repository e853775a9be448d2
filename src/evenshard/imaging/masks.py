"""Segmentation masks: from any image file to class indices, and from those to a one-channel PNG."""

import dataclasses
from collections.abc import Mapping

import cv2
import numpy as np

from evenshard.errors import BadRecord
from evenshard.imaging import formats, png
from evenshard.imaging.header import Header

IGNORE = 255
Colours = Mapping[int, int]  # from 0xRRGGBB to a class index
_NEAR_BLACK, _NEAR_WHITE = 64, 192  # how far JPEG moves the values of a black and white picture
_MOST_BLURRED = 0.02  # of such a picture's pixels
_SOFT_EDGE_VALUES = 16


@dataclasses.dataclass(frozen=True)
class Mask:
    indices: np.ndarray  # uint8, height × width, before any EXIF turn
    png: bytes | None = None  # those indices, where the file's own pixel data can be kept
    repair: str | None = None


def read_mask(data: bytes, header: Header, colours: Colours | None = None) -> Mask:
    """A palette's indices stay indices, unless `colours` say what each colour means."""
    if colours is not None:
        return Mask(_by_colour(formats.decode(data, header), header, colours))
    image = formats.decode(data, header, indices=True) if header.palette else formats.decode(data, header)
    indices = as_indices(one_channel(image))
    if header.lossy:
        return Mask(_black_and_white(indices), repair="lossy masks made black and white again")
    return Mask(
        indices, png.as_grey(data) if header.format == "png" and png.is_one_byte_a_pixel(data) else None
    )


def one_channel(image: np.ndarray) -> np.ndarray:
    first, channels = image[:, :, 0], image.shape[2]
    if channels in (2, 4) and image[:, :, -1].min() != image[:, :, -1].max():
        if not image[:, :, :-1].any():  # drawn in the alpha channel alone
            return image[:, :, -1]
        if first[image[:, :, -1] == 0].any():
            raise BadRecord("it has transparent pixels that are not 0: save it with one channel")
    if channels > 4:
        raise BadRecord(f"it has {channels} channels, and a mask has one")
    if channels > 2 and not (np.array_equal(first, image[:, :, 1]) and np.array_equal(first, image[:, :, 2])):
        raise BadRecord("it is drawn in colours: give each colour's class with --mask-colors FILE")
    return first


def as_indices(values: np.ndarray) -> np.ndarray:
    """As uint8. The highest 16-bit value and -1 mean what 255 does."""
    if values.dtype == np.uint8:
        return np.ascontiguousarray(values)
    with np.errstate(invalid="ignore"):
        indices = values.astype(np.uint8)
    wrong = (indices != values) & (values != 65535) & (values != -1)
    if wrong.any():
        raise BadRecord(
            f"it holds the value {values[wrong][0]}, and class indices run from 0 to {IGNORE - 1}"
        )
    return np.ascontiguousarray(indices)


def _black_and_white(values: np.ndarray) -> np.ndarray:
    counts = count_values(values)
    blank_or_bright = counts[0] == values.size or counts[_NEAR_WHITE:].any()
    if not blank_or_bright or counts[_NEAR_BLACK:_NEAR_WHITE].sum() > _MOST_BLURRED * values.size:
        raise BadRecord("it was saved with loss, as JPEG is, which changes class indices: save it as PNG")
    return cv2.threshold(values, 127, IGNORE, cv2.THRESH_BINARY)[1]


def _by_colour(image: np.ndarray, header: Header, colours: Colours) -> np.ndarray:
    if header.lossy or image.dtype != np.uint8 or image.shape[2] > 4:
        raise BadRecord("--mask-colors needs exact colours of 8 bits: save it as PNG")
    padded = np.zeros((*image.shape[:2], 4), np.uint8)
    planes = (2, 1, 0) if image.shape[2] > 2 else (0, 0, 0)
    cv2.mixChannels(
        [np.ascontiguousarray(image)], [padded], [n for to, of in enumerate(planes) for n in (of, to)]
    )
    values, lengths = _runs(padded.view("<u4"))
    distinct, which = np.unique(values, return_inverse=True)
    for colour in (colour for colour in distinct.tolist() if colour not in colours):
        rgb = " ".join(map(str, colour.to_bytes(3)))
        raise BadRecord(f"it has the colour {rgb}, which --mask-colors lacks: add a line for it")
    indices = np.array([colours[colour] for colour in distinct.tolist()], np.uint8)
    return np.repeat(indices[which], lengths).reshape(image.shape[:2])


def _runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value and length of each run. A mask has few, so this is far quicker than a visit to each pixel."""
    flat = values.ravel()
    ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), len(flat) - 1)
    lengths = ends + 1
    lengths[1:] -= ends[:-1] + 1
    return flat[ends], lengths


def count_values(indices: np.ndarray) -> np.ndarray:
    """How many pixels have each of the 256 values."""
    return np.bincount(*_runs(indices), minlength=256).astype(np.int64)


def check_edges(counts: np.ndarray) -> None:
    """Smoothing the edges of a black and white mask would make a class of every shade."""
    if (
        np.count_nonzero(counts[_NEAR_WHITE:IGNORE]) >= _SOFT_EDGE_VALUES
        and counts[IGNORE] > counts[1:IGNORE].max()
    ):
        raise BadRecord("its edges are smoothed, so its shades are no classes: save it with 0 and 255 alone")


def renumbered(indices: np.ndarray, numbers: Mapping[int, int]) -> np.ndarray:
    table = np.arange(256, dtype=np.uint8)
    table[list(numbers)] = list(numbers.values())
    return cv2.LUT(indices, table)
