"""A mask goes through the user's own code, and comes out as the plain build would store it."""

import json

import apache_beam as beam
import numpy as np
import pytest
from pictures import encoded, jpeg, pixels, shard_bytes, tree
from PIL import Image

import evenshard
from evenshard import Images
from evenshard.transforms import LocalRunner, ReadDataset, ReadImages, WriteDataset

SPLIT = {"split": {"train": 0.75, "validation": 0.25}}
COLOURS = np.uint8([(0, 0, 255), (0, 255, 0), (9, 9, 9)])


def build(source, output, **options):
    return evenshard.build(source, output, quiet=True, **options)


def drawn(seed, values):
    return np.random.default_rng(seed).choice(np.uint8(values), (6, 8)).repeat(4, 0).repeat(4, 1)


def masks_of(folder, split="train"):
    return {record["name"]: record["mask"] for record in evenshard.open(folder, split)}


@pytest.mark.parametrize("kind", ["ignore", "binary", "colours"])
def test_an_identity_map_gives_the_plain_builds_shards(tmp_path, kind):
    files = {"colours.txt": "sky 0 0 255\nfield 0 255 0\nignore 9 9 9\nsea 1 1 1", "new/x.jpg": jpeg(99)}
    for n in range(8):
        values = {"ignore": (0, 255) if n else (0, 4, 255), "binary": (0, 255), "colours": (0, 1, 2)}[kind]
        mask = COLOURS[drawn(n, values)] if kind == "colours" else drawn(n, values)
        files |= {f"in/{n}.jpg": jpeg(n), f"masks/{n}.png": encoded(mask, "PNG")}
    tree(tmp_path, files)
    inputs, options = [tmp_path / "in", f"test={tmp_path}/new"], {"masks": tmp_path / "masks"}
    options |= {"mask_colors": tmp_path / "colours.txt", "resize": 12} if kind == "colours" else {}
    plain = build(Images(inputs, **options), tmp_path / "plain", **SPLIT)
    mapped = build(Images(inputs, **options), tmp_path / "map", map=lambda record: record, **SPLIT)
    assert shard_bytes(tmp_path / "map") == shard_bytes(tmp_path / "plain")
    assert (mapped.manifest.features, mapped.manifest.classes) == (
        plain.manifest.features,
        plain.manifest.classes,
    )
    assert mapped.statistics["train"]["masks"] == plain.statistics["train"]["masks"]
    if kind == "colours":
        with beam.Pipeline(LocalRunner()) as pipeline:
            pipeline | ReadImages(inputs, **options) | WriteDataset(tmp_path / "beam", **SPLIT)
            pipeline | "again" >> ReadDataset(tmp_path / "plain") | "copy" >> WriteDataset(tmp_path / "copy")
        assert shard_bytes(tmp_path / "beam") == shard_bytes(tmp_path / "plain")
        np.testing.assert_equal(masks_of(tmp_path / "copy"), masks_of(tmp_path / "plain"))
        assert tuple(evenshard.open(tmp_path / "copy", "train").classes) == ("sky", "field", "sea")


def test_tiles_keep_their_masks_and_may_add_a_class(tmp_path):
    def tiles(record):
        image, mask = np.asarray(record["image"]), np.asarray(record["mask"])
        mask[0, 0] = 7
        for top in 0, 12:
            yield {"image": image[top : top + 12], "mask": mask[top : top + 12]}
        yield record | {"name": "forgot", "image": image[:12]}

    files = {"images/a.jpg": jpeg(1), "masks/a.png": encoded(COLOURS[drawn(1, (0, 1))], "PNG")}
    colours = tree(tmp_path, {"colours.txt": "sky 0 0 255\nfield 0 255 0"}) / "colours.txt"
    result = build(
        Images(tree(tmp_path / "in", files), mask_colors=colours), tmp_path / "ds", map=tiles, max_rejects=1
    )
    expected, masks = drawn(1, (0, 1)), masks_of(tmp_path / "ds")
    expected[0, 0] = 7
    assert np.array_equal(np.vstack([masks[name] for name in sorted(masks)]), expected)
    assert (result.manifest.classes, result.manifest.class_numbers) == (("sky", "field", "7"), (0, 1, 7))
    assert "its mask: it is 32×24, and its image 32×12" in (tmp_path / "ds/rejects.jsonl").read_text(
        encoding="utf-8"
    )


def test_every_form_of_a_mask_is_checked_and_resized_with_its_image(tmp_path):
    mask = drawn(1, (0, 3, 255))
    palette = Image.fromarray(mask)
    palette.putpalette(bytes(range(255, -1, -1)) * 3)
    forms = {
        "array": mask.astype(np.int64),
        "palette": palette,
        "bytes": encoded(palette, "PNG"),
        "path": tree(tmp_path, {"m.png": encoded(mask, "PNG")}) / "m.png",
        "soft": mask / 7,
        "none": None,
    }
    records = [
        {"name": name, "image": pixels(n), "mask": form} for n, (name, form) in enumerate(forms.items())
    ]
    build(records, tmp_path / "ds", resize=12, max_rejects=2)
    np.testing.assert_equal(masks_of(tmp_path / "ds"), dict.fromkeys(list(forms)[:4], mask[::2, ::2]))
    rejects = map(json.loads, (tmp_path / "ds/rejects.jsonl").read_text().splitlines())
    reasons = {reject["name"]: reject["reason"] for reject in rejects}
    assert "holds the value" in reasons["soft"] and reasons["none"] == "no mask, in a split that has masks"


def test_a_mask_with_no_image_is_a_value_like_any_other(tmp_path):
    build([{"mask": np.full((2, 3), n / 2, np.float32)} for n in range(2)], tmp_path / "ds")
    assert evenshard.open(tmp_path / "ds")["1"]["mask"].tolist() == [[0.5] * 3] * 2
