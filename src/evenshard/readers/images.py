"""The image of a record, with its mask, as it is stored."""

import dataclasses

from evenshard.format.record_schema import Feature, Pixels
from evenshard.readers.fields import Block, Fixed, Parsed

Size = tuple[int, int]
ADDITIONAL = "additional_channels"
MASK = "mask"


@dataclasses.dataclass(frozen=True)
class Image:
    key: str
    pixels: Pixels
    size: Size | None  # None where it varies
    parts: tuple[Fixed, ...]  # the encoded image, and then any of: further channels, height, width, mask
    nodata_from: int | None = None  # the first of the channels in which a value means "no data"
    mask_dtype: str | None = None  # None where there is no mask

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(part.key for part in self.parts)

    @property
    def decoded_keys(self) -> tuple[str, ...]:
        return (self.key, MASK) if self.mask_dtype else (self.key,)

    @property
    def features(self) -> tuple[Feature, ...]:
        return tuple(part.feature for part in self.parts)

    def block(self, parsed: Parsed) -> Block:
        return {key: column for part in self.parts for key, column in part.block(parsed).items()}
