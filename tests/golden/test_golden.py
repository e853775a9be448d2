"""The shards' bytes and the splits of one small input of each kind.

A value changes only on purpose, with a line in the changelog. Then run this file to write `expected.json` anew.
"""

import hashlib
import json
import tempfile
from pathlib import Path

import pytest

import evenshard
from evenshard import Arrays, Images, Records, Table

INPUTS, EXPECTED = Path(__file__).with_name("inputs"), Path(__file__).with_name("expected.json")
SPLIT = {"split": {"train": 0.75, "test": 0.25}, "shards": 2}
BUILDS = {
    "folders": (Images(INPUTS / "photos"), SPLIT),
    "groups": (Images(INPUTS / "photos", quick=True), SPLIT | {"group_by": "{group}_*.jpg", "seed": 3}),
    "archive": (Images(INPUTS / "photos.tar.gz"), {"shuffle": False}),
    "labels": (Images(INPUTS / "photos", labels=INPUTS / "labels.csv", label="kind"), SPLIT),
    "boxes": (Images(INPUTS / "photos", boxes=INPUTS / "boxes.json"), SPLIT),
    "channels": (Images(INPUTS / "cells", channels=["{id}.jpg", "{id}_nir.png"]), SPLIT),
    "csv": (Table(INPUTS / "table.csv", label="y"), SPLIT),
    "csv-groups": (Table(INPUTS / "table.csv", label="y"), SPLIT | {"group_by": "patient"}),
    "headless": (Table(INPUTS / "headless.txt", label=-1), SPLIT),
    "parquet": (Table(INPUTS / "table.parquet", label="y", name_column="id"), SPLIT),
    "arrays": (Arrays(INPUTS / "arrays.npz", label="y"), SPLIT),
    "records": (Records(INPUTS / "old.tfrecord"), SPLIT),
}


def built(name, folder):
    source, options = BUILDS[name]
    manifest = evenshard.build(source, folder, quiet=True, **options).manifest
    return {
        "splits": {
            split: " ".join(sorted(evenshard.open(folder, split).names())) for split in manifest.splits
        },
        "shards": {
            path.name: hashlib.sha256(path.read_bytes()).hexdigest()[:16]
            for path in sorted(Path(folder).glob("*.tfrecord"))
        },
    }


@pytest.mark.parametrize("name", BUILDS)
def test_the_same_input_gives_the_same_splits_and_bytes(name, tmp_path):
    assert built(name, tmp_path) == json.loads(EXPECTED.read_text())[name]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        results = {name: built(name, Path(scratch, name)) for name in BUILDS}
    EXPECTED.write_text(json.dumps(results, indent=1) + "\n")
