"""The steps that bring each record to its shard, and write the shards."""

import dataclasses
import tempfile
from collections.abc import Iterable

import numpy as np

from evenshard import storage
from evenshard.format import tfrecord
from evenshard.format.manifest import Shard, shard_name
from evenshard.plan import partitions
from evenshard.steps import row_gathering, shard_fragments, writer
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.inspection import ROW_DATA, BatchHandle
from evenshard.steps.job import Job, Keyed, KeyGroup, ShuffleBlock, receive_rows
from evenshard.steps.references import Assigned, Refs

# Every batch sends a block to every task. Past so many blocks, tasks take several shards each, unless the
# blocks are large.
_FEW_BLOCKS, _BLOCK_BYTES, _LEAST_TASKS = 10_000, 64 << 10, 16


@dataclasses.dataclass(frozen=True)
class Tasks:
    """How the writing is shared out."""

    counts: partitions.ShardCounts
    shards_each: int
    stride: int  # more than any shard has records
    handles: dict[int, BatchHandle] | None  # where writers gather their rows themselves


def share_out(job: Job, plan: partitions.Plan, summary: DatasetSummary, batches: Iterable[Assigned]) -> Tasks:
    counts, shards = plan.counts, int(plan.counts.first_shard[-1])
    stride = int((counts.records // np.diff(counts.first_shard)).max()) + 2
    blocks = max(_FEW_BLOCKS, int(counts.bytes.sum()) // _BLOCK_BYTES)
    each = max(1, min(shards // max(_LEAST_TASKS, blocks // len(summary.first_row)), 2**31 // stride))
    gathers = row_gathering.pays(job, summary, counts, -(-shards // each))
    return Tasks(
        counts, each, stride, {batch.handle.index: batch.handle for batch in batches} if gathers else None
    )


def regroup(
    job: Job, batch: tuple[BatchHandle, Iterable[ShuffleBlock]], summary: DatasetSummary, tasks: Tasks
) -> Keyed:
    """One batch's records, or their places, by task."""
    handle, places = batch[0], receive_rows(batch[1], partitions.PLACE)
    places["position"] += places["shard"] % tasks.shards_each * tasks.stride
    places["shard"] //= tasks.shards_each
    if tasks.handles:
        return job.send_rows(partitions.grouped(places, places["shard"]))
    refs, (row_data, mapped) = Refs(summary, handle).table, handle.mapped_row_data()
    records = tfrecord.framed(job.source.encode(refs, row_data, summary.schema))
    if job.local and mapped:
        records = records.left_in(handle.path + ROW_DATA, mapped)
    fragments = shard_fragments.cut(records, refs["name"], places)
    return list(zip(fragments, job.send(list(fragments.values())), strict=True))


def write(job: Job, task: KeyGroup, summary: DatasetSummary, tasks: Tasks) -> list[Shard]:
    counts, folder, first = tasks.counts, summary.staged(job), task[0] * tasks.shards_each
    files = []
    for number in range(first, min(first + tasks.shards_each, counts.first_shard[-1])):
        split = counts.split_of(number)
        files.append(
            shard_name(list(summary.splits)[split], number - counts.first_shard[split], counts.shards(split))
        )
    if shards := writer.finished(folder, files):
        return shards
    if tasks.handles:
        places, mean = receive_rows(task[1], partitions.PLACE), counts.bytes.sum() / counts.records.sum()
        records = row_gathering.records_of(job, summary, tasks.handles, places, mean)
        return writer.write_shards(folder, files, tasks.stride, records)
    with tempfile.NamedTemporaryFile(
        suffix=".partial", dir=None if storage.is_remote(job.work) else job.work
    ) as spool:
        return writer.write_shards(folder, files, tasks.stride, shard_fragments.records_of(task[1], spool))
