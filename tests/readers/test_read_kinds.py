"""What each kind of dataset gives, alike through NumPy, tf.data, PyTorch and other people's readers."""

import itertools
import os
import pickle
import re
import subprocess
import sys
import unicodedata
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
import tifffile
from by_hand import write_table
from numpy.testing import assert_allclose, assert_array_equal
from pictures import jpeg, tree

import evenshard
from evenshard import UsageError

TESTS = Path(__file__).resolve().parents[1]
RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (9, 12, 16, 4), np.uint8)
PHOTOS = {f"{'ab'[i % 2]}/é{i}.png": RANDOM.integers(0, 256, (20 + i, 30, 3), np.uint8) for i in range(7)}
TABLE = {
    "name": ["a", None, "c", "d", "e"],
    "age": [1, None, 0, 2**40 + 1, 5],
    "km/h": [0.5, 1.5, None, 0.0, 2.5],
    "time": [1.7e9 + 0.25, None, 1.7e9, 1.7e9, 1.7e9],
    "sign": [-1, 1, 1, -1, 1],
}
ARRAYS = {
    "a": RANDOM.integers(0, 256, (6, 2, 3), np.uint8),
    "b": RANDOM.random((6, 2)),
    "c": RANDOM.random(6).astype(np.float16),
    "d": RANDOM.random((6, 2)) > 0.5,
    "label": np.array(["x", "y", "z"] * 2),
}


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", image[:, :, ::-1])[1])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    for name, photo in PHOTOS.items():
        save(folder / "in/photos" / name, photo)
    tags = [f"{name},{'0 2' if i % 2 else '1'},{i}" for i, name in enumerate(PHOTOS)]
    (folder / "in/tags.csv").write_text("\n".join(["file,tags,width", *tags]))
    boxes = ["filename,xmin,ymin,xmax,ymax,class"]
    for i, image in enumerate(PIXELS):
        save(folder / f"in/cells/{i}.png", image[:, :, :3])
        save(folder / f"in/cells/{i}_nir.png", image[:, :, 3:])
        boxes += [f"{i}.png,{4 * k},3,16,6,{'pqr'[k]}" for k in range(1 + i % 3)]
    (folder / "in/boxes.csv").write_text("\n".join(boxes))
    sources = {
        "photos": evenshard.Images(folder / "in/photos"),
        "tagged": evenshard.Images(folder / "in/photos", labels=folder / "in/tags.csv", label="tags"),
        "cells": evenshard.Images(
            folder / "in/cells", channels=["{id}.png", "{id}_nir.png"], boxes=folder / "in/boxes.csv"
        ),
        "table": evenshard.Table(pa.table(TABLE), label="sign"),
        "arrays": evenshard.Arrays(ARRAYS, label="label"),
        "records": evenshard.Records(folder / "table/train-*"),
    }

    def dataset(kind):
        if kind == "records":
            dataset("table")
        if not (folder / kind).exists():
            evenshard.build(sources[kind], folder / kind, shards=2, shuffle=False, quiet=True)
        return folder / kind

    return dataset


def whole(folder, **options):
    (batch,) = evenshard.open(folder).batches(100, **options)
    return batch


def test_photos_come_decoded_undecoded_or_resized(built):
    data = evenshard.open(built("photos"))
    for name, photo in PHOTOS.items():
        record = data[unicodedata.normalize("NFD", name)]
        assert_array_equal(record["image"], photo, strict=True)
        assert data.classes[record["label"]] == name[0]
    batch = whole(built("photos"), decode=False)
    assert batch["image"].tolist() == [
        (built("photos").parent / "in/photos" / n).read_bytes() for n in batch["name"]
    ]
    batch = whole(built("photos"), resize=(8, 10), num_classes=2)
    for name, image, label in zip(batch["name"], batch["image"], batch["label"], strict=True):
        by_area = cv2.resize(PHOTOS[name], (10, 8), interpolation=cv2.INTER_AREA)
        assert np.abs(image.astype(int) - by_area).mean() < 10  # of pure noise; sampling would be 40 off
        assert label.tolist() == [name[0] == "a", name[0] == "b"]


