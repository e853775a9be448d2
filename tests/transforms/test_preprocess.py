"""TensorFlow Transform: what is stored is what transform/ gives, and it is learned from train alone."""

import json
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from row_samples import stored

import evenshard
from evenshard.errors import DataError, UsageError
from evenshard.format.manifest import read_manifest

PROGRAM = Path(__file__).parents[1] / "programs" / "serve_transform.py"
SCRIPT = """
import tensorflow as tf
import tensorflow_transform as tft

def preprocessing_fn(inputs):
    return {
        "x01": tft.scale_to_0_1(inputs["x"]),
        "words": tf.strings.split(inputs["text"]),
        "count": tf.reduce_sum(tf.sparse.to_dense(inputs["tokens"]), axis=1),
        "time": inputs["time"],
        "y": tf.one_hot(inputs["y"], 3),
    }
"""


def _build(source, folder, options):
    import apache_beam as beam
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    from evenshard.transforms import WriteDataset

    # Steps run inside Beam's own worker, as they do on a cluster.
    with beam.Pipeline(FnApiRunner()) as pipeline:
        pipeline | WriteDataset(source, folder, shuffle=False, **options)


def _apply(folder, inputs):
    import tensorflow_transform as tft

    outputs = tft.TFTransformOutput(str(folder / "transform")).transform_raw_features(inputs)
    return {name: tensor.numpy() for name, tensor in outputs.items()}


