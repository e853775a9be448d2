"""Makes a checked image of whatever a record holds as `image`."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from evenshard import storage
from evenshard.common import option_spec
from evenshard.common.hashing import content_hash
from evenshard.errors import BadRecord, DataError
from evenshard.format.record_schema import Bands, Pixels
from evenshard.imaging import decoding, formats
from evenshard.imaging.header import Header, upright
from evenshard.sources.images import bands
from evenshard.sources.images.convert import Converter
from evenshard.sources.images.options import Images
from evenshard.sources.records.image_handle import ImageHandle, Place

_MOST_BANDS, _MANY_BANDS = 4096, 16
# What Pillow must convert first. Its other modes are arrays of their own values.
_PILLOW_MODES = {
    "1": "L",
    "P": "RGB",
    "PA": "RGBA",
    "CMYK": "RGB",
    "YCbCr": "RGB",
    "HSV": "RGB",
    "RGBX": "RGB",
}


class _File(NamedTuple):
    """One of the things that an image is stacked from, as a Converter takes it."""

    data: bytes
    header: Header
    bands: Bands
    place: Place | None = None


class ImageMaker:
    def __init__(self, options: Images) -> None:
        self.options = options
        self._converters: dict[tuple[Bands, ...], Converter] = {}

    def make(self, value: Any, wanted: Sequence[Bands] = ()) -> tuple[ImageHandle, list[str]]:
        """Also the repairs. `wanted` is what each part is read as, where that is not what it is."""
        items = list(value) if isinstance(value, list | tuple) else [value]
        if len(items) == 1 and isinstance(items[0], ImageHandle) and not wanted and self._suits(items[0]):
            return items[0], []
        files = [file for item in items for file in self._files(item)]
        if not files:
            raise DataError('"image" is an empty list')
        converter = self._converter(tuple(wanted) or tuple(file.bands for file in files))
        record = converter.convert(tuple(f.data for f in files), tuple(f.header for f in files))
        datas = tuple(files[part].data if isinstance(part, int) else part for part in record.parts)
        places = [files[part].place if isinstance(part, int) else None for part in record.parts]
        nodata = [converter.nodata_of(number, file.header) for number, file in enumerate(files)]
        handle = ImageHandle(
            record.height,
            record.width,
            record.channels,
            record.format,
            tuple(place or data for place, data in zip(places, datas, strict=True)),
            converter.pixels,
            joint_hash([p.hash if p else content_hash(d) for p, d in zip(places, datas, strict=True)]),
            nodata_of_parts(converter.pixels, nodata),
            datas,
            record.images if len(record.images) == len(datas) else None,
        )
        # What a handle was read as has been counted already.
        return handle, [] if isinstance(items[0], ImageHandle) and not wanted else record.repairs

    def stacked(self, value: Any) -> np.ndarray:
        """The pixels alone, of all channels."""
        if isinstance(value, ImageHandle):
            return np.asarray(value)
        files = [
            file
            for item in (value if isinstance(value, list | tuple) else [value])
            for file in self._files(item)
        ]
        images = [
            upright(decoding.conform(formats.decode(f.data, f.header), f.bands), f.header.orientation)
            for f in files
        ]
        if len(sizes := {image.shape[:2] for image in images}) > 1:
            raise DataError(f"the channels of an image differ in height and width: {sorted(sizes)}")
        return np.array(decoding.stack(list(map(np.ascontiguousarray, images)), np.result_type(*images).name))

    def header_of(self, value: Any) -> Header:
        """Of the first of the things that an image is stacked from."""
        return self._files(value[0] if isinstance(value, list | tuple) else value)[0].header

    def encoded(self, item: Any) -> tuple[bytes, Header]:
        """Of a file that is given as its bytes or its path."""
        (file,) = self._files(item)
        return file.data, file.header

    def _suits(self, image: ImageHandle) -> bool:
        """Whether it is stored as the options ask."""
        options, alone = self.options, len(image.parts) == 1
        stored_so = options.encoding in ("keep", image.format) and (
            alone or options.encoding in ("keep", "jpeg")
        )
        return (
            stored_so
            and options.resize is None
            and options.dtype in (None, image.pixels.dtype)
            and options.nodata in (None, *image.nodata)
        )

    def _converter(self, files: tuple[Bands, ...]) -> Converter:
        if files not in self._converters:
            pixels = bands.pixels_of(files, self.options)
            self._converters[files] = Converter(self.options, pixels, (False,) * len(files))
        return self._converters[files]

    def _files(self, item: Any) -> list[_File]:
        if isinstance(item, Mapping) and item.keys() == {"bytes", "path"}:  # as Hugging Face holds images
            item = item["bytes"] or item["path"]
        if isinstance(item, ImageHandle):
            return [self._of_part(item, number) for number in range(len(item.parts))]
        if isinstance(item, bytes | bytearray | memoryview):
            return [self._of_bytes(bytes(item))]
        if isinstance(item, str | os.PathLike):
            return [self._of_path(option_spec.path(item))]
        return [self._of_array(_as_array(item))]

    def _of_part(self, image: ImageHandle, number: int) -> _File:
        data, part, place = image.part_bytes()[number], image.pixels.parts[number], image.parts[number]
        header = Header("raw", image.height, image.width, part.channels, part.dtype, formats.decode)
        header = header if part.raw else formats.read_header(data, 2**40)
        if (header.channels, header.dtype) == (part.channels, part.dtype):
            header = header._replace(decode=lambda *_: image.images()[number])
        header = header._replace(nodata=image.nodata[number])
        return _File(
            data, header, Bands(part.channels, part.dtype), place if isinstance(place, Place) else None
        )

    def _of_bytes(self, data: bytes, place: Place | None = None) -> _File:
        header = formats.read_header(data, self.options.max_pixels)
        return _File(data, header, Bands(header.channels, header.dtype), place)

    def _of_path(self, path: str) -> _File:
        try:
            data = storage.read(path)
        except OSError as error:
            if storage.is_machine_failure(error):
                raise
            raise BadRecord(f"{path} cannot be read: {error.strerror or error}") from None
        return self._of_bytes(data, Place(path, 0, len(data), content_hash(data)))

    def _of_array(self, array: np.ndarray) -> _File:
        height, width, channels = array.shape
        if not array.size or height * width * max(4, channels) > 4 * self.options.max_pixels:
            raise BadRecord(f"an image of {width}×{height} pixels is empty, or over --max-pixels")
        header = Header("array", height, width, channels, array.dtype.name, lambda *_: array)
        return _File(b"", header, Bands(channels, array.dtype.name))


def _as_array(item: Any) -> np.ndarray:
    """Height × width × channels."""
    if hasattr(item, "getbands"):
        from PIL import ImageOps

        item = ImageOps.exif_transpose(item)
        item = item.convert(_PILLOW_MODES[item.mode]) if item.mode in _PILLOW_MODES else item
    array = np.asarray(item) if hasattr(item, "__array__") or hasattr(item, "__array_interface__") else None
    if array is None or array.ndim not in (2, 3) or array.dtype.kind not in "biuf":
        what = type(item).__name__ if array is None else f"an array of {array.dtype}, shaped {array.shape}"
        raise DataError(
            f'"image" is {what}: give an array of height × width × channels, encoded bytes, a Path, a PIL image, '
            "or a list of these"
        )
    array = array.reshape(*array.shape[:2], -1) if array.size else np.atleast_3d(array)
    if array.shape[2] > _MOST_BANDS or array.shape[0] <= 4 < _MANY_BANDS < min(array.shape[1:]):
        raise DataError(
            f'"image" has the shape {array.shape}: put its channels last, with .transpose(1, 2, 0)'
        )
    return np.ascontiguousarray(array, np.uint8 if array.dtype == bool else array.dtype.newbyteorder("="))


def joint_hash(hashes: list[int]) -> int:
    return hashes[0] if len(hashes) == 1 else content_hash(np.array(hashes, np.uint64).tobytes())


def nodata_of_parts(pixels: Pixels, of_files: Sequence[float | None]) -> tuple[float | None, ...]:
    """Each part takes that of the file with its last channel."""
    ends = np.cumsum([file.channels for file in pixels.files or pixels.parts])
    return tuple(
        of_files[file] for file in np.searchsorted(ends, np.cumsum([p.channels for p in pixels.parts]))
    )


def conformed(image: ImageHandle, pixels: Pixels, options: Images) -> tuple[ImageHandle, list[str]]:
    """A stray grey, alpha or 16-bit image, as the rest of its set is read."""
    if len(image.parts) != len(pixels.parts):
        own, usual = (bands.said(each.channels, each.dtype) for each in (image.pixels, pixels))
        raise BadRecord(
            f"it has {own} in {len(image.parts)} parts, and most of the set {usual} in {len(pixels.parts)}"
        )
    maker = ImageMaker(dataclasses.replace(options, resize=None))
    return maker.make(image, [Bands(part.channels, part.dtype) for part in pixels.parts])
