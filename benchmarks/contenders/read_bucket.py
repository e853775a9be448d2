"""Reads shuffled epochs of records from S3: read_bucket.py HOW URL CACHE EPOCHS [SIDE]. Times the last epoch.

With a side, images become random crops of that size. Otherwise they stay undecoded.
The first epoch's time includes opening the dataset.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

BATCH = 128
SIDE = int(sys.argv[5]) if sys.argv[5:] else None
Opener = Callable[[str, str], Any]


def ours(shuffle: bool | str = True, share: float | None = None) -> Opener:
    """share: of the dataset, that the cache may hold."""
    import boto3  # noqa: F401
    import torch  # noqa: F401

    from evenshard import open as open_dataset
    from evenshard.format.manifest import read_manifest

    def loader(url: str, cache: str) -> Any:
        size = int(share * sum(shard.bytes for shard in read_manifest(url).shards())) if share else None
        data = open_dataset(url, cache=cache, cache_size=size)
        images = {"resize": SIDE, "crop": "random", "channels_first": True} if SIDE else {"decode": False}
        return data.torch(BATCH, shuffle=shuffle, **images, x=["image", "name", "label"])

    return loader


def peer(workers: int) -> Opener:
    import litdata
    import torch
    from litdata.streaming import downloader
    from torchvision.io import ImageReadMode, decode_jpeg
    from torchvision.transforms import v2

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # the test server has no certificate

    crop = v2.RandomResizedCrop(SIDE or 1)

    def cropped(record: dict[str, Any]) -> dict[str, Any]:
        encoded = torch.frombuffer(record["image"], dtype=torch.uint8)
        return record | {"image": crop(decode_jpeg(encoded, ImageReadMode.RGB))}

    def loader(url: str, cache: str) -> Any:
        data = litdata.StreamingDataset(
            url, cache_dir=cache, shuffle=True, transform=cropped if SIDE else None
        )
        return litdata.StreamingDataLoader(data, batch_size=BATCH, num_workers=workers)

    return loader


if __name__ == "__main__":
    how, url, cache, epochs = sys.argv[1:5]
    openers = {
        "evenshard": ours,
        "shards": lambda: ours("shards"),
        "quarter": lambda: ours("shards", 0.25),
        "litdata": lambda: peer(0),
        "litdata_workers": lambda: peer(2),
    }
    opener = openers[how]()
    start = time.perf_counter()
    batches = opener(url, cache)
    for epoch in range(int(epochs)):
        start, records, first = time.perf_counter() if epoch else start, 0, 0.0
        for batch in batches:
            records, first = records + len(batch["label"]), first or time.perf_counter() - start
    print(f"seconds={time.perf_counter() - start}\nfirst_batch={first}\nrecords={records}")
