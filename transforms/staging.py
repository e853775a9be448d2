"""The user's records, from inputs to the user's code and from there to staged batches."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from evenshard.errors import EvenshardError
from evenshard.sources.records.keys import as_record
from evenshard.sources.records.staging import Staged
from evenshard.steps import mapping, reading_records
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.feeds import Feed
from evenshard.steps.inspection import BatchHandle
from evenshard.steps.job import Job
from evenshard.steps.reading_records import BatchRecords, Reader
from evenshard.steps.workers import Stopped
from evenshard.transforms.local_runner import Advance, LocalRunner
from evenshard.transforms.reading import Inspect, Inspected, Scan
from evenshard.transforms.running import Every, One, Spread, Step, count, each, once


class Read(NamedTuple):
    batches: beam.PCollection  # a BatchHandle for each
    summary: beam.PCollection  # one DatasetSummary
    upstream: beam.PCollection  # one Upstream


class ReadBatches(Step):
    """Lists and inspects an input for the user's code."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader.job)
        self.manifest = reader.manifest

    def expand(self, after: Any) -> Read:
        job = self.job
        handles, summary, listed, notes = (after | Scan(job),) | Inspect(job, reading_records.summarize)
        sides = One(listed), One(summary), Every(notes), self.manifest
        upstream = once(after.pipeline, reading_records.upstream, job, *sides, watch=_to_map)
        scattered = once(after.pipeline, reading_records.scattered, job, Every(handles), many=True)
        return Read(scattered | Spread() | beam.Values(), summary, upstream)


class MapInput(Step):
    """`map=`, or an iterable: gives Staged batches, and the Upstream."""

    def __init__(self, job: Job, feed: Feed) -> None:
        super().__init__(job)
        self.feed = feed

    def expand(self, after: beam.PCollection) -> tuple[beam.PCollection, beam.PCollection]:
        job, feed, how = self.job, self.feed, {"many": True, "watch": _was_mapped}
        if feed.reader:
            batches, summary, upstream = after | ReadBatches(feed.reader)
            return each(
                batches, mapping.map_batch, job, One(summary), feed, count=count_rejects, **how
            ), upstream
        chunks = once(
            after.pipeline, mapping.chunks, job, feed.saved, Every(after), many=True, watch=_to_take
        )
        staged = each(chunks | Spread(), mapping.map_chunk, job, feed.function, count=_count_staged, **how)
        return staged, once(after.pipeline, mapping.saved_upstream, job, feed.saved)


def _to_map(upstream: Any) -> Advance:
    return "mapping", 0, upstream.listing.input_bytes or 0


def _to_take(chunks: list[Any]) -> Advance:
    return "mapping", 0, sum(chunk.bytes for _, chunk in chunks)


def _was_mapped(batches: list[Staged]) -> Advance:
    return "mapping", sum(batch.cost for batch in batches), 0


def count_rejects(batch: Staged) -> None:
    count("records_rejected", sum(reject.kind != "note" for reject in batch.notes.rejects))


def _count_staged(batch: Staged) -> None:
    count("records_read", batch.records)
    count_rejects(batch)


class _InThread(beam.DoFn):
    """A step that is fused with the user's own, and so runs where they do."""

    def __init__(self, pipeline: beam.Pipeline) -> None:
        self.runner = LocalRunner.id_of(pipeline)
        if local := LocalRunner.by_id(self.runner):
            local.has_user_steps = True

    @contextlib.contextmanager
    def plainly(self) -> Iterator[None]:
        """Locally, our own errors reach the user as they are, and end the other threads' work."""
        local = LocalRunner.by_id(self.runner)
        if local and local.stopped:
            raise Stopped
        try:
            yield
        except EvenshardError as error:
            if local:
                local.fail(error)
            raise


class Emit(_InThread):
    """A batch's records, one by one, so that an image is decoded once for all the steps that follow."""

    def __init__(self, pipeline: beam.Pipeline, reader: Reader) -> None:
        super().__init__(pipeline)
        self.reader = reader

    def process(self, handle: BatchHandle, summary: DatasetSummary) -> Iterator[Any]:
        with self.plainly():
            yield from (records := BatchRecords(self.reader, handle, summary))
        count_rejects(outcome := records.outcome())
        yield beam.pvalue.TaggedOutput("outcomes", outcome)


class Collect(_InThread):
    """It takes no side input, which would part it from the steps before it."""

    def __init__(self, pipeline: beam.Pipeline, job: Job, counted: bool) -> None:
        super().__init__(pipeline)
        self.job, self.counted = job, counted

    def start_bundle(self) -> None:
        self.stager = mapping.stager(self.job)

    def process(self, element: Any) -> Iterator[Staged]:
        with self.plainly():
            self.stager.add(as_record(element, "an element"))
        if self.stager.done:
            yield from self._counted()

    def finish_bundle(self) -> Iterator[Any]:
        yield from map(GlobalWindows.windowed_value, self._counted())

    def _counted(self) -> list[Staged]:
        with self.plainly():
            batches = self.stager.finish()
        for batch in batches:
            (count_rejects if self.counted else _count_staged)(batch)
        return batches


class CheckNames(Step):
    """Fails where two Staged records have one name."""

    def expand(self, staged: beam.PCollection) -> beam.PCollection:
        hashes = each(staged, mapping.name_hashes, self.job, many=True) | beam.GroupByKey()
        return each(hashes, mapping.check_names, self.job)


class InspectStaged(Step):
    """From Staged batches, what else reading found, and the claim on the output."""

    def expand(self, inputs: tuple[beam.PCollection, ...]) -> Inspected:
        (staged, *others, claimed), job = inputs, self.job
        scans = (staged, *others) | beam.Flatten() | beam.Map(_unordered)
        return (scans, staged | CheckNames(job), claimed) | Inspect(job, staged=True)


def _unordered(scan: Any) -> tuple[int, Any]:
    return 0, scan
