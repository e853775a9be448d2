"""Where to crop a picture, and where its boxes then lie. Every function works on a whole batch."""

import numpy as np

_TRIES = 10
_ASPECTS = (3 / 4, 4 / 3)
RANDOM_NUMBERS = 2 * _TRIES + 2  # that `random` takes for each picture

# Sizes are rows of height and width. Crops are rows of top, left, height and width, in pixels.


def whole(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([np.zeros_like(sizes), sizes], axis=1)


def centered(sizes: np.ndarray, aspects: np.ndarray | float) -> np.ndarray:
    """The largest crops whose width is `aspects` times their height."""
    fitted = np.stack([sizes[:, 1] / aspects, sizes[:, 0] * aspects], axis=1).round()
    sides = fitted.clip(1, sizes).astype(np.int64)
    return np.concatenate([(sizes - sides) // 2, sides], axis=1)


def random(sizes: np.ndarray, scale: tuple[float, float], uniform: np.ndarray) -> np.ndarray:
    """The random resized crop of Inception and torchvision, from a row of numbers in [0, 1) for each picture.

    It draws a share of the area and an aspect until they fit, and after ten tries takes the centre.
    """
    for_area, for_aspect, for_corner = np.split(uniform, [_TRIES, 2 * _TRIES], axis=1)
    areas = sizes.prod(axis=1, keepdims=True) * (scale[0] + for_area * (scale[1] - scale[0]))
    aspects = _ASPECTS[0] * (_ASPECTS[1] / _ASPECTS[0]) ** for_aspect
    tried = np.sqrt(np.stack([areas / aspects, areas * aspects], axis=2)).round().astype(np.int64)
    fits = ((tried > 0) & (tried <= sizes[:, None])).all(axis=2)
    sides = tried[np.arange(len(sizes)), fits.argmax(axis=1)]
    corners = (for_corner * (sizes - sides + 1)).astype(np.int64)
    fallback = centered(sizes, (sizes[:, 1] / sizes[:, 0]).clip(*_ASPECTS))
    return np.where(fits.any(axis=1, keepdims=True), np.concatenate([corners, sides], axis=1), fallback)


def moved_boxes(boxes: np.ndarray, sizes: np.ndarray, crops: np.ndarray, flips: np.ndarray) -> np.ndarray:
    """`xmin, ymin, xmax, ymax` from 0 to 1, cut to the crop. Each argument has a row for each box."""
    pixels = boxes * sizes[:, [1, 0, 1, 0]]
    moved = ((pixels - crops[:, [1, 0, 1, 0]]) / crops[:, [3, 2, 3, 2]]).clip(0, 1)
    mirrored = moved[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0)
    return np.where(flips[:, None], mirrored, moved).astype(boxes.dtype)


def is_visible(boxes: np.ndarray) -> np.ndarray:
    """A box that only touches the crop's edge is left a sliver by float32's rounding."""
    return (boxes[:, 2:] - boxes[:, :2] > 1e-5).all(axis=1)
