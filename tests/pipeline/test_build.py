"""The promises, on whole builds, read back with TensorFlow."""

import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from collections import Counter

import apache_beam as beam
import cv2
import numpy as np
import pytest
import tifffile
from pictures import (
    by_name,
    command,
    decoded_by_tensorflow,
    encoded,
    examples,
    jpeg,
    payloads,
    pixels,
    shard_bytes,
    tree,
)
from PIL import Image, ImageOps

import evenshard
from evenshard.transforms import LocalRunner, WriteDataset

OPTIONS = {"split": {"train": 0.8, "validation": 0.2}, "shards": 4, "max_rejects": 1}


def build(source, output, images=None, **options):
    return evenshard.build(evenshard.Images(source, **images or {}), output, quiet=True, **options)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Uneven classes and sizes, with copies, a bad file and clutter; enough for several batches."""
    random = np.random.default_rng(0)
    noise = (random.integers(0, 256, (40 + n, 150, 3), np.uint8) for n in range(150))
    files = {f"c{int(n**0.5) // 3}/{n}.jpg": encoded(image) for n, image in enumerate(noise)}
    files |= {f"c3/copy{n}.jpg": files[f"c0/{n}.jpg"] for n in range(8)}
    files |= {"c0/bmp.jpg": encoded(pixels(1), "BMP"), "c1/bad.jpg": b"", "README": "about"}
    return tree(tmp_path_factory.mktemp("input") / "photos", files)


@pytest.fixture(scope="module")
def built(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("built") / "ds"
    build(photos, folder, **OPTIONS)
    return folder


def test_nothing_vanishes_and_bytes_pass_through(photos, built):
    records, manifest = by_name(built), json.loads((built / "manifest.json").read_text())
    rejects = [json.loads(line)["name"] for line in (built / "rejects.jsonl").read_text().splitlines()]
    assert sorted([*records, *rejects]) == sorted(
        str(path.relative_to(photos)) for path in photos.glob("*/*")
    )
    assert (rejects, manifest["skipped"], manifest["repairs"]) == (
        ["c1/bad.jpg"],
        {"other files": 1},
        {"BMPs re-encoded": 1},
    )
    for name, record in records.items():
        assert (record["image/encoded"] == [(photos / name).read_bytes()]) == (name != "c0/bmp.jpg")
        assert (record["image/class/label"], record["image/class/text"]) == (
            [int(name[1])],
            [name[:2].encode()],
        )
    assert not (built / ".evenshard").exists()


def test_shards_are_balanced_and_indexed(built):
    for split in ("train", "validation"):
        paths = sorted(built.glob(f"{split}-*"))
        counts = [Counter(r["image/class/label"][0] for r in examples(built, path.name)) for path in paths]
        table = np.array([[each[label] for label in range(5)] for each in counts])
        assert len(paths) == 4 and np.ptp(table, axis=0).max() <= 1 and np.ptp(table.sum(axis=1)) <= 1
        for path in paths:
            lines = (built / "index" / f"{path.stem}.idx").read_text().splitlines()
            data, places = path.read_bytes(), [tuple(map(int, line.split(" "))) for line in lines]
            assert [data[at + 12 : at + size - 4] for at, size in places] == payloads(path)


def test_copies_stay_in_one_split_and_are_counted(built):
    train, validation = (
        {r["image/encoded"][0] for r in examples(built, f"{s}-*")} for s in ("train", "validation")
    )
    statistics = json.loads((built / "statistics.json").read_text())
    assert not train & validation and abs(statistics["validation"]["records"] - 159 * 0.2) <= 1
    copies = [each["duplicates"] for each in statistics.values()]
    assert [sum(c[key] for c in copies) for key in ("records", "across_splits", "labels_disagree")] == [
        8,
        0,
        16,
    ]
    assert [record["classes"] for record in copies[0]["examples"][0]] == [["c0"], ["c3"]]


def assert_statistics_equal_numpys(folder, split, channels=3, dtype="uint8"):
    images = [
        decoded_by_tensorflow(r["image/encoded"][0], channels, dtype) for r in examples(folder, f"{split}-*")
    ]
    counts = np.array([[image.shape[0] * image.shape[1]] for image in images])
    means = np.array([image.mean(axis=(0, 1)) for image in images])
    squares = np.array([(image.astype(float) ** 2).mean(axis=(0, 1)) for image in images])
    found = json.loads((folder / "statistics.json").read_text())[split]["pixels"]
    for stated, weights in ((found, counts), (found["per_image"], np.ones_like(counts))):
        mean, square = ((each * weights).sum(axis=0) / weights.sum() for each in (means, squares))
        assert stated["mean"] == pytest.approx(mean, abs=1e-6)
        assert stated["std"] == pytest.approx(np.sqrt(square - mean**2), abs=1e-6)


def test_statistics_equal_numpys(built):
    assert_statistics_equal_numpys(built, "train")
    assert_statistics_equal_numpys(built, "validation")


@pytest.mark.parametrize(
    "way", ["one worker", "repeated bundles", "tar backwards", "zip", "quick", "transform"]
)
def test_the_same_bytes_come_of_every_way(photos, built, tmp_path, way):
    source, extra = photos, {}
    if way == "tar backwards":
        with tarfile.open(source := tmp_path / "all.tar", "w") as tar:
            for path in sorted(photos.rglob("*"), reverse=True):
                tar.add(path, path.relative_to(photos.parent), recursive=False)
    elif way == "zip":
        source = shutil.make_archive(tmp_path / "all", "zip", photos)
    elif way == "quick":
        extra = {"images": {"quick": True}}
    else:
        extra = {
            "beam_args": [
                "--direct_num_workers=1" if way == "one worker" else "--direct_runner_bundle_repeat=2"
            ]
        }
    if way == "transform":
        with beam.Pipeline(LocalRunner()) as pipeline:
            pipeline | WriteDataset(evenshard.Images(photos), tmp_path / "ds", **OPTIONS)
    else:
        assert ("pixels" in build(source, tmp_path / "ds", **OPTIONS, **extra).statistics["train"]) == (
            way != "quick"
        )
    assert shard_bytes(tmp_path / "ds") == shard_bytes(built)


def test_planning_in_parts_keeps_the_promises(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("evenshard.plan.partitions.PART_RECORDS", 50)
    with beam.Pipeline("FnApiRunner") as pipeline:  # in this process, where the limit is changed
        pipeline | WriteDataset(evenshard.Images(photos), tmp_path / "ds", **OPTIONS)
    test_nothing_vanishes_and_bytes_pass_through(photos, tmp_path / "ds")
    test_shards_are_balanced_and_indexed(tmp_path / "ds")
    test_copies_stay_in_one_split_and_are_counted(tmp_path / "ds")


def test_another_seed_gives_other_splits(photos, built, tmp_path):
    build(photos, tmp_path, **OPTIONS, seed=1)
    assert len(by_name(tmp_path, "validation-*").keys() & by_name(built, "validation-*").keys()) < 16


def test_no_shuffle_follows_the_list_across_shards(photos, tmp_path):
    names = [f"c3/{n}.jpg" for n in (90, 85, 99, 81)] + ["c0/2.jpg", "c0/1.jpg", "c0/bmp.jpg"]
    build(
        photos,
        tmp_path / "ds",
        {"list": tree(tmp_path, {"list": "\n".join(names)}) / "list"},
        shuffle=False,
        shards=3,
    )
    assert list(by_name(tmp_path / "ds")) == names


def test_groups_that_share_an_image_stay_together(tmp_path):
    # Patients 2n and 2n + 1 share a picture.
    files = {
        f"p{p}_{i}.jpg": jpeg(1000 + p // 2 if i == 0 else 10 * p + i) for p in range(20) for i in range(3)
    }
    build(tree(tmp_path / "in", files), tmp_path / "ds", split="train=7,test=3", group_by="{group}_*.jpg")
    train, test = (
        {int(name[1:-6]) // 2 for name in by_name(tmp_path / "ds", f"{s}-*")} for s in ("train", "test")
    )
    assert (len(train), len(test), train & test) == (7, 3, set())


def test_ready_made_splits_labels_and_columns(tmp_path):
    files = {
        "train/a.jpg": jpeg(1),
        "train/b.jpg": jpeg(2),
        "test/c.jpg": jpeg(1),
        "labels.csv": "id,label,age\na,3 5,1.5\nb,5,",
    }
    result = build(
        tree(tmp_path / "in", files), tmp_path / "ds", {"labels": tmp_path / "in/labels.csv"}, shards=5
    )
    found = {name: (r["image/class/label"], r["age"]) for name, r in by_name(tmp_path / "ds").items()}
    assert found == {"train/a.jpg": ([3, 5], [1.5]), "train/b.jpg": ([5], []), "test/c.jpg": ([], [])}
    assert "2 identical across splits" in result.summary and len(result.manifest.splits["train"].shards) == 2
    assert result.statistics["train"]["columns"]["age"]["mean"] == 1.5


def test_too_many_rejects_publish_nothing_and_a_second_try_reads_nothing_again(photos, built, tmp_path):
    with pytest.raises(evenshard.DataError, match=r"1 of 160 inputs.*\n.*c1/bad.jpg: an empty file"):
        build(photos, tmp_path, **OPTIONS | {"max_rejects": 0})
    assert sorted(os.listdir(tmp_path)) == [".evenshard", "rejects.jsonl"]
    saved = {path: path.stat().st_mtime_ns for path in tmp_path.glob(".evenshard/batches/*.refs")}
    with pytest.raises(evenshard.DataError):
        build(photos, tmp_path, max_rejects="0.1%")
    assert len(saved) > 1 and saved == {
        path: path.stat().st_mtime_ns for path in tmp_path.glob(".evenshard/batches/*.refs")
    }
    build(photos, tmp_path, **OPTIONS)
    assert shard_bytes(tmp_path) == shard_bytes(built)


def test_overwrite_is_asked_for_and_deletes_only_what_evenshard_wrote(photos, built, tmp_path):
    folder = tree(shutil.copytree(built, tmp_path / "ds"), {"notes.txt": "mine", "index/mine.txt": "mine"})
    with pytest.raises(evenshard.DataError, match="--overwrite"):
        build(photos / "c0", folder)
    build(photos / "c0", folder, overwrite=True)
    assert list(shard_bytes(folder)) == ["train-00000-of-00001.tfrecord"] and (folder / "notes.txt").exists()
    assert sorted(os.listdir(folder / "index")) == ["mine.txt", "train-00000-of-00001.idx"]


def test_another_tools_shards_are_never_replaced(photos, tmp_path):
    tree(tmp_path, {"train-00000-of-00001.tfrecord": "theirs"})
    with pytest.raises(evenshard.DataError, match="did not write"):
        build(photos, tmp_path, overwrite=True)
    assert os.listdir(tmp_path) == ["train-00000-of-00001.tfrecord"]


def test_a_dry_run_tells_and_writes_nothing(photos, built, tmp_path):
    summary = build(photos, tmp_path / "ds", **OPTIONS, dry_run=True).summary
    size = sum(map(len, shard_bytes(built).values()))
    for part in (
        f"159 records, {size / 1e6:.1f} MB",
        "train: 127 records in 4 shards",
        "5 classes",
        "bad.jpg",
    ):
        assert part in summary
    assert not (tmp_path / "ds").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--shard", "4"], 2, "did you mean --shards"),
        (["--split", "train=0.5,test=0.2"], 2, "add up to 0.7"),
        (["--shards", "0"], 2, "--shards"),
        (["--input", "nothing-here"], 1, "no such file or folder"),
        (["--split", "train=998,a=1,b=1", "--max-rejects", "1"], 1, "empty"),
    ],
)
def test_a_wrong_call_or_bad_data_ends_in_one_clear_message(photos, tmp_path, arguments, status, message):
    done = command("images", "--input", photos, "--output", tmp_path / "ds", *arguments)
    assert done.returncode == status and message in done.stderr and "Traceback" not in done.stderr
    assert done.stdout == "" and not (tmp_path / "ds/manifest.json").exists()


def test_a_build_opens_no_socket_and_loads_no_tensorflow(photos, tmp_path):
    # Every Python process of the build runs this file first.
    hook = f"""import sys
