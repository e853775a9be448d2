"""--normalize and --preprocess, with TensorFlow Transform.

TensorFlow Transform needs the schema when its graph is built, and ours is known only once the whole input has
been read. So its analyzers run as a pipeline of their own, inside one step. The moments for --normalize are
measured, and the saved transform is applied, on all workers. The process that builds the graph never loads
TensorFlow.
"""

import dataclasses
import importlib
import os
from collections.abc import Iterable
from typing import Any, NamedTuple, cast

import apache_beam as beam

from evenshard.common import extras
from evenshard.common.split_names import TRAIN
from evenshard.errors import UsageError
from evenshard.sources.model import Source
from evenshard.sources.records.functions import read_script
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.job import Job
from evenshard.steps.measuring import SplitStatistics
from evenshard.steps.preprocessing import scales
from evenshard.steps.preprocessing.outcome import Outcome, Transformed
from evenshard.steps.references import Assigned
from evenshard.transforms.running import Every, One, Step, each, once


class Preprocessed(NamedTuple):
    batches: beam.PCollection  # Assigned
    summary: beam.PCollection  # one DatasetSummary, with the final schema, once transform/ is whole
    statistics: beam.PCollection  # of the raw values


class Preprocess(Step):
    """Learns from train and changes every split. Afterwards, `self.job` encodes the changed batches."""

    def expand(self, inputs: tuple[beam.PCollection, ...]) -> Preprocessed:
        (batches, summary, statistics), job = inputs, self.job
        if job.build.normalize and job.build.preprocess:
            raise UsageError("--normalize and --preprocess each give the whole transform: use one of them")
        if job.build.normalize and job.options.get("quick"):
            raise UsageError("--normalize needs the pixel statistics, which --quick leaves out")
        extras.require("tensorflow", "--normalize" if job.build.normalize else "--preprocess")
        measured = Every(each(batches, prepare, job, One(summary)))
        script = _script(job.build.preprocess) if job.build.preprocess else None
        outcome = once(
            batches.pipeline, analyze, job, script, One(summary), One(statistics), Every(batches), measured
        )
        self.job = dataclasses.replace(job, source=cast(Source, Transformed(job.source)))
        return Preprocessed(
            each(batches, transform, job, One(summary), One(outcome)),
            outcome | beam.Map(_summary),
            outcome | beam.Map(_statistics),
        )


def _script(path: str) -> tuple[str, bytes]:
    """The user's file travels with the graph, so that workers need no copy."""
    return path, read_script("--preprocess", path)


def analyze(
    job: Job,
    script: tuple[str, bytes] | None,
    summary: DatasetSummary,
    statistics: dict[str, SplitStatistics],
    batches: Iterable[Assigned],
    measured: Iterable[Any],
) -> Outcome:
    if TRAIN not in statistics:
        raise UsageError(
            f"the transform is learned from {TRAIN}, and the splits are {', '.join(summary.splits)}"
        )
    train = sorted((b for b in batches if scales.train_rows(b, summary).any()), key=lambda b: b.handle.index)
    return _tft().analyze(job, script, summary, statistics, train, scales.learned(measured))


def _tft() -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    return importlib.import_module("evenshard.transforms.preprocess_tft")


def prepare(job: Job, batch: Assigned, summary: DatasetSummary) -> Any:
    if not (
        job.build.preprocess or any(scales.is_normalized(f, summary.schema) for f in summary.schema.features)
    ):
        return batch.handle.index, {}
    _tft()  # the workers import it side by side now, and not one after the other
    return scales.measure_train(job, batch, summary) if job.build.normalize else (batch.handle.index, {})


def transform(job: Job, batch: Assigned, summary: DatasetSummary, outcome: Outcome) -> Assigned:
    return _tft().transform(job, batch, summary, outcome) if outcome.inputs else batch


def _summary(outcome: Outcome) -> DatasetSummary:
    return outcome.summary


def _statistics(outcome: Outcome) -> dict[str, SplitStatistics]:
    return outcome.statistics
