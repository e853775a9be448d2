"""Joins things that must stay together into sets."""

from typing import NamedTuple

import numpy as np


class Links(NamedTuple):
    members: np.ndarray  # sorted
    leaders: np.ndarray  # for each member, the least of its set

    def leader_of(self, values: np.ndarray) -> np.ndarray:
        """A value that is in no set leads itself."""
        at = positions_in(self.members, values)
        return np.where(at >= 0, self.leaders[at], values) if len(self.members) else values


def positions_in(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Where each value is in a sorted array, or -1."""
    if not len(ordered):
        return np.full(len(values), -1)
    at = np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)
    return np.where(ordered[at] == values, at, -1)


def connect(pairs: np.ndarray) -> Links:
    """The connected components of these pairs."""
    units, ends = np.unique(pairs, return_inverse=True)
    ends = ends.reshape(-1, 2)
    leader = np.arange(len(units))
    while (leader[ends[:, 0]] != leader[ends[:, 1]]).any():
        roots = leader[ends]
        np.minimum.at(leader, roots.max(axis=1), roots.min(axis=1))
        while (leader != (above := leader[leader])).any():
            leader = above
    return Links(units, units[leader])
