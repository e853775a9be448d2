"""Reads the speech table in shuffled batches of 128: read_table.py HOW INPUT. Times one pass of the rows."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

BATCH = 128
Pass = Callable[[], Iterable[Any]]


def ours(folder: str, how: str) -> Pass:
    import evenshard

    data = evenshard.open(folder, hold=False if how == "streamed" else None)
    batches = (data.tf if how.startswith("tf") else data.batches)(
        BATCH, shuffle=True, x="features", y="label"
    )
    if how in ("tf", "held"):  # the first pass reads the table into memory
        next(iter(batches))
    return lambda: batches


def ours_as_dicts(folder: str) -> Pass:
    import evenshard

    batches = evenshard.open(folder).tf(BATCH, shuffle=True)
    next(iter(batches))
    return lambda: ((batch, batch["label"]) for batch in batches)


def numpy_indexing(csv: str) -> Pass:
    import polars as pl

    table = pl.read_csv(csv, has_header=False, separator=" ")
    x, y = table[:, :-1].cast(pl.Float32).to_numpy(order="c"), table[:, -1].to_numpy()

    def batches() -> Iterator[Any]:
        order = np.random.default_rng(0).permutation(len(x))
        for start in range(0, len(x), BATCH):
            rows = order[start : start + BATCH]
            yield x[rows], y[rows]

    return batches


def pandas_chunks(csv: str) -> Pass:
    import pandas as pd

    def batches() -> Iterator[Any]:
        for chunk in pd.read_csv(csv, sep=" ", header=None, dtype=np.float32, chunksize=64 * BATCH):
            rows = np.random.default_rng(0).permutation(chunk.to_numpy())
            for start in range(0, len(rows), BATCH):
                yield rows[start : start + BATCH, :-1], rows[start : start + BATCH, -1].astype(np.int64)

    return batches


def csv_dataset(csv: str) -> Pass:
    import tensorflow as tf

    rows = tf.data.experimental.CsvDataset(csv, [tf.float32] * 429 + [tf.int64], field_delim=" ")
    batches = rows.shuffle(10_000).batch(BATCH)
    stacked = batches.map(lambda *row: (tf.stack(row[:-1], 1), row[-1]), num_parallel_calls=tf.data.AUTOTUNE)
    return lambda: stacked.prefetch(tf.data.AUTOTUNE)


if __name__ == "__main__":
    how, path = sys.argv[1:]
    others = {
        "numpy": numpy_indexing,
        "pandas": pandas_chunks,
        "csv_dataset": csv_dataset,
        "tf_dicts": ours_as_dicts,
    }
    one_pass = others[how](path) if how in others else ours(path, how)
    start = time.perf_counter()
    rows = sum(y.shape[0] for _, y in one_pass())
    print(f"seconds={time.perf_counter() - start}\nrows={rows}")
