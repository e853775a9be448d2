"""Promise 7, while builds are killed, interrupted, doubled and starved of disk."""

import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np
import pytest
from pictures import command, encoded, jpeg, shard_bytes, tarred, tree

import evenshard
from evenshard.format import record_scan
from evenshard.format.manifest import read_manifest
from evenshard.steps.workers import Workers
from evenshard.storage import files

# Runs the command line with workers in this process, and dies at the Nth change to the disk.
DYING = """
import os, pickle, sys
from evenshard.pipeline import cli
from evenshard.steps.workers import Workers
import evenshard.pipeline.runner
from collections.abc import Iterator
def call(self, function, *arguments):
    result = function(*pickle.loads(pickle.dumps(arguments)))
    return list(result) if isinstance(result, Iterator) else result
Workers.call, Workers._start = call, lambda self: None
def count(event, arguments):
    global left
    if event in ("os.rename", "os.remove", "os.rmdir", "os.link") and (left := left - 1) == 0:
        os.kill(os.getpid(), 9)
for line in sys.stdin:
    left, *arguments = line.split()
    if not os.fork():
        left = int(left)
        sys.addaudithook(count)
        status = cli.run(arguments)
        print("changes", -left, file=sys.stderr, flush=True)
        os._exit(status)
    print(os.wait()[1], flush=True)
"""


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    noise = np.random.default_rng(0).integers(0, 256, (40, 400, 400, 3), np.uint8)
    return tree(
        tmp_path_factory.mktemp("photos"),
        {f"c{n % 3}/{n}.jpg": encoded(each) for n, each in enumerate(noise)},
    )


def arguments(photos, output, *more):
    return ["images", "--input", str(photos), "--output", str(output), "--shards", "3", *more]


@pytest.fixture(scope="module")
def unbroken(photos, tmp_path_factory):
    """The datasets of seeds 0 and 1."""
    folders = [tmp_path_factory.mktemp("unbroken") / "ds" for _ in range(2)]
    for seed, folder in enumerate(folders):
        evenshard.build(evenshard.Images(photos), folder, shards=3, seed=seed, quiet=True)
    return folders


