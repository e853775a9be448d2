"""Draws a small set of images, a folder for each class: python examples/draw_shapes.py FOLDER"""

import sys
from pathlib import Path

import cv2
import numpy as np

CORNERS = {"triangle": 3, "square": 4, "circle": 40}
COUNTS = {"triangle": 60, "square": 100, "circle": 140}

random = np.random.default_rng(0)
for shape, corners in CORNERS.items():
    folder = Path(sys.argv[1], shape)
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(COUNTS[shape]):
        image = np.full((96, 96, 3), random.integers(170, 256, 3), np.uint8)
        angles = random.uniform(0, np.pi) + np.linspace(0, 2 * np.pi, corners, endpoint=False)
        points = random.uniform(36, 60, 2) + random.uniform(18, 34) * np.c_[np.cos(angles), np.sin(angles)]
        cv2.fillPoly(image, [points.astype(np.int32)], random.integers(0, 140, 3).tolist(), cv2.LINE_AA)
        cv2.imwrite(str(folder / f"{number:03d}.jpg"), image)
