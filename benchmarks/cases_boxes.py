"""Detection datasets: a build with boxes, and a COCO file of the real one's size."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path

import inputs
import numpy as np
from harness import Case, Command, evenshard, script

CLASSES = 80
BOXES_PER_IMAGE = 860_000 / 120_000
Box = tuple[int, float, float, float, float]  # class from 0, x, y, width, height


def _labelled(count: int, size: inputs.Size) -> Iterator[tuple[str, list[Box]]]:
    random = np.random.default_rng(0)
    for number in range(count):
        boxes = int((number + 1) * BOXES_PER_IMAGE) - int(number * BOXES_PER_IMAGE)
        sides = (
            (random.uniform(0.02, 0.5, (boxes, 4)) * (size[1], size[0], size[1], size[0])).round(2).tolist()
        )
        classes = (random.random(boxes) ** 3 * CLASSES).astype(int).tolist()
        yield inputs.name(number, 100), [(label, *box) for label, box in zip(classes, sides, strict=True)]


def _write_coco(count: int, size: inputs.Size, path: Path) -> None:
    """With polygons of 28 points, which make it about as large as instances_train2017.json."""
    polygons = [
        json.dumps([p]) for p in np.random.default_rng(1).uniform(0, 600, (997, 56)).round(2).tolist()
    ]
    polygons = [polygon.replace(" ", "") for polygon in polygons]
    images, written = [], 0
    with path.open("w") as file:
        file.write('{"annotations": [')
        for number, (name, boxes) in enumerate(_labelled(count, size)):
            images.append({"id": number, "file_name": name, "height": size[0], "width": size[1]})
            for label, *box in boxes:
                rest = {"area": box[2] * box[3], "iscrowd": 0, "image_id": number, "bbox": box}
                tail = json.dumps(rest | {"category_id": label + 1, "id": written + 1})[1:]
                file.write(f'{"," * bool(written)}{{"segmentation": {polygons[written % 997]}, {tail}')
                written += 1
        categories = [{"id": n + 1, "name": f"thing{n}"} for n in range(CLASSES)]
        file.write(f'], "images": {json.dumps(images)}, "categories": {json.dumps(categories)}}}')


def _voc(boxes: list[Box], height: int, width: int) -> str:
    things = "".join(
        f"\t<object>\n\t\t<name>thing{label}</name>\n\t\t<pose>Unspecified</pose>\n\t\t<truncated>0</truncated>\n"
        f"\t\t<difficult>0</difficult>\n\t\t<bndbox><xmin>{x:.0f}</xmin><ymin>{y:.0f}</ymin>"
        f"<xmax>{x + w:.0f}</xmax><ymax>{y + h:.0f}</ymax></bndbox>\n\t</object>\n"
        for label, x, y, w, h in boxes
    )
    return (
        f"<annotation>\n\t<size><width>{width}</width><height>{height}</height></size>\n{things}</annotation>"
    )


def _yolo(boxes: list[Box], height: int, width: int) -> str:
    return "".join(
        f"{label} {(x + w / 2) / width:.6f} {(y + h / 2) / height:.6f} {w / width:.6f} {h / height:.6f}\n"
        for label, x, y, w, h in boxes
    )


def _write_each(count: int, suffix: str, root: Path) -> None:
    for name, boxes in _labelled(count, inputs.PHOTO):
        path = (root / name).with_suffix(suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text((_voc if suffix == ".xml" else _yolo)(boxes, *inputs.PHOTO[:2]))


def photos_with_boxes(folder: Path, output: Path, count: int = 20_000) -> dict[str, Command]:
    photos = inputs.photo_folder(folder, count)
    writers = {
        "COCO": (f"coco-{count}.json", functools.partial(_write_coco, count, inputs.PHOTO)),
        "VOC": (f"voc-{count}", functools.partial(_write_each, count, ".xml")),
        "YOLO": (f"yolo-{count}", functools.partial(_write_each, count, ".txt")),
    }
    build = evenshard("images", "--input", photos, "--output", output, "--shards", "16", "--boxes")
    builds = {
        f"evenshard, {kind}": [*build, inputs.made(folder / n, write)] for kind, (n, write) in writers.items()
    }
    return {"bare decode": script("bare_decode", photos), **builds}


def large_coco(folder: Path, output: Path, count: int = 120_000) -> dict[str, Command]:
    tar = inputs.photo_tar(folder, count)
    path = inputs.made(
        folder / f"coco-{count}-small.json", functools.partial(_write_coco, count, inputs.SMALL)
    )
    return {
        "pycocotools, reading": script("read_coco", "pycocotools", path),
        "evenshard, reading": script("read_coco", "evenshard", path, str(count)),
        "evenshard, a whole --quick build": evenshard(
            "images", "--input", tar, "--boxes", path, "--output", output, "--quick"
        ),
    }


CASES = [
    Case("boxes", "20,000 photos of 110 KB with 143,000 boxes", photos_with_boxes),
    Case("large-coco", "A COCO file of 120,000 images and 860,000 boxes", large_coco),
]
