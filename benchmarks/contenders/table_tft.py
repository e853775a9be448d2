"""TensorFlow Transform's usual pipeline: lines to row dicts, analyze and transform, then Examples."""

import csv
import os
import sys
import tempfile
from typing import Any

import apache_beam as beam
import pandas as pd
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

path, form, output = sys.argv[1:]
headed = form == "headed"
if headed:
    kinds = {name: dtype.kind for name, dtype in pd.read_csv(path, nrows=1000).dtypes.items()}
    dtypes = {name: {"f": tf.float32, "i": tf.int64}.get(kind, tf.string) for name, kind in kinds.items()}
    spec = {name: tf.io.FixedLenFeature([], dtype) for name, dtype in dtypes.items()}
    parsers = {name: {"f": float, "i": int}.get(kind, str) for name, kind in kinds.items()}
else:
    spec = {
        "features": tf.io.FixedLenFeature([429], tf.float32),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }
    parsers = {}


def row(line: str) -> dict[str, Any]:
    if headed:
        cells = next(csv.reader([line]))
        return {
            name: parse(cell or "nan") for (name, parse), cell in zip(parsers.items(), cells, strict=True)
        }
    *features, label = line.split(" ")
    return {"features": list(map(float, features)), "label": int(label)}


def preprocessing_fn(inputs: dict[str, Any]) -> dict[str, Any]:
    outputs = {"label": inputs["label"]}
    for name in sorted(inputs.keys() - outputs.keys()):
        if inputs[name].dtype == tf.string:
            outputs[name] = tft.compute_and_apply_vocabulary(
                inputs[name], num_oov_buckets=1, vocab_filename=name
            )
        else:
            scores = tft.scale_to_z_score(inputs[name], elementwise=not headed)
            outputs[name] = tf.where(tf.math.is_nan(scores), 0.0, scores)
    return outputs


# The DirectRunner would first try to download Prism.
with beam.Pipeline(FnApiRunner()) as pipeline, tft_beam.Context(tempfile.mkdtemp()):
    rows = pipeline | beam.io.ReadFromText(path, skip_header_lines=int(headed)) | beam.Map(row)
    analyze = tft_beam.AnalyzeAndTransformDataset(preprocessing_fn)
    (scaled, metadata), transform = (rows, tft.DatasetMetadata.from_feature_spec(spec)) | analyze
    examples = scaled | beam.Map(tft.coders.ExampleProtoCoder(metadata.schema).encode)
    examples | beam.io.WriteToTFRecord(f"{output}/train")
    transform | tft_beam.WriteTransformFn(f"{output}/transform")
os._exit(0)  # the work is done, and these libraries crash while the interpreter shuts down