def test_mixed_sizes_are_refused_when_the_reader_is_made_unless_a_transform_crops_them(built):
    data = evenshard.open(built("photos"))
    for make in (data.batches, data.tf):
        with pytest.raises(UsageError, match="resize="):
            make(4)
        with pytest.raises(UsageError, match="resize="):
            make(4, transform=lambda record: record)
    crop = data.tf(7, transform=lambda record: record | {"top": record["image"][:5], "image": 0}, x="top")
    assert_array_equal(next(iter(crop)), [PHOTOS[name][:5] for name in data.names()])
    assert [b.shape for b in data.tf(1, transform=lambda r: r, x="image")] == [
        (1, *PHOTOS[n].shape) for n in data.names()
    ]


def test_several_classes_come_multi_hot_and_columns_beside_them(built):
    batch = whole(built("tagged"), resize=4, num_classes=3)
    assert batch["label"].tolist() == [[1, 0, 1] if i % 2 else [0, 1, 0] for i in batch["column_width"]]
    with pytest.raises(UsageError, match="num_classes="):
        whole(built("tagged"), resize=4, x="image", y="label")


def test_channels_are_stacked_and_boxes_padded_with_a_count(built):
    data, batch = evenshard.open(built("cells")), whole(built("cells"))
    order = [int(name[0]) for name in batch["name"]]
    assert_array_equal(batch["image"], PIXELS[order], strict=True)
    assert batch["box_count"].tolist() == [1 + i % 3 for i in order]
    row = order.index(1)
    assert_allclose(batch["boxes"][row], [[0, 0.25, 1, 0.5], [0.25, 0.25, 1, 0.5], [0, 0, 0, 0]])
    assert batch["box_labels"][row].tolist() == [1, 2, -1]
    assert data[row]["boxes"].shape == (2, 4)
    fewer = whole(built("cells"), transform=lambda r: {key: r[key][1:] for key in ("boxes", "box_labels")})
    assert_array_equal(fewer["box_count"], batch["box_count"] - 1)
    with pytest.raises(UsageError, match="another length"):
        whole(built("cells"), transform=lambda r: r | {"boxes": r["boxes"][1:]})


@pytest.mark.parametrize("kind", ["table", "records"])
def test_what_is_missing_has_a_mask(built, kind):
    batch = whole(built(kind))
    for key in ("name", "age", "km/h"):
        assert np.where(batch[f"{key}_missing"], None, batch[key]).tolist() == TABLE[key]
    assert np.isnan(batch["km/h"][2])
    assert batch["record/name"].tolist() == evenshard.open(built(kind)).names()
    with pytest.raises(UsageError, match="age_missing"):
        whole(built(kind), x="age")


def test_the_label_column_gives_class_numbers(built):
    x, y = whole(built("table"), x=["time", "km/h"], y="sign", num_classes=2)
    assert_array_equal(x["time"], np.array(TABLE["time"], float), strict=True)
    assert y.argmax(1).tolist() == [0, 1, 1, 0, 1]
    assert whole(built("table"))["label"].tolist() == TABLE["sign"]
    x, y = whole(built("arrays"), x=list(ARRAYS), y="label")
    assert y.tolist() == [0, 1, 2] * 2 and x["label"].tolist() == ["x", "y", "z"] * 2
    for key in "abcd":
        assert_array_equal(x[key], ARRAYS[key], strict=True)


