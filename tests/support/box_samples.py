"""Annotations in each format, and a way to read them without a build."""

import json

import numpy as np
import pyarrow as pa

from evenshard.common.option_spec import inputs
from evenshard.common.split_names import split_of_folder
from evenshard.format.image_keys import CORNERS
from evenshard.sources.annotations.box_geometry import PlacedBoxes
from evenshard.sources.annotations.joining import read_annotations


def voc(*things, size=(200, 100), filename="stale.jpg"):
    """Each thing is (name, xmin, ymin, xmax, ymax), or XML."""
    objects = "".join(
        thing
        if isinstance(thing, str)
        else "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        "</bndbox></object>".format(*thing)
        for thing in things
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>{filename}</filename>{sides}{objects}</annotation>"


def coco(images, categories=((1, "cat"), (7, "dog")), size=(200, 100), **more):
    """`images` maps a file name to its (category id, x, y, width, height)s."""
    boxes = [(image, box) for image, boxes in enumerate(images.values()) for box in boxes]
    return json.dumps(
        {
            "images": [
                {"id": n, "file_name": name, "width": size[0], "height": size[1]}
                for n, name in enumerate(images)
            ],
            "annotations": [
                {"id": 100 + n, "image_id": image, "category_id": box[0], "bbox": box[1:], **more}
                for n, (image, box) in enumerate(boxes)
            ],
            "categories": [{"id": number, "name": name} for number, name in categories],
        }
    )


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


class Read:
    """Annotations joined to images of one size, whose splits come from their folders."""

    def __init__(self, paths, names, work, width=200, height=100, orientation=1, shrink=1):
        splits = [next(filter(None, map(split_of_folder, name.split("/")[:-1])), None) for name in names]
        images = pa.table({"name": names, "full": names, "split": pa.array(splits, pa.string())})
        self.annotations = read_annotations(inputs(paths), images, str(work))
        self.notes, self.numbers = self.annotations.notes, self.annotations.class_numbers
        rows = self.annotations.table.filter(self.annotations.table["keep"])
        kept = [
            name for name, keep in zip(names, self.annotations.table["keep"].to_pylist(), strict=True) if keep
        ]
        given = rows.append_column("name", pa.array(kept, pa.string()))
        placed = PlacedBoxes(given, np.tile([width, height], (len(kept), 1)), np.full(len(kept), orientation))
        area = np.full(len(kept), (height // shrink) * (width // shrink))
        self.table = pa.table(placed.fitted(np.arange(len(kept)), area, self.notes))
        self.rows = dict(zip(kept, self.table.to_pylist(), strict=True))
        self.splits = dict(zip(kept, rows["split"].to_pylist(), strict=True))
        self.reasons = {reject.name: reject.reason for reject in self.notes.rejects}
        # Class, then corners.
        self.boxes = {
            name: [
                (label, *(round(value, 5) for value in box))
                for label, *box in zip(row["classes"], *(row[f"box_{c}"] for c in CORNERS), strict=True)
            ]
            for name, row in self.rows.items()
        }
