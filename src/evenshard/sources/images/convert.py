"""Turns the files of one sample into the parts that its record stores."""

import dataclasses
from typing import NamedTuple

import numpy as np

from evenshard.errors import BadRecord
from evenshard.format.record_schema import Bands, Pixels
from evenshard.imaging import decoding, formats, jpeg, png
from evenshard.imaging.header import Header, upright
from evenshard.sources.images import bands
from evenshard.sources.images.options import Images

_JPEG_BANDS = (Bands(1, "uint8"), Bands(3, "uint8"))
_TENSORFLOW_LIMIT = 1 << 29  # values of a JPEG, or pixels of a PNG


class Converted(NamedTuple):
    height: int
    width: int
    channels: int
    format: str
    parts: list[bytes | int]  # new bytes, or the number of the file that passes through
    images: list[np.ndarray]  # each file's pixels as readers will see them; none with --quick
    repairs: list[str]


@dataclasses.dataclass(slots=True)
class _Draft:
    """A record while its files are added."""

    size: tuple[int, int]  # of its first file, upright
    target: tuple[int, int]
    channels: int
    parts: list[bytes | int]
    images: list[np.ndarray]
    repairs: list[str]


class FileFault(BadRecord):
    def __init__(self, file: int, reason: str) -> None:
        super().__init__(reason)
        self.file = file


def kind_of(header: Header, tinted: bool) -> bands.Kind:
    return 1 if tinted and header.channels in (3, 4) else header.channels, header.dtype


def stored_size(header: Header, options: Images) -> tuple[int, int]:
    """Height and width, upright and after --resize."""
    size, wanted = header.upright_size(), options.resize
    if wanted is None:
        return size
    if isinstance(wanted, int):
        wanted = round(size[0] * wanted / min(size)), round(size[1] * wanted / min(size))
    if wanted[0] * wanted[1] > options.max_pixels:
        raise FileFault(0, f"--resize would make it {wanted[1]}×{wanted[0]} pixels: raise --max-pixels")
    return wanted


def nodata_of_files(pixels: Pixels, nodata: float | None) -> list[float | None]:
    """The colours of a photo are never "no data", though its depth map's 0 is."""
    photo = len(pixels.files) > 1 and pixels.files[0] == Bands(3, "uint8")
    return [None if photo and not file else nodata for file in range(len(pixels.files))]


