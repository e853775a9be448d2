"""Searches made-up thumbnails for near copies, of which a hundredth are: search_copies.py COUNT"""

import sys
import time

import numpy as np

from evenshard.common.hashing import mix
from evenshard.plan import near_copies

count, random = int(sys.argv[1]), np.random.default_rng(0)
rows = np.empty(count, near_copies.THUMBNAIL)
rows["content"], rows["pixels"] = (
    mix(np.arange(count)),
    random.integers(0, 250, rows["pixels"].shape, np.uint8),
)
copies = count // 100
rows["pixels"][-copies:] = rows["pixels"][:copies] + random.integers(
    0, 6, (copies, rows["pixels"].shape[1]), np.uint8
)

start = time.perf_counter()
signatures = np.concatenate(
    [near_copies.signatures(batch) for batch in np.array_split(rows, count // 4096 + 1)]
)
pairs = near_copies.neighbours(signatures, range(near_copies.SORTINGS))
links, _ = near_copies.sets_of(near_copies.confirmed(near_copies.with_first_pixels(pairs, rows), rows), count)
print(f"seconds={time.perf_counter() - start}")
assert 0.99 * 2 * copies <= len(links.members) <= 2 * copies
