"""Reads names, labels and encoded images through a DataLoader: read_undecoded.py HOW DATASET [uncached]."""

import glob
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch

BATCH = 128
KEYS = {"image/encoded": "byte", "image/filename": "byte", "image/class/label": "int"}


def ours(folder: str, workers: int = 0) -> Any:
    import evenshard

    return evenshard.open(folder).torch(
        BATCH, shuffle=True, decode=False, x=["image", "name"], y="label", num_workers=workers
    )


def tfrecord_package(folder: str) -> Any:
    """It checks no checksum, and shuffles within a window."""
    from tfrecord.torch.dataset import TFRecordDataset

    shards = [
        TFRecordDataset(shard, index, KEYS, shuffle_queue_size=1024)
        for shard, index in zip(
            sorted(glob.glob(f"{folder}/train-*")), sorted(glob.glob(f"{folder}/index/train-*")), strict=True
        )
    ]
    loader = torch.utils.data.DataLoader(torch.utils.data.ChainDataset(shards), BATCH)

    def batches() -> Iterator[Any]:
        return ((batch, batch["image/class/label"]) for batch in loader)

    return batches()


if __name__ == "__main__":
    makers: dict[str, Any] = {
        "evenshard": ours,
        "workers": lambda folder: ours(folder, 2),
        "tfrecord": tfrecord_package,
    }
    loader = makers[sys.argv[1]](sys.argv[2])
    for shard in glob.glob(f"{sys.argv[2]}/train-*") if sys.argv[3:] else ():
        with open(shard, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    start = time.perf_counter()
    records = sum(len(labels) for _, labels in loader)
    print(f"seconds={time.perf_counter() - start}\nrecords={records}")
