"""TIFF, through tifffile: OpenCV multiplies the colours by a band that is tagged as alpha."""

import io
import logging
from typing import Any

import numpy as np
import tifffile

from evenshard.errors import BadRecord
from evenshard.imaging.header import Header

MAX_BANDS = 4096
_WHITE_IS_ZERO, _PALETTE, _CMYK = 0, 3, 5
_LOSSY = (6, 7, 34892)  # JPEG's compression numbers
_NODATA_TAG = 42113

logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def read_header(data: bytes) -> Header:
    file = tifffile.TiffFile(io.BytesIO(data))
    series = file.series[0]
    page: Any = series.keyframe
    axes, shape = _axes(series), series.shape
    size = dict(zip(axes, shape, strict=True))
    bands = int(np.prod([n for axis, n in zip(axes, shape, strict=True) if axis in "CS"]))
    frames = series.size // max(1, size["Y"] * size["X"] * bands)
    if any(
        offset + count > len(data)
        for offset, count in zip(page.dataoffsets, page.databytecounts, strict=False)
    ):
        raise BadRecord("a TIFF cut short")
    if series.dtype.kind not in "buif" or bands > MAX_BANDS:
        raise BadRecord(
            f"a TIFF of {bands:,} {series.dtype} bands: up to {MAX_BANDS:,} real ones are supported"
        )
    coloured = (page.photometric == _PALETTE and bands == 1) or (page.photometric == _CMYK and bands == 4)
    dtype = (
        "uint8" if series.dtype == bool or page.photometric == _PALETTE and coloured else series.dtype.name
    )
    several = frames > 1 or len(file.series) > 1

    def decode(data: bytes, header: Header) -> np.ndarray:
        if frames > 1 and "C" not in axes:  # one page holds all that is wanted
            image, order = page.asarray(maxworkers=1), page.axes
        else:
            image, order = series.asarray(maxworkers=1), axes
        image = image[tuple(slice(None) if axis in "YXCS" else 0 for axis in order)]
        order = "".join(axis for axis in order if axis in "YXCS")
        image = np.moveaxis(image, (order.index("Y"), order.index("X")), (0, 1)).reshape(
            size["Y"], size["X"], bands
        )
        return _as_shown(image, page) if coloured or bands == 1 else image

    orientation = int(page.tags.valueof(274, 1))
    return Header(
        "tiff",
        size["Y"],
        size["X"],
        3 if coloured else bands,
        dtype,
        decode,
        orientation if 1 <= orientation <= 8 else 1,
        "multi-page TIFFs cut to their first page" if several else "TIFFs re-encoded",
        lossy=page.compression in _LOSSY,
        nodata=float(page.tags.valueof(_NODATA_TAG).replace(",", ".")) if _NODATA_TAG in page.tags else None,
    )


def _axes(series: Any) -> str:
    """One 3-D array saved by tifffile is one image, whose bands are its shorter outer axis."""
    if series.kind == "shaped" and series.axes == "QYX":
        return "CYX" if series.shape[0] <= series.shape[2] else "YXC"
    return series.axes


def _as_shown(image: np.ndarray, page: Any) -> np.ndarray:
    if page.photometric == _PALETTE:
        colours = page.colormap.T
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)[
            image[:, :, 0].astype(np.intp)
        ]
    if page.photometric == _CMYK and image.shape[2] == 4:
        full = np.iinfo(image.dtype).max
        return np.rint((full - image[:, :, :3]) * (1 - image[:, :, 3:] / full)).astype(image.dtype)
    if page.photometric == _WHITE_IS_ZERO and image.dtype.kind in "bu":
        image = ~image if image.dtype == bool else (1 << page.bitspersample) - 1 - image
    return image * np.uint8(255) if image.dtype == bool else image
