"""`evenshard.build`"""

import contextlib
import dataclasses
import importlib
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from evenshard.common import option_spec
from evenshard.errors import DataError, UsageError
from evenshard.pipeline.flags import local_choices
from evenshard.pipeline.progress import Progress
from evenshard.sources.options import Build, SourceOptions
from evenshard.steps.workers import Workers, importing

if TYPE_CHECKING:
    from evenshard.format.manifest import Manifest

# Beam loads these if it can, for connectors that a local build never uses. They are half of its start-up.
_BEAM_EXTRAS = (
    "pandas",
    "boto3",
    "botocore",
    "pymongo",
    "bson",
    "apitools",
    "google.cloud",
    "google.auth",
    "google.api_core",
)


@dataclasses.dataclass(frozen=True)
class Result:
    """`manifest` is None after a dry run, and where only a Dataflow template was made."""

    manifest: "Manifest | None"
    statistics: dict[str, Any]
    summary: str


def build(
    source: SourceOptions,
    output: str | os.PathLike[str],
    *,
    beam_args: Sequence[str] = (),
    quiet: bool = False,
    **options: Any,
) -> Result:
    """Builds a dataset at `output`. `options` are the command line's, as in `split={"train": 0.9, "test": 0.1}`.

    `beam_args` are Beam's own flags. Progress and a summary go to standard error unless `quiet` is set.
    """
    if not isinstance(source, SourceOptions):
        raise UsageError("the source must be evenshard.Images, Table, Arrays or Records")
    if unknown := set(options) - {name for name, _, _ in Build.flags()}:
        mine = unknown & {name for name, _, _ in source.flags()}
        raise UsageError(
            f"build() has no option {min(unknown)}" + (f": give it to {type(source).__name__}()" * bool(mine))
        )
    return run_build(source, output, Build(**options), list(beam_args), quiet)


def run_build(
    source: SourceOptions,
    output: str | os.PathLike[str],
    options: Build,
    beam_args: list[str],
    quiet: bool = False,
    own_process: bool = False,
) -> Result:
    """`own_process` says that nothing else will use Beam in this process."""
    try:
        folder = option_spec.path(output)
    except ValueError as error:
        raise UsageError(f"--output: {error}") from None
    progress = Progress(quiet)
    try:
        result = _build(source, options, folder, beam_args, progress, own_process)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise DataError(
            f"{place}{error.strerror or error}. Once that is mended, the same command goes on"
        ) from error
    finally:
        progress.close()
    progress.say(result.summary)
    return result


def _build(
    source: SourceOptions,
    options: Build,
    folder: str,
    beam_args: list[str],
    progress: Progress,
    own_process: bool,
) -> Result:
    started = time.monotonic()
    if options.dry_run:
        from evenshard.pipeline.dry_run import dry_run

        return Result(None, {}, dry_run(source, options, folder, beam_args))
    local, count = local_choices(beam_args)
    with contextlib.ExitStack() as cleanup:
        # These start first, so that their imports overlap with ours.
        workers = Workers(count, ("evenshard.steps.publish", source.module)) if local else None
        if workers:
            cleanup.callback(workers.stop)
            if own_process:
                with importing(hidden=_BEAM_EXTRAS):
                    importlib.import_module("apache_beam.runners.portability.fn_api_runner")
        from evenshard.pipeline import overview, runner

        if not runner.run(source, options, folder, beam_args, workers, progress):
            return Result(None, {}, f"The job for {folder} was described, and not waited for.")
    return Result(*overview.summarize(folder, time.monotonic() - started))
