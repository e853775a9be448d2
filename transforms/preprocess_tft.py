"""Makes transform/ with TensorFlow Transform, and applies it to a batch."""

import contextlib
import dataclasses
import functools
import math
import os
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from tensorflow_metadata.proto.v0.schema_pb2 import TensorRepresentation
from tensorflow_transform.tf_metadata import metadata_io
from tfx_bsl.tfxio.tensor_adapter import TensorAdapter, TensorAdapterConfig

from evenshard import storage
from evenshard.common import columns
from evenshard.common.split_names import TRAIN
from evenshard.errors import DataError, EvenshardError, UsageError
from evenshard.format.record_schema import LABEL_KEY, NAME_KEY, Feature
from evenshard.sources.tables.numbers import feature_of
from evenshard.steps import inspection
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.features import load_features
from evenshard.steps.job import Job
from evenshard.steps.measuring import SplitStatistics
from evenshard.steps.preprocessing import raw, scales
from evenshard.steps.preprocessing.outcome import (
    Outcome,
    Transformed,
    final_schema,
    final_statistics,
    is_protected,
)
from evenshard.steps.preprocessing.raw import Input
from evenshard.steps.references import Assigned
from evenshard.transforms.preprocess_functions import Normalize, Script, Storable

FOLDER = "transform"
IMAGE = "image"


def analyze(
    job: Job,
    script: tuple[str, bytes] | None,
    summary: DatasetSummary,
    statistics: dict[str, SplitStatistics],
    train: list[Assigned],
    moments: dict[str, scales.Scale],
) -> Outcome:
    schema, inputs = summary.schema, raw.inputs(job, summary, statistics)
    function: Normalize | Script
    if script:
        function = Script(*script)
    else:
        function, inputs = _normalizing(summary, statistics, inputs, moments)
    if not inputs:
        raise UsageError("the records have no feature that can be transformed")
    protected = {NAME_KEY, LABEL_KEY, *(f.name for f in schema.features if is_protected(f.name, schema))}
    storable = Storable(
        function, frozenset(protected), frozenset(n for n in inputs if inputs[n].dtype == "float64")
    )
    fingerprint = os.urandom(16).hex()  # the user's function may learn something else each time
    staged = dataclasses.replace(summary, fingerprint=fingerprint).staged(job)

    with tempfile.TemporaryDirectory() as scratch, _explained(job):
        folder = os.path.join(scratch, FOLDER)
        if isinstance(function, Normalize):
            analyzed = list(function.texts)
        else:
            analyzed = tft.get_analyze_input_columns(storable, _adapter(inputs).TypeSpecs())
        wanted = {name: given for name, given in inputs.items() if name in analyzed}
        config = _config(wanted, _adapter(inputs).TypeSpecs())
        read = functools.partial(_train_batch, job, summary, wanted)
        # In a thread of its own: Beam keeps the state of the bundle that we are in by thread.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(_run_analyzers, storable, config, train if wanted else [], read, folder).result()
        _write_raw_metadata(inputs, folder)
        outputs = _features(tft.TFTransformOutput(folder), inputs)
        _copy(folder, storage.join(staged, FOLDER))

    # What the function only hands on stays as it is, where a tensor would change its form.
    exact = {n for n in storable.unchanged if n in (schema.label, schema.label_column) or n in protected}
    exact |= {name for name in storable.unchanged if inputs[name].feature.storage == "raw"}
    if not script:
        exact = {f.name for f in schema.features if not scales.is_normalized(f, schema)}
        if schema.image:
            del outputs[IMAGE], inputs[IMAGE]
    outputs = {name: feature for name, feature in outputs.items() if name not in exact}
    final, copied = final_schema(summary, outputs, exact)
    changes = outputs or final != schema
    return Outcome(
        dataclasses.replace(summary, schema=final, fingerprint=fingerprint),
        final_statistics(statistics, copied),
        inputs if changes else {},
        copied,
    )


def _normalizing(
    summary: DatasetSummary,
    statistics: dict[str, SplitStatistics],
    inputs: dict[str, Input],
    moments: dict[str, scales.Scale],
) -> tuple[Normalize, dict[str, Input]]:
    schema = summary.schema
    changed = {name: given for name, given in inputs.items() if scales.is_normalized(given.feature, schema)}
    texts = tuple(name for name, given in changed.items() if given.dtype == "string")
    if schema.image is None:
        label = {name: given for name, given in inputs.items() if name == schema.label_column}
        return Normalize(moments, texts), (changed | label) if changed else {}
    if IMAGE in changed:
        raise UsageError(f'--normalize takes pixels as "{IMAGE}", and a column has that name: rename it')
    pixels = statistics[TRAIN].described["pixels"]["per_image"]
    (height, width), *others = {
        (each.facts.get("height"), each.facts.get("width")) for each in statistics.values()
    }
    # A transform's tensors have one shape, so images of several sizes go in as a batch of pixels.
    shape = (height, width) if height and width and not others else ()
    image = Input(feature_of(IMAGE, "float32", (*shape, schema.image.channels)), "float32")
    return Normalize(moments | {IMAGE: scales.scale(pixels["mean"], pixels["std"])}, texts), changed | {
        IMAGE: image
    }


def _config(inputs: dict[str, Input], all_specs: dict[str, Any] | None = None) -> TensorAdapterConfig:
    forms = {}
    for name, given in inputs.items():
        dense = {"column_name": name, "shape": {"dim": [{"size": size} for size in given.feature.shape]}}
        form = {"dense_tensor": dense} if given.dense else {"varlen_sparse_tensor": {"column_name": name}}
        forms[name] = TensorRepresentation(**form)
    return TensorAdapterConfig(
        pa.schema({name: given.type for name, given in inputs.items()}), forms, all_specs
    )


