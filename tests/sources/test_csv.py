"""CSV text in all its dialects gives the rows that were meant, or a message that names the cause."""

import csv
import gzip
import io
import json
import math
import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from row_samples import read_text

from evenshard.errors import DataError, EvenshardError
from evenshard.sources.tables import cutting, numbers, text_file, tokenizer
from evenshard.sources.tables.dialect import Dialect
from evenshard.sources.tables.float_precision import FloatRange
from evenshard.sources.tables.plain_rows import plain_rows
from evenshard.sources.tables.sheet import read_sheet, typed_column
from evenshard.sources.tables.text_rows import TextRows

CLEAN = "kind,size,count,note\ncat,1.5,3,soft fur\ndog,22.25,40,barks\ncat,NA,,naps\nemu,-0.5,7,runs\n"
FIELDS = st.text(st.sampled_from('ab1 ,;"\n\ré'), max_size=6)


def records(found):
    return [found.record(i) for i in range(len(found.counts))]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text_file, "BLOCK_CELLS", 16)
    monkeypatch.setattr(text_file, "HEAD", 64)


@given(st.lists(st.lists(FIELDS, min_size=1, max_size=4), max_size=6), st.sampled_from(["\n", "\r\n", "\r"]))
def test_what_the_csv_module_writes_is_read_back(rows, line_end):
    text = io.StringIO(newline="")
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator=line_end).writerows(rows)
    assert records(tokenizer.split(text.getvalue().encode(), tokenizer.Syntax(), "t")) == [
        r for r in rows if any(r)
    ]


@settings(max_examples=400)
@given(st.text(st.sampled_from('ab,,""\n\r '), max_size=25))
def test_stray_quotes_divide_fields_as_the_csv_module_does(text):
    try:
        found = tokenizer.split(text.encode(), tokenizer.Syntax(), "t")
    except DataError as error:
        assert "a quote opens here" in str(error)
        return
    reader, expected, line = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True), {}, 1
    for row in reader:
        expected[line], line = row, reader.line_num + 1
    bare = [[re.sub('[" ]', "", cell) for cell in row] for row in records(found)]
    ours = {line: row for line, row in zip(found.lines.tolist(), bare, strict=True) if any(row)}
    theirs = {line: [re.sub('[" ]', "", cell) for cell in row] for line, row in expected.items()}
    assert ours == {line: row for line, row in theirs.items() if any(row)}


@settings(max_examples=300)
@given(st.text(st.sampled_from('ab,,""\n\r '), max_size=25), st.integers(0, 25), st.sampled_from(", "))
def test_a_block_ends_only_between_records(text, stop, separator):
    data, syntax = text.encode(), tokenizer.Syntax(separator)
    try:
        whole = tokenizer.split(data, syntax, "t")
    except DataError:
        return
    cut = tokenizer.whole_records(data[:stop], syntax)
    parts = [
        tokenizer.split(data[:cut], syntax, "t"),
        tokenizer.split(data[cut:], syntax, "t", 1 + tokenizer.count_lines(data, cut)),
    ]
    assert records(parts[0]) + records(parts[1]) == records(whole)
    assert [*parts[0].lines, *parts[1].lines] == [*whole.lines]


PLAIN_CELLS = st.sampled_from(["a", "b", "", "1", "-", '"a,b"', '""', '"a""b"', "a b", "é"])
ODD_CELLS = st.text(st.sampled_from('a,,""\n\r \t\ufeff\0\\'), max_size=4)


