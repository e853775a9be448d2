"""The steps between inspection and writing, as plain functions on saved batches."""

import dataclasses
import pickle
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.core import columns, pieces, tfrecord
from evenshard.core.census import Census
from evenshard.core.errors import DataError
from evenshard.core.hashing import hash_texts, mix
from evenshard.core.inspection import CARGO, Ticket, class_counts
from evenshard.core.job import Job, Parcel, opened, parcel_size, receive_rows
from evenshard.core.plan import parts, splitting
from evenshard.core.rope import Rope
from evenshard.core.split_names import TRAIN
from evenshard.core.tally import merge

_SAMPLE_RECORDS, _SAMPLE_CELLS = 20_000, 10_000_000  # a wide table has fewer records in its sample
_RUN = 256
Measured = tuple[int, Parcel]  # a number to sort by, and statistics
Keyed = list[tuple[int, Parcel]]
Bucket = tuple[int, Iterable[Parcel]]


@dataclasses.dataclass(frozen=True)
class Assigned:
    """A batch whose records have their splits."""

    ticket: Ticket
    splits: np.ndarray  # for each record, a position in Census.splits


@dataclasses.dataclass(frozen=True)
class Refs:
    """A saved batch's references, with what the census adds."""

    table: pa.Table  # as `Source.encode` and `Source.measure` take it
    identity: np.ndarray  # a hash of each name
    stratum: np.ndarray  # the rank of the record's rarest class, or 0
    labels: np.ndarray  # a hash of its classes, or 0


def load_refs(census: Census, ticket: Ticket) -> Refs:
    table = ticket.refs()
    if "name" in table.column_names:
        identity = hash_texts(table["name"])
    else:
        # By the file's rank and not its name, so that a renamed or gzipped file gives the same order.
        rows = table["row"].to_numpy() + census.first_row[ticket.index]
        identity = mix(rows, int(census.series[ticket.index]))
        names = pc.binary_join_element_wise(ticket.series, pa.array(rows).cast(pa.string()), "")
        table = table.append_column("name", names.cast(pa.large_string()))
    stratum, labels = np.zeros(len(table), np.uint32), np.zeros(len(table), np.uint32)
    if "classes" in table.column_names:
        values, lengths = columns.unlist(table["classes"])
        codes = values.dictionary_encode()
        kinds = np.array([census.found[name] for name in codes.dictionary.to_pylist()], np.int64)
        every = list(census.classes)
        final = [every[kind] for kind in kinds]
        numbers = pa.array([census.classes[name] for name in final], pa.int64()).take(codes.indices)
        table = table.drop_columns("classes").append_column("numbers", columns.lists(numbers, lengths))
        table = table.append_column(
            "classes", columns.lists(pa.array(final, pa.string()).take(codes.indices), lengths)
        )
        if len(values):
            ranks, starts = census.rarity[kinds][codes.indices.to_numpy()], columns.offsets_of(lengths)[:-1]
            stratum[lengths > 0] = np.minimum.reduceat(ranks, starts[lengths > 0])
            labels[lengths > 0] = np.add.reduceat(mix(ranks), starts[lengths > 0]).astype(np.uint32) | 1
    return Refs(table, identity, stratum, labels)


def _ready_splits(census: Census, refs: pa.Table) -> np.ndarray:
    """Positions in Census.splits, and -1 where there is no ready-made split."""
    if "split" not in refs.column_names:
        return np.full(len(refs), -1)
    return pc.index_in(refs["split"], pa.array(list(census.splits))).fill_null(-1).to_numpy()


def _candidates(job: Job, census: Census, ticket: Ticket) -> np.ndarray:
    refs = load_refs(census, ticket)
    hashes = refs.table["hash"].to_numpy()
    unit = hashes if job.source.keeps_duplicates_together else refs.identity
    if "group" in refs.table.column_names:
        group = columns.whole(refs.table["group"]).dictionary_encode()
        groups = np.append(hash_texts(group.dictionary), np.uint64(0))[group.indices.fill_null(-1).to_numpy()]
        unit = np.where(group.is_null().to_numpy(zero_copy_only=False), unit, groups)
    key = mix(refs.identity, 2 * job.build.seed)
    rows = parts.made(
        parts.CANDIDATE,
        batch=ticket.index,
        row=np.arange(len(unit)),
        key=key,
        hash=hashes if job.source.keeps_duplicates_together else 0,
        stratum=refs.stratum,
        unit=unit,
    )
    return rows[_ready_splits(census, refs.table) < 0]


