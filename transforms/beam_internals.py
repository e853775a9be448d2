"""Every use of Beam's private names. A patch for speed does nothing where its target has changed."""

import argparse
import contextlib
import importlib
import os
from collections.abc import Iterator
from typing import Any, NoReturn

import apache_beam as beam
from apache_beam.options import pipeline_options
from apache_beam.options.pipeline_options import PipelineOptions

from evenshard.errors import UsageError


class _Parser(pipeline_options._BeamArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def unknown_flags(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The arguments that no options of Beam's take, and all the flags that they do."""
    parser = _Parser(allow_abbrev=False, conflict_handler="resolve")
    for options in PipelineOptions.__subclasses__():
        options._add_argparse_args(parser)
    try:
        return parser.parse_known_args(arguments)[1], list(parser._option_string_actions)
    except argparse.ArgumentError as error:
        raise UsageError(str(error)) from None


def given_flags(options: PipelineOptions) -> set[str]:
    return {flag.partition("=")[0] for flag in options._flags}


def remove_staging_folder(pipeline: beam.Pipeline) -> None:
    """Only `Pipeline.run` would delete it."""
    with contextlib.suppress(AttributeError, OSError):
        os.rmdir(pipeline.local_tempdir)


@contextlib.contextmanager
def prompt_stages() -> Iterator[None]:
    """Beam ends each stage only when its profiler next wakes, up to 0.2 s later."""
    try:
        start = importlib.import_module("apache_beam.runners.worker.statesampler").StateSampler.__init__
        (period,) = start.__defaults__
    except (ImportError, AttributeError, TypeError, ValueError):
        yield
        return
    start.__defaults__ = (5,)  # milliseconds
    try:
        yield
    finally:
        start.__defaults__ = (period,)


def survive_notebooks() -> None:
    """In IPython, Beam labels each step with its cell, by a module that cannot be imported beside pandas 3."""
    label = getattr(beam.pipeline, "alter_label_if_ipython", None)

    def label_if_possible(*arguments: Any) -> None:
        nonlocal label
        try:
            if label:
                label(*arguments)
        except (AttributeError, ImportError):
            label = None

    if label:
        beam.pipeline.alter_label_if_ipython = label_if_possible
