"""Recognizes the records of an earlier dataset among the new ones."""

import numpy as np

from evenshard.common.columns import runs
from evenshard.common.hashing import mix
from evenshard.plan.links import positions_in
from evenshard.plan.partitions import WHERE

# Hashes of a record's content, name and labels. `name` is 0 where it is only a row's number.
KNOWN = np.dtype([*WHERE, ("content", "<u8"), ("name", "<u8"), ("labels", "<u8"), ("split", "u1")])
# From the surest. Of equal records, each is thus paired with the one most like it.
_PASSES = (("content", "name", "labels"), ("content", "name"), ("content", "labels"), ("content",), ("name",))


def match(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """For each new record: its row among the old ones, or -1. Each of those is taken once."""
    matched, taken = np.full(len(new), -1), np.zeros(len(old), bool)
    for fields in _PASSES:
        olds = np.flatnonzero(~taken & (old[fields[0]] > 0))
        news = np.flatnonzero((matched < 0) & (new[fields[0]] > 0))
        if len(olds) and len(news):
            keys = _keys(old, olds, fields)
            order = np.argsort(keys)
            at = positions_in(keys[order], _keys(new, news, fields))
            matched[news[at >= 0]] = partners = olds[order[at[at >= 0]]]
            taken[partners] = True
    return matched


def _keys(table: np.ndarray, rows: np.ndarray, fields: tuple[str, ...]) -> np.ndarray:
    """A hash of the fields, and of how many rows before have the same."""
    keys = np.zeros(len(rows), np.uint64)
    for field in fields:
        keys = mix(keys + table[field][rows])
    order = np.argsort(keys, kind="stable")
    bounds = runs(keys[order])
    keys[order] += (np.arange(len(keys)) - np.repeat(bounds[:-1], np.diff(bounds))).astype(np.uint64)
    return keys
