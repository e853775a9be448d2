"""Sets up Beam and runs the graph."""

import contextlib
import re
import tempfile

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from evenshard import storage
from evenshard.errors import DataError, EvenshardError, UsageError
from evenshard.pipeline.beam_flags import pipeline_options
from evenshard.pipeline.progress import Progress
from evenshard.sources.options import Build, SourceOptions
from evenshard.steps import output
from evenshard.steps.job import Job
from evenshard.steps.workers import Workers
from evenshard.transforms import LocalRunner, RunJob, beam_internals


def run(
    source: SourceOptions,
    build: Build,
    folder: str,
    beam_args: list[str],
    workers: Workers | None,
    progress: Progress,
) -> bool:
    """Locally, if there are `workers`. False where the job was only described, as for a template."""
    options = pipeline_options(beam_args, local=workers is not None)
    if not workers and any(map(options.get_all_options().get, ("template_location", "dry_run"))):
        _on_cluster(Job.of(source, build, folder, local=False), source, options, wait=False)
        return False
    with output.held(folder):
        job = Job.of(source, build, folder, local=workers is not None)
        try:
            output.check(job)
            storage.delete_tree(storage.join(job.work, "shuffle"))
            if workers:
                pipeline = beam.Pipeline(LocalRunner(workers, progress.advance), options)
                beam_internals.remove_staging_folder(pipeline)
                pipeline | "evenshard" >> RunJob(job)
                pipeline.runner.run_pipeline(pipeline, options)
            else:
                _on_cluster(job, source, options, wait=True)
        except BaseException:
            if workers:
                workers.stop()
                with contextlib.suppress(OSError):
                    output.tidy(job)
            raise
    return True


def _on_cluster(job: Job, source: SourceOptions, options: PipelineOptions, wait: bool) -> None:
    from evenshard.pipeline import cluster

    paths = [job.output, *cluster.paths_read(source, job.build)]
    cluster.check_reach(options, paths)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            cluster.prepare(options, scratch, cluster.extras_needed(job.build, paths))
            pipeline = beam.Pipeline(options=options)
        except ValueError as error:
            raise UsageError(str(error)) from None
        pipeline | "evenshard" >> RunJob(job)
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
