"""Reading from a real S3 server and a Cloud Storage emulator, through the cache."""

import collections
import errno
import fcntl
import itertools
import multiprocessing
import os
import shutil
import signal
import stat
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import stores
from by_hand import write_table
from elsewhere import copy_tree
from hypothesis import given
from hypothesis import strategies as st
from images_by_hand import write_images

import evenshard
from evenshard import DataError, UsageError, storage
from evenshard.pipeline import cli
from evenshard.readers import bucket_shards, cache, prefetch

SHARDS, RECORDS = 64, 6403
FORK = multiprocessing.get_context("fork")
_folders = itertools.count()
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    random = np.random.default_rng(0)
    records = [
        {"name": str(n), "image": random.bytes(2000), "size": (1, 1), "label": n % 2} for n in range(RECORDS)
    ]
    return write_images(tmp_path_factory.mktemp("local"), {"train": records}, SHARDS, classes="ab")


@pytest.fixture(scope="module")
def size(local):
    return sum(path.stat().st_size for path in local.glob("train-*"))


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory, local):
    stores.need("weed")
    with stores.seaweedfs(tmp_path_factory.mktemp("s3")) as port:
        with stores.only(**stores.s3_environment(port)):
            copy_tree(local, "s3://data/ds")
        yield port


@pytest.fixture
def proxy(s3_port, tmp_path):
    variables = {"XDG_CACHE_HOME": str(tmp_path / "home")}
    with stores.Proxy(s3_port) as proxy, stores.only(**stores.s3_environment(proxy.port), **variables):
        yield proxy


def remote(**options):
    return evenshard.open("s3://data/ds", **options)


def reader(data, **options):
    return data.batches(32, decode=False, x=["name", "image"], **options)


def epoch(batches):
    return [pair for batch in batches for pair in zip(batch["name"], batch["image"], strict=True)]


def of_shards(proxy):
    """The requests for shards since the last call."""
    requests, proxy.requests = proxy.requests, []
    return [request for request in requests if request[1].endswith(".tfrecord")]


def downloads(requests, size):
    """How often each shard was fetched whole."""
    return collections.Counter(path for _, path, sent in requests if sent > 0.9 * size / SHARDS)


def cached(folder):
    return sorted(Path(folder).rglob("*.shard"))


def on_ranks(read, world=4):
    with FORK.Pool(world) as pool:
        return pool.map(read, range(world), 1)


@pytest.mark.parametrize("shuffle", [False, True, "shards"])
def test_the_order_is_that_of_a_disk_and_a_later_run_asks_for_no_shard(proxy, local, tmp_path, size, shuffle):
    expected = epoch(reader(evenshard.open(local), shuffle=shuffle))
    assert epoch(reader(remote(), shuffle=shuffle)) == expected
    assert set(downloads(of_shards(proxy), size).values()) == {1}
    assert epoch(reader(remote(), shuffle=shuffle)) == expected
    assert {path for _, path, _ in proxy.requests} == {"/data/ds/manifest.json"}
    assert stat.S_IMODE((tmp_path / "home/evenshard/shards").stat().st_mode) == 0o700


def test_cloud_storage_is_cached_too_and_a_held_table_goes_through_the_cache(tmp_path):
    stores.need("fake-gcs-server")
    folder = write_table(tmp_path / "table", [30, 30, 40])
    with stores.gcs_emulator(tmp_path) as address, stores.only(STORAGE_EMULATOR_HOST=address):
        copy_tree(folder, "gs://data/ds")
        for _ in range(2):
            (batch,) = evenshard.open("gs://data/ds", cache=tmp_path / "cache").batches(100, shuffle=True)
            assert batch["name"].tolist() == evenshard.open(folder).names(100, shuffle=True)
            assert len(cached(tmp_path / "cache")) == 3
            storage.delete("gs://data/ds/train-00001-of-00003.tfrecord")


def test_cache_false_keeps_nothing(proxy, local, tmp_path):
    assert epoch(reader(remote(cache=False))) == epoch(reader(evenshard.open(local)))
    assert not (tmp_path / "home").exists()


