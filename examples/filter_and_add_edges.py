"""Drops blurred photos, and adds edges as a fourth channel: python examples/filter_and_add_edges.py IMAGES DATASET"""

import sys
from typing import Any

import apache_beam as beam
import cv2
import numpy as np

from evenshard.transforms import LocalRunner, ReadImages, WriteDataset

LEAST_SHARPNESS = 20  # the variance of the Laplacian


def is_sharp(record: dict[str, Any]) -> bool:
    return cv2.Laplacian(np.asarray(record["image"]), cv2.CV_32F).var() >= LEAST_SHARPNESS


def with_edges(record: dict[str, Any]) -> dict[str, Any]:
    edges = cv2.Canny(np.asarray(record["image"]), 100, 200)
    return record | {"image": [record["image"], edges]}


if __name__ == "__main__":
    with beam.Pipeline(LocalRunner()) as pipeline:
        records = pipeline | ReadImages(sys.argv[1]) | beam.Filter(is_sharp) | beam.Map(with_edges)
        records | WriteDataset(sys.argv[2], split={"train": 0.9, "validation": 0.1})
