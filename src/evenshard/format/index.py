"""Reads a shard's index: an `offset size` line for each record. `tfrecord.index_text` writes it."""

import io

import numpy as np

from evenshard.common import columns
from evenshard.format.tfrecord import FRAMING


def parse(text: bytes) -> np.ndarray:
    """Where each record starts, and then where the last ends. Any other text is a ValueError.

    The first lines of an index are an index too.
    """
    if not text.decode("ascii").strip():
        raise ValueError("it is empty")
    starts, sizes = np.loadtxt(io.BytesIO(text), np.int64, comments=None, ndmin=2).T
    offsets = columns.offsets_of(sizes)
    if (starts != offsets[:-1]).any() or (sizes < FRAMING).any() or offsets.min() < 0:
        raise ValueError("its records do not lie end to end")
    return offsets
