"""list → inspect"""

import dataclasses
from typing import Any, NamedTuple

import apache_beam as beam

from evenshard.sources.model import Task
from evenshard.steps import dataset_summary, inspection, output
from evenshard.steps.inspection import BatchHandle, Listed
from evenshard.transforms.local_runner import Advance
from evenshard.transforms.running import Every, One, Spread, Step, each, once


class Inputs(NamedTuple):
    tasks: beam.PCollection  # (index, Task)
    listed: beam.PCollection  # one Listed


class Inspected(NamedTuple):
    handles: beam.PCollection  # a BatchHandle for each batch that has records
    summary: beam.PCollection  # one DatasetSummary
    notes: beam.PCollection  # a BatchHandle for every batch, for its rejects


class ListInputs(Step):
    """Finds the input, and cuts it into tasks of about equal cost."""

    def expand(self, begin: Any) -> Inputs:
        pipeline = begin.pipeline
        pieces = once(pipeline, output.claim_and_find, self.job, many=True) | "SpreadPieces" >> Spread()
        scans = each(pieces, inspection.scan, self.job)
        arranged = once(pipeline, inspection.arrange, self.job, Every(scans), many=True, watch=_to_read)
        tasks, listed = arranged | beam.Partition(_is_listed, 2)
        return Inputs(tasks | "KeyTasks" >> beam.Map(_as_pair) | "SpreadTasks" >> Spread(), listed)


def _to_read(arranged: list[Any]) -> Advance:
    return "reading", 0, sum(item[1].cost for item in arranged if not isinstance(item, Listed))


def _is_listed(item: Any, _: int) -> int:
    return int(isinstance(item, Listed))


def _as_pair(item: Any) -> tuple[int, Any]:
    return item


class Inspect(Step):
    """Reads and checks every task, settles the schema, and numbers the classes."""

    def expand(self, inputs: Inputs) -> Inspected:
        tasks, listed = inputs
        job, pipeline = self.job, tasks.pipeline
        first = each(tasks, inspection.read, job, watch=_was_read)
        schema = once(pipeline, inspection.merge_schemas, job, Every(first | beam.Map(_observed)))
        settled = each(first, inspection.settle, job, One(schema))
        counted = once(
            pipeline, dataset_summary.summarize_input, job, One(listed), One(schema), Every(settled)
        )
        notes = settled | beam.Map(_slim)
        return Inspected(notes | beam.Filter(_has_records), counted, notes)


def _was_read(item: tuple[Task, BatchHandle]) -> Advance:
    return "reading", item[0].cost, 0


def _observed(item: tuple[Task, BatchHandle]) -> BatchHandle:
    return dataclasses.replace(item[1], tally={})


def _slim(handle: BatchHandle) -> BatchHandle:
    return dataclasses.replace(handle, tally={"records": handle.tally["records"]})


def _has_records(handle: BatchHandle) -> bool:
    return bool(handle.tally["records"])
