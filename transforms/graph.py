"""The whole graph."""

from typing import Any

import apache_beam as beam

from evenshard.format.manifest import Shard
from evenshard.steps import output, publish, writing
from evenshard.steps.feeds import Feed
from evenshard.steps.job import Job
from evenshard.transforms.local_runner import Advance
from evenshard.transforms.planning import Measure, Place
from evenshard.transforms.reading import Inspect, Inspected, Scan
from evenshard.transforms.running import Every, One, Step, count, each, once
from evenshard.transforms.splitting import Split, WriteInventory


class RunJob(Step):
    """A whole build, from its input. It gives the Manifest."""

    def __init__(self, job: Job, feed: Feed | None = None) -> None:
        super().__init__(job)
        self.feed = feed

    def expand(self, begin: Any) -> beam.PCollection:
        job = self.job
        claimed = once(begin.pipeline, output.claim, job)
        if self.feed:
            from evenshard.transforms.staging import InspectStaged, MapInput

            return (*(claimed | MapInput(job, self.feed)), claimed) | InspectStaged(job) | Finish(job)
        return (claimed | Scan(job),) | Inspect(job) | Finish(job)


class Finish(Step):
    """split → (preprocess) → place → write → publish, or the statistics alone."""

    def expand(self, inputs: Inspected) -> beam.PCollection:
        (handles, summary, listed, notes), job = inputs, self.job
        batches, findings = (handles, summary) | Split(job)
        raw = batches, summary
        statistics = (batches, summary) | Measure(job)
        if job.build.normalize or job.build.preprocess:
            from evenshard.transforms.preprocess import Preprocess

            step = Preprocess(job)
            batches, summary, statistics = (batches, summary, statistics) | step
            job = step.job
        # Rows are recognized from the shards themselves, unless those are transformed, or lack the groups.
        inventoried = (
            "quick" in job.options or job.build.normalize or job.build.preprocess or job.build.group_by
        )
        if inventoried and not job.build.statistics_only:
            findings.append((*raw, summary) | WriteInventory(self.job))
        placed, plan, duplicates = (batches, summary) | Place(job)
        others = Every([duplicates, *findings] | beam.Flatten())
        sides = One(summary), One(statistics), Every(notes), One(listed), others
        known = One(summary), One(once(handles.pipeline, publish.gather_findings, job, *sides))
        if job.build.statistics_only:
            return once(handles.pipeline, publish.statistics_alone, job, One(plan), *known)
        shards = (placed, summary, plan, batches) | WriteShards(job)
        return once(handles.pipeline, publish.publish, job, Every(shards), *known)


class WriteShards(Step):
    """Regroups each batch's records by shard, and has each shard written by one worker."""

    def expand(self, inputs: tuple[beam.PCollection, ...]) -> beam.PCollection:
        (placed, summary, plan, batches), job = inputs, self.job
        tasks = One(once(placed.pipeline, writing.share_out, job, One(plan), One(summary), Every(batches)))
        blocks = (
            each(placed, writing.regroup, job, One(summary), tasks, many=True)
            | "ByShard" >> beam.GroupByKey()
        )
        return each(
            blocks, writing.write, job, One(summary), tasks, many=True, watch=_were_written, count=_count
        )


def _were_written(shards: list[Shard]) -> Advance:
    return "writing", sum(shard.bytes for shard in shards), 0


def _count(shard: Shard) -> None:
    count("records_written", shard.records)
