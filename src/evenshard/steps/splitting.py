"""The steps that give each record its split."""

import dataclasses
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.hashing import hash_texts, mix
from evenshard.common.split_names import TRAIN
from evenshard.plan import near_copies, partitions, splitting
from evenshard.plan.links import Links, connect, positions_in
from evenshard.steps.copies import Copies
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.inspection import BatchHandle
from evenshard.steps.job import Job, Keyed, KeyGroup, ShuffleBlock, receive_rows
from evenshard.steps.references import Assigned, Refs

_TIE = np.dtype([("content", "<u8"), ("group", "<u8"), ("origin", "<u8")])
WithChoices = tuple[BatchHandle, Iterable[ShuffleBlock]]  # of CHOICE


@dataclasses.dataclass(frozen=True)
class Joins:
    groups: Links  # those that share a copy
    boilerplate: (
        np.ndarray
    )  # sorted: large values that so many rows have, as a licence, that they tell no copy


def ready_splits(summary: DatasetSummary, refs: pa.Table) -> np.ndarray:
    """Positions in DatasetSummary.splits, and -1 where there is no ready-made split."""
    if "split" not in refs.column_names:
        return np.full(len(refs), -1)
    return pc.index_in(refs["split"], pa.array(list(summary.splits))).fill_null(-1).to_numpy()


def _share_order(job: Job, summary: DatasetSummary) -> np.ndarray:
    """Positions in DatasetSummary.splits: first those of --split, in its order, and then the others."""
    names = list(summary.splits)
    return np.array([names.index(name) for name in dict.fromkeys([*(job.build.split or ()), *names])])


def group_hashes(groups: columns.Column) -> np.ndarray:
    """0 for no group. Spellings such as 7, 7.0 and 007 are one group, since a larger group cannot leak."""
    coded = columns.whole(groups).cast(pa.string()).dictionary_encode()
    texts = coded.dictionary
    if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        texts = pa.array([unicodedata.normalize("NFKC", text) for text in texts.to_pylist()])
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(texts))
    texts = pc.replace_substring_regex(texts, r"^\+?(-?)0*(\d+)(?:[.,]0*|([.,]\d*[1-9])0*)?$", r"\1\2\3")
    return np.append(hash_texts(texts), np.uint64(0))[coded.indices.fill_null(-1).to_numpy()]


def _ties(refs: Refs, copies: Copies) -> tuple[np.ndarray, np.ndarray]:
    """Each record's content, which is that of all its near copies, and its group. 0 where it has none."""
    have, none = refs.saved.column_names, np.zeros(len(refs.saved), np.uint64)
    content = copies.links.leader_of(refs.saved["content"].to_numpy()) if "content" in have else none
    return content, group_hashes(refs.saved["group"]) if "group" in have else none


def _may_be_boilerplate(job: Job, summary: DatasetSummary) -> bool:
    return job.source.kind != "records" and not summary.schema.image


def grouped_copies(job: Job, handle: BatchHandle, summary: DatasetSummary, copies: Copies) -> Keyed:
    """Which groups hold which content, by content."""
    if not (summary.totals.get("grouped") or _may_be_boilerplate(job, summary)):
        return []
    refs = Refs(summary, handle)
    if refs.get("content") is None:
        return []
    content, group = _ties(refs, copies)
    rows = np.empty(len(content), _TIE)
    rows["content"], rows["group"], rows["origin"] = content, np.where(group, group, content), _origins(refs)
    rows = rows[(content > 0) & (ready_splits(summary, refs.saved) < 0)]
    return job.send_rows(partitions.grouped(rows, rows["content"] % summary.buckets))


def _origins(refs: Refs) -> np.ndarray:
    return refs.identity if (origin := refs.get("origin")) is None else origin.to_numpy()


