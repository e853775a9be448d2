"""Splits and places made-up references, one bucket or part at a time, as a cluster's workers would.

plan_references.py COUNT FOLDER. The process's peak memory is the largest worker's. It fails if the plan is uneven.
"""

import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from evenshard.common.hashing import mix
from evenshard.plan import partitions, splitting

CLASSES, BATCH = 1000, 500_000


def main(count: int, folder: Path) -> None:
    def send(kind: str, groups: Iterable[tuple[int, np.ndarray]]) -> None:
        for key, rows in groups:
            with open(folder / f"{kind}{key}", "ab") as file:
                rows.tofile(file)

    def received(kind: str, key: int) -> np.ndarray:
        return np.fromfile(folder / f"{kind}{key}", partitions.REFERENCE)

    folder.mkdir()
    pieces, random = partitions.part_count(count), np.random.default_rng(0)
    for first in range(0, count, BATCH):
        number = np.arange(first, first + BATCH)
        stratum, size = (random.random(BATCH) ** 2 * CLASSES).astype(int), random.lognormal(11.4, 0.6, BATCH)
        rows = partitions.made(
            partitions.REFERENCE,
            batch=first // BATCH,
            row=number - first,
            key=mix(number),
            hash=mix(number, 1),
            stratum=stratum,
            size=size,
            labels=1,
            split=0,
        )
        send("bucket", partitions.bucketed(rows, pieces, 0))
    sizes = [
        (folder / f"bucket{key}").stat().st_size // partitions.REFERENCE.itemsize for key in range(pieces)
    ]
    counts = []
    for key, wanted in enumerate(splitting.wanted_by_part(sizes, np.array([0.9, 0.1]))):
        rows = partitions.shuffled(received("bucket", key))
        rows["split"] = splitting.assign_splits(rows["stratum"], None, wanted)
        rows.tofile(folder / f"bucket{key}")
        counts.append(partitions.count(key, rows, shuffle=True, by_content=True))
    whole, before = partitions.shape(counts, 2, None, shuffle=True)
    for key in range(pieces):
        send("part", partitions.to_partitions(received("bucket", key), whole, before[key], pieces))

    shards = int(whole.first_shard[-1])
    load, classes = np.zeros(shards), np.zeros((shards, CLASSES), np.int16)
    for key in range(pieces):
        rows = received("part", key)
        places = partitions.place(key, rows, whole, pieces)
        rows, places = (
            each.take(np.argsort(each["batch"].astype(np.int64) << 32 | each["row"]))
            for each in (rows, places)
        )
        load += np.bincount(places["shard"], rows["size"], shards)
        np.add.at(classes, (places["shard"], rows["stratum"]), 1)
    for first, last in zip(whole.first_shard, whole.first_shard[1:], strict=False):
        own, spread = classes[first:last], np.ptp(load[first:last]) / load[first:last].min()
        print(f"{last - first} shards, bytes within {spread:.2%}")
        assert np.ptp(own, axis=0).max() <= 1 and np.ptp(own.sum(axis=1)) <= 1 and spread <= 0.01
    assert classes.sum() == count and abs(whole.records[1] - count / 10) <= 1


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
