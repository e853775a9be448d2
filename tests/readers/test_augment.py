"""Crops, flips and normalizing, with the boxes and masks that move along."""

import pickle
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from images_by_hand import encoded, write_images
from numpy.testing import assert_allclose, assert_array_equal

import evenshard
from evenshard import DataError, UsageError
from evenshard.format.record_schema import Bands, Pixels
from evenshard.imaging import cropping, crops, decoding
from evenshard.readers.randomness import Randomness

PROGRAMS = Path(__file__).resolve().parents[1] / "programs"
RGB = Pixels(3, "uint8", (Bands(3, "uint8"),))
AUGMENTED = {"resize": (40, 48), "crop": "random", "flip": True}
MOMENTS = {"mean": [10, 20, 30], "std": [2, 4, 0]}


def scene(number):
    """A red and a green rectangle, which are also its boxes and its mask."""
    random = np.random.default_rng(number)
    height, width = 80 + number, 120
    image, mask, boxes = np.zeros((height, width, 3), np.uint8), np.zeros((height, width), np.uint8), []
    image[:, :, 2] = random.integers(0, 256, (height, width))
    for channel in (0, 1):
        left, top = random.integers(0, 25) + 60 * channel, random.integers(0, 50)
        image[top : top + 30, left : left + 35, channel] = 255
        mask[top : top + 30, left : left + 35] = (1, 7)[channel]
        boxes.append(np.array([left, top, left + 35, top + 30]) / (width, height, width, height))
    record = {"name": str(number), "image": encoded(image), "size": (height, width)}
    return record | {"mask": encoded(mask), "boxes": boxes, "box_labels": [1, 2]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    unlabelled = [{key: scene(0)[key] for key in ("name", "image", "size")}]
    statistics = {"train": {"pixels": {"per_image": MOMENTS}}}
    splits = {"train": list(map(scene, range(40))), "test": unlabelled}
    return write_images(tmp_path_factory.mktemp("scenes"), splits, statistics=statistics)


@pytest.fixture
def data(folder):
    return evenshard.open(folder)


def by_name(batches, key="image"):
    return {name: value for batch in batches for name, value in zip(batch["name"], batch[key], strict=True)}


def assert_alike(these, those):
    assert these.keys() == those.keys()
    for name, value in these.items():
        assert_array_equal(value, those[name], strict=True)


def test_boxes_and_masks_move_with_the_picture_and_boxes_cut_away_go(data):
    (batch,) = data.batches(40, **AUGMENTED)
    assert set(batch["box_count"]) == {0, 1, 2} and set(np.unique(batch["mask"])) == {0, 1, 7}
    assert (batch["mask"].shape, batch["mask"].dtype) == ((40, 40, 48), np.uint8)
    ys, xs = (np.indices((40, 48)) + 0.5) / np.array([40, 48])[:, None, None]
    for row, image in enumerate(batch["image"]):
        boxes = dict(zip(batch["box_labels"][row], batch["boxes"][row], strict=True))
        for channel, index in enumerate((1, 7)):
            left, top, right, bottom = boxes.get(channel + 1, (0, 0, 0, 0))
            inside = (left <= xs) & (xs < right) & (top <= ys) & (ys < bottom)
            outline = cv2.morphologyEx(inside.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3)))
            sure = outline == 0
            assert_array_equal((image[:, :, channel] > 127)[sure], inside[sure])
            assert_array_equal((batch["mask"][row] == index)[sure], inside[sure])
    assert_array_equal(next(iter(data.batches(40, x="box_labels", **AUGMENTED))), batch["box_labels"])
    assert_array_equal(next(iter(data.batches(40, x="mask", **AUGMENTED))), batch["mask"])


def test_a_mask_comes_as_stored_and_an_unlabelled_split_has_none(folder, data):
    assert_array_equal(
        data["3"]["mask"], cv2.imdecode(np.frombuffer(scene(3)["mask"], np.uint8), -1), strict=True
    )
    assert data.record("3", decode=False)["mask"] == scene(3)["mask"]
    assert not [key for key in evenshard.open(folder, "test")[0] if "mask" in key or "/" in key]


