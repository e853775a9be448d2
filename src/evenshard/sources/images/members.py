"""WebDataset keeps what it knows of `x.jpg` in the members beside it: `x.cls`, `x.txt` and `x.json`."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.sources.images.finding import ENDINGS, matches
from evenshard.sources.images.samples import MEMBER
from evenshard.storage import files

MAX_BYTES = 16 << 20
_READ_AT_ONCE = 64 << 20
_LAST_ENDING = r"\.[^./]*$"


def contents(entries: pa.Table) -> Iterable[bytes | OSError]:
    for start, stop in columns.batches(entries["size"].to_numpy(), _READ_AT_ONCE, 10_000):
        yield from files.read_entries(entries.slice(start, stop - start))


def with_members(images: pa.Table, others: pa.Table, in_tar: bool) -> tuple[pa.Table, np.ndarray]:
    """The images' ENTRIES with a column of text for each kind of member, and which of the other files were used.

    Outside a tar, a `.txt` or `.json` is more likely a labelling tool's, and only `.cls` counts.
    """
    used, faults = np.zeros(len(others), bool), pa.nulls(len(images), pa.string())
    for suffix in ("cls", "txt", "json") if in_tar else ("cls",):
        candidates = np.flatnonzero(matches(others["name"], rf"(?i)\.{suffix}$"))
        owned = (
            _member_of(images["name"], others["name"].take(candidates)) if len(candidates) else pa.nulls(0)
        )
        if owned.null_count == len(owned):
            continue
        codes = owned.dictionary_encode()
        rows = candidates[codes.dictionary.to_numpy()]
        used[rows] = True
        texts, problems = (
            pa.array(each, pa.string()).take(codes.indices) for each in _texts(others.take(rows))
        )
        images, faults = images.append_column(MEMBER + suffix, [texts]), pc.coalesce(faults, problems)
    return images.append_column("fault", [faults]), used


def _member_of(images: columns.Column, members: columns.Column) -> pa.Array:
    keys = columns.whole(pc.replace_substring_regex(members, _LAST_ENDING, ""))
    # WebDataset's key ends at the first dot: x.rgb.jpg goes with x.cls.
    rows = (pc.index_in(pc.replace_substring_regex(images, end, ""), keys) for end in (_LAST_ENDING, ENDINGS))
    return columns.whole(pc.coalesce(*rows))


def _texts(entries: pa.Table) -> tuple[list[str | None], list[str | None]]:
    """Each file's text, or why it has none."""
    texts: list[str | None] = [None] * len(entries)
    problems: list[str | None] = [None] * len(entries)
    small, names = entries["size"].to_numpy() <= MAX_BYTES, entries["name"]
    for row in np.flatnonzero(~small).tolist():
        problems[row] = f"{names[row]} is over 16 MB, the limit for a caption or its like"
    for row, data in zip(np.flatnonzero(small).tolist(), contents(entries.filter(small)), strict=True):
        try:
            if isinstance(data, OSError):
                raise data
            texts[row] = data.decode("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            problems[row] = f"{names[row]} cannot be read as UTF-8 text: {error}"
    return texts, problems
