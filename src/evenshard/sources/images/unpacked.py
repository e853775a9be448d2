"""Tells an archive that is more data from the download that the images beside it came from."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.errors import DataError
from evenshard.storage import files

_COMPARED = 32  # members whose bytes are compared with those of their namesakes
_MOST_NAMESAKES = 2_000


class LooseImages:
    """Every table here is of `files.ENTRIES`."""

    def __init__(self, entries: pa.Table) -> None:
        self._entries, self._keys = entries, _keys(entries)

    def are_unpacked_from(self, archive: str, members: pa.Table) -> bool:
        """Whether all the archive's images are here, or none is. Anything between is an error."""
        keys = _keys(members)
        has_namesake = pc.is_in(keys, self._keys).to_numpy(zero_copy_only=False)
        rows = np.flatnonzero(has_namesake)
        compared = rows[:: len(rows) // _COMPARED + 1].tolist()
        others = [row for row in compared if not self._has_copy(members.slice(row, 1), keys[row])]
        if len(others) == len(compared):
            return False
        for row in [*np.flatnonzero(~has_namesake)[:1], *others][:1]:
            raise DataError(
                f"some images of {archive} lie unpacked beside it, but not {members['name'][row]}. Move the "
                "archive out of --input, or give --input the archive alone"
            )
        return True

    def _has_copy(self, member: pa.Table, key: pa.Scalar) -> bool:
        namesakes = self._entries.filter(pc.equal(self._keys, key))[:_MOST_NAMESAKES]
        (data,) = files.read_entries(member)
        return any(data in files.read_entries(namesakes.slice(row, 1)) for row in range(len(namesakes)))


def _keys(entries: pa.Table) -> pa.ChunkedArray:
    """Each file's own name, and its size."""
    name = pc.replace_substring_regex(entries["name"], "(?s)^.*/", "", max_replacements=1).cast(pa.string())
    return pc.binary_join_element_wise(name, entries["size"].cast(pa.string()), "/")