def _adapter(inputs: dict[str, Input]) -> TensorAdapter:
    return TensorAdapter(_config(inputs))


def _train_batch(
    job: Job, summary: DatasetSummary, wanted: dict[str, Input], batch: Assigned
) -> pa.RecordBatch:
    found = raw.record_batch(load_features(job, summary, batch.handle, wanted), wanted)
    return found.filter(scales.train_rows(batch, summary))


def _run_analyzers(
    function: Storable, config: TensorAdapterConfig, train: list[Assigned], read: Any, folder: str
) -> None:
    pipeline = beam.Pipeline(FnApiRunner(), PipelineOptions([], no_pipeline_type_check=True))
    # With the deep copy, each pass of the analyzers reads the batches again and does not keep them in memory.
    with tft_beam.Context(folder + "_work", use_deep_copy_optimization=True):
        batches = pipeline | beam.Create(train, reshuffle=False) | "Read" >> beam.Map(read)
        (batches, config) | tft_beam.AnalyzeDataset(function) | tft_beam.WriteTransformFn(folder)
    pipeline.run().wait_until_finish()


def _write_raw_metadata(inputs: dict[str, Input], folder: str) -> None:
    """For `raw_feature_spec()`."""
    specs = {}
    for name, given in inputs.items():
        dtype = tf.as_dtype(given.fed)
        specs[name] = (
            tf.io.FixedLenFeature(given.feature.shape, dtype) if given.dense else tf.io.VarLenFeature(dtype)
        )
    metadata = tft.DatasetMetadata.from_feature_spec(specs)
    metadata_io.write_metadata(metadata, os.path.join(folder, tft.TFTransformOutput.RAW_METADATA_DIR))


def _features(saved: tft.TFTransformOutput, inputs: dict[str, Input]) -> dict[str, Feature]:
    found = {}
    for name, spec in saved.transformed_feature_spec().items():
        dtype = spec.dtype.name
        if dtype == "string" and not (name in inputs and inputs[name].feature.dtype == "string"):
            dtype = "bytes"
        found[name] = feature_of(
            name, dtype, tuple(spec.shape) if isinstance(spec, tf.io.FixedLenFeature) else (None,)
        )
    return found


@contextlib.contextmanager
def _explained(job: Job) -> Iterator[None]:
    """What the user's function raises in TensorFlow, without TensorFlow's pages of context."""
    try:
        yield
    except (EvenshardError, OSError):
        raise
    except (ValueError, TypeError, RuntimeError, tf.errors.OpError) as error:
        if not job.build.preprocess:
            raise
        text = str(error).partition("Batch instances:")[0]
        cause = re.findall(r"^\s*(.+?)\s*\[\[\{\{node", text, re.MULTILINE) or [text.strip()[:1000]]
        raise DataError(f"{job.build.preprocess}: preprocessing_fn failed: {cause[-1]}") from None


def _copy(folder: str, target: str) -> None:
    for info in storage.walk(folder):
        storage.write(target + info.path.removeprefix(folder), storage.read(info.path))


@functools.lru_cache(1)
def _loaded(folder: str) -> tuple[Any, Any]:
    """The saved model, and the local copy that must last as long. TensorFlow cannot read every store."""
    copy = None
    if storage.is_remote(folder):
        copy = tempfile.TemporaryDirectory()
        _copy(folder, copy.name)
    return tf.saved_model.load(
        tft.TFTransformOutput(copy.name if copy else folder).transform_savedmodel_dir
    ), copy


def _applied(model: Any, tensors: dict[str, Any]) -> dict[str, Any]:
    """Not by `transform_features_layer`, whose every call takes time by the square of the columns."""
    (specs,), _ = model.transform_fn.structured_input_signature
    unfed = {name: tf.zeros([0, *specs[name].shape[1:]]) for name in specs.keys() - tensors.keys()}  # pixels
    return model.transform_fn(tensors | unfed)


def transform(job: Job, batch: Assigned, summary: DatasetSummary, outcome: Outcome) -> Assigned:
    handle, final = batch.handle, outcome.summary
    table = load_features(job, summary, handle, {*outcome.inputs, *outcome.copied.values()})
    with _explained(job):
        tensors = _adapter(outcome.inputs).ToBatchTensors(raw.record_batch(table, outcome.inputs))
        outputs = _applied(_loaded(storage.join(final.staged(job), FOLDER))[0], tensors)
    row_data = {
        f.name: table[outcome.copied[f.name]]
        if f.name in outcome.copied
        else _column(outputs[f.name], f, len(batch.splits))
        for f in final.schema.features
    }
    path = f"{handle.path}.{final.fingerprint}"
    inspection.save_batch(path, handle.refs(), pa.table(row_data, metadata=Transformed.MARK))
    return Assigned(
        dataclasses.replace(handle, path=path, suffixes=(".refs", inspection.ROW_DATA)), batch.splits
    )


def _column(tensor: Any, feature: Feature, rows: int) -> pa.Array:
    if isinstance(tensor, tf.SparseTensor):
        values, lengths = tensor.values, np.bincount(tensor.indices.numpy()[:, 0], minlength=tensor.shape[0])
    elif isinstance(tensor, tf.RaggedTensor):
        values, lengths = tensor.values, tensor.row_lengths().numpy()
    else:
        values, lengths = tensor, np.full(len(tensor), math.prod(tensor.shape[1:]))
    if len(lengths) != rows:
        raise DataError(
            f'preprocessing_fn gives {len(lengths):,} rows of "{feature.name}" for {rows:,} records'
        )
    flat = pa.array(values.numpy().ravel(), pa.large_binary() if feature.storage == "bytes" else None)
    return columns.lists(flat, lengths) if feature.shape else flat
