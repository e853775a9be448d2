"""Which files of a table are read, and into which split."""

import pandas as pd
import pytest
from row_samples import read

from evenshard import Table
from evenshard.common.split_names import split_mentioned, split_of_folder, splits_of_files
from evenshard.errors import DataError, UsageError


def put(folder, *names, text="a,b\n1,2\n"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def splits(source, **build):
    return {ref["name"].removesuffix(":0"): ref.get("split") for ref in read(source, **build).refs}


def test_a_file_belongs_to_the_input_that_names_it_most_closely(tmp_path):
    put(tmp_path, "a.csv", "late.csv")
    late = f"test={tmp_path}/late.csv"
    assert splits(Table([tmp_path, late])) == {"a.csv": None, "late.csv": "test"}
    for inputs in [f"train={tmp_path}", late], [f"test={tmp_path}/l*", f"train={tmp_path}"]:
        assert splits(Table(inputs)) == {"a.csv": "train", "late.csv": "test"}
    with pytest.raises(DataError, match="late.csv is in both --input test=.* and --input train="):
        read(Table([late, f"train={tmp_path}/late.csv"]))


@pytest.mark.parametrize(
    "expected",
    [
        {"mnist_train.csv": "train", "mnist_test.csv": "test", "extra.csv": None},
        {"KDD.txt": None, "KDDTest.txt": "test"},
        {"blood_test_train.csv": "train", "blood_test_val.csv": "validation", "more.csv": None},
        {"train/blood_test.csv": "train", "val/b.csv": "validation"},
        {"split=train/0.csv": "train", "split=test/0.csv": "test"},
        {"train_delays.csv": None, "buses.csv": None},
    ],
)
def test_a_split_word_counts_where_it_can_mean_nothing_else(expected):
    assert splits_of_files(list(expected)) == list(expected.values())


@pytest.mark.parametrize(
    "names",
    [["blood_test_2019.csv", "cases.csv"], ["train/test.csv", "val/a.csv"], ["train_test.csv", "val.csv"]],
)
def test_a_split_word_that_may_mean_something_else_is_an_error_with_a_way_out(tmp_path, names):
    put(tmp_path, *names)
    with pytest.raises(DataError, match=f"cannot tell whether {names[0]} is the split .* --input test=PATH"):
        read(Table(tmp_path))
    assert set(splits(Table(f"train={tmp_path}")).values()) == {"train"}
    assert splits(Table(tmp_path), resplit=True) == dict.fromkeys(names)


def test_all_ways_of_finding_a_split_in_one_name_agree():
    assert split_mentioned("blood_test_train.csv") == "train"
    assert splits_of_files(["blood_test_val.csv"], alone=True) == [split_mentioned("blood_test_val.csv")]
    folders = ["Training", "val2017", "seg_test", "blood_test", "test.csv", "latest"]
    assert list(map(split_of_folder, folders)) == ["train", "validation", "test", None, None, None]


def test_part_files_are_read_and_a_file_that_might_be_data_is_never_passed_over(tmp_path):
    put(tmp_path, "part-00000", "sample.csv", "_SUCCESS", "Index", "notes.md")
    found = read(Table(tmp_path))
    assert found.names == ["part-00000:0", "sample.csv:0"]
    assert 'not read, by the suffix: "notes.md"' in found.notes.guesses
    for name in "xaa", "rows.001", "big.csv.zst":
        put(tmp_path, name)
        with pytest.raises(DataError, match=f"cannot tell whether {name} is data.*--input"):
            read(Table(tmp_path))
        (tmp_path / name).unlink()


def test_folders_such_as_country_de_are_columns(tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3], "year": [2020, 2021, 2021], "country": ["a/b c", "de", None]})
    frame.to_parquet(tmp_path / "parquet", partition_cols=["year", "country"])
    found = read(Table(tmp_path / "parquet"), group_by="year")
    assert sorted((*row.values(), ref["group"]) for row, ref in zip(found.rows, found.refs, strict=True)) == [
        (1, 2020, "a/b c", "2020"),
        (2, 2021, "de", "2021"),
        (3, 2021, None, "2021"),
    ]
    assert found.notes.guesses == ['columns from the folders\' names: "year", "country"']
    with pytest.raises(UsageError, match="give the label's name"):
        read(Table(tmp_path / "parquet", label=-1))
    put(tmp_path / "csv", "day=7/part-00000", text="1.5,2\n2.5,3\n")
    assert read(Table(tmp_path / "csv")).rows[0] == {"features": [1.5, 2], "day": 7}


def test_every_guess_is_said_and_none_that_an_option_settled(tmp_path):
    put(tmp_path, "train.csv", "test.csv", text="Prices of May\nk;y\na;1,5\nb;2\nc;3\nTotal;6,5\n")
    assert read(Table(tmp_path, label="y")).notes.guesses == [
        '"test.csv", "train.csv": separator \';\', a header, 1 title row at the top, a row of totals at the end',
        "the decimal mark is ',' (see --decimal)",
        'the label "y" is a regression target (see --no-regression)',
        'the split test, by its name: "test.csv"',
        'the split train, by its name: "train.csv"',
    ]
    put(tmp_path, "test.csv", text="k;y\na;1,5\n")
    told = Table(
        f"test={tmp_path}/test.csv", label="y", separator=";", header=True, decimal=",", regression=True
    )
    assert read(told).notes.guesses == []
