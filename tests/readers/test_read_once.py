"""Promise 8, and what a reader does when its files are damaged or replaced."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from by_hand import write_table
from hypothesis import given, settings
from hypothesis import strategies as st

import evenshard
from evenshard import DataError, UsageError
from evenshard.readers.sampler import Sampler


def numbers(batches):
    return [batch["n"].tolist() for batch in batches]


@settings(max_examples=500)
@given(
    st.integers(1, 200), st.integers(1, 12), st.integers(1, 9), st.booleans(), st.booleans(), st.booleans()
)
def test_ranks_share_every_record_once_in_equal_steps(
    records, size, world, interleaved, drop_last, even_steps
):
    try:
        samplers = [
            Sampler(records, size, rank, world, drop_last, even_steps, interleaved=interleaved)
            for rank in range(world)
        ]
    except UsageError as error:
        if drop_last:
            assert records < size * (world if even_steps else 1)
        else:
            assert even_steps and "drop_last=True" in str(error) and "even_steps=False" in str(error)
            assert not any(steps * world <= records <= steps * world * size for steps in range(records + 1))
        return
    batches = [sampler.slots(step).tolist() for sampler in samplers for step in range(sampler.steps)]
    seen = sum(batches, [])
    assert len(set(seen)) == len(seen) and set(seen) <= set(range(records))
    assert all(len(batch) == size if drop_last else 1 <= len(batch) <= size for batch in batches)
    assert records - len(seen) < (size * world if drop_last else 1)
    assert len({sampler.steps for sampler in samplers}) == 1 or not even_steps


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=5),
    st.integers(2, 7),
    st.data(),
    st.booleans(),
    st.booleans(),
)
def test_each_record_comes_once_beside_its_name_from_any_shards(tmp_path, counts, size, draws, shuffle, hold):
    data = evenshard.open(write_table(tmp_path, counts), hold=hold)
    world, seen = draws.draw(st.integers(1, min(4, len(data)))), []
    for rank in range(world):
        options = {"shuffle": shuffle, "rank": rank, "world": world}
        batches = list(data.batches(size, **options))
        for batch in batches:
            assert batch["name"].tolist() == [f"row{n}" for n in batch["n"]]
            assert (batch["vector"] == batch["n"][:, None]).all()
        assert data.names(size, **options) == [name for batch in batches for name in batch["name"]]
        seen += sum(numbers(batches), [])
    assert sorted(seen) == list(range(sum(counts)))


@pytest.fixture
def folder(tmp_path):
    return write_table(tmp_path, [40, 30, 30])


def test_order_is_fixed_unless_shuffled_and_then_new_on_each_pass(folder):
    data = evenshard.open(folder)
    assert numbers(data.batches(100)) == [list(range(100))]
    batches = data.batches(10, shuffle=True, seed=5, epoch=2)
    first, second = numbers(batches), numbers(batches)
    assert first != second == numbers(data.batches(10, shuffle=True, seed=5, epoch=3))
    assert first != numbers(data.batches(10, shuffle=True, seed=6, epoch=2))
    assert min(first[0]) < 40 and max(first[0]) >= 70  # over the whole split, not shard by shard


def test_a_resumed_pass_reads_nothing_that_came_before(folder):
    shard = folder / "train-00000-of-00003.tfrecord"
    whole = shard.read_bytes()
    shard.write_bytes(bytes(len(whole)))
    batches = evenshard.open(folder).batches(10, step=4)
    assert len(batches) == 6
    assert sum(numbers(batches), []) == list(range(40, 100))
    shard.write_bytes(whole)
    assert len(batches) == len(numbers(batches)) == 10
    data = evenshard.open(folder)
    assert (
        numbers(data.batches(7, shuffle=True, epoch=1, step=3))
        == numbers(data.batches(7, shuffle=True, epoch=1))[3:]
    )


def test_access_by_position_and_name_under_threads_and_pickling(folder):
    data = pickle.loads(pickle.dumps(evenshard.open(folder)))
    assert (len(data), data[-1]["name"], data[np.int64(41)]["n"], data["row70"]["n"]) == (
        100,
        "row99",
        41,
        70,
    )
    assert "row5" in data and "row100" not in data
    with ThreadPoolExecutor(4) as pool:
        assert [record["name"] for record in pool.map(data.__getitem__, range(100))] == data.names()
    assert [record["n"] for record in data] == list(range(100))
    assert [record["n"] for record in data.__getitems__([40, 39, 39, "row40"])] == [40, 39, 39, 40]
    with pytest.raises(IndexError):
        data[100]
    with pytest.raises(KeyError):
        data["row100"]


def test_ranges_fetched_as_from_a_bucket_equal_those_read_in_place(folder):
    local, remote = evenshard.open(folder, hold=False), evenshard.open(folder, hold=False)
    remote._rows.records.is_remote = True
    assert numbers(remote.batches(9, shuffle=True)) == numbers(local.batches(9, shuffle=True))


def test_a_table_is_held_after_the_first_read_if_it_fits(folder, monkeypatch):
    held, streamed = evenshard.open(folder), evenshard.open(folder)
    next(iter(held.batches(100)))["n"][:] = 0  # a batch is the user's own
    monkeypatch.setattr("evenshard.readers.rows._memory", lambda: 1000)
    assert numbers(streamed.batches(100)) == [list(range(100))]
    (folder / "train-00001-of-00003.tfrecord").unlink()
    assert numbers(held.batches(100)) == [list(range(100))]
    with pytest.raises(DataError, match="train-00001-of-00003.tfrecord record 0"):
        list(streamed.batches(100))


@pytest.mark.parametrize("within", [0, 9, 20, -1])
def test_damage_names_the_shard_and_the_record(folder, within):
    shard = folder / "train-00001-of-00003.tfrecord"
    offset, size = np.loadtxt(folder / "index/train-00001-of-00003.idx", int)[7]
    content = bytearray(shard.read_bytes())
    content[offset + within % size] ^= 1
    shard.write_bytes(content)
    with pytest.raises(DataError, match="train-00001-of-00003.tfrecord record 7 is damaged"):
        list(evenshard.open(folder, hold=False).batches(8, shuffle=True))
    shard.write_bytes(content[: offset + 5])
    with pytest.raises(DataError, match="train-00001-of-00003.tfrecord.*cut short in record 7"):
        evenshard.open(folder).batches(8)


@given(st.sampled_from(["index/train-00001-of-00003.idx", "names/train-00001-of-00003.arrow"]), st.binary())
def test_a_damaged_index_or_list_of_names_is_named(folder, name, content):
    whole = (folder / name).read_bytes()
    (folder / name).write_bytes(whole[: len(content)] + content)
    with pytest.raises(DataError, match=name):
        evenshard.open(folder)["row50"]
    (folder / name).write_bytes(whole)


def test_a_reader_follows_its_dataset_as_it_moves_and_never_mixes_in_another(tmp_path):
    data = evenshard.open(write_table(tmp_path, [5, 5], first=10, root="staged"), hold=False)
    assert data[0]["n"] == 10
    write_table(tmp_path, [5, 5], first=10)
    (tmp_path / "staged").rename(tmp_path / "gone")
    assert data[9]["n"] == 19
    write_table(tmp_path, [5, 5], first=30)  # files of the same names and sizes
    for read in (lambda: data[9], data.names, lambda: list(data.batches(4))):
        with pytest.raises(DataError, match="replaced"):
            read()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"world": 2}, "needs rank="),
        ({"world": 2, "rank": 2}, "rank=2"),
        ({"step": 11}, "step=11"),
        ({"seed": None}, "seed=None"),
        ({"x": "m"}, 'the keys are "name", "n", "vector"'),
        ({"y": "n"}, "needs x="),
        ({"num_classes": 3}, "needs class labels"),
        ({"resize": 8}, "needs images"),
    ],
)
def test_a_wrong_call_is_refused_when_the_reader_is_made(folder, options, words):
    with pytest.raises(UsageError, match=words):
        evenshard.open(folder).batches(10, **options)
