"""The masks of records: a handle as they are read, and the columns that the images' source stores."""

import dataclasses
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from evenshard.common.notes import Notes
from evenshard.errors import BadRecord
from evenshard.imaging import formats, masks
from evenshard.imaging.header import Header
from evenshard.sources.annotations import mask_records
from evenshard.sources.annotations.mask_records import StoredMask
from evenshard.sources.records.images import ImageMaker
from evenshard.sources.records.keys import Record, key_for

KEY, STAGED = "mask", "record/mask"  # in a record; and there, once it is checked, and in a staged batch
_ANY_SIZE, _EXIF_ORIENTATION = 2**40, 0x112
_STAGED_TYPE = pa.struct(
    {
        "png": pa.large_binary(),
        "counts": pa.binary(),
        "binary_png": pa.large_binary(),
        "black_and_white": pa.bool_(),
    }
)


@dataclasses.dataclass(frozen=True, repr=False)
class MaskHandle:
    """`np.asarray(handle)` gives the class indices, height × width. `bytes` is its PNG."""

    data: bytes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Always the caller's own, to change at will."""
        return np.array(masks.read_mask(self.data, self._header).indices, dtype)

    @property
    def _header(self) -> Header:
        return formats.read_header(self.data, _ANY_SIZE)

    @property
    def shape(self) -> tuple[int, int]:
        return self._header.height, self._header.width

    def __repr__(self) -> str:
        return "<mask, {1}×{0}>".format(*self.shape)

    @property
    def bytes(self) -> "bytes":  # last, as it hides the type
        return self.data


@dataclasses.dataclass(frozen=True)
class MaskSurvey:
    """What the masks of one staged batch hold."""

    indices: tuple[int, ...]
    counts: dict[str, int]  # for `mask_records.are_binary`
    splits: tuple[str | None, ...]  # the ready-made splits that have any


@dataclasses.dataclass(frozen=True)
class MaskPlan:
    """What the masks of all batches settle."""

    binary: bool
    numbers: dict[str, int]  # of the classes by name, where the input named them
    splits: tuple[str | None, ...]  # the ready-made splits in which every record needs a mask

    @staticmethod
    def of(surveys: Sequence[MaskSurvey], named: dict[str, int] | None, notes: Notes) -> "MaskPlan":
        binary = mask_records.are_binary(sum((Counter(each.counts) for each in surveys), Counter()))
        indices = {index for each in surveys for index in each.indices}
        if masks.IGNORE in indices and not named:
            notes.guesses.append(mask_records.meaning_of_255(binary))
        indices = {min(index, 1) for index in indices} if binary else indices - {masks.IGNORE}
        numbers = named and named | {str(index): index for index in sorted(indices - set(named.values()))}
        splits = {split for each in surveys for split in each.splits}
        return MaskPlan(binary, numbers or {}, tuple(sorted(splits, key=str)))


def pop_mask(record: Record) -> Any:
    """None where there is none. With no image, or where it is no picture, "mask" is a value like any other."""
    key = key_for(KEY, record)
    value = record.get(key)
    is_picture = (
        isinstance(value, MaskHandle | os.PathLike)
        or (isinstance(value, Mapping) and value.keys() == {"bytes", "path"})
        or (isinstance(value, bytes) and formats.is_image(value[: formats.MAGIC_BYTES]))
        or hasattr(value, "getbands")
        or getattr(value, "ndim", 0) > 1
    )
    has_image = record.get(key_for("image", record)) is not None
    return record.pop(key) if key == STAGED or (is_picture and has_image) else None


def checked_mask(
    value: Any, image: Any, size: tuple[int, int], maker: ImageMaker, repairs: list[str]
) -> StoredMask:
    """`image` is the record's as it was given, and `size` its height and width as it is stored."""
    try:
        mask, orientation = _read(value, maker)
        repairs += filter(None, [mask.repair])
        fits = mask.indices.shape == size and orientation == 1
        header = Header("array", *size, 1, "uint8", formats.decode) if fits else maker.header_of(image)
        stored = mask_records.fitted(mask, orientation, header, size, repairs)
    except BadRecord as error:
        raise BadRecord(f"its mask: {error}") from None
    if isinstance(value, MaskHandle) and stored.binary_png:  # its 255 was settled when it was read
        return StoredMask(stored.data(binary=False), stored.counts)
    return stored


def _read(value: Any, maker: ImageMaker) -> tuple[masks.Mask, int]:
    """Also its own EXIF orientation."""
    if isinstance(value, MaskHandle | bytes | os.PathLike | Mapping):
        data, header = maker.encoded(value.data if isinstance(value, MaskHandle) else value)
        return masks.read_mask(data, header), header.orientation
    array = np.asarray(value)  # a palette gives its indices
    if array.ndim > 3 or not array.size or array.dtype.kind not in "biuf":
        raise BadRecord(f"it is an array of {array.dtype}, shaped {array.shape}: give height × width")
    orientation = value.getexif().get(_EXIF_ORIENTATION, 1) if hasattr(value, "getexif") else 1
    return masks.Mask(masks.as_indices(masks.one_channel(np.atleast_3d(array)))), orientation


def staged_columns(stored: Sequence[StoredMask | None]) -> dict[str, pa.Array]:
    rows = [mask and vars(mask) | {"counts": mask.counts.tobytes()} for mask in stored]
    return {STAGED: pa.array(rows, _STAGED_TYPE)} if any(rows) else {}


def survey(stored: Sequence[StoredMask | None], splits: Sequence[str | None]) -> MaskSurvey | None:
    if not any(stored):
        return None
    indices = np.flatnonzero(sum(mask.counts for mask in stored if mask)).tolist()
    masked = {split for split, mask in zip(splits, stored, strict=True) if mask}
    return MaskSurvey(tuple(indices), dict(mask_records.survey(stored)), tuple(sorted(masked, key=str)))


def mask_refs(staged: pa.Table, plan: MaskPlan) -> dict[str, pa.Array]:
    """Of a staged batch, which may have no mask though the whole input has."""
    rows = staged[STAGED].to_pylist() if STAGED in staged.column_names else [None] * len(staged)
    stored = [row and StoredMask(**row | {"counts": np.frombuffer(row["counts"], np.int64)}) for row in rows]
    return mask_records.mask_columns(
        stored, plan.binary, {index: name for name, index in plan.numbers.items()}
    )