def note(event, arguments):
    if event == "socket.connect" or event == "socket.bind" and arguments[1] != ("::1", 0):  # urllib3 tries IPv6
        print(event, file=open({str(tmp_path / "seen")!r}, "a"))
    if event == "import" and arguments[0] in ("tensorflow", "evenshard.steps.publish"):
        print(arguments[0], file=open({str(tmp_path / "seen")!r}, "a"))
sys.addaudithook(note)"""
    tree(tmp_path, {"sitecustomize.py": hook})
    flags = ["--max-rejects=1", "--runner=DirectRunner", "--direct_running_mode=multi_processing"]
    done = command(
        "images",
        "--input",
        photos,
        "--output",
        tmp_path / "ds",
        *flags,
        env=os.environ
        | {"PYTHONPATH": str(tmp_path), "TMPDIR": tempfile.mkdtemp(prefix="scratch", dir=tmp_path)},
    )
    assert not list(tmp_path.glob("scratch*/*"))
    assert done.returncode == 0 and len(done.stderr.splitlines()) < 14
    assert set((tmp_path / "seen").read_text().split()) == {"evenshard.steps.publish"}


def test_a_terminal_gets_a_bar(photos, tmp_path):
    import pty
    import sys

    ours, theirs = pty.openpty()
    arguments = ["images", "--input", photos, "--output", tmp_path, "--max-rejects=1"]
    subprocess.run([sys.executable, "-m", "evenshard", *arguments], stderr=theirs, check=True)
    assert b"\rreading [########################] 100%" in os.read(ours, 1 << 16)


def test_the_main_job_on_real_photos(shared, tmp_path):
    source = shared / "sign_digits/Dataset"
    done = command("images", "--input", source, "--output", tmp_path, "--split", "train=0.9,validation=0.1")
    assert done.returncode == 0, done.stderr
    records = by_name(tmp_path)
    changed = [
        name for name, record in records.items() if record["image/encoded"] != [(source / name).read_bytes()]
    ]
    assert len(records) == 2062 and len(by_name(tmp_path, "validation-*")) == 206
    assert [Image.open(source / name).getexif()[0x112] > 1 for name in changed] == [True] * 3
    assert_statistics_equal_numpys(tmp_path, "train")
    assert_statistics_equal_numpys(tmp_path, "validation")


def test_tensorflow_and_opencv_read_every_real_format_alike_and_upright(shared, tmp_path):
    folders = [shared / "formats" / name for name in ("pngsuite", "exif", "jpeg", "mozjpeg")]
    assert evenshard.build(evenshard.Images(folders, bit_depth=8), tmp_path).manifest.rejected == 0
    records = by_name(tmp_path)
    assert len(records) == 198
    for name, record in records.items():
        (data,), source = record["image/encoded"], (shared / "formats" / name).read_bytes()
        image = decoded_by_tensorflow(data, 3)
        assert image.shape[:2] == (*record["image/height"], *record["image/width"])
        assert np.array_equal(
            image, cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
        ), name
        if data != source and name not in ("mozjpeg/testorig12.jpg", "mozjpeg/monkey16.ppm"):  # past Pillow
            shown = ImageOps.exif_transpose(Image.open(io.BytesIO(source))).convert("RGB")
            assert np.abs(image.astype(int) - shown).mean() < 3, name
    assert_statistics_equal_numpys(tmp_path, "train")


@pytest.mark.parametrize(
    "options", [{}, {"encoding": "png"}, {"encoding": "raw"}, {"encoding": "raw", "dtype": "float32"}]
)
def test_aerial_photos_come_back_as_tifffile_reads_them(shared, tmp_path, options):
    build(shared / "naip/images", tmp_path, options)
    records = by_name(tmp_path)
    assert len(records) == 102
    for name, record in records.items():
        (data,), expected = record["image/encoded"], tifffile.imread(shared / "naip/images" / name)
        raw = record["image/format"] == [b"raw"]
        image = (
            np.frombuffer(data, options.get("dtype", "uint8")).reshape(expected.shape)
            if raw
            else decoded_by_tensorflow(data)
        )
        assert np.array_equal(image, expected)


def test_a_fourth_channel_does_not_blow_up(tmp_path):
    files = {}
    for n in range(6):
        noise = np.random.default_rng(n).integers(0, 256, (280, 300, 3), np.uint8)
        files |= {f"{n}.jpg": encoded(noise), f"{n}_nir.png": encoded(pixels(n, 280, 300, 1), "PNG")}
    result = build(tree(tmp_path / "in", files), tmp_path / "ds", {"channels": ["{id}.jpg", "{id}_nir.png"]})
    assert sum(map(len, shard_bytes(tmp_path / "ds").values())) <= 1.02 * sum(map(len, files.values()))
    record = by_name(tmp_path / "ds")["3.jpg"]
    assert record["image/encoded"] + record["image/additional_channels/encoded"] == [
        files["3.jpg"],
        files["3_nir.png"],
    ]
    assert len(result.statistics["train"]["pixels"]["mean"]) == 4 and "1.00× the input" in result.summary
