"""Adds a vegetation index to aerial images of four bands: python examples/add_ndvi.py IMAGES DATASET"""

import sys
from typing import Any

import numpy as np

import evenshard


def with_ndvi(record: dict[str, Any]) -> dict[str, Any]:
    image = np.asarray(record["image"], np.float32)
    red, infrared = image[..., 0], image[..., 3]
    ndvi = (infrared - red) / np.maximum(infrared + red, 1)
    return record | {"image": [record["image"], ndvi]}


if __name__ == "__main__":
    evenshard.build(evenshard.Images(sys.argv[1]), sys.argv[2], map=with_ndvi)
