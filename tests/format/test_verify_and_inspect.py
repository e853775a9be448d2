import json
import shutil

import pytest
from pictures import command, jpeg, tree
from PIL import Image

import evenshard

SHARD, INDEX = "train-00001-of-00002.tfrecord", "index/train-00001-of-00002.idx"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    root = tmp_path_factory.mktemp("sound")
    tree(root / "in", {f"\x1b[31m{n % 2}/é{n}.jpg": jpeg(n) for n in range(12)})
    evenshard.build(evenshard.Images(root / "in"), root / "ds", shards=2, quiet=True)
    return root / "ds"


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def start(folder, record):
    return int((folder / INDEX).read_text().splitlines()[record].split()[0])


DAMAGE = {
    f"{SHARD} record 3 is damaged: its checksum": lambda ds: flip(ds / SHARD, start(ds, 3) + 300),
    f"{SHARD} record 2 is damaged: the length": lambda ds: flip(ds / SHARD, start(ds, 2) + 1),
    f"{SHARD} is cut short in record 5": lambda ds: (ds / SHARD).write_bytes((ds / SHARD).read_bytes()[:-9]),
    f"{SHARD} is cut short before record 4": lambda ds: (ds / SHARD).write_bytes(
        (ds / SHARD).read_bytes()[: start(ds, 4)]
    ),
    f"{SHARD} is missing": lambda ds: (ds / SHARD).unlink(),
    f"{SHARD} holds sound records, but not": lambda ds: shutil.copy(
        ds / "train-00000-of-00002.tfrecord", ds / SHARD
    ),
    "train-00000-of-00009.tfrecord is not in the manifest": lambda ds: shutil.copy(
        ds / SHARD, ds / "train-00000-of-00009.tfrecord"
    ),
    f"{INDEX} is wrong at record 0": lambda ds: flip(ds / INDEX, 0),
    f"{INDEX} is missing": lambda ds: (ds / INDEX).unlink(),
    "00002.arrow is damaged": lambda ds: flip(ds / "names/train-00001-of-00002.arrow", -20),
    "manifest.json is damaged": lambda ds: flip(ds / "manifest.json", 0),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_verify_names_the_fault(sound, tmp_path, message):
    DAMAGE[message](shutil.copytree(sound, tmp_path / "ds"))
    with pytest.raises(evenshard.DataError, match=message):
        evenshard.verify(tmp_path / "ds")


def test_verify_exits_0_or_1(sound, tmp_path):
    assert [command("verify", folder).returncode for folder in (sound, tmp_path)] == [0, 1]


def test_a_manifest_cannot_make_an_overwrite_delete_outside_its_folder(sound, tmp_path):
    folder = shutil.copytree(sound, tmp_path / "ds")
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"files": ["../mine.txt"]}))
    tree(tmp_path, {"mine.txt": "mine"})
    with pytest.raises(evenshard.DataError, match="outside the dataset"):
        evenshard.build(evenshard.Images(sound.parent / "in"), folder, overwrite=True, quiet=True)
    assert (tmp_path / "mine.txt").exists()


def test_inspect_shows_records_and_names_stay_text(sound):
    text = command("inspect", sound).stdout
    assert "train: 12 records in 2 shards" in text and "image/height: 24" in text and "\x1b" not in text
    shown = json.loads(command("inspect", sound, "--json", "--records", "8").stdout)
    assert [record["image/filename"] for record in shown["sample"]] == evenshard.open(sound, "train").names()[
        :8
    ]
    assert shown["statistics"]["train"]["records"] == 12


@pytest.mark.parametrize("what", ["", SHARD])
def test_inspect_saves_images_to_look_at(sound, tmp_path, what):
    assert command("inspect", sound / what, "--save", tmp_path).returncode == 0
    assert [Image.open(path).size for path in tmp_path.iterdir()] == [(32, 24)] * 3


def test_inspect_shows_the_keys_that_the_readers_give(sound):
    keys = list(evenshard.open(sound)[0])
    assert json.loads(command("inspect", sound, "--json").stdout)["keys"] == keys


def test_inspect_works_in_an_ascii_locale(sound, tmp_path, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    text = command("inspect", sound, "--save", tmp_path).stdout
    assert "/\\xe9" in text and "the readers' keys: " in text and len(list(tmp_path.iterdir())) == 3
    assert "/é" in json.loads(command("inspect", sound, "--json").stdout)["sample"][0]["image/filename"]
