"""One pass over a dataset. Compare the inner seconds: they leave out imports and set-up."""

from pathlib import Path

import cv2
import numpy as np
from cases_tables import speech, table_file
from harness import Case, Command, script
from inputs import HUGE, built, made, name, photo_folder, photo_tar, picture


def _speech(folder: Path, rows: int) -> tuple[Path, Path]:
    csv = table_file(folder, speech, rows)
    return csv, built("table", csv, "--label", "-1")


def table_tf(folder: Path, output: Path, rows: int = 200_000) -> dict[str, Command]:
    csv, dataset = _speech(folder, rows)
    return {
        "evenshard .tf()": script("read_table", "tf", dataset),
        "evenshard .tf(), first pass": script("read_table", "tf_first", dataset),
        "evenshard .tf(), whole dicts": script("read_table", "tf_dicts", dataset),
        "CsvDataset": script("read_table", "csv_dataset", csv),
    }


def table_numpy(folder: Path, output: Path, rows: int = 200_000) -> dict[str, Command]:
    csv, dataset = _speech(folder, rows)
    return {
        "evenshard .batches()": script("read_table", "held", dataset),
        "evenshard .batches(), not held": script("read_table", "streamed", dataset),
        "pandas in chunks": script("read_table", "pandas", csv),
        "indexing a NumPy array": script("read_table", "numpy", csv),
    }


def undecoded(folder: Path, output: Path, *how: str) -> dict[str, Command]:
    dataset = built("images", photo_tar(folder, 200_000), "--quick")
    return {
        "evenshard .torch()": script("read_undecoded", "evenshard", dataset, *how),
        "evenshard .torch(), num_workers=2": script("read_undecoded", "workers", dataset, *how),
        "tfrecord": script("read_undecoded", "tfrecord", dataset, *how),
    }


def photos_tf(folder: Path, output: Path, count: int = 20_000) -> dict[str, Command]:
    dataset = built("images", photo_folder(folder, count), "--quick")
    return {
        "evenshard .tf()": script("read_photos", "tf", dataset),
        "hand-tuned tf.data": script("read_photos", "tf_data", dataset),
    }


def photos_torch(photos: Path) -> dict[str, Command]:
    return {
        "evenshard .torch()": script("read_photos", "torch", built("images", photos, "--quick")),
        "torchvision ImageFolder": script("read_photos", "image_folder", photos),
    }


def crops_torch(photos: Path, side: int) -> dict[str, Command]:
    dataset = built("images", photos, "--quick")
    return {
        "evenshard .torch()": script("read_crops", "ours_torch", dataset, str(side)),
        "DALI on the CPU": script("read_crops", "dali", dataset, str(side)),
        "torchvision ImageFolder": script("read_crops", "image_folder", photos, str(side)),
    }


def crops_tf(folder: Path, output: Path, count: int = 20_000) -> dict[str, Command]:
    dataset = built("images", photo_folder(folder, count), "--quick")
    return {
        "evenshard .tf()": script("read_crops", "ours_tf", dataset, "224"),
        "hand-tuned tf.data": script("read_crops", "tf_data", dataset, "224"),
        "the same, with our pixels' quality": script("read_crops", "tf_data_exact", dataset, "224"),
    }


def crops_of_four_channels(folder: Path, output: Path, count: int = 5000) -> dict[str, Command]:
    def make(root: Path) -> None:
        for number in range(count):
            path, colours = root / name(number, 10, ".png"), picture(number, 256, 256)
            path.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(path), np.dstack([colours, colours[::-1, :, 1]]))

    tiles = made(folder / f"tiles-{count}", make)
    return {
        "evenshard .torch()": script("read_crops", "ours_torch", built("images", tiles), "224"),
        "torchvision ImageFolder": script("read_crops", "image_folder_rgba", tiles, "224"),
    }


CASES = [
    Case(
        "crops-torch",
        "20,000 photos to random crops of 224, flipped and normalized, PyTorch",
        lambda folder, _: crops_torch(photo_folder(folder, 20_000), 224),
    ),
    Case("crops-tf", "The same, tf.data", crops_tf),
    Case(
        "crops-tiny",
        "50,000 JPEGs of 32 pixels to such crops of 32, PyTorch",
        lambda folder, _: crops_torch(photo_folder(folder, 50_000, (32, 32, 92), classes=10), 32),
    ),
    Case(
        "crops-channels", "5,000 PNGs of four channels to such crops of 224, PyTorch", crops_of_four_channels
    ),
    Case("read-table-tf", "200,000 speech rows in shuffled batches of 128, tf.data", table_tf),
    Case("read-table-numpy", "200,000 speech rows in shuffled batches of 128, NumPy", table_numpy),
    Case("read-undecoded", "200,000 records of 10 KB, undecoded, PyTorch", undecoded),
    Case(
        "read-uncached",
        "The same, from the disk",
        lambda folder, output: undecoded(folder, output, "uncached"),
    ),
    Case("read-photos-tf", "20,000 photos decoded and resized to 224 × 224, tf.data", photos_tf),
    Case(
        "read-photos-torch",
        "20,000 photos decoded and resized to 224 × 224, PyTorch",
        lambda folder, _: photos_torch(photo_folder(folder, 20_000)),
    ),
    Case(
        "read-huge-torch",
        "The same for 400 12-megapixel photos",
        lambda folder, _: photos_torch(photo_folder(folder, 400, HUGE, distinct=40)),
    ),
]
