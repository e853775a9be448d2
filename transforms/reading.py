"""list → inspect"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import apache_beam as beam

from evenshard.sources.model import Task
from evenshard.steps import dataset_summary, inspection
from evenshard.steps.inspection import BatchHandle, Listed
from evenshard.steps.job import Job
from evenshard.transforms.local_runner import Advance
from evenshard.transforms.running import Every, One, Spread, Step, count, each, once


class Inspected(NamedTuple):
    handles: beam.PCollection  # a BatchHandle for each batch that has records
    summary: beam.PCollection  # one DatasetSummary
    listed: beam.PCollection  # one Listed
    notes: beam.PCollection  # a BatchHandle for every batch, for its rejects


class Scan(Step):
    """Finds the input, and looks through it. Given a PCollection, it waits for that."""

    def expand(self, after: Any) -> beam.PCollection:
        sides = [Every(after)] if isinstance(after, beam.PCollection) else []
        pieces = once(after.pipeline, inspection.find, self.job, *sides, many=True)
        return each(pieces | Spread(), inspection.scan, self.job)


class Inspect(Step):
    """From numbered scans, and anything to wait for: cuts the input into tasks of about equal cost, reads and
    checks each, settles the schema, and numbers the classes."""

    def __init__(
        self, job: Job, summarize: Callable[..., Any] = dataset_summary.summarize_input, staged: bool = False
    ) -> None:
        super().__init__(job)
        self.summarize = summarize
        self.staged = staged  # the user's records, which were counted and shown as they came

    def expand(self, inputs: tuple[beam.PCollection, ...]) -> Inspected:
        job, pipeline, staged = self.job, inputs[0].pipeline, self.staged
        first_pass: dict[str, Any] = {} if staged else {"watch": _to_read, "count": _count_listed}
        arranged = once(pipeline, inspection.arrange, job, *map(Every, inputs), many=True, **first_pass)
        # Not Partition: BundleBasedDirectRunner gives all of its outputs to a side input that wants one.
        listed, tasks = arranged | beam.Filter(_is_listed), arranged | beam.Filter(_is_task)
        tasks = tasks | "KeyTasks" >> beam.Map(_as_pair) | Spread()
        first = each(
            tasks,
            inspection.read,
            job,
            watch=None if staged else _was_read,
            count=None if staged else _count_read,
        )
        schema = once(pipeline, inspection.merge_schemas, job, Every(first | beam.Map(_observed)))
        settled = each(first, inspection.settle, job, One(schema), count=_count_rejects)
        summary = once(pipeline, self.summarize, job, One(listed), One(schema), Every(settled))
        notes = settled | beam.Map(_slim)
        return Inspected(notes | beam.Filter(_has_records), summary, listed, notes)


def _to_read(arranged: list[Any]) -> Advance:
    return "reading", 0, sum(item[1].cost for item in arranged if not isinstance(item, Listed))


def _was_read(item: tuple[Task, BatchHandle]) -> Advance:
    return "reading", item[0].cost, 0


def _rejected(handle: BatchHandle) -> int:
    return sum(number for kind, number in handle.tally["kinds"].items() if kind != "note")


def _count_listed(item: Any) -> None:
    if isinstance(item, Listed):
        count("records_read", _rejected(item.handle))
        _count_rejects(item.handle)


def _count_read(item: tuple[Task, BatchHandle]) -> None:
    count("records_read", sum(item[1].tally["records"].values()) + _rejected(item[1]))


def _count_rejects(handle: BatchHandle) -> None:
    count("records_rejected", _rejected(handle))


def _is_listed(item: Any) -> bool:
    return isinstance(item, Listed)


def _is_task(item: Any) -> bool:
    return not _is_listed(item)


def _as_pair(item: Any) -> tuple[int, Any]:
    return item


def _observed(item: tuple[Task, BatchHandle]) -> BatchHandle:
    return dataclasses.replace(item[1], tally={})


def _slim(handle: BatchHandle) -> BatchHandle:
    return dataclasses.replace(handle, tally={key: handle.tally[key] for key in ("records", "input_bytes")})


def _has_records(handle: BatchHandle) -> bool:
    return bool(handle.tally["records"])
