"""PNG: its header, and encoding."""

import struct
import zlib

import cv2
import numpy as np

from evenshard.errors import BadRecord
from evenshard.imaging import decoding
from evenshard.imaging.header import Header, exif_orientation

_CHUNK = struct.Struct(">I4s")
_IHDR = struct.Struct(">4sIIBB")
_GREY, _PALETTE = 0, 3  # colour types
_BITS_AT, _COLOURS_AT, _HEADER_END = 24, 25, 33
_UP = 2  # the filter that subtracts the row above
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
            elif name == b"tRNS" and colours == _PALETTE:
                channels = 4
            elif name == b"acTL":
                repair = "animations cut to their first frame"
            at += length + 12
    except struct.error:
        at = len(data) + 1
    if at > len(data):
        raise BadRecord("a PNG cut short")
    dtype = "uint16" if bits == 16 else "uint8"
    return Header(
        "png", height, width, channels, dtype, _decode, orientation, repair, palette=colours == _PALETTE
    )


def _decode(data: bytes, header: Header, indices: bool = False) -> np.ndarray:
    if indices:
        grey, bits = decoding.decode_png(as_grey(data)), data[_BITS_AT]
        return (
            grey if bits == 8 else grey // np.uint8(255 // (2**bits - 1))
        )  # decoders stretch grey to 8 bits
    image = decoding.decode_png(data)
    # A palette whose transparency chunk leaves every colour opaque has no alpha to libpng.
    if image.shape[2] == 3 and header.channels == 4:
        return cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
    return image


def is_one_byte_a_pixel(data: bytes) -> bool:
    return data[_BITS_AT] == 8 and data[_COLOURS_AT] in (_GREY, _PALETTE)


def as_grey(data: bytes) -> bytes:
    """A grey or palette PNG's own pixel data, as grey, with nothing that could make a decoder change a value."""
    chunks, at, name = [], _HEADER_END, b""
    while name != b"IEND":
        length, name = _CHUNK.unpack_from(data, at)
        if name == b"IDAT":
            chunks.append(data[at : at + length + 12])
        at += length + 12
    return _file(data[16:_COLOURS_AT] + bytes([_GREY]) + data[_COLOURS_AT + 1 : _HEADER_END - 4], chunks)


def encode_indices(indices: np.ndarray) -> bytes:
    """A mask of uint8. Its rows repeat, so one filter and a quick compression make it small."""
    import imagecodecs

    height, width = indices.shape[:2]
    plane, rows = indices.reshape(height, width), np.empty((height, width + 1), np.uint8)
    rows[:, 0], rows[0, 1:] = _UP, plane[0]
    np.subtract(plane[1:], plane[:-1], out=rows[1:, 1:])
    pixels = _chunk(b"IDAT", bytes(imagecodecs.zlibng_encode(rows.data, level=2)))  # type: ignore[arg-type]
    return _file(struct.pack(">IIBB3x", width, height, 8, _GREY), [pixels])


def _file(header: bytes, pixel_chunks: list[bytes]) -> bytes:
    return b"".join([decoding.PNG_MAGIC, _chunk(b"IHDR", header), *pixel_chunks, _chunk(b"IEND", b"")])


def _chunk(name: bytes, content: bytes) -> bytes:
    return _CHUNK.pack(len(content), name) + content + zlib.crc32(content, zlib.crc32(name)).to_bytes(4)


def encode(image: np.ndarray) -> bytes:
    if image.shape[2] == 2:  # OpenCV writes no grey with alpha
        import imagecodecs

        return bytes(imagecodecs.png_encode(np.ascontiguousarray(image)))
    ordered = cv2.cvtColor(image, _TO_OPENCV[image.shape[2]]) if image.shape[2] > 1 else image
    written, data = cv2.imencode(".png", ordered)
    if not written:
        raise BadRecord("it is too large for a PNG: use --encoding raw")
    return data.tobytes()
