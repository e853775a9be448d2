"""Memory for batches."""

import collections
import math
import weakref

import numpy as np
from numpy.typing import DTypeLike

_ALIGNMENT = 64  # TensorFlow takes over an array that starts at a multiple of this, and copies any other
_RECYCLED_FROM = 1 << 20


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return _within(np.empty(size + _ALIGNMENT, np.uint8), size).view(dtype).reshape(shape)


def _within(memory: np.ndarray, size: int) -> np.ndarray:
    """Its base is no array, so every view of it keeps this very array alive."""
    return np.frombuffer(memory.data, np.uint8, size, -memory.ctypes.data % _ALIGNMENT)


class Recycler:
    """Uses a batch's memory again once no array or tensor refers to it. Fresh memory has to be cleared first."""

    def __init__(self) -> None:
        self._free: collections.deque[np.ndarray] = collections.deque(maxlen=2)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < _RECYCLED_FROM:
            return aligned(shape, dtype)
        memory = self._free.pop() if self._free else None
        if memory is None or len(memory) < size + _ALIGNMENT:
            memory = np.empty(size + _ALIGNMENT, np.uint8)
        lent = _within(memory, size)
        weakref.finalize(lent, self._free.append, memory).atexit = False
        return lent.view(dtype).reshape(shape)
