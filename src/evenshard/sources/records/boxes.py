"""The boxes of records, as the columns that the images' source stores."""

from typing import Any

import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.common.notes import Notes, Reject
from evenshard.errors import DataError
from evenshard.format.image_keys import CORNERS
from evenshard.sources.records.keys import BOX_VALUES

_FAR_OUTSIDE = 2  # image sizes: such a corner is in pixels
_TYPES = {"box_area": np.float32, "box_difficult": np.int64, "box_is_crowd": np.int64}


def checked_boxes(given: dict[str, Any], name: str, notes: Notes) -> dict[str, np.ndarray]:
    """From a record's `boxes`, `box_labels` and the like: in order, clipped, and less those of no area."""
    try:
        boxes = np.array(given["boxes"], np.float64)
        boxes = boxes if boxes.size else boxes.reshape(0, 4)
        values = {key: np.array(given[key], _TYPES[key]) for key in BOX_VALUES if given.get(key) is not None}
        labels = given.get("box_labels")
        values["box_labels"] = np.array(
            [str(each) for each in np.ravel(() if labels is None else labels)], object
        )
    except (ValueError, TypeError) as error:
        raise DataError(f"its boxes are not numbers: {error}") from None
    if boxes.shape[1:] != (4,) or not np.isfinite(boxes).all() or (np.abs(boxes) > _FAR_OUTSIDE).any():
        raise DataError(
            '"boxes" must be rows of xmin, ymin, xmax, ymax, from 0 to 1: divide pixels by the image\'s size, '
            "and leave out those that lie far outside a tile"
        )
    for key, own in values.items():
        if own.shape != (len(boxes),):
            raise DataError(f'it has {len(boxes)} boxes, and {own.size} of "{key}": give one for each box')
    first, second = boxes[:, :2], boxes[:, 2:]
    boxes = np.hstack([np.minimum(first, second), np.maximum(first, second)]).clip(0, 1).astype(np.float32)
    kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    for box in np.flatnonzero(~kept).tolist():
        notes.repairs["boxes dropped for having no area in their image"] += 1
        notes.rejects.append(
            Reject(name, f"box {box} has no area in the image, and is left out", kind="note")
        )
    values |= {f"box_{corner}": boxes[:, i] for i, corner in enumerate(CORNERS)}
    return {key: own[kept] for key, own in values.items()}


def box_columns(records: list[dict[str, np.ndarray] | None]) -> dict[str, pa.Array]:
    """A record with no boxes has empty lists. One that lacks a value that others have gets 0."""
    counts = np.array([len(each["box_xmin"]) if each else 0 for each in records])
    boxed = list(filter(None, records))
    result = {}
    for key in sorted({key for each in boxed for key in each}):
        flat = np.concatenate(
            [each.get(key, np.zeros(len(each["box_xmin"]), _TYPES.get(key))) for each in boxed]
        )
        result[key] = columns.lists(pa.array(flat, pa.string() if key == "box_labels" else None), counts)
    return result


def complete_boxes(staged: pa.Table, keys: tuple[str, ...]) -> dict[str, pa.Array]:
    """These columns of a staged batch, which may have fewer than the whole input."""
    have = staged.column_names
    counts = columns.unlist(staged["box_xmin"])[1] if "box_xmin" in have else np.zeros(len(staged), np.int64)

    def blank(key: str) -> pa.Array:
        zeros = np.zeros(counts.sum(), _TYPES.get(key, np.float32))
        return columns.lists(pa.array([], pa.string()) if key == "box_labels" else zeros, counts)

    return {key: columns.whole(staged[key]) if key in have else blank(key) for key in keys}
