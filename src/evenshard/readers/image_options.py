"""What a reader is asked to do to each image."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evenshard.errors import UsageError
from evenshard.readers.checks import check_choice, check_whole
from evenshard.readers.images import Image, Size

Moments = tuple[ArrayLike, ArrayLike]  # mean and deviation, of each channel or of all
CROP_SCALE = (0.08, 1.0)  # of the area, as ImageNet models are trained


@dataclasses.dataclass(frozen=True)
class ImageOptions:
    resize: Size | None = None
    crop: str | None = None
    crop_scale: tuple[float, float] = CROP_SCALE
    flip: bool = False
    normalize: Moments | None = None
    channels_first: bool = False

    @classmethod
    def checked(
        cls,
        images: Sequence[Image],
        train_moments: Callable[[], Moments],
        resize: Any = None,
        crop: Any = None,
        crop_scale: Any = CROP_SCALE,
        flip: Any = False,
        normalize: Any = False,
        channels_first: Any = False,
    ) -> "ImageOptions":
        """images: those that the reader decodes."""
        check_choice("crop", crop, None, "random", "center")
        check_choice("flip", flip, False, True)
        check_choice("channels_first", channels_first, False, True)
        normalize = None if normalize is False else normalize
        options = cls(_size(resize), crop, _scale(crop_scale, crop), flip, normalize, channels_first)
        for field in () if images else dataclasses.fields(cls):
            if getattr(options, field.name) is not field.default and field.name != "crop_scale":
                raise UsageError(f"{field.name}= needs images to decode: leave it out")
        if crop and not resize and not all(image.size for image in images):
            raise UsageError(f'crop="{crop}" needs the size to give: pass resize=224, say')
        if normalize is None:
            return options
        moments = train_moments() if normalize is True else _moments(normalize, images[0])
        return dataclasses.replace(options, normalize=moments)

    @property
    def moves(self) -> bool:
        """Whether boxes have to move with the picture."""
        return bool(self.crop or self.flip)

    @property
    def finishes(self) -> bool:
        return self.normalize is not None or self.channels_first


NAMES = frozenset(field.name for field in dataclasses.fields(ImageOptions))


def _size(resize: Any) -> Size | None:
    if resize is None:
        return None
    sides = tuple(resize) if isinstance(resize, tuple | list) and len(resize) == 2 else (resize, resize)
    for side in sides:
        check_whole("resize", side, 1)
    return int(sides[0]), int(sides[1])


def _scale(scale: Any, crop: str | None) -> tuple[float, float]:
    try:
        least, most = map(float, scale)
    except (TypeError, ValueError):
        least = most = 0
    if not 0 < least <= most <= 1:
        raise UsageError(f"crop_scale={scale!r}: give the least and the most of the area, such as (0.5, 1.0)")
    if (least, most) != CROP_SCALE and crop != "random":
        raise UsageError('crop_scale= needs crop="random"')
    return least, most


def _moments(given: Any, image: Image) -> Moments:
    channels = image.pixels.channels
    try:
        mean, std = (np.broadcast_to(np.asarray(each, float), channels) for each in given)
        if not (np.isfinite([mean, std]).all() and (std > 0).all()):
            raise ValueError
    except (TypeError, ValueError):
        raise UsageError(
            f"normalize={given!r}: give True, or (mean, std) with a number for each of the {channels} "
            "channels and every std above 0"
        ) from None
    if image.pixels.dtype == "uint8" and (std < 1).all() and (np.abs(mean) <= 1).all():
        scaled = tuple((each * 255).round(3).tolist() for each in (mean, std))
        raise UsageError(
            f"normalize= takes stored units, and these pixels go up to 255: pass normalize={scaled}"
        )
    return mean.tolist(), std.tolist()
