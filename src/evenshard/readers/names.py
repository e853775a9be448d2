"""Finds records by name."""

import unicodedata

import numpy as np
import pyarrow as pa

from evenshard.common import hashing


class NameIndex:
    """A tenth of the memory of a dict, and forked workers share it."""

    def __init__(self, names: pa.Array) -> None:
        hashes = hashing.hash_texts(names)
        self._names, self._order = names, hashes.argsort(kind="stable")
        self._hashes = hashes[self._order]

    def find(self, name: str) -> list[int]:
        for spelling in (name, unicodedata.normalize("NFC", name)):
            wanted = np.uint64(hashing.content_hash(spelling.encode(errors="backslashreplace")))
            near = self._order[self._hashes.searchsorted(wanted) : self._hashes.searchsorted(wanted, "right")]
            if rows := [row for row in near.tolist() if self._names[row].as_py() == spelling]:
                return rows
        return []
