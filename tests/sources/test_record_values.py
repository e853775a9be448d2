"""The values of records come back as they were given, with types that do not depend on where batches end."""

import datetime
import functools
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from evenshard import DataError
from evenshard.sources.records import values

DTYPES = st.sampled_from(["int8", "uint8", "int16", "uint32", "int64", "float16", "float32", "float64"])
MISSING = st.sampled_from([None, float("nan")])
INTEGERS = st.integers(-(2**63), 2**63 - 1)
FLOATS = st.floats(-1e30, 1e30) | st.sampled_from([0.1, 0.2, 1.0, 3.0])
NUMBERS = st.integers(-300, 300) | INTEGERS | FLOATS | DTYPES.map(np.dtype).flatmap(hnp.from_dtype)
VECTORS = st.lists(st.integers(-9, 9) | FLOATS, max_size=3) | hnp.arrays(DTYPES, st.integers(0, 3))
TEXTS = st.text(st.characters(codec="utf-8"))
EXACT = [
    INTEGERS,
    st.integers(0, 2**64 - 1),
    st.booleans(),
    TEXTS,
    st.binary(),
    st.lists(INTEGERS, max_size=3),
    st.lists(st.integers(0, 2**64 - 1), max_size=3),
    st.lists(TEXTS, max_size=3),
    st.lists(st.binary(), max_size=3),
    *(hnp.arrays(dtype, (2, 3)) for dtype in ("bool", "uint8", "float16", "float64", "complex64")),
    hnp.arrays("float64", st.integers(0, 3)),
]


def column_of(strategy):
    return st.lists(strategy | MISSING, min_size=1, max_size=8)


def stored(*batches):
    """The feature, and the values as they are read back."""
    staged = [values.staged_column("x", batch, list(map(str, range(len(batch))))) for batch in batches]
    if not any(staged):
        return None, [None] * sum(map(len, batches))
    feature = functools.reduce(lambda a, b: a.merged(b, "x"), [own[1] for own in staged if own]).feature("x")
    columns = [
        values.stored_column(*(own or (None, None)), feature, len(batch))
        for own, batch in zip(staged, batches, strict=True)
    ]
    return feature, [value for column in columns for value in values.python_values(column, feature)]


def plain(value):
    return None if values.is_missing(value) else value.tolist() if hasattr(value, "tolist") else value


@settings(max_examples=300)
@given(column_of(NUMBERS) | column_of(VECTORS), st.integers(0, 8))
def test_types_and_values_do_not_depend_on_where_batches_end(column, cut):
    feature, whole = stored(column)
    for batches in ([[value] for value in column], filter(None, [column[:cut], column[cut:]])):
        own, parted = stored(*batches)
        assert own == feature
        np.testing.assert_equal(parted, whole)
    assert stored(*([value] for value in reversed(column)))[0] == feature


@settings(max_examples=300)
@given(st.sampled_from(EXACT).flatmap(column_of))
def test_values_of_one_type_come_back_exactly(column):
    for batches in ([column], [[value] for value in column]):
        np.testing.assert_equal(list(map(plain, stored(*batches)[1])), list(map(plain, column)))


@pytest.mark.parametrize(
    ("column", "dtype", "expected"),
    [
        ([2**63 + 5, 3], "uint64", [2**63 + 5, 3]),
        ([2**40 + 1, float("nan")], "int64", [2**40 + 1, None]),
        ([[1, None, 2.5]], "float32", [[1, np.nan, 2.5]]),
        ([pd.NaT, datetime.date(2020, 1, 2), np.datetime64("NaT")], "string", [None, "2020-01-02", None]),
        ([pd.NA, 1], "int64", [None, 1]),
        ([[datetime.date(2020, 1, 2), PurePosixPath("a/b")]], "string", [["2020-01-02", "a/b"]]),
        ([{"b", "a"}], "string", [["a", "b"]]),
    ],
)
def test_values_as_python_and_pandas_hold_them_are_taken(column, dtype, expected):
    feature, back = stored(column)
    assert feature.dtype == dtype
    np.testing.assert_equal(list(map(plain, back)), expected)


@pytest.mark.parametrize(
    "column",
    [[[1, "a"]], [["a", 1]], [["a", None]], [2**64], [[2**64]], [2**63, -1], [[2**63, -1]], [[[1], [1, 2]]]],
)
def test_values_that_no_type_holds_are_refused(column):
    for batches in ([column], [[value] for value in column]):
        with pytest.raises(DataError, match='"x"'):
            stored(*batches)
