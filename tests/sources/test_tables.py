"""Columns, labels, files and whole builds of tables."""

import datetime
import decimal
import json
import math
import uuid
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from row_samples import read, read_text, stored
from tensorflow_metadata.proto.v0 import statistics_pb2

import evenshard
from evenshard import Table
from evenshard.errors import DataError, UsageError
from evenshard.format.record_schema import Feature
from evenshard.sources.tables import typed
from evenshard.stats.accumulators import merge
from evenshard.stats.column_stats import describe_columns, measure_columns


def test_ids_and_words_stay_text_and_gaps_are_never_zero():
    big = 2**62 + 1
    found = read_text(f"id,word,n,x,long\n001,null,{big},?,{2**70}\n01,NA,NA,NaN,1\n1,fine,,0.5,2\n")
    assert found.column("id") == ["001", "01", "1"]
    assert found.column("word") == ["null", "NA", "fine"]
    assert found.column("n") == [big, None, None]
    assert found.column("x") == [None, None, 0.5]
    assert found.column("long") == [str(2**70), "1", "2"]


def test_numbers_with_no_header_are_one_vector_beside_the_label():
    found = read_text("0.5 -1 2e1 12.0\n1.5 NA 3 7\n", label=-1)
    assert found.rows[0] == {"features": [0.5, -1, 20], "label": 12}
    assert math.isnan(found.rows[1]["features"][1])
    assert (found.schema.label, found.schema.integer_labels) == ("label", True)
    assert read_text("7,0,255\n3,9,8\n", label=0).dtypes == {"label": "int64", "features": "int64"}
    assert read_text("1.5,a,x\n2.5,a,y\n", label=-1).rows[0] == {
        "c0": 1.5,
        "c1": "a",
        "label": "x",
        "record/label": 0,
    }
    assert read_text("1.5,2\n2.5,3\n", pack="none").rows[0] == {"c0": 1.5, "c1": 2}
    assert read_text(f"1.5,{2**60 + 1}\n2.5,3\n").column("c1") == [2**60 + 1, 3]


def test_columns_are_picked_dropped_typed_and_packed():
    text = "id,p1,p2,zip,junk,y\nk,1,2,501,x,0\nm,3,4,502,y,1\n"
    found = read_text(text, label="Y", name_column="id", drop="junk", types=["zip=text"], pack=["p=p*"])
    assert (found.rows[1], found.names) == ({"p": [3, 4], "zip": "502", "y": 1}, ["k", "m"])
    assert read_text(text, columns=["1:3"], types={"p2": "float64"}).dtypes == {
        "p1": "int64",
        "p2": "float64",
    }
    assert read_text(text, columns="zip,id").rows[0] == {"id": "k", "zip": 501}
    with pytest.raises(UsageError, match='--label: there is no "z" among the 6 columns: "id"'):
        read_text(text, label="z")
    with pytest.raises(DataError, match='column "junk" is not all numbers'):
        read_text(text, pack={"p": ["p1", "junk"]})


def test_a_value_that_does_not_fit_its_given_type_rejects_its_row():
    found = read_text(f"n,x\n007,1\n2.5,1\nabc,1\n{2**63},1\n4.0,1\n", types={"n": "int64"})
    assert (found.column("n"), found.names) == ([7, 4], ["t.csv:0", "t.csv:4"])
    assert found.notes.rejects[0].reason == 't.csv line 3: "2.5" in column "n" is not int64'
    assert len(found.notes.rejects) == 3


def test_a_row_with_no_label_is_rejected_and_never_a_class():
    found = read_text("x,y\n1,a\n2,NA\n3,\n4,?\n5,None\n6,e\u0301\n7,\u00e9\n", label="y")
    assert found.column("y") == ["a", "None", "é", "é"]
    assert [(r.kind, r.reason) for r in found.notes.rejects] == [
        ("unlabelled", f"t.csv line {n}: no label") for n in (3, 4, 5)
    ]


