"""The usual way: a shuffle, and a tf.train.Example with each array's bytes."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

path, output = sys.argv[1:]
arrays = np.load(path)
images, labels = arrays["x"], arrays["y"].tolist()
Path(output).mkdir()
with tf.io.TFRecordWriter(f"{output}/train.tfrecord") as writer:
    for i in np.random.default_rng(0).permutation(len(images)).tolist():
        features = {
            "x": tf.train.Feature(bytes_list=tf.train.BytesList(value=[images[i].tobytes()])),
            "y": tf.train.Feature(int64_list=tf.train.Int64List(value=[labels[i]])),
        }
        writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())
