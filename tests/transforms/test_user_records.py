"""Records in the user's hands keep every promise."""

import json
import os
import subprocess
import sys

import apache_beam as beam
import cv2
import numpy as np
import pytest
from apache_beam.testing.util import assert_that, equal_to
from pictures import by_name, command, encoded, jpeg, pixels, shard_bytes, tree
from PIL import Image

import evenshard
from evenshard import Arrays, DataError, Images, Table, UsageError
from evenshard.format.manifest import read_manifest
from evenshard.transforms import (
    ComputeStatistics,
    LocalRunner,
    ReadArrays,
    ReadDataset,
    ReadImages,
    ReadTable,
    StackChannels,
    WriteDataset,
)

GOLDEN = os.path.join(os.path.dirname(__file__), "../golden/inputs/")
SPLIT = {"split": {"train": 0.75, "test": 0.25}, "shards": 2}
INPUTS = {
    "labels": (Images, ReadImages, "photos", {"labels": GOLDEN + "labels.csv", "label": "kind"}),
    "boxes": (Images, ReadImages, "photos", {"boxes": GOLDEN + "boxes.json", "resize": 8}),
    "channels": (Images, ReadImages, "cells", {"channels": ["{id}.jpg", "{id}_nir.png"]}),
    "csv": (Table, ReadTable, "table.csv", {"label": "y"}),
    "target": (Table, ReadTable, "table.csv", {"label": "height"}),
    "headless": (Table, ReadTable, "headless.txt", {"label": -1}),
    "parquet": (Table, ReadTable, "table.parquet", {"label": "y", "name_column": "id"}),
    "arrays": (Arrays, ReadArrays, "arrays.npz", {"label": "y"}),
}


