"""HEIC and HEIF, as phones save photos, through libheif."""

import io

import numpy as np
import pi_heif

from evenshard.imaging.header import Header

pi_heif.options.DECODE_THREADS = 1  # a build has a process on every core
pi_heif.options.THUMBNAILS = pi_heif.options.DEPTH_IMAGES = pi_heif.options.AUX_IMAGES = False


def _open(data: bytes) -> pi_heif.HeifFile:
    """With its metadata unlinked: we need none, and pi_heif crashes the process where their type is not UTF-8."""
    start = 0
    while (size := int.from_bytes(data[start : start + 4])) >= 8 and data[start + 4 : start + 8] != b"meta":
        start += size
    stop = start + size if size >= 8 else start
    unlinked = data[:start] + data[start:stop].replace(b"cdsc", b"none") + data[stop:]
    return pi_heif.open_heif(io.BytesIO(unlinked), convert_hdr_to_8bit=True)


def read_header(data: bytes) -> Header:
    """Of the primary image. libheif turns it upright, and so its EXIF orientation must not be applied again."""
    file = _open(data)
    (width, height), channels = file.size, len(file.mode)
    repair = "HEIC files cut to their primary image" if len(file) > 1 else "HEIC files re-encoded"
    return Header("heic", height, width, channels, "uint8", _decode, repair=repair, lossy=True)


def _decode(data: bytes, header: Header) -> np.ndarray:
    # Opened again, since an open file would keep its pixels for as long as the header lives.
    return np.atleast_3d(np.array(_open(data)))
