"""The steps that give each record a shard and a position, and send it there."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from evenshard.common.hashing import mix
from evenshard.errors import DataError
from evenshard.format import tfrecord
from evenshard.format.rope import Rope
from evenshard.plan import partitions
from evenshard.steps import shard_fragments
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.inspection import ROW_DATA, BatchHandle
from evenshard.steps.job import Job, Keyed, KeyGroup, ShuffleBlock, receive_rows
from evenshard.steps.references import Assigned, load_refs


def _encode(job: Job, summary: DatasetSummary, refs: pa.Table, row_data: pa.Table | None) -> Rope:
    payloads = job.source.encode(refs, row_data, summary.schema)
    if payloads.lengths.max() > tfrecord.MAX_RECORD:
        name = refs["name"][int(payloads.lengths.argmax())]
        raise DataError(f"{name}: its record would take {payloads.lengths.max():,} bytes, and one holds 2 GB")
    return payloads


def record_sizes(job: Job, batch: Assigned, summary: DatasetSummary) -> Keyed:
    """A reference with the exact size of each record, by bucket."""
    refs = load_refs(summary, batch.handle)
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
        hash=refs.table["hash"].to_numpy(),
        stratum=refs.stratum,
        size=sizes,
        labels=refs.labels,
        split=batch.splits,
    )
    return job.send_rows(partitions.bucketed(rows, summary.parts, summary.small_classes))


def count(job: Job, bucket: KeyGroup, summary: DatasetSummary) -> partitions.BucketCounts:
    rows = receive_rows(bucket[1], partitions.REFERENCE)
    return partitions.count(bucket[0], rows, job.build.shuffle, by_content=not summary.small_classes)


def shape(
    job: Job, counts: Iterable[partitions.BucketCounts], summary: DatasetSummary
) -> tuple[partitions.ShardCounts, dict[int, np.ndarray]]:
    whole, before = partitions.shape(list(counts), len(summary.splits), job.build.shards, job.build.shuffle)
    for split, records in zip(summary.splits, whole.records, strict=True):
        if not records:
            raise DataError(
                f"--split leaves {split} empty: {whole.records.sum():,} records, with copies and "
                "groups kept together, are too few for its share. Raise the share, or leave it out"
            )
    return whole, before


def to_partitions(
    job: Job,
    bucket: KeyGroup,
    summary: DatasetSummary,
    plan: tuple[partitions.ShardCounts, dict[int, np.ndarray]],
) -> Keyed:
    if bucket[0] < 0:
        return []
    if summary.parts == 1 or not job.build.shuffle:
        return [(bucket[0], block) for block in bucket[1]]
    rows = receive_rows(bucket[1], partitions.REFERENCE)
    return job.send_rows(partitions.to_partitions(rows, plan[0], plan[1][bucket[0]], summary.parts))


def place(
    job: Job,
    part: KeyGroup,
    summary: DatasetSummary,
    plan: tuple[partitions.ShardCounts, dict[int, np.ndarray]],
) -> Keyed:
    """The shard and position of each record in one part, by batch."""
    rows = receive_rows(part[1], partitions.REFERENCE)
    if job.build.shuffle:
        places = partitions.place(part[0], rows, plan[0], summary.parts)
    else:
        places = partitions.place_in_order(rows, plan[0], plan[1][part[0]])
    return job.send_rows(partitions.grouped(places, places["batch"]))


def regroup(job: Job, batch: tuple[BatchHandle, Iterable[ShuffleBlock]], summary: DatasetSummary) -> Keyed:
    """One batch's records, by shard."""
    handle, blocks = batch
    refs, (row_data, mapped) = load_refs(summary, handle).table, handle.mapped_row_data()
    records = tfrecord.framed(_encode(job, summary, refs, row_data))
    if job.local and mapped:
        records = records.left_in(handle.path + ROW_DATA, mapped)
    found = shard_fragments.cut(records, refs["name"], receive_rows(blocks, partitions.PLACE))
    return list(zip(found, job.send(list(found.values())), strict=True))
