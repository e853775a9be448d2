"""Shuffles and reshards TFRecords the usual way: records_loop.py FOLDER OUTPUT"""

import glob
import os
import sys

import tensorflow as tf

os.makedirs(sys.argv[2])
writers = [tf.io.TFRecordWriter(f"{sys.argv[2]}/train-{n:05d}.tfrecord") for n in range(16)]
records = tf.data.TFRecordDataset(sorted(glob.glob(f"{sys.argv[1]}/*.tfrecord"))).shuffle(10_000)
for number, record in enumerate(records.as_numpy_iterator()):
    writers[number % 16].write(record)
for writer in writers:
    writer.close()