def test_a_label_with_fractions_is_a_target_unless_an_option_says_otherwise():
    def classes(values, **options):
        found = read_text("x,y\n" + "".join(f"1,{value}\n" for value in values), label="y", **options)
        return [ref["classes"] for ref in found.refs], found.column("y")

    assert classes(["0.5", "2"]) == ([[], []], [0.5, 2])
    assert classes(["0.5", "0.50"], regression=False) == ([["0.5"], ["0.5"]], ["0.5", "0.5"])
    assert classes(["-1", "12.0"]) == ([["-1"], ["12"]], [-1, 12])
    assert classes(["3", "4"], regression=True) == ([[], []], [3, 4])
    assert classes(["0.5", "1", "oops"], regression=True) == ([[], []], [0.5, 1])
    with pytest.raises(DataError, match="both words and fractions"):
        classes(["0.5", "1", "oops"])


def test_files_are_matched_by_column_name_and_their_rows_named_apart(tmp_path):
    for folder, text in {"may": "a,b\n1,x\n", "june": "b;a\ny;2.5\n"}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "day.csv").write_text(text)
    paths = [tmp_path / "may" / "day.csv", tmp_path / "june" / "day.csv"]
    found = read(Table(paths))
    assert found.rows == [{"a": 1.0, "b": "x"}, {"a": 2.5, "b": "y"}]
    assert found.names == ["may/day.csv:0", "june/day.csv:0"]
    assert read(Table(paths[::-1])).schema == found.schema
    paths[1].write_text("a,c\n1,2\n")
    with pytest.raises(DataError, match='lacks "[bc]", unlike'):
        read(Table(paths))


@pytest.mark.parametrize("zipped", [False, True])
def test_files_named_train_and_test_are_splits_and_test_may_have_no_label(tmp_path, zipped):
    contents = {"train.csv": "x,y\n1,a\n", "test.csv": "x\n2\n3\n", "README.txt": "About", ".DS_Store": "?"}
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        (tmp_path / "all").mkdir()
        for name, text in contents.items():
            archive.writestr(name, text)
            (tmp_path / "all" / name).write_text(text)
    found = read(Table(tmp_path / ("all.zip" if zipped else "all"), label=-1))
    rows = sorted((row["x"], row["y"], ref["split"]) for row, ref in zip(found.rows, found.refs, strict=True))
    assert rows == [(1, "a", "train"), (2, None, "test"), (3, None, "test")]
    assert sum(found.notes.skipped.values()) == 2 and not found.notes.rejects


def test_rows_hash_by_their_values_less_label_and_name():
    found = read_text("id,a,b,y\np,1,x,0\nq,1,x,1\nr,,x,0\ns,0,x,0\nt,1,,0\n", label="y", name_column="id")
    hashes = [ref["hash"] for ref in found.refs]
    assert hashes[0] == hashes[1] and len(set(hashes)) == 4


