"""The fastest script: Arrow's CSV reader on all cores, a shuffle, tfx_bsl's encoder and a TFRecordWriter."""

import collections
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf
from pyarrow import csv
from tfx_bsl.coders.example_coder import RecordBatchToExamples

BATCH_BYTES = 2 << 20


def read(path: str, form: str) -> pa.Table:
    """With floats as float32 and text and dates as bytes, by the types of the first block."""
    reading = csv.ReadOptions(autogenerate_column_names=form == "bare", block_size=8 << 20)
    parsing = csv.ParseOptions(
        delimiter=" " if form == "bare" else ",", newlines_in_values=form == "multiline"
    )
    with csv.open_csv(path, reading, parsing) as start:
        stored = {pa.float64(): pa.float32(), pa.date32(): pa.binary(), pa.string(): pa.binary()}
        types = {field.name: stored.get(field.type, field.type) for field in start.schema}
    return csv.read_csv(path, reading, parsing, csv.ConvertOptions(column_types=types))


def as_lists(column: pa.Array) -> pa.Array:
    """The encoder takes a list for each row, and null for a missing value."""
    if not column.null_count:
        return pa.ListArray.from_arrays(np.arange(len(column) + 1, dtype=np.int32), column)
    offsets = np.append(0, column.is_valid().to_numpy(zero_copy_only=False).cumsum()).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, column.drop_null(), mask=column.is_null())


def packed(table: pa.Table) -> pa.Table:
    floats = table.drop_columns(table.column_names[-1]).to_batches()
    matrix = np.concatenate([batch.to_tensor().to_numpy() for batch in floats])
    vectors = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
    return pa.table({"features": vectors, "label": table.columns[-1]})


def encoded(rows: np.ndarray) -> list[bytes]:
    batch = table.take(rows).combine_chunks().to_batches()[0]
    lists = [c.cast(pa.list_(pa.float32())) if pa.types.is_nested(c.type) else as_lists(c) for c in batch]
    return RecordBatchToExamples(pa.record_batch(lists, names=batch.schema.names))


path, form, output = sys.argv[1:]
table = (packed(read(path, form)) if form == "bare" else read(path, form)).combine_chunks()
order = np.random.default_rng(0).permutation(len(table))
batches = np.array_split(order, min(len(table), 1 + table.nbytes // BATCH_BYTES))
Path(output).mkdir()
# Threads encode a few batches ahead, while this one writes.
with tf.io.TFRecordWriter(f"{output}/train.tfrecord") as writer, ThreadPoolExecutor(pa.cpu_count()) as pool:
    futures = (pool.submit(encoded, rows) for rows in batches)
    ahead = collections.deque(itertools.islice(futures, 2 * pa.cpu_count()))
    while ahead:
        ahead.extend(itertools.islice(futures, 1))
        for example in ahead.popleft().result():
            writer.write(example)
