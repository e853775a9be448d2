"""The user's own code in a build: user_code.py WAY FUNCTION SOURCE OUTPUT"""

import multiprocessing
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from photo_input import paths


def add_length(record: dict[str, Any]) -> dict[str, Any]:
    """Leaves the image alone."""
    return record | {"name_length": len(record["name"])}


def edges_of(image: np.ndarray) -> np.ndarray:
    import cv2

    return cv2.Canny(image, 100, 200)


def add_edges(record: dict[str, Any]) -> dict[str, Any]:
    return record | {"image": [record["image"], edges_of(np.asarray(record["image"]))]}


def by_map(function: Any, source: str, output: str) -> None:
    import evenshard

    evenshard.build(evenshard.Images(source, quick=function is add_length), output, map=function, shards=16)


def by_beam(function: Any, source: str, output: str) -> None:
    import apache_beam as beam

    from evenshard.transforms import LocalRunner, ReadImages, WriteDataset

    with beam.Pipeline(LocalRunner()) as pipeline:
        records = pipeline | ReadImages(source, quick=function is add_length)
        records | beam.Map(function) | WriteDataset(output, shards=16)


def _edges_of_share(files: list[str]) -> None:
    import cv2
    import simplejpeg

    cv2.setNumThreads(1)
    for path in files:
        cv2.imencode(".png", edges_of(simplejpeg.decode_jpeg(Path(path).read_bytes())))


def bare(_: Any, source: str, output: str) -> None:
    """Decodes, finds the edges and encodes them, on all cores. It keeps nothing."""
    cores = os.cpu_count() or 1
    with multiprocessing.Pool(cores) as pool:
        pool.map(_edges_of_share, [paths(source)[share::cores] for share in range(cores)], 1)


def small_dicts(count: int) -> Iterator[dict[str, Any]]:
    for n in range(count):
        yield {
            "user": n * 7919 % 100_003,
            "score": n % 1000 / 8,
            "word": f"word{n % 5000}",
            "age": n % 90,
            "label": n % 10,
        }


def by_generator(_: Any, count: str, output: str) -> None:
    import evenshard

    evenshard.build(small_dicts(int(count)), output)


def example_loop(_: Any, count: str, output: str) -> None:
    import tensorflow as tf

    os.makedirs(output)
    with tf.io.TFRecordWriter(f"{output}/train.tfrecord") as writer:
        for record in small_dicts(int(count)):
            example = tf.train.Example()
            feature = example.features.feature
            for key in ("user", "age", "label"):
                feature[key].int64_list.value.append(record[key])
            feature["score"].float_list.value.append(record["score"])
            feature["word"].bytes_list.value.append(record["word"].encode())
            writer.write(example.SerializeToString())


if __name__ == "__main__":
    ways = {way.__name__: way for way in (by_map, by_beam, bare, by_generator, example_loop)}
    ways[sys.argv[1]]({"length": add_length, "edges": add_edges}.get(sys.argv[2]), *sys.argv[3:])
