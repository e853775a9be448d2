"""Class numbers as a reader gives them: numbered anew, or one-hot."""

from collections.abc import Mapping

import numpy as np

from evenshard.errors import DataError, UsageError
from evenshard.readers.checks import check_whole
from evenshard.readers.fields import Block, Fixed, Listed, objects
from evenshard.readers.keys import Keymap


def flattened(field: Fixed | Listed, block: Block) -> tuple[np.ndarray, np.ndarray]:
    """Every label of a block, and the row of each."""
    labels, rows = block[field.key], np.arange(len(block[field.key]))
    if isinstance(field, Listed):
        return np.concatenate(list(labels)), rows.repeat(block[field.count])
    return (labels[~block[field.mask]], rows[~block[field.mask]]) if field.mask else (labels, rows)


def renumbered(field: Fixed | Listed, block: Block, numbers: Mapping[int, int]) -> Block:
    """numbers: the new for each old. A record with several classes loses those that have none."""
    if isinstance(field, Fixed):
        return {field.key: np.array([numbers.get(old, -1) for old in block[field.key].tolist()], np.int64)}
    rows = objects(
        np.array([numbers[old] for old in row.tolist() if old in numbers], np.int64)
        for row in block[field.key]
    )
    return {field.key: rows, field.count: np.fromiter(map(len, rows), np.int64)}


class OneHot:
    def __init__(self, keymap: Keymap, columns: int) -> None:
        check_whole("num_classes", columns, 1)
        numbers = keymap.class_numbers
        if keymap.label is None or numbers == ():
            raise UsageError("num_classes= needs class labels, and this split has none")
        self.columns = columns
        # Where the numbers do not fit, a class's column is its place among them.
        self._numbers = None if numbers is None or 0 <= min(numbers) <= max(numbers) < columns else numbers
        if self._numbers and columns != len(self._numbers):
            raise UsageError(
                f"num_classes={columns} does not fit {len(self._numbers):,} classes numbered from "
                f"{min(self._numbers)} to {max(self._numbers)}: give {len(self._numbers)}"
            )

    def of(self, field: Fixed | Listed, block: Block) -> np.ndarray:
        labels, rows = flattened(field, block)
        labels = np.searchsorted(self._numbers, labels) if self._numbers else labels
        for label in labels[(labels < 0) | (labels >= self.columns)]:
            raise DataError(f"a record has the label {label}, which does not fit num_classes={self.columns}")
        hot = np.zeros((len(block[field.key]), self.columns), np.float32)
        hot[rows, labels.astype(np.int64)] = 1
        return hot
