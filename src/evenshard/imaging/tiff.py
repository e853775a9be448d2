"""TIFF, through tifffile: OpenCV multiplies the colours by a band that is tagged as alpha."""

import io
import logging
import math
from typing import Any, NamedTuple

import cv2
import numpy as np
import tifffile

from evenshard.errors import BadRecord
from evenshard.imaging.header import Header

MAX_BANDS = 4096
_WHITE_IS_ZERO, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 3, 5, 6, (8, 9, 10)
_ALPHA = {1, 2}  # as kinds of extra samples
_LOSSY = (6, 7, 34892)  # JPEG's compression numbers
_ORIENTATION_TAG, _NODATA_TAG = 274, 42113

logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def read_header(data: bytes, pages: str | None = None) -> Header:
    file = tifffile.TiffFile(io.BytesIO(data))
    first, *others = file.series
    page: Any = first.keyframe
    _check(first, len(data))
    others = [series for series in others if not _is_overview(series.keyframe, page)]
    count = sum(_Shape.of(series).frames for series in [first, *others])
    if count > 1 and not pages:
        raise BadRecord(
            f"a TIFF of {count:,} pages: pass --pages first, or --pages channels to keep them all"
        )
    stacked = count > 1 and pages == "channels"
    if stacked and any(_kind(series.keyframe) != _kind(page) for series in others):
        raise BadRecord("its pages differ in size or type, and cannot be channels: pass --pages first")
    shape = _Shape.of(first)
    channels = (3 if _has_coded_colours(page, shape.bands) else shape.bands) * (count if stacked else 1)
    if channels > MAX_BANDS:
        raise BadRecord(f"a TIFF of {channels:,} bands: up to {MAX_BANDS:,} are supported")

    def decode(data: bytes, header: Header, indices: bool = False) -> np.ndarray:
        if indices:
            return np.atleast_3d(page.asarray(maxworkers=1))
        if not stacked:
            return _frames(first, only_first=True)[0]
        return np.concatenate([frame for each in [first, *others] for frame in _frames(each, False)], axis=2)

    palette = page.photometric == _PALETTE and shape.bands == 1
    orientation, nodata = int(page.tags.valueof(_ORIENTATION_TAG, 1)), page.tags.valueof(_NODATA_TAG)
    return Header(
        "tiff",
        shape.height,
        shape.width,
        channels,
        "uint8" if palette or first.dtype == bool else first.dtype.name,
        decode,
        orientation if 1 <= orientation <= 8 else 1,
        "multi-page TIFFs cut to their first page" if count > 1 and not stacked else "TIFFs re-encoded",
        lossy=page.compression in _LOSSY and not stacked,
        nodata=None if nodata is None else float(nodata.replace(",", ".")),
        palette=palette and not stacked,
        all_bands_are_data=stacked or not _ALPHA.intersection(page.extrasamples),
    )


class _Shape(NamedTuple):
    height: int
    width: int
    bands: int
    frames: int  # of a film or a volume

    @staticmethod
    def of(series: Any) -> "_Shape":
        sides = list(zip(_axes(series), series.shape, strict=True))
        height, width, bands = (math.prod(n for axis, n in sides if axis in own) for own in ("Y", "X", "CS"))
        return _Shape(height, width, bands, series.size // max(1, height * width * bands))


def _check(series: Any, size: int) -> None:
    page = series.keyframe
    if any(
        offset + count > size for offset, count in zip(page.dataoffsets, page.databytecounts, strict=False)
    ):
        raise BadRecord("a TIFF cut short")
    if series.dtype.kind not in "buif":
        raise BadRecord(f"a TIFF of {series.dtype} values: only real numbers are supported")
    if page.photometric in _LAB:
        raise BadRecord("a TIFF in Lab colours, which are not supported: save it as RGB")


def _kind(page: Any) -> tuple[Any, ...]:
    return page.shape, page.dtype, page.photometric


def _is_overview(page: Any, main: Any) -> bool:
    """A smaller copy, marked as one or of the same proportions; or a transparency mask."""
    high, wide = page.imagelength, page.imagewidth
    smaller = 2 * wide <= main.imagewidth + 1 and abs(high - main.imagelength * wide / main.imagewidth) <= 1
    return bool(page.is_reduced or page.is_mask or smaller)


def _has_coded_colours(page: Any, bands: int) -> bool:
    """Whether the samples must be turned into RGB. JPEG's own decoder does that for YCbCr."""
    if page.photometric == _YCBCR:
        return bands == 3 and page.compression not in _LOSSY
    return (page.photometric, bands) in ((_PALETTE, 1), (_CMYK, 4))


def _frames(series: Any, only_first: bool) -> list[np.ndarray]:
    """Each is height × width × bands."""
    page, shape, axes = series.keyframe, _Shape.of(series), _axes(series)
    if only_first and shape.frames > 1 and "C" not in axes:  # one page holds all that is wanted
        array, axes = page.asarray(maxworkers=1), page.axes
    else:
        array = series.asarray(maxworkers=1)
    order = sorted(range(len(axes)), key=lambda n: {"Y": 1, "X": 2, "C": 3, "S": 3}.get(axes[n], 0))
    frames = array.transpose(order).reshape(-1, shape.height, shape.width, shape.bands)
    coded = shape.bands == 1 or _has_coded_colours(page, shape.bands)
    return [_as_shown(frame, page) if coded else frame for frame in frames[: 1 if only_first else None]]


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
    if page.photometric == _YCBCR and image.shape[2] == 3:
        return cv2.cvtColor(np.ascontiguousarray(image[:, :, [0, 2, 1]]), cv2.COLOR_YCrCb2RGB)
    if page.photometric == _WHITE_IS_ZERO and image.dtype.kind in "bu":
        image = ~image if image.dtype == bool else (1 << page.bitspersample) - 1 - image
    return image * np.uint8(255) if image.dtype == bool else image
