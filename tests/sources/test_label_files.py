"""A label file gives the right classes and features, or an error that names the flag that decides."""

import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pictures import jpeg, look, tree

from evenshard import DataError, UsageError

PHOTO = jpeg(1)


@pytest.fixture
def labelled(tmp_path):
    """Looks at images called 0.jpg, 1.jpg and so on, under a header and a row for each."""

    def labelled(header, rows, build=None, flag="labels", **options):
        text = "".join([header + "\n" if header else "", *(f"{n}.jpg,{row}\n" for n, row in enumerate(rows))])
        tree(tmp_path, {"labels.csv": text} | {f"in/{n}.jpg": PHOTO for n in range(len(rows))})
        return look(tmp_path / "in", build, **{flag: tmp_path / "labels.csv"}, **options)

    return labelled


def classes(found):
    return ["+".join(found.classes[f"{n}.jpg"] or ()) for n in range(len(found.rows))]


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("image,sex,dx", ["m,mel", "f,nv"]),
        ("image,mel,nv,age", ["1,0,40", "0,1,41"]),
        ("image,class,target", ["a,0", "a,1"]),
        ("image,caption,width", ["a cat,5", "a dog,6"]),
    ],
)
def test_of_several_columns_none_is_taken_for_the_class(labelled, header, rows):
    with pytest.raises(DataError, match="cannot tell which column.*--label COLUMN.*--no-label"):
        labelled(header, rows)
    found = labelled(header, rows, no_label=True)
    assert not found.numbers and set(header.split(",")[1:]) <= set(found.features)


@pytest.mark.parametrize(
    ("header", "rows", "build", "column"),
    [
        ("image,dx", ["a", "b"], {}, "dx"),
        ("image,label_text", ["a", "b"], {}, "label_text"),
        ("image,sex,label", ["m,a", "f,b"], {}, "label"),
        ("image,class_name,class_id", ["a,4", "b,2"], {}, "class_name"),
        ("image,patient,dx", ["7,a", "8,b"], {"group_by": "patient"}, "dx"),
    ],
)
def test_the_one_plausible_column_is_taken_and_printed(labelled, header, rows, build, column):
    found = labelled(header, rows, build)
    assert classes(found) == ["a", "b"] and f'classes from the column "{column}"' in found.guesses


def test_label_names_columns_of_flags(labelled):
    table = "image,mel,nv,age", ["1,0,40", "1.0,1,41", "0,0,42"]
    found = labelled(*table, label=["mel", "NV"])
    assert classes(found) == ["mel", "mel+nv", ""] and found.rows["2.jpg"]["column/age"] == 42
    with pytest.raises(DataError, match='"age" holds "40"'):
        labelled(*table, label=["mel", "age"])


@pytest.mark.parametrize("header", ["text", "label", "what"])
def test_captions_are_a_feature(labelled, header):
    found = labelled(f"file_name,{header}", [f"a photo of thing {n} on a table" for n in range(12)])
    assert not found.numbers and found.rows["3.jpg"][f"column/{header}"] == "a photo of thing 3 on a table"


def test_every_caption_of_an_image_is_kept(tmp_path):
    text = "image,caption,place\na.jpg,one,x\nb.jpg,two,y\na.jpg,three,x\n"
    tree(tmp_path, {"a.jpg": PHOTO, "b.jpg": PHOTO, "l.csv": text})
    rows = look(tmp_path, labels=tmp_path / "l.csv", no_label=True).rows.values()
    assert [(row["column/caption"], row["column/place"]) for row in rows] == [
        (["one", "three"], "x"),
        (["two"], "y"),
    ]


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("label", ["terrier", "bull\u00a0terrier"], ["terrier", "bull terrier"]),
        ("label", ["\"['a', 'b c']\"", "['a']", "[]"], ["a+b c", "a", ""]),
        ("label", ["0 1 0", "1 0 1"], ["1", "0+2"]),
        ("label", ['"[0.0, 1.0]"', '"[1.0, 0.0]"'], ["1", "0"]),
        ("label", ["1-5", "6-9"], ["1-5", "6-9"]),
        ("tags", ["a b", "a c", "b c", "a b c"], ["a+b", "a+c", "b+c", "a+b+c"]),
    ],
)
def test_cells_that_have_one_reading(labelled, header, cells, expected):
    assert classes(labelled(f"file,{header}", cells)) == expected


@pytest.mark.parametrize("cells", [["a", "b", "a b", "a c"], ["a", '"a,c"']])
def test_cells_that_may_be_one_class_or_several_need_a_separator(labelled, cells):
    with pytest.raises(DataError, match="may be one class or 2: pass --label-separator"):
        labelled("file,label", cells)
    assert classes(labelled("file,label", cells, label_separator=cells[-1].strip('"')[1]))[-1] == "a+c"
    assert classes(labelled("file,label", cells, label_separator="none"))[-1] == cells[-1].strip('"')


def test_a_list_with_a_flag_for_each_finding_has_a_class_for_each(labelled):
    assert classes(labelled("", ["1 0 0", "0 1 1"], flag="list")) == ["0", "1+2"]


