"""Small images to build from, and ways to see what came of them."""

import io
import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image
from support.jobs import lenient_job

import evenshard
from evenshard.steps import dataset_summary, inspection, references


def pixels(seed, height=24, width=32, channels=3, dtype="uint8"):
    """Smooth, so that JPEG keeps it well, and different for every seed."""
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width][..., None] / 40
    wave = np.sin(
        random.uniform(1, 4, channels) * x
        + random.uniform(1, 4, channels) * y
        + random.uniform(0, 6, channels)
    )
    top = 255 if dtype == "uint8" else 30_000
    return ((wave * 0.45 + 0.5) * top).astype(dtype)


def encoded(image, format="JPEG", **options):
    image = Image.fromarray(image.squeeze()) if isinstance(image, np.ndarray) else image
    file = io.BytesIO()
    image.save(file, format, **({"quality": 95} if format == "JPEG" else {}) | options)
    return file.getvalue()


def jpeg(seed, **shape):
    return encoded(pixels(seed, **shape))


def tree(root, files):
    """`files` maps names to bytes or text; or is a list of names, which each get a different JPEG."""
    files = files if isinstance(files, dict) else {name: jpeg(seed) for seed, name in enumerate(files)}
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return root


def tarred(files, mode="w", format=tarfile.PAX_FORMAT):
    """From a mapping, or from pairs where a name comes twice."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode, format=format) as tar:
        for name, data in files.items() if isinstance(files, dict) else files:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return file.getvalue()


def inspected(source, **options):
    """Lists and inspects in this process, which is far quicker than a build. Rows are by name."""
    with tempfile.TemporaryDirectory() as work:
        job = lenient_job(source, work, **options)
        listed, _, schema, handles = inspection.inspect_here(job)
        counted = dataset_summary.summarize_input(job, listed, schema, handles)
        rows, names = {}, []
        for handle in filter(lambda handle: handle.tally["records"], handles):
            refs, row_data = references.Refs(counted, handle).table.to_pylist(), handle.row_data()
            for row, load in zip(refs, row_data.to_pylist() if row_data else [{}] * len(refs), strict=True):
                names.append(row["name"])
                rows[row["name"]] = load | row
        lines = b"".join(handle.rejects() for handle in [listed.handle, *handles]).splitlines()
    return SimpleNamespace(
        rows=rows,
        names=names,
        classes={name: row.get("classes") for name, row in rows.items()},
        splits={name: row.get("split") for name, row in rows.items()},
        rejects={reject["name"]: reject["reason"] for reject in map(json.loads, lines)},
        numbers=counted.classes.by_name(),
        repairs=counted.totals["repairs"],
        skipped=counted.totals["skipped"],
        image=counted.schema.image,
        features={feature.name: feature for feature in counted.schema.features},
        label=counted.schema.label,
        guesses=sorted(counted.totals["guesses"]),
    )


def look(path, build=None, **options):
    return inspected(evenshard.Images(path, **options), **build or {})


def command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "evenshard", *map(str, arguments)], capture_output=True, text=True, **options
    )


def shard_bytes(folder):
    return {path.name: path.read_bytes() for path in sorted(Path(folder).glob("*.tfrecord"))}


def payloads(path):
    import tensorflow as tf

    return list(tf.data.TFRecordDataset(str(path)).as_numpy_iterator())


def examples(folder, pattern="*.tfrecord"):
    """Every record, read by TensorFlow, as a dict of lists."""
    import tensorflow as tf

    found = []
    for path in sorted(Path(folder).glob(pattern)):
        for payload in payloads(path):
            features = tf.train.Example.FromString(payload).features.feature
            kinds = {key: feature.WhichOneof("kind") for key, feature in features.items()}
            found.append(
                {key: list(getattr(features[key], kind).value) if kind else [] for key, kind in kinds.items()}
            )
    return found


def by_name(folder, pattern="*.tfrecord"):
    return {record["image/filename"][0].decode(): record for record in examples(folder, pattern)}


def decoded_by_tensorflow(data, channels=0, dtype="uint8"):
    import tensorflow as tf

    if data[0] == 0xFF:
        return tf.io.decode_jpeg(data, channels, dct_method="INTEGER_ACCURATE").numpy()
    return tf.io.decode_png(data, channels, tf.as_dtype(dtype)).numpy()
