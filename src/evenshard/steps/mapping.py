"""The steps that run the user's function, and stage the records that come of it."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from evenshard import storage
from evenshard.common import columns
from evenshard.common.hashing import content_hash, hash_texts
from evenshard.common.notes import Notes, Reject
from evenshard.errors import BadRecord, DataError
from evenshard.format.record_schema import RecordSchema
from evenshard.plan import partitions
from evenshard.sources.model import Listing
from evenshard.sources.records import iterables
from evenshard.sources.records.functions import UserFunction
from evenshard.sources.records.images import ImageMaker
from evenshard.sources.records.keys import as_record, key_for
from evenshard.sources.records.origin import Origin, Provenance
from evenshard.sources.records.source import RecordsSource, Upstream
from evenshard.sources.records.staging import Staged, Stager
from evenshard.steps import workers
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.feeds import Feed
from evenshard.steps.inspection import POOL, BatchHandle
from evenshard.steps.job import Job, Keyed, KeyGroup, receive_rows
from evenshard.steps.reading_records import BatchRecords

_NAME = np.dtype([("hash", "<u8"), ("batch", "S12"), ("row", "<u4")])
_NAME_BUCKETS = 8


def stager(job: Job, mapped: bool = False) -> Stager:
    assert isinstance(job.source, RecordsSource)
    return Stager(job.source.options, job.build, job.work, mapped)


def map_batch(job: Job, handle: BatchHandle, summary: DatasetSummary, feed: Feed) -> list[Staged]:
    assert feed.reader and feed.function
    workers.welcome_user_code()
    records, into = BatchRecords(feed.reader, handle, summary), stager(job, mapped=True)
    into.order = (handle.index,)
    for record in records:
        _apply(feed.function, record, record[key_for("origin", record)], into)
    return [*into.finish(), dataclasses.replace(records.outcome(), cost=handle.tally["input_bytes"])]


def chunks(job: Job, saved: iterables.Saved, *_after: Any) -> list[tuple[int, iterables.Chunk]]:
    return list(enumerate(saved.chunks))


def saved_upstream(job: Job, saved: iterables.Saved) -> Upstream:
    return Upstream("table", RecordSchema(), Listing(class_numbers=saved.class_numbers))


def map_chunk(job: Job, item: tuple[int, iterables.Chunk], function: UserFunction | None) -> list[Staged]:
    workers.welcome_user_code()
    chunk, into = item[1], stager(job)
    into.order, items = (chunk.first,), enumerate(chunk.items(), chunk.first)
    if function is None:
        into.add_all([_numbered(item, position, chunk.split) for position, item in items])
    else:
        maker = ImageMaker(into.options.images)
        for position, each in items:
            name = _called(each, position)
            origin = Origin(name, Provenance(content_hash(str(position).encode()), split=chunk.split))
            _apply(function, each, origin, into, maker)
    passed = {chunk.split or POOL: chunk.count} if function else {}
    return [*into.finish(), Staged(into.order, None, Notes(), passed=passed, cost=chunk.bytes)]


def _numbered(item: Any, position: int, split: str | None) -> dict[str, Any]:
    record = item if type(item) is dict else as_record(item, f"item {position}")
    if record.get(key := key_for("name", record)) is None:
        record[key] = str(position)
    if split:
        record[key_for("split", record)] = split
    return record


def _called(item: Any, position: int) -> str:
    if isinstance(item, os.PathLike) or (isinstance(item, str) and len(item) < 256 and os.path.exists(item)):
        return os.fspath(item)
    return str(item.get("name") or position) if isinstance(item, Mapping) else str(position)


def _apply(
    function: UserFunction, item: Any, origin: Origin, into: Stager, maker: ImageMaker | None = None
) -> None:
    """`maker` is given for an iterable's items, of which nothing has been read."""
    count = 0
    try:
        if maker and isinstance(item, dict) and isinstance(item.get("image"), Mapping):
            item["image"] = maker.make(item["image"])[0]
        for count, (result, alone) in enumerate(function.results(item, origin), 1):
            record = as_record(result, f"what map made of {origin}")
            # The only result of an item that was never read stands for it, so copies of its image are found.
            own = Origin(origin.name, origin.provenance._replace(whole=True)) if alone and maker else origin
            _inherit(record, own, origin.name if alone else f"{origin}#{count - 1}")
            into.add(record)
    except BadRecord as error:
        into.notes.rejects.append(Reject(origin.name, str(error), origin.provenance.split))
    else:
        if not count:
            into.notes.skipped["inputs that map dropped"] += 1


def _inherit(record: dict[str, Any], origin: Origin, name: str) -> None:
    """Gives a function's result the name, origin and split that it did not set."""
    if record.get(key := key_for("name", record)) is None:
        record[key] = name
    if record.get(key := key_for("origin", record)) in (None, origin):
        record[key] = origin
    elif origin.provenance.split and record.get(key := key_for("split", record)) is None:
        record[key] = origin.provenance.split


def name_hashes(job: Job, batch: Staged) -> Keyed:
    """Of the names that were given, with their splits, by bucket."""
    if batch.path is None:
        return []
    table = columns.unpack(storage.load(batch.path))
    splits = columns.whole(table["split"]).dictionary_encode(null_encoding="encode")
    hashes = table["name_hash"].to_numpy() + hash_texts(splits.dictionary)[splits.indices.to_numpy()]
    own = bytes.fromhex(os.path.basename(batch.path))
    rows = partitions.made(_NAME, hash=hashes, batch=own, row=np.arange(len(hashes)))[
        table["named"].to_numpy()
    ]
    return job.send_rows(partitions.grouped(rows, rows["hash"] % _NAME_BUCKETS))


def check_names(job: Job, bucket: KeyGroup) -> None:
    rows = receive_rows(bucket[1], _NAME)
    hashes = np.sort(rows["hash"])
    for repeated in np.unique(hashes[1:][hashes[1:] == hashes[:-1]]):
        names = [_name_of(job, row) for row in rows[rows["hash"] == repeated][:2]]
        if names[0] == names[1]:
            raise DataError(
                f'two records are called "{names[0]}": give each a name of its own, such as '
                "f\"{record['name']}#{number}\" for the tiles of one image"
            )


def _name_of(job: Job, row: np.void) -> str:
    path = storage.join(job.work, "staged", row["batch"].ljust(12, b"\0").hex())
    return columns.unpack(storage.load(path))["name"][int(row["row"])].as_py()
