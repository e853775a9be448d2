"""`evenshard.build`"""

import contextlib
import dataclasses
import gc
import importlib
import inspect
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from evenshard.common import option_spec
from evenshard.errors import DataError, UsageError
from evenshard.pipeline.flags import runner_choices
from evenshard.pipeline.progress import Progress
from evenshard.pipeline.request import BuildOptions, Request
from evenshard.sources.images.options import Images
from evenshard.sources.options import Build, SourceOptions
from evenshard.sources.records.options import STORAGE_OPTIONS, divide_options
from evenshard.sources.tables.options import Table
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
    """`manifest` is None where no dataset was written: after a dry run, or for a Dataflow template."""

    manifest: "Manifest | None"
    statistics: dict[str, Any]
    summary: str

    def __repr__(self) -> str:
        return f"<evenshard result, {self.summary.splitlines()[0]}>"


def build(
    source: SourceOptions | Iterable[Any],
    output: str | os.PathLike[str] | None = None,
    *,
    beam_args: Sequence[str] = (),
    quiet: bool = False,
    **options: Unpack[BuildOptions],
) -> Result:
    """Builds a dataset at `output`.

    source: `Images`, `Table`, `Arrays` or `Records`; any iterable of records, which are dicts; or, with `map`,
        an iterable of anything.
    beam_args: Beam's own flags, such as `--runner`.
    quiet: print no progress and no summary.
    """
    return run_build(_request("build()", source, beam_args, dict(options)), output, quiet)


def statistics(
    source: SourceOptions | Iterable[Any],
    *,
    beam_args: Sequence[str] = (),
    quiet: bool = False,
    **options: Unpack[BuildOptions],
) -> dict[str, Any]:
    """What `statistics.json` would hold, with no dataset written. It takes the arguments of `build`."""
    request = _request("statistics()", source, beam_args, {**options, "statistics_only": True})
    return run_build(request, None, quiet).statistics


def _document(function: Callable[..., Any]) -> None:
    """So that `help` shows every option."""
    stored = [
        each
        for each in (*Images.flags(), *Table.flags())
        if each[0] in STORAGE_OPTIONS and each[0] != "label"
    ]
    label = (
        "label",
        None,
        option_spec.Flag("the key of the records that holds the label, in place of `label`", str),
    )
    options = {name: (name, default, flag) for name, default, flag in (*Build.flags(), *stored, label)}
    function.__doc__ = (
        inspect.cleandoc(function.__doc__ or "") + "\n" + option_spec.documented(options.values())
    )
    signature = inspect.signature(function)
    named = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=d) for name, d, _ in options.values()
    ]
    function.__signature__ = signature.replace(parameters=[*list(signature.parameters.values())[:-1], *named])  # type: ignore[attr-defined]


_document(build)


def _request(caller: str, source: Any, beam_args: Sequence[str], options: dict[str, Any]) -> Request:
    if not isinstance(source, SourceOptions):
        from evenshard.sources.records.iterables import check_iterable

        check_iterable(source)
    how, stored = divide_options(caller, source, options)
    return Request(source, how, list(beam_args), stored)


def run_build(
    request: Request, output: str | os.PathLike[str] | None, quiet: bool = False, own_process: bool = False
) -> Result:
    """`own_process` says that nothing else will use Beam in this process."""
    if output is None and not (request.build.dry_run or request.build.statistics_only):
        raise UsageError("--output: name the folder for the dataset")
    try:
        folder = None if output is None else option_spec.path(output)
    except ValueError as error:
        raise UsageError(f"--output: {error}") from None
    progress = Progress(quiet)
    try:
        result = _build(request, folder, progress, own_process)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise DataError(
            f"{place}{error.strerror or error}. Once that is mended, the same command goes on"
        ) from error
    finally:
        progress.close()
    progress.say(result.summary)
    return result


def _build(request: Request, folder: str | None, progress: Progress, own_process: bool) -> Result:
    started = time.monotonic()
    if request.build.dry_run:
        from evenshard.pipeline.dry_run import dry_run

        return Result(None, {}, dry_run(request, folder))
    choices = runner_choices(request.beam_args)
    with contextlib.ExitStack() as cleanup:
        workers = _start_workers(request, choices.workers, cleanup, own_process) if choices.local else None
        from evenshard.pipeline import overview, runner
        from evenshard.steps.job import scratch_folder
        from evenshard.transforms.lifetime import deleting

        if folder is None or request.build.statistics_only:
            folder = cleanup.enter_context(deleting(scratch_folder(choices.temp_location)))
        if not runner.run(request, folder, workers, progress):
            cleanup.pop_all()
            return Result(None, {}, f"The job for {folder} was described, and not waited for.")
        if request.build.statistics_only:
            return Result(None, *overview.statistics_alone(folder, time.monotonic() - started))
    return Result(*overview.summarize(folder, time.monotonic() - started))


def _start_workers(
    request: Request, count: int | None, cleanup: contextlib.ExitStack, own_process: bool
) -> Workers:
    """They start first, so that their imports overlap with ours."""
    modules = [request.source.module] if isinstance(request.source, SourceOptions) else []
    modules += ["evenshard.steps.mapping"] if request.build.map or not modules else []
    workers = Workers(count, ("evenshard.steps.publish", *modules))
    cleanup.callback(workers.stop)
    with importing(hidden=_BEAM_EXTRAS) if own_process else _collector_paused():
        importlib.import_module("apache_beam.runners.portability.fn_api_runner")
    return workers


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """As much of `importing` as leaves no trace in the caller's process."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
