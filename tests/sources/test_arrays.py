"""Arrays come back with their type, shape and values."""

import io
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from row_samples import read

import evenshard
from evenshard import Arrays
from evenshard.errors import DataError, EvenshardError, UsageError
from evenshard.sources.arrays import source
from evenshard.sources.model import open_source
from evenshard.sources.options import Build

NUMERIC = arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.unsigned_integer_dtypes()
NUMERIC |= arrays.floating_dtypes() | arrays.complex_number_dtypes()


@given(
    arrays.arrays(NUMERIC, arrays.array_shapes(max_dims=4, max_side=3)), st.sampled_from("CF"), st.booleans()
)
def test_any_numeric_array_keeps_its_type_shape_and_values(values, order, compressed):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.npz")
        (np.savez_compressed if compressed else np.savez)(path, x=np.asarray(values, order=order))
        found = read(Arrays(path))
    feature = found.schema.features[0]
    assert (feature.dtype, feature.shape) == (values.dtype.name, values.shape[1:])
    np.testing.assert_array_equal(
        np.array(found.column("x")).astype(feature.dtype).reshape(values.shape), values
    )


@settings(max_examples=200)
@given(
    st.sampled_from([np.save, np.savez, np.savez_compressed]),
    st.integers(0, 330),
    st.binary(max_size=3),
    st.booleans(),
)
def test_a_damaged_file_ends_in_rows_or_a_clear_error(save, at, junk, cut):
    save(buffer := io.BytesIO(), np.arange(6).reshape(3, 2))
    data = buffer.getvalue()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.npy").write_bytes(data[:at] + junk + (b"" if cut else data[at + len(junk) :]))
        try:
            found = read(Arrays(Path(folder, "a.npy")))
        except EvenshardError as error:
            assert "a.npy" in str(error) or "array" in str(error)
        else:
            assert found.rows


