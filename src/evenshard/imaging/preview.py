"""A record as pictures to look at: 8-bit RGB with its mask and boxes drawn, and each further channel in grey."""

import colorsys
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from evenshard.format.image_keys import CLASS_LABEL, CLASS_TEXT, CORNERS, MASK
from evenshard.format.record_schema import Bands, Feature, Pixels
from evenshard.imaging import decoding
from evenshard.imaging.masks import IGNORE

_EXTRA = "image/additional_channels/encoded"
_CORNERS = [f"image/object/bbox/{corner}" for corner in CORNERS]
# What `pictures` reads of a record.
FEATURES = (
    Feature("image/encoded", "bytes", "bytes"),
    Feature(_EXTRA, "bytes", "bytes", (None,)),
    Feature("image/height", "int64", "int64"),
    Feature("image/width", "int64", "int64"),
    *(Feature(key, "float32", "float", (None,)) for key in _CORNERS),
    CLASS_LABEL,
    CLASS_TEXT,
    MASK,
)


def class_colour(number: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep the hues of neighbouring numbers far apart."""
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.75, 1))


def pictures(record: Mapping[str, Any], pixels: Pixels, side: int | None = None) -> list[np.ndarray]:
    """From a record parsed by FEATURES: height × width × 3, then height × width × 1 for each further channel.

    With `side`, they are thumbnails no longer than that, and boxes have no captions. Damage is a BadRecord.
    """
    height, width = record["image/height"], record["image/width"]
    scale = min(1, side / max(height, width)) if side else 1
    size = max(1, round(height * scale)), max(1, round(width * scale))
    parts = zip([record["image/encoded"], *(record.get(_EXTRA) or ())], pixels.parts, strict=True)
    image = decoding.stack([_decoded(*part, (height, width), size) for part in parts], pixels.dtype)
    colours = 3 if image.shape[2] >= 3 else 1
    main = np.repeat(_eight_bits(image[:, :, :colours]), 3 // colours, axis=2)
    if mask := record.get(MASK.name):
        main = _tinted(main, decoding.resize(decoding.decode_png(mask), *size, nearest=True)[:, :, 0])
    boxes = np.array([record.get(key) or () for key in _CORNERS]).T
    _draw(main, boxes, record.get(CLASS_LABEL.name) or (), () if side else record.get(CLASS_TEXT.name) or ())
    return [main, *(_stretched(image[:, :, c : c + 1]) for c in range(colours, image.shape[2]))]


def _decoded(data: bytes, bands: Bands, full: tuple[int, int], size: tuple[int, int]) -> np.ndarray:
    least = size if size != full else (0, 0)
    return decoding.resize(decoding.decode_part(data, bands, *full, least), *size)


def _eight_bits(image: np.ndarray) -> np.ndarray:
    """A photo that was widened to stack with a deeper channel keeps its look."""
    if image.dtype == np.uint8 or (image.min() >= 0 and 127 < image.max() <= 255):
        return image.astype(np.uint8)
    return _stretched(image)


def _stretched(image: np.ndarray) -> np.ndarray:
    """From black to white over all but the outermost hundredths of the values."""
    step = max(image.shape[:2]) // 100 + 1
    sample = image[::step, ::step].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    low, high = np.percentile(sample, (1, 99)) if len(sample) else (0, 0)
    if low == high:  # a sparse mask
        low, high = min(low, 0), image.max(initial=0, where=np.isfinite(image))
    with np.errstate(all="ignore"):
        return (np.nan_to_num((image - np.float64(low)) / (high - low)).clip(0, 1) * 255).astype(np.uint8)


def _tinted(picture: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Each class in its colour, and "ignore" in white. Class 0, usually the background, is left clear."""
    colours = np.array([*map(class_colour, range(IGNORE)), (255, 255, 255)], np.uint8)
    blended = cv2.addWeighted(picture, 0.5, colours[mask.clip(0, IGNORE)], 0.5, 0)
    return np.where(mask[:, :, None] > 0, blended, picture)


def _draw(picture: np.ndarray, boxes: np.ndarray, numbers: Sequence[int], captions: Sequence[str]) -> None:
    height, width = picture.shape[:2]
    thickness = max(1, round(max(height, width) / 240))
    corners = (
        (boxes * (width, height, width, height)).round().clip(0, (width - 1, height - 1) * 2).astype(int)
    )
    for (left, top, right, bottom), number in zip(corners.tolist(), numbers, strict=True):
        cv2.rectangle(picture, (left, top), (right, bottom), class_colour(number), thickness)
    font = cv2.FONT_HERSHEY_SIMPLEX, 0.3 + thickness / 16
    for (left, top, _, _), number, caption in zip(corners.tolist(), numbers, captions, strict=False):
        (wide, high), below = cv2.getTextSize(caption[:40], *font, 1)
        top = max(0, top - high - below - 2)
        cv2.rectangle(
            picture, (left, top), (left + wide + 2, top + high + below + 2), class_colour(number), -1
        )
        cv2.putText(picture, caption[:40], (left + 1, top + high + 1), *font, (0, 0, 0), 1, cv2.LINE_AA)
