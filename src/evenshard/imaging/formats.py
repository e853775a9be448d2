"""Tells an image's format by its content, and reads it."""

import io
import re
import warnings
from typing import Any

import cv2
import numpy as np

from evenshard import storage
from evenshard.errors import BadRecord
from evenshard.imaging import decoding, jpeg, png
from evenshard.imaging.header import Header

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_OTHER = re.compile(
    rb"GIF8[79]a|BM....\0\0\0\0|RIFF....WEBP|P[1-6]\s|....ftypavi[fs]|\0\0\0\x0cjP  |\xffO\xffQ", re.S
)
_HEIC = re.compile(rb"....ftyp(hei[cxms]|hev[cx]|mif1|msf1)", re.S)
_PILLOW = ("GIF", "BMP", "WEBP", "PPM", "AVIF", "JPEG2000")
MAGIC_BYTES = 16
_DECODER_COPIES = 4  # a progressive JPEG, or a PNG that is reordered, holds its pixels several times over


def is_image(start: bytes) -> bool:
    return start.startswith((decoding.JPEG_MAGIC, decoding.PNG_MAGIC, *_TIFF)) or bool(
        _OTHER.match(start) or _HEIC.match(start)
    )


def read_header(data: bytes, max_pixels: int, pages: str | None = None) -> Header:
    """`pages` says what a TIFF of several pages means: "first" or "channels"."""
    if data[:3] == decoding.JPEG_MAGIC:
        header = jpeg.read_header(data)
    elif data[:8] == decoding.PNG_MAGIC:
        header = png.read_header(data)
    elif is_image(data[:MAGIC_BYTES]):
        try:
            header = _rarer_header(data, pages)
        except Exception as error:  # these libraries raise all kinds on a damaged file
            if isinstance(error, BadRecord) or _is_the_machines(error):
                raise
            raise BadRecord(f"a damaged image: {error or type(error).__name__}") from None
    else:
        raise BadRecord(_what_instead(data))
    pixels = header.height * header.width
    if not pixels:
        raise BadRecord(f"a damaged image: its header says {header.width}×{header.height} pixels")
    # Many bands count as several pictures.
    if pixels * max(4, header.channels) > 4 * max_pixels:
        raise BadRecord(
            f"{header.width}×{header.height} pixels is over the limit of {max_pixels:,}: raise --max-pixels"
        )
    return header


def decode(data: bytes, header: Header, **options: Any) -> np.ndarray:
    """`options` go to the format's own decoder. Too little memory is a MemoryError, and never a BadRecord."""
    try:
        image = header.decode(data, header, **options)
    except Exception as error:
        if _is_the_machines(error):
            raise
        # Decoders report a failed allocation as they report damage, so see whether there was room.
        np.empty((_DECODER_COPIES, header.height, header.width, header.channels), header.dtype)
        if isinstance(error, BadRecord):
            raise
        raise BadRecord(f"a damaged {header.format.upper()}: {error or type(error).__name__}") from None
    said = (header.height, header.width, header.channels), header.dtype
    if not options and (image.shape, image.dtype) != said:
        raise BadRecord(f"a damaged {header.format.upper()}: its pixels are not as its header says")
    return image


def _is_the_machines(error: Exception) -> bool:
    """A decoder that is imported late fails so where memory or file descriptors run out."""
    if isinstance(error, OSError):
        return storage.is_machine_failure(error)
    return isinstance(error, MemoryError | ImportError)


def decode_to_measure(data: bytes, header: Header) -> np.ndarray:
    """As `decode`, but a photo may be a view of four channels, which is measured twice as fast."""
    return decode(data, header, padded=True) if header.decode is jpeg.decode else decode(data, header)


def _what_instead(data: bytes) -> str:
    if not data:
        return "an empty file"
    if re.search(rb"<(!doctype html|html|head|body)", data[:1024], re.IGNORECASE):
        return "an HTML page, not an image"
    if data.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not an image: run git lfs pull"
    if data[4:8] == b"ftyp":
        return "a video, not an image"
    return f"not an image of a known format: it starts with {data[:12]!r}"


def _rarer_header(data: bytes, pages: str | None) -> Header:
    """The libraries for these are imported when they are needed."""
    if data.startswith(_TIFF):
        from evenshard.imaging import tiff

        return tiff.read_header(data, pages)
    if _HEIC.match(data) and b"avif" not in data[:40]:  # AVIF may be one of the brands after mif1
        from evenshard.imaging import heic

        return heic.read_header(data)
    return _other_header(data)


def _other_header(data: bytes) -> Header:
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = None  # --max-pixels is checked instead
    with warnings.catch_warnings(action="ignore"):
        image = Image.open(io.BytesIO(data), formats=_PILLOW)
        animated, orientation = getattr(image, "is_animated", False), image.getexif().get(0x112, 1)
    name = str(image.format)
    grey = image.mode in ("1", "L", "LA", "I", "I;16")
    # A GIF's transparent colour is no fourth band.
    mode = ("L" if grey else "RGB") + "A" * (image.mode in ("LA", "RGBA"))
    # Pillow cuts 16-bit colour to 8 bits.
    deep = image.mode.startswith("I") or (name == "PPM" and _pnm_limit(data) > 255)

    def read(data: bytes, header: Header, indices: bool = False) -> np.ndarray:
        if deep:
            return decoding.decode_with_opencv(data, cv2.IMREAD_UNCHANGED)
        # Opened again, since an open image would keep its pixels for as long as the header lives.
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=_PILLOW) as own:
            return np.atleast_3d(np.asarray(own if indices else own.convert(mode)))

    lossy = name == "AVIF" or (name == "WEBP" and b"VP8L" not in data[:4096])
    return Header(
        name.lower(),
        image.height,
        image.width,
        len(mode),
        "uint16" if deep else "uint8",
        read,
        orientation if orientation in range(1, 9) else 1,
        "animations cut to their first frame" if animated else f"{name}s re-encoded",
        lossy,
        palette=image.mode == "P",
    )


def _pnm_limit(data: bytes) -> int:
    """The largest value that a PGM or PPM may hold."""
    fields = re.sub(rb"#[^\n]*", b"", data[:4096]).split(None, 4)
    return int(fields[3]) if fields[0] in (b"P2", b"P3", b"P5", b"P6") else 1