@pytest.fixture(scope="module")
def helper():
    """One process for all of TensorFlow Transform, which is slow to import and switches to legacy Keras."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda *call: pool.submit(*call).result()


@pytest.fixture
def build(helper, tmp_path_factory):
    def run(source, script=None, **options):
        folder = tmp_path_factory.mktemp("built")
        if script:
            options["preprocess"] = tmp_path_factory.mktemp("script") / "prepare.py"
            options["preprocess"].write_text(script)
        helper(_build, source, folder, options)
        return folder, read_manifest(str(folder))

    return run


@pytest.fixture
def applied(helper):
    return lambda folder, **inputs: helper(_apply, folder, inputs)


@pytest.fixture(scope="module")
def penguins(shared, tmp_path_factory):
    folder, path = tmp_path_factory.mktemp("penguins"), shared / "penguins" / "penguins.csv"
    options = {"split": "train=0.8,validation=0.2", "normalize": True, "quiet": True}
    manifest = evenshard.build(evenshard.Table(path, label="species"), folder, **options).manifest
    splits = {name: pd.DataFrame(stored(folder, manifest, name)) for name in manifest.splits}
    for rows in splits.values():
        rows.index = rows["record/name"].str.removeprefix("penguins.csv:").astype(int)
    return folder, path, splits


def test_numbers_become_z_scores_of_train_and_text_its_vocabulary(penguins):
    folder, path, splits = penguins
    raw, found = pd.read_csv(path).fillna({"sex": "NA"}), pd.concat(splits.values()).sort_index()
    train = raw.loc[splits["train"].index]
    for name in raw.select_dtypes("number"):
        expected = ((raw[name] - train[name].mean()) / train[name].std(ddof=0)).fillna(0)
        np.testing.assert_allclose(found[name], expected, atol=1e-5)
    for name in ("island", "sex"):
        vocabulary = (folder / "transform" / "transform_fn" / "assets" / name).read_text().splitlines()
        assert [vocabulary[i] for i in found[name]] == raw[name].tolist()
    assert found["species"].tolist() == raw["species"].tolist()
    assert not [key for key in evenshard.open(folder, "train")[0] if key.endswith("_missing")]


def test_the_saved_transform_feeds_raw_rows_to_a_keras_3_model(penguins):
    folder, path, splits = penguins
    done = subprocess.run([sys.executable, PROGRAM, folder, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    served, found = json.loads(done.stdout.splitlines()[-1]), pd.concat(splits.values()).sort_index()
    assert served["keras"].startswith("3.")
    np.testing.assert_array_equal(np.float32(served["rows"]), found[served["names"]].to_numpy(np.float32))


def test_changing_a_validation_row_changes_nothing_that_was_learned(build, applied):
    train = pd.DataFrame(
        {"x": [1.0, 2, 6], "same": [0.1] * 3, "time": 1.7e9 + np.arange(3), "t": ["a", "b", "b"]}
    )
    probe = {
        "x": np.float32([0, np.nan]),
        "same": np.float32([0.1, 1.1]),
        "time": ["1700000000", ""],
    }
    for x, text in ((3.0, "a"), (1e6, "new")):
        validation = pd.DataFrame({"x": [x], "same": [x], "time": [x], "t": [text]})
        folder, manifest = build(evenshard.Table({"train": train, "validation": validation}), normalize=True)
        found = applied(folder, **probe, t=["b", "new"])
        assert found["x"] == pytest.approx([-3 / np.std([1, 2, 6]), 0])
        assert found["same"] == pytest.approx([0, 1])
        assert found["time"] == pytest.approx([-1 / np.std([0, 1, 2]), 0])
        assert found["t"].tolist() == [0, 2]
        assert stored(folder, manifest, "validation")[0]["t"] == (1 if text == "a" else 2)


def test_vectors_are_scaled_by_element_tensors_by_channel_and_never_the_label(build):
    random = np.random.default_rng(0)
    given = {
        "v": random.normal([0, 50], [1, 9], (30, 2)),
        "image": random.integers(0, [9, 99, 255], (30, 4, 4, 3), "u1"),
    }
    given |= {"flag": np.arange(30) > 9, "y": random.normal(size=30)}
    folder, _ = build(evenshard.Arrays(given, label="y"), normalize=True)
    (batch,) = evenshard.open(folder, "train").batches(30)
    for name, axes in (("v", 0), ("image", (0, 1, 2))):
        expected = (given[name] - given[name].mean(axes)) / given[name].std(axes)
        np.testing.assert_allclose(batch[name], expected, atol=1e-5)
    for name in ("flag", "y"):
        np.testing.assert_array_equal(batch[name], given[name], strict=True)

    # The same values, as another tool's records.
    again, manifest = build(evenshard.Records(folder / "train-*", label="flag"), normalize=True)
    np.testing.assert_allclose([row["v"] for row in stored(again, manifest)], batch["v"], atol=1e-6)


@pytest.mark.parametrize("with_columns", [False, True])
def test_images_keep_their_bytes_and_the_transform_scales_each_channel(
    build, applied, tmp_path, with_columns
):
    random, pictures = np.random.default_rng(0), {}
    for i in range(4):
        pictures[f"{i}.png"] = random.integers(0, [50, 150, 250], (6, 5 + i * with_columns, 3), "u1")
        Image.fromarray(pictures[f"{i}.png"]).save(tmp_path / f"{i}.png")
    (tmp_path / "labels.csv").write_text(
        "file,label,age\n" + "".join(f"{i}.png,c{i % 2},{i}\n" for i in range(4))
    )
    labels = {"labels": tmp_path / "labels.csv", "label": "label"} if with_columns else {}
    folder, manifest = build(evenshard.Images(tmp_path / "*.png", **labels), normalize=True)
    records = stored(folder, manifest)
    assert {r["image/filename"]: r["image/encoded"] for r in records} == {
        n: (tmp_path / n).read_bytes() for n in pictures
    }
    mean = np.mean([picture.mean((0, 1)) for picture in pictures.values()], 0)
    deviation = np.sqrt(np.mean([((picture - mean) ** 2).mean((0, 1)) for picture in pictures.values()], 0))
    pixels = pictures["0.png"].reshape(-1, 3) if with_columns else pictures["0.png"][None]
    np.testing.assert_allclose(
        applied(folder, image=np.float32(pixels))["image"], (pixels - mean) / deviation, atol=1e-5
    )
    if with_columns:
        assert [r["age"] for r in records] == pytest.approx((np.arange(4) - 1.5) / np.arange(4).std())
        assert [r["image/class/text"] for r in records] == ["c0", "c1"] * 2


def table(x):
    rows = len(x)
    return pd.DataFrame(
        {"x": x, "text": ["a b"] * rows, "tokens": [[1, 2]] * rows, "time": 1.7e9 + 0.5, "y": 2}
    )


def test_the_users_function_learns_from_train_and_its_outputs_are_stored(build, applied):
    source = evenshard.Table({"train": table([2.0, 4.0]), "test": table([6.0]).drop(columns="y")}, label="y")
    folder, manifest = build(source, SCRIPT)
    common = {"words": [b"a", b"b"], "count": 3, "time": 1.7e9 + 0.5}
    assert stored(folder, manifest)[1] == common | {
        "x01": 1,
        "y": [0, 0, 1],
        "record/label": 2,
        "record/name": "train:1",
    }
    assert stored(folder, manifest, "test")[0] == common | {
        "x01": 2,
        "y": [0, 0, 0],
        "record/label": None,
        "record/name": "test:0",
    }
    assert manifest.label == "record/label"
    assert applied(folder, x=np.float32([3]))["x01"] == [0.5]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return {'a': inputs['nope']}", r"prepare.py line 3: KeyError: 'nope' \(the inputs are x, text"),
        ("return inputs['x']", "must return a dict of tensors"),
        ("return {'record/name': inputs['text']}", "which readers rely on"),
        ("return {'n': tf.strings.to_number(inputs['text'])}", "preprocessing_fn failed: .*a b"),
        ("return {'n': inputs['x'][:1]}", '1 rows of "n" for 2 records'),
        ("return (", "prepare.py line 3: '\\(' was never closed"),
    ],
)
def test_a_fault_in_the_users_function_is_named(build, body, message):
    with pytest.raises((UsageError, DataError), match=message):
        build(
            evenshard.Table(table([2.0, 4.0])),
            f"import tensorflow as tf\ndef preprocessing_fn(inputs):\n    {body}\n",
        )