@settings(max_examples=600)
@given(
    st.lists(st.tuples(PLAIN_CELLS | ODD_CELLS, PLAIN_CELLS), min_size=1, max_size=3),
    st.sampled_from(",\t "),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_what_arrow_is_given_it_reads_as_the_tokenizer_does(rows, separator, line_end, choices):
    quotes, mirrored, ended = choices
    text = line_end.join(separator.join(row[::-1] if mirrored else row) for row in rows) + line_end * ended
    dialect = Dialect(tokenizer.Syntax(separator, quotes), ("a", "b"), True, 1, 0)
    if plain := plain_rows(text.encode(), dialect, "t", 5):
        careful = TextRows(text.encode(), dialect, "t", 5)
        assert plain.texts(["a", "b"]).to_pylist() == careful.texts(["a", "b"]).to_pylist()
        assert list(map(plain.place, plain.rows)) == list(map(careful.place, careful.rows))
        assert not careful.misfits and not any(careful.skipped.values())


def test_arrow_is_given_ordinary_rows():
    dialect = Dialect(tokenizer.Syntax(), ("a", "b"), True, 1, 0)
    rows = plain_rows(b'1,"x, ""y"""\r\n,z', dialect, "t", 1)
    assert rows.texts(["a", "b"]).to_pylist() == ["1", 'x, "y"', "", "z"]


NUMBERISH = st.one_of(
    st.text(st.sampled_from("0019.+-eEx_ inNaf"), max_size=5),
    st.integers(-(2**64), 2**64).map(str),
    st.floats().map(repr),
    st.sampled_from([*numbers.MISSING, str(2**63), str(-(2**63)), "Infinity", "nan(1)", "9" * 400, "١"]),
)


@settings(max_examples=300)
@given(st.lists(NUMBERISH, min_size=1, max_size=5))
def test_a_column_is_typed_alike_whole_and_cell_by_cell_and_keeps_its_values(texts):
    array, feature = typed_column("x", pa.array(texts))
    cells = [numbers.parse(pa.array([text]), np.zeros(1, int)) for text in texts]
    seen = np.bitwise_or.reduce([cell.seen[0] for cell in cells])
    assert feature.dtype == numbers.dtype_of(seen, sum((cell.ranges[0] for cell in cells), FloatRange()))
    for text, value in zip(texts, array.to_pylist(), strict=True):
        if feature.dtype == "string":
            assert value == (text or None)
        elif value is None:
            assert text in numbers.MISSING or "nan" in text.lower()
        elif feature.dtype == "int64":
            assert value == int(text)
        else:
            assert math.isclose(value, float(text), rel_tol=1e-7, abs_tol=1.5e-45)


@settings(max_examples=200)
@given(st.lists(NUMBERISH, min_size=2, max_size=2))
def test_the_short_way_for_floats_gives_what_the_long_way_does(texts):
    text = f"1.5,2.5,3.5,4\n{texts[0]},0.5,-0,{texts[1]}\n".encode()
    rows = TextRows(text, Dialect(tokenizer.Syntax(), tuple("abcd"), False, 1, 0), "t", 1)
    known = np.array([numbers.NUMBER | numbers.POINT | numbers.FRACTION] * 3 + [numbers.NUMBER])
    short, long = rows.numbers(list("abcd"), known), numbers.parse(rows.texts(list("abcd")), known)
    np.testing.assert_equal(vars(short), vars(long))


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*'ab01,;\t "\n\n\r.#', "NA", "é", "\ufeff", "sep=", "\0"]), max_size=30).map(
        "".join
    )
)
def test_any_text_ends_in_rows_or_a_clear_error(text):
    try:
        found = read_text(text)
    except EvenshardError as error:
        assert "t.csv" in str(error)
    else:
        assert len(set(found.names)) == len(found.rows)


def test_csv_spectrum_gives_its_expected_values_as_text(shared):
    cases = sorted((shared / "csv_spectrum" / "csvs").glob("*.csv"))
    assert len(cases) == 11
    for case in cases:
        expected = json.loads((case.parents[1] / "json" / f"{case.stem}.json").read_bytes())
        text = case.read_bytes()
        if "crlf" in case.name:  # a checkout may have changed their line ends
            text = re.sub(b"\r?\n", b"\r\n", text)
        assert read_text(text, types="text").rows == expected, case.name


def spaced(gap):
    rows = [
        [f'"{cell}"' if " " in cell else cell or "NA" for cell in row]
        for row in csv.reader(io.StringIO(CLEAN))
    ]
    return "".join(gap(row) + "\n" for row in rows)


SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "one space": spaced(" ".join),
    "one space, and a gap": spaced(" ".join).replace("NA NA", "NA "),
    "a space at each end of line": spaced(lambda row: " ".join(row) + " "),
    "aligned": spaced(lambda row: "".join(cell.rjust(12) for cell in row)),
    "space after comma": spaced(", ".join),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n\n"),
    "title": "Animals, as counted in May\n\n" + CLEAN,
    "padded title": "Animals,,,\nExported by,someone,,\n,,,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("note,", "note"),
    "bare separators below": CLEAN + ",,,\n,,,\n",
    "two files joined": CLEAN.replace("emu", CLEAN.splitlines()[0] + "\nemu"),
    "dashes under the header": CLEAN.replace("note\n", "note\n----,----,-----,----\n"),
    "a row with no unit in it": CLEAN.replace("note\n", "note\n,-,-,\n"),
    "numpy's header": "# " + CLEAN,
}


@pytest.mark.parametrize("how", SAVED)
def test_files_as_people_save_them_give_the_records_of_the_clean_file(how):
    found = read_text(SAVED[how], label="kind")
    assert found.rows == [
        {"kind": "cat", "size": 1.5, "count": 3, "note": "soft fur", "record/label": 0},
        {"kind": "dog", "size": 22.25, "count": 40, "note": "barks", "record/label": 1},
        {"kind": "cat", "size": None, "count": None, "note": "naps", "record/label": 0},
        {"kind": "emu", "size": -0.5, "count": 7, "note": "runs", "record/label": 2},
    ]
    assert found.names == [f"t.csv:{row}" for row in range(4)]
    assert not found.notes.rejects


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("red,green\nblue,pink\n", "line 1: cannot tell .* --header or --no-header"),
        ("0,1,2\n0.5,1.5,2.5\n1.5,2.5,3.5\n", "--header or --no-header"),
        ("land,2019,2020\nPeru,1.5,2.5\nChad,3.5,4.5\n", "--header or --no-header"),
        ('a,b\n1,"open\n2,x\n', "line 2: a quote opens here and never closes"),
        ('a,b\n1,"5 in\n2,x\n3,"7 in\n', "line 2: a quote opens here and closes in mid-field on line 4"),
        (b"a,b\n1,x\n2,caf\xe9\n", "line 3: byte 0xe9 is not UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8.*--charset"),
        ('a,b\n"1,234",1\n"2,500",2\n', 'column "a" holds "1,234".*--decimal'),
        ("a,b,c\ncm,kg,s\n1,2,3\n4,5,6\n7,8,9\n", "lines 1 and 2 both look like headers"),
        ("name,weight\n,kg\nx,2\ny,3\n", "lines 1 and 2 both look like headers"),
        ("a,b,c\n1,2,3,4,5\n6,7,8,9,10\n", "line 1 has 3 names, but rows have 5"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
    ],
)
def test_what_cannot_be_told_is_an_error_that_names_the_cause(text, message):
    with pytest.raises(DataError, match=message):
        read_text(text)


def test_options_settle_what_cannot_be_told():
    assert read_text("red,green\nblue,pink\n", header=True).rows == [{"red": "blue", "green": "pink"}]
    assert read_text("red,green\nblue,pink\n", header=False).column("c0") == ["red", "blue"]
    assert read_text("text,tag\nfine,up\n", label="tag").column("text") == ["fine"]
    assert read_text('a\tb\n1\t"open\n2\tx\n', quotes=False).column("b") == ['"open', "x"]
    assert read_text(CLEAN.encode("utf-16"), charset="utf-16").rows == read_text(CLEAN).rows
    assert read_text('a,b\n"1,250",1\n', decimal=".").column("a") == [1250]
    assert read_text('a,b\n"1,250",1\n', decimal=",").column("a") == [1.25]
    assert read_text("a,b,c\ncm,kg,s\n1,2,3\n", skip_lines=1).rows == [{"cm": 1, "kg": 2, "s": 3}]