def everything(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_whole(folder, unbroken):
    for name, data in shard_bytes(folder).items():
        assert any(data == (each / name).read_bytes() for each in unbroken)
        record_scan.scan(files.File(name, str(folder / name), 0, len(data), 0))
    if (folder / "manifest.json").exists():
        assert evenshard.verify(folder).splits in [read_manifest(str(each)).splits for each in unbroken]


@pytest.mark.parametrize("overwrite", [False, True])
def test_after_a_kill_at_any_moment_there_is_one_whole_dataset_and_the_rerun_finishes(
    photos, unbroken, tmp_path, overwrite
):
    folder, log = tmp_path / "ds", tmp_path / "log"
    line = " ".join(arguments(photos, folder, "--seed", "1", *["--overwrite"] * overwrite))
    with (
        log.open("w") as errors,
        subprocess.Popen(
            [sys.executable, "-c", DYING],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as runner,
    ):

        def run(moment, fresh):
            if fresh:
                shutil.rmtree(folder, ignore_errors=True)
                if overwrite:
                    shutil.copytree(unbroken[0], folder)
            print(moment, line, file=runner.stdin, flush=True)
            return int(runner.stdout.readline())

        assert run(0, fresh=True) == 0, log.read_text()
        changes = int(log.read_text().split("changes ")[1])
        # One from each tenth of the run, but for the last two changes, which leave nothing to finish.
        for tenth in np.array_split(np.arange(1, changes - 1), 10):
            assert run(random.Random(changes).choice(list(tenth)), fresh=True) == signal.SIGKILL
            assert (folder / "manifest.json").exists() or not overwrite
            assert_whole(folder, unbroken)
            assert run(0, fresh=False) == 0, log.read_text()[-500:]
            assert everything(folder) == everything(unbroken[1])


def started(photos, folder):
    """A slow build that has saved its first batch."""
    flags = arguments(photos, folder, "--encoding", "png", "--resize", "2000", "--direct_num_workers=1")
    process = subprocess.Popen([sys.executable, "-m", "evenshard", *flags], stderr=subprocess.PIPE, text=True)
    while not any(folder.glob(".evenshard/batches/*.json")):
        assert process.poll() is None
        time.sleep(0.02)
    return process


def test_a_second_build_is_refused_and_ctrl_c_stops_the_first_in_mid_run(photos, tmp_path):
    process = started(photos, tmp_path)
    process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(evenshard.DataError, match="another build is writing"):
            evenshard.build(evenshard.Images(photos), tmp_path, quiet=True)
    finally:
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGCONT)
    errors = process.communicate()[1]
    assert process.returncode == 130 and "stopped" in errors and "Traceback" not in errors
    assert (
        len(list(tmp_path.glob(".evenshard/batches/*.json"))) < 5
        and not (tmp_path / "manifest.json").exists()
    )


def test_workers_die_with_a_killed_build(photos, tmp_path):
    import psutil

    process = started(photos, tmp_path)
    workers = psutil.Process(process.pid).children()
    process.kill()
    process.communicate()
    alive = psutil.wait_procs(workers, timeout=10)[1]
    assert workers and all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


def test_a_rerun_notices_an_input_that_changed_under_its_old_size_and_date(tmp_path):
    first, second = (jpeg(seed).ljust(2000, b"\0") for seed in (1, 2))
    source = tree(tmp_path / "in", {"a.jpg": first, "bad.jpg": b""})
    with pytest.raises(evenshard.DataError, match="rejected"):
        evenshard.build(evenshard.Images(source), tmp_path / "ds", quiet=True)
    before = (source / "a.jpg").stat()
    (source / "a.jpg").write_bytes(second)
    os.utime(source / "a.jpg", ns=(before.st_atime_ns, before.st_mtime_ns))
    evenshard.build(evenshard.Images(source), tmp_path / "ds", max_rejects=1, quiet=True)
    assert second in (tmp_path / "ds/train-00000-of-00001.tfrecord").read_bytes()


def test_a_full_disk_spares_the_old_dataset_and_the_rerun_finishes(photos, unbroken, tmp_path):
    size = sum(map(len, everything(unbroken[0]).values()))
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={size * 8 // 5}", "none", tmp_path], capture_output=True
    ).returncode:
        pytest.skip("needs to mount a small file system, as root on Linux")
    try:
        folder = shutil.copytree(unbroken[0], tmp_path / "ds")
        done = command(*arguments(photos, folder, "--seed", "1", "--overwrite"))
        assert done.returncode == 1 and "No space left" in done.stderr and "Traceback" not in done.stderr
        assert evenshard.verify(folder).splits == read_manifest(str(unbroken[0])).splits
        subprocess.run(["mount", "-o", f"remount,size={size * 3}", tmp_path], check=True)
        assert command(*arguments(photos, folder, "--seed", "1", "--overwrite")).returncode == 0
        assert everything(folder) == everything(unbroken[1])
    finally:
        subprocess.run(["umount", "-l", tmp_path], check=True)


def _power_cut_sources(root):
    photos = {f"c{n % 2}/{n}.jpg": jpeg(n) for n in range(6)}
    tree(root, {"a.tgz": tarred(photos, "w:gz")})
    tree(root, {f"loose/{name}": data for name, data in photos.items()})
    return {
        "tar": evenshard.Images(root / "a.tgz"),
        "parts": evenshard.Images(root / "loose", encoding="png"),
        "held": evenshard.Arrays({"x": np.arange(600).reshape(2, 300)}),
    }


@pytest.mark.parametrize("kind", ["tar", "parts", "held"])
def test_work_that_a_power_cut_damaged_is_done_again(tmp_path, monkeypatch, kind):
    def cut(*_):
        raise evenshard.DataError("cut")

    monkeypatch.setattr("evenshard.sources.images.parts._MOST_HELD", 100)
    monkeypatch.setattr(Workers, "call", _call_here)
    monkeypatch.setattr(Workers, "_start", lambda self: None)
    source = _power_cut_sources(tmp_path)[kind]
    evenshard.build(source, tmp_path / "sound/ds", quiet=True)
    # In the last, the small files that say what is done have reached the device, and the data has not.
    damages = [
        lambda path, data: data[: len(data) // 2],
        lambda path, data: bytes(len(data)) if path.suffix in ("", ".parts", ".tfrecord") else data,
    ]
    for number, damage in enumerate(damages):
        folder = tmp_path / f"{number}/ds"
        with monkeypatch.context() as patch, pytest.raises(evenshard.DataError, match="cut"):
            patch.setattr("evenshard.steps.output.commit", cut)
            evenshard.build(source, folder, quiet=True)
        work = [path for path in (folder / ".evenshard").rglob("*") if path.is_file()]
        assert any(path.suffix == ".parts" for path in work) == (kind == "parts")
        for path in work:
            path.write_bytes(damage(path, path.read_bytes()))
        evenshard.build(source, folder, quiet=True)
        assert everything(folder) == everything(tmp_path / "sound/ds")


def _call_here(self, function, *arguments):
    result = function(*pickle.loads(pickle.dumps(arguments)))
    return list(result) if isinstance(result, Iterator) else result


def test_a_failed_builds_rejects_are_not_in_the_way_after_a_power_cut(tmp_path):
    source = evenshard.Images(tree(tmp_path / "in", {"a.jpg": jpeg(1), "bad.jpg": b""}))
    with pytest.raises(evenshard.DataError, match="rejected"):
        evenshard.build(source, tmp_path / "ds", quiet=True)
    (tmp_path / "ds/.evenshard/journal.json").write_bytes(b"")
    assert evenshard.build(source, tmp_path / "ds", max_rejects=1, quiet=True).manifest.rejected == 1


def test_a_worker_that_cannot_start_gives_its_real_error(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tree(tmp_path, {"queue.py": "raise ImportError('the real cause')"}))
    workers = Workers(1)
    try:
        for _ in range(2):
            with pytest.raises(RuntimeError, match="the real cause"):
                workers.call(len, bytes(1 << 20))
    finally:
        workers.stop()
