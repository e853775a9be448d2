"""The limit: decodes every file of a folder or a plain tar on all cores, and keeps nothing."""

import multiprocessing
import os
import sys
from pathlib import Path

import numpy as np
import simplejpeg
from photo_input import paths


def decode(data: bytes) -> None:
    if data[0] == 0xFF:
        simplejpeg.decode_jpeg(data)
    elif data[0] == 0x89:
        import cv2

        cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    else:
        import io

        import tifffile

        tifffile.imread(io.BytesIO(data), maxworkers=1)


def decode_share(share: int) -> None:
    source, cores = sys.argv[1], os.cpu_count() or 1
    if os.path.isdir(source):
        for path in paths(source)[share::cores]:
            decode(Path(path).read_bytes())
        return
    # Steps from header to header by hand: tarfile would cost a fifth of the decode.
    tar, at, number = os.open(source, os.O_RDONLY), 0, 0
    while (header := os.pread(tar, 512, at))[0]:
        size = int(header[124:135], 8)
        if number % cores == share:
            decode(os.pread(tar, size, at + 512))
        at, number = at + 512 + -(-size // 512) * 512, number + 1


if __name__ == "__main__":
    with multiprocessing.Pool() as pool:
        pool.map(decode_share, range(os.cpu_count() or 1), 1)
