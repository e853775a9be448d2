"""Makes the thumbnails by which near copies are found, of photos that are decoded already: thumbnails.py COUNT"""

import sys
import time

import cv2
import numpy as np

from evenshard.imaging.thumbnails import thumbnail

cv2.setNumThreads(1)
padded = np.random.default_rng(0).integers(0, 256, (8, 480, 640, 4), np.uint8)
photos = [each.copy()[:, :, :3] for each in padded]  # as a build decodes them
start = time.perf_counter()
for number in range(int(sys.argv[1])):
    thumbnail(photos[number % len(photos)])
print(f"seconds={time.perf_counter() - start}")
