"""Reads shuffled images as random crops, flipped and normalized, in float32: read_crops.py HOW INPUT SIDE.

PyTorch's readers and DALI give the channels first, and tf.data's last.
"""

import glob
import importlib
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

BATCH = 64
CORES = len(os.sched_getaffinity(0))
MEAN, STD = 120.0, 60.0
OPTIONS = {
    "shuffle": True,
    "crop": "random",
    "flip": True,
    "normalize": (MEAN, STD),
    "x": "image",
    "y": "label",
}


def ours_torch(folder: str, side: int) -> Any:
    import evenshard

    return evenshard.open(folder).torch(BATCH, resize=side, channels_first=True, **OPTIONS)


def ours_tf(folder: str, side: int) -> Any:
    import evenshard

    return evenshard.open(folder).tf(BATCH, resize=side, **OPTIONS)


def dali(folder: str, side: int) -> Iterator[Any]:
    """On the CPU, from the same shards. It decodes only the crop, and its batches stay in its own memory."""
    library = importlib.import_module("nvidia.dali")  # its stubs refuse its own documented calls
    fn, tfrecord, types = library.fn, importlib.import_module("nvidia.dali.tfrecord"), library.types

    @library.pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=None)
    def graph() -> Any:
        record = fn.readers.tfrecord(
            path=sorted(glob.glob(f"{folder}/train-*")),
            index_path=sorted(glob.glob(f"{folder}/index/train-*")),
            features={
                "image/encoded": tfrecord.FixedLenFeature((), tfrecord.string, ""),
                "image/class/label": tfrecord.FixedLenFeature([1], tfrecord.int64, -1),
            },
            random_shuffle=True,
            name="reader",
        )
        crop = fn.decoders.image_random_crop(record["image/encoded"], random_area=[0.08, 1.0])
        image = fn.crop_mirror_normalize(
            fn.resize(crop, size=[side, side]),
            dtype=types.FLOAT,
            mean=MEAN,
            std=STD,
            mirror=fn.random.coin_flip(),
        )
        return image, record["image/class/label"]

    pipeline = graph()
    pipeline.build()
    return (pipeline.run() for _ in range(pipeline.epoch_size("reader") // BATCH))


def tf_data(folder: str, side: int, exact: bool = False) -> Any:
    """With TensorFlow's faster defaults, the inexact JPEG method and a resize that skips pixels, unless `exact`."""
    import tensorflow as tf

    spec = {
        "image/encoded": tf.io.FixedLenFeature((), tf.string),
        "image/class/label": tf.io.FixedLenFeature((), tf.int64),
    }

    def decode(payload: Any) -> Any:
        record = tf.io.parse_single_example(payload, spec)
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(record["image/encoded"]),
            tf.zeros([0, 0, 4]),
            min_object_covered=0,
            area_range=(0.08, 1.0),
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        window, method = tf.concat([corner[:2], size[:2]], 0), "INTEGER_ACCURATE" if exact else ""
        crop = tf.io.decode_and_crop_jpeg(record["image/encoded"], window, 3, dct_method=method)
        image = tf.image.random_flip_left_right(tf.image.resize(crop, (side, side), antialias=exact))
        return (image - MEAN) / STD, record["image/class/label"]

    auto = tf.data.AUTOTUNE
    shards = tf.data.Dataset.from_tensor_slices(glob.glob(f"{folder}/train-*")).shuffle(1000)
    records = shards.interleave(tf.data.TFRecordDataset, num_parallel_calls=auto, deterministic=False)
    images = records.shuffle(1000).map(decode, num_parallel_calls=auto, deterministic=False)
    return images.batch(BATCH).prefetch(auto)


def tf_data_exact(folder: str, side: int) -> Any:
    return tf_data(folder, side, exact=True)


def image_folder(folder: str, side: int, mode: str = "RGB") -> Any:
    import torch
    from PIL import Image
    from torchvision import datasets
    from torchvision.transforms import v2

    # Resizing the tensor is faster than resizing in Pillow.
    augment = [v2.PILToTensor(), v2.RandomResizedCrop(side), v2.RandomHorizontalFlip()]
    finish = [v2.ToDtype(torch.float32), v2.Normalize([MEAN], [STD], inplace=True)]
    photos = datasets.ImageFolder(
        folder, v2.Compose(augment + finish), loader=lambda path: Image.open(path).convert(mode)
    )
    return torch.utils.data.DataLoader(photos, BATCH, shuffle=True, num_workers=CORES)


def image_folder_rgba(folder: str, side: int) -> Any:
    return image_folder(folder, side, "RGBA")


if __name__ == "__main__":
    makers = {
        make.__name__: make
        for make in (ours_torch, ours_tf, dali, tf_data, tf_data_exact, image_folder, image_folder_rgba)
    }
    batches = makers[sys.argv[1]](sys.argv[2], int(sys.argv[3]))
    start = time.perf_counter()
    images = sum(len(labels) for _, labels in batches)
    print(f"seconds={time.perf_counter() - start}\nimages={images}")
