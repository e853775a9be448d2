"""Beam's FnApiRunner on all cores, with no download and no open port."""

import contextlib
import logging
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from evenshard.steps.workers import Stopped, Workers
from evenshard.transforms import beam_internals

Advance = tuple[str, int, int]  # the phase, more work done, more work to do
Watch = Callable[[Any], Advance]  # from a step's result
_RUNNERS: "weakref.WeakValueDictionary[int, LocalRunner]" = weakref.WeakValueDictionary()
beam_internals.survive_notebooks()


class LocalRunner(FnApiRunner):
    """Use it as `beam.Pipeline(LocalRunner())`. evenshard's steps then run in one process per core.

    Beam itself has one worker, whose steps hand each element to whichever process is free. Its own workers
    would be dealt their elements in advance, and would each set up every stage. Where the pipeline has
    steps of the user's own, it has a thread for each core, which OpenCV and NumPy let run side by side.
    """

    def __init__(
        self, workers: Workers | None = None, progress: Callable[[str, int, int], None] | None = None
    ) -> None:
        super().__init__()
        self._workers, self._progress = workers, progress
        self._failure: BaseException | None = None
        self.has_user_steps = False
        _RUNNERS[id(self)] = self

    @staticmethod
    def id_of(pipeline: beam.Pipeline) -> int | None:
        """By which a step finds its runner again, once it has been pickled."""
        return id(pipeline.runner) if isinstance(pipeline.runner, LocalRunner) else None

    def fail(self, error: Exception) -> None:
        """Beam would let the other elements run on, and would rewrap the error."""
        assert self._workers
        self._failure = self._failure or error
        self._workers.stop()

    @property
    def stopped(self) -> bool:
        return self._workers is None or self._workers.stopped

    @staticmethod
    def by_id(runner: int | None) -> "LocalRunner | None":
        return _RUNNERS.get(runner or 0)

    def submit(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], watch: Watch | None
    ) -> Future[Any]:
        return self._threads.submit(self._call, function, arguments, watch)

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...], watch: Watch | None) -> Any:
        assert self._workers
        try:
            result = self._workers.call(function, *arguments)
        except Stopped:
            raise
        except Exception as error:
            self.fail(error)
            raise Stopped from None
        if watch and self._progress:
            self._progress(*watch(result))
        return result

    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> Any:
        if self._workers is None or self._workers.stopped:
            self._workers = Workers(options.get_all_options(drop_default=True).get("direct_num_workers"))
        direct = options.view_as(DirectOptions)
        direct.direct_running_mode = "in_memory"  # the other modes open ports
        direct.direct_num_workers = self._workers.count if self.has_user_steps else 1
        self._threads, self._failure = ThreadPoolExecutor(self._workers.count + 1), None
        results, run, ended = list[Any](), super().run_pipeline, threading.Event()

        def work() -> None:
            try:
                with _quiet_and_prompt():
                    results.append(run(pipeline, options))
            except Exception as error:
                self._failure = self._failure or error
            finally:
                ended.set()

        try:
            threading.Thread(target=work, daemon=True).start()  # Beam would catch Ctrl-C in this thread
            while not ended.wait(0.2):  # a signal that another thread took wakes no wait
                pass
        finally:
            self._workers.stop()
            self._threads.shutdown(cancel_futures=True)
            ended.wait(0.5)
        if self._failure:
            raise self._failure
        return results[0]


@contextlib.contextmanager
def _quiet_and_prompt() -> Iterator[None]:
    """Beam would log each failure's traceback."""
    logger = logging.getLogger("apache_beam")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with beam_internals.prompt_stages():
            yield
    finally:
        logger.setLevel(level)
