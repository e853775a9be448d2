"""What a table or an array means depends neither on its size nor on where its batches end."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from row_samples import read, read_text

from evenshard import Arrays, Table
from evenshard.errors import DataError, EvenshardError
from evenshard.sources.arrays import source as array_source
from evenshard.sources.tables import cutting, text_file, tokenizer, typed

CELLS = [
    *("1", "2", "-3", "", "NA", "0.5", "0.50", "1.0", "2460000.51", "2460000.52", str(2**60), "007"),
    *("01.2020", "03.1415", "word", "Total", "x" * 100, '"two\nlines"', '"a ""b"", c"', '5" nail', " 4 "),
    *('"2,5"', '"1,200"', "1.200"),
]
# A column is mostly of one or two kinds of cell, as real ones are.
COLUMN = st.lists(st.sampled_from(CELLS), min_size=1, max_size=3).flatmap(
    lambda kinds: st.lists(st.sampled_from(kinds), min_size=12, max_size=12)
)
ODD_ROW = st.tuples(
    st.integers(0, 12), st.sampled_from([[], ["", "", ""], ["a", "b", "y"], ["1"], ["Total", "2", "2"]])
)


@contextlib.contextmanager
def sizes(block_cells, span=2**40, head=2**18):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_file, "BLOCK_CELLS", block_cells)
        patch.setattr(text_file, "HEAD", head)
        patch.setattr(cutting, "SPAN", span)
        patch.setattr(cutting, "_LOOK_BACK", 40)
        patch.setattr(tokenizer, "_TAIL", 10)
        patch.setattr(typed, "BLOCK_BYTES", block_cells * 8)
        patch.setattr(array_source, "BLOCK_ROWS", block_cells)
        yield


def dataset(source, **build):
    """All that a build's result follows from, or the kind of error."""
    try:
        found = read(source, **build)
    except EvenshardError as error:
        return type(error)
    refs = [[ref["hash"], ref.get("content", 0), ref["classes"]] for ref in found.refs]
    rejects = sorted(reject.reason for reject in found.notes.rejects)
    notes = dict(found.notes.skipped), dict(found.notes.repairs), found.notes.guesses
    return found.schema, repr(found.rows), found.names, refs, rejects, notes


@settings(max_examples=100)
@given(
    st.tuples(COLUMN, COLUMN, COLUMN),
    st.lists(ODD_ROW, max_size=2),
    st.sampled_from(",;"),
    st.sampled_from([None, True, False]),
    st.booleans(),
    st.tuples(st.integers(1, 20), st.integers(30, 400)),
)
def test_a_csv_gives_the_same_dataset_in_batches_of_any_size(
    cells, odd, separator, regression, keep_na, small
):
    rows = list(zip(*cells, strict=True))
    for at, row in odd:
        rows.insert(at, row)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "t.csv")
        path.write_text("".join(separator.join(row) + "\n" for row in ["aby", *rows]))
        source = Table(path, label="y", regression=regression, header=True)
        whole = dataset(source, keep_na=keep_na)
        with sizes(*small):
            assert dataset(source, keep_na=keep_na) == whole


VALUES = st.lists(
    st.sampled_from([0, 1, 2, 0.5, 2460000.51, 2460000.52, 2.0**40, np.nan]), min_size=6, max_size=6
)


@settings(max_examples=40)
@given(VALUES, VALUES, st.integers(1, 5))
def test_typed_tables_and_arrays_do_too(x, y, size):
    given = {"x": np.array(x, float), "y": np.array(y, float)}
    for source in Table(pa.table(given), label="y"), Arrays(given, label="y"):
        whole = dataset(source)
        with sizes(size):
            assert dataset(source) == whole


def outcome(text, **options):
    try:
        found = read_text(text, **options)
    except DataError as error:
        return "--decimal" in str(error), None
    return found.dtypes, repr([found.rows[0], found.rows[-1], found.notes.rejects])


NUMBERS = st.sampled_from(
    ["12", "2.5", '"2,5"', "1.200", '"1,200"', '"1.234,5"', "0.5", "word", "01.2020", "03.1415"]
)


@settings(max_examples=100)
@given(st.tuples(NUMBERS, NUMBERS), st.tuples(NUMBERS, NUMBERS), st.sampled_from(",;"))
@example(("2.5", "1.200"), ("word", '"2,5"'), ";")
@example(('"2,5"', "1"), ("2.5", "1"), ";")
def test_a_last_row_means_the_same_in_a_small_file_and_past_the_head_of_a_large_one(usual, last, separator):
    def text(rows):
        return "".join(separator.join(row) + "\n" for row in ["ab", *[usual] * rows, last])

    small = outcome(text(3), header=True)
    with sizes(40, head=64):
        assert outcome(text(150), header=True) == small


def test_totals_and_a_last_column_that_fills_late_are_found_past_the_head():
    with sizes(60, span=500, head=64):
        found = read_text("y,a\n" + "c,2\n" * 200 + "Total,400\n,\n", label="y")
        assert found.column("y") == ["c"] * 200 and found.tasks > 5
        found = read_text("".join(f"{i},5,{i if i > 195 else ''}\n" for i in range(200)), pack="none")
        assert found.column("c2") == [None] * 196 + [196, 197, 198, 199]
        # In the middle of a table, it is a row like any other.
        assert len(read_text("y,a\n" + ("c,2\n" * 3 + "Total,6\n") * 50 + "c,1\n").rows) == 201


def test_the_spans_of_a_large_file_are_cut_by_their_own_tasks(monkeypatch):
    cut, starts = cutting.cut, []
    monkeypatch.setattr(cutting, "cut", lambda *args: starts.append(args[3]) or cut(*args))
    text = "n,note\n" + "".join(f'{i},"one\ntwo"\n' for i in range(200)) + "oops\n"
    with sizes(20, span=500):
        found = read_text(text)
    assert len(starts) == len(set(starts)) == -(-len(text) // 500)
    assert found.column("n") == list(range(200))
    assert [reject.name for reject in found.notes.rejects] == ["t.csv line 402"]
