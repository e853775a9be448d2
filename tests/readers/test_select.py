"""Selections, several splits as one, and balanced epochs."""

import collections

import numpy as np
import pytest
from images_by_hand import encoded, write_images
from numpy.testing import assert_array_equal

import evenshard
from evenshard import UsageError

CLASSES = ["cat", "dog", "owl"]
SIZES = [70, 24, 6]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    image = encoded(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8))
    labels = np.random.default_rng(0).permutation(np.arange(3).repeat(SIZES)).tolist()
    records = [
        {"name": f"{CLASSES[c]}/{n}", "label": c, "image": image, "size": (16, 16)}
        for n, c in enumerate(labels)
    ]
    splits = {"train": records, "fold0": records[:10], "fold1": records[10:30]}
    return write_images(tmp_path_factory.mktemp("pets"), splits, 4, classes=CLASSES)


@pytest.fixture
def data(folder):
    return evenshard.open(folder)


def epoch_of(reader):
    return [name for batch in reader for name in batch["name"]]


def test_labels_line_up_with_names(data):
    assert [CLASSES[label] for label in data.labels] == [name[:3] for name in data.names()]
    assert data.statistics == {"records": 100}
    assert (
        repr(data)
        == '<evenshard dataset train: 100 records, 3 classes; "name", "image", "height", "width", "label">'
    )


def test_several_splits_read_as_one(folder):
    both = evenshard.open(folder, ["fold1", "fold0"])
    assert both.names() == evenshard.open(folder, "fold1").names() + evenshard.open(folder, "fold0").names()
    assert sorted(epoch_of(both.batches(7, shuffle=True))) == sorted(both.names())
    assert both.statistics == {"fold1": {"records": 20}, "fold0": {"records": 10}}
    with pytest.raises(UsageError, match="twice"):
        evenshard.open(folder, ["fold0", "fold0"])


def test_a_selection_is_a_dataset_of_its_own(data):
    names = data.names()
    few = data.select(classes=["owl", 1])
    assert few.names() == [name for name in names if name[:3] != "cat"] == [record["name"] for record in few]
    assert few.names() == data.select(where=data.labels > 0).names()
    assert (few[-1]["name"], few[few.names()[3]]["name"]) == (few.names()[-1], few.names()[3])
    assert set(few.labels) == {1, 2} and few.classes == CLASSES
    assert next(name for name in names if name[:3] == "cat") not in few
    for shuffle in (True, "shards"):
        shares = [epoch_of(few.batches(4, shuffle=shuffle, rank=rank, world=3)) for rank in range(3)]
        assert sorted(sum(shares, [])) == sorted(few.names())
        assert few.names(4, shuffle=shuffle, rank=1, world=3) == shares[1]
    assert few.select(positions=[5, -1, 0]).names() == [few.names()[at] for at in (5, -1, 0)]
    assert data.select(names=names[9:2:-1]).names() == names[9:2:-1]


def test_renumbered_classes_count_from_0_in_the_order_given(data):
    few = data.select(classes=["owl", "dog"], renumber=True)
    assert (few.classes, few.class_numbers) == (["owl", "dog"], [0, 1])
    (batch,) = few.batches(100, num_classes=2)
    assert [few.classes[at] for at in batch["label"].argmax(1)] == [name[:3] for name in batch["name"]]
    assert_array_equal(few.labels, batch["label"].argmax(1))
    dogs = few.select(classes=[1], renumber=True)
    assert (dogs.classes, dogs[0]["label"], dogs[0]["name"][:3]) == (["dog"], 0, "dog")


def test_a_share_keeps_the_classes_in_proportion(data):
    half = data.select(share=0.5)
    assert np.bincount(half.labels).tolist() == [35, 12, 3]
    assert half.names() == data.select(share=0.5).names() != data.select(share=0.5, seed=1).names()


def test_balance_has_exact_quotas_and_goes_round_a_large_class(data):
    reader = data.batches(10, shuffle=True, balance=True)
    assert len(reader) == 10
    total = collections.Counter()
    for _ in range(3):
        epoch = collections.Counter(epoch_of(reader))
        assert sorted(collections.Counter(name[:3] for name in epoch.elements()).values()) == [33, 33, 34]
        assert {count for name, count in epoch.items() if name[:3] == "cat"} == {1}
        assert {count for name, count in epoch.items() if name[:3] == "owl"} == {5, 6}
        total += epoch
    assert len(total) == 100 and {count for name, count in total.items() if name[:3] == "cat"} == {1, 2}
    resumed = data.batches(10, shuffle=True, balance=True, epoch=1, step=4)
    assert epoch_of(resumed) == data.names(10, shuffle=True, balance=True, epoch=1)[40:]


def test_each_repeat_of_a_record_has_its_own_crop(data):
    (batch,) = data.batches(100, balance=True, crop="random", resize=8)
    owl = batch["name"] == next(name for name in batch["name"] if name[:3] == "owl")
    assert len({image.tobytes() for image in batch["image"][owl]}) == owl.sum() > 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"classes": ["cow"]}, '"cat", "dog", "owl"'),
        ({"classes": "cat"}, "takes a list"),
        ({"positions": [100]}, "100 records"),
        ({"positions": [True, False]}, "where="),
        ({"positions": [1, -99]}, "twice"),
        ({"where": [1] * 100}, "a boolean"),
        ({"names": ["cow/1"]}, "cow/1"),
        ({"share": 10}, "share=10"),
        ({"renumber": True}, "needs classes="),
        ({"positions": []}, "no records"),
    ],
)
def test_a_wrong_selection_is_refused(data, options, words):
    with pytest.raises(UsageError, match=words):
        data.select(**options)
