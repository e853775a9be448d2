"""Annotated photos: with boxes, with masks, in Parquet, and a COCO file of the real one's size."""

import functools
import itertools
import json
import tarfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import inputs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import Case, Command, evenshard, script
from PIL import Image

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


def _write_pairs(photos: Path, count: int, binary: bool, root: Path) -> None:
    """`images/` and `masks/`, with an ellipse for each box: in a palette as VOC's, or in black and white."""
    for name, boxes in _labelled(count, inputs.PHOTO):
        mask = np.zeros(inputs.PHOTO[:2], np.uint8)
        for label, x, y, w, h in boxes:
            cv2.ellipse(mask, ((x + w / 2, y + h / 2), (w, h), 0), [255 if binary else label + 1], -1)
        image = Image.fromarray(mask)
        if not binary:
            image.putpalette(bytes(range(256)) * 3)
        for folder in "images", "masks":
            (root / folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save((root / "masks" / name).with_suffix(".png"))
        (root / "images" / name).hardlink_to(photos / name)


def photos_with_masks(
    folder: Path, output: Path, count: int = 20_000, binary: bool = False
) -> dict[str, Command]:
    write = functools.partial(_write_pairs, inputs.photo_folder(folder, count), count, binary)
    pairs = inputs.made(folder / f"masks-{count}-{'binary' if binary else 'palette'}", write)
    return {
        "bare decode of both files": script("bare_decode", pairs),
        "evenshard": evenshard("images", "--input", pairs, "--output", output, "--shards", "16"),
    }


def _write_parquet(tar: Path, path: Path) -> None:
    """As `datasets` lays images out: 100 to a row group, with the class names in the metadata."""
    features = {
        "image": {"_type": "Image"},
        "label": {"_type": "ClassLabel", "names": [f"class{n:05d}" for n in range(100)]},
    }
    kinds = {"image": pa.struct({"bytes": pa.binary(), "path": pa.string()}), "label": pa.int64()}
    schema = pa.schema(kinds, {"huggingface": json.dumps({"info": {"features": features}})})
    with tarfile.open(tar) as archive, pq.ParquetWriter(path, schema) as writer:
        rows = (
            {"image": {"bytes": file.read(), "path": member.name}, "label": int(member.name[5:10])}
            for member in archive
            if (file := archive.extractfile(member))
        )
        while group := list(itertools.islice(rows, 100)):
            writer.write_table(pa.Table.from_pylist(group, schema))


def photos_in_parquet(folder: Path, output: Path, count: int = 20_000) -> dict[str, Command]:
    tar = inputs.photo_tar(folder, count, inputs.PHOTO)
    parquet = inputs.made(tar.with_suffix(".parquet"), functools.partial(_write_parquet, tar))
    build = evenshard("images", "--output", output, "--shards", "16", "--input")
    return {"evenshard, from a tar": [*build, tar], "evenshard, from Parquet": [*build, parquet]}


CASES = [
    Case("masks", "20,000 photos of 110 KB with palette masks", photos_with_masks),
    Case(
        "binary-masks", "The same, with masks of 0 and 255", functools.partial(photos_with_masks, binary=True)
    ),
    Case("parquet-photos", "20,000 photos of 110 KB in one Parquet file", photos_in_parquet),
    Case("boxes", "20,000 photos of 110 KB with 143,000 boxes", photos_with_boxes),
    Case("large-coco", "A COCO file of 120,000 images and 860,000 boxes", large_coco),
]
