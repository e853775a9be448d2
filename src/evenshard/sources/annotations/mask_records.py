"""The masks of a batch of records, as columns of their refs."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.errors import BadRecord
from evenshard.imaging import decoding, masks, png
from evenshard.imaging.header import Header, upright
from evenshard.imaging.masks import IGNORE, Mask

# All are null where a record has no mask. The first three are lists, over the classes in it.
INDICES, NAMES, PIXELS, IGNORED = "mask_indices", "mask_names", "mask_pixels", "mask_ignored"
PNG = "mask"  # small, as a mask compresses well
_SHADED = "masks with values other than 0 and 255"


@dataclasses.dataclass(frozen=True)
class StoredMask:
    """Only the whole input tells whether 255 is a class, so a black and white mask is made in both ways."""

    png: bytes  # empty where only the other is at hand
    counts: np.ndarray  # pixels of each value
    binary_png: bytes | None = None  # with 1 for 255
    black_and_white: bool = False  # as it was drawn: a resize may have dropped the pixels that tell

    def data(self, binary: bool) -> bytes:
        if self.binary_png is None:
            return self.png
        if binary:
            return self.binary_png
        return self.png or png.encode_indices(
            masks.renumbered(decoding.decode_png(self.binary_png), {1: IGNORE})
        )


def fitted(
    mask: Mask, orientation: int, image: Header, size: tuple[int, int], repairs: list[str]
) -> StoredMask:
    """Turned and resized as its image is. `orientation` is that of the mask's own file."""
    indices = upright(mask.indices, orientation)
    if indices.shape != image.upright_size():
        # Only a size that fits the unturned picture alone shows that the labelling tool ignored EXIF.
        if indices.shape != (image.height, image.width):
            height, width = image.upright_size()
            raise BadRecord(f"it is {indices.shape[1]}×{indices.shape[0]}, and its image {width}×{height}")
        indices = upright(indices, image.orientation)
        repairs.append("masks turned upright with their images")
    elif image.orientation > 1 and orientation == 1:
        repairs.append("turned images whose masks were taken as drawn upright")
    counts = masks.count_values(indices)
    masks.check_edges(counts)
    black_and_white = not counts[1:IGNORE].any()
    if indices.shape != size:
        indices = decoding.resize(np.ascontiguousarray(indices)[:, :, None], *size, nearest=True)[:, :, 0]
        counts = masks.count_values(indices)
    own = mask.png if indices is mask.indices else None
    if black_and_white and counts[IGNORE]:
        return StoredMask(own or b"", counts, png.encode_indices(indices & 1), True)
    return StoredMask(own or png.encode_indices(indices), counts, None, black_and_white)


def survey(stored: Sequence[StoredMask | None]) -> Counter[str]:
    """Counts for `are_binary`."""
    return Counter({_SHADED: sum(not mask.black_and_white for mask in stored if mask)})


def are_binary(counts: Counter[str]) -> bool:
    """Whether all masks hold only 0 and 255, which are then two classes."""
    return not counts[_SHADED]


def meaning_of_255(binary: bool) -> str:
    """For the summary."""
    return (
        "the masks hold only 0 and 255, which are the classes 0 and 1"
        if binary
        else 'in the masks, 255 means "ignore"'
    )


def mask_columns(
    stored: Sequence[StoredMask | None], binary: bool, names: Mapping[int, str]
) -> dict[str, pa.Array]:
    """A class with no name is called by its index."""
    absent = np.array([mask is None for mask in stored])
    counts = np.array([mask.counts if mask else np.zeros(256, np.int64) for mask in stored])
    if binary:
        counts[:, [1, IGNORE]] = counts[:, [IGNORE, 1]]
    rows, indices = np.nonzero(counts[:, :IGNORE])
    starts = pa.array(columns.offsets_of(np.bincount(rows, minlength=len(stored))), pa.int32())
    called = pa.array([names.get(index, str(index)) for index in range(IGNORE)]).take(indices)
    lists = {INDICES: pa.array(indices), NAMES: called, PIXELS: pa.array(counts[rows, indices])}
    refs = {
        key: pa.ListArray.from_arrays(starts, values, mask=pa.array(absent)) for key, values in lists.items()
    }
    refs[IGNORED] = pa.array(counts[:, IGNORE], mask=absent)
    refs[PNG] = pa.array([mask.data(binary) if mask else None for mask in stored], pa.large_binary())
    return refs