def test_an_unlabelled_split_has_no_label_and_a_packed_vector_a_mask_for_each_cell(tmp_path):
    tables = {
        "train": pa.table({"a": [1.0], "b": [1.0], "y": ["p"]}),
        "test": pa.table({"a": [0.0, None], "b": [0.0, 1]}),
    }
    evenshard.build(
        evenshard.Table(tables, label="y", pack={"v": ["a", "b"]}), tmp_path, shuffle=False, quiet=True
    )
    data = evenshard.open(tmp_path, "test")
    assert [record["v_missing"].tolist() for record in data] == [[False, False], [True, False]]
    for key in ("y", "label"):
        with pytest.raises(UsageError, match="no labels"):
            data.batches(2, x="v", y=key)


@pytest.fixture(scope="module")
def readers(built, tmp_path_factory):
    rows = write_table(tmp_path_factory.mktemp("rows"), [9000, 1, 11_000])
    shuffled = {"shuffle": True, "seed": 3, "epoch": 2}
    augmented = {
        "resize": 9,
        "crop": "random",
        "flip": True,
        "normalize": True,
        "channels_first": True,
        **shuffled,
    }
    return [
        (built("photos"), {"batch_size": 3, "resize": 9, **shuffled}),
        (built("tagged"), {"batch_size": 2, "decode": False}),
        (built("cells"), {"batch_size": 2, "rank": 1, "world": 2, **shuffled}),
        (built("table"), {"batch_size": 2, "num_classes": 2, "drop_last": True, **shuffled}),
        (built("arrays"), {"batch_size": 4}),
        (built("cells"), {"batch_size": 4, **augmented}),
        (built("photos"), {"batch_size": 3, "balance": True, "transform": dict, **augmented}),
        (rows, {"batch_size": 1000, "rank": 1, "world": 2, **shuffled}),
    ]


def assert_same(found, expected):
    assert len(found) == len(expected)
    for theirs, ours in zip(found, expected, strict=True):
        assert theirs.keys() == ours.keys()
        for key, column in ours.items():
            as_text = column.dtype == object and column.size and isinstance(theirs[key].flat[0], bytes)
            if as_text and isinstance(column.flat[0], str):
                column = np.frompyfunc(str.encode, 1, 1)(column)
            assert_array_equal(theirs[key], column, strict=True)


def test_tf_gives_the_same_batches_in_each_pass_with_a_known_length(readers):
    for folder, options in readers:
        data = evenshard.open(folder)
        ours, theirs = data.batches(**options), data.tf(**options)
        assert len(theirs) == len(ours)
        for _ in range(2):
            assert_same(list(theirs.as_numpy_iterator()), list(ours))
    resumed = data.tf(**options, step=4)
    assert_same(list(resumed.as_numpy_iterator()), list(data.batches(**options))[4:])
    with pytest.raises(tf.errors.OpError, match="rest of one epoch"):
        list(resumed)


def test_a_program_that_ends_in_mid_pass_exits(built):
    code = """import sys, time, evenshard
batches = iter(evenshard.open(sys.argv[1]).tf(1, resize=4, transform=lambda record: time.sleep(0.2) or record))
print(len(next(batches)["name"]))"""
    assert subprocess.check_output([sys.executable, "-c", code, built("photos")], timeout=200) == b"1\n"


def test_torch_gives_the_same_batches_in_each_pass_with_any_workers(readers, tmp_path):
    calls = [(folder, options, {"num_workers": n % 3}) for n, (folder, options) in enumerate(readers)]
    calls.append((*readers[-2], {"num_workers": 2}))
    folder, options = readers[-1]
    options = options | {"batch_size": 100, "transform": dict}  # which runs in worker processes
    calls.append((folder, options | {"step": 3}, {"num_workers": 3, "persistent_workers": True}))
    calls.append(
        (folder, options, {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True})
    )
    (tmp_path / "calls").write_bytes(pickle.dumps([(folder, None, a | b) for folder, a, b in calls]))
    subprocess.run([sys.executable, TESTS / "programs/torch_passes.py", tmp_path / "calls"], check=True)
    for (folder, options, _), passes in zip(
        calls, pickle.loads((tmp_path / "calls").read_bytes()), strict=True
    ):
        ours = evenshard.open(folder).batches(**options)
        for length, theirs in passes:
            assert length == len(theirs)
            assert_same(theirs, list(ours))


