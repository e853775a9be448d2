"""The files for TensorFlow Datasets and TensorFlow Data Validation, read as those read them."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_metadata.proto.v0 import statistics_pb2

import evenshard

ARRAYS = {
    f"{dtype}_{len(shape)}": np.full((4, *shape), np.iinfo(dtype).max - 1, dtype)
    for dtype in ("uint16", "uint32", "uint64")
    for shape in ((), (3,), (2, 2))
} | {"uint64_0": np.full(4, 2**63 - 2, np.uint64), "x": np.arange(4.0)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ds")
    evenshard.build(evenshard.Arrays(ARRAYS), folder, split="train=3,test=1", quiet=True)
    return folder


def test_tfds_opens_unsigned_arrays(folder):
    (record,) = tfds.builder_from_directory(folder).as_dataset("test").as_numpy_iterator()
    for name, values in ARRAYS.items():
        if name in ("uint32_1", "uint32_2"):  # which TFDS cannot decode
            assert record[name] == values[0].tobytes()
        elif name != "x":
            np.testing.assert_array_equal(record[name], values[0], strict=True)


def test_each_split_has_a_file_of_one_record_for_tfdv(folder):
    parse = statistics_pb2.DatasetFeatureStatisticsList.FromString
    every = parse((folder / "statistics.pb").read_bytes()).datasets
    assert {each.name: each.num_examples for each in every} == {"train": 3, "test": 1}
    for each in every:
        (record,) = tf.data.TFRecordDataset(str(folder / f"tfdv/{each.name}.pb")).as_numpy_iterator()
        assert list(parse(record).datasets) == [each]