def offer_copies(job: Job, ticket: Ticket, census: Census) -> Keyed:
    rows = _candidates(job, census, ticket)
    return job.send_rows(parts.grouped(rows, rows["hash"] % census.parts))


def find_links(job: Job, bucket: Bucket) -> np.ndarray:
    return parts.links(receive_rows(bucket[1], parts.CANDIDATE))


def join_links(job: Job, links: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return splitting.linked_units(np.concatenate([np.empty((0, 2), np.uint64), *links]))


def offer(
    job: Job, ticket: Ticket, census: Census, links: tuple[np.ndarray, np.ndarray] | None = None
) -> Keyed:
    """The records that `--split` divides, by bucket. A unit is never parted."""
    rows = _candidates(job, census, ticket)
    if links is not None:
        rows["unit"] = parts.relinked(rows["unit"], *links)
    return job.send_rows(parts.grouped(rows, rows["unit"] % census.parts))


def bucket_size(bucket: Bucket) -> tuple[int, int]:
    return bucket[0], sum(map(parcel_size, bucket[1])) // parts.CANDIDATE.itemsize


def choose(job: Job, bucket: Bucket, census: Census, sizes: Iterable[tuple[int, int]]) -> Keyed:
    """The split of each record in one bucket, by batch."""
    assert job.build.split
    by_bucket = dict(sorted(sizes))
    wanted = splitting.wanted_by_part(list(by_bucket.values()), np.array(list(job.build.split.values())))
    rows = parts.choose(receive_rows(bucket[1], parts.CANDIDATE), wanted[list(by_bucket).index(bucket[0])])
    rows["split"] = np.array([list(census.splits).index(name) for name in job.build.split])[rows["split"]]
    return job.send_rows(parts.grouped(rows, rows["batch"]))


def assign(job: Job, batch: tuple[Ticket, Iterable[Parcel]], census: Census) -> Assigned:
    ticket, choices = batch
    splits = _ready_splits(census, ticket.refs()).copy()
    chosen = receive_rows(choices, parts.CHOICE)
    splits[chosen["row"]] = chosen["split"]
    if (splits < 0).any():
        splits[splits < 0] = list(census.splits).index(TRAIN)
    return Assigned(ticket, splits.astype(np.uint8))


def measure(job: Job, batch: Assigned, census: Census) -> tuple[int, Measured]:
    """Statistics by split, keyed by the batch's run."""
    refs, cargo = load_refs(census, batch.ticket), batch.ticket.cargo()
    luck, found = mix(refs.identity, -1) / 2.0**64, {}
    width = sum(len(feature.columns) or 1 for feature in census.layout.features)
    sample = min(_SAMPLE_RECORDS, _SAMPLE_CELLS / max(1, width))
    for number, rows in parts.grouped(np.arange(len(batch.splits)), batch.splits):
        split, expected = list(census.splits.items())[number]
        all_rows = len(rows) == len(batch.splits)
        table = refs.table if all_rows else refs.table.take(rows)
        load = cargo if all_rows or cargo is None else cargo.take(rows)
        found[split] = {
            "source": job.source.measure(table, load, census.layout, luck[rows] < sample / expected),
            "classes": class_counts(table["classes"]) if "classes" in table.column_names else {},
            "labelled": int(np.count_nonzero(refs.stratum[rows])),
        }
    return batch.ticket.index // _RUN, (batch.ticket.index, job.send([[pickle.dumps(found, -1)]])[0])


def add_up(job: Job, run: tuple[int, Iterable[Measured]]) -> Measured:
    return run[0], job.send([[pickle.dumps(total_of(run[1]), -1)]])[0]


def total_of(measured: Iterable[Measured]) -> dict[str, Any]:
    total: dict[str, Any] = {}
    for _, parcel in sorted(measured, key=lambda each: each[0]):
        merge(total, pickle.loads(opened(parcel)))
    return total


def _encode(job: Job, census: Census, refs: pa.Table, cargo: pa.Table | None) -> Rope:
    payloads = job.source.encode(refs, cargo, census.layout)
    if payloads.lengths.max() > tfrecord.MAX_RECORD:
        name = refs["name"][int(payloads.lengths.argmax())]
        raise DataError(f"{name}: its record would take {payloads.lengths.max():,} bytes, and one holds 2 GB")
    return payloads


def weigh(job: Job, batch: Assigned, census: Census) -> Keyed:
    """A reference with the exact size of each record, by bucket."""
    refs = load_refs(census, batch.ticket)
    sizes = _encode(job, census, refs.table, batch.ticket.cargo()).lengths + tfrecord.FRAMING
    key = mix(refs.identity, 2 * job.build.seed + 1)
    if not job.build.shuffle:
        for _, rows in parts.grouped(np.arange(len(key)), batch.splits):
            key[rows] = np.arange(len(rows))
    rows = parts.made(
        parts.REFERENCE,
        batch=batch.ticket.index,
        row=np.arange(len(key)),
        key=key,
        hash=refs.table["hash"].to_numpy(),
        stratum=refs.stratum,
        size=sizes,
        labels=refs.labels,
        split=batch.splits,
    )
    return job.send_rows(parts.bucketed(rows, census.parts, census.small_classes))


def count(job: Job, bucket: Bucket, census: Census) -> parts.Count:
    rows = receive_rows(bucket[1], parts.REFERENCE)
    return parts.count(bucket[0], rows, job.build.shuffle, by_content=not census.small_classes)


def shape(
    job: Job, counts: Iterable[parts.Count], census: Census
) -> tuple[parts.Shape, dict[int, np.ndarray]]:
    whole, before = parts.shape(list(counts), len(census.splits), job.build.shards, job.build.shuffle)
    for split, records in zip(census.splits, whole.records, strict=True):
        if not records:
            raise DataError(
                f"--split leaves {split} empty: {whole.records.sum():,} records, with copies and "
                "groups kept together, are too few for its share. Raise the share, or leave it out"
            )
    return whole, before


def route(job: Job, bucket: Bucket, census: Census, plan: tuple[parts.Shape, dict[int, np.ndarray]]) -> Keyed:
    if bucket[0] < 0:
        return []
    if census.parts == 1 or not job.build.shuffle:
        return [(bucket[0], parcel) for parcel in bucket[1]]
    rows = receive_rows(bucket[1], parts.REFERENCE)
    return job.send_rows(parts.route(rows, plan[0], plan[1][bucket[0]], census.parts))


def place(job: Job, part: Bucket, census: Census, plan: tuple[parts.Shape, dict[int, np.ndarray]]) -> Keyed:
    """The shard and position of each record in one part, by batch."""
    rows = receive_rows(part[1], parts.REFERENCE)
    if job.build.shuffle:
        places = parts.place(part[0], rows, plan[0], census.parts)
    else:
        places = parts.place_in_order(rows, plan[0], plan[1][part[0]])
    return job.send_rows(parts.grouped(places, places["batch"]))


def regroup(job: Job, batch: tuple[Ticket, Iterable[Parcel]], census: Census) -> Keyed:
    """One batch's records, by shard."""
    ticket, parcels = batch
    refs, (cargo, mapped) = load_refs(census, ticket).table, ticket.mapped_cargo()
    records = tfrecord.framed(_encode(job, census, refs, cargo))
    if job.local and mapped:
        records = records.left_in(ticket.path + CARGO, mapped)
    found = pieces.cut(records, refs["name"], receive_rows(parcels, parts.PLACE))
    return list(zip(found, job.send(list(found.values())), strict=True))
