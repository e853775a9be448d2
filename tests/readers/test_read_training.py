"""Models learn from the readers, scores land beside their names, and the examples run.

PyTorch runs in other processes: its triton and TensorFlow cannot be loaded into one.
"""

import csv
import io
import json
import os
import re
import runpy
import subprocess
import sys
import tarfile
from pathlib import Path

import cv2
import keras
import numpy as np
import pytest
import tifffile
from pictures import tree

import evenshard

ROOT = Path(__file__).resolve().parents[2]


def in_process(example, *arguments):
    runpy.run_path(str(ROOT / "examples" / example))["main"](*map(str, arguments))


def apart(program, *arguments):
    command, environment = [sys.executable, ROOT / program, *arguments], os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def accuracy(output):
    return float(re.search(r"validation accuracy: (\S+)", output)[1])


@pytest.fixture(scope="module")
def digits(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits") / "ds"
    evenshard.build(
        evenshard.Images(shared / "sign_digits/Dataset"), folder, split={"train": 9, "validation": 1}
    )
    return folder


def test_keras_learns_sign_digits_and_its_scores_are_written_beside_their_names(digits, tmp_path):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [keras.Input((24, 24, 3)), layers.Rescaling(1 / 64, -2.5), layers.Conv2D(16, 5, 2, activation="relu")]
        + [layers.Flatten(), layers.Dense(10, "softmax")]
    )
    model.compile(keras.optimizers.Adam(0.003), "sparse_categorical_crossentropy")
    train = evenshard.open(digits).tf(32, x="image", y="label", resize=24, shuffle=True)
    model.fit(train, epochs=4, shuffle=False, verbose=0)
    assert model.optimizer.iterations == 4 * len(train) == 4 * 58
    model.save(tmp_path / "model.keras")
    in_process("score_test_set.py", digits, "val", tmp_path / "model.keras", tmp_path / "scores.csv")
    rows = list(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()))
    assert np.mean([row["name"].split("/")[0] == row["class"] for row in rows]) > 0.6


def test_pytorch_learns_sign_digits(digits):
    assert accuracy(apart("examples/train_on_channels.py", digits, "3")) > 0.6


def test_the_example_learns_what_only_the_fourth_channel_tells(shared, tmp_path):
    """Each tile comes as it is and with dimmed infrared, so colours alone do no better than a coin."""
    for path in (shared / "naip/images").glob("*.tif"):
        tile = tifffile.imread(path)[::4, ::4]
        for label, divisor in (("as_taken", 1), ("dimmed", 3)):
            (tmp_path / "tiles" / label).mkdir(parents=True, exist_ok=True)
            changed = tile // np.array([1, 1, 1, divisor], np.uint8)
            tifffile.imwrite(
                tmp_path / "tiles" / label / path.name, changed, photometric="rgb", extrasamples=[0]
            )
    evenshard.build(
        evenshard.Images(tmp_path / "tiles"), tmp_path / "ds", split={"train": 4, "validation": 1}
    )
    output = apart("examples/train_on_channels.py", tmp_path / "ds", "4")
    assert "channels: 4" in output and accuracy(output) > 0.9


def test_the_examples_train_on_a_wide_csv_and_on_arrays(tmp_path, capsys):
    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    labels = random.integers(0, 5, 1000)
    rows = np.column_stack(
        [random.normal(size=(5, 429))[labels] + random.normal(size=(1000, 429)), labels * 2]
    )
    np.savetxt(tmp_path / "frames.csv", rows, "%.3f " * 429 + "%d")
    in_process("train_on_wide_csv.py", tmp_path / "frames.csv", tmp_path / "frames")
    assert accuracy(capsys.readouterr().out) > 0.9
    in_process("train_on_arrays.py", tmp_path / "arrays")
    assert accuracy(capsys.readouterr().out) > 0.9


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """50,000 images, each of which spells its own number in its colour."""
    folder = tmp_path_factory.mktemp("numbered")
    with tarfile.open(folder / "images.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        for number in range(50_000):
            png = cv2.imencode(".png", np.full((2, 2, 3), list(number.to_bytes(3, "little")), np.uint8))[1]
            member = tarfile.TarInfo(f"{number}.png")
            member.size = len(png)
            tar.addfile(member, io.BytesIO(png))
    evenshard.build(evenshard.Images(folder / "images.tar", quick=True), folder / "ds", shards=7)
    return folder / "ds"


EXPECTED = sorted((f"{number}.png", number) for number in range(50_000))


def test_three_ranks_of_two_workers_score_each_image_once(numbered, tmp_path):
    apart("tests/programs/score_on_ranks.py", numbered, tmp_path)
    assert sorted(map(tuple, json.loads((tmp_path / "scores.json").read_text()))) == EXPECTED


def test_keras_predict_scores_each_image_once(numbered):
    data = evenshard.open(numbered)
    layers = [
        keras.Input((2, 2, 3)),
        keras.layers.GlobalMaxPooling2D(),
        keras.layers.Dense(1, use_bias=False),
    ]
    model = keras.Sequential(layers)
    model.set_weights([np.array([[65536], [256], [1]])])
    scores = model.predict(data.tf(384, x="image"), verbose=0)
    assert sorted(zip(data.names(), scores[:, 0].tolist(), strict=True)) == EXPECTED


@pytest.mark.parametrize(("classes", "named"), [(None, "1"), (["cat", "dog"], "dog")])
def test_a_set_with_no_labels_is_scored(tmp_path, classes, named):
    photos = tree(tmp_path / "photos", ["a.jpg", "b.jpg"])
    evenshard.build(evenshard.Images({"test": photos}), tmp_path / "ds", classes=classes, quiet=True)
    second = keras.layers.Dense(
        2, kernel_initializer="zeros", bias_initializer=keras.initializers.Constant([0, 1])
    )
    keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Flatten(), second]).save(tmp_path / "model.keras")
    in_process(
        "score_test_set.py", tmp_path / "ds", "test", tmp_path / "model.keras", tmp_path / "scores.csv"
    )
    rows = csv.DictReader((tmp_path / "scores.csv").read_text().splitlines())
    assert {row["name"]: row["class"] for row in rows} == {"a.jpg": named, "b.jpg": named}
