"""The steps that give each record a shard and a position."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from evenshard.common.hashing import mix
from evenshard.errors import DataError
from evenshard.format import tfrecord
from evenshard.format.rope import Rope
from evenshard.plan import duplicates, partitions
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.job import Job, Keyed, KeyGroup, receive_rows
from evenshard.steps.references import Assigned, Refs


@dataclasses.dataclass(frozen=True)
class Duplicates:
    bucket: int
    by_split: dict[int, dict[str, Any]]


def _encode(job: Job, summary: DatasetSummary, refs: pa.Table, row_data: pa.Table | None) -> Rope:
    payloads = job.source.encode(refs, row_data, summary.schema)
    if payloads.lengths.max() > tfrecord.MAX_RECORD:
        name = refs["name"][int(payloads.lengths.argmax())]
        raise DataError(f"{name}: its record would take {payloads.lengths.max():,} bytes, and one holds 2 GB")
    return payloads


def record_sizes(job: Job, batch: Assigned, summary: DatasetSummary) -> Keyed:
    """A reference with the exact size of each record, by bucket. Keys below 0 are for finding duplicates."""
    refs = Refs(summary, batch.handle)
    sizes = _encode(job, summary, refs.table, batch.handle.row_data()).lengths + tfrecord.FRAMING
    key = mix(refs.identity, 2 * job.build.seed + 1)
    if not job.build.shuffle:
        for _, rows in partitions.grouped(np.arange(len(key)), batch.splits):
            key[rows] = np.arange(len(rows))
    rows = partitions.made(
        partitions.REFERENCE,
        batch=batch.handle.index,
        row=np.arange(len(key)),
        key=key,
        stratum=refs.stratum,
        size=sizes,
        split=batch.splits,
    )
    hashes = refs.saved["hash"].to_numpy()
    copies = partitions.made(
        duplicates.COPY,
        batch=rows["batch"],
        row=rows["row"],
        hash=hashes,
        labels=refs.labels,
        split=batch.splits,
    )
    by_content = ((-1 - key, each) for key, each in partitions.grouped(copies, hashes % summary.buckets))
    by_key = partitions.bucketed(rows, summary.buckets, summary.small_classes, job.build.shuffle)
    return job.send_rows([*by_key, *by_content])


def count(job: Job, bucket: KeyGroup) -> partitions.BucketCounts | Duplicates:
    if bucket[0] < 0:
        return Duplicates(bucket[0], duplicates.count_duplicates(receive_rows(bucket[1], duplicates.COPY)))
    return partitions.count(bucket[0], receive_rows(bucket[1], partitions.REFERENCE), job.build.shuffle)


def plan_shards(
    job: Job, counted: Iterable[partitions.BucketCounts | Duplicates], summary: DatasetSummary
) -> partitions.Plan:
    counts, build = [each for each in counted if not isinstance(each, Duplicates)], job.build
    plan = partitions.plan(counts, len(summary.splits), build.shards, build.shuffle, summary.small_classes)
    whole = plan.counts
    for split, records in zip(summary.splits, whole.records, strict=True):
        if not records:
            raise DataError(
                f"--split leaves {split} empty: {whole.records.sum():,} records, with copies and "
                "groups kept together, are too few for its share. Raise the share, or leave it out"
            )
    return plan


def to_partitions(job: Job, bucket: KeyGroup, plan: partitions.Plan) -> Keyed:
    key, blocks = bucket
    if key < 0:
        return []
    if not partitions.needs_partitions(plan, job.build.shuffle):
        return [(key, block) for block in blocks]
    if plan.parts == 1:
        return [(0, block) for block in blocks]
    return job.send_rows(partitions.to_partitions(key, receive_rows(blocks, partitions.REFERENCE), plan))


def place(job: Job, part: KeyGroup, plan: partitions.Plan) -> Keyed:
    """The shard and position of each record in one part, by batch."""
    places = partitions.place(part[0], receive_rows(part[1], partitions.REFERENCE), plan, job.build.shuffle)
    return job.send_rows(partitions.grouped(places, places["batch"]))
