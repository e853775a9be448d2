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
        dtype = splitting.CANDIDATE if kind == "unit" else partitions.REFERENCE
        return np.fromfile(folder / f"{kind}{key}", dtype)

    folder.mkdir()
    buckets, random = range(partitions.bucket_count(count)), np.random.default_rng(0)
    for first in range(0, count, BATCH):
        number = np.arange(first, first + BATCH)
        rows = partitions.made(
            splitting.CANDIDATE,
            batch=first // BATCH,
            row=number - first,
            key=mix(number),
            unit=mix(number, 1),
            stratum=(random.random(BATCH) ** 2 * CLASSES).astype(int),
            pinned=splitting.FREE,
        )
        send("unit", partitions.grouped(rows, rows["unit"] % len(buckets)))
    surveys = [splitting.survey(key, received("unit", key), grouped=False) for key in buckets]
    for key, allotment in splitting.allot(surveys, np.array([0.9, 0.1]), grouped=False).items():
        rows = partitions.shuffled(received("unit", key))
        references = partitions.made(
            partitions.REFERENCE,
            batch=rows["batch"],
            row=rows["row"],
            key=mix(rows["key"]),
            stratum=rows["stratum"],
            size=random.lognormal(11.4, 0.6, len(rows)),
            split=splitting.assign(rows, allotment)["split"],
        )
        send("bucket", partitions.bucketed(references, len(buckets), 0, shuffle=True))
    counts = [partitions.count(key, received("bucket", key), shuffle=True) for key in buckets]
    plan = partitions.plan(counts, 2, None, shuffle=True, small=0)
    whole, pieces = plan.counts, plan.parts
    for key in buckets:
        send("part", partitions.to_partitions(key, received("bucket", key), plan))

    shards = int(whole.first_shard[-1])
    load, classes = np.zeros(shards), np.zeros((shards, CLASSES), np.int16)
    for key in range(pieces):
        rows = received("part", key)
        places = partitions.place(key, rows, plan, shuffle=True)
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
