"""Writes a dataset of images directly, with whatever a test needs beside them."""

import json

import cv2
import numpy as np
import pyarrow as pa
import xxhash

from evenshard import storage
from evenshard.common import columns
from evenshard.format import example, manifest, tfrecord
from evenshard.format.record_schema import Bands, Feature, Pixels

MASK = "image/segmentation/class/encoded"
RGB = Bands(3, "uint8")


def encoded(image, suffix=".png"):
    return cv2.imencode(suffix, image[:, :, ::-1] if image.ndim == 3 else image)[1].tobytes()


def _columns(records):
    keyed = {
        "image/encoded": pa.array([r["image"] for r in records], pa.large_binary()),
        "image/filename": pa.array([r["name"] for r in records], pa.large_string()),
        "image/height": pa.array([r["size"][0] for r in records]),
        "image/width": pa.array([r["size"][1] for r in records]),
    }
    if "label" in records[0]:
        keyed["image/class/label"] = pa.array([r["label"] for r in records])
    if "mask" in records[0]:
        keyed[MASK] = pa.array([r["mask"] for r in records], pa.large_binary())
    if "boxes" in records[0]:
        for at, corner in enumerate(("xmin", "ymin", "xmax", "ymax")):
            corners = [[box[at] for box in r["boxes"]] for r in records]
            keyed[f"image/object/bbox/{corner}"] = pa.array(corners, pa.large_list(pa.float32()))
        keyed["image/object/class/label"] = pa.array(
            [r["box_labels"] for r in records], pa.large_list(pa.int64())
        )
    return keyed


def _write_shard(folder, name, records):
    keyed = _columns(records)
    payloads = example.examples(example.feature(key, column) for key, column in keyed.items())
    data, offsets = columns.unbinary(tfrecord.framed(payloads).joined())
    data = data.copy()
    tfrecord.seal(data, offsets)
    names = columns.pack(pa.table({"name": keyed["image/filename"]}))
    shard = manifest.Shard(name, len(records), len(data), *map(xxhash.xxh3_64_hexdigest, (data, names)))
    storage.write(storage.join(folder, shard.file), data)
    storage.write(storage.join(folder, shard.index), tfrecord.index_text(np.diff(offsets)))
    storage.write(storage.join(folder, shard.names), names)
    return shard


def write_images(folder, splits, shards=1, bands=RGB, classes=(), statistics=None, **options):
    """A record has `name`, `image` (bytes) and `size`, and may have `label`, `mask`, `boxes` and `box_labels`."""
    keys = dict.fromkeys(key for records in splits.values() for key in _columns(records[:1]))
    written = {}
    for split, records in splits.items():
        sizes = {record["size"] for record in records}
        facts = dict(zip(("height", "width"), sizes.pop() if len(sizes) == 1 else (None, None), strict=True))
        facts["max_boxes"] = max(len(record.get("boxes", ())) for record in records)
        facts["missing"] = [key for key in keys if key not in _columns(records[:1])]
        files = [
            _write_shard(str(folder), manifest.shard_name(split, n, shards), records[n::shards])
            for n in range(shards)
        ]
        written[split] = manifest.Split(len(records), tuple(files), sum("label" in r for r in records), facts)
    whole = manifest.Manifest(
        manifest.FORMAT,
        "images",
        written,
        tuple(map(_feature, keys)),
        "image/class/label" if "image/class/label" in keys else None,
        image=Pixels(bands.channels, bands.dtype, (bands,), (bands,)),
        classes=tuple(classes),
        class_numbers=tuple(range(len(classes))),
        options=options,
    )
    statistics = statistics or {split: {"records": len(records)} for split, records in splits.items()}
    storage.write(storage.join(str(folder), manifest.STATISTICS), json.dumps(statistics).encode())
    storage.write(storage.join(str(folder), manifest.MANIFEST), manifest.to_json(whole))
    return folder


def _feature(key):
    if "bbox" in key:
        return Feature(key, "float32", "float", (None,))
    if key.endswith(("encoded", "filename")):
        return Feature(key, "bytes", "bytes")
    return Feature(key, "int64", "int64", (None,) if "object" in key else ())
