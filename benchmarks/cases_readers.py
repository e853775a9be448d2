"""One pass over a dataset. Compare the inner seconds: they leave out imports and set-up."""

from pathlib import Path

from cases_tables import speech, table_file
from harness import Case, Command, script
from inputs import HUGE, built, photo_folder, photo_tar


def _speech(folder: Path, rows: int) -> tuple[Path, Path]:
    csv = table_file(folder, speech, rows)
    return csv, built("table", csv, "--label", "-1")


def table_tf(folder: Path, output: Path, rows: int = 200_000) -> dict[str, Command]:
    csv, dataset = _speech(folder, rows)
    return {
        "evenshard .tf()": script("read_table", "tf", dataset),
        "evenshard .tf(), first pass": script("read_table", "tf_first", dataset),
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


CASES = [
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
