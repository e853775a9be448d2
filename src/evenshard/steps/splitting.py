"""The steps that give each record its split."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.hashing import hash_texts, mix
from evenshard.common.split_names import TRAIN
from evenshard.plan import partitions, splitting
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.inspection import BatchHandle
from evenshard.steps.job import Job, Keyed, KeyGroup, ShuffleBlock, block_size, receive_rows
from evenshard.steps.references import Assigned, load_refs


def _ready_splits(summary: DatasetSummary, refs: pa.Table) -> np.ndarray:
    """Positions in DatasetSummary.splits, and -1 where there is no ready-made split."""
    if "split" not in refs.column_names:
        return np.full(len(refs), -1)
    return pc.index_in(refs["split"], pa.array(list(summary.splits))).fill_null(-1).to_numpy()


def _candidates(job: Job, summary: DatasetSummary, handle: BatchHandle) -> np.ndarray:
    refs = load_refs(summary, handle)
    hashes = refs.table["hash"].to_numpy()
    unit = hashes if job.source.keeps_duplicates_together else refs.identity
    if "group" in refs.table.column_names:
        group = columns.whole(refs.table["group"]).dictionary_encode()
        groups = np.append(hash_texts(group.dictionary), np.uint64(0))[group.indices.fill_null(-1).to_numpy()]
        unit = np.where(group.is_null().to_numpy(zero_copy_only=False), unit, groups)
    key = mix(refs.identity, 2 * job.build.seed)
    rows = partitions.made(
        partitions.CANDIDATE,
        batch=handle.index,
        row=np.arange(len(unit)),
        key=key,
        hash=hashes if job.source.keeps_duplicates_together else 0,
        stratum=refs.stratum,
        unit=unit,
    )
    return rows[_ready_splits(summary, refs.table) < 0]


def copy_candidates(job: Job, handle: BatchHandle, summary: DatasetSummary) -> Keyed:
    rows = _candidates(job, summary, handle)
    return job.send_rows(partitions.grouped(rows, rows["hash"] % summary.parts))


def find_links(job: Job, bucket: KeyGroup) -> np.ndarray:
    return partitions.links(receive_rows(bucket[1], partitions.CANDIDATE))


def join_links(job: Job, links: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return splitting.linked_units(np.concatenate([np.empty((0, 2), np.uint64), *links]))


def split_candidates(
    job: Job, handle: BatchHandle, summary: DatasetSummary, links: tuple[np.ndarray, np.ndarray] | None = None
) -> Keyed:
    """The records that `--split` divides, by bucket. A unit is never parted."""
    rows = _candidates(job, summary, handle)
    if links is not None:
        rows["unit"] = partitions.relinked(rows["unit"], *links)
    return job.send_rows(partitions.grouped(rows, rows["unit"] % summary.parts))


def bucket_size(bucket: KeyGroup) -> tuple[int, int]:
    return bucket[0], sum(map(block_size, bucket[1])) // partitions.CANDIDATE.itemsize


def assign_splits(
    job: Job, bucket: KeyGroup, summary: DatasetSummary, sizes: Iterable[tuple[int, int]]
) -> Keyed:
    """The split of each record in one bucket, by batch."""
    assert job.build.split
    by_bucket = dict(sorted(sizes))
    wanted = splitting.wanted_by_part(list(by_bucket.values()), np.array(list(job.build.split.values())))
    rows = partitions.choose(
        receive_rows(bucket[1], partitions.CANDIDATE), wanted[list(by_bucket).index(bucket[0])]
    )
    rows["split"] = np.array([list(summary.splits).index(name) for name in job.build.split])[rows["split"]]
    return job.send_rows(partitions.grouped(rows, rows["batch"]))


def with_splits(
    job: Job, batch: tuple[BatchHandle, Iterable[ShuffleBlock]], summary: DatasetSummary
) -> Assigned:
    handle, choices = batch
    splits = _ready_splits(summary, handle.refs()).copy()
    chosen = receive_rows(choices, partitions.CHOICE)
    splits[chosen["row"]] = chosen["split"]
    if (splits < 0).any():
        splits[splits < 0] = list(summary.splits).index(TRAIN)
    return Assigned(handle, splits.astype(np.uint8))
