"""Counts the records of equal content, within splits and across them."""

from typing import Any

import numpy as np

from evenshard.common.columns import runs
from evenshard.plan.partitions import WHERE

COPY = np.dtype([*WHERE, ("hash", "<u8"), ("labels", "<u4"), ("split", "u1")])
_EXAMPLES = 20


def count_duplicates(references: np.ndarray) -> dict[int, dict[str, Any]]:
    """Per split. All copies of a record must be among these rows of COPY."""
    hashes = np.sort(references["hash"])
    repeated = hashes[1:][hashes[1:] == hashes[:-1]]
    if not len(repeated):
        return {}
    rows = references[repeated[np.searchsorted(repeated[:-1], references["hash"])] == references["hash"]]
    rows = rows[np.lexsort((rows["row"], rows["batch"], rows["split"], rows["hash"]))]
    bounds = runs(rows["hash"])
    starts, sizes = bounds[:-1], np.diff(bounds)
    across = np.repeat(rows["split"][starts] != rows["split"][bounds[1:] - 1], sizes)
    labels = rows["labels"]  # 0 is no label, which disagrees with none
    lowest = np.minimum.reduceat(np.where(labels, labels, np.uint32(2**32 - 1)), starts)
    disagree = np.repeat(lowest < np.maximum.reduceat(labels, starts), sizes)
    copy = np.r_[False, (rows["hash"][1:] == rows["hash"][:-1]) & (rows["split"][1:] == rows["split"][:-1])]
    group = np.repeat(np.arange(len(starts)), sizes)
    found = {}
    for split in np.unique(rows["split"]).tolist():
        here = rows["split"] == split
        shown = [rows[starts[g] : bounds[g + 1]] for g in np.unique(group[here & disagree])[:_EXAMPLES]]
        found[split] = {
            "records": int((here & copy).sum()),
            "across_splits": int((here & across).sum()),
            "labels_disagree": int((here & disagree).sum()),
            "examples": [_witnesses(copies)[["batch", "row", "split"]].tolist() for copies in shown],
        }
    return found


def _witnesses(copies: np.ndarray) -> np.ndarray:
    """One copy for each of the first few labels."""
    return copies[np.sort(np.unique(copies["labels"], return_index=True)[1])[:5]]