def test_pixels_depend_on_seed_epoch_and_record_alone(data):
    options = AUGMENTED | {"seed": 3, "epoch": 2, "normalize": True, "channels_first": True}
    expected = by_name(data.batches(40, **options))
    ranks = [data.batches(3, shuffle=True, rank=rank, world=2, **options) for rank in range(2)]
    assert_alike(by_name(ranks[0]) | by_name(ranks[1]), expected)
    assert_alike(by_name(data.batches(7, transform=dict, **options)), expected)
    assert_array_equal(data.record("5", **options)["image"], expected["5"])
    assert_array_equal(data.select(names=["5"]).record(0, **options)["image"], expected["5"])
    for other in ({"seed": 4}, {"epoch": 3}):
        changed = by_name(data.batches(40, **options | other))
        assert not any(np.array_equal(changed[name], expected[name]) for name in expected)


def test_a_transform_gets_a_generator_for_its_record_and_epoch(data):
    def noise(record, rng):
        return {"name": record["name"], "noise": rng.random()}

    reader = data.batches(8, transform=noise, decode=False)
    first, second = by_name(reader, "noise"), by_name(reader, "noise")
    assert len({*first.values(), *second.values()}) == 80
    assert by_name(data.batches(3, transform=noise, decode=False, shuffle=True, epoch=1), "noise") == second


def test_half_of_the_images_are_flipped_and_a_center_crop_keeps_the_aspect(data):
    plain, mixed = (by_name(data.batches(40, resize=32, flip=flip)) for flip in (False, True))
    flipped = [name for name in plain if not np.array_equal(plain[name], mixed[name])]
    assert 10 < len(flipped) < 30 and all(
        np.array_equal(plain[name][:, ::-1], mixed[name]) for name in flipped
    )
    assert_array_equal(
        data.record("0", crop="center", resize=(80, 40))["image"], data["0"]["image"][:, 40:80]
    )


@pytest.mark.parametrize("side", [8, 100])
@pytest.mark.parametrize("first", [False, True])
def test_normalize_uses_the_mean_and_deviation_of_train(folder, side, first):
    data = evenshard.open(folder, "test")
    (plain,), (image,) = (
        next(iter(data.batches(1, resize=side, x="image", **options)))
        for options in ({}, {"normalize": True, "channels_first": first})
    )
    assert image.dtype == np.float32
    assert_allclose(
        image.transpose(1, 2, 0) if first else image, (plain - np.array([10, 20, 30])) / [2, 4, 1]
    )


@pytest.mark.parametrize(
    ("channels", "dtype"),
    [
        (1, "uint8"),
        (2, "uint16"),
        (4, "uint8"),
        (7, "int32"),
        (13, "float32"),
        (130, "uint16"),
        (3, "float16"),
    ],
)
def test_any_channels_and_depth_are_augmented_alike(tmp_path, channels, dtype):
    ramp = np.add.outer(np.arange(100), np.arange(120))[:, :, None]
    readers = []
    for bands, image in (
        (Bands(1, "float64", True), ramp),
        (Bands(channels, dtype, True), ramp + np.arange(channels)),
    ):
        records = [
            {"name": str(n), "image": image.astype(bands.dtype).tobytes(), "size": (100, 120)}
            for n in range(12)
        ]
        readers.append(evenshard.open(write_images(tmp_path / bands.dtype, {"train": records}, bands=bands)))
    for side in (10, 60, 110):
        options = AUGMENTED | {"resize": side, "x": "image", "channels_first": True}
        (expected,) = readers[0].batches(12, **options)
        (images,) = readers[1].batches(12, normalize=(np.arange(channels), 2), **options)
        assert_allclose(images, (expected / 2).repeat(channels, 1), atol=0.6)


@pytest.mark.parametrize("options", [{"resize": (10, 30)}, {"resize": 17, "crop": "random"}])
def test_no_data_is_not_blended(tmp_path, options):
    depth = (np.indices((40, 100)).sum(0) % 2 * 5000).astype(np.uint16)
    records = [{"name": "a", "image": encoded(depth), "size": depth.shape}]
    data = evenshard.open(write_images(tmp_path, {"train": records}, bands=Bands(1, "uint16"), nodata=0))
    assert set(np.unique(data.record(0, **options)["image"])) <= {0, 5000}


def test_a_batch_that_is_kept_is_never_overwritten(data):
    reader = data.batches(2, x="image", normalize=True, **AUGMENTED | {"resize": 256})
    kept = [(batch[1, 5:], batch[1, 5:].copy()) for step, batch in enumerate(reader) if step % 3 == 0]
    for view, copy in kept:
        assert_array_equal(view, copy)


