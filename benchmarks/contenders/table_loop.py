"""The usual way: pandas, a shuffle, and a tf.train.Example for each row."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf


def floats(values: list[float]) -> Any:
    return tf.train.Feature(float_list=tf.train.FloatList(value=values))


def one_float(value: float) -> Any:
    return floats([value] if value == value else [])


def one_integer(value: int) -> Any:
    return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))


def one_text(value: str) -> Any:
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value.encode()]))


path, form, output = sys.argv[1:]
if form == "headed":
    frame = pd.read_csv(path).sample(frac=1, random_state=0)
    makers = {
        name: {"f": one_float, "i": one_integer}.get(frame[name].dtype.kind, one_text) for name in frame
    }
    rows = (
        {name: make(value) for (name, make), value in zip(makers.items(), row, strict=True)}
        for row in frame.itertuples(index=False, name=None)
    )
else:
    table = pd.read_csv(path, sep=" ", header=None, dtype=np.float32).to_numpy()
    rows = (
        {"features": floats(table[i, :-1].tolist()), "label": one_integer(int(table[i, -1]))}
        for i in np.random.default_rng(0).permutation(len(table))
    )
Path(output).mkdir()
with tf.io.TFRecordWriter(f"{output}/train.tfrecord") as writer:
    for features in rows:
        writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())
