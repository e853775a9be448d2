"""Small rows on one machine: each writer takes its rows from the saved batches, and encodes them in their order.

Rows are a third of the size of their records, and are neither encoded nor written to the disk on the way.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.format import tfrecord
from evenshard.format.rope import FETCHED_SINGLY
from evenshard.plan import partitions
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.inspection import BatchHandle
from evenshard.steps.job import Job
from evenshard.steps.references import Refs
from evenshard.steps.writer import Records, Window

# Bytes of records: those whose rows are gathered at once, and those that are encoded at once.
_STRETCH, _WINDOW = 128 << 20, 3 << 20
# Taking rows of one column of one batch costs as much as moving so many bytes through the disk.
_TAKE_BYTES, _COLUMNS_OF_REFS = 8_000, 15


def pays(job: Job, summary: DatasetSummary, counts: partitions.ShardCounts, tasks: int) -> bool:
    """Every stretch visits every batch, which is too slow for very many of both."""
    size = int(counts.bytes.sum())
    small_rows = (
        job.source.kind != "records"
        and not summary.schema.image
        and size < FETCHED_SINGLY * counts.records.sum()
    )
    takes = (
        (tasks + size // _STRETCH)
        * len(summary.first_row)
        * (len(summary.schema.features) + _COLUMNS_OF_REFS)
    )
    return bool(job.local and small_rows and takes * _TAKE_BYTES < size)


class _Rows(NamedTuple):
    """Of batches whose columns have the same types."""

    refs: pa.Table
    row_data: pa.Table
    turns: np.ndarray  # each one's place in the stretch

    def in_turn(self) -> "_Rows":
        """A whole column at a time, which then stays in the processor's cache."""
        rows = np.full(self.turns.max() + 1, -1, np.int32)
        rows[self.turns] = np.arange(len(self.turns))
        rows = rows[rows >= 0]
        return _Rows(_taken(self.refs, rows), _taken(self.row_data, rows), self.turns[rows])


def _taken(table: pa.Table, rows: np.ndarray) -> pa.Table:
    indices = pa.array(rows)
    taken = [pc.take(columns.whole(column), indices, boundscheck=False) for column in table.columns]
    return pa.Table.from_arrays(taken, schema=table.schema)


def records_of(
    job: Job,
    summary: DatasetSummary,
    handles: Mapping[int, BatchHandle],
    places: np.ndarray,
    record_bytes: float,
) -> Records:
    return Records(
        places["position"], functools.partial(_windows, job, summary, handles, places, record_bytes)
    )


def _windows(
    job: Job,
    summary: DatasetSummary,
    handles: Mapping[int, BatchHandle],
    places: np.ndarray,
    record_bytes: float,
    order: np.ndarray,
) -> Iterator[Window]:
    step = int(_WINDOW / record_bytes) + 1
    for some in np.array_split(order, 1 + int(len(order) * record_bytes / _STRETCH)):
        groups = _gathered(summary, handles, places.take(some))
        for start in range(0, len(some), step):
            yield _encoded(job, summary, groups, start, start + step)


def _gathered(summary: DatasetSummary, handles: Mapping[int, BatchHandle], places: np.ndarray) -> list[_Rows]:
    alike = defaultdict[pa.Schema, list[_Rows]](list)
    turns = np.argsort(places["batch"].astype(np.int64) << 32 | places["row"])
    for batch, own in partitions.grouped(turns, places["batch"][turns]):
        handle, rows = handles[batch], places["row"][own]
        row_data = handle.row_data()
        assert row_data is not None
        refs = Refs(summary, handle, rows, only=("name", "row", "split", "classes")).table
        refs = refs.select([key for key in ("name", "classes", "numbers") if key in refs.column_names])
        alike[pa.schema([*refs.schema, *row_data.schema])].append(_Rows(refs, row_data.take(rows), own))
    return [
        _Rows(pa.concat_tables(refs), pa.concat_tables(data), np.concatenate(own)).in_turn()
        for refs, data, own in (zip(*group, strict=True) for group in alike.values())
    ]


def _encoded(job: Job, summary: DatasetSummary, groups: list[_Rows], start: int, stop: int) -> Window:
    records, names, turns = [], [], []
    for group in groups:
        own = slice(*np.searchsorted(group.turns, [start, stop]).tolist())
        if own.start < own.stop:
            refs = group.refs[own]
            payloads = job.source.encode(refs, group.row_data[own], summary.schema)
            records.append(tfrecord.framed(payloads).joined())
            names.append(columns.whole(refs["name"]))
            turns.append(group.turns[own])
    if len(records) > 1:
        back = np.argsort(np.concatenate(turns))
        records, names = ([pa.concat_arrays(each).take(back)] for each in (records, names))
    data, offsets = columns.unbinary(records[0])
    return Window(data, np.diff(offsets), names[0])
