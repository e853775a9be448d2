"""Finds the images that a list, a label file or an annotation names."""

import unicodedata
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common.columns import Column, whole

MISSING, AMBIGUOUS = -1, -2
IMAGE_SUFFIXES = "jpe?g|jpe|jfif|png|apng|gif|bmp|dib|webp|tiff?|p[bgpn]m|avif|hei[cf]|jp2|j2k|jxl"
_MOST_FOLDERS = 8


def _spelled(names: Column) -> pa.Array:
    names = pc.replace_substring(whole(names).cast(pa.large_string()), "\\", "/")
    if not pc.all(pc.string_is_ascii(names), min_count=0).as_py():
        names = pa.array(
            [unicodedata.normalize("NFC", n) for n in names.fill_null("").to_pylist()], names.type
        )
    return pc.replace_substring_regex(names, r"^(\.?/)+", "", max_replacements=1)


def _stem(names: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(names, rf"(?i)\.({IMAGE_SUFFIXES})$", "", max_replacements=1)


def _tail(names: pa.Array, parts: int) -> pa.Array:
    return pc.replace_substring_regex(
        names, rf"(?s)^.*/((?:[^/]*/){{{parts - 1}}}[^/]*)$", r"\1", max_replacements=1
    )


def match_names(listed: Column, images: Column) -> np.ndarray:
    """For each listed name: its row in `images`, MISSING, or AMBIGUOUS where several fit equally well.

    One path may end with the other, but folders that both give must agree: `cat/1.jpg` is never `dog/1.jpg`.
    Failing that, the extension may be left out or be another, and then the letter case may differ.
    """
    wanted, have = _spelled(listed).fill_null(""), _spelled(images)
    found = np.full(len(wanted), MISSING)
    spellings: list[Callable[[pa.Array], pa.Array]] = [lambda n: n, _stem, lambda n: pc.utf8_lower(_stem(n))]
    for spell in spellings:
        if (found != MISSING).all() or not len(have):
            break
        mine, theirs = spell(wanted), spell(have)
        _look_up(found, mine, theirs)
        if (found != MISSING).all():
            break
        depths = [pc.count_substring(names, "/").to_numpy() + 1 for names in (mine, theirs)]
        for parts in range(min(_MOST_FOLDERS, max(depths[0].max(), depths[1].max())), 0, -1):
            if (depths[0] == parts).any() and (depths[1] > parts).any():
                _look_up(found, mine, _tail(theirs, parts))
            if (depths[1] == parts).any() and (depths[0] > parts).any():
                tails = _tail(mine, parts)
                _look_up(found, tails, theirs, _claimed(found, len(have)))
    return found


def _claimed(found: np.ndarray, images: int) -> np.ndarray:
    claimed = np.zeros(images, bool)
    claimed[found[found >= 0]] = True
    return claimed


def _look_up(found: np.ndarray, keys: pa.Array, have: pa.Array, claimed: np.ndarray | None = None) -> None:
    """Fills in what is still MISSING, but for images `claimed` by a name that fits them better."""
    rows = np.flatnonzero(found == MISSING)
    if not len(rows):
        return
    codes = have.dictionary_encode()
    indices = codes.indices.to_numpy()
    row_of = np.empty(len(codes.dictionary) + 1, np.int64)
    row_of[indices] = (
        np.arange(len(have)) if claimed is None else np.where(claimed, MISSING, np.arange(len(have)))
    )
    row_of[:-1][np.bincount(indices) > 1] = AMBIGUOUS
    row_of[-1] = MISSING
    found[rows] = row_of[pc.index_in(keys.take(rows), codes.dictionary).fill_null(-1).to_numpy()]
