"""`evenshard records`: payloads untouched, checksums checked."""

import json

import numpy as np
import pytest
import tensorflow as tf
from pictures import command, inspected, payloads

import evenshard


def example(**features):
    kinds = {int: "int64_list", float: "float_list", bytes: "bytes_list"}
    lists = {key: value if isinstance(value, list) else [value] for key, value in features.items()}
    feature = {key: {kinds[type(values[0])]: {"value": values}} for key, values in lists.items()}
    return tf.train.Example(features={"feature": feature}).SerializeToString()


def written(path, records, compression=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


def stored(folder, pattern="*.tfrecord"):
    return [payloads(path) for path in sorted(folder.glob(pattern))]


@pytest.mark.parametrize("size", [10, 9000])
def test_uneven_files_become_even_shards_of_the_same_payloads(tmp_path, size):
    records = [example(label=n % 3, x=float(n), blob=bytes([n]) * size) for n in range(90)]
    written(tmp_path / "old/a.tfrecord", records[:80])
    written(tmp_path / "old/b.tfrecord.gz", records[80:], "GZIP")
    written(tmp_path / "old/c.tfrecord", [])
    (tmp_path / "old/README.md").write_text("about")
    result = evenshard.build(
        evenshard.Records(tmp_path / "old"), tmp_path / "ds", split="train=2,test=1", shards=2, quiet=True
    )
    shards = stored(tmp_path / "ds")
    assert sorted(sum(shards, [])) == sorted(records)
    assert [np.bincount([records.index(r) % 3 for r in shard]).tolist() for shard in shards] == [
        [5] * 3
    ] * 2 + [[10] * 3] * 2
    mean = np.mean([records.index(record) for shard in shards[2:] for record in shard])
    assert result.statistics["train"]["columns"]["x"]["mean"] == pytest.approx(mean)
    assert (
        "b.tfrecord:9"
        in evenshard.open(tmp_path / "ds", "train").names() + evenshard.open(tmp_path / "ds", "test").names()
    )


def test_a_key_or_length_that_turns_up_late_is_in_the_schema(tmp_path):
    records = [example(x=1.0)] * 500 + [example(x=1.0, late=7)]
    written(tmp_path / "a", records)
    written(tmp_path / "b", [example(x=1.0)] * 500 + [example(x=[1.0, 2.0])])
    rows = inspected(evenshard.Records(tmp_path)).rows
    assert (rows["a:500"]["late"], rows["b:500"]["x"], rows["b:0"]["late"]) == (7, [1.0, 2.0], None)


def test_file_names_give_ready_made_splits_and_copies_of_an_image_are_one_group(tmp_path):
    written(
        tmp_path / "mnist-train.tfrecord-00000",
        [example(**{"image/encoded": b"\xff\xd8", "id": n}) for n in range(2)],
    )
    written(tmp_path / "mnist-test.tfrecord-00000", [example(**{"image/encoded": b"\xff\xd9", "id": 2})])
    found = inspected(evenshard.Records(tmp_path))
    assert list(found.splits.values()) == ["test", "train", "train"]
    assert len({row["group"] for row in found.rows.values()}) == 2


def test_copies_of_an_image_are_one_group_beside_records_with_none(tmp_path):
    written(tmp_path / "a", [example(image=b"\xff\xd8", id=n) for n in range(2)] + [example(id=2)])
    first, second, third = (row["group"] for row in inspected(evenshard.Records(tmp_path)).rows.values())
    assert first == second and first is not None and third is None


def test_an_overwrite_never_replaces_its_own_input(tmp_path):
    written(tmp_path / "a", [b"x"])
    evenshard.build(evenshard.Records(tmp_path), tmp_path / "ds", quiet=True)
    for source in (tmp_path, tmp_path / "ds", f"{tmp_path}/ds/train-*"):
        with pytest.raises(evenshard.DataError, match="part of the input"):
            evenshard.build(evenshard.Records(source), tmp_path / "ds", overwrite=True, quiet=True)


def test_integer_labels_cannot_be_mapped(tmp_path):
    with pytest.raises(evenshard.DataError, match="payloads stay untouched"):
        inspected(evenshard.Records(written(tmp_path / "a", [example(label=2)])), label_map={2: 0})


def test_damage_names_the_file_and_the_record(tmp_path):
    path = written(tmp_path / "a.tfrecord", [b"x" * 100] * 100)
    data = bytearray(path.read_bytes())
    data[116 * 70 + 50] ^= 1
    path.write_bytes(data)
    done = command("records", "--input", path, "--output", tmp_path / "ds")
    assert done.returncode == 1 and "a.tfrecord record 70 is damaged" in done.stderr


@pytest.mark.parametrize("folder", ["penguin", "tfrecord_sequence", "mnist"])
def test_what_tfx_wrote(shared, tmp_path, folder):
    source = shared / "tfx_records" / folder
    evenshard.build(evenshard.Records(source), tmp_path, shards=3, quiet=True)
    for path in filter(lambda path: path.is_file(), source.rglob("*")):
        theirs = tf.data.TFRecordDataset(
            str(path), "GZIP" if path.suffix == ".gz" else ""
        ).as_numpy_iterator()
        assert sorted(
            sum(stored(tmp_path, "eval-*" if "Split-eval" in str(path) else "train-*"), [])
        ) == sorted(theirs)
    shown = json.loads(command("inspect", source, "--json").stdout)
    assert shown["records"] == sum(map(len, stored(tmp_path))) and len(shown["sample"]) == 3
