"""The limit for re-encoding, on all cores, keeping nothing: opencv_loop.py resize|stack FOLDER"""

import multiprocessing
import sys

import cv2
from photo_input import paths


def resize(path: str) -> None:
    image = cv2.imread(path)
    scale = 256 / min(image.shape[:2])
    smaller = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    cv2.imencode(".jpg", smaller, [cv2.IMWRITE_JPEG_QUALITY, 95])


def stack(path: str) -> None:
    extra = cv2.imread(path.replace(".jpg", "_nir.png"), cv2.IMREAD_UNCHANGED)
    cv2.imencode(".png", cv2.merge([cv2.imread(path), extra]))


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with multiprocessing.Pool() as pool:
        photos = [path for path in paths(sys.argv[2]) if path.endswith(".jpg")]
        pool.map({"resize": resize, "stack": stack}[sys.argv[1]], photos, 20)
