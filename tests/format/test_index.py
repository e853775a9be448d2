import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenshard.format import index, tfrecord


@given(st.lists(st.integers(tfrecord.FRAMING, 2**31), min_size=1))
def test_an_index_reads_as_it_was_written(sizes):
    assert np.diff(index.parse(tfrecord.index_text(np.array(sizes)).tobytes())).tolist() == sizes


@pytest.mark.parametrize(
    "text",
    [b"", b"\n", b"0", b"0 16 1", b"1 16", b"0 15", b"0 16\n17 16", b"0 1e3", b"\xff", b"0 " + b"9" * 30],
)
def test_any_other_text_is_refused(text):
    with pytest.raises(ValueError):
        index.parse(text)
