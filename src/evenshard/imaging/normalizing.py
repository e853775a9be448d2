"""The last step for a batch of images: float32 of mean 0 and deviation 1, and the channels first."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

_TABLE_FROM = 96 * 96  # pixels; for fewer, a call to OpenCV for each plane costs more than it saves
_MOST_CHANNELS = 4  # for OpenCV's fast paths


class Normalizer:
    def __init__(self, mean: ArrayLike, std: ArrayLike) -> None:
        self._mean, self._scale = np.array(mean, np.float32), (1 / np.array(std, float)).astype(np.float32)
        # The result for each 8-bit value, a row for each channel, rounded just as `_compute` rounds.
        self._tables = (np.arange(256, dtype=np.float32) - self._mean[:, None]) * self._scale[:, None]

    def apply(self, images: np.ndarray, out: np.ndarray, channels_first: bool) -> None:
        """From images × height × width × channels."""
        _, height, width, channels = images.shape
        if images.dtype != np.uint8 or channels > _MOST_CHANNELS:
            self._compute(images, out, channels_first)
        elif not channels_first:
            table = np.ascontiguousarray(self._tables.T)[None]
            cv2.LUT(images.reshape(-1, width, channels), table, out.reshape(-1, width, channels))
        elif height * width < _TABLE_FROM:
            self._compute(images, out, channels_first)
        else:
            for image, planes in zip(images, out, strict=True):
                for plane, table, target in zip(cv2.split(image), self._tables, planes, strict=True):
                    cv2.LUT(plane, table, target)

    def _compute(self, images: np.ndarray, out: np.ndarray, channels_first: bool) -> None:
        shape = (-1, 1, 1) if channels_first else (-1,)
        out[...] = images.transpose(0, 3, 1, 2) if channels_first else images
        out -= self._mean.reshape(shape)
        out *= self._scale.reshape(shape)


def finish(images: np.ndarray, out: np.ndarray, normalizer: Normalizer | None, channels_first: bool) -> None:
    """For images that are to be normalized, or to have their channels first, or both."""
    if normalizer:
        normalizer.apply(images, out, channels_first)
    else:
        out[...] = images.transpose(0, 3, 1, 2)
