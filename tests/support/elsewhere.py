"""For the tests that build somewhere else than here, and compare."""

import cv2
import numpy as np

from evenshard import storage


def draw_photos(folder, count, side=64):
    """JPEGs of noise, in three class folders."""
    random = np.random.default_rng(0)
    for number in range(count):
        path = folder / f"class{number % 3}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), random.integers(0, 256, (side, side, 3), np.uint8))
    return folder


def contents(folder, start=""):
    """Every file of a dataset whose name starts so."""
    found = {info.path[len(str(folder)) + 1 :]: info.path for info in storage.walk(str(folder))}
    chosen = {name: storage.read(path) for name, path in found.items() if name.startswith(start)}
    assert chosen
    return chosen


def copy_tree(source, target):
    for name, data in contents(source).items():
        storage.write(f"{target}/{name}", data)
    return target
