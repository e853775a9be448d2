"""`evenshard records`: payloads untouched, checksums checked."""

import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import command, inspected, jpeg, payloads, tree

import evenshard
from evenshard.sources.tfrecords import source as records_source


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
    written(tmp_path / "old/b.tfrecord.gz", records[80:], "GZIP")
    written(tmp_path / "old/a.tfrecord", records[:70])
    written(tmp_path / "old/d.tfrecord", records[70:80], "ZLIB")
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
    assert len({row["content"] for row in found.rows.values()}) == 2


def test_copies_of_an_image_are_one_group_beside_records_with_none(tmp_path):
    written(tmp_path / "a", [example(image=b"\xff\xd8", id=n) for n in range(2)] + [example(id=2)])
    first, second, third = (row["content"] for row in inspected(evenshard.Records(tmp_path)).rows.values())
    assert first == second and first and not third


def test_records_with_no_image_are_copies_where_their_large_values_are_equal(tmp_path):
    rows = [
        {"wave": [0.5] * 300, "id": 1},
        {"wave": [0.5] * 300, "id": 2},
        {"wave": [0.25] * 300},
        {"wave": [0.5]},
    ]
    path = written(tmp_path / "a", [example(**row) for row in rows])
    first, copy, other, small = (row["content"] for row in inspected(evenshard.Records(path)).rows.values())
    assert first == copy != other and first and other and not small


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


def test_copies_of_an_image_share_a_split_with_group_by_too(tmp_path):
    records = [example(image=b"\xff" + bytes([n // 2]), owner=n) for n in range(40)]
    source = evenshard.Records(written(tmp_path / "a", records))
    evenshard.build(source, tmp_path / "ds", split="train=1,test=1", group_by="owner", quiet=True)
    train, test = (
        {row["image"] for row in evenshard.open(tmp_path / "ds", name)} for name in ("train", "test")
    )
    assert len(train) == len(test) == 10 and not train & test


def test_guesses_are_printed_and_two_plausible_labels_are_an_error(tmp_path):
    for name in ("x-train", "x-test"):
        written(tmp_path / "in" / name, [example(label=1)])
    guesses = evenshard.build(
        evenshard.Records(tmp_path / "in"), tmp_path / "ds", quiet=True
    ).manifest.guesses
    assert len(guesses) == 3 and 'feature "label"' in guesses[0] and "x-test" in guesses[1]
    path = written(tmp_path / "a", [example(label=1)] * 100 + [example(**{"image/class/label": 2})])
    with pytest.raises(evenshard.DataError, match="both .* --label"):
        inspected(evenshard.Records(path))
    assert inspected(evenshard.Records(path, label="label")).numbers == {"1": 1}


VALUES = {
    "label": st.integers(0, 2) | st.lists(st.integers(0, 2), min_size=1, max_size=2),
    "image": st.sampled_from([b"text", b"\xff", b"\xff" * 3000]),
    "image/filename": st.sampled_from([b"a", b"b", b"\xff"]),
    "x": st.sampled_from([1.0, [1.0, 2.0], [0.5] * 300]),
}


@settings(max_examples=40)
@given(st.lists(st.fixed_dictionaries({}, optional=VALUES), min_size=1, max_size=30), st.integers(1, 20))
def test_no_result_depends_on_where_a_batch_ends(tmp_path_factory, rows, size):
    path = written(
        tmp_path_factory.mktemp("records") / "a", [example(n=n, **row) for n, row in enumerate(rows)]
    )

    def seen():
        found = inspected(evenshard.Records(path), max_unlabelled="100%")
        kept = [
            {k: v for k, v in row.items() if k not in ("stored", "\0payload")} for row in found.rows.values()
        ]
        return found.names, found.numbers, kept

    whole = seen()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records_source, "_MOST_ROWS", size)
        assert seen() == whole


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    """By their classes. Each has a split that no file name tells."""
    root = tmp_path_factory.mktemp("datasets")
    for seed, classes in enumerate(["ab", "bc", "12"]):
        photos = {
            f"{name}/{seed}{n}.jpg": jpeg(100 * seed + 10 * at + n)
            for at, name in enumerate(classes)
            for n in range(2)
        }
        source = evenshard.Images(tree(root / "in" / classes, photos))
        evenshard.build(source, root / classes, split="train=1,holdout=1", quiet=True)
    return root


@pytest.mark.parametrize(
    ("inputs", "numbers"),
    [
        ("ab", {"a": 0, "b": 1}),
        ("ab bc", {"a": 0, "b": 1, "c": 2}),
        ("12 ab", {"1": 1, "2": 2, "a": 3, "b": 4}),
    ],
)
def test_datasets_are_merged_by_class_name_and_keep_their_splits(datasets, tmp_path, inputs, numbers):
    evenshard.build(evenshard.Records([datasets / name for name in inputs.split()]), tmp_path, quiet=True)
    data = evenshard.open(tmp_path, "holdout")
    assert dict(zip(data.classes, data.class_numbers, strict=True)) == numbers
    assert len(data) == 2 * len(inputs.split())
    assert all(row["label"] == numbers[row["name"][0]] for row in data)
    for payload in sum(stored(tmp_path), []):  # as tf.data would read it
        feature = tf.train.Example.FromString(payload).features.feature
        (name,), (number,) = (
            feature["image/class/text"].bytes_list.value,
            feature["image/class/label"].int64_list.value,
        )
        assert numbers[name.decode()] == number


def test_classes_that_clash_are_not_merged_with_other_tools_files(datasets, tmp_path):
    other = written(tmp_path / "a", [example(**{"image/class/label": 0})])
    with pytest.raises(evenshard.DataError, match="number their classes differently"):
        inspected(
            evenshard.Records([datasets / "ab", datasets / "bc", other], label="image/class/label"),
            resplit=True,
        )
