"""`evenshard.build`"""

import contextlib
import dataclasses
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from evenshard.core import declare
from evenshard.core.errors import DataError, UsageError
from evenshard.core.options import Build, SourceOptions
from evenshard.core.workers import Workers
from evenshard.flags import local_choices
from evenshard.progress import Progress

if TYPE_CHECKING:
    from evenshard.core.manifest import Manifest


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
    try:
        folder = declare.path(output)
    except ValueError as error:
        raise UsageError(f"--output: {error}") from None
    progress = Progress(quiet)
    try:
        result = _build(source, Build(**options), folder, list(beam_args), progress)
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
    source: SourceOptions, options: Build, folder: str, beam_args: list[str], progress: Progress
) -> Result:
    started = time.monotonic()
    if options.dry_run:
        from evenshard.dry_run import dry_run

        return Result(None, {}, dry_run(source, options, folder, beam_args))
    local, count = local_choices(beam_args)
    with contextlib.ExitStack() as cleanup:
        # These start first, so that their imports overlap with ours.
        package = type(source).__module__.rpartition(".")[0]
        workers = Workers(count, ("evenshard.core.publish", f"{package}.source")) if local else None
        if workers:
            cleanup.callback(workers.stop)
        from evenshard import runner, summary

        if not runner.run(source, options, folder, beam_args, workers, progress):
            return Result(None, {}, f"The job for {folder} was described, and not waited for.")
    return Result(*summary.summarize(folder, time.monotonic() - started))
