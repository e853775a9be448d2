"""JPEG: its header, and a decode that tells damage from untidiness."""

import os
import re
import tempfile
import threading

import numpy as np
import simplejpeg

from evenshard.errors import BadRecord
from evenshard.imaging import decoding
from evenshard.imaging.header import Header, exif_orientation
from evenshard.imaging.jpeg_segments import END, FRAMES, SCAN, next_marker, tidied

QUALITY = 95
_PORTABLE = (0xC0, 0xC1, 0xC2)  # Huffman baseline, extended and progressive
_STDERR = threading.Lock()


_latest: list[tuple[bytes, Header]] = []


def read_header(data: bytes) -> Header:
    """Files of one size from one encoder start alike, right up to their pixels."""
    for start, header in _latest:
        if data.startswith(start):
            return header
    header, size = _parse_header(data)
    _latest[:] = [(data[:size], header)]
    return header


def _parse_header(data: bytes) -> tuple[Header, int]:
    at, frame, orientation = 2, 0, None
    try:
        while True:
            marker = data[at + 1]
            if data[at] != 0xFF or not 0xC0 <= marker <= 0xFE or 0xD0 <= marker <= 0xD7:
                at = next_marker(data, at)  # stray bytes between segments
                continue
            if marker in (SCAN, END):
                break
            end = at + 2 + (data[at + 2] << 8 | data[at + 3])
            if marker in FRAMES:
                frame = at
            elif marker == 0xE1 and orientation is None and data[at + 4 : at + 10] == b"Exif\0\0":
                orientation = exif_orientation(data[at + 10 : end])
            at = end
        kind, _, _, bits, high, low, wide, narrow, components = data[frame + 1 : frame + 10]
    except (IndexError, ValueError):
        raise BadRecord("a JPEG cut short in its header") from None
    if not frame or marker == END or components not in (1, 3, 4):
        raise BadRecord("a damaged JPEG: its header describes no picture")
    height, width, channels = high << 8 | low, wide << 8 | narrow, 1 if components == 1 else 3
    if kind in _PORTABLE and bits == 8:
        repair = "CMYK JPEGs made RGB" if components == 4 else None
        return Header(
            "jpeg", height, width, channels, "uint8", decode, orientation or 1, repair, True
        ), at + 2
    lossless = kind & 3 == 3
    dtype = "uint16" if lossless and bits > 8 else "uint8"
    repair = "arithmetic, lossless or 12-bit JPEGs re-encoded"
    decoder = decode if bits == 8 and not lossless else lambda data, header: _decode_deep(data, header, bits)
    return Header(
        "jpeg", height, width, channels, dtype, decoder, orientation or 1, repair, not lossless
    ), at + 2


def decode(data: bytes, header: Header, least: tuple[int, int] = (0, 0), padded: bool = False) -> np.ndarray:
    """With `least`, libjpeg may shrink it while decoding, to no less than that height and width.

    With `padded`, RGB may be a view of four channels, which `statistics.moments` measures twice as fast.
    """
    colours = "GRAY" if header.channels == 1 else "RGBX" if padded else "RGB"
    return _decode(data, header, colours, least)[:, :, :3]


def _decode(data: bytes, header: Header, colours: str, least: tuple[int, int]) -> np.ndarray:
    try:
        return decoding.libjpeg(data, colours, least)
    except ValueError as error:
        complaint = str(error)
    if "subsampling" in complaint:
        return _decode_odd_sampling(data, header)
    # libjpeg stops at its first complaint, so a harmless one could hide damage. Remove the causes, and ask
    # again. The last bytes of a scan may look like the filler after them.
    for spared in range(4):
        try:
            return decoding.libjpeg(tidied(data, spared), colours, least)
        except BadRecord:
            raise
        except ValueError:
            continue
    raise BadRecord(f"a damaged JPEG: {complaint}")


def _decode_odd_sampling(data: bytes, header: Header) -> np.ndarray:
    """OpenCV reads 4:1:0 and the like, but tells of damage only by printing."""
    with _STDERR, tempfile.TemporaryFile() as printed:
        saved = os.dup(2)
        os.dup2(printed.fileno(), 2)
        try:
            image = decoding.decode_jpeg(data, header.channels)
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        printed.seek(0)
        if complaint := re.search(rb"(Corrupt JPEG|Premature end).*", printed.read()):
            raise BadRecord(f"a damaged JPEG: {complaint[0].decode(errors='replace')}")
    return image


def _decode_deep(data: bytes, header: Header, bits: int) -> np.ndarray:
    import imagecodecs

    try:
        image = np.atleast_3d(imagecodecs.jpeg8_decode(tidied(data, 3)))
    except (imagecodecs.Jpeg8Error, NotImplementedError) as error:
        raise BadRecord(f"a JPEG that cannot be decoded: {error}") from None
    return (image >> max(0, bits - 8)).astype(np.uint8) if header.dtype == "uint8" else image


def encode(image: np.ndarray, full_chroma: bool) -> bytes:
    if max(image.shape[:2]) > 65_500:
        raise BadRecord("a side of over 65,500 pixels does not fit a JPEG: use --encoding png")
    colours, sampling = ("GRAY", "Gray") if image.shape[2] == 1 else ("RGB", "444" if full_chroma else "420")
    return simplejpeg.encode_jpeg(np.ascontiguousarray(image), QUALITY, colours, sampling)


def has_full_chroma(data: bytes) -> bool:
    """True of any source but a subsampled JPEG, which would only grow if it were encoded so."""
    try:
        return simplejpeg.decode_jpeg_header(data, strict=False)[3] == "444"
    except (ValueError, KeyError):
        return True
