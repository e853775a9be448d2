"""PNG: its header, and encoding."""

import struct

import cv2
import numpy as np

from evenshard.errors import BadRecord
from evenshard.imaging import decoding
from evenshard.imaging.header import Header, exif_orientation

_CHUNK = struct.Struct(">I4s")
_IHDR = struct.Struct(">4sIIBB")
_TO_OPENCV = {3: cv2.COLOR_RGB2BGR, 4: cv2.COLOR_RGBA2BGRA}


def read_header(data: bytes) -> Header:
    """Steps over every chunk: EXIF may follow the pixels, and a cut shows on the way."""
    at, orientation, repair = 8, 1, None
    try:
        name, width, height, bits, colours = _IHDR.unpack_from(data, 12)
        if name != b"IHDR" or colours not in decoding.PNG_CHANNELS:
            raise BadRecord("a damaged PNG: its header describes no picture")
        channels = decoding.PNG_CHANNELS[colours]
        while name != b"IEND":
            length, name = _CHUNK.unpack_from(data, at)
            if name == b"eXIf":
                orientation = exif_orientation(data[at + 8 : at + 8 + length].removeprefix(b"Exif\0\0"))
            elif name == b"tRNS" and colours == 3:
                channels = 4
            elif name == b"acTL":
                repair = "animations cut to their first frame"
            at += length + 12
    except struct.error:
        at = len(data) + 1
    if at > len(data):
        raise BadRecord("a PNG cut short")
    return Header(
        "png", height, width, channels, "uint16" if bits == 16 else "uint8", _decode, orientation, repair
    )


def _decode(data: bytes, header: Header) -> np.ndarray:
    image = decoding.decode_png(data)
    # A palette whose transparency chunk leaves every colour opaque has no alpha to libpng.
    if image.shape[2] == 3 and header.channels == 4:
        return cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
    return image


def encode(image: np.ndarray) -> bytes:
    if image.shape[2] == 2:  # OpenCV writes no grey with alpha
        import imagecodecs

        return bytes(imagecodecs.png_encode(np.ascontiguousarray(image)))
    ordered = cv2.cvtColor(image, _TO_OPENCV[image.shape[2]]) if image.shape[2] > 1 else image
    written, data = cv2.imencode(".png", ordered)
    if not written:
        raise BadRecord("it is too large for a PNG: use --encoding raw")
    return data.tobytes()