def test_parquet_pandas_and_arrow_give_the_records_of_the_csv(shared, tmp_path, monkeypatch):
    path = shared / "penguins" / "penguins.csv"
    frame = pd.read_csv(
        path, dtype_backend="pyarrow", keep_default_na=False, na_values={n: ["NA"] for n in range(2, 6)}
    )
    frame.to_parquet(tmp_path / "p.parquet", row_group_size=200)
    expected = read(Table(path, label="species")).rows
    monkeypatch.setattr(typed, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(typed, "_LARGEST", 4000)
    shuffled_index = frame.set_axis(frame.index[::-1].tolist()).astype({"species": "category"})
    for source in (tmp_path / "p.parquet", shuffled_index, pa.table(frame)):
        found = read(Table(source, label="species"))
        assert found.rows == expected and found.tasks > 5
    assert found.names[:2] == ["0", "1"]


def test_typed_columns_of_every_usual_kind_are_kept():
    table = pa.table(
        {
            "flag": [True, None],
            "blob": [b"\0\xff", None],
            "day": [datetime.date(2020, 1, 2), None],
            "price": [decimal.Decimal("1.50"), None],
            "huge": pa.array([2**64 - 1, 1], pa.uint64()),
            "tokens": [[1, 2], []],
            "words": [["a"], None],
            "vector": pa.array([[0.5, 1], [2, 3]], pa.list_(pa.float64(), 2)),
            "point": [{"x": 1}, {"x": 2}],
            "digits": ["1", "2"],
            "nothing": [None, None],
            "tags": [["b", "a"], ["a"]],
        }
    )
    first, second = read(Table(table, label="tags")).rows
    assert list(first.values()) == [
        1, b"\0\xff", "2020-01-02", 1.5, str(2**64 - 1), [1, 2], ["a"], [0.5, 1], 1, "1", None, ["b", "a"], [1, 0]
    ]  # fmt: skip
    assert list(second.values()) == [None, None, None, None, "1", [], None, [2, 3], 2, "2", None, ["a"], [0]]
    with pytest.raises(DataError, match='"deep" is a map, a nested list'):
        read(Table(table.append_column("deep", pa.array([[[1]], [[2]]]))))
    with pytest.raises(DataError, match="the table cannot be read"):
        read(Table(pd.DataFrame({"mixed": [1, "a"]})))


@pytest.mark.parametrize("form", ["parquet", "stream", "memory"])
def test_uuids_and_json_are_text_and_arrow_streams_are_read(tmp_path, form):
    key = uuid.UUID(int=2**100 + 7)
    table = pa.table(
        {"id": pa.array([key.bytes, None], pa.uuid()), "doc": pa.array(['{"a": 1}', None], pa.json_())}
    )
    if form == "parquet":
        pq.write_table(table, tmp_path / "t.parquet", store_schema=False)
    elif form == "stream":
        with pa.ipc.new_stream(tmp_path / "t.arrow", table.schema) as writer:
            writer.write_table(table, 1)
    found = read(Table(table if form == "memory" else tmp_path))
    assert found.rows == [{"id": str(key), "doc": '{"a": 1}'}, {"id": None, "doc": None}]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([2_460_000.5 + i / 1440 for i in range(100)], "float64"),
        ([0, 48.856613, 48.856721], "float64"),
        ([1.6e9 + 0.5, 1.7e9], "float64"),
        ([1e-60, 1], "float64"),
        ([i / 7 for i in range(100)], "float32"),
        ([2_460_000.5, 2_460_000.75, 2.0**40], "float32"),
        ([0, 0.1, 0.1, math.inf], "float32"),
    ],
)
def test_float32_is_used_only_where_it_blurs_nothing(values, dtype):
    lines = "".join(f"{value!r},1\n" for value in values)
    assert read_text("x,n\n" + lines).dtypes["x"] == dtype
    assert read_text(lines, header=False).dtypes["features"] == dtype
    assert read(Table(pa.table({"x": values, "list": [[value] for value in values]}))).dtypes == {
        "x": dtype,
        "list": dtype,
    }


def test_long_texts_and_vectors_that_are_equal_are_copies_and_short_ones_are_not():
    long = "x" * 100
    found = read_text(
        f"n,text,y\n1,{long},a\n2,{long},b\n3,{long}!,a\n4,{long[1:]},{long}\n5,,a\n", label="y"
    )
    a, b, c, short, empty = (ref["content"] for ref in found.refs)
    assert a == b != c and a and c and short == empty == 0
    a, b, c = (
        ref["content"]
        for ref in read_text("".join("1.5," * 256 + f"{y}\n" for y in (1, 2, 2)), label=-1).refs
    )
    assert a == b == c != 0


def test_keep_na_makes_classes_of_words_but_not_of_empty_cells():
    def classes(*labels):
        found = read_text("x,y\n" + "".join(f"1,{y}\n" for y in labels), {"keep_na": True}, label="y")
        return [name for ref in found.refs for name in ref["classes"]], found.dtypes["y"]

    assert classes("NA", "EU", "", "null") == (["NA", "EU", "null"], "string")
    assert classes("1", "None", "", "2") == (["1", "None", "2"], "string")
    assert classes("1", "", "2") == (["1", "2"], "int64")


def test_polars_categories_and_string_views_are_text():
    frame = pl.DataFrame(
        {"a": ["x", None], "b": [["p"], []], "y": pl.Series(["q", "r"], dtype=pl.Categorical)}
    )
    assert read(Table(frame)).rows == [{"a": "x", "b": ["p"], "y": "q"}, {"a": None, "b": [], "y": "r"}]


