import errno
import io
import itertools
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import time
import traceback

import pytest
import stores
import urllib3
from botocore.awsrequest import AWSResponse
from by_hand import write_table
from elsewhere import contents, copy_tree, draw_photos
from hypothesis import given
from hypothesis import strategies as st

import evenshard
from evenshard import storage
from evenshard.common.option_spec import Input
from evenshard.storage import files, object_store
from evenshard.storage.buckets import gcs, lease, s3

NAMES = [
    "a.b/x.jpg",
    "a/1.jpg",
    "a/2.png",
    "a/.hidden.jpg",
    "a/deep/3.jpg",
    "b[1]/4.jpg",
    "b1/5.jpg",
    "é +%.jpg",
]
DATA = random.Random(0).randbytes(3_000_000)
_folders = itertools.count()


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    stores.need("weed")
    with stores.seaweedfs(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture(scope="module")
def gcs_address(tmp_path_factory):
    stores.need("fake-gcs-server")
    with stores.gcs_emulator(tmp_path_factory.mktemp("gcs")) as address:
        yield address


@pytest.fixture
def proxy(s3_port):
    with stores.Proxy(s3_port) as proxy, stores.only(**stores.s3_environment(proxy.port)):
        proxy.root = f"s3://data/{next(_folders)}"
        yield proxy


@pytest.fixture(params=["s3", "gs"])
def root(request):
    """An empty folder in a bucket."""
    if request.param == "s3":
        variables = stores.s3_environment(request.getfixturevalue("s3_port"))
    else:
        variables = {"STORAGE_EMULATOR_HOST": request.getfixturevalue("gcs_address")}
    with stores.only(**variables):
        yield f"{request.param}://data/{next(_folders)}"


def test_a_bucket_lists_and_matches_as_a_disk_does(root, tmp_path):
    for folder, name in itertools.product([root, str(tmp_path)], NAMES):
        storage.write(f"{folder}/{name}", name.encode())

    def seen(find, pattern):
        return [
            [(info.path[len(folder) :], info.is_folder or info.size) for info in find(folder + pattern)]
            for folder in (root, str(tmp_path))
        ]

    remote, local = seen(storage.walk, "")
    assert remote == local and len(remote) == len(NAMES)
    patterns = "/a /a/1.jpg /*/*.jpg /**/*.jpg /a/** /b[1] /b[1]/*.jpg /[ab]/?.* /*/deep /* /no /no/*"
    for pattern in patterns.split():
        remote, local = seen(storage.expand, pattern)
        assert remote == local, pattern
    assert {storage.stat(info.path) for info in storage.walk(root)} == set(storage.walk(root))
    assert storage.read(f"{root}/{NAMES[-1]}") == NAMES[-1].encode()


def test_objects_are_written_copied_and_deleted(root):
    storage.write(f"{root}/d/a", b"one")
    storage.write(f"{root}/d/empty")
    storage.write(f"{root}/dd", DATA * 3)
    before = storage.stat(f"{root}/d/a")
    storage.write(f"{root}/d/a", b"two")
    assert storage.stat(f"{root}/d/a").changed != before.changed
    storage.copy(f"{root}/d/a", f"{root}/b")
    assert storage.load(f"{root}/d/empty").size == 0 and not storage.stat(f"{root}/d/empty").is_folder
    storage.delete_tree(f"{root}/d")
    storage.delete(f"{root}/d/a")
    assert {info.path: storage.read(info.path) for info in storage.walk(root)} == {
        f"{root}/b": b"two",
        f"{root}/dd": DATA * 3,
    }
    with pytest.raises(FileNotFoundError, match="d/a"):
        storage.read(f"{root}/d/a")


def test_a_write_that_fails_leaves_the_old_object(root):
    storage.write(f"{root}/a", b"old")
    with pytest.raises(KeyboardInterrupt), storage.create(f"{root}/a") as file:
        file.write(DATA * 4)
        raise KeyboardInterrupt
    assert [storage.read(info.path) for info in storage.walk(root)] == [b"old"]


def test_a_full_temporary_disk_names_the_remedy():
    with pytest.raises(OSError, match="--disk_size_gb"), object_store.ObjectStore().create("gs://b/inflated"):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_ranges_come_back_in_order_with_a_reason_for_each_that_does_not(root):
    storage.write(f"{root}/a", DATA)
    ranges = [
        (2_000_000, 10),
        (5, 100),
        (50, 0),
        (50, 5000),
        (len(DATA) - 1, 2),
        (len(DATA) + 99_999, 1),
        (0, 1),
    ]
    found = storage.read_ranges([f"{root}/a"] * 6 + [f"{root}/gone"], *zip(*ranges, strict=True))
    assert found[:4] == [DATA[at : at + size] for at, size in ranges[:4]]
    assert [type(error) for error in found[4:]] == [OSError, OSError, FileNotFoundError]


def _read_in_child(read_at, path, results):
    results.put([read_at(9, 2_000_000), *storage.read_ranges([path] * 2, [0, 1_000_000], [9, 9])])


def test_a_forked_process_reads_after_its_parent_has(root):
    storage.write(f"{root}/a", DATA)
    storage.read_ranges([f"{root}/a"] * 2, [0, 1_000_000], [9, 9])
    fork = multiprocessing.get_context("fork")
    results = fork.Queue()
    with storage.reader(f"{root}/a") as read_at:
        child = fork.Process(target=_read_in_child, args=(read_at, f"{root}/a", results), daemon=True)
        child.start()
        assert results.get(timeout=60) == [DATA[at : at + 9] for at in (2_000_000, 0, 1_000_000)]
        child.join()
        assert read_at(9, 5) == DATA[5:14]


def test_a_lease_refuses_a_second_holder_until_the_first_is_killed(root, monkeypatch):
    holding = (
        "import sys; from evenshard import storage; from evenshard.storage.buckets import lease\n"
        "lease.BEAT_SECONDS = 0.2\n"
        "with storage.lock(sys.argv[1]): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holding, root], **pipes) as first:
        first.stdout.readline()
        with pytest.raises(BlockingIOError), storage.lock(root):
            pass
        first.kill()
    monkeypatch.setattr(lease, "STALE_SECONDS", 0.5)
    with storage.lock(root):
        assert storage.stat(f"{root}/.evenshard/lease")
        storage.delete_tree(f"{root}/.evenshard")
    assert not list(storage.walk(root))


def test_only_one_of_two_writers_swaps_an_object(root):
    bucket, key = object_store._shared()._locate(f"{root}/a")
    assert [bucket.swap(key, text, None) for text in (b"1", b"2")] == [True, False]
    version = bucket.peek(key)[1]
    assert [bucket.swap(key, text, version) for text in (b"3", b"4")] == [True, False]
    assert bucket.peek(key)[0] == b"3"


def test_a_holder_that_was_replaced_says_so_and_leaves_the_new_lease(root, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    with pytest.raises(OSError, match="Another build took over"), storage.lock(root):
        storage.write(f"{root}/.evenshard/lease", b"another")
        time.sleep(0.2)
    assert storage.read(f"{root}/.evenshard/lease") == b"another"


def test_near_ranges_and_a_tars_headers_take_few_requests_and_no_head(proxy):
    path, starts = f"{proxy.root}/é [+%]~?.tar", range(0, len(DATA), 3000)
    storage.write(path, DATA)
    proxy.requests.clear()
    storage.read_ranges([path] * len(starts), starts, [2000] * len(starts))
    assert [method for method, _, _ in proxy.requests] == ["GET"]
    proxy.requests.clear()
    with storage.reader(path) as read_at:
        assert all(read_at(512, at) == DATA[at : at + 512] for at in starts)
    assert len(proxy.requests) < 20 and sum(size for _, _, size in proxy.requests) < 1.01 * len(DATA)


def test_brief_failures_are_retried_and_lasting_ones_fail_the_read(proxy, monkeypatch):
    monkeypatch.setattr(s3, "RETRY_SECONDS", 1)
    path = f"{proxy.root}/a"
    storage.write(path, DATA)
    proxy.refuse = proxy.cut = 1
    assert storage.read(path) == DATA and not proxy.refuse and not proxy.cut
    proxy.cut = 1
    assert storage.read_ranges([path], [5], [10**6]) == [DATA[5 : 5 + 10**6]] and not proxy.cut
    proxy.refuse = 100
    with pytest.raises(OSError, match="503"):
        storage.read_ranges([path], [0], [1])
    assert proxy.refuse > 90


def test_many_threads_outlast_being_throttled_together(proxy):
    path, starts = f"{proxy.root}/a", range(0, len(DATA), 40_000)
    storage.write(path, DATA)
    proxy.refuse = 300
    assert storage.read_ranges([path] * len(starts), starts, [9] * len(starts)) == [
        DATA[at : at + 9] for at in starts
    ]
    assert not proxy.refuse


def test_rights_below_a_folder_are_enough(proxy):
    storage.write(f"{proxy.root}/team/a", b"a")
    storage.write(f"{proxy.root}/secret", b"s")
    proxy.denied = r"HEAD \S+/(team|new|secret) "
    assert storage.stat(f"{proxy.root}/team").is_folder and storage.stat(f"{proxy.root}/new") is None
    with pytest.raises(PermissionError, match="secret"):
        storage.stat(f"{proxy.root}/secret")


@pytest.mark.parametrize("variable", ["AWS_REGION", "AWS_DEFAULT_REGION"])
def test_direct_reads_go_to_the_regions_host(variable):
    hosts = []

    def answer(request, **_):  # in place of the network
        hosts.append((request.url, str(request.headers["Authorization"]).split("/")[2]))
        body = urllib3.HTTPResponse(io.BytesIO(b"x"), preload_content=False)
        return AWSResponse(request.url, 206, {"Content-Length": "1"}, body)

    with stores.only(
        AWS_ACCESS_KEY_ID=stores.KEY, AWS_SECRET_ACCESS_KEY=stores.SECRET, **{variable: "eu-north-1"}
    ):
        bucket = s3.S3Bucket("data")
    assert bucket._send
    bucket._client.meta.events.register("before-send", answer)
    bucket._send = lambda request: hosts.append("direct") or answer(request)
    assert [bucket.get("a b", 0, 1)[0] for _ in range(2)] == [b"x", b"x"]
    regional = ("https://data.s3.eu-north-1.amazonaws.com/a%20b", "eu-north-1")
    assert hosts == [regional, "direct", regional]


def test_an_object_that_is_replaced_or_removed_is_an_error_that_names_it(root):
    storage.write(f"{root}/a", DATA)
    ((name, info),) = files.find(Input(root))
    file, entries = files.loose(name, info), files.entries_of([(name, info)])
    assert file.read(5, 5) == DATA[5:10] and files.read_entries(entries) == [DATA]
    for change in (lambda path: storage.write(path, DATA[::-1]), storage.write, storage.delete):
        change(f"{root}/a")
        for read in (file.read, lambda: file.read(99, 1), lambda: files.read_entries(entries)):
            with pytest.raises(evenshard.DataError, match=f"{root}/a changed"):
                read()


def test_an_output_inside_the_input_is_not_listed(root, tmp_path):
    storage.write(f"{root}/a.csv", b"x,y\n1,a\n")
    copy_tree(write_table(tmp_path, [2]), f"{root}/ds")
    storage.write(f"{root}/other/.evenshard/journal.json", b"{}")
    storage.write(f"{root}/other/rejects.jsonl", b"{}")
    assert [name for name, _ in files.find(Input(root))] == ["a.csv"]


def test_a_request_that_stalls_on_cloud_storage_is_retried(gcs_address, monkeypatch):
    assert gcs._PATIENCE["retry"].timeout > 2 * gcs._PATIENCE["timeout"][1]
    monkeypatch.setitem(gcs._PATIENCE, "timeout", 1)
    with (
        stores.Proxy(int(gcs_address.rpartition(":")[2])) as proxy,
        stores.only(STORAGE_EMULATOR_HOST=f"http://127.0.0.1:{proxy.port}"),
    ):
        storage.write("gs://data/stalled", b"x")
        proxy.stall = 1
        assert storage.read("gs://data/stalled") == b"x" and not proxy.stall


def test_retries_on_cloud_storage_end(gcs_address, monkeypatch):
    monkeypatch.setitem(gcs._PATIENCE, "retry", gcs._PATIENCE["retry"].with_timeout(1).with_delay(0.05, 0.1))
    with (
        stores.Proxy(int(gcs_address.rpartition(":")[2])) as proxy,
        stores.only(STORAGE_EMULATOR_HOST=f"http://127.0.0.1:{proxy.port}"),
    ):
        storage.write("gs://data/retried", b"x")
        proxy.refuse = 2
        assert storage.read("gs://data/retried") == b"x"
        proxy.refuse = 10**6
        with pytest.raises(OSError, match="gs://data/retried"):
            storage.read("gs://data/retried")


def test_a_profile_is_enough(s3_port, tmp_path):
    (tmp_path / "config").write_text(
        f"[profile lab]\nregion = us-east-1\nendpoint_url = http://127.0.0.1:{s3_port}\n"
        f"aws_access_key_id = {stores.KEY}\naws_secret_access_key = {stores.SECRET}\n"
    )
    with stores.only(AWS_CONFIG_FILE=str(tmp_path / "config"), AWS_PROFILE="lab"):
        assert storage.read("s3://data/ready") == b"yes"


@pytest.mark.parametrize("keys", [True, False])
def test_wrong_or_missing_keys_give_a_remedy_and_no_secret(s3_port, keys):
    variables = stores.s3_environment(s3_port) | {"AWS_SECRET_ACCESS_KEY": stores.SECRET + "!"}
    with (
        stores.only(**{name: value for name, value in variables.items() if keys or "KEY" not in name}),
        pytest.raises(PermissionError, match="AWS_ variables" if keys else "no credentials") as caught,
    ):
        storage.read("s3://data/ready")
    shown = "".join(traceback.format_exception(caught.value))
    assert stores.SECRET not in shown and stores.KEY not in shown


def test_a_build_from_bucket_to_bucket_equals_the_local_one_and_can_be_replaced_and_read(root, tmp_path):
    photos = draw_photos(tmp_path / "photos", 24)
    evenshard.build(evenshard.Images(photos), tmp_path / "ds", shards=2, quiet=True)
    source, output = evenshard.Images(copy_tree(photos, f"{root}/photos")), f"{root}/ds"
    evenshard.build(source, output, shards=3, seed=1, quiet=True)
    with pytest.raises(evenshard.DataError, match="--overwrite"):
        evenshard.build(source, output, quiet=True)
    evenshard.build(source, output, shards=2, overwrite=True, quiet=True)

    assert contents(output) == contents(tmp_path / "ds")
    assert not any(stores.SECRET.encode() in data for data in contents(output).values())
    remote, local = evenshard.open(output, "train"), evenshard.open(tmp_path / "ds", "train")
    assert (remote["class1/1.jpg"]["image"] == local["class1/1.jpg"]["image"]).all()
    names = [name for batch in remote.batches(5, shuffle=True) for name in batch["name"]]
    assert sorted(names) == sorted(local.names()) and len(names) == 24


def test_loader_workers_read_a_dataset_that_their_parent_has_open(proxy, tmp_path):
    evenshard.build(evenshard.Images(draw_photos(tmp_path, 24)), proxy.root, shards=2, quiet=True)
    data = evenshard.open(proxy.root, "train")
    assert data[0]["name"] == data.names()[0]
    assert [name for batch in data.torch(4, num_workers=2) for name in batch["name"]] == list(data.names())


def test_a_table_is_built_from_a_bucket(root, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "rows.csv").write_text("x,y\n" + "".join(f"{i / 4},c{i % 3}\n" for i in range(500)))
    for folder, output in [
        (tmp_path / "in", tmp_path / "ds"),
        (copy_tree(tmp_path / "in", f"{root}/in"), f"{root}/ds"),
    ]:
        evenshard.build(evenshard.Table(f"{folder}/*.csv", label="y"), output, shards=2, quiet=True)
    assert contents(f"{root}/ds") == contents(tmp_path / "ds")


def test_a_tar_on_s3_is_fetched_little_over_twice_in_few_requests(proxy, tmp_path):
    members = 2000
    tar = shutil.make_archive(tmp_path / "photos", "tar", draw_photos(tmp_path / "photos", members))
    storage.write(f"{proxy.root}/photos.tar", storage.read(tar))
    proxy.requests.clear()
    evenshard.build(evenshard.Images(f"{proxy.root}/photos.tar"), f"{proxy.root}/ds", shards=8, quiet=True)
    fetched = [size for _, path, size in proxy.requests if path.endswith("/photos.tar")]
    assert os.path.getsize(tar) < sum(fetched) <= 2.2 * os.path.getsize(tar)
    assert len(fetched) < members / 20 and len(proxy.requests) < members / 4
    evenshard.build(evenshard.Images(tar), tmp_path / "ds", shards=8, quiet=True)
    assert contents(f"{proxy.root}/ds", "train-") == contents(tmp_path / "ds", "train-")


class _Memory:
    """A bucket of one object."""

    def get(self, key, offset, size):
        return DATA[offset : offset + size], 0


_offsets = st.integers(0, len(DATA) + 1000)
_sizes = st.integers(0, 600) | st.integers(0, 700_000)


@given(st.lists(st.tuples(_sizes, st.integers(-70_000, 300_000) | st.integers(-len(DATA), len(DATA)))))
def test_reading_ahead_gives_what_pread_would(steps):
    at = 0
    with object_store.ObjectStore(lambda *_: _Memory()).reader("s3://b/k") as read_at:
        for size, step in steps:
            at = max(0, at + step)
            assert read_at(size, at) == DATA[at : at + size]


@given(st.lists(st.tuples(_offsets | st.integers(0, 30_000), _sizes), max_size=12))
def test_merged_ranges_give_what_single_ones_would(ranges):
    found = object_store.ObjectStore(lambda *_: _Memory()).fetch([("s3://b/k", *each) for each in ranges])
    assert found == [DATA[at : at + size] for at, size in ranges]
