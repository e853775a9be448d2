"""Ties a lock or a folder to the run of a pipeline that is the user's."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner, SwitchingDirectRunner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.runner import PipelineState

from evenshard import storage
from evenshard.steps.job import scratch_folder


def is_local(pipeline: beam.Pipeline) -> bool:
    return isinstance(pipeline.runner, FnApiRunner | SwitchingDirectRunner | BundleBasedDirectRunner)


def is_only_described(options: PipelineOptions) -> bool:
    """As for a Dataflow template."""
    return any(map(options.get_all_options().get, ("template_location", "dry_run")))


def while_running(
    pipeline: beam.Pipeline, context: Callable[[], contextlib.AbstractContextManager[Any]]
) -> None:
    """Enters the context when the pipeline is run, and leaves it once that is seen to have ended."""
    run = pipeline.run

    def run_within(*arguments: Any, **keywords: Any) -> Any:
        if is_only_described(pipeline.options):
            return run(*arguments, **keywords)
        with contextlib.ExitStack() as stack:
            stack.enter_context(context())
            result = run(*arguments, **keywords)
            if not (isinstance(pipeline.runner, FnApiRunner) or PipelineState.is_terminal(result.state)):
                _leave_after_waiting(result, stack.pop_all())
        return result

    pipeline.run = run_within


def _leave_after_waiting(result: Any, stack: contextlib.ExitStack) -> None:
    wait = result.wait_until_finish

    def wait_within(*arguments: Any, **keywords: Any) -> Any:
        with stack:
            state = wait(*arguments, **keywords)
            if not PipelineState.is_terminal(state):  # the wait had a time limit
                result.wait_until_finish = wait
                _leave_after_waiting(result, stack.pop_all())
        return state

    result.wait_until_finish = wait_within


@contextlib.contextmanager
def deleting(folder: str) -> Iterator[str]:
    try:
        yield folder
    finally:
        storage.delete_tree(folder)


def scratch_for(pipeline: beam.Pipeline) -> str:
    """A folder for the length of the run: under `--temp_location`, or else on this machine."""
    folder = scratch_folder(pipeline.options.view_as(GoogleCloudOptions).temp_location)
    while_running(pipeline, lambda: deleting(folder))
    return folder
