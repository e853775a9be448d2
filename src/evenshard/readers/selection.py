"""Which records a selection keeps, and the class by which each is balanced."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from evenshard.common.formatting import some
from evenshard.errors import UsageError
from evenshard.readers.checks import check_whole
from evenshard.readers.order import random_state

_SHARE = 4  # a stream of random numbers, beside those of the order
NO_CLASS = -1


def listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | bytes) or not hasattr(values, "__iter__"):
        raise UsageError(f"{name}= takes a list: write {name}=[{values!r}]")
    return list(values)


def of_positions(positions: Any, count: int) -> np.ndarray:
    rows = np.asarray(positions if hasattr(positions, "shape") else listed("positions", positions))
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise UsageError("positions= takes a list of whole numbers; for booleans, use where=")
    for row in rows[(rows < -count) | (rows >= count)]:
        raise UsageError(f"positions= has {row}, but there are {count:,} records")
    return rows.astype(np.int64) % count


def of_booleans(where: Any, count: int) -> np.ndarray:
    keeps = np.asarray(where)
    if keeps.dtype != bool or keeps.shape != (count,):
        raise UsageError(
            f"where= takes a boolean for each of the {count:,} records, such as data.labels == 3"
        )
    return keeps


def check_once(rows: np.ndarray) -> None:
    distinct, counts = np.unique(rows, return_counts=True)
    for row in distinct[counts > 1]:
        raise UsageError(f"record {row} is selected twice; to repeat rare classes, use balance=True")


def class_numbers(classes: Any, known: Mapping[str, int]) -> list[int]:
    """From names or numbers. Where no class is known by name, any number is taken."""
    chosen, known_numbers = [], set(known.values())
    for each in listed("classes", classes):
        if isinstance(each, str) and each in known:
            chosen.append(known[each])
        elif isinstance(each, numbers.Integral) and (each in known_numbers or not known):
            chosen.append(int(each))
        else:
            raise UsageError(f"classes= has {each!r}, which is no class: they are {some(list(known), 30)}")
    return list(dict.fromkeys(chosen))


def rarest_classes(labels: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """For each record, a code from 0 up for its rarest class, or NO_CLASS. `labels[i]` is of record `rows[i]`."""
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    by_rarity = np.lexsort((codes, sizes[codes], rows))
    labelled, firsts = np.unique(rows[by_rarity], return_index=True)
    classes = np.full(count, NO_CLASS)
    classes[labelled] = codes[by_rarity[firsts]]
    return classes


def share_of(classes: np.ndarray, share: Any, seed: int) -> np.ndarray:
    """Which records to keep: a random share of them all, and as nearly as can be of each class."""
    if isinstance(share, bool) or not (isinstance(share, numbers.Real) and 0 < float(share) <= 1):
        raise UsageError(f"share={share!r}: give a number above 0 and up to 1, such as 0.1")
    check_whole("seed", seed, 0)
    mixed = random_state(seed, 0, _SHARE).permutation(len(classes))
    by_class = mixed[classes[mixed].argsort(kind="stable")]
    kept = max(1, round(float(share) * len(classes)))
    return np.sort(by_class[(2 * np.arange(kept) + 1) * len(classes) // (2 * kept)])