@pytest.mark.parametrize("cells", [["1 -1 1", "-1 1 1"], ["4 8 20 30", "5 9 21 31"], ["0.5", "1.5"]])
def test_a_list_with_columns_or_quantities_is_no_list_of_classes(labelled, cells):
    with pytest.raises(DataError, match="as --labels"):
        labelled("", cells, flag="list")


def test_na_is_a_class_on_request(labelled):
    assert "--keep-na" in labelled("file,region", ["EU", "NA"]).rejects["1.jpg"]
    assert classes(labelled("file,region", ["EU", "NA"], {"keep_na": True})) == ["EU", "NA"]


def test_numbers_are_classes_or_a_target_as_told(labelled, tmp_path):
    assert labelled("file,age", ["30", "41"], regression=True).label == "age"
    assert classes(labelled("file,size", ["0.5", "1.5"], regression=False)) == ["0.5", "1.5"]
    with pytest.raises(DataError, match="holds text"):
        labelled("file,age", ["30", "old"], regression=True)
    with pytest.raises(UsageError, match="--label is about a column"):
        look(tmp_path / "in", label="age")


def test_padded_folders_are_the_label_files_classes_and_train_is_never_left_unlabelled(tmp_path):
    files = ["a/00000/1.jpg", "a/00002/1.jpg", "b/t0.jpg", "b/t1.jpg", "c/1.jpg", "d/cat/1.jpg"]
    labels = tree(tree(tmp_path, files), {"l.csv": "file;class\nt0.jpg;0\nt1.jpg;2"}) / "l.csv"

    def with_train(folder):
        return look({"train": tmp_path / folder, "test": tmp_path / "b"}, labels=labels)

    assert with_train("a").numbers == {"0": 0, "2": 2} and with_train("a").classes["00002/1.jpg"] == ["2"]
    with pytest.raises(DataError, match="no image of train has a label"):
        with_train("c")
    with pytest.raises(DataError, match="shares no class"):
        with_train("d")


def test_labels_of_images_that_a_list_leaves_out_are_no_rejects(labelled, tmp_path):
    found = labelled("file,label", ["a", "b"], list=tree(tmp_path, {"list": "1.jpg"}) / "list")
    assert (found.classes, found.rejects) == ({"1.jpg": ["b"]}, {})


@pytest.mark.parametrize("flag", ["list", "labels", "boxes"])
def test_a_huge_file_is_refused_before_it_is_read(tmp_path, flag):
    tree(tmp_path, {"in/a.jpg": PHOTO, "big.csv": "a.jpg"})
    os.truncate(tmp_path / "big.csv", 1_200_000_000)
    with pytest.raises(DataError, match="big.csv is over 1 GB"):
        look(tmp_path / "in", **{flag: tmp_path / "big.csv"})


ROWS = [
    {"file": "a.jpg", "labels": ["x y", "z"], "code": "007", "n": 2**60, "vector": [0.5, 1.5], "ok": True},
    {"file": "b.jpg", "labels": [], "code": "2020-01-01", "n": None, "vector": [2.5, 3.0], "ok": False},
]


@pytest.mark.parametrize("form", ["lines", "array", "parquet"])
def test_json_lines_and_parquet_keep_their_types(tmp_path, form):
    lines = "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))
    tree(
        tmp_path, {"in/a.jpg": PHOTO, "in/b.jpg": PHOTO, "lines": lines, "array": json.dumps(ROWS, indent=1)}
    )
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "parquet")
    found = look(tmp_path / "in", labels=tmp_path / form)
    for row in ROWS:
        built = found.rows[row["file"]]
        assert built["classes"] == row["labels"]
        assert all(built[f"column/{key}"] == row[key] for key in ("code", "n", "vector", "ok"))
    assert (found.features["vector"].dtype, found.features["vector"].shape) == ("float32", (2,))


def test_a_damaged_json_line_is_rejected_by_its_number(tmp_path):
    tree(tmp_path, {"a.jpg": PHOTO, "l.jsonl": '{"file": "a.jpg", "label": 1}\n{"file": "b.j'})
    assert "l.jsonl line 2: not valid JSON" in "".join(
        look(tmp_path, labels=tmp_path / "l.jsonl").rejects.values()
    )


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**40), 2**40)
    | st.floats(width=32, allow_nan=False)
    | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=5,
)


@given(st.lists(JSON, min_size=2, max_size=2), st.booleans())
def test_any_json_values_come_back_as_themselves_or_as_json(tmp_path_factory, values, one_image):
    names = ["a.jpg", "a.jpg" if one_image else "b.jpg"]
    text = "\n".join(
        json.dumps({"file": name, "v": value}) for name, value in zip(names, values, strict=True)
    )
    root = tree(tmp_path_factory.mktemp("json"), {"a.jpg": PHOTO, "b.jpg": PHOTO, "l.jsonl": text})
    found = look(root, labels=root / "l.jsonl", no_label=True)
    stored = [row["column/v"] for row in found.rows.values()]
    if not one_image:
        for value, back in zip(values, stored, strict=True):
            gaps_filled = isinstance(value, list) and None in value
            assert back == value or back == json.dumps(value, ensure_ascii=False) or gaps_filled
