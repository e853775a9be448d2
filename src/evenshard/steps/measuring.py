"""The steps that measure each batch, and add the statistics up."""

import dataclasses
import pickle
from collections.abc import Iterable
from typing import Any

import numpy as np

from evenshard.common.hashing import mix
from evenshard.plan import partitions
from evenshard.stats.accumulators import merge
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.inspection import class_counts
from evenshard.steps.job import Job, ShuffleBlock, opened
from evenshard.steps.references import Assigned, Refs

_SAMPLE_RECORDS, _SAMPLE_CELLS = 20_000, 10_000_000  # a wide table has fewer records in its sample
_RUN = 256
Measured = tuple[int, ShuffleBlock]  # a number to sort by, and statistics


@dataclasses.dataclass(frozen=True)
class SplitStatistics:
    described: dict[str, Any]  # the source's part of statistics.json
    facts: dict[str, Any]  # what readers need from the manifest
    classes: dict[str, int]  # records by class name
    labelled: int  # records with at least one class


def measure(job: Job, batch: Assigned, summary: DatasetSummary) -> tuple[int, Measured]:
    """Statistics by split, keyed by the batch's run."""
    refs, row_data = Refs(summary, batch.handle), batch.handle.row_data()
    luck, found = mix(refs.identity, -1) / 2.0**64, {}
    width = sum(len(feature.columns) or 1 for feature in summary.schema.features)
    sample = min(_SAMPLE_RECORDS, _SAMPLE_CELLS / max(1, width))
    for number, rows in partitions.grouped(np.arange(len(batch.splits)), batch.splits):
        split, expected = list(summary.splits.items())[number]
        all_rows = len(rows) == len(batch.splits)
        table = refs.table if all_rows else refs.table.take(rows)
        load = row_data if all_rows or row_data is None else row_data.take(rows)
        found[split] = {
            "source": job.source.measure(table, load, summary.schema, luck[rows] < sample / expected),
            "classes": class_counts(table["classes"]) if "classes" in table.column_names else {},
            "labelled": int(np.count_nonzero(refs.stratum[rows])),
        }
    return batch.handle.index // _RUN, (batch.handle.index, job.send([[pickle.dumps(found, -1)]])[0])


def add_up(job: Job, run: tuple[int, Iterable[Measured]]) -> Measured:
    return run[0], job.send([[pickle.dumps(total_of(run[1]), -1)]])[0]


def total_of(measured: Iterable[Measured]) -> dict[str, Any]:
    total: dict[str, Any] = {}
    for _, block in sorted(measured, key=lambda each: each[0]):
        merge(total, pickle.loads(opened(block)))
    return total


def describe(job: Job, runs: Iterable[Measured], summary: DatasetSummary) -> dict[str, SplitStatistics]:
    return {
        split: SplitStatistics(
            *job.source.describe(total["source"], summary.schema), total["classes"], total["labelled"]
        )
        for split, total in total_of(runs).items()
    }