def test_plain_tensorflow_users_get_the_lists_they_expect():
    given = {
        "v": np.zeros((2, 3), "f4"),
        "s": np.zeros(2, "f4"),
        "n": np.zeros(2, "u1"),
        "ids": np.zeros((2, 3), "i8"),
    }
    found = read(Arrays(given | {"image": np.zeros((2, 4, 4), "u1"), "wide": np.zeros((2, 3))}))
    assert [f.storage for f in found.schema.features[:6]] == [
        "float",
        "float",
        "int64",
        "int64",
        "raw",
        "raw",
    ]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (np.array([5, 2, 5], "u1"), [[5], [2], [5]]),
        (np.array([[5], [2], [5]]), [[5], [2], [5]]),
        (np.array([5.0, 2.0, 5.0]), [[5], [2], [5]]),
        (np.array([True, False, True]), [[1], [0], [1]]),
        (np.eye(3, dtype="f4")[[2, 0, 2]], [[2], [0], [2]]),
        (np.array([[1, 0, 0], [0, 0, 0], [0, 1, 1]]), [[0], [], [1, 2]]),
        (np.array(["b", "a", "b"], object), [[1], [0], [1]]),
        (np.array([1, 2, 2.5]), None),
        (np.array([[1, 0], [0, 1], [3, 4]]), None),
        (np.ones((3, 2, 2), "u1"), None),
    ],
)
def test_labels_are_classes_where_they_can_be_and_keep_their_array(labels, classes, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_ROWS", 1)
    found = read(Arrays({"x": np.arange(3), "y": labels}, label="y"))
    assert np.array_equal(np.reshape(found.column("y"), labels.shape), labels)
    assert [ref["numbers"] for ref in found.refs] == (classes or [[]] * 3)
    if classes:
        assert [np.ravel(value).tolist() for value in found.column(found.schema.label)] == classes


def test_a_nan_label_is_no_label_and_options_override_the_kind():
    given = {"x": np.arange(3), "y": np.array([1, np.nan, 2])}
    for regression, classes in ((None, [["1"], ["2"]]), (True, [[], []])):
        found = read(Arrays(given, label=-1, regression=regression))
        assert [ref["classes"] for ref in found.refs] == classes
        assert [(reject.kind, reject.reason) for reject in found.notes.rejects] == [
            ("unlabelled", "row 1: no label")
        ]
    with pytest.raises(UsageError, match="cannot be classes"):
        read(Arrays({"y": np.full((2, 2), 3)}, label="y", regression=False))


def test_unequal_lengths_are_an_error_that_gives_both():
    with pytest.raises(DataError, match='"x" has 12 rows and "y" has 11'):
        read(Arrays((np.zeros((12, 2)), np.zeros(11))))


def test_nothing_is_unpickled(tmp_path):
    class Loud:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    np.savez(tmp_path / "a.npz", x=np.arange(1), extra=np.array([Loud()]))
    with pytest.raises(DataError, match='"extra" holds pickled Python objects'):
        read(Arrays(tmp_path / "a.npz"))
    assert read(Arrays(tmp_path / "a.npz", drop="extra")).rows == [{"x": 0}]
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("form", ["one file", "a file an array", "a file a split", "folders", "memory"])
def test_names_such_as_x_train_are_ready_made_splits(tmp_path, form):
    splits = {"train": {"x": np.array([1, 2]), "y": np.array([0, 1])}, "test": {"x": np.array([3])}}
    flat = {f"{name}_{split}": values for split in splits for name, values in splits[split].items()}
    if form == "one file":
        np.savez(tmp_path / "all.npz", **flat)
    for key, values in flat.items():
        name, split = key.split("_")
        if form == "a file an array":
            np.save(tmp_path / key, values)
        elif form == "a file a split":
            np.savez(tmp_path / split, **splits[split])
        elif form == "folders":
            (tmp_path / split).mkdir(exist_ok=True)
            np.save(tmp_path / split / name, values)
    found = read(Arrays(splits if form == "memory" else tmp_path, label="y"))
    rows = sorted((row["x"], row["y"], ref["split"]) for row, ref in zip(found.rows, found.refs, strict=True))
    assert rows == [(1, 0, "train"), (2, 1, "train"), (3, None, "test")]
    assert len(set(found.names)) == 3


def test_arrays_that_only_mention_a_split_are_not_one():
    masks = {"train_mask": [True], "test_mask": [False]}
    assert read(Arrays({"x": [5], **masks})).rows == [{"x": 5, "train_mask": 1, "test_mask": 0}]
    given = {"x_train": [1, 2], "x_test": [3], "classes": ["a"]}
    with pytest.raises(DataError, match='"classes" belongs to no split'):
        read(Arrays(given))
    assert read(Arrays(given, drop="classes")).column("x") == [1, 2, 3]


def test_files_of_the_same_arrays_follow_one_another_and_must_agree(tmp_path):
    np.savez(tmp_path / "a", x=np.zeros((1, 2), "f4"), id=["p"])
    np.savez(tmp_path / "b", id=["longer"], x=np.ones((1, 2), ">f4"))
    found = read(Arrays(tmp_path, name_column="id"))
    assert (found.column("x"), found.names) == ([[0, 0], [1, 1]], ["p", "longer"])
    np.savez(tmp_path / "c", id=["q"], x=np.ones((1, 3), "f4"))
    with pytest.raises(DataError, match=r"float32 \(3,\) in c.npz, and of float32 \(2,\) in a.npz"):
        read(Arrays(tmp_path))


def test_a_structured_array_gives_a_feature_for_each_field():
    values = np.array([(1, [0.5, 2])], [("n", ">i2"), ("v", "f4", 2)])
    assert read(Arrays(values)).rows == [{"n": 1, "v": [0.5, 2]}]


@pytest.mark.filterwarnings("ignore:Stored array in format")
@pytest.mark.parametrize("names", [["größe", "重さ"], [f"a_long_name_of_a_field_{i}" for i in range(500)]])
def test_fields_may_have_any_names_and_be_many(tmp_path, names):
    values = np.arange(3 * len(names), dtype="i4").view([(name, "i4") for name in names])
    np.save(tmp_path / "a", values)
    found = read(Arrays(tmp_path / "a.npy"))
    assert found.rows == [dict(zip(names, row, strict=True)) for row in values.tolist()] and found.tasks == 1


def test_a_row_that_no_record_can_hold_is_refused_before_it_is_read(tmp_path):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "u1", (1, 2_300_000_000))  # a sparse file
    with pytest.raises(
        DataError, match='a row of array "x" takes 2,300,000,000 bytes, and a record holds 2 GB'
    ):
        read(Arrays(tmp_path / "x.npy"))


@pytest.mark.parametrize(("shape", "dtype"), [((16, 16), "u1"), ((256,), "f4"), ((64, 64), "i2")])
def test_equal_large_arrays_are_copies_whatever_else_their_rows_hold(shape, dtype):
    x = np.stack([np.full(shape, value, dtype) for value in (1, 2, 1)])
    a, b, c = (
        ref["content"] for ref in read(Arrays({"x": x, "n": [1, 2, 3], "y": x[[1, 1, 0]]}, label="y")).refs
    )
    assert a == c != b and a and b
    small = x.reshape(3, -1)[:, :255]
    assert not any(ref.get("content") for ref in read(Arrays({"x": small, "y": x}, label="y")).refs)


def test_what_was_guessed_of_arrays_is_said(tmp_path):
    for name in "xTrain", "yTrain", "xTest", "yTest":
        np.save(tmp_path / name, np.arange(2))
    assert read(Arrays(tmp_path, label="y")).notes.guesses == [
        'arrays of different names are features of one record: "x", "y"',
        'the label "y" holds classes (see --regression)',
        'the split test, by its name: "xTest", "yTest"',
        'the split train, by its name: "xTrain", "yTrain"',
    ]


