"""The few shapes that all of evenshard's transforms are made of."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.typehints.decorators import IOTypeHints

from evenshard.core.job import Job
from evenshard.transforms.local_runner import LocalRunner

One, Every = beam.pvalue.AsSingleton, beam.pvalue.AsIter


class Step(beam.PTransform):
    """A part of one build."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job

    def default_type_hints(self) -> IOTypeHints:
        return IOTypeHints.empty()  # Beam would warn of each tuple of PCollections


def call(runner: int | None, function: Callable[..., Any], *arguments: Any) -> Any:
    """Runs a core function: in one of the local runner's processes, or else here."""
    local = LocalRunner.by_id(runner)
    return local.call(function, *map(_held, arguments)) if local else function(*arguments)


def _held(value: Any) -> Any:
    """Beam's lazy iterables cannot go down a pipe."""
    if type(value) is tuple:
        return tuple(map(_held, value))
    return (
        list(value)
        if isinstance(value, Iterable) and type(value).__module__.startswith("apache_beam")
        else value
    )


def report(runner: int | None, phase: str, done: int = 0, total: int = 0) -> None:
    local = LocalRunner.by_id(runner)
    if local and local.progress:
        local.progress(phase, done, total)


def runner_of(pipeline: beam.Pipeline) -> int | None:
    return id(pipeline.runner) if isinstance(pipeline.runner, LocalRunner) else None


class _Call(beam.DoFn):
    def __init__(
        self, runner: int | None, function: Callable[..., Any], job: Job, many: bool, once: bool
    ) -> None:
        self.runner, self.function, self.job, self.many, self.once = runner, function, job, many, once

    def __dir__(self) -> list[str]:
        return ["process"]  # Beam reads the signature of every method, several times over, in search of state

    def process(self, element: Any, *sides: Any) -> Iterator[Any]:
        result = call(self.runner, self.function, self.job, *(sides if self.once else (element, *sides)))
        yield from result if self.many else [result]


def each(
    elements: beam.PCollection, function: Callable[..., Any], job: Job, *sides: Any, many: bool = False
) -> Any:
    """`function(job, element, *sides)` for each element. With `many`, it gives any number of results."""
    step = _Call(runner_of(elements.pipeline), function, job, many, once=False)
    return elements | _label(function) >> beam.ParDo(step, *sides)


def once(
    pipeline: beam.Pipeline, function: Callable[..., Any], job: Job, *sides: Any, many: bool = False
) -> Any:
    """`function(job, *sides)`, on one worker."""
    step = _Call(runner_of(pipeline), function, job, many, once=True)
    return (
        pipeline | f"Start{_label(function)}" >> beam.Impulse() | _label(function) >> beam.ParDo(step, *sides)
    )


def _label(function: Callable[..., Any]) -> str:
    return function.__name__.title().replace("_", "")


@beam.ptransform_fn
def Spread(numbered: beam.PCollection) -> beam.PCollection:
    """Shares (number, value) pairs among workers. Unlike Reshuffle, it does so on every runner."""
    return numbered | beam.GroupByKey() | beam.FlatMap(_ungrouped)


def _ungrouped(group: tuple[int, Iterable[Any]]) -> Iterator[tuple[int, Any]]:
    return ((group[0], value) for value in group[1])


@beam.ptransform_fn
def JoinToBatches(parcels: beam.PCollection, tickets: beam.PCollection) -> beam.PCollection:
    """From parcels keyed by batch: (ticket, its parcels)."""
    keyed = tickets | beam.Map(_keyed_ticket)
    return (keyed, parcels) | beam.Flatten() | beam.GroupByKey() | beam.Map(_ticket_first)


def _keyed_ticket(ticket: Any) -> tuple[int, Any]:
    return ticket.index, ticket


def _ticket_first(group: tuple[int, Iterable[Any]]) -> tuple[Any, list[Any]]:
    values = list(group[1])
    parcels = [value for value in values if isinstance(value, bytes | tuple)]
    (ticket,) = (value for value in values if not isinstance(value, bytes | tuple))
    return ticket, parcels
