"""split, statistics and place"""

from typing import Any, NamedTuple

import apache_beam as beam

from evenshard.core import publish, steps
from evenshard.core.inspection import Ticket
from evenshard.core.plan.parts import Shape
from evenshard.transforms.local_runner import Advance
from evenshard.transforms.running import Every, JoinToBatches, One, Step, each, once


class Placed(NamedTuple):
    batches: beam.PCollection  # (Ticket, parcels of PLACE)
    plan: beam.PCollection  # one (Shape, starts)
    counts: beam.PCollection  # a Count for each bucket


class Split(Step):
    """From tickets and the census: an Assigned for each batch."""

    def expand(self, inputs: tuple[beam.PCollection, beam.PCollection]) -> beam.PCollection:
        tickets, job, census = inputs[0], self.job, One(inputs[1])
        if not job.build.split:
            return each(tickets | beam.Map(_with_no_choices), steps.assign, job, census)
        links = []
        if job.build.group_by and job.source.keeps_duplicates_together:
            copies = (
                each(tickets, steps.offer_copies, job, census, many=True) | "ByContent" >> beam.GroupByKey()
            )
            links = [
                One(once(tickets.pipeline, steps.join_links, job, Every(each(copies, steps.find_links, job))))
            ]
        buckets = each(tickets, steps.offer, job, census, *links, many=True) | "ByUnit" >> beam.GroupByKey()
        choices = each(
            buckets, steps.choose, job, census, Every(buckets | beam.Map(steps.bucket_size)), many=True
        )
        return each(choices | JoinToBatches(tickets), steps.assign, job, census)


def _with_no_choices(ticket: Ticket) -> tuple[Ticket, list[Any]]:
    return ticket, []


class Measure(Step):
    """From Assigned batches and the census: the statistics of all splits, as one element."""

    def expand(self, inputs: tuple[beam.PCollection, beam.PCollection]) -> beam.PCollection:
        batches, census = inputs[0], One(inputs[1])
        # Added up in a fixed order, first in runs of batches, so that every run gives the same last digits.
        runs = each(batches, steps.measure, self.job, census) | beam.GroupByKey()
        return once(
            batches.pipeline, publish.describe, self.job, Every(each(runs, steps.add_up, self.job)), census
        )


class Place(Step):
    """From Assigned batches and the census: a shard and a position for each record."""

    def expand(self, inputs: tuple[beam.PCollection, beam.PCollection]) -> Placed:
        batches, job, census = inputs[0], self.job, One(inputs[1])
        buckets = each(batches, steps.weigh, job, census, many=True) | "ByContent" >> beam.GroupByKey()
        counts = each(buckets, steps.count, job, census)
        plan = once(batches.pipeline, steps.shape, job, Every(counts), census, watch=_to_write)
        parts = each(buckets, steps.route, job, census, One(plan), many=True) | "ByPart" >> beam.GroupByKey()
        places = each(parts, steps.place, job, census, One(plan), many=True)
        return Placed(places | JoinToBatches(batches | beam.Map(_ticket)), plan, counts)


def _to_write(plan: tuple[Shape, Any]) -> Advance:
    return "writing", 0, int(plan[0].bytes.sum())


def _ticket(batch: steps.Assigned) -> Ticket:
    return batch.ticket
