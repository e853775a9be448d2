"""Cuts large images into tiles, which keep to one split: python examples/cut_tiles.py IMAGES DATASET"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

import evenshard

SIZE = 128


def tiles(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    image = np.asarray(record["image"])
    for top in range(0, image.shape[0] - SIZE + 1, SIZE):
        for left in range(0, image.shape[1] - SIZE + 1, SIZE):
            tile = image[top : top + SIZE, left : left + SIZE]
            if tile.any():  # the margin of a scene is often black
                yield {"name": f"{record['name']}#{top},{left}", "image": tile, "top": top, "left": left}


if __name__ == "__main__":
    evenshard.build(evenshard.Images(sys.argv[1]), sys.argv[2], map=tiles, split="train=0.8,validation=0.2")