def build(source, output, **options):
    return evenshard.build(source, output, quiet=True, **options)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def noise(seed, height=48, width=64):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Twenty photos, a copy of one, a grey one, and one whose damage shows only when it is decoded."""
    files = {f"c{n % 2}/{n}.jpg": encoded(noise(n)) for n in range(20)}
    files |= {"c0/copy.jpg": files["c0/0.jpg"], "c1/grey.jpg": encoded(noise(20)[..., 0])}
    files["c1/cut.jpg"] = encoded(noise(21))[:2000]
    return tree(tmp_path_factory.mktemp("input") / "photos", files)


@pytest.mark.parametrize("name", INPUTS)
def test_reading_and_writing_gives_the_plain_builds_shards_and_so_does_an_identity_map(name, tmp_path):
    kind, read, path, options = INPUTS[name]
    source = kind(GOLDEN + path, **options)
    with beam.Pipeline("FnApiRunner") as pipeline:  # in this process, which is quicker
        pipeline | "plain" >> WriteDataset(source, tmp_path / "plain", **SPLIT)
        pipeline | "map" >> WriteDataset(source, tmp_path / "map", map=lambda record: record, **SPLIT)
        pipeline | read(GOLDEN + path, **options) | WriteDataset(tmp_path / "beam", **SPLIT)
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | ReadDataset(tmp_path / "plain") | WriteDataset(tmp_path / "copy")
    plain, mapped = (read_manifest(str(tmp_path / folder)) for folder in ("plain", "map"))
    assert shard_bytes(tmp_path / "map") == shard_bytes(tmp_path / "beam") == shard_bytes(tmp_path / "plain")
    assert (mapped.kind, mapped.features, mapped.classes) == (plain.kind, plain.features, plain.classes)
    for split in plain.splits:
        first, second = (evenshard.open(tmp_path / folder, split) for folder in ("plain", "copy"))
        assert (len(first), first.classes, first.class_numbers) == (
            len(second),
            second.classes,
            second.class_numbers,
        )
        for record in first:
            np.testing.assert_equal(second[record["name"]], record)


def with_edges(record):
    edges = cv2.Canny(np.asarray(record["image"]), 100, 200)
    return record | {"image": [record["image"], edges]}


def test_a_filter_and_a_fourth_channel_keep_the_bytes_the_rejects_and_the_counts(photos, tmp_path):
    pipeline = beam.Pipeline(LocalRunner())
    kept = pipeline | ReadImages(photos) | beam.Filter(lambda record: record["label"] == "c1")
    kept | beam.Map(with_edges) | WriteDataset(tmp_path, max_rejects="5%")
    result = pipeline.run()
    data, stored = evenshard.open(tmp_path), by_name(tmp_path)
    assert len(data) == 11 and [reject["name"] for reject in lines(tmp_path / "rejects.jsonl")] == [
        "c1/cut.jpg"
    ]
    assert all(record["image/encoded"] == [(photos / name).read_bytes()] for name, record in stored.items())
    images = np.stack([record["image"] for record in data])
    assert all(np.array_equal(image[..., 3], cv2.Canny(image[..., :3].copy(), 100, 200)) for image in images)
    assert json.loads((tmp_path / "statistics.json").read_text())["train"]["pixels"]["mean"] == pytest.approx(
        images.mean(axis=(0, 1, 2))
    )
    counts = {}
    for counter in result.metrics().query()["counters"]:
        counts[counter.key.metric.name] = counts.get(counter.key.metric.name, 0) + counter.committed
    assert [counts[f"records_{what}"] for what in ("read", "rejected", "written")] == [23, 1, 11]


def test_an_unchanged_image_is_decoded_once_and_never_copied(photos, tmp_path, monkeypatch):
    from evenshard.imaging import formats
    from evenshard.sources.records.staged_images import StagedImages

    decoded, decode = [], formats.decode_to_measure
    monkeypatch.setattr(formats, "decode_to_measure", lambda *given: decoded.append(1) or decode(*given))
    monkeypatch.setattr(StagedImages, "_kept", None)
    with beam.Pipeline("FnApiRunner") as pipeline:  # in this process, where the patches are
        records = (
            pipeline | ReadImages(photos) | beam.Filter(lambda record: np.asarray(record["image"]).any())
        )
        records | WriteDataset(tmp_path, max_rejects=1)
    assert len(decoded) == 23 and len(evenshard.open(tmp_path)) == 22


def tiles(record):
    image = np.asarray(record["image"])
    yield {
        "name": f"{record['name']}#blank",
        "image": np.zeros((8, 8, 3), np.uint8),
        "origin": record["origin"],
    }
    for left in range(0, 64, 16):
        yield {
            "name": f"{record['name']}#{left}",
            "image": image[:, left : left + 16],
            "origin": record["origin"],
        }


def test_tiles_of_one_photo_and_of_its_copy_share_a_split_and_blank_tiles_join_nothing(photos, tmp_path):
    options = {"split": "train=1,test=1", "max_rejects": 1}
    result = build(Images(photos), tmp_path / "map", map=tiles, **options)
    with beam.Pipeline("FnApiRunner") as pipeline:
        (
            pipeline
            | ReadImages(photos)
            | beam.FlatMap(tiles)
            | beam.Reshuffle()
            | WriteDataset(tmp_path / "beam", **options)
        )
    train, test = (
        {name.split("#")[0] for name in evenshard.open(tmp_path / "map", s).names()}
        for s in ("train", "test")
    )
    assert (
        not train & test
        and len(train) == len(test) == 11
        and ("c0/0.jpg" in train) == ("c0/copy.jpg" in train)
    )
    assert result.statistics["train"]["duplicates"]["across_splits"] == 11
    assert shard_bytes(tmp_path / "beam") == shard_bytes(tmp_path / "map")


def test_every_kind_of_image_is_taken_and_strays_follow_the_set(tmp_path):
    tree(tmp_path, {"a.jpg": jpeg(1)})
    images = {
        "bytes": jpeg(0),
        "path": tmp_path / "a.jpg",
        "array": pixels(2),
        "pillow": Image.fromarray(pixels(3)).convert("P"),
        "grey": pixels(4, channels=1)[..., 0],
        "html": b"<html>",
        "absent": tmp_path / "b.jpg",
        "none": None,
    }
    result = build(
        [{"name": k, "image": v, "label": "x"} for k, v in images.items()], tmp_path / "ds", max_rejects=3
    )
    data, stored = evenshard.open(tmp_path / "ds"), by_name(tmp_path / "ds")
    assert {reject["name"] for reject in lines(tmp_path / "ds/rejects.jsonl")} == {"html", "absent", "none"}
    assert stored["path"]["image/encoded"] == [jpeg(1)] and stored["array"]["image/format"] == [b"png"]
    assert np.array_equal(data["array"]["image"], pixels(2)) and data["grey"]["image"].shape == (24, 32, 3)
    assert np.array_equal(data["pillow"]["image"], images["pillow"].convert("RGB"))
    mean = np.mean([record["image"] for record in data], axis=(0, 1, 2))
    assert result.statistics["train"]["pixels"]["mean"] == pytest.approx(mean)


def test_values_are_typed_from_the_whole_of_a_generator_that_reuses_its_array(tmp_path):
    def records():
        vector = np.zeros((2, 3), np.uint8)
        for n in range(9000):
            vector[:] = n % 251
            late = {"late": "yes"} if n == 8999 else {}
            yield {
                "x": n if n < 8000 else n + 0.5,
                "time": 1.7e9 + n / 8,
                "tags": [n] * (n % 3),
                "v": vector,
                "label": n % 2,
                **late,
            }

    result = build(records(), tmp_path, split="train=9,test=1")
    features = {feature.name: (feature.dtype, feature.shape) for feature in result.manifest.features}
    assert features == {
        "label": ("int64", ()),
        "late": ("string", ()),
        "tags": ("int64", (None,)),
        "time": ("float64", ()),
        "v": ("uint8", (2, 3)),
        "x": ("float32", ()),
        "record/name": ("string", ()),
    }
    assert (
        result.statistics["test"]["classes"] == {"0": 450, "1": 450} and "split on its own" in result.summary
    )
    for record in evenshard.open(tmp_path, "test"):
        n = int(record["name"])
        assert (record["v"] == n % 251).all() and record["time"] == 1.7e9 + n / 8 and record["label"] == n % 2
        assert list(record["tags"]) == [n] * (n % 3)


def test_a_clash_names_both_records_long_before_the_generators_end(tmp_path):
    taken = []
    records = (taken.append(n) or {"name": f"r{n}", "x": "many" if n >= 2000 else n} for n in range(10**6))
    with pytest.raises(DataError, match='"x" is a number in the record r0, and text in r2048'):
        build(records, tmp_path)
    assert len(taken) < 3000


@pytest.mark.parametrize(
    ("records", "options", "message"),
    [
        ([{"name": "a", "x": 1}, {"name": "a", "x": 2}], {}, 'two records are called "a"'),
        ([{"x": 1, "group": "g"}, {"x": 2}], {"split": "a=1,b=1"}, "has neither"),
        ([{"x": {"deep": 1}}], {}, '"x" of the record 0 is'),
        ([{"image": np.zeros((3, 40, 40), np.uint8)}], {}, "channels last"),
        ([{"image": jpeg(0), "boxes": [[1, 2, 30, 20]], "box_labels": ["a"]}], {}, "from 0 to 1"),
        ([1, 2], {"map": lambda item: None}, "every record was dropped"),
    ],
)
def test_records_that_cannot_be_right_are_an_error(records, options, message, tmp_path):
    with pytest.raises(DataError, match=message):
        build(records, tmp_path / "ds", **options)
    assert not (tmp_path / "ds/manifest.json").exists()


def test_an_error_in_the_function_shows_its_traceback_and_the_record(photos, tmp_path):
    code = """import pandas, helper