def test_the_packages_that_the_manual_lists_are_enough_to_read(built):
    manual = (TESTS.parent / "docs/reading.md").read_text()
    packages = re.search(r"^pip install (numpy .*)$", manual, re.MULTILINE)[1]
    inputs = [built("cells"), built("table"), built("arrays") / "train-*"]
    command = [sys.executable, TESTS / "programs/readers_alone.py", packages, *inputs]
    assert (
        subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split() == ["True"] * 6
    )


def from_tfds(folder):
    builder = tfds.builder_from_directory(folder)
    config = tfds.ReadConfig(interleave_cycle_length=1)
    records = list(builder.as_dataset("train", read_config=config).as_numpy_iterator())
    assert len(records) == builder.info.splits["train"].num_examples == len(evenshard.open(folder))
    return builder.info.features, records


def test_tfds_opens_images(built):
    features, records = from_tfds(built("photos"))
    for image in (record["image"] for record in records):
        name = image["filename"].decode()
        assert_array_equal(image["encoded"], PHOTOS[name])
        assert features["image"]["class"]["label"].int2str(image["class"]["label"]) == name[0]
    assert {tuple(r["image"]["class"]["label"]) for r in from_tfds(built("tagged"))[1]} == {(0, 2), (1,)}
    for image in (record["image"] for record in from_tfds(built("cells"))[1]):
        number = int(image["filename"][:1])
        assert_array_equal(
            np.dstack([image["encoded"], *image["additional_channels"]["encoded"]]), PIXELS[number]
        )
        assert len(image["object"]["bbox"]["xmin"]) == 1 + number % 3


def test_tfds_opens_tables_and_arrays(built):
    records = from_tfds(built("table"))[1]
    for key in ("age", "km/h", "time"):
        assert [record[key].tolist() for record in records] == [[] if v is None else [v] for v in TABLE[key]]
    assert [record["sign"] for record in from_tfds(built("records"))[1]] == TABLE["sign"]
    records = from_tfds(built("arrays"))[1]
    for key in "abcd":
        assert_array_equal(np.array([record[key] for record in records]), ARRAYS[key], strict=True)


