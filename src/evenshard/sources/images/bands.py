"""The channels and depth of a set of images: the majority decides."""

from collections import Counter

import numpy as np

from evenshard.errors import DataError
from evenshard.format.record_schema import Bands, Pixels
from evenshard.sources.images.options import Images

Kind = tuple[int, str]  # channels, dtype
_PNG_DEPTHS = ("uint8", "uint16")
_FEW, _FEW_SHARE = 5, 0.02


def majority(kinds: Counter[Kind], bit_depth: int | None = None) -> Bands:
    """More than three channels, two, or more than 8 bits take over half of the files. The rest are photos."""
    dtype = _depth(kinds, bit_depth)
    widths: Counter[int] = Counter()
    for (channels, depth), count in sorted(kinds.items()):
        if depth == dtype or (depth, dtype) == ("uint16", "uint8") or (bit_depth and depth in _PNG_DEPTHS):
            widths[channels] += count
    many = Counter({channels: count for channels, count in widths.items() if channels > 3})
    if 2 * many.total() > widths.total():
        return Bands(many.most_common(1)[0][0], dtype)
    if 2 * widths[2] > widths.total():
        return Bands(2, dtype)
    return Bands(3 if widths[3] or widths[4] else 1, dtype)


def _depth(kinds: Counter[Kind], bit_depth: int | None) -> str:
    depths: Counter[str] = Counter()
    for (_, dtype), count in sorted(kinds.items()):
        depths[dtype] += count
    (dtype, most), total = depths.most_common(1)[0], kinds.total()
    if dtype not in _PNG_DEPTHS:
        return dtype
    if bit_depth:
        return f"uint{bit_depth}"
    if dtype == "uint16" and (2 * most > total or not depths["uint8"]):
        return dtype
    # Scaling turns 12-bit values into 0 to 15, so it is done unasked only to a few strays among photos.
    if depths["uint16"] > min(total / 4, max(_FEW, total * _FEW_SHARE)):
        raise DataError(
            f"{depths['uint16']:,} of {total:,} images have 16 bits, and {depths['uint8']:,} have 8: pass "
            "--bit-depth 16 to keep every value, or --bit-depth 8 to divide the deeper ones by 256"
        )
    return "uint8"


def can_conform(kind: Kind, bands: Bands) -> bool:
    """Whether `decoding.conform` makes the one of the other."""
    channels, dtype = kind
    depth = dtype == bands.dtype or (dtype, bands.dtype) == ("uint16", "uint8")
    return depth and (channels == bands.channels or channels <= {1: 2, 3: 4}.get(bands.channels, 0))


def said(channels: int, dtype: str) -> str:
    return f"{channels} channel{'s' * (channels > 1)} of {dtype}"


def parts_of(bands: Bands, first: bool, encoding: str) -> list[Bands]:
    """How one file of a sample is stored where files are not stacked."""
    raw = bands.dtype not in _PNG_DEPTHS
    if not first:
        return [Bands(1, bands.dtype, raw)] * bands.channels
    if encoding == "jpeg":
        main = 3 if bands.channels >= 3 else 1
        return [Bands(main, bands.dtype)] + [Bands(1, bands.dtype)] * (bands.channels - main)
    return [Bands(bands.channels, bands.dtype, raw or bands.channels > 4)]


def pixels_of(files: tuple[Bands, ...], options: Images) -> Pixels:
    channels = sum(bands.channels for bands in files)
    dtype = options.dtype or np.result_type(*(bands.dtype for bands in files)).name
    if options.encoding == "png" and (channels > 4 or dtype not in _PNG_DEPTHS):
        raise DataError(
            f"--encoding png holds up to 4 channels of 8 or 16 bits, and these images have "
            f"{said(channels, dtype)}: use --encoding raw, or keep"
        )
    if options.encoding == "jpeg" and dtype != "uint8":
        raise DataError(
            f"--encoding jpeg holds 8 bits, and these images are {dtype}: use --encoding png, or keep"
        )
    if options.encoding in ("png", "raw"):
        return Pixels(channels, dtype, (Bands(channels, dtype, options.encoding == "raw"),), files)
    parts = [part for i, bands in enumerate(files) for part in parts_of(bands, i == 0, options.encoding)]
    return Pixels(channels, dtype, tuple(parts), files)


def signal_plane(image: np.ndarray) -> tuple[int, bool]:
    """The strongest colour of an RGB image, and whether all of it is that one signal, grey or tinted."""
    pixels = image[:, :, :3].reshape(-1, 3)
    pixels = pixels[:: len(pixels) // 20_000 + 1].astype(np.float64)
    means = pixels.mean(axis=0)
    plane = int(means.argmax())
    # JPEG's halved chroma leaks some of the signal into the other colours.
    weak = means <= 0.3 * means[plane]
    alike = (
        np.abs(pixels - pixels[:, plane, None]).mean(axis=0) <= (0.15 if weak.any() else 0.01) * means[plane]
    )
    return plane, bool((weak | alike).all())
