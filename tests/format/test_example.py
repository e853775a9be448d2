"""The Example encoder and the framing, against TensorFlow's own."""

import numpy as np
import pyarrow as pa
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from evenshard.common import columns
from evenshard.format import example, tfrecord
from evenshard.format.rope import Rope

KINDS = {
    "int64_list": (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    "float_list": (pa.float32(), st.floats(width=32, allow_nan=False)),
    "bytes_list": (pa.binary(), st.binary(max_size=200)),
}


@given(st.data(), st.sampled_from(list(KINDS)), st.booleans(), st.text(min_size=1, max_size=150))
def test_bytes_equal_protobufs(data, kind, nested, key):
    type_, values = KINDS[kind]
    rows = data.draw(st.lists(st.none() | (st.lists(values, max_size=20) if nested else values), min_size=1))
    column = pa.array([rows[0], *rows], pa.list_(type_) if nested else type_).slice(1)
    expected = []
    for row in rows:
        feature = tf.train.Feature(**({} if row is None else {kind: {"value": row if nested else [row]}}))
        expected.append(tf.train.Example(features={"feature": {key: feature}}).SerializeToString())
    rope = example.examples([example.feature(key, column)])
    assert rope.joined().to_pylist() == expected
    assert rope.lengths.tolist() == list(map(len, expected))


@given(st.integers(-(2**63), 2**63 - 4), st.lists(st.integers(0, 3), min_size=16, max_size=40), st.booleans())
def test_columns_of_few_values_or_lengths_equal_protobufs_too(least, steps, gaps):
    integers = [None if gaps and not step else least + step for step in steps]
    texts = [None if gaps and step == 1 else b"x" * (120 + step) for step in steps]
    for kind, rows in ("int64_list", integers), ("bytes_list", texts):
        features = [tf.train.Feature(**({} if row is None else {kind: {"value": [row]}})) for row in rows]
        expected = [tf.train.Example(features={"feature": {"k": f}}).SerializeToString() for f in features]
        rope = example.examples([example.feature("k", pa.array(rows, KINDS[kind][0]))])
        assert (rope.joined().to_pylist(), rope.lengths.tolist()) == (expected, list(map(len, expected)))


def test_float64_is_stored_as_its_bytes():
    (payload,) = example.examples([example.feature("t", pa.array([1700000000.25]))]).joined().to_pylist()
    (value,) = tf.train.Example.FromString(payload).features.feature["t"].bytes_list.value
    assert np.frombuffer(value, "<f8").tolist() == [1700000000.25]


@given(st.lists(st.binary(max_size=300), min_size=1, max_size=20))
def test_framing_equals_tensorflows(tmp_path, payloads):
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for payload in payloads:
            writer.write(payload)
    data, offsets = columns.unbinary(tfrecord.framed(Rope.of(pa.array(payloads, pa.binary()))).joined())
    data = data.copy()
    tfrecord.seal(data, offsets)
    assert data.tobytes() == (tmp_path / "theirs").read_bytes()
