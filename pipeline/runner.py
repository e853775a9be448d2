"""Sets up Beam and runs the graph."""

import functools
import re
import tempfile

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from evenshard.errors import DataError, EvenshardError, UsageError
from evenshard.pipeline.beam_flags import pipeline_options
from evenshard.pipeline.progress import Progress
from evenshard.pipeline.request import Request
from evenshard.sources.options import SourceOptions
from evenshard.steps import feeds, output
from evenshard.steps.workers import Workers
from evenshard.transforms import LocalRunner, beam_internals, lifetime
from evenshard.transforms.graph import RunJob


def run(request: Request, folder: str, workers: Workers | None, progress: Progress) -> bool:
    """Locally, if there are `workers`. False where the job was only described, as for a template."""
    options = pipeline_options(request.beam_args, local=workers is not None)
    source, make = (
        request.source,
        functools.partial(feeds.jobs, request.source, request.stored, request.build, folder),
    )
    if not workers:
        _check_reach(request, folder, options)
        if lifetime.is_only_described(options):
            job, feed = make(local=False)
            _on_cluster(RunJob(job, feeds.fed(job, feed, source)), request, options, wait=False)
            return False
    with output.held(folder):
        job, feed = make(local=workers is not None)
        with output.building(job):
            output.drop_transient(job)
            graph = RunJob(job, feeds.fed(job, feed, source))
            if workers:
                _locally(graph, LocalRunner(workers, progress.advance), options)
            else:
                _on_cluster(graph, request, options, wait=True)
    return True


def _locally(graph: RunJob, runner: LocalRunner, options: PipelineOptions) -> None:
    pipeline = beam.Pipeline(runner, options)
    beam_internals.remove_staging_folder(pipeline)
    pipeline | "evenshard" >> graph
    runner.run_pipeline(pipeline, options)


def _paths(request: Request, folder: str) -> list[str]:
    from evenshard.pipeline import cluster

    source = [request.source] if isinstance(request.source, SourceOptions) else []
    return [folder, *cluster.paths_read(*source, request.build)]


def _check_reach(request: Request, folder: str, options: PipelineOptions) -> None:
    from evenshard.pipeline import cluster

    cluster.check_reach(options, _paths(request, folder))


def _on_cluster(graph: RunJob, request: Request, options: PipelineOptions, wait: bool) -> None:
    from evenshard.pipeline import cluster

    with tempfile.TemporaryDirectory() as scratch:
        try:
            cluster.prepare(
                options, scratch, cluster.extras_needed(request.build, _paths(request, graph.job.output))
            )
            pipeline = beam.Pipeline(options=options)
        except ValueError as error:
            raise UsageError(str(error)) from None
        pipeline | "evenshard" >> graph
        try:
            result = pipeline.run()
            if wait:
                cluster.announce(result, options)
                cluster.wait(result)
        except EvenshardError:
            raise
        except Exception as error:
            # A worker's error arrives as the text of its traceback.
            ours = re.findall(
                r"evenshard\.errors\.(\w+): (.*?)(?: \[while running|\n\n|\Z)", str(error), re.DOTALL
            )
            if ours:
                raise (UsageError if ours[-1][0] == "UsageError" else DataError)(
                    ours[-1][1].strip()
                ) from None
            raise DataError(f"the job failed: {error}") from error
