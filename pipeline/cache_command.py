"""`evenshard cache`: shows or clears what readers have downloaded from buckets."""

import os

from evenshard.common.formatting import counted, in_bytes
from evenshard.pipeline.progress import printable
from evenshard.readers.cache import SHARD, Cache


def run(folder: str | None, clear: bool) -> None:
    cache = Cache(folder and os.path.expanduser(folder))
    if clear:
        print(f"freed {in_bytes(cache.clear())}")
    entries = cache.entries()
    shards = counted(sum(entry.name.endswith(SHARD) for entry in entries), "shard")
    print(printable(f"{cache.folder}: {shards}, {in_bytes(sum(entry.size for entry in entries))}"))
