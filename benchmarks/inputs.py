"""Distinct photos, derived from the COCO sample by cropping, mirroring and tinting."""

import concurrent.futures
import functools
import io
import os
import subprocess
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
from harness import evenshard

SHARED = Path(os.environ.get("EVENSHARD_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
# Height, width and JPEG quality.
PHOTO = (480, 640, 95)  # about 110 KB
SMALL = (128, 160, 92)  # about 10 KB
HUGE = (3000, 4000, 92)
Size = tuple[int, int, int]


@functools.cache
def _originals() -> list[np.ndarray]:
    paths = sorted(SHARED.glob("coco/*2017/*.jpg"))
    if not paths:
        raise SystemExit(f"no COCO photos under {SHARED}/coco: set EVENSHARD_DATA")
    return [cv2.imread(str(path)) for path in paths]


def picture(number: int, height: int, width: int) -> np.ndarray:
    """In OpenCV's colour order."""
    random = np.random.default_rng(number)
    original = _originals()[number % len(_originals())]
    top, left, bottom, right = random.integers(1, 30, 4)
    image = cv2.resize(original[top:-bottom, left:-right], (width, height))
    return cv2.add(cv2.flip(image, 1) if number & 64 else image, (*random.integers(-12, 12, 3).tolist(), 0))


def encoded(number: int, size: Size, suffix: str = ".jpg") -> bytes:
    settings = [cv2.IMWRITE_JPEG_QUALITY, size[2]] if suffix == ".jpg" else []
    return cv2.imencode(suffix, picture(number, *size[:2]), settings)[1].tobytes()


def name(number: int, classes: int, suffix: str = ".jpg") -> str:
    """Classes are uneven: the first has some twenty times the images of the last."""
    return f"class{int(classes * (number * 0.6180339887 % 1) ** 2):05d}/{number:07d}{suffix}"


def made(path: Path, make: Callable[[Path], object]) -> Path:
    """Makes a file or folder once, whole or not at all."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name("partial-" + path.name)
        make(partial)
        partial.rename(path)
    return path


def built(kind: str, source: Path, *flags: str, name: str = "dataset") -> Path:
    def build(output: Path) -> None:
        subprocess.run(
            evenshard(kind, "--input", source, "--output", output, *flags), check=True, capture_output=True
        )

    return made(source.with_name(f"{name}-{source.stem}"), build)


def _files(count: int, size: Size, classes: int, suffix: str, distinct: int) -> Iterator[tuple[str, bytes]]:
    """Past `distinct` pictures, files repeat them and differ by a JPEG comment."""
    cv2.setNumThreads(1)
    pictures: list[bytes] = []
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as threads:
        for first in range(0, min(count, distinct), 256):
            numbers = range(first, min(first + 256, count, distinct))
            for number, data in zip(
                numbers, threads.map(lambda n: encoded(n, size, suffix), numbers), strict=True
            ):
                yield name(number, classes, suffix), data
                pictures += [data] * (count > distinct)
    for number in range(distinct, count):
        data = pictures[number % distinct]
        yield name(number, classes, suffix), data[:20] + b"\xff\xfe\x00\x0a" + number.to_bytes(8) + data[20:]


def photo_folder(
    folder: Path,
    count: int,
    size: Size = PHOTO,
    classes: int = 100,
    suffix: str = ".jpg",
    distinct: int = 10**9,
) -> Path:
    """A folder for each class."""

    def make(root: Path) -> None:
        for path, data in _files(count, size, classes, suffix, distinct):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(data)

    return made(folder / f"photos-{count}-{size[0]}x{size[1]}-{classes}-{suffix[1:]}", make)


def photo_tar(folder: Path, count: int, size: Size = SMALL, classes: int = 100) -> Path:
    """Of at most 20,000 pictures, in files that all differ."""

    def make(path: Path) -> None:
        with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as tar:
            for member, data in _files(count, size, classes, ".jpg", 20_000):
                info = tarfile.TarInfo(member)
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
                tar.members.clear()  # type: ignore[attr-defined]

    return made(folder / f"photos-{count}-{size[0]}x{size[1]}-{classes}.tar", make)
