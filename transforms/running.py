"""The few shapes that all of evenshard's transforms are made of."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints.decorators import IOTypeHints

from evenshard.steps.job import Job
from evenshard.steps.workers import Shared
from evenshard.transforms.local_runner import LocalRunner, Watch

One, Every = beam.pvalue.AsSingleton, beam.pvalue.AsIter


class Step(beam.PTransform):
    """A part of one build."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job

    def default_type_hints(self) -> IOTypeHints:
        return IOTypeHints.empty()  # Beam would warn of each tuple of PCollections


@dataclasses.dataclass(frozen=True)
class _How:
    once: bool
    many: bool = False  # the function gives any number of results
    watch: Watch | None = None  # for the local progress bar
    count: Callable[[Any], None] | None = None  # given each result, for Beam's counters


def count(name: str, records: int) -> None:
    """Progress for a cluster's own page. A runner that repeats work may count it twice."""
    Metrics.counter("evenshard", name).inc(records)


class _Call(beam.DoFn):
    """Runs a core function: here, or in one of the local runner's processes."""

    def __init__(self, pipeline: beam.Pipeline, function: Callable[..., Any], job: Job, how: _How) -> None:
        self.runner = LocalRunner.id_of(pipeline)
        self.function, self.job = function, job
        self.once, self.many, self.watch, self.count = how.once, how.many, how.watch, how.count

    def __dir__(self) -> list[str]:
        return ["process"]  # Beam reads the signature of every method, several times over, in search of state

    def start_bundle(self) -> None:
        self.pending: list[Future[Any]] = []
        self.sides: tuple[Any, ...] | None = None  # the same for every element

    def process(self, element: Any, *sides: Any) -> Iterator[Any]:
        first = (self.job,) if self.once else (self.job, element)
        if local := LocalRunner.by_id(self.runner):
            self.sides = self.sides or (_held(sides) if self.once else tuple(map(Shared, _held(sides))))
            self.pending.append(local.submit(self.function, (*_held(first), *self.sides), self.watch))
        else:
            yield from self._items(self.function(*first, *sides))

    def finish_bundle(self) -> Iterator[Any]:
        self.pending.reverse()
        while self.pending:
            yield from map(GlobalWindows.windowed_value, self._items(self.pending.pop().result()))

    def _items(self, result: Any) -> Iterable[Any]:
        for item in result if self.many else [result]:
            if self.count:
                self.count(item)
            yield item


def _held(value: Any) -> Any:
    """Beam's lazy iterables cannot go down a pipe."""
    if type(value) is tuple:
        return tuple(map(_held, value))
    lazy = isinstance(value, Iterable) and type(value).__module__.startswith("apache_beam")
    return list(value) if lazy else value


def each(elements: beam.PCollection, function: Callable[..., Any], job: Job, *sides: Any, **how: Any) -> Any:
    """`function(job, element, *sides)` for each element. For `how`, see `_How`."""
    step = _Call(elements.pipeline, function, job, _How(False, **how))
    return elements | _label(function) >> beam.ParDo(step, *sides)


def once(
    pipeline: beam.Pipeline, function: Callable[..., Any], job: Job, *sides: Any, name: str = "", **how: Any
) -> Any:
    """`function(job, *sides)`, on one worker."""
    name = name or _label(function)
    start = pipeline | f"Start{name}" >> beam.Impulse()
    return start | name >> beam.ParDo(_Call(pipeline, function, job, _How(True, **how)), *sides)


def _label(function: Callable[..., Any]) -> str:
    return function.__name__.title().replace("_", "")


@beam.ptransform_fn
def Spread(numbered: beam.PCollection) -> beam.PCollection:
    """Shares (number, value) pairs among workers. Unlike Reshuffle, it does so on every runner."""
    return numbered | beam.GroupByKey() | beam.FlatMap(_ungrouped)


def _ungrouped(group: tuple[int, Iterable[Any]]) -> Iterator[tuple[int, Any]]:
    return ((group[0], value) for value in group[1])


@beam.ptransform_fn
def JoinTo(blocks: beam.PCollection, leads: beam.PCollection) -> beam.PCollection:
    """From keyed blocks, and one value for each key: (that value, its blocks)."""
    # Flink refuses a Flatten whose input also goes straight into a GroupByKey: each input gets a step of its own.
    leads, blocks = leads | "Leads" >> beam.Map(same), blocks | "Blocks" >> beam.Map(same)
    return (leads, blocks) | beam.Flatten() | beam.GroupByKey() | beam.Map(_lead_first)


@beam.ptransform_fn
def JoinToBatches(blocks: beam.PCollection, handles: beam.PCollection) -> beam.PCollection:
    """From blocks keyed by batch: (handle, its blocks)."""
    return blocks | JoinTo(handles | beam.Map(_keyed_handle))


def same(element: Any) -> Any:
    """For a copy of a PCollection, where a runner needs one."""
    return element


def _keyed_handle(handle: Any) -> tuple[int, Any]:
    return handle.index, handle


def _lead_first(group: tuple[int, Iterable[Any]]) -> tuple[Any, list[Any]]:
    values = list(group[1])
    blocks = [value for value in values if isinstance(value, bytes | tuple)]
    (lead,) = (value for value in values if not isinstance(value, bytes | tuple))
    return lead, blocks
