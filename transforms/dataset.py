"""The whole graph."""

import os
from typing import Any

import apache_beam as beam
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner, SwitchingDirectRunner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from evenshard.common import option_spec
from evenshard.errors import UsageError
from evenshard.format.manifest import Shard
from evenshard.sources.options import Build, SourceOptions
from evenshard.steps import placing, publish
from evenshard.steps.job import Job
from evenshard.transforms.local_runner import Advance
from evenshard.transforms.planning import Measure, Place, Split
from evenshard.transforms.reading import Inspect, ListInputs
from evenshard.transforms.running import Every, One, Step, each, once


class RunJob(Step):
    """Builds one Job's dataset, and gives its Manifest."""

    def expand(self, begin: Any) -> beam.PCollection:
        job, pipeline = self.job, begin.pipeline
        tasks, listed = begin | ListInputs(job)
        handles, summary, notes = (tasks, listed) | Inspect(job)
        batches = (handles, summary) | Split(job)
        statistics = (batches, summary) | Measure(job)
        if job.build.normalize or job.build.preprocess:
            from evenshard.transforms.preprocess import Preprocess

            step = Preprocess(job)
            batches, summary, statistics = (batches, summary, statistics) | step
            job = step.job
        placed, plan, counts = (batches, summary) | Place(job)
        shards = (placed, summary, plan) | WriteShards(job)
        return once(
            pipeline,
            publish.publish,
            job,
            Every(shards),
            One(summary),
            One(statistics),
            Every(counts),
            One(listed),
            Every(notes),
        )


class WriteShards(Step):
    """Regroups each batch's records by shard, and has each shard written by one worker."""

    def expand(self, inputs: tuple[beam.PCollection, ...]) -> beam.PCollection:
        placed, summary, plan = inputs
        pieces = (
            each(placed, placing.regroup, self.job, One(summary), many=True) | "ByShard" >> beam.GroupByKey()
        )
        return each(pieces, publish.write, self.job, One(summary), One(plan), watch=_was_written)


def _was_written(shard: Shard) -> Advance:
    return "writing", shard.bytes, 0


class WriteDataset(beam.PTransform):
    """`pipeline | WriteDataset(evenshard.Images("photos"), "ds", shards=8)` gives one element: the Manifest.

    It takes the options of `evenshard.build`.
    """

    def __init__(self, source: SourceOptions, output: str | os.PathLike[str], **options: Any) -> None:
        super().__init__()
        self.source, self.output, self.build = source, option_spec.path(output), Build(**options)
        if self.build.dry_run:
            raise UsageError("a dry run needs no pipeline: call evenshard.build(..., dry_run=True)")

    def expand(self, begin: Any) -> beam.PCollection:
        local = isinstance(
            begin.pipeline.runner, FnApiRunner | SwitchingDirectRunner | BundleBasedDirectRunner
        )
        return begin | RunJob(Job.of(self.source, self.build, self.output, local))
