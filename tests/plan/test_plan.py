"""Promises 4 to 6, on references alone."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenshard.common.hashing import mix
from evenshard.plan import balancing, links, partitions, splitting

SHARES = st.lists(st.integers(1, 20), min_size=2, max_size=4).map(lambda s: np.array(s) / sum(s))
SEEDS = st.integers(0, 2**32)


def references(stratum, size, split=0):
    row = np.arange(len(size))
    return partitions.made(
        partitions.REFERENCE,
        batch=row // 50,
        row=row % 50,
        key=mix(row),
        stratum=stratum,
        size=size,
        split=split,
    )


def planned(rows, shards, count, shuffle=True, by_chance=False):
    """PLACE for each row, in their order, from `count` buckets."""
    small = 0 if by_chance else partitions.small_classes(np.bincount(rows["stratum"]), count)
    groups = list(partitions.bucketed(rows, count, small, shuffle))
    counts = [partitions.count(number, bucket, shuffle) for number, bucket in groups]
    plan = partitions.plan(counts, int(rows["split"].max()) + 1, shards, shuffle, small)
    plan = dataclasses.replace(plan, parts=count, starts=plan.starts if by_chance else None)
    assert bool(plan.starts) == by_chance
    if partitions.needs_partitions(plan, shuffle):
        routed = [pair for group in groups for pair in partitions.to_partitions(*group, plan)]
        groups = [
            (part, np.concatenate([some for key, some in routed if key == part])) for part in dict(routed)
        ]
    places = [partitions.place(*group, plan, shuffle) for group in groups]
    return np.sort(np.concatenate(places), order=["batch", "row"])


def splits_of(stratum, unit, wanted, buckets=1, grouped=False, pinned=splitting.FREE):
    row = np.arange(len(stratum))
    unit = mix(row if unit is None else unit)
    rows = partitions.made(
        splitting.CANDIDATE, batch=0, row=row, key=mix(row, 1), unit=unit, stratum=stratum, pinned=pinned
    )
    groups = list(partitions.grouped(rows, unit % buckets))
    allotted = splitting.allot([splitting.survey(*group, grouped) for group in groups], wanted, grouped)
    choices = np.concatenate([splitting.assign(own, allotted[bucket]) for bucket, own in groups])
    return np.sort(choices, order="row")["split"]


def assert_even(shard, stratum, shards):
    table = np.zeros((stratum.max() + 1, shards), int)
    np.add.at(table, (stratum, shard), 1)
    assert np.ptp(table, axis=1).max() <= 1
    assert np.ptp(table.sum(axis=0)) <= 1
    assert table.sum(axis=0).min() >= 1


@given(SEEDS, st.integers(1, 600), st.integers(1, 80), st.integers(1, 20), st.integers(1, 5))
def test_shards_are_even_in_count_and_class_and_every_place_is_filled_once(
    seed, count, classes, shards, pieces
):
    random = np.random.default_rng(seed)
    stratum, split = (random.random(count) ** 2 * classes).astype(int), random.integers(0, 2, count)
    split[0] = 0
    places = planned(references(stratum, random.integers(20, 9000, count), split), shards, pieces)
    assert len(places) == count
    first = 0
    for number in range(2):
        if (here := split == number).any():
            expected = min(shards, here.sum())
            assert_even(places["shard"][here] - first, stratum[here], expected)
            first += expected
    for _, rows in partitions.grouped(places, places["shard"]):
        assert sorted(rows["position"]) == list(range(len(rows)))


SIZES = {
    "photos": lambda random, stratum: random.lognormal(11, 0.5, len(stratum)),
    "heavy tail": lambda random, stratum: 100 * (1 + random.pareto(0.9, len(stratum))),
    "two kinds": lambda random, stratum: np.where(random.random(len(stratum)) < 0.1, 10**6, 200),
    "by class": lambda random, stratum: np.where(stratum % 2, 5000, 100),
}


@pytest.mark.parametrize("kind", SIZES)
@pytest.mark.parametrize("per_class", [1, 3, 16, 200, 20_000])
@pytest.mark.parametrize("pieces", [1, 3])
def test_bytes_differ_by_at_most_one_percent(kind, per_class, pieces):
    # Parts are of millions of records in a real plan. These many are enough for them to even out.
    shards = 16 if pieces == 1 else 9
    stratum = np.arange(1000 * shards if pieces == 1 else 300_000) // per_class
    size = SIZES[kind](np.random.default_rng(0), stratum).astype(np.int64)
    while size.max() > (most := int(size.sum() / shards * 0.005)):
        size = np.minimum(size, most)
    shard = planned(references(stratum, size), shards, pieces)["shard"]
    assert_even(shard, stratum, shards)
    load = np.bincount(shard, size)
    assert np.ptp(load) <= 0.01 * load.min()


@given(SEEDS, st.integers(1, 3))
def test_the_order_of_arrival_changes_nothing(seed, pieces):
    random = np.random.default_rng(seed)
    rows = references(random.integers(0, 9, 300), random.integers(20, 30, 300))
    assert np.array_equal(planned(rows, 7, pieces), planned(random.permutation(rows), 7, pieces))


def test_order_inside_a_shard_follows_neither_class_nor_size():
    stratum, size = np.arange(8000) // 80, np.arange(8000) % 80 + 100
    position = planned(references(stratum, size), 4, 1)["position"]
    assert max(abs(np.corrcoef(position, each)[0, 1]) for each in (stratum, size)) < 0.05


@given(st.integers(1, 400), st.integers(1, 12), st.integers(1, 4))
def test_without_shuffling_the_order_is_the_inputs(count, shards, pieces):
    rows = references(0, np.full(count, 50))
    rows["key"] = rows["row"]
    places = planned(rows, shards, pieces, shuffle=False)
    sizes = np.bincount(places["shard"])
    assert np.ptp(sizes) <= 1 and len(sizes) == min(shards, count)
    assert places[["shard", "position"]].tolist() == [(s, p) for s, n in enumerate(sizes) for p in range(n)]


@pytest.mark.parametrize(
    ("size", "expected"), [(1, 1), (250e6, 1), (251e6, 2), (2.2e9, 16), (140e9, 1024), (1e15, 65_536)]
)
def test_the_shard_count_comes_from_the_size(size, expected):
    assert balancing.shard_count(10**9, int(size), None) == expected


@given(SEEDS, st.integers(1, 500), st.integers(1, 300), SHARES, st.integers(1, 9))
def test_splits_are_within_one_record_and_stratified(seed, count, classes, shares, buckets):
    stratum = (np.random.default_rng(seed).random(count) ** 3 * classes).astype(int)
    split = splits_of(stratum, None, count * shares, buckets)
    table = np.zeros((classes, len(shares)), int)
    np.add.at(table, (stratum, split), 1)
    assert np.abs(table.sum(axis=0) - count * shares).max() < 1
    off = np.abs(table - np.outer(table.sum(axis=1), shares)).max()
    assert off <= 1 + 1e-9 if len(shares) == 2 else off < 2


def test_twelve_one_record_classes_at_two_to_one_give_eight_and_four():
    assert np.bincount(splits_of(np.arange(12), None, np.array([8.0, 4.0]))).tolist() == [8, 4]


@settings(max_examples=200)
@given(
    SEEDS, st.lists(st.integers(1, 12), min_size=3, max_size=7), SHARES.filter(lambda shares: len(shares) < 4)
)
def test_groups_stay_whole_and_meet_the_shares_whenever_any_choice_would(seed, sizes, shares):
    unit = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    wanted = len(unit) * shares
    split = splits_of(unit % 2, unit, wanted)
    assert len(set(zip(unit, split, strict=True))) == len(sizes)

    def fits(totals):
        return np.abs(totals - wanted).max() <= 1 and totals.all()

    choices = itertools.product(range(len(shares)), repeat=len(sizes))
    if any(fits(np.bincount(choice, sizes, len(shares))) for choice in choices):
        assert fits(np.bincount(split, minlength=len(shares)))


def test_many_groups_are_stratified_and_large_ones_reach_every_split():
    random = np.random.default_rng(0)
    sizes = random.integers(2, 40, 5000)
    unit = random.permutation(np.repeat(np.arange(5000), sizes))
    wanted = len(unit) * np.array([0.8, 0.1, 0.1])
    split = splits_of(unit % 10, unit, wanted)
    assert np.abs(np.bincount(split) - wanted).max() <= 1
    assert all(abs((split[unit % 10 == c] == 0).mean() - 0.8) < 0.02 for c in range(10))
    assert all(abs(sizes[np.unique(unit[split == s])].mean() - sizes.mean()) < 2 for s in range(3))


@given(SEEDS, st.integers(1, 6), st.integers(1, 3), st.sampled_from([(8, 2), (8, 1, 1), (5, 3, 2)]))
def test_a_class_with_a_group_for_each_split_is_in_all_that_have_room(seed, classes, buckets, shares):
    random = np.random.default_rng(seed)
    rare = np.repeat(np.arange(1, classes + 1), random.integers(len(shares), 6, classes))
    of_group = np.r_[rare, np.zeros(30 * classes, int)]
    unit = random.permutation(np.repeat(np.arange(len(of_group)), random.integers(1, 40, len(of_group))))
    wanted = len(unit) * np.array(shares) / 10
    split = splits_of(of_group[unit], unit, wanted, buckets, grouped=True)
    assert len(set(zip(unit, split, strict=True))) == len(of_group)
    assert len(set(zip(of_group[unit], split, strict=True))) == (classes + 1) * len(shares)
    assert np.abs(np.bincount(split) - wanted).max() <= 1


def test_a_hundred_groups_fill_a_hundred_splits():
    unit = np.repeat(np.arange(100), np.random.default_rng(0).integers(2, 90, 100))
    assert len(set(splits_of(unit % 2, unit, np.ones(100), grouped=True))) == 100


@given(SEEDS, st.integers(1, 4))
def test_pinned_records_stay_and_new_ones_follow_their_unit_and_fill_the_shares(seed, buckets):
    random = np.random.default_rng(seed)
    stratum, unit = random.integers(0, 4, 600), np.r_[np.arange(580), np.arange(20)]
    pinned = np.where(np.arange(600) < 300, random.random(600) < 0.3, splitting.FREE)
    split = splits_of(stratum, unit, np.array([0.8, 0.2]), buckets, pinned=pinned)
    assert (split[:300] == pinned[:300]).all() and (split[580:] == pinned[:20]).all()
    assert abs(split.sum() - 120) <= 1


@pytest.mark.parametrize(("shards", "buckets", "classes"), [(2, 2, 1), (3, 5, 40), (4, 7, 50_000)])
def test_many_records_of_like_size_are_dealt_by_each_bucket_alone(shards, buckets, classes):
    random = np.random.default_rng(0)
    stratum, size = random.integers(0, classes, 200_000), random.integers(300, 330, 200_000)
    places = planned(references(stratum, size), shards, buckets, by_chance=True)
    assert_even(places["shard"], stratum, shards)
    load = np.bincount(places["shard"], size)
    assert np.ptp(load) <= 0.01 * load.min() and abs(np.corrcoef(places["position"], size)[0, 1]) < 0.05
    for _, rows in partitions.grouped(places, places["shard"]):
        assert np.array_equal(np.sort(rows["position"]), np.arange(len(rows)))


def test_records_of_unlike_size_are_never_left_to_chance():
    rows = references(0, np.random.default_rng(0).lognormal(8, 1, 200_000))
    counts = [partitions.count(*group, True) for group in partitions.bucketed(rows, 4, 0, True)]
    assert partitions.plan(counts, 1, 4, True, 0).starts is None


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=30))
def test_linked_units_are_the_connected_ones(pairs):
    sets = [{n} for n in range(31)]
    for pair in pairs:
        sets = [s for s in sets if not s & set(pair)] + [set().union(*(s for s in sets if s & set(pair)))]
    leaders = links.connect(np.array(pairs, int).reshape(-1, 2)).leader_of(np.arange(31))
    assert leaders.tolist() == [next(min(s) for s in sets if n in s) for n in range(31)]
