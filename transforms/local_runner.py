"""Beam's FnApiRunner on all cores, with no download and no open port."""

import logging
import threading
import weakref
from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from evenshard.core.workers import Stopped, Workers

Progress = Callable[[str, int, int], None]  # the phase, more work done, more work to do
_RUNNERS: "weakref.WeakValueDictionary[int, LocalRunner]" = weakref.WeakValueDictionary()


class LocalRunner(FnApiRunner):
    """Use it as `beam.Pipeline(LocalRunner())`. evenshard's steps then run in one process per core."""

    def __init__(self, workers: Workers | None = None, progress: Progress | None = None) -> None:
        super().__init__()
        self.workers, self.progress = workers, progress
        self._failure: BaseException | None = None
        _RUNNERS[id(self)] = self

    @staticmethod
    def by_id(runner: int | None) -> "LocalRunner | None":
        return _RUNNERS.get(runner or 0)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        assert self.workers
        try:
            return self.workers.call(function, *arguments)
        except Stopped:
            raise
        except Exception as error:
            # Beam would let the other workers run on, and would rewrap the error.
            self._failure = self._failure or error
            self.workers.stop()
            raise Stopped from None

    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> Any:
        if self.workers is None or self.workers.stopped:
            self.workers = Workers(options.get_all_options(drop_default=True).get("direct_num_workers"))
        direct = options.view_as(DirectOptions)
        direct.direct_running_mode = "in_memory"  # the other modes listen on every interface
        # Beam deals elements in advance. With more threads than processes, none of these waits for a slow one.
        direct.direct_num_workers = self.workers.count + (self.workers.count > 1)
        logger, results, self._failure = logging.getLogger("apache_beam"), [], None
        level, run = logger.level, super().run_pipeline

        def work() -> None:
            try:
                results.append(run(pipeline, options))
            except Exception as error:
                self._failure = self._failure or error

        # Beam would catch Ctrl-C if it ran in this thread.
        thread = threading.Thread(target=work, daemon=True)
        logger.setLevel(logging.CRITICAL)
        try:
            thread.start()
            while thread.is_alive():
                thread.join(0.2)  # a signal that another thread took wakes no wait
        finally:
            self.workers.stop()
            thread.join(0.5)
            logger.setLevel(level)
        if self._failure:
            raise self._failure
        return results[0]
