"""A reader's state, and which pass takes which epoch."""

import json

import numpy as np
import pytest
from by_hand import write_table
from hypothesis import given, settings
from hypothesis import strategies as st

import evenshard
from evenshard import UsageError


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return evenshard.open(write_table(tmp_path_factory.mktemp("rows"), [11] * 9 + [4]))


def numbers(batches):
    return [batch["n"].tolist() for batch in batches]


def taken(batches, steps):
    return numbers(batch for _, batch in zip(range(steps), batches, strict=False))


def test_a_seed_and_an_epoch_give_the_order_that_was_released(data):
    assert numbers(data.batches(8, shuffle=True, seed=5, epoch=2))[0] == [3, 38, 34, 66, 100, 97, 85, 79]


@settings(max_examples=200)
@given(st.tuples(*[st.integers(2, 9), st.integers(1, 4)] * 2), st.sampled_from([True, "shards"]), st.data())
def test_a_state_finishes_its_epoch_exactly_with_other_ranks_and_batches(data, shapes, shuffle, draws):
    size, world, new_size, new_world = shapes
    new_world = world if shuffle == "shards" else min(new_world, world + 1) if world > 1 else 1
    before = [data.batches(size, shuffle=shuffle, rank=rank, world=world) for rank in range(world)]
    steps = draws.draw(st.integers(0, len(before[0]) - 2))
    seen = [batch for reader in before for batch in taken(reader, steps)]
    (state,) = {json.dumps(reader.state_dict()) for reader in before}
    after = [data.batches(new_size, shuffle=shuffle, rank=rank, world=new_world) for rank in range(new_world)]
    lengths, rests = set(map(len, after)), []
    for reader in after:
        reader.load_state_dict(json.loads(state))
        assert {len(reader)} == lengths
        rests.append(numbers(reader))
    assert len(set(map(len, rests))) == 1
    assert sorted(sum(seen + sum(rests, []), [])) == list(range(len(data)))
    whole = data.batches(new_size, shuffle=shuffle, rank=0, world=new_world, epoch=1)
    assert numbers(after[0]) == numbers(whole)


def test_a_state_saved_by_four_ranks_at_any_step_finishes_on_three(data):
    for steps in range(1, 6):
        before = [data.batches(5, shuffle=True, rank=rank, world=4) for rank in range(4)]
        seen = [batch for reader in before for batch in taken(reader, steps)]
        for rank in range(3):
            reader = data.batches(5, shuffle=True, rank=rank, world=3)
            reader.load_state_dict(before[rank].state_dict())
            seen += numbers(reader)
        assert sorted(sum(seen, [])) == list(range(len(data)))


def test_the_same_reader_goes_on_with_the_same_batches_from_every_step(data):
    options = {"shuffle": True, "rank": 2, "world": 3}
    reader = data.batches(17, **options)
    batches, states = zip(
        *[(b["n"].tolist(), reader.state_dict()) for _ in range(3) for b in reader], strict=True
    )
    for at, state in enumerate(states[:-3]):
        resumed = data.batches(17, **options)
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        assert (numbers(resumed) + numbers(resumed))[:3] == list(batches[at + 1 : at + 4])


def test_a_look_takes_an_epoch_in_one_process_and_none_among_ranks(data):
    alone, among = data.batches(8, shuffle=True), data.batches(8, shuffle=True, rank=0, world=2)
    assert len({tuple(next(iter(alone))["n"]) for _ in range(3)}) == 3
    assert len({tuple(next(iter(among))["n"]) for _ in range(3)}) == 1
    assert taken(among, 3) != taken(among, 3)  # a loop that breaks off each epoch


def test_a_look_loses_nothing_of_a_resumed_epoch(data):
    reader = data.batches(8, shuffle=True)
    taken(reader, 3)
    reader.load_state_dict(reader.state_dict())
    next(iter(reader))
    assert numbers(reader) == numbers(data.batches(8, shuffle=True))[3:]


def test_len_is_that_of_the_coming_pass_after_one_was_broken_off(data):
    reader = data.batches(8, step=4)
    taken(reader, 2)
    assert len(reader) == len(numbers(reader)) == 13


@pytest.mark.parametrize("first", [0, 2])
def test_a_state_holds_whether_the_loop_counts_from_its_epoch_or_from_0(data, first):
    reader = data.batches(8, shuffle=True)
    reader.load_state_dict(data.batches(8, shuffle=True, epoch=2, step=5).state_dict())
    for count, step in enumerate([5, 0]):
        reader.set_epoch(first + count)
        assert numbers(reader) == numbers(data.batches(8, shuffle=True, epoch=2 + count, step=step))


def test_a_state_of_another_order_is_refused(data):
    state = data.batches(8, shuffle="shards", rank=0, world=2, step=1).state_dict()
    backwards = data.select(positions=range(len(data))[::-1])
    for other in (
        data.batches(8, shuffle="shards", seed=1),
        data.batches(8),
        backwards.batches(8, shuffle="shards"),
    ):
        with pytest.raises(UsageError, match="another order"):
            other.load_state_dict(state)
    reader = data.batches(8, shuffle="shards")
    reader.load_state_dict(state)
    with pytest.raises(UsageError, match="its 2 ranks"):
        list(reader)


@given(st.integers(1, 103), st.integers(1, 9), st.integers(1, 7))
def test_pad_makes_every_step_alike_on_all_ranks_with_the_repeats_last(data, count, size, world):
    few = data.select(positions=range(count))
    steps = list(
        zip(*(numbers(few.batches(size, rank=r, world=world, pad=True)) for r in range(world)), strict=True)
    )
    assert all(len(set(map(len, step))) == 1 for step in steps)
    gathered = np.concatenate([batch for step in steps for batch in step]).tolist()
    assert gathered[:count] == list(range(count)) and len(gathered) - count < world
