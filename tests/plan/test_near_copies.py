"""Near copies are found among thumbnails, and nothing else is."""

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from evenshard.common.hashing import mix
from evenshard.imaging.thumbnails import thumbnail
from evenshard.plan import matching, near_copies, partitions


def sets_among(images):
    """The leader of each, and how many are look-alikes."""
    rows = np.empty(len(images), near_copies.THUMBNAIL)
    rows["content"] = mix(np.arange(len(images)))
    rows["pixels"] = [np.frombuffer(thumbnail(np.atleast_3d(image)), np.uint8) for image in images]
    pairs = near_copies.neighbours(near_copies.signatures(rows), range(near_copies.SORTINGS))
    confirmed = near_copies.confirmed(near_copies.with_first_pixels(pairs, rows), rows)
    links, look_alikes = near_copies.sets_of(confirmed, len(images))
    return links.leader_of(rows["content"]), len(look_alikes)


def test_resized_and_recompressed_copies_of_real_photos_are_found(shared):
    photos = [cv2.imread(str(path)) for path in sorted(shared.glob("coco/*2017/*.jpg"))]
    photos = [
        turn(photo)
        for photo in photos
        if min(photo.shape[:2]) >= 300
        for turn in (np.copy, np.fliplr, np.rot90)
    ]
    random, copies = np.random.default_rng(0), []
    for number in range(4 * len(photos)):
        scale, method = (
            np.exp(random.uniform(np.log(0.3), np.log(2))),
            (cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC)[number % 3],
        )
        resized = cv2.resize(photos[number % len(photos)], None, fx=scale, fy=scale, interpolation=method)
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(50, 96))]
        copies.append(cv2.imdecode(cv2.imencode(".jpg", resized, quality)[1], cv2.IMREAD_COLOR))
    leaders, _ = sets_among([np.ascontiguousarray(photo) for photo in photos] + copies)
    originals = leaders[: len(photos)]
    assert (
        len(set(originals)) == len(photos)
        and (leaders[len(photos) :] == np.tile(originals, 4)).mean() >= 0.99
    )


@pytest.mark.parametrize("pattern", ["sign_digits/Dataset/*/*", "bccd/*/JPEGImages/*", "naip/images/*"])
def test_different_real_pictures_are_never_joined(shared, pattern):
    paths = sorted(shared.glob(pattern))
    leaders, look_alikes = sets_among(
        [tifffile.imread(p) if p.suffix == ".tif" else cv2.imread(str(p)) for p in paths]
    )
    assert len(set(leaders)) == len(paths) > 100 and not look_alikes


def test_a_fixed_cameras_pictures_are_look_alikes_and_flat_ones_are_nothing():
    random = np.random.default_rng(0)
    scene = cv2.resize(random.integers(0, 256, (6, 8), np.uint8), (160, 120))
    frames = [cv2.circle(scene.copy(), (n * 4 // 5, 60), 4, 255, -1) for n in range(200)]
    flat = [random.integers(100 + n % 50, 104 + n % 50, (32, 32), np.uint8) for n in range(100)]
    leaders, look_alikes = sets_among(frames + flat)
    assert look_alikes == 200 and len(set(leaders)) == 300


def test_one_picture_in_many_files_makes_few_pairs():
    rows = np.empty(50_000, near_copies.SIGNATURE)
    rows["content"], rows["bits"] = mix(np.arange(len(rows))), 12345
    assert len(near_copies.neighbours(rows, range(near_copies.SORTINGS))) == len(rows) - 1


@settings(max_examples=10)
@given(st.integers(0, 2**32))
def test_signatures_a_few_bits_apart_become_neighbours_among_many(seed):
    random = np.random.default_rng(seed)
    rows = np.empty(20_200, near_copies.SIGNATURE)
    rows["content"], rows["bits"] = np.arange(len(rows)), mix(np.arange(len(rows)), seed)
    flips = np.bitwise_or.reduce(np.uint64(1) << random.integers(0, 64, (200, 3)).astype(np.uint64), axis=1)
    rows["bits"][20_000:] = rows["bits"][:200] ^ flips
    pairs = near_copies.neighbours(random.permutation(rows), range(near_copies.SORTINGS))
    assert (pairs["second"] - pairs["first"] == 20_000).sum() >= 199


RECORDS = st.lists(st.tuples(st.integers(1, 6), st.integers(0, 9), st.integers(0, 2)), max_size=12)


@given(RECORDS, RECORDS)
def test_each_earlier_record_is_matched_once_and_by_content_first(olds, news):
    def table(records):
        content, name, labels = np.array(records, np.uint64).reshape(-1, 3).T
        return partitions.made(
            matching.KNOWN,
            row=np.arange(len(name)),
            content=content,
            name=name,
            named=name > 0,
            labels=labels,
        )

    old, new = table(olds), table(news)
    matched = matching.match(old, new)
    before, after = old[matched[matched >= 0]], new[matched >= 0]
    alike = before["content"] == after["content"]
    assert len(set(matched[matched >= 0])) == len(before)
    assert (alike | (before["name"] == after["name"]) & (after["name"] > 0)).all()
    for content in range(1, 7):
        in_old, in_new = (old["content"] == content).sum(), (new["content"] == content).sum()
        # A name may outweigh only a content that several old records have.
        if in_old == 1 or not (old["named"].any() and new["named"].any()):
            assert (alike & (before["content"] == content)).sum() == min(in_old, in_new)