class Converter:
    def __init__(self, options: Images, pixels: Pixels, tinted: tuple[bool, ...]) -> None:
        self.options, self.pixels, self.tinted = options, pixels, tinted
        self.stacks = options.encoding in ("png", "raw")
        self.parts = [bands.parts_of(file, i == 0, options.encoding) for i, file in enumerate(pixels.files)]
        formats_kept = {"keep": ("jpeg", "png"), "jpeg": ("jpeg",), "png": ("png",), "raw": ()}[
            options.encoding
        ]
        self.formats_kept = [
            () if len(parts) > 1 or parts[0].raw or (self.stacks and len(self.parts) > 1) else formats_kept
            for parts in self.parts
        ]
        self.nodata = nodata_of_files(pixels, options.nodata)

    def nodata_of(self, file: int, header: Header) -> float | None:
        return header.nodata if self.nodata[file] is None else self.nodata[file]

    def convert(self, datas: tuple[bytes, ...], headers: tuple[Header, ...]) -> Converted:
        size = headers[0].upright_size()
        target = stored_size(headers[0], self.options)
        draft = _Draft(size, target, self.pixels.channels, [], [], [])
        for file, header in enumerate(headers):
            try:
                self._add_file(draft, file, datas[file], header)
            except BadRecord as error:
                raise FileFault(file, str(error)) from None
        parts, images = draft.parts, draft.images
        if not parts:
            images = [_cast(image, self.pixels.dtype) for image in images]
            parts.append(self._encode(decoding.stack(images, self.pixels.dtype), self.pixels.parts[0]))
        first = datas[0] if isinstance(parts[0], int) else parts[0]
        stored_as = "raw" if self.pixels.parts[0].raw else "jpeg" if first[0] == 0xFF else "png"
        seen = [] if self.options.quick else images
        return Converted(*target, draft.channels, stored_as, parts, seen, draft.repairs)

    def _add_file(self, draft: _Draft, file: int, data: bytes, header: Header) -> None:
        want = self.pixels.files[file]
        if file and header.upright_size() != draft.size:
            height, width = header.upright_size()
            raise BadRecord(
                f"it is {width}×{height}, and the sample's first file {draft.size[1]}×{draft.size[0]}"
            )
        stray = header.channels != want.channels or header.dtype != want.dtype
        if draft.target[0] * draft.target[1] * 3 >= _TENSORFLOW_LIMIT:
            self._check_tensorflow_decodes(file, header, draft.target)
        reduced = stray and self._check_stray(file, header, draft.repairs)
        if draft.target == draft.size and not reduced and self._passes_through(file, header):
            draft.parts.append(file)
            draft.channels += header.channels - want.channels
            if not self.options.quick:
                image = formats.decode_to_measure(data, header)
                draft.images.append(decoding.conform(image, want))
            return
        draft.repairs += filter(None, [header.repair, "turned upright" if header.orientation > 1 else None])
        image = self._decoded(file, data, header, draft.target, reduced)
        draft.images.append(
            image if self.stacks else self._encode_apart(file, data, header, image, draft.parts)
        )

    def _check_tensorflow_decodes(self, file: int, header: Header, size: tuple[int, int]) -> None:
        part = self.pixels.parts[0] if self.stacks else self.parts[file][0]
        is_jpeg = not self.stacks and self._is_lossy(header) and part in _JPEG_BANDS
        most = _TENSORFLOW_LIMIT // (part.channels if is_jpeg else 1)
        if not part.raw and size[0] * size[1] >= most:
            raise BadRecord(
                f"it has {size[1]}×{size[0]} pixels, and TensorFlow decodes no {'JPEG' if is_jpeg else 'PNG'} of over "
                f"{most:,}: use --resize, or --encoding {'png' if is_jpeg else 'raw'}"
            )

    def _is_lossy(self, header: Header) -> bool:
        return self.options.encoding == "jpeg" or header.lossy

    def _passes_through(self, file: int, header: Header) -> bool:
        return (
            header.format in self.formats_kept[file]
            and header.orientation == 1
            and not header.repair
            and (header.dtype, self.pixels.files[file].dtype) != ("uint8", "uint16")
            and not (file and header.channels > 1)
        )

    def _check_stray(self, file: int, header: Header, repairs: list[str]) -> bool:
        """Whether it is one signal saved as RGB."""
        kind, want = kind_of(header, self.tinted[file]), self.pixels.files[file]
        if self.options.bit_depth and (kind[1], want.dtype) == ("uint8", "uint16"):
            repairs.append("8-bit files widened to 16 bits, with their values unchanged")
            kind = kind[0], want.dtype
        if not bands.can_conform(kind, want) or (header.all_bands_are_data and kind[0] > want.channels):
            raise BadRecord(
                f"it has {bands.said(*kind)}, and most of the set {bands.said(want.channels, want.dtype)}"
            )
        if kind != (want.channels, want.dtype):
            seen_as = f"{'8-bit ' * (want.dtype == 'uint8')}{'RGB' if want.channels == 3 else 'grey'}"
            odd = "16-bit" if kind[1] != want.dtype else "grey" if kind[0] == 1 else "alpha"
            repairs.append(f"{odd} files read as {seen_as}")
        if kind[0] != header.channels:
            repairs.append("channels saved as RGB made one channel")
        return kind[0] != header.channels

    def _decoded(
        self, file: int, data: bytes, header: Header, size: tuple[int, int], reduced: bool
    ) -> np.ndarray:
        if header.decode is jpeg.decode:
            unturned = (size[1], size[0]) if header.orientation > 4 else size
            least = decoding.least_decoded((header.height, header.width), unturned)
            image = formats.decode(data, header, least=least)
        else:
            image = formats.decode(data, header)
        if reduced:
            image = image[:, :, bands.signal_plane(image)[0], None]
        want = self.pixels.files[file]
        image = upright(decoding.conform(image, want).astype(want.dtype, copy=False), header.orientation)
        # Blending would turn "no data" into values.
        return decoding.resize(
            np.ascontiguousarray(image), *size, nearest=self.nodata_of(file, header) is not None
        )

    def _encode_apart(
        self, file: int, data: bytes, header: Header, image: np.ndarray, parts: list[bytes | int]
    ) -> np.ndarray:
        """Adds the file's parts, and gives its pixels as they are now stored."""
        seen, first = [], 0
        for part in self.parts[file]:
            group = image[:, :, first : first + part.channels]
            first += part.channels
            if self._is_lossy(header) and part in _JPEG_BANDS:
                encoded = jpeg.encode(group, jpeg.has_full_chroma(data) and not self.options.resize)
                group = group if self.options.quick else decoding.decode_jpeg(encoded, part.channels)
            else:
                encoded = self._encode(group, part)
            parts.append(encoded)
            seen.append(group)
        return decoding.stack(seen, image.dtype.name)

    @staticmethod
    def _encode(image: np.ndarray, part: Bands) -> bytes:
        return (
            image.astype(image.dtype.newbyteorder("<"), copy=False).tobytes()
            if part.raw
            else png.encode(image)
        )


def _cast(image: np.ndarray, dtype: str) -> np.ndarray:
    if np.can_cast(image.dtype, dtype):
        return image
    with np.errstate(invalid="ignore", over="ignore"):
        cast = image.astype(dtype)
    fits = np.isfinite(cast) == np.isfinite(image) if cast.dtype.kind == "f" else cast == image
    if not fits.all():
        raise FileFault(0, f"its value {image[~fits][0]} does not fit --dtype {dtype}")
    return cast
