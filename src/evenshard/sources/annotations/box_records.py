"""The boxes of a batch of records: encoded and measured."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.format import example
from evenshard.format.image_keys import CLASS_LABEL, CLASS_TEXT, CORNERS
from evenshard.format.record_schema import Feature
from evenshard.format.rope import Rope
from evenshard.sources.annotations.box_geometry import flat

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


def box_features(column_names: Iterable[str]) -> tuple[Feature, ...]:
    """From the columns of `JoinedAnnotations.table`, or of `PlacedBoxes.fitted`."""
    present = {"classes", "numbers", *column_names}
    return tuple(feature for column, feature in _FEATURES.items() if column in present)


def encode_boxes(refs: pa.Table) -> list[Rope]:
    """The features of `box_features`, class numbers and names among them."""
    present = set(refs.column_names)
    return [example.feature(f.name, refs[column]) for column, f in _FEATURES.items() if column in present]


def measure_boxes(refs: pa.Table) -> dict[str, Any]:
    classes, counts = columns.unlist(refs["classes"])
    xmin, ymin, xmax, ymax = (flat(refs, f"box_{corner}").astype(float) for corner in CORNERS)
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
