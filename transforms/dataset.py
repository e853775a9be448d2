"""The whole graph."""

import os
from typing import Any

import apache_beam as beam
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner, SwitchingDirectRunner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from evenshard.core import declare, publish, steps
from evenshard.core.errors import UsageError
from evenshard.core.job import Job
from evenshard.core.manifest import Shard
from evenshard.core.options import Build, SourceOptions
from evenshard.transforms.local_runner import Advance
from evenshard.transforms.planning import Measure, Place, Split
from evenshard.transforms.reading import Inspect, ListInputs
from evenshard.transforms.running import Every, One, Step, each, once


class RunJob(Step):
    """Builds one Job's dataset, and gives its Manifest."""

    def expand(self, begin: Any) -> beam.PCollection:
        job, pipeline = self.job, begin.pipeline
        tasks, listed = begin | ListInputs(job)
        tickets, census, notes = (tasks, listed) | Inspect(job)
        batches = (tickets, census) | Split(job)
        statistics = (batches, census) | Measure(job)
        if job.build.normalize or job.build.preprocess:
            from evenshard.transforms.preprocess import Preprocess

            step = Preprocess(job)
            batches, census, statistics = (batches, census, statistics) | step
            job = step.job
        placed, plan, counts = (batches, census) | Place(job)
        shards = (placed, census, plan) | WriteShards(job)
        return once(
            pipeline,
            publish.publish,
            job,
            Every(shards),
            One(census),
            One(statistics),
            Every(counts),
            One(listed),
            Every(notes),
        )


class WriteShards(Step):
    """Regroups each batch's records by shard, and has each shard written by one worker."""

    def expand(self, inputs: tuple[beam.PCollection, ...]) -> beam.PCollection:
        placed, census, plan = inputs
        pieces = (
            each(placed, steps.regroup, self.job, One(census), many=True) | "ByShard" >> beam.GroupByKey()
        )
        return each(pieces, publish.write, self.job, One(census), One(plan), watch=_was_written)


def _was_written(shard: Shard) -> Advance:
    return "writing", shard.bytes, 0


class WriteDataset(beam.PTransform):
    """`pipeline | WriteDataset(evenshard.Images("photos"), "ds", shards=8)` gives one element: the Manifest.

    It takes the options of `evenshard.build`.
    """

    def __init__(self, source: SourceOptions, output: str | os.PathLike[str], **options: Any) -> None:
        super().__init__()
        self.source, self.output, self.build = source, declare.path(output), Build(**options)
        if self.build.dry_run:
            raise UsageError("a dry run needs no pipeline: call evenshard.build(..., dry_run=True)")

    def expand(self, begin: Any) -> beam.PCollection:
        local = isinstance(
            begin.pipeline.runner, FnApiRunner | SwitchingDirectRunner | BundleBasedDirectRunner
        )
        return begin | RunJob(Job.of(self.source, self.build, self.output, local))
