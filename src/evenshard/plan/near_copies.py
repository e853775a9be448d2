"""Finds resized and re-compressed copies among thumbnails, in time that grows as their number does.

Each thumbnail has a signature of 64 bits, of which a copy's differs in a few at most. The signatures are sorted
in several ways, each with the bits in another order, and in one of them a copy is next to its original. Only
such neighbours are compared.
"""

import functools

import numpy as np

from evenshard.common.columns import runs
from evenshard.common.hashing import mix
from evenshard.imaging.thumbnails import SIDE
from evenshard.plan.links import Links, connect

SORTINGS = 16
# `content` stands for all files that are byte for byte the same.
SIGNATURE = np.dtype([("content", "<u8"), ("bits", "<u8")])
THUMBNAIL = np.dtype([("content", "<u8"), ("pixels", "u1", SIDE * SIDE)])
PAIR = np.dtype([("first", "<u8"), ("second", "<u8"), ("distance", "u1")])
HALF_PAIR = np.dtype([("first", "<u8"), ("second", "<u8"), ("pixels", "u1", SIDE * SIDE)])  # of the first
_NEIGHBOURS, _MOST_BITS, _MOST_TRIED = 4, 10, 6
# Copies of photos are over it. Different photos of one hand on one wall reach 0.975.
_ALIKE = 0.99
_FLAT = 3.0  # grey levels of deviation, below which a picture is mostly its compression's noise
_CHAIN_FILES, _CHAIN_SHARE = 20, 0.01
_AT_ONCE = 1 << 13


@functools.cache
def _waves() -> np.ndarray:
    """The 64 slowest waves of the cosine transform, less the constant one, as columns."""
    basis = np.cos(np.pi * np.outer(np.arange(9), np.arange(SIDE) + 0.5) / SIDE)
    down, across = np.divmod(np.arange(81), 9)
    slowest = np.argsort(down**2 + across**2, kind="stable")[1:65]
    waves = (basis[down[slowest], :, None] * basis[across[slowest], None, :]).reshape(64, -1)
    # Whole numbers, so that every sum is exact, and the same on every processor.
    return (waves.T * 128).round().astype(np.float32)


def signatures(thumbnails: np.ndarray) -> np.ndarray:
    """SIGNATURE, of those rows of THUMBNAIL that are not flat."""
    pixels = thumbnails["pixels"].astype(np.float32)
    pixels -= pixels.mean(axis=1, keepdims=True).round()
    rows = np.empty(len(pixels), SIGNATURE)
    rows["content"] = thumbnails["content"]
    rows["bits"] = np.packbits(pixels @ _waves() > 0, axis=1).view("<u8").ravel()
    return rows[np.einsum("ij,ij->i", pixels, pixels) >= _FLAT**2 * SIDE * SIDE]


@functools.cache
def _byte_tables(sorting: int) -> np.ndarray:
    """For each byte of a signature and each of its values: its bits in their new places."""
    places = np.argsort(mix(np.arange(64), sorting)).astype(np.uint64).reshape(8, 1, 8)
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.uint64)
    return (bits << places).sum(axis=2, dtype=np.uint64)


def sort_keys(bits: np.ndarray, sorting: int) -> np.ndarray:
    """The signatures, with their bits in this sorting's order."""
    keys, each_byte = np.zeros(len(bits), np.uint64), np.ascontiguousarray(bits).view(np.uint8).reshape(-1, 8)
    for place, table in enumerate(_byte_tables(sorting)):
        keys |= table[each_byte[:, place]]
    return keys


def neighbours(rows: np.ndarray, sortings: range) -> np.ndarray:
    """PAIR: each signature with the most like it of those that follow it, in each sorting."""
    rows = rows.take(np.unique(rows["content"], return_index=True)[1])
    content, bits, found = rows["content"].copy(), rows["bits"].copy(), [np.empty(0, PAIR)]
    tied = len(np.unique(bits)) < len(bits)
    for sorting in sortings:
        order = np.argsort(sort_keys(bits, sorting), kind="stable" if tied else None)
        ordered, best = bits[order], np.full(len(bits), 2**16 - 1, np.uint16)
        for step in range(1, _NEIGHBOURS + 1):
            distance = np.bitwise_count(ordered[:-step] ^ ordered[step:]).astype(np.uint16)
            np.minimum(best[:-step], distance << 8 | step, out=best[:-step])
        near = np.flatnonzero(best >> 8 <= _MOST_BITS)
        one, other = content[order[near]], content[order[near + (best[near] & 255)]]
        pairs = np.empty(len(near), PAIR)
        pairs["first"], pairs["second"] = np.minimum(one, other), np.maximum(one, other)
        pairs["distance"] = best[near] >> 8
        found.append(pairs)
    return _distinct(np.concatenate(found))


def _distinct(pairs: np.ndarray) -> np.ndarray:
    return pairs.take(np.unique(mix(pairs["first"]) + pairs["second"], return_index=True)[1])


def _pixels_of(contents: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    order = np.argsort(thumbnails["content"])
    return thumbnails["pixels"][order[np.searchsorted(thumbnails["content"][order], contents)]]


def with_first_pixels(pairs: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    """HALF_PAIR, for the likeliest few pairs of each first picture. All of those must be here."""
    pairs = _distinct(pairs)
    pairs = pairs.take(np.lexsort((mix(pairs["second"] + pairs["first"]), pairs["distance"], pairs["first"])))
    bounds = runs(pairs["first"])
    pairs = pairs[np.arange(len(pairs)) - np.repeat(bounds[:-1], np.diff(bounds)) < _MOST_TRIED]
    halves = np.empty(len(pairs), HALF_PAIR)
    halves["first"], halves["second"] = pairs["first"], pairs["second"]
    halves["pixels"] = _pixels_of(pairs["first"], thumbnails)
    return halves


def confirmed(halves: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    """The pairs whose thumbnails correlate, as rows of two contents."""
    seconds, alike = _pixels_of(halves["second"], thumbnails), np.zeros(len(halves), bool)
    for start in range(0, len(halves), _AT_ONCE):
        some = slice(start, start + _AT_ONCE)
        alike[some] = _correlation(halves["pixels"][some], seconds[some]) >= _ALIKE
    return np.stack([halves["first"][alike], halves["second"][alike]], axis=1)


def _correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Row by row. The sums are of whole numbers below 2**24, and so exact."""
    a, b = first.astype(np.float32), second.astype(np.float32)

    def covariance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", x, y).astype(float) * x.shape[1] - x.sum(axis=1).astype(float) * y.sum(
            axis=1
        )

    return covariance(a, b) / np.sqrt(covariance(a, a) * covariance(b, b))


def are_too_many(sizes: np.ndarray, records: int) -> np.ndarray:
    """Which sets of these sizes are too large to be copies."""
    return (sizes > _CHAIN_FILES) & (sizes > _CHAIN_SHARE * records)


def sets_of(pairs: np.ndarray, records: int) -> tuple[Links, np.ndarray]:
    """The sets of near copies; and, sorted, the contents in chains too long to be copies: look-alikes."""
    links = connect(pairs)
    _, which, sizes = np.unique(links.leaders, return_inverse=True, return_counts=True)
    chained = are_too_many(sizes, records)[which]
    return Links(links.members[~chained], links.leaders[~chained]), links.members[chained]
