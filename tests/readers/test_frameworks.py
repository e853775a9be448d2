"""Promise 8 in the real Lightning, Accelerate and Keras, with their default settings."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from by_hand import write_table

import evenshard

PROGRAMS = Path(__file__).resolve().parents[1] / "programs"
RECORDS = 97  # the last step has one record for two ranks, so the step before shares with it


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("rows"), [50, RECORDS - 50])


@pytest.fixture(scope="module")
def ranks(folder, tmp_path_factory):
    work = tmp_path_factory.mktemp("ranks")
    command = [sys.executable, PROGRAMS / "under_frameworks.py", folder, work]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True, timeout=300)
    return [json.loads((work / f"{rank}.json").read_text()) for rank in range(2)]


def share(folder, rank, epoch, step=0, shuffle=True):
    batches = evenshard.open(folder).batches(8, shuffle=shuffle, rank=rank, world=2, epoch=epoch, step=step)
    return [n for batch in batches for n in batch["n"].tolist()]


# For each scenario, the step at which each of three epochs starts. None is an epoch that does not run.
STARTS = {
    "ddp": (0, 0, 0),
    "lightning": (0, 0, 0),
    "lightning from middle": (None, 3, 0),
    "lightning from last-batch": (None, None, 0),
    "lightning from validated": (None, None, 0),
    "lightning from end": (None, None, 0),
    "lightning with step": (3, 0, 0),
    "accelerate": (0, 0, 0),
    "accelerate from middle": (None, 3, 0),
    "accelerate from end": (None, None, 0),
}


def test_two_ranks_get_each_record_once_an_epoch_also_after_a_look_or_a_checkpoint(folder, ranks):
    assert sorted(share(folder, 0, 1) + share(folder, 1, 1)) == list(range(RECORDS))
    for rank, got in enumerate(ranks):
        for scenario, starts in STARTS.items():
            expected = [
                [] if step is None else share(folder, rank, epoch, step) for epoch, step in enumerate(starts)
            ]
            assert got[scenario] == expected, scenario
        assert got["lightning validation"] == [share(folder, rank, 0, shuffle=False)] * 3
        assert got["lightning predict"][0] == share(folder, rank, 0, shuffle=False)
        assert got["objects"][0] == got["tensors"][0] == list(range(RECORDS))


def test_keras_gets_each_record_once_an_epoch_also_after_a_look_or_a_checkpoint(folder):
    import keras
    import tensorflow as tf

    seen = []

    class Recorder(keras.Model):
        def call(self, numbers):
            return numbers

        def train_step(self, numbers):
            tf.numpy_function(lambda values: seen.extend(values.tolist()), [numbers], [])
            return {}

    model, data = Recorder(), evenshard.open(folder)
    model.compile(jit_compile=False)
    options = {"shuffle": True, "x": "n", "rank": 1, "world": 2}
    looked_at = data.tf(8, **options)
    next(iter(looked_at))
    model.fit(looked_at, epochs=3, shuffle=False, verbose=0)
    assert seen == [n for epoch in range(3) for n in share(folder, 1, epoch)]
    seen.clear()
    model.fit(data.tf(8, epoch=1, step=4, **options), initial_epoch=1, epochs=2, shuffle=False, verbose=0)
    model.fit(data.tf(8, epoch=2, **options), initial_epoch=2, epochs=4, shuffle=False, verbose=0)
    assert seen == share(folder, 1, 1, 4) + share(folder, 1, 2) + share(folder, 1, 3)
    seen.clear()
    model.fit(data.tf(8, shuffle=True, x="n"), epochs=3, shuffle=False, verbose=0)
    assert seen == [int(name[3:]) for epoch in range(3) for name in data.names(8, shuffle=True, epoch=epoch)]
