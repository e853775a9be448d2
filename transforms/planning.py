"""statistics and place"""

from typing import Any, NamedTuple

import apache_beam as beam

from evenshard.plan.partitions import Plan
from evenshard.steps import measuring, placing, references
from evenshard.steps.inspection import BatchHandle
from evenshard.transforms.local_runner import Advance
from evenshard.transforms.running import Every, JoinToBatches, One, Step, each, once


class Placed(NamedTuple):
    batches: beam.PCollection  # (BatchHandle, blocks of PLACE)
    plan: beam.PCollection  # one Plan
    duplicates: beam.PCollection  # Duplicates for each bucket


class Measure(Step):
    """From Assigned batches and the summary: the statistics of all splits, as one element."""

    def expand(self, inputs: tuple[beam.PCollection, beam.PCollection]) -> beam.PCollection:
        batches, summary = inputs[0], One(inputs[1])
        # Added up in a fixed order, first in runs of batches, so that every run gives the same last digits.
        runs = each(batches, measuring.measure, self.job, summary) | beam.GroupByKey()
        return once(
            batches.pipeline,
            measuring.describe,
            self.job,
            Every(each(runs, measuring.add_up, self.job)),
            summary,
        )


class Place(Step):
    """From Assigned batches and the summary: a shard and a position for each record."""

    def expand(self, inputs: tuple[beam.PCollection, beam.PCollection]) -> Placed:
        batches, job, summary = inputs[0], self.job, One(inputs[1])
        buckets = each(batches, placing.record_sizes, job, summary, many=True) | "ByKey" >> beam.GroupByKey()
        counts = each(buckets, placing.count, job)
        plan = once(batches.pipeline, placing.plan_shards, job, Every(counts), summary, watch=_to_write)
        parts = (
            each(buckets, placing.to_partitions, job, One(plan), many=True) | "ByPart" >> beam.GroupByKey()
        )
        places = each(parts, placing.place, job, One(plan), many=True)
        return Placed(
            places | JoinToBatches(batches | beam.Map(_handle)), plan, counts | beam.Filter(_is_duplicates)
        )


def _is_duplicates(counted: Any) -> bool:
    return isinstance(counted, placing.Duplicates)


def _to_write(plan: Plan) -> Advance:
    return "writing", 0, int(plan.counts.bytes.sum())


def _handle(batch: references.Assigned) -> BatchHandle:
    return batch.handle