def test_thousands_are_read_where_another_column_shows_the_decimal_mark():
    assert read_text('a,b\n"3,750",1.5\n12,2\n').column("a") == [3750, 12]
    assert read_text("a;b\n3.750;1,5\n12;2\n").column("a") == [3750, 12]


def test_a_title_or_a_lone_name_is_not_mistaken_for_a_header_of_spaced_columns():
    assert read_text("text\nhello world\ngood day\n", header=True).column("text") == [
        "hello world",
        "good day",
    ]
    found = read_text("My data\n1.5 2 3\n2.5 3 4\n")
    assert found.column("features") == [[1.5, 2, 3], [2.5, 3, 4]] and len(found.notes.rejects) == 1


def test_a_header_with_no_name_for_the_row_names_is_still_the_header():
    assert read_text('"x" "y"\n"r1" 1.5 2\n"r2" 2.5 3\n').rows[0] == {"c0": "r1", "x": 1.5, "y": 2}


def test_quoted_newlines_and_stray_quotes_survive_every_block_boundary(small_blocks):
    notes = [f'line\n"{i}",\r\nmore' * (i % 4) or f'{i}" nail' for i in range(150)]
    body = "".join(
        f"{i}," + (note if i % 4 == 0 else '"' + note.replace('"', '""') + '"') + "\n"
        for i, note in enumerate(notes)
    )
    found = read_text("n,note\n" + body + "oops\n")
    assert found.tasks > 10
    assert found.rows == [{"n": i, "note": note} for i, note in enumerate(notes)]
    assert found.names[-1] == "t.csv:149"
    (reject,) = found.notes.rejects
    assert reject.reason == f"t.csv line {body.count(chr(10)) + 2}: 1 field, not 2"


def test_columns_are_typed_from_the_whole_input(small_blocks):
    found = read_text("a,b,c,d,e\n" + "1,2,3,1.5,4\n" * 300 + "1.5,two,03,1700000000.25,NA\n")
    assert found.tasks > 10
    assert found.dtypes == {"a": "float32", "b": "string", "c": "string", "d": "float64", "e": "int64"}
    assert found.rows[0] == {"a": 1.0, "b": "2", "c": "3", "d": 1.5, "e": 4}
    assert found.rows[-1] == {"a": 1.5, "b": "two", "c": "03", "d": 1700000000.25, "e": None}
    assert any('"b"' in repair for repair in found.notes.repairs)


def test_a_row_over_the_limit_is_refused_with_its_line(small_blocks, monkeypatch):
    monkeypatch.setattr(cutting, "MAX_ROW", 1024)
    with pytest.raises(DataError, match="line 42: the row is over"):
        read_text("a,b\n" + "1,x\n" * 40 + '2,"open\n' + "3,y\n" * 1000)


def test_a_sheet_gives_text_line_numbers_and_rejects():
    sheet = read_sheet(b"file;label\r\n\r\n007.jpg;16 0\r\nb.jpg\r\nc.jpg;NA\r\nd.jpg;\r\n", "labels.csv")
    assert sheet.table.to_pydict() == {"file": ["007.jpg", "c.jpg", "d.jpg"], "label": ["16 0", "NA", ""]}
    assert sheet.has_header and sheet.lines.tolist() == [3, 5, 6]
    assert [reject.reason for reject in sheet.rejects] == ["labels.csv line 4: 1 field, not 2"]
    assert read_sheet(b"a.jpg,cat\nb.jpg,dog\n", "labels.csv").table["c1"].to_pylist() == ["cat", "dog"]


def test_a_sheet_loses_its_totals():
    assert read_sheet(b"file,n\na,1\nb,2\nTotal,3\n", "l.csv").table["file"].to_pylist() == ["a", "b"]