def test_the_tfrecord_package_reads_a_shard_with_our_index(built):
    code = """import sys, tfrecord
for record in tfrecord.tfrecord_loader(*sys.argv[1:], shard=(1, 2)): print(record["image/height"][0])"""
    files = [
        built("photos") / name for name in ("train-00000-of-00002.tfrecord", "index/train-00000-of-00002.idx")
    ]
    found = subprocess.run(
        [sys.executable, "-c", code, *files], check=True, stdout=subprocess.PIPE
    ).stdout.split()
    data = evenshard.open(built("photos"))
    count = data.manifest.shards()[0].records
    assert list(map(int, found)) == [len(PHOTOS[name]) for name in data.names()[count // 2 : count]]


def test_a_large_jpeg_is_resized_as_a_build_would(tmp_path):
    photos = tree(tmp_path / "photos", {"a.jpg": jpeg(1, height=400, width=520), "b.jpg": jpeg(2, height=70)})
    evenshard.build(evenshard.Images(photos), tmp_path / "kept", quiet=True)
    evenshard.build(evenshard.Images(photos, resize=(20, 24), encoding="png"), tmp_path / "small", quiet=True)
    for name in ("a.jpg", "b.jpg"):
        image = evenshard.open(tmp_path / "kept").record(name, resize=(20, 24))["image"]
        assert_array_equal(image, evenshard.open(tmp_path / "small")[name]["image"])
        by_area = cv2.resize(
            cv2.imread(str(photos / name))[..., ::-1], (24, 20), interpolation=cv2.INTER_AREA
        )
        assert np.abs(image.astype(int) - by_area).mean() < 3


@pytest.mark.skipif(not hasattr(os, "RWF_NOWAIT"), reason="needs Linux")
@pytest.mark.parametrize("answer", [BlockingIOError(), OSError("not supported"), 5])
def test_records_that_are_not_cached_are_waited_for(built, monkeypatch, answer):
    cached, read = whole(built("photos"), decode=False, shuffle=True), os.preadv
    refuse = mock.Mock(side_effect=itertools.repeat(answer))
    monkeypatch.setattr(os, "preadv", lambda *arguments: refuse() if arguments[3] else read(*arguments))
    assert whole(built("photos"), decode=False, shuffle=True)["image"].tolist() == cached["image"].tolist()
    assert refuse.called


def test_records_with_several_classes_are_selected_renumbered_and_balanced(built):
    data = evenshard.open(built("tagged"))
    few = data.select(classes=["2"], renumber=True)
    assert sorted(record["column_width"] for record in few) == [1, 3, 5]
    assert (
        [labels.tolist() for labels in few.labels]
        == [[0]] * 3
        == [record["label"].tolist() for record in few]
    )
    reader = data.batches(7, balance=True, resize=4, num_classes=3, x="label")
    assert sum(next(iter(reader)).sum(0) for _ in range(2)).tolist() == [7, 7, 7]


def test_a_table_is_selected_by_classes_whose_numbers_are_its_own(built):
    data = evenshard.open(built("table"))
    assert data.labels.tolist() == TABLE["sign"]
    negative = data.select(classes=[-1], renumber=True)
    _, labels = next(iter(negative.batches(5, x="time", y="sign")))
    assert negative.classes == ["-1"] and labels.tolist() == [0, 0]


def test_another_tools_images_are_cropped_as_ours_are(built):
    options = {"resize": 9, "crop": "random", "flip": True, "normalize": (100, 50)}
    theirs = evenshard.open_tfrecords(built("photos") / "train-*", {"image/encoded": "image"})
    (images,) = theirs.batches(100, x="image/encoded", **options)
    assert_array_equal(images, whole(built("photos"), x="image", **options))


@pytest.mark.parametrize("step", [None, lambda record: record])
def test_a_tiffs_own_no_data_is_not_blended(tmp_path, step):
    height = np.where(np.indices((12, 16)).sum(0) % 2, 50, -9999).astype(np.float32)
    for split, tags in (("train", [(42113, "s", 0, "-9999", True)]), ("test", [])):
        (tmp_path / "in" / split).mkdir(parents=True)
        tifffile.imwrite(tmp_path / "in" / split / "0.tif", height, extratags=tags)
    evenshard.build(evenshard.Images(tmp_path / "in"), tmp_path / "ds", map=step, quiet=True)
    for split in ("train", "test"):
        resized = evenshard.open(tmp_path / "ds", split).record(0, resize=(5, 7))["image"]
        assert set(np.unique(resized)) == {50, -9999}


def test_a_photo_is_blended_and_its_depth_maps_no_data_is_not(tmp_path):
    save(tmp_path / "in/0.png", PIXELS[0, :, :, :3])
    cv2.imwrite(str(tmp_path / "in/0_d.png"), (np.indices((12, 16)).sum(0) % 2 * 5000).astype(np.uint16))
    options = {"channels": ["{id}.png", "{id}_d.png"], "nodata": 0}
    evenshard.build(evenshard.Images(tmp_path / "in", **options), tmp_path / "kept", quiet=True)
    evenshard.build(
        evenshard.Images(tmp_path / "in", resize=(5, 7), **options), tmp_path / "small", quiet=True
    )
    resized = evenshard.open(tmp_path / "kept").record(0, resize=(5, 7))["image"]
    assert_array_equal(resized, evenshard.open(tmp_path / "small")[0]["image"], strict=True)