def shuffled_share(rank):
    return epoch(reader(remote(), shuffle=True, rank=rank, world=4))


def test_four_ranks_on_one_machine_fetch_each_shard_once(proxy, local, size):
    shares = on_ranks(shuffled_share)
    assert shares == [
        epoch(reader(evenshard.open(local), shuffle=True, rank=rank, world=4)) for rank in range(4)
    ]
    requests = of_shards(proxy)
    assert list(downloads(requests, size).values()) == [1] * SHARDS
    assert len(requests) <= SHARDS + 4 * 32  # a rank's first batch does not wait


@pytest.mark.parametrize("world", [4, 5])
def test_ranks_with_a_cache_each_fetch_little_more_than_the_dataset(proxy, tmp_path, size, world):
    names = []
    for rank in range(world):
        batches = reader(remote(cache=tmp_path / str(rank)), shuffle="shards", rank=rank, world=world)
        names += [name for name, _ in epoch(batches)]
    assert sorted(map(int, names)) == list(range(RECORDS))
    assert sum(sent for _, _, sent in of_shards(proxy)) < 1.15 * size


def test_shuffling_by_shards_stays_within_a_small_cache_and_deletes_only_its_own(
    proxy, local, tmp_path, size
):
    data = remote(cache=tmp_path, cache_size=size // 4)
    folder = Path(cache.Cache(str(tmp_path)).folder)
    folder.mkdir()
    mine = [tmp_path / f"{'0' * 16}.shard", folder / "train-00000-of-00001.tfrecord"]
    for path in mine:
        path.write_text("the only copy")
    ours, expected = reader(data, shuffle="shards"), reader(evenshard.open(local), shuffle="shards")
    for _ in range(2):
        for batch, same in zip(ours, expected, strict=True):
            assert epoch([batch]) == epoch([same])
            with cache.Cache(str(tmp_path))._locked():
                assert sum(entry.size for entry in cache.Cache(str(tmp_path)).entries()) <= size // 4
        requests = of_shards(proxy)
        assert len(requests) <= SHARDS + 32 and set(downloads(requests, size).values()) == {1}
    assert cli.run(["cache", "--folder", str(tmp_path), "--clear"]) == 0
    assert not cached(folder) and all(path.exists() for path in mine)


def test_shards_are_shuffled_a_window_at_a_time_and_anew_each_epoch(local):
    data = evenshard.open(local)
    first, second = (np.array(data.names(32, shuffle="shards", epoch=e), int) % SHARDS for e in (0, 1))
    assert len(set(first[:32])) == len(set(first[:390])) == prefetch.WINDOW
    assert set(first[:32]) != set(second[:32])


def test_a_cache_too_small_for_a_full_shuffle_says_so_once(proxy, local, tmp_path):
    few = {"positions": range(0, RECORDS, 100)}
    batches = reader(remote(cache=tmp_path, cache_size="1MB").select(**few), shuffle=True)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert epoch(batches) == epoch(reader(evenshard.open(local).select(**few), shuffle=True))
        epoch(batches)
    assert sum('shuffle="shards"' in str(each.message) for each in said) == 1
    assert not cached(tmp_path)


@pytest.fixture
def small(proxy, tmp_path):
    """Makes a table of three shards in the bucket, and reads its numbers."""
    url = f"s3://data/small{next(_folders)}"

    def write(first=0):
        copy_tree(write_table(tmp_path / "table", [40] * 3, first), url)

    def opened():
        return evenshard.open(url, hold=False, cache=tmp_path / "cache")

    def read(data=None):
        return sorted(n for batch in (data or opened()).batches(8, shuffle=True) for n in batch["n"].tolist())

    write()
    read.write, read.opened = write, opened
    return read


ALL = list(range(120))


@pytest.mark.parametrize("damage", ["a flipped bit", "cut short", "swapped", "index"])
def test_a_damaged_file_in_the_cache_is_fetched_again(small, tmp_path, damage):
    assert small() == ALL
    first, second, _ = cached(tmp_path / "cache")
    path = next(first.parent.glob("*.index")) if damage == "index" else first
    whole, times = path.read_bytes(), path.stat()
    if damage == "swapped":
        shutil.copy2(second, path)
    else:  # as a failing disk would, with no new modification time
        path.write_bytes(
            whole[:100] if damage == "cut short" else whole[:50] + bytes([whole[50] ^ 1]) + whole[51:]
        )
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert small() == small() == ALL
    assert path.read_bytes() == whole


def test_a_replaced_dataset_is_never_mixed_with_the_old(small, tmp_path):
    warm, cold = small.opened(), small.opened()
    assert small(warm) == ALL and cold[0]["n"] == 0
    small.write(first=1000)
    assert small(warm) == ALL  # all of it is in the cache
    cached(tmp_path / "cache")[0].unlink()
    with pytest.raises(DataError, match="replaced"):
        small(cold)
    assert small() == [1000 + n for n in ALL]


def test_a_process_killed_during_a_download_leaves_nothing_in_the_way(small, tmp_path):
    def stuck():
        data = small.opened()
        data[0]
        storage.read_ranges = lambda *_: time.sleep(600)
        small(data)

    neighbour = FORK.Process(target=stuck, daemon=True)
    neighbour.start()
    while len(list(tmp_path.rglob("*.shard.partial"))) < 3 and neighbour.is_alive():
        time.sleep(0.01)
    threading.Timer(0.5, os.kill, [neighbour.pid, signal.SIGKILL]).start()
    assert small() == ALL
    neighbour.join()
    assert len(cached(tmp_path / "cache")) == 3 and not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("held", ["lock", "download"])
def test_a_neighbour_that_has_stopped_is_not_waited_for(small, tmp_path, monkeypatch, held):
    monkeypatch.setattr(bucket_shards, "_STALLED_SECONDS", 0.1)
    monkeypatch.setattr(cache, "_LOCK_SECONDS", 0.1)
    small()
    path = cached(tmp_path / "cache")[0]
    path.unlink()
    with open(path.with_name("lock") if held == "lock" else f"{path}.partial", "ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert small() == ALL and not path.exists()


@pytest.mark.filterwarnings("ignore:the cache in")
def test_a_full_or_missing_disk_only_slows_a_run(small, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        assert small() == ALL
    assert [path.name for path in (tmp_path / "cache").rglob("*") if path.is_file()] == ["lock"]
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").write_text("no folder")
    assert small() == ALL


def job(seed):
    batches = reader(remote(cache_size="2MB"), shuffle="shards", seed=seed, rank=0, world=4)
    return epoch(batches)


def test_two_jobs_share_a_cache_that_is_too_small_for_both(proxy, local):
    data = evenshard.open(local)
    assert on_ranks(job, 2) == [
        epoch(reader(data, shuffle="shards", seed=n, rank=0, world=4)) for n in range(2)
    ]


def test_ten_seconds_of_server_errors_are_waited_out(proxy, local):
    batches = iter(reader(remote(), shuffle="shards"))
    first = next(batches)
    proxy.refuse = 10**9
    threading.Timer(10, setattr, [proxy, "refuse", 0]).start()
    assert epoch([first, *batches]) == epoch(reader(evenshard.open(local), shuffle="shards"))
    assert proxy.refuse == 0


def test_the_command_shows_the_cache(small, tmp_path, capsys):
    small()
    assert cli.run(["cache", "--folder", str(tmp_path / "cache")]) == 0
    assert ": 3 shards, " in capsys.readouterr().out


@given(st.integers(1, 10**6), st.sampled_from([("kB", 1000), (" GB", 10**9), ("M", 10**6), ("TiB", 2**40)]))
def test_a_size_is_read_with_its_unit(number, unit):
    assert cache.parse_size(f"{number}{unit[0]}") == cache.parse_size(number * unit[1]) == number * unit[1]


@pytest.mark.parametrize("size", [200, "200", "lots", "-1GB", "1,5GB", True, 0.5])
def test_a_size_with_no_unit_is_refused(local, size):
    with pytest.raises(UsageError, match="200GB"):
        evenshard.open(local, cache_size=size)
