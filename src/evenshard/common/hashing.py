"""Hashes that are the same on every machine and in every run."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from evenshard.common import columns

content_hash = xxhash.xxh3_64_intdigest


def digest(data: bytes) -> str:
    """A file name for what `data` decides."""
    return xxhash.xxh3_128_hexdigest(data)


def hash_bytes(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter(map(content_hash, values), np.uint64)


def hash_values(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """As `hash_texts`, with no copy of each: for large values, with no nulls."""
    data, offsets = columns.unbinary(values)
    view, ends = memoryview(data.data), offsets.tolist()
    return hash_bytes(view[start:stop] for start, stop in itertools.pairwise(ends))


def hash_texts(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A null hashes as the empty text does."""
    return hash_bytes(texts.cast(pa.large_binary()).fill_null(b"").to_pylist())


def mix(values: np.ndarray, salt: int = 0) -> np.ndarray:
    """SplitMix64: a different one-to-one scramble of 64-bit integers for each salt."""
    x = values.astype(np.uint64) + np.uint64(content_hash(str(salt).encode()))
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
