"""open_tar, against tarfile."""

import gzip
import multiprocessing
import operator
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pictures import command, jpeg, tarred, tree

import evenshard

FILES = {f"c{n % 3}/{n}.jpg": os.urandom(n * 40) for n in range(50)} | {"é/a b.txt": b"text"}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def path(tmp_path):
    return tree(tmp_path / "data", {"a.tar": tarred({"c0/._0.jpg": b"junk"} | FILES)}) / "a.tar"


def test_members_by_position_and_by_name(path):
    tar = evenshard.open_tar(path)
    assert dict(zip(tar.names(), tar, strict=True)) == FILES and list(tar.names()) == list(FILES)
    assert all(tar[name] == data for name, data in FILES.items())
    assert (tar[-1], tar["./e\u0301\\a b.txt"], tar["c0/._0.jpg"]) == (b"text", b"text", b"junk")
    assert "c0/1.jpg" not in tar
    with pytest.raises(IndexError):
        tar[len(FILES)]


def test_a_list_gives_order_and_labels_and_is_read_again_when_it_changes(path, tmp_path):
    listed = tree(tmp_path, {"list.txt": "c1/7.jpg 12\r\n\n3.jpg\né/a b.txt\nc1/7.jpg,cat\n"}) / "list.txt"
    tar = evenshard.open_tar(path, listed, transform=len)
    assert (list(tar), [tar.label(i) for i in range(4)]) == ([280, 120, 4, 280], ["12", None, None, "cat"])
    listed.write_text("c2/2.jpg\nc2/1.jpg\n")
    with pytest.raises(evenshard.DataError, match='list.txt line 2: "c2/1.jpg" is not in the tar'):
        evenshard.open_tar(path, listed)
    assert evenshard.open_tar(path, ["c2/5.jpg", "c1/1.jpg"]).names() == ["c2/5.jpg", "c1/1.jpg"]


def test_the_index_is_built_once_and_again_when_the_tar_or_the_index_changes(path):
    assert command("index", path).returncode == 0
    (index,) = path.parent.glob("*index")
    made = index.stat().st_mtime_ns
    old = evenshard.open_tar(path)
    assert index.stat().st_mtime_ns == made
    path.write_bytes(tarred({"new.jpg": b"new"}))
    assert list(evenshard.open_tar(path)) == [b"new"]
    for stale in (lambda: old[1], lambda: pickle.loads(pickle.dumps(old))):
        with pytest.raises(evenshard.DataError, match="changed"):
            stale()
    index.write_bytes(index.read_bytes()[:-3])
    assert evenshard.open_tar(path)["new.jpg"] == b"new"


def test_a_read_only_folder_leaves_the_index_to_the_cache(path, tmp_path):
    path.parent.chmod(0o555)
    assert Path(evenshard.open_tar(path).index).is_relative_to(tmp_path / "cache")
    assert os.listdir(path.parent) == ["a.tar"]


@pytest.mark.parametrize("pool", ["fork", "spawn", "threads"])
def test_workers_read_side_by_side(path, pool):
    tar = evenshard.open_tar(path)
    names = list(FILES) * 5
    if pool == "threads":
        with ThreadPoolExecutor(8) as threads:
            found = list(threads.map(tar.__getitem__, names))
    else:
        with multiprocessing.get_context(pool).Pool(2) as processes:
            found = processes.starmap(operator.getitem, [(tar, name) for name in names])
    assert found == [FILES[name] for name in names]


def test_a_compressed_tar_gets_an_error_that_says_what_to_do(path):
    path.write_bytes(gzip.compress(path.read_bytes()))
    with pytest.raises(evenshard.DataError, match="compressed.*gunzip"):
        evenshard.open_tar(path)


def test_the_example_trains(tmp_path):
    path = tree(tmp_path, {"a.tar": tarred({f"c{n % 2}/{n}.jpg": jpeg(n % 2) for n in range(96)})}) / "a.tar"
    example = Path(__file__).parents[2] / "examples/train_on_tar.py"
    lines = subprocess.check_output([sys.executable, example, path], text=True).splitlines()
    first, last = (float(line.split("96 images, loss ")[1]) for line in lines)
    assert last < first