def test_a_group_pattern_is_matched_against_the_name_or_else_the_file(tmp_path):
    (path := tmp_path / "ann_1.csv").write_text("id,x\nbo_1,1\ncy_2,2\n")
    assert [ref["group"] for ref in read(Table(path), group_by="{group}_*").refs] == ["ann", "ann"]
    assert [ref["group"] for ref in read(Table(path, name_column="id"), group_by="{group}_*").refs] == [
        "bo",
        "cy",
    ]
    with pytest.raises(DataError, match="ann_1.csv does not fit"):
        read(Table(path), group_by="{group}-*")


def test_a_damaged_parquet_file_is_named(tmp_path):
    pq.write_table(pa.table({"a": range(100)}), path := tmp_path / "cut.parquet")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DataError, match="cut.parquet is cut short or damaged"):
        read(Table(path))


def test_quantiles_of_a_sample_are_within_their_stated_error_and_moments_are_exact():
    random = np.random.default_rng(0)
    values = np.sort(random.lognormal(size=200_000)) + 1e9
    table = pa.table(
        {"x": values, "id": pa.array(np.arange(200_000) + 2**60), "t": np.arange(200_000).astype(str)}
    )
    features = [
        Feature("x", "float64", "raw"),
        Feature("id", "int64", "int64"),
        Feature("t", "string", "bytes"),
    ]
    measured = {}
    for start in range(0, 200_000, 50_000):
        merge(measured, measure_columns(table.slice(start, 50_000), features, random.random(50_000) < 0.1))
    found, missing = describe_columns(measured, features)
    assert (found["x"]["mean"], found["x"]["std"]) == pytest.approx(
        (values.mean(), values.std(ddof=1)), rel=1e-7
    )
    assert 0 < found["x"]["quantile_error"] < 0.012 and not missing
    for share, value in found["x"]["quantiles"].items():
        assert abs(np.mean(values <= value) - float(share)) <= found["x"]["quantile_error"]
    assert found["id"]["max"] == 2**60 + 199_999
    assert (found["t"]["distinct"], found["t"]["top_exact"], found["t"]["top"][0]["count"]) == (
        None,
        False,
        1,
    )


@pytest.fixture(scope="module")
def penguins(shared, tmp_path_factory):
    folder, path = tmp_path_factory.mktemp("penguins"), shared / "penguins" / "penguins_raw.csv"
    renamed = {"Adelie Penguin (Pygoscelis adeliae)": "Adelie"}
    options = {
        "split": "train=0.8,validation=0.2",
        "label_map": renamed,
        "group_by": "Individual ID",
        "shards": 3,
    }
    built = evenshard.build(Table(path, label="Species"), folder, quiet=True, **options)
    return folder, built.manifest, pd.read_csv(path).replace(renamed)


def test_every_row_is_stored_once_with_its_values_and_no_group_is_parted(penguins):
    folder, manifest, frame = penguins
    train, validation = (stored(folder, manifest, split) for split in ("train", "validation"))
    rows = sorted(
        train + validation, key=lambda row: int(row["record/name"].removeprefix("penguins_raw.csv:"))
    )
    assert [row["Species"] for row in rows] == frame["Species"].tolist()
    assert [manifest.classes[row["record/label"]] for row in rows] == frame["Species"].tolist()
    for name in frame.select_dtypes("number"):
        np.testing.assert_array_equal(
            np.array([row[name] for row in rows], np.float32), frame[name].astype(np.float32)
        )
    assert not {row["Individual ID"] for row in train} & {row["Individual ID"] for row in validation}


