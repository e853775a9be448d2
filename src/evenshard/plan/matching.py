"""Recognizes the records of an earlier dataset among the new ones."""

import numpy as np

from evenshard.common.columns import runs
from evenshard.common.hashing import mix
from evenshard.plan.links import positions_in
from evenshard.plan.partitions import WHERE

# Hashes of a record's content, name and labels. Where it is not `named`, its name is only a row's number.
KNOWN = np.dtype(
    [*WHERE, ("content", "<u8"), ("name", "<u8"), ("labels", "<u8"), ("named", "?"), ("split", "u1")]
)


def match(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """For each new record: its row among the old ones, or -1. Each of those is taken once.

    The surest passes come first. Of equal records, each is thus paired with the one most like it.
    """
    matched, taken = np.full(len(new), -1), np.zeros(len(old), bool)

    def pair(fields: tuple[str, ...], of_old: np.ndarray, of_new: np.ndarray) -> None:
        olds, news = np.flatnonzero(~taken & of_old), np.flatnonzero((matched < 0) & of_new)
        if len(olds) and len(news):
            keys = _keys(old, olds, fields)
            order = np.argsort(keys)
            at = positions_in(keys[order], _keys(new, news, fields))
            matched[news[at >= 0]] = partners = olds[order[at[at >= 0]]]
            taken[partners] = True

    filled, named = (old["content"] > 0, new["content"] > 0), (old["named"], new["named"])
    pair(("content", "name", "labels"), *filled)
    pair(("content", "name"), filled[0] & named[0], filled[1] & named[1])
    if 2 * (taken & named[0]).sum() > len(old):
        # The names have held, so they say more than a content that several records have.
        contents, counts = np.unique(old["content"], return_counts=True)
        common = [positions_in(contents[counts == 1], each["content"]) < 0 for each in (old, new)]
        pair(("name",), named[0] & common[0], named[1] & common[1])
    pair(("content", "labels"), *filled)
    pair(("content",), *filled)
    pair(("name",), *named)
    return matched


def are_guessed(old: np.ndarray, new: np.ndarray, matched: np.ndarray) -> np.ndarray:
    """Which new records were paired by nothing but a content that several splits have."""
    ordered = old[["content", "split"]].take(np.argsort(old["content"]))
    content, split = ordered["content"], ordered["split"]
    torn = content[1:][(content[1:] == content[:-1]) & (split[1:] != split[:-1])]
    by_name = new["named"] & (new["name"] == old["name"][matched])
    return (matched >= 0) & ~by_name & (positions_in(torn, new["content"]) >= 0)


def _keys(table: np.ndarray, rows: np.ndarray, fields: tuple[str, ...]) -> np.ndarray:
    """A hash of the fields, and of how many rows before have the same."""
    keys = np.zeros(len(rows), np.uint64)
    for field in fields:
        keys = mix(keys + table[field][rows])
    order = np.argsort(keys, kind="stable")
    bounds = runs(keys[order])
    keys[order] += (np.arange(len(keys)) - np.repeat(bounds[:-1], np.diff(bounds))).astype(np.uint64)
    return keys
