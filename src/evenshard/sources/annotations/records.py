"""The boxes of a batch of records: fitted to their images, encoded and measured."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.notes import Notes, Reject
from evenshard.format import example
from evenshard.format.image_keys import CLASS_LABEL, CLASS_TEXT, CORNERS
from evenshard.format.record_schema import Feature
from evenshard.format.rope import Rope

# By the column of refs that holds each.
_FEATURES = {
    **{f"box_{c}": Feature(f"image/object/bbox/{c}", "float32", "float", (None,)) for c in CORNERS},
    "numbers": CLASS_LABEL,
    "classes": CLASS_TEXT,
    "box_area": Feature("image/object/area", "float32", "float", (None,)),
    "box_difficult": Feature("image/object/difficult", "int64", "int64", (None,)),
    "box_is_crowd": Feature("image/object/is_crowd", "int64", "int64", (None,)),
}
_SIZES = {"small": 32**2, "medium": 96**2, "large": np.inf}  # COCO's bounds, in pixels of area
_SCALE_EDGES = np.linspace(0, 1, 21)


def _flat(table: pa.Table, column: str) -> np.ndarray:
    return columns.unlist(table[column])[0].to_numpy(zero_copy_only=False)


def fit_boxes(
    rows: pa.Table,
    names: list[str],
    height: np.ndarray,
    width: np.ndarray,
    orientation: np.ndarray,
    out_height: np.ndarray,
    out_width: np.ndarray,
    notes: Notes,
) -> pa.Table:
    """`classes` and the final `box_*` columns: from 0 to 1, upright, in order and clipped.

    `height` and `width` are the file's own, before the EXIF turn; `out_*` are as stored.
    """
    classes, counts = columns.unlist(rows["box_class"])
    owner = np.repeat(np.arange(len(rows)), counts)
    given = np.stack([_flat(rows, f"box_{corner}") for corner in CORNERS], axis=1)
    frame, turn = _frames(rows, np.stack([width, height], axis=1), np.asarray(orientation), counts > 0, notes)

    first, second = given[:, :2] / frame[owner], given[:, 2:] / frame[owner]
    exchanged = (first > second).any(axis=1)
    first, second = _upright(first, turn[owner]), _upright(second, turn[owner])
    exact = np.hstack([np.minimum(first, second), np.maximum(first, second)])
    boxes = exact.clip(0, 1).astype(np.float32)
    kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    _count(notes, "boxes with their corners put in order", exchanged & kept)
    # YOLO's rounded centres and sizes often pass the edge in their last digit.
    _count(notes, "boxes clipped to their image", (abs(exact - boxes) > 1e-5).any(axis=1) & kept)
    _count(notes, "boxes dropped for having no area in their image", ~kept)

    places = _flat(rows, "box_place")
    for box in np.flatnonzero(~kept).tolist():
        row = int(owner[box])
        fault = "has no area" if (given[box, :2] == given[box, 2:]).any() else "lies outside the image"
        place = f"{rows['box_source'][row].as_py()} {places[box]}"
        corners = "from ({:g}, {:g}) to ({:g}, {:g})".format(*given[box])
        reason = f'{place}: the "{classes[box].as_py()}" box {corners} {fault}, and is left out'
        notes.rejects.append(Reject(names[row], reason, rows["split"][row].as_py(), "note"))

    values = {f"box_{corner}": boxes[:, i] for i, corner in enumerate(CORNERS)}
    values |= {key: _flat(rows, key) for key in ("box_difficult", "box_is_crowd") if key in rows.column_names}
    if "box_area" in rows.column_names:
        stored = (np.asarray(out_height, float) * out_width)[owner]
        area = _flat(rows, "box_area") * (stored / (np.asarray(height, float) * width)[owner])
        own = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) * stored
        values["box_area"] = np.where(np.isnan(area), own, area).astype(np.float32)
    left = np.bincount(owner[kept], minlength=len(rows))
    fitted = {key: columns.lists(value[kept], left) for key, value in values.items()}
    return pa.table({"classes": columns.lists(classes.filter(pa.array(kept)), left), **fitted})


def _frames(
    rows: pa.Table, unturned: np.ndarray, orientation: np.ndarray, boxed: np.ndarray, notes: Notes
) -> tuple[np.ndarray, np.ndarray]:
    """For each image: the size that its boxes were drawn at, and the turn that they still need."""
    stated = np.stack([rows["box_width"].to_numpy(), rows["box_height"].to_numpy()], axis=1)
    upright = np.where((orientation >= 5)[:, None], unturned[:, ::-1], unturned)
    as_upright = (stated == upright).all(axis=1)
    # Only a size that fits the unturned picture alone shows that the labelling tool ignored EXIF.
    turns = (stated == unturned).all(axis=1) & ~as_upright
    _count(notes, "images whose boxes were turned upright with them", turns & boxed)
    _count(notes, "turned images whose boxes were taken as drawn upright", (orientation > 1) & ~turns & boxed)
    wrong = (stated > 0).all(axis=1) & ~as_upright & ~turns
    _count(notes, "images whose annotation states another size than they have", wrong & boxed)
    frame = np.where(turns[:, None], unturned, upright)
    return np.where(rows["box_relative"].to_numpy()[:, None], 1, frame), np.where(turns, orientation, 1)


def _upright(points: np.ndarray, orientation: np.ndarray) -> np.ndarray:
    """Points (x, y) from 0 to 1, after an EXIF turn."""
    points = np.where((orientation >= 5)[:, None], points[:, ::-1], points)
    mirrored = np.stack([np.isin(orientation, (2, 3, 6, 7)), np.isin(orientation, (3, 4, 7, 8))], axis=1)
    return np.where(mirrored, 1 - points, points)


def _count(notes: Notes, repair: str, which: Any) -> None:
    if which.any():
        notes.add(Notes(repairs={repair: int(which.sum())}))


def box_features(column_names: Iterable[str]) -> tuple[Feature, ...]:
    """From the columns of `Annotations.table`, or of `fit_boxes`."""
    present = {"classes", "numbers", *column_names}
    return tuple(feature for column, feature in _FEATURES.items() if column in present)


def encode_boxes(refs: pa.Table) -> list[Rope]:
    """The features of `box_features`, class numbers and names among them."""
    present = set(refs.column_names)
    return [example.feature(f.name, refs[column]) for column, f in _FEATURES.items() if column in present]


def measure_boxes(refs: pa.Table) -> dict[str, Any]:
    classes, counts = columns.unlist(refs["classes"])
    xmin, ymin, xmax, ymax = (_flat(refs, f"box_{corner}").astype(float) for corner in CORNERS)
    share = (xmax - xmin) * (ymax - ymin)
    pixels = share * np.repeat(refs["height"].to_numpy().astype(float) * refs["width"].to_numpy(), counts)
    # Rounding undoes float32, so that a box of exactly 32 × 32 is medium.
    size = np.searchsorted(list(_SIZES.values()), pixels.round(1), "right")
    return {
        "classes": {row["values"]: row["counts"] for row in pc.value_counts(classes).to_pylist()},
        "per_image": dict(Counter(counts.tolist())),
        "sizes": np.bincount(size, minlength=len(_SIZES)),
        "scale": np.histogram(np.sqrt(share), _SCALE_EDGES)[0],
    }


def describe_boxes(measured: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `boxes` of statistics.json, and the facts for the manifest."""
    boxes, images = np.array(sorted(measured["per_image"].items())).T
    count, most = int(boxes @ images), int(boxes[-1])
    step = most // 32 + 1
    per_image = np.histogram(boxes, np.arange(0, most + step + 1, step), weights=images)
    described = {
        "count": count,
        "classes": dict(sorted(measured["classes"].items())),
        "images_without": measured["per_image"].get(0, 0),
        "per_image": {
            "min": int(boxes[0]),
            "max": most,
            "mean": count / int(images.sum()),
            "histogram": {"edges": per_image[1].tolist(), "counts": per_image[0].tolist()},
        },
        "sizes": dict(zip(_SIZES, measured["sizes"].tolist(), strict=True)),
        "scale": {"edges": _SCALE_EDGES.round(2).tolist(), "counts": measured["scale"].tolist()},
    }
    return described, {"max_boxes": most}
