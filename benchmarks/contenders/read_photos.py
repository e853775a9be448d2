"""Reads shuffled photos as batches of 224 × 224 × 3 bytes, on all cores: read_photos.py HOW INPUT."""

import glob
import os
import sys
import time
from typing import Any

BATCH, SIDE = 64, 224
CORES = len(os.sched_getaffinity(0))
OPTIONS = {"shuffle": True, "resize": SIDE, "x": "image", "y": "label"}


def ours_tf(folder: str) -> Any:
    import evenshard

    return evenshard.open(folder).tf(BATCH, **OPTIONS)


def ours_torch(folder: str) -> Any:
    import evenshard

    return evenshard.open(folder).torch(BATCH, num_workers=CORES, **OPTIONS)


def tf_data(folder: str) -> Any:
    """With TensorFlow's faster defaults: the inexact JPEG method, and a resize that skips pixels."""
    import tensorflow as tf

    spec = {
        "image/encoded": tf.io.FixedLenFeature((), tf.string),
        "image/class/label": tf.io.FixedLenFeature((), tf.int64),
    }

    def decode(payload: Any) -> Any:
        record = tf.io.parse_single_example(payload, spec)
        image = tf.image.resize(tf.io.decode_jpeg(record["image/encoded"], 3), (SIDE, SIDE))
        return tf.cast(image, tf.uint8), record["image/class/label"]

    auto = tf.data.AUTOTUNE
    shards = tf.data.Dataset.from_tensor_slices(glob.glob(f"{folder}/train-*")).shuffle(1000)
    records = shards.interleave(tf.data.TFRecordDataset, num_parallel_calls=auto, deterministic=False)
    images = records.shuffle(1000).map(decode, num_parallel_calls=auto, deterministic=False)
    return images.batch(BATCH).prefetch(auto)


def image_folder(folder: str) -> Any:
    import torch
    from torchvision import datasets
    from torchvision.transforms import v2

    # Resizing the tensor is faster than resizing in Pillow.
    photos = datasets.ImageFolder(folder, v2.Compose([v2.PILToTensor(), v2.Resize((SIDE, SIDE))]))
    return torch.utils.data.DataLoader(photos, BATCH, shuffle=True, num_workers=CORES)


if __name__ == "__main__":
    makers = {"tf": ours_tf, "torch": ours_torch, "tf_data": tf_data, "image_folder": image_folder}
    batches = makers[sys.argv[1]](sys.argv[2])
    start = time.perf_counter()
    photos = sum(labels.shape[0] for _, labels in batches)
    print(f"seconds={time.perf_counter() - start}\nphotos={photos}")
