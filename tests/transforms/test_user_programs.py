"""The guide to the user's own code, and its whole programs, do what they say."""

import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from pictures import encoded, jpeg, tree

import evenshard

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run_example(name, source):
        monkeypatch.setattr(sys, "argv", [name, str(source), str(tmp_path / "ds")])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        splits = json.loads((tmp_path / "ds/manifest.json").read_text())["splits"]
        return {split: list(evenshard.open(tmp_path / "ds", split)) for split in splits}

    return run_example


@pytest.fixture
def aerial(shared, tmp_path):
    """Among them are some whose infrared is tagged as alpha."""
    (tmp_path / "aerial").mkdir()
    for path in sorted((shared / "naip/images").glob("*.tif"))[8:13]:
        shutil.copy(path, tmp_path / "aerial")
    return tmp_path / "aerial"


def test_ndvi_becomes_a_fifth_channel(run, aerial):
    records = run("add_ndvi.py", aerial)["train"]
    assert len(records) == 5
    for record in records:
        bands = tifffile.imread(aerial / record["name"]).astype(np.float32)
        assert np.array_equal(record["image"][..., :4], bands)
        red, infrared = bands[..., 0], bands[..., 3]
        assert np.allclose(record["image"][..., 4] * (infrared + red), infrared - red, atol=1e-3)


def test_tiles_hold_their_scenes_pixels_and_stay_in_its_split(run, aerial):
    splits = run("cut_tiles.py", aerial)
    scenes = {split: {record["name"].split("#")[0] for record in own} for split, own in splits.items()}
    assert [len(splits[s]) for s in ("train", "validation")] == [16, 4]
    assert not scenes["train"] & scenes["validation"]
    for tile in splits["validation"]:
        scene = tifffile.imread(aerial / tile["name"].split("#")[0])
        assert np.array_equal(tile["image"], scene[tile["top"] :, tile["left"] :][:128, :128])


def test_blurred_photos_are_dropped_and_the_others_get_edges(run, tmp_path):
    random = np.random.default_rng(0)
    files = {f"sharp{n}.jpg": encoded(random.integers(0, 256, (24, 32, 3), np.uint8)) for n in range(10)}
    blurred = encoded(np.full((24, 32, 3), 90, np.uint8))
    splits = run("filter_and_add_edges.py", tree(tmp_path / "photos", files | {"blurred.jpg": blurred}))
    assert {record["name"] for own in splits.values() for record in own} == set(files)
    image = splits["validation"][0]["image"]
    assert np.array_equal(image[..., 3], cv2.Canny(image[..., :3].copy(), 100, 200))


def test_lines_of_beams_text_source_are_split_by_author(run, tmp_path):
    reviews = [
        {"id": n, "author": f"a{n // 4}", "text": f"review {n}", "stars": n % 5 + 1} for n in range(40)
    ]
    tree(tmp_path, {"reviews.jsonl": "\n".join(map(json.dumps, reviews))})
    splits = run("from_beam_source.py", tmp_path / "reviews.jsonl")
    train, test = ({int(record["name"]) // 4 for record in splits[s]} for s in ("train", "test"))
    assert (len(train), len(test)) == (8, 2) and not train & test


def test_the_guides_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tree(tmp_path, {f"photos/c{n % 2}/{n}.jpg": jpeg(n) for n in range(10)}))
    code = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/your-code.md").read_text())
    exec("\n".join(code), {"__name__": "__main__"})
    counts = {name: len(evenshard.open(name, "train")) for name in ("squares", "loaded", "wide", "halves")}
    assert counts == {"squares": 900, "loaded": 10, "wide": 9, "halves": 16}
    assert evenshard.open("edges")[0]["image"].shape == (24, 32, 4)
    assert abs(np.mean([record["image"] for record in evenshard.open("centred")])) < 1e-3