def test_collate_fn_gets_the_records_whatever_their_sizes(data):
    batch = next(iter(data.batches(3, collate_fn=list, x="image", y="boxes", channels_first=True)))
    assert [(image.shape, boxes.shape) for image, boxes in batch] == [
        ((3, 80 + n, 120), (2, 4)) for n in range(3)
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"crop": "random"}, "resize=224"),
        ({"crop": True, "resize": 8}, "'random' or 'center'"),
        ({"crop": "random", "resize": 8, "crop_scale": (1, 0.5)}, "crop_scale="),
        ({"flip": True, "decode": False}, "flip= needs images"),
        ({"normalize": ([1, 2], [1, 2]), "resize": 8}, "3 channels"),
        ({"normalize": (0.5, 0.25), "resize": 8}, r"normalize=\(\[127.5, 127.5, 127.5\], \[63.75"),
        ({"balance": True, "resize": 8}, "needs a class label"),
    ],
)
def test_a_wrong_call_is_refused_when_the_reader_is_made(data, options, words):
    with pytest.raises(UsageError, match=words):
        data.batches(4, **options)


def test_a_quick_dataset_names_the_way_to_normalize_and_a_jpeg_cut_short_is_named(tmp_path):
    records = [{"name": "cut.jpg", "image": noisy_jpeg(64, 64)[:-900], "size": (64, 64)}]
    data = evenshard.open(write_images(tmp_path, {"train": records}))
    with pytest.raises(UsageError, match=r"--quick: pass normalize=\(mean, std\)"):
        data.batches(1, normalize=True)
    with pytest.raises(DataError, match="cut.jpg: cannot decode"):
        list(data.batches(1, crop="center", resize=(8, 32)))


def noisy_jpeg(height, width, *flags):
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    return cv2.imencode(".jpg", noise, flags)[1].tobytes()


SAMPLINGS = [
    (cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor) for factor in (0x111111, 0x211111, 0x121111, 0x411111)
]


@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.sampled_from([(), (cv2.IMWRITE_JPEG_PROGRESSIVE, 1), (cv2.IMWRITE_JPEG_RST_INTERVAL, 2), *SAMPLINGS]),
    st.data(),
)
def test_a_jpeg_decoded_only_down_to_the_crop_has_the_same_pixels(height, width, flags, draws):
    data = noisy_jpeg(height, width, *flags)
    data = data[:2] + b"\xff\xfe\x08\x00" + bytes(0x7FE) + data[2:]  # a comment: tiny files are decoded whole
    top, left = draws.draw(st.integers(0, height - 1)), draws.draw(st.integers(0, width - 1))
    crop = top, left, draws.draw(st.integers(1, height - top)), draws.draw(st.integers(1, width - left))
    assert cropping.size_of(data) == (height, width)
    expected = cropping.cut(decoding.decode_jpeg(data, 3), crop)
    assert_array_equal(cropping.decode_crop(RGB, [data], (0, 0), crop, crop[2:]), expected)


def test_crops_follow_torchvision(shared, tmp_path):
    data = max((shared / "coco").rglob("*.jpg"), key=lambda path: path.stat().st_size).read_bytes()
    photo, sizes = decoding.decode_jpeg(data, 3), [(375, 500), (500, 60), (9, 9)]
    uniform = Randomness(0, 0, np.arange(3000)).uniform(crops.RANDOM_NUMBERS)
    chosen = crops.random(np.array([photo.shape[:2]] * 40), (0.08, 1), uniform[:40]).tolist()
    asked = list(zip(chosen, [224, 224, 224, 48] * 10, strict=True))
    (tmp_path / "crops").write_bytes(pickle.dumps((sizes, photo, asked)))
    subprocess.run([sys.executable, PROGRAMS / "torchvision_crops.py", tmp_path / "crops"], check=True)
    drawn, resized = pickle.loads((tmp_path / "crops").read_bytes())
    for size, theirs in zip(sizes, np.array(drawn), strict=True):
        ours = crops.random(np.array([size] * 3000), (0.08, 1), uniform)
        for column in range(4):  # Kolmogorov and Smirnov's distance
            shares = [np.bincount(each[:, column], minlength=501).cumsum() / 3000 for each in (ours, theirs)]
            assert np.abs(shares[0] - shares[1]).max() < 0.05
    for (crop, side), theirs in zip(asked, resized, strict=True):
        ours = cropping.resize_crop(cropping.decode_crop(RGB, [data], (0, 0), crop, (side, side)), side, side)
        assert np.abs(ours.astype(int) - theirs).mean() < 4, (crop, side)
