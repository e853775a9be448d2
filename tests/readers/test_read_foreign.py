"""Other tools' TFRecords."""

import gc
import tempfile

import cv2
import numpy as np
import pytest
import tensorflow as tf

import evenshard
from evenshard import DataError, UsageError

IMAGES = np.random.default_rng(0).random((9, 6, 6, 3), np.float32)


def write(path, rows, compression=None):
    kinds = {bytes: "bytes_list", int: "int64_list", float: "float_list"}
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for row in rows:
            feature = {key: {kinds[type(values[0])]: {"value": values}} for key, values in row.items()}
            writer.write(tf.train.Example(features={"feature": feature}).SerializeToString())
    return path


def test_raw_tensors_come_back_with_their_names_from_plain_and_gzipped_files(tmp_path, monkeypatch):
    (temporary := tmp_path / ".temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    rows = [
        {"image": [image.tobytes()], "name": [b"%d.jpg" % i], "label": [i % 3]}
        for i, image in enumerate(IMAGES)
    ]
    write(tmp_path / "a.tfrecord", rows[:2])
    write(tmp_path / "b.tfrecord", [])
    write(tmp_path / "c.gz", rows[2:], "GZIP")
    (tmp_path / "README.md").write_text("about these files")
    data = evenshard.open_tfrecords(tmp_path, {"image": ("float32", (6, 6, 3))})
    assert data.names() == [f"{i}.jpg" for i in range(9)]
    np.testing.assert_array_equal(data["4.jpg"]["image"], IMAGES[4])
    ((images, labels),) = data.batches(9, x="image", y="label", num_classes=3)
    np.testing.assert_array_equal(images, IMAGES)
    np.testing.assert_array_equal(labels, np.tile(np.eye(3), (3, 1)))
    with pytest.raises(DataError, match='a.tfrecord record 0: "image" has 108 values'):
        evenshard.open_tfrecords(tmp_path / "a.*", {"image": ("float32", (6, 6, 4))})
    with pytest.raises(UsageError, match="cannot be"):
        evenshard.open_tfrecords(tmp_path / "a.*", {"image": "flaot"})
    del data
    gc.collect()
    assert not list(temporary.glob("evenshard-*"))


def test_rebalanced_records_give_class_numbers_for_their_text_labels(tmp_path):
    path = write(tmp_path / "a", [{"kind": [kind]} for kind in (b"dog", b"cat", b"puppy")])
    options = {"label_map": {"puppy": "dog"}, "shuffle": False, "quiet": True}
    evenshard.build(evenshard.Records(path, label="kind"), tmp_path / "ds", **options)
    ((x, y),) = evenshard.open(tmp_path / "ds").batches(3, x=["name", "kind"], y="kind")
    assert list(zip(x["name"], x["kind"], y, strict=True)) == [
        ("a:0", "dog", 1),
        ("a:1", "cat", 0),
        ("a:2", "puppy", 1),
    ]


def test_declared_images_are_decoded(tmp_path):
    pixels = (IMAGES[0] * 255).astype(np.uint8)
    path = write(
        tmp_path / "a", [{"png": [cv2.imencode(".png", pixels[:, :, ::-1])[1].tobytes()]}, {"png": [b"no"]}]
    )
    data = evenshard.open_tfrecords(path, {"png": "image"})
    np.testing.assert_array_equal(data["a:0"]["png"], pixels)
    with pytest.raises(DataError, match="a:1: cannot decode"):
        list(data.batches(2, resize=4))


def test_a_rare_gap_gets_a_mask_and_one_the_sample_misses_is_never_a_zero(tmp_path):
    rows = [{"a": [1], "b": [1]} for _ in range(40_000)]
    rows[10_001], rows[10_002] = {"a": [1]}, {"b": [1], "c": [1]}
    path = write(tmp_path / "a", rows)
    with pytest.raises(DataError, match='a record 10002 has no "a".*sample=False'):
        list(evenshard.open_tfrecords(path).batches(1000))
    (batch,) = evenshard.open_tfrecords(path, sample=False).batches(40_000)
    assert [np.flatnonzero(batch[key]).tolist() for key in ("a_missing", "b_missing")] == [[10_002], [10_001]]


def test_tfx_records_equal_what_tensorflow_reads(shared):
    paths = sorted((shared / "tfx_records/external/tfrecord").iterdir())
    payloads = tf.data.TFRecordDataset(list(map(str, paths)), "GZIP").as_numpy_iterator()
    for number, (record, payload) in enumerate(zip(evenshard.open_tfrecords(paths), payloads, strict=True)):
        for key, feature in (
            tf.train.Example.FromString(payload).features.feature.items() if number % 10 == 0 else ()
        ):
            kind = feature.WhichOneof("kind")
            expected = (
                [v.decode() if isinstance(v, bytes) else v for v in getattr(feature, kind).value]
                if kind
                else []
            )
            assert (
                [] if record.get(f"{key}_missing") else np.ravel(record.get(key, [])).tolist()
            ) == expected


def test_sequence_examples_are_given_whole_or_not_at_all(shared):
    (path,) = (shared / "tfx_records/external/tfrecord_sequence").iterdir()
    with pytest.raises(DataError, match="SequenceExample.*parse=False"):
        evenshard.open_tfrecords(path)
    batches = evenshard.open_tfrecords(path, parse=False).batches(500, x="payload")
    assert np.concatenate(list(batches)).tolist() == list(
        tf.data.TFRecordDataset(str(path), "GZIP").as_numpy_iterator()
    )
