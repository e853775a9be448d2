"""Aerial photos of four bands, with masks drawn from their own values, from the build to a trained model."""

import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from pictures import by_name, decoded_by_tensorflow
from PIL import Image

import evenshard

VALUES = {0, 3, 9, 255}  # with gaps, so that a blend of two is none of them


@pytest.fixture(scope="module")
def naip(shared, tmp_path_factory):
    """The dataset, and each image's mask: green plants, shade and the rest, with a stripe to ignore."""
    folder, truth = tmp_path_factory.mktemp("naip"), {}
    (folder / "masks").mkdir()
    for path in sorted((shared / "naip/images").glob("*.tif")):
        red, _, _, infrared = np.moveaxis(cv2.blur(tifffile.imread(path), (5, 5)).astype(float), 2, 0)
        mask = np.select([infrared > 1.3 * red, red < 90], [3, 9]).astype(np.uint8)
        mask[20:24] = 255
        image, truth[path.name] = Image.fromarray(mask), mask
        image.putpalette(bytes(range(256)) * 3)
        image.save(folder / "masks" / f"{path.stem}.png")
    source = evenshard.Images(shared / "naip/images", masks=folder / "masks")
    evenshard.build(source, folder / "ds", split={"train": 4, "validation": 1}, quiet=True)
    return folder / "ds", truth


def test_every_mask_comes_back_equal_in_the_readers_and_in_tensorflow(naip):
    dataset, truth = naip
    records = [record for split in ("train", "validation") for record in evenshard.open(dataset, split)]
    assert len(records) == len(truth) == 102
    assert all(np.array_equal(record["mask"], truth[record["name"]]) for record in records)
    for name, record in by_name(dataset).items():
        assert np.array_equal(
            decoded_by_tensorflow(*record["image/segmentation/class/encoded"])[..., 0], truth[name]
        )


def test_no_resize_or_crop_gives_a_value_that_was_not_there(naip, shared, tmp_path):
    dataset, _ = naip
    source = evenshard.Images(shared / "naip/images", masks=dataset.with_name("masks"), resize="101x77")
    evenshard.build(source, tmp_path, quiet=True)
    resized = np.stack([record["mask"] for record in evenshard.open(tmp_path)])
    assert resized.shape == (102, 77, 101) and set(np.unique(resized)) == VALUES
    batches = evenshard.open(dataset, "train").batches(32, resize=90, crop="random", flip=True)
    assert set(np.unique(np.concatenate([batch["mask"] for batch in batches]))) == VALUES


def test_the_example_learns_to_segment(naip):
    # In a process of its own, since PyTorch's optimizers crash where TensorFlow was loaded first.
    command = [sys.executable, Path(__file__).parents[2] / "examples/train_segmentation.py", naip[0], "5"]
    output = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, text=True)
    # One class for every pixel would score under a third.
    assert "channels: 4" in output and float(re.search(r"mean IoU: (\S+)", output)[1]) > 0.55
