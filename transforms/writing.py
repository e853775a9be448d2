"""The PTransforms that take records."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from evenshard.common import option_spec
from evenshard.errors import UsageError
from evenshard.sources.options import Build, SourceOptions
from evenshard.sources.records.options import Storage, divide_options
from evenshard.steps import feeds, output
from evenshard.steps.job import Job
from evenshard.transforms import lifetime
from evenshard.transforms.graph import Finish, RunJob
from evenshard.transforms.records import reads_before
from evenshard.transforms.running import once
from evenshard.transforms.staging import Collect, InspectStaged


class WriteDataset(beam.PTransform):
    """`records | WriteDataset("ds", shards=8)` gives one element, the Manifest, once the dataset is published.

    `pipeline | WriteDataset(evenshard.Images("photos"), "ds")` is the whole build in one step. Both take the
    options of `evenshard.build`.
    """

    def __init__(
        self, source: Any = None, output: str | os.PathLike[str] | None = None, **options: Any
    ) -> None:
        super().__init__()
        source, output = (None, source) if output is None else (source, output)
        if not isinstance(output, str | os.PathLike) or not isinstance(source, SourceOptions | None):
            raise UsageError(
                'give WriteDataset("ds") after records, or WriteDataset(evenshard.Images(...), "ds")'
            )
        self.source, self.output = source, option_spec.path(output)
        self.build, self.stored = divide_options("WriteDataset", source, options)
        if self.build.dry_run or self.build.statistics_only:
            raise UsageError(
                "for a dry run call evenshard.build, and for statistics alone use ComputeStatistics"
            )

    def expand(self, records: Any) -> beam.PCollection:
        pipeline, given = records.pipeline, isinstance(records, beam.PCollection)
        if given and self.source:
            raise UsageError(
                "WriteDataset was given a source and also a PCollection, which it would pass over. Write "
                'pipeline | ReadImages("photos") | your steps | WriteDataset("ds")'
            )
        if given:
            job, written = _written(records, self.build, self.stored, self.output)
        elif self.source:
            job, feed = feeds.jobs(
                self.source, self.stored, self.build, self.output, lifetime.is_local(pipeline)
            )
            written = records | RunJob(job, feed)
        else:
            raise UsageError("WriteDataset needs records before it, or a source as its first argument")
        lifetime.while_running(pipeline, lambda: _holding(job))
        return written


@contextlib.contextmanager
def _holding(job: Job) -> Iterator[None]:
    with output.held(job.output), output.building(job):
        output.drop_transient(job)
        yield


class ComputeStatistics(beam.PTransform):
    """From records, one element: what `statistics.json` would hold. It takes the options of `WriteDataset`."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.build, self.stored = divide_options(
            "ComputeStatistics", None, options | {"statistics_only": True}
        )

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        return _written(records, self.build, self.stored, lifetime.scratch_for(records.pipeline))[1]


def _written(
    records: beam.PCollection, build: Build, stored: dict[str, Any], folder: str
) -> tuple[Job, beam.PCollection]:
    if build.map:
        raise UsageError("map= is for a whole build: in a pipeline, use beam.Map or beam.FlatMap")
    if not build.shuffle:
        raise UsageError(
            "shuffle=False keeps the input's order, and a PCollection has none: use map= instead"
        )
    pipeline, reads = records.pipeline, reads_before(records)
    source = reads[0].source if reads else None
    job = feeds.records_job(
        Storage.of(source, **stored), build, folder, lifetime.is_local(pipeline), source=source
    )
    if not records.windowing.is_default():
        records = records | beam.WindowInto(GlobalWindows())
    staged = records | beam.ParDo(Collect(pipeline, job, counted=bool(reads)))
    findings = [each for read in reads for each in read.findings]
    return job, (staged, *findings, once(pipeline, output.claim, job)) | InspectStaged(job) | Finish(job)