def test_a_phrase_above_rows_with_no_header_is_a_title_and_a_short_row_is_rejected():
    rows = "25, Private, <=50K.\n38, Private, >50K.\n28, Local-gov, >50K.\n"
    clean, titled = read_text(rows), read_text("|1x3 Cross validator\n" + rows)
    assert (titled.rows, titled.names, titled.notes.rejects) == (clean.rows, clean.names, [])
    assert titled.notes.skipped == {"lines above the table": 1}
    assert len(read_text("25\n" + rows).notes.rejects) == 1


@pytest.mark.parametrize(
    ("text", "values"),
    [("k;n\n1;1.200\n2;900\n", [1200, 900]), ("n\n12,5\n9,25\n3\n1,5\n", [12.5, 9.25, 3, 1.5])],
)
def test_european_numbers_that_nothing_explains_are_never_guessed(text, values):
    with pytest.raises(DataError, match="--decimal ,"):
        read_text(text)
    assert read_text(text, decimal=",").column("n") == values


def test_a_decimal_point_beside_semicolons_is_read_where_some_value_shows_it():
    assert read_text("k;n\n0.5;1.250\n2;900\n").column("n") == [1.25, 900]


def late(first, last, separator=";"):
    """`last` stands past the start that the dialect is told from, and in another block."""
    rows = ["n,k".replace(",", separator), *[f"{first}{separator}x"] * 300, *[f"{last}{separator}x"] * 30]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_file, "HEAD", 120)
        patch.setattr(text_file, "BLOCK_CELLS", 20)
        return read_text("\n".join(rows) + "\n", header=True).column("n")


def test_a_decimal_mark_that_shows_late_is_read_as_one_that_shows_early():
    assert late("1234", "2,5") == [1234] * 300 + [2.5] * 30
    assert late("1234", "1.234,5") == [1234] * 300 + [1234.5] * 30
    assert late("1234", "2.5") == [1234] * 300 + [2.5] * 30
    assert late("1234", "word") == ["1234"] * 300 + ["word"] * 30
    for first, last, separator in ("1234", "1.200", ";"), ("12.5", "2,5", ";"), ("1234", '"1,200"', ","):
        with pytest.raises(DataError, match="--decimal ,"):
            late(first, last, separator)


def test_months_stay_text_and_padded_numbers_do_not():
    found = read_text("month,padded\n01.2020,01.2020\n10.2020,03.1415\n")
    assert found.column("month") == ["01.2020", "10.2020"]
    assert found.column("padded") == pytest.approx([1.202, 3.1415])


@pytest.mark.parametrize("spaces", [1, 8, 9, 50])
def test_padding_of_any_length_is_dropped(spaces):
    text = 'a,b\n_"x ""y"""_,_1_\n_z z_,_2_\n'.replace("_", " " * spaces)
    assert read_text(text, header=True).rows == [{"a": 'x "y"', "b": 1}, {"a": "z z", "b": 2}]


@pytest.mark.parametrize("form", [str, lambda text: text.replace(",", ";").replace(".", ",")])
def test_a_row_of_totals_is_not_data_and_a_row_that_is_only_called_so_is(form):
    rows = "id,price\n1,2.5\n2,4.25\n3,1\n"
    found = read_text(form(rows + "Total,7.75\n"))
    assert found.rows == read_text(rows).rows and found.notes.skipped == {"rows of totals": 1}
    assert read_text(form(rows + "Total,9\n")).column("id") == ["1", "2", "3", "Total"]


def test_a_spreadsheets_error_is_a_missing_number():
    assert read_text("a,b\n1.5,x\n#DIV/0!,#REF!\n2,y\n3,z\n").rows[1] == {"a": None, "b": "#REF!"}


def test_a_row_with_one_unit_is_not_taken_for_data():
    text = "id,weight\n,kg\n1,2.5\n2,4.25\n3,1\n"
    with pytest.raises(DataError, match="lines 1 and 2 both look like headers"):
        read_text(text)
    assert read_text(text, header=True).column("weight") == ["kg", "2.5", "4.25", "1"]