def test_statistics_equal_pandas_in_json_and_for_tfdv(penguins):
    folder, manifest, frame = penguins
    statistics = json.loads((folder / "statistics.json").read_bytes())
    for dataset in statistics_pb2.DatasetFeatureStatisticsList.FromString(
        (folder / "statistics.pb").read_bytes()
    ).datasets:
        part = frame.loc[
            [int(row["record/name"].split(":")[1]) for row in stored(folder, manifest, dataset.name)]
        ]
        columns, protos = (
            statistics.pop(dataset.name)["columns"],
            {f.path.step[0]: f for f in dataset.features},
        )
        assert dataset.num_examples == len(part)
        for name in part.select_dtypes("number"):
            ours, theirs, proto = columns[name], part[name], protos[name].num_stats
            assert (ours["count"], ours["missing"]) == (theirs.count(), theirs.isna().sum())
            for key in ("mean", "std", "min", "max"):
                assert ours[key] == pytest.approx(theirs.agg(key), rel=1e-12)
            assert list(ours["quantiles"].values()) == pytest.approx(
                theirs.quantile([*map(float, ours["quantiles"])]).tolist()
            )
            assert (
                ours["histogram"]["counts"]
                == np.histogram(theirs.dropna(), ours["histogram"]["edges"])[0].tolist()
            )
            assert (proto.std_dev, proto.median) == pytest.approx((theirs.std(ddof=0), theirs.median()))
            assert proto.common_stats.num_non_missing == theirs.count()
        counts = part["Island"].value_counts().to_dict()
        assert {top["value"]: top["count"] for top in columns["Island"]["top"]} == counts
        assert {top.value: top.frequency for top in protos["Island"].string_stats.top_values} == counts
    assert not statistics


def test_twelve_rows_split_two_to_one_give_eight_and_four(tmp_path):
    frame = pd.DataFrame({"x": np.arange(13) / 2, "y": [*range(12), None]})
    manifest = evenshard.build(Table(frame, label="y"), tmp_path, split="train=2,test=1", quiet=True).manifest
    assert {name: split.records for name, split in manifest.splits.items()} == {"train": 8, "test": 4}
    assert manifest.rejected == 1 and manifest.class_numbers == tuple(range(12))


@pytest.mark.parametrize(
    "splits",
    [
        {"adult.data": None, "adult.test": "test"},
        {"blood_test_train.csv": "train", "blood_test_val.csv": "validation"},
        {"blood_test_2020.csv": None, "blood_test_2021.csv": None},
        {"KDDTrain+.txt": "train", "KDDTest+.txt": "test"},
        {"sat.trn": "train", "sat.tst": "test"},
        {"test.csv": None},
    ],
)
def test_a_file_named_as_held_out_is_never_mixed_into_train(tmp_path, splits):
    for name in splits:
        (tmp_path / name).write_text("a,b\n1,2\n")
    assert {ref["name"][:-2]: ref.get("split") for ref in read(Table(tmp_path)).refs} == splits


def test_train_is_divided_beside_a_named_test_set_and_unlabelled_rows_never_join_it(tmp_path):
    (tmp_path / "train.csv").write_text("a,y\n1,0\n2,1\n")
    (tmp_path / "test.csv").write_text("a\n3\n")
    found = read(Table([tmp_path / "train.csv", f"test={tmp_path}/test.csv"], label="y"))
    assert [ref.get("split") for ref in found.refs] == [None, None, "test"]
    found = read(Table(tmp_path, label="y"), resplit=True)
    assert found.names == ["train.csv:0", "train.csv:1"]
    assert [reject.reason for reject in found.notes.rejects] == ["test.csv line 2: no label"]


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_a_moment_is_one_text_in_any_unit(unit):
    texts = ["2020-01-02 10:00:00", "2020-01-02 10:00:00.05", None]
    local = pa.array(texts).cast(pa.timestamp(unit))
    found = read(Table(pa.table({"local": local, "utc": local.cast(pa.timestamp(unit, "UTC"))})))
    assert found.column("local") == texts
    assert found.column("utc") == [text and text + "Z" for text in texts]


def test_a_wide_table_is_sampled_by_its_cells_and_the_summary_names_packing(tmp_path):
    values = np.random.default_rng(0).random((5000, 2500), np.float32)
    result = evenshard.build(Table(pd.DataFrame(values).add_prefix("c")), tmp_path, quiet=True)
    last = result.statistics["train"]["columns"]["c2499"]
    assert 3800 < last["sample"] < 4200 and last["mean"] == pytest.approx(values[:, -1].mean(dtype=float))
    assert abs((values[:, -1] < last["quantiles"]["0.5"]).mean() - 0.5) < last["quantile_error"] < 0.03
    assert "2,500 numeric columns would be smaller, and faster to read, as one vector" in result.summary
