"""The Example parser and the record scanner, against TensorFlow's own writers."""

import tempfile

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from evenshard import storage
from evenshard.errors import DataError
from evenshard.format import record_scan
from evenshard.format.example import varint
from evenshard.format.example_parse import infer_features, parse
from evenshard.format.record_schema import Feature
from evenshard.storage import files

LISTS = [
    Feature("i", "int64", "int64", (None,)),
    Feature("f" * 200, "float32", "float", (None,)),
    Feature("", "bytes", "bytes", (None,)),
]
VALUES = {
    "int64": st.integers(-(2**63), 2**63 - 1),
    "float": st.floats(width=32, allow_nan=False),
    "bytes": st.binary(max_size=200),
}
ROWS = st.fixed_dictionaries({}, optional={f.name: st.lists(VALUES[f.storage], max_size=5) for f in LISTS})


def serialized(row, features=LISTS):
    kinds = {f.name: f.storage.replace("raw", "bytes") + "_list" for f in features}
    feature = {key: {kinds[key]: {"value": values}} for key, values in row.items()}
    return tf.train.Example(features={"feature": feature}).SerializeToString()


def field(tag, body):
    return bytes([tag]) + varint(len(body)) + body


def parsed(payloads, features=LISTS):
    """Few records are read by protobuf, and many by NumPy: both must give the same, or refuse the same."""
    outcomes = []
    for copies in (1, 20):
        try:
            table = parse(pa.array([b"", *payloads * copies], pa.binary()).slice(1), features)
            outcomes.append(table.to_pylist()[: len(payloads)])
        except DataError as error:
            outcomes.append(error)
    assert repr(outcomes[0]) == repr(outcomes[1])
    if isinstance(outcomes[0], DataError):
        raise outcomes[0]
    return outcomes[0]


@given(st.lists(ROWS), st.booleans())
def test_values_equal_what_was_written(rows, in_pieces):
    # Messages end to end are one message: a spelling that protobuf reads but never writes.
    pieces = [[{k: v} for k, v in row.items()] if in_pieces else [row] for row in rows]
    payloads = [b"".join(map(serialized, each)) for each in pieces]
    assert parsed(payloads) == [{f.name: row.get(f.name) for f in LISTS} for row in rows]


def integers_or_refusal(payloads):
    try:
        return parse(pa.array(payloads), LISTS)["i"][0].as_py() or []
    except DataError:
        return None


@given(st.lists(ROWS, min_size=1, max_size=3), st.data())
def test_changed_bytes_are_read_as_protobuf_reads_them_or_refused(rows, data):
    changed = bytearray(serialized({"i": [300], **rows[0]}))
    changed[data.draw(st.integers(0, len(changed) - 1))] = data.draw(st.integers(0, 255))
    payloads = [bytes(changed), *map(serialized, rows[1:])]
    few, many = (integers_or_refusal(payloads * copies) for copies in (1, 20))
    if few is not None:  # else NumPy may still pass over damage in a feature that was not asked for
        assert few == many == tf.train.Example.FromString(changed).features.feature["i"].int64_list.value


def test_unpacked_lists_values_before_keys_and_repeated_keys():
    unpacked = field(0x12, field(0x1A, b"\x08\x01\x08\xac\x02"))
    old, key = field(0x12, field(0x1A, field(0x0A, b"\x07"))), field(0x0A, b"i")
    new = field(0x12, field(0x1A, field(0x0A, b"\x01\xac\x02")))
    for entries in ([key + unpacked], [new + key], [key + old, key + new]):
        payload = field(0x0A, b"".join(field(0x0A, entry) for entry in entries))
        assert parsed([payload], LISTS[:1]) == [{"i": [1, 300]}]


def test_fixed_shapes_raw_arrays_and_missing_values():
    features = [
        Feature("n", "int8", "int64"),
        Feature("t", "string", "bytes"),
        Feature("r", "float64", "raw", (2,)),
    ]
    rows = [{"n": [-3], "t": ["é".encode()], "r": [np.array([0.1, 2]).tobytes()]}, {"n": []}, {"t": [b""]}]
    assert parsed([serialized(row, features) for row in rows], features) == [
        {"n": -3, "t": "é", "r": [0.1, 2]},
        {"n": None, "t": None, "r": None},
        {"n": None, "t": "", "r": None},
    ]
    for bad, words in [
        ({"n": [1, 2]}, "2 values"),
        ({"r": [b"abc"]}, "3 bytes"),
        ({"t": [b"\xff"]}, "UTF-8"),
    ]:
        with pytest.raises(DataError, match=f"record 1: .*{words}"):
            parsed([b"", serialized(bad, features)], features)
    with pytest.raises(DataError, match='record 0: "i" has int64 values'):
        parsed([serialized({"i": [1]})], [Feature("i", "float32", "float")])


def test_features_are_inferred():
    features = (
        Feature("a", "int64", "int64"),
        Feature("b", "float32", "float", (2,)),
        Feature("c", "string", "bytes", (None,)),
        Feature("d", "bytes", "bytes"),
    )
    rows = [{"a": [1], "b": [1, 2], "c": [b"x"], "d": [bytes(4)]}, {"b": [3, 4], "c": []}]
    assert infer_features(pa.array([serialized(row, features) for row in rows])) == features


def test_other_payloads_are_never_taken_for_examples():
    sequence = tf.train.SequenceExample(
        context={"feature": {"i": {"int64_list": {"value": [1]}}}},
        feature_lists={"feature_list": {"frames": {"feature": [{"float_list": {"value": [1]}}]}}},
    )
    others = {
        sequence.SerializeToString(): "SequenceExample",
        b"some text": "starts with",
        b"\x08\x01": "starts",
    }
    for payload, words in others.items():
        for read in (infer_features, parsed):
            with pytest.raises(DataError, match=f"record 1 is not a tf.train.Example.*{words}"):
                read([serialized({"i": [1]}), payload])


def written(path, payloads):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for payload in payloads:
            writer.write(payload)
    return path.read_bytes()


def read_all(data):
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        offsets = record_scan.scan(files.File("a", file.name, 0, file.write(data), 0))
    return record_scan.payloads(np.frombuffer(data, np.uint8), offsets, record_scan.numbered("a")).to_pylist()


@given(st.lists(st.binary(max_size=50) | st.sampled_from([bytes(40_000), bytes(1 << 20)]), max_size=8))
def test_scan_finds_what_tensorflow_wrote(tmp_path, payloads):
    data = written(tmp_path / "a", payloads)
    offsets = record_scan.scan(files.loose("a", storage.stat(str(tmp_path / "a"))))
    assert np.diff(offsets).tolist() == [len(payload) + 16 for payload in payloads]
    assert read_all(data) == payloads


def test_every_flipped_byte_and_every_cut_names_its_record(tmp_path):
    data = written(tmp_path / "a", [b"0123"] * 3)
    for at in range(len(data)):
        with pytest.raises(DataError, match=f"record {at // 20} is damaged"):
            read_all(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        if at % 20:
            with pytest.raises(DataError, match=f"a is cut short in record {at // 20}"):
                read_all(data[:at])
