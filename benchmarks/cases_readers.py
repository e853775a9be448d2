"""One pass over a dataset. Compare the inner seconds: they leave out imports and set-up."""

import subprocess
from pathlib import Path

from cases_tables import speech, table_file
from harness import Case, Command, evenshard, script
from inputs import made, photo_folder, photo_tar


def _built(kind: str, source: Path, *flags: str) -> Path:
    def build(output: Path) -> None:
        subprocess.run(
            evenshard(kind, "--input", source, "--output", output, *flags), check=True, capture_output=True
        )

    return made(source.with_name(f"dataset-{source.stem}"), build)


def _speech(folder: Path, rows: int) -> tuple[Path, Path]:
    csv = table_file(folder, speech, rows)
    return csv, _built("table", csv, "--label", "-1")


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


def undecoded(folder: Path, output: Path, count: int = 200_000) -> dict[str, Command]:
    dataset = _built("images", photo_tar(folder, count), "--quick")
    return {
        "evenshard .torch()": script("read_undecoded", "evenshard", dataset),
        "tfrecord": script("read_undecoded", "tfrecord", dataset),
    }


def photos_tf(folder: Path, output: Path, count: int = 20_000) -> dict[str, Command]:
    dataset = _built("images", photo_folder(folder, count), "--quick")
    return {
        "evenshard .tf()": script("read_photos", "tf", dataset),
        "hand-tuned tf.data": script("read_photos", "tf_data", dataset),
    }


def photos_torch(folder: Path, output: Path, count: int = 20_000) -> dict[str, Command]:
    photos = photo_folder(folder, count)
    return {
        "evenshard .torch()": script("read_photos", "torch", _built("images", photos, "--quick")),
        "torchvision ImageFolder": script("read_photos", "image_folder", photos),
    }


CASES = [
    Case("read-table-tf", "200,000 speech rows in shuffled batches of 128, tf.data", table_tf),
    Case("read-table-numpy", "200,000 speech rows in shuffled batches of 128, NumPy", table_numpy),
    Case("read-undecoded", "200,000 records of 10 KB, undecoded, PyTorch", undecoded),
    Case("read-photos-tf", "20,000 photos decoded and resized to 224 × 224, tf.data", photos_tf),
    Case("read-photos-torch", "20,000 photos decoded and resized to 224 × 224, PyTorch", photos_torch),
]
