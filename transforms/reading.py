"""list → inspect"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam

from evenshard.core import census, inspection, output
from evenshard.core.inspection import Listed, Ticket
from evenshard.core.job import Job
from evenshard.core.layout import Layout
from evenshard.core.model import Task
from evenshard.transforms.running import Every, One, Spread, Step, call, each, once, report, runner_of


class Inputs(NamedTuple):
    tasks: beam.PCollection  # (index, Task)
    listed: beam.PCollection  # one Listed


class Inspected(NamedTuple):
    tickets: beam.PCollection  # a Ticket for each batch that has records
    census: beam.PCollection  # one Census
    notes: beam.PCollection  # a Ticket for every batch, for its rejects


class ListInputs(Step):
    """Finds the input, and cuts it into tasks of about equal cost."""

    def expand(self, begin: Any) -> Inputs:
        pipeline = begin.pipeline
        pieces = once(pipeline, output.claim_and_find, self.job, many=True) | "SpreadPieces" >> Spread()
        scans = each(pieces, inspection.scan, self.job)
        arranged = once(pipeline, inspection.arrange, self.job, Every(scans), many=True)
        sorted_out = arranged | beam.FlatMap(_sort_out, runner_of(pipeline)).with_outputs(
            "listed", main="tasks"
        )
        return Inputs(
            sorted_out.tasks | "KeyTasks" >> beam.Map(_as_pair) | "SpreadTasks" >> Spread(), sorted_out.listed
        )


def _sort_out(item: Any, runner: int | None) -> Iterator[Any]:
    if isinstance(item, Listed):
        yield beam.pvalue.TaggedOutput("listed", item)
    else:
        report(runner, "reading", total=item[1].cost)
        yield item


def _as_pair(item: Any) -> tuple[int, Any]:
    return item


class Inspect(Step):
    """Reads and checks every task, settles the layout, and numbers the classes."""

    def expand(self, inputs: Inputs) -> Inspected:
        tasks, listed = inputs
        job, pipeline, runner = self.job, tasks.pipeline, runner_of(tasks.pipeline)
        first = tasks | "Read" >> beam.Map(_inspect, job, runner)
        layout = once(pipeline, inspection.agree, job, Every(first | beam.Map(_votes)))
        settled = first | "ReadAgain" >> beam.Map(_settle, job, runner, One(layout))
        counted = once(pipeline, census.take_census, job, One(listed), One(layout), Every(settled))
        notes = settled | beam.Map(_slim)
        return Inspected(notes | beam.Filter(_has_records), counted, notes)


def _inspect(item: tuple[int, Task], job: Job, runner: int | None) -> tuple[Task, Ticket]:
    ticket = call(runner, inspection.inspect, job, *item)
    report(runner, "reading", done=item[1].cost)
    return item[1], ticket


def _votes(item: tuple[Task, Ticket]) -> dict[str, int]:
    return item[1].tally["votes"]


def _settle(item: tuple[Task, Ticket], job: Job, runner: int | None, layout: Layout | None) -> Ticket:
    task, ticket = item
    return (
        ticket
        if inspection.fits(ticket, layout)
        else call(runner, inspection.inspect, job, ticket.index, task, layout)
    )


def _slim(ticket: Ticket) -> Ticket:
    return dataclasses.replace(ticket, tally={"records": ticket.tally["records"]})


def _has_records(ticket: Ticket) -> bool:
    return bool(ticket.tally["records"])
