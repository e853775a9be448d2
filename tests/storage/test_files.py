"""Finding and reading inputs on a local disk."""

import errno
import io
import os
import pickle
import resource
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pictures import jpeg, tarred, tree

import evenshard
from evenshard import storage
from evenshard.common.notes import Notes
from evenshard.common.option_spec import Input
from evenshard.sources.model import Task, open_source
from evenshard.sources.options import Build
from evenshard.storage import archives, files


def names(path, **options):
    return [name for name, _ in files.find(Input(str(path)), **options)]


def zipped(members):
    """From pairs of a name's bytes, which get no UTF-8 flag, and an extra field."""

    class Unflagged(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode("cp437"), self.flag_bits

    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for number, (name, extra) in enumerate(members):
            info = Unflagged(name.decode("cp437"))
            info.extra = extra
            archive.writestr(info, jpeg(number))
    return file.getvalue()


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


INPUTS = {
    "a.csv": (evenshard.Table, b"x,y\n1,2\n3,4\n"),
    "a.npy": (evenshard.Arrays, saved(np.save, np.zeros((3, 2)))),
    "a.npz": (evenshard.Arrays, saved(np.savez, x=np.zeros((3, 2)))),
    "a.tar": (evenshard.Images, tarred({"a/1.jpg": jpeg(1)})),
    "a.zip": (evenshard.Images, zipped([(b"a/1.jpg", b"")])),
    "a.jpg": (evenshard.Images, jpeg(1)),
    "a.tfrecord": (evenshard.Records, bytes.fromhex("000000000000000029039807d8ea82a2")),
}


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("removed", [False, True])
def test_a_file_that_is_replaced_after_it_was_listed_is_an_error_that_names_it(tmp_path, name, removed):
    (options, data), work = INPUTS[name], str(tmp_path / "work")
    path = tree(tmp_path / "in", {name: data}) / name
    source = open_source(options(path), Build(), work)
    scans = [source.scan(piece, work) for piece in source.find(work)]
    (task,) = (
        pickle.loads(pickle.dumps(each)) for each in source.arrange(scans, work) if isinstance(each, Task)
    )
    assert len(source.inspect(task, None).refs)
    os.utime(new := tree(tmp_path, {"new": data}) / "new", (1, 1))
    path.unlink() if removed else new.replace(path)
    with pytest.raises(evenshard.DataError, match=f"in/{name} changed"):
        source.inspect(task, None)


def test_an_edit_while_a_file_is_open_is_an_error(tmp_path):
    path = tree(tmp_path, {"a": b"old"}) / "a"
    with (
        pytest.raises(evenshard.DataError, match="changed"),
        files.loose("a", storage.stat(str(path))).open(),
    ):
        os.utime(path, (1, 1))


@pytest.mark.parametrize("pattern", ["", "*", "**", "**/*", "**/*.jpg", "*/**/*.jpg"])
def test_a_loop_of_links_gives_each_file_once(tmp_path, pattern):
    tree(tmp_path, ["a/1.jpg", "b/2.jpg"])
    for link, target in {"a/up": "..", "a/self": ".", "here": "."}.items():
        (tmp_path / link).symlink_to(target)
    assert names(tmp_path / pattern) == ["a/1.jpg", "b/2.jpg"]


@pytest.mark.parametrize(
    ("source", "data", "output"),
    [(evenshard.Table, {"a.csv": "v,y\n1,a\n2,b\n"}, "."), (evenshard.Images, ["a/1.jpg", "b/2.jpg"], "ds")],
)
def test_an_output_inside_the_input_is_never_data(tmp_path, source, data, output):
    before = names(tree(tmp_path, data))
    options = source(tmp_path, label="y") if source is evenshard.Table else source(tmp_path)
    first, second = (
        evenshard.build(options, tmp_path / output, overwrite=True, quiet=True).manifest for _ in range(2)
    )
    assert first == second and not first.skipped
    assert names(tmp_path) == names(tmp_path / "**/*.*") == before
    assert any(name.endswith(".tfrecord") for name in names(tmp_path, datasets=True))


def test_other_files_are_data_whatever_their_names_and_neighbours(tmp_path):
    mine = ["ds/mine.csv", "other/features.json", "other/manifest.json", "transform/1.jpg"]
    tree(tmp_path, dict.fromkeys([*mine, "ds/.evenshard/batches/1", "ds/rejects.jsonl"], "{}"))
    assert names(tmp_path) == mine


def unicode_path(name, text):
    field = struct.pack("<BI", 1, zlib.crc32(name)) + text.encode()
    return struct.pack("<HH", 0x7075, len(field)) + field


def test_zip_names_are_read_in_the_encoding_that_they_have(tmp_path):
    members = {
        "Bär.jpg": ("Bär.jpg".encode("cp437"), b""),
        "Bör.jpg": ("Bo\u0308r.jpg".encode(), b""),
        "猫.jpg": (b"?.jpg", unicode_path(b"?.jpg", "猫.jpg")),
        "犬.jpg": (b"_.jpg", unicode_path(b"_.jpg", "犬.jpg")),
        "renamed.jpg": (b"renamed.jpg", unicode_path(b"old.jpg", "öld.jpg")),
    }
    path = str(tree(tmp_path, {"a.zip": zipped(members.values())}) / "a.zip")
    assert archives.list_files(path, str(tmp_path), Notes())["name"].to_pylist() == list(members)
    tree(tmp_path, {"a.zip": zipped([members["Bär.jpg"], ("Bär.jpg".encode(), b"")])})
    with pytest.raises(evenshard.DataError, match='two files named "Bär.jpg"'):
        archives.list_files(path, str(tmp_path), Notes())


@given(st.lists(st.binary(), min_size=1, max_size=3), st.integers(1, 9), st.integers(1, 50))
def test_zlib_streams_inflate_whole_and_a_cut_is_seen(contents, level, size):
    packed = b"".join(zlib.compress(content * 20, level) for content in contents)

    def inflate(data):
        reader = files._ZlibReader(io.BytesIO(data))
        return b"".join(iter(lambda: reader.read(size), b""))

    assert inflate(packed) == b"".join(content * 20 for content in contents)
    with pytest.raises(EOFError):
        inflate(packed[:-1])


def test_text_that_starts_as_zlib_does_stays_text(tmp_path):
    path = tree(tmp_path, {"a.csv": "x^2,y\n" + "1,2\n" * 5000}) / "a.csv"
    file = files.loose("a.csv", storage.stat(str(path)))
    assert files.inflated(file, str(tmp_path)) is file


def test_a_failure_of_the_machine_is_raised_and_a_files_own_is_returned(tmp_path, monkeypatch):
    path = str(tree(tmp_path, {"a": b"a"}) / "a")
    (missing,) = storage.read_ranges([path + "x"], [0], [1])
    assert isinstance(missing, FileNotFoundError) and not storage.is_machine_failure(OSError("damaged"))

    def fail(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", fail)
        patch.setattr(os, "scandir", fail)
        for use in (lambda: storage.read_ranges([path], [0], [1]), lambda: names(tmp_path)):
            with pytest.raises(OSError, match="Too many"):
                use()


def test_a_build_works_with_64_open_files(tmp_path):
    tree(tmp_path / "in", {f"{n}.jpg": jpeg(n) for n in range(150)})
    subprocess.run(
        [
            sys.executable,
            "-m",
            "evenshard",
            "images",
            "--input",
            tmp_path / "in",
            "--output",
            tmp_path / "ds",
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
        check=True,
    )
    assert len(evenshard.open(tmp_path / "ds")) == 150


def test_all_of_a_dataset_is_on_the_disk_before_its_manifest_is(tmp_path, monkeypatch):
    from evenshard.steps import output
    from evenshard.steps.job import Job

    source = evenshard.Images(tree(tmp_path / "in", ["a/1.jpg"]))
    manifest = evenshard.build(source, tmp_path / "built", quiet=True).manifest
    job = Job.of(source, Build(), str(tmp_path / "ds"), local=True)
    for name in manifest.every_file():
        storage.copy(f"{tmp_path}/built/{name}", storage.join(output.staging(job, "x"), name))
    synced, fsync, published = {False: set(), True: set()}, os.fsync, tmp_path / "ds/manifest.json"
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced[published.exists()].add(os.fstat(fd).st_ino) or fsync(fd)
    )
    output.commit(job, output.staging(job, "x"), manifest)
    assert {path.stat().st_ino for path in [tmp_path, tmp_path / "ds", *tmp_path.glob("ds/**/*")]} <= synced[
        False
    ]
    assert (tmp_path / "ds").stat().st_ino in synced[True]