def check(record):
    print("looking")
    return record if record["name"] != helper.WORST else 1 / 0"""
    tree(tmp_path, {"mine.py": code, "helper.py": "WORST = 'c0/4.jpg'"})
    done = command(
        "images", "--input", photos, "--output", tmp_path / "ds", "--map", f"{tmp_path}/mine.py:check"
    )
    assert done.returncode == 1 and "evenshard/s" not in done.stderr
    for part in ("map failed on c0/4.jpg", 'mine.py", line 4', "1 / 0", "ZeroDivisionError", "looking"):
        assert part in done.stderr


def test_a_function_loads_paths_and_copies_among_them_share_a_split(photos, tmp_path):
    paths = [path for path in sorted(photos.glob("*/*")) for _ in range(2) if path.stem.isdigit()]
    load = lambda item: {"name": str(item[0]), "image": item[1], "label": item[1].parent.name}  # noqa: E731
    result = build(enumerate(paths), tmp_path, map=load, split="train=1,test=1")
    assert [each["duplicates"]["across_splits"] for each in result.statistics.values()] == [0, 0]
    assert result.statistics["test"]["classes"] == {"c0": 10, "c1": 10}


def test_changing_the_label_or_its_column_changes_both(tmp_path):
    def relabel(record):
        return record | ({"y": "maybe"} if record["count"] is None else {"label": record["label"].upper()})

    build(Table(GOLDEN + "table.csv", label="y"), tmp_path, map=relabel)
    data = evenshard.open(tmp_path)
    assert data.classes == ["NO", "YES", "maybe"] and all(r["y"] == data.classes[r["label"]] for r in data)


def test_columns_called_like_a_records_own_keys_stay_columns(tmp_path):
    text = "name,split,group,image,label,y\n" + "".join(
        f"n,s,{n % 2},i.png,l{n},{n % 3}\n" for n in range(12)
    )
    source = Table(tree(tmp_path, {"t.csv": text}) / "t.csv", label="y")
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | "plain" >> WriteDataset(source, tmp_path / "plain", **SPLIT)
        pipeline | "map" >> WriteDataset(source, tmp_path / "map", map=dict, **SPLIT)
    assert shard_bytes(tmp_path / "map") == shard_bytes(tmp_path / "plain")


def test_a_hugging_face_dataset_keeps_its_bytes_and_class_numbers(tmp_path):
    import datasets

    features = datasets.Features(
        {"img": datasets.Image(), "label": datasets.ClassLabel(names=["dog", "cat"])}
    )
    columns = {"img": [{"bytes": jpeg(n), "path": None} for n in range(4)], "label": [0, 1, 1, 0]}
    build({"train": datasets.Dataset.from_dict(columns, features)}, tmp_path)
    assert evenshard.open(tmp_path).classes == ["dog", "cat"]
    assert {name: (r["image/encoded"], r["image/class/label"]) for name, r in by_name(tmp_path).items()} == {
        str(n): ([jpeg(n)], [label]) for n, label in enumerate(columns["label"])
    }


def test_statistics_need_no_dataset(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    whole = build(Images(photos), tmp_path / "ds", max_rejects=1).statistics
    assert evenshard.statistics(Images(photos), max_rejects=1, quiet=True) == whole
    assert (
        json.loads(command("images", "--input", photos, "--max-rejects=1", "--statistics-only").stdout)
        == whole
    )
    with beam.Pipeline("FnApiRunner") as pipeline:
        stacked = pipeline | ReadImages(photos) | StackChannels()
        means = (
            stacked
            | ComputeStatistics(max_rejects=1)
            | beam.Map(lambda s: np.round(s["train"]["pixels"]["mean"], 6).tolist())
        )
        assert_that(means, equal_to([np.round(whole["train"]["pixels"]["mean"], 6).tolist()]))
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_rows_of_another_beam_source_are_written_under_the_lock(tmp_path):
    def build_beside(row):
        with pytest.raises(DataError, match="another build"):
            build([{"x": 1}], tmp_path)
        return row

    with beam.Pipeline(LocalRunner()) as pipeline:
        rows = (
            pipeline
            | beam.Create([1])
            | beam.Map(build_beside)
            | beam.FlatMap(lambda _: [beam.Row(x=n // 2) for n in range(6)])
        )
        rows | WriteDataset(tmp_path)
    assert sorted(record["x"] for record in evenshard.open(tmp_path)) == [0, 0, 1, 1, 2, 2]
    build([{"x": 1}], tmp_path, overwrite=True)


def test_a_source_and_a_pcollection_are_not_both_taken(photos, tmp_path):
    with pytest.raises(UsageError, match="pass over"):
        beam.Pipeline(LocalRunner()) | beam.Create([1]) | WriteDataset(Images(photos), tmp_path)


def test_a_dry_run_tries_the_function_and_needs_no_output(photos):
    assert "110 records" in build(Images(photos), None, map=tiles, dry_run=True).summary


def test_a_notebooks_function_and_pipeline_work(photos, tmp_path):
    cell = f"""import evenshard, apache_beam as beam
from evenshard.transforms import *
WANTED = "c0"
def keep(record): return record if record["label"] == WANTED else None
print(evenshard.build(evenshard.Images({str(photos)!r}), "a", map=keep, max_rejects=1))
with beam.Pipeline(LocalRunner()) as p:
    p | ReadImages({str(photos)!r}) | beam.Filter(keep) | WriteDataset("b", max_rejects=1)
"""
    variables = os.environ | {"IPYTHONDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-m", "IPython", "-c", cell],
        cwd=tmp_path,
        env=variables,
        capture_output=True,
        text=True,
    )
    assert (
        "11 records" in done.stdout and "11 inputs that map dropped" in done.stderr and "100%" in done.stderr
    )
    assert shard_bytes(tmp_path / "a") == shard_bytes(tmp_path / "b"), done.stdout
