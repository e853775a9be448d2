"""The last step for a batch of images: float32 of mean 0 and deviation 1, and the channels first."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

_SPLIT_FROM = 48 * 48  # pixels; for fewer, a call to OpenCV for each image costs more than it saves


class Normalizer:
    def __init__(self, mean: ArrayLike, std: ArrayLike) -> None:
        self._mean, self._scale = np.array(mean, np.float32), (1 / np.array(std, float)).astype(np.float32)

    def apply(self, images: np.ndarray, channels_first: bool) -> None:
        """In place, on a batch of float32."""
        if channels_first:
            images -= self._mean[:, None, None]
            images *= self._scale[:, None, None]
        else:  # by whole rows, since NumPy is slow along a short last axis
            width = images.shape[2]
            rows = images.reshape(-1, width * len(self._mean))
            rows -= np.tile(self._mean, width)
            rows *= np.tile(self._scale, width)


def finish(images: np.ndarray, out: np.ndarray, normalizer: Normalizer | None, channels_first: bool) -> None:
    """From images × height × width × channels."""
    _, height, width, channels = images.shape
    if channels_first and images.dtype == np.uint8 and channels <= 4 and height * width >= _SPLIT_FROM:
        for image, planes in zip(images, out, strict=True):
            for channel, plane in enumerate(cv2.split(image)):
                planes[channel] = plane
    else:
        out[...] = images.transpose(0, 3, 1, 2) if channels_first else images
    if normalizer:
        normalizer.apply(out, channels_first)