def find_links(job: Job, bucket: KeyGroup, summary: DatasetSummary) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of groups that share a content; and the contents that are boilerplate."""
    rows = receive_rows(bucket[1], _TIE)
    rows = rows.take(np.argsort(rows["content"]))
    common = np.empty(0, np.uint64)
    if _may_be_boilerplate(job, summary):
        inputs = np.unique(rows["content"] + mix(rows["origin"]), return_index=True)[1]
        contents, counts = np.unique(rows["content"][inputs], return_counts=True)
        common = contents[near_copies.are_too_many(counts, sum(summary.totals["records"].values()))]
        rows = rows[positions_in(common, rows["content"]) < 0]
    linked = (rows["content"][1:] == rows["content"][:-1]) & (rows["group"][1:] != rows["group"][:-1])
    return np.stack([rows["group"][1:][linked], rows["group"][:-1][linked]], axis=1), common


def join_links(job: Job, found: Iterable[tuple[np.ndarray, np.ndarray]] = ()) -> Joins:
    pairs, common = zip((np.empty((0, 2), np.uint64), np.empty(0, np.uint64)), *found, strict=True)
    return Joins(connect(np.concatenate(pairs)), np.sort(np.concatenate(common)))


def split_candidates(
    job: Job, batch: WithChoices, summary: DatasetSummary, copies: Copies, joins: Joins
) -> Keyed:
    """The records that `--split` divides, by bucket. A unit is never parted."""
    handle, pins = batch[0], receive_rows(batch[1], splitting.CHOICE)
    refs = Refs(summary, handle)
    content, group = _ties(refs, copies)
    origin = _origins(refs)
    if len(joins.boilerplate):  # such rows are copies only if all their values are equal
        content = np.where(positions_in(joins.boilerplate, content) < 0, content, _whole_rows(refs, origin))
    rows = partitions.made(
        splitting.CANDIDATE,
        batch=handle.index,
        row=np.arange(len(origin)),
        key=mix(refs.identity, 2 * job.build.seed),
        unit=joins.groups.leader_of(np.where(group, group, np.where(content, content, origin))),
        stratum=refs.stratum,
        pinned=splitting.FREE,
    )
    rows["pinned"][pins["row"]] = np.argsort(_share_order(job, summary))[pins["split"]]
    if "split" in refs.saved.column_names:
        rows = rows[ready_splits(summary, refs.saved) < 0]
    return job.send_rows(partitions.grouped(rows, rows["unit"] % summary.buckets))


def _whole_rows(refs: Refs, origin: np.ndarray) -> np.ndarray:
    """Records that were made from an input stay with it."""
    return np.where(origin == refs.identity, refs.saved["hash"].to_numpy(), origin)


def survey(job: Job, bucket: KeyGroup, summary: DatasetSummary) -> splitting.Survey:
    rows = receive_rows(bucket[1], splitting.CANDIDATE)
    return splitting.survey(bucket[0], rows, bool(summary.totals.get("grouped")))


def leaks(job: Job, bucket: KeyGroup) -> splitting.Leaks:
    """The groups and copies that the earlier dataset has in several splits."""
    return splitting.leaks(receive_rows(bucket[1], splitting.CANDIDATE))


def allot(
    job: Job, surveys: Iterable[splitting.Survey], summary: DatasetSummary
) -> list[tuple[int, splitting.Allotment]]:
    assert job.build.split
    shares = np.array(list(job.build.split.values()))
    if job.build.update:  # a record may be pinned to a split that is now ready-made
        shares = np.pad(shares, (0, len(summary.splits) - len(shares)))
    return list(splitting.allot(list(surveys), shares, bool(summary.totals.get("grouped"))).items())


def assign_splits(
    job: Job, bucket: tuple[splitting.Allotment, Iterable[ShuffleBlock]], summary: DatasetSummary
) -> Keyed:
    """The split of each record in one bucket, by batch."""
    rows = splitting.assign(receive_rows(bucket[1], splitting.CANDIDATE), bucket[0])
    rows["split"] = _share_order(job, summary)[rows["split"]]
    return job.send_rows(partitions.grouped(rows, rows["batch"]))


def with_splits(job: Job, batch: WithChoices, summary: DatasetSummary) -> Assigned:
    handle, choices = batch
    splits = ready_splits(summary, handle.refs()).copy()
    chosen = receive_rows(choices, splitting.CHOICE)
    splits[chosen["row"]] = chosen["split"]
    if (splits < 0).any():
        splits[splits < 0] = list(summary.splits).index(TRAIN)
    return Assigned(handle, splits.astype(np.uint8))