def test_na_is_a_class_on_request_and_an_empty_text_never():
    found = read(Arrays({"x": np.arange(3), "y": np.array(["NA", "EU", ""])}, label="y"), keep_na=True)
    assert [ref["classes"] for ref in found.refs] == [["NA"], ["EU"]]


def test_arrays_in_memory_are_split_and_read_back_exactly(tmp_path):
    random = np.random.default_rng(0)
    given = {"x": random.integers(0, 256, (60, 4, 4, 3), "u1"), "z": random.normal(size=(60, 2)) * 1j}
    given |= {"h": random.normal(size=60).astype("f2"), "y": np.arange(60, dtype="i4") % 3}
    built = evenshard.build(Arrays(given, label="y"), tmp_path, split="train=0.8,validation=0.2", quiet=True)
    assert built.statistics["validation"]["classes"] == {"0": 4, "1": 4, "2": 4}
    (batch,) = evenshard.open(tmp_path, "train").batches(100)
    rows = batch["name"].astype(int)
    for name, values in given.items():
        np.testing.assert_array_equal(batch[name], values[rows], strict=True)
    assert built.statistics["train"]["columns"]["x"]["mean"] == pytest.approx(given["x"][rows].mean())


def test_class_numbers_that_do_not_fit_the_label_array_are_stored_beside_it():
    found = read(Arrays((np.zeros(2), np.array([0, 1], np.uint8)), label=-1), label_map={1: 300})
    assert (found.schema.label, found.column("y")) == ("record/label", [0, 1])
    assert found.column("record/label") == [0, 300]


def test_pairs_of_x_and_y_are_ready_made_splits():
    train, test = (np.zeros((2, 3)), np.arange(2)), (np.ones((1, 3)), np.arange(1))
    for pairs in ((train, test), {"train": train, "test": test}):
        found = read(Arrays(pairs, label="y"))
        assert [ref["split"] for ref in found.refs] == ["train", "train", "test"]
        assert found.column("y") == [0, 1, 0]


def test_files_of_masks_are_features_and_not_splits(tmp_path):
    for name in ("x", "train_mask", "test_mask"):
        np.save(tmp_path / name, np.ones(2))
    assert set(read(Arrays(tmp_path)).dtypes) == {"x", "train_mask", "test_mask"}


@pytest.mark.parametrize("dtype", ["u1", "<i2", ">i2"])
def test_large_rows_and_their_statistics_are_exact(tmp_path, dtype):
    x = np.random.default_rng(0).integers(256, size=(60, 40, 64)).astype(dtype)
    y = np.where(np.arange(60) == 7, np.nan, np.arange(60) % 3)
    np.savez(tmp_path / "a.npz", x=x, y=y)
    source = Arrays(tmp_path / "a.npz", label="y")
    result = evenshard.build(source, tmp_path / "ds", split="train=2,test=1", shards=3, quiet=True)
    seen = []
    for split, statistics in result.statistics.items():
        records = list(evenshard.open(tmp_path / "ds", split))
        rows = [int(record["name"].partition(":")[2]) for record in records]
        np.testing.assert_array_equal([record["x"] for record in records], x[rows])
        found = statistics["columns"]["x"]
        assert (found["mean"], found["std"]) == pytest.approx((x[rows].mean(), x[rows].std(ddof=1)), 1e-12)
        seen += rows
    assert sorted(seen) == [row for row in range(60) if row != 7]


def test_an_array_that_changes_during_the_build_is_an_error(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((3, 4096), "u1"))
    reader = open_source(Arrays(tmp_path / "x.npy"), Build(), str(tmp_path))
    scans = [reader.scan(piece, str(tmp_path)) for piece in reader.find(str(tmp_path))]
    _, task = reader.arrange(scans, str(tmp_path))
    batch = reader.inspect(task, None)
    refs = batch.refs.append_column("name", [list("abc")])
    np.save(tmp_path / "x.npy", np.ones((3, 4096), "u1"))
    with pytest.raises(DataError, match="x.npy changed during the build"):
        reader.encode(refs, batch.row_data, batch.schema).joined()
    with pytest.raises(DataError, match="x.npy changed during the build"):
        reader.measure(refs, batch.row_data, batch.schema, np.ones(3, bool))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_member_that_is_shorter_than_the_zip_says_is_a_clear_error(tmp_path, save):
    whole, cut = io.BytesIO(), io.BytesIO()
    np.save(whole, np.arange(1000))
    method = zipfile.ZIP_STORED if save is np.savez else zipfile.ZIP_DEFLATED
    with zipfile.ZipFile(cut, "w", method) as archive:
        archive.writestr("x.npy", whole.getvalue()[:500])
        archive.getinfo("x.npy").file_size = whole.tell()
    (tmp_path / "a.npz").write_bytes(cut.getvalue())
    with pytest.raises(DataError, match="a.npz.* is cut short"):
        read(Arrays(tmp_path / "a.npz"))
