"""The memory-mapped index of a tar. Opening one that exists needs no NumPy, and making one no Arrow."""

import mmap
import os
import stat
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import xxhash

from evenshard import storage
from evenshard.errors import DataError
from evenshard.storage.base import pinned
from evenshard.storage.local_store import cache_folder
from evenshard.storage.names import is_clutter, may_hold_clutter, text_name

if TYPE_CHECKING:
    from evenshard.storage import tar

SUFFIX = ".evenshard-index"
_MAGIC = b"evenshard tar 2\n"
_HEAD = struct.Struct(
    "<16s16sQ"
)  # magic, fingerprint, sections. Each section's size follows, then each section.
# Where a member's name starts; its offset and size; where its name ends, which is where the next entry starts.
# A sparse member has its header's offset, and SPARSE for a size.
ENTRY, ENTRY_STEP = struct.Struct("<QQIQ"), 20
_ENTRY_FIELDS = [("name", "<i8"), ("offset", "<u8"), ("size", "<u4")]
SPARSE = 2**32 - 1


def fingerprint(*infos: storage.Info) -> bytes:
    return xxhash.xxh3_128_digest(repr([(info.size, info.changed) for info in infos]).encode())


def homes(path: str, suffix: str = SUFFIX) -> list[str]:
    """Where an index may lie, the better place first."""
    cached = os.path.join(cache_folder(), "tars", xxhash.xxh3_128_hexdigest(os.fsencode(path)) + suffix)
    return [cached] if storage.is_remote(path) else [path + suffix, cached]


def load(places: list[str], wanted: bytes, make: Callable[[], list[Any]]) -> tuple[str, list[memoryview]]:
    """The path and sections of the index with this fingerprint, made now if there is none."""
    for place in places:
        if sections := _mapped(place, wanted):
            return place, sections
    views = [memoryview(section).cast("B") for section in make()]
    head = _HEAD.pack(_MAGIC, wanted, len(views)) + struct.pack(f"<{len(views)}Q", *map(len, views))
    for place in places:
        try:
            # Even root keeps out of a folder that was made read-only.
            if place is places[-1] or os.stat(os.path.dirname(place)).st_mode & stat.S_IWUSR:
                storage.write(place, head, *views)
                if sections := _mapped(place, wanted):
                    return place, sections
        except OSError:
            continue
    return "memory", views  # nowhere to keep it


def _mapped(path: str, wanted: bytes) -> list[memoryview] | None:
    try:
        with open(path, "rb") as file:
            view = memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
        magic, found, count = _HEAD.unpack_from(view)
        sizes = (
            struct.unpack_from(f"<{count}Q", view, _HEAD.size) if (magic, found) == (_MAGIC, wanted) else ()
        )
    except (OSError, ValueError, struct.error):
        return None
    at, sections = _HEAD.size + 8 * len(sizes), []
    for size in sizes:
        sections.append(view[at : at + size])
        at += size
    return sections if at == len(view) else None


def of_members(info: storage.Info) -> list[Any]:
    """Sections: how many members are data, and how many slots names hash to; entries; slots; names."""
    import numpy as np

    members = _members(info)
    names = members.names
    if not b"".join(names).isascii():
        names = [text_name(name).encode() for name in names]
    if members.sizes.max(initial=0) >= 2**31 - 4096:
        raise DataError(
            f"{info.path}: {names[members.sizes.argmax()].decode()} is over 2 GB, the most for a member"
        )
    offsets, sizes, count = members.offsets, np.where(members.sparse, SPARSE, members.sizes), len(names)
    if may_hold_clutter(names):  # such as ._a.jpg, which goes last: it has a name but no position
        clutter = np.array([is_clutter(name.decode()) for name in names], bool)
        order, count = np.argsort(clutter, kind="stable"), int((~clutter).sum())
        names, offsets, sizes = [names[row] for row in order.tolist()], offsets[order], sizes[order]
    entries = np.zeros(len(names) + 1, _ENTRY_FIELDS)
    entries["name"][1:] = np.fromiter(map(len, names), np.int64, len(names)).cumsum()
    entries["offset"][:-1], entries["size"][:-1] = offsets, sizes
    width = 3 * len(names) + 1
    return [struct.pack("<QQ", count, width), entries.tobytes(), _slots(names, width), b"".join(names)]


def _members(info: storage.Info) -> "tar.Members":
    from evenshard.storage import tar

    with storage.reader(pinned(info.path, info.changed)) as read_at:
        start = read_at(tar.BLOCK, 0)
        if not tar.is_tar(start):
            from evenshard.storage import files

            if files.is_compressed(start) or start.startswith((b"PK", b"\x28\xb5\x2f\xfd")):
                raise DataError(
                    f"{info.path} is compressed, so no member can be read on its own. Make a plain tar of it "
                    "(for gzip: gunzip -k FILE), or build shards from it with `evenshard images`"
                )
        return tar.list_members(read_at, 0, info.size, info.path)


def _slots(names: list[bytes], width: int) -> bytes:
    """A hash table of rows. A name lies at its hash modulo `width`, or soon after. -1 is an empty slot."""
    import numpy as np

    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, names), np.uint64, len(names))
    homes = (hashes % np.uint64(width)).astype(np.int64)
    rows, ranks = np.argsort(homes), np.arange(len(names))
    taken = np.maximum.accumulate(homes[rows] - ranks) + ranks
    slots = np.full(max(width, taken.max(initial=0)) + 2, -1, "<i4")
    slots[taken] = rows
    return slots.tobytes()


def of_list(listed: bytes | list[str], where: str, names: memoryview, entries: memoryview) -> list[Any]:
    """Sections: the row of each listed name; where labels end; labels."""
    import numpy as np
    import pyarrow as pa

    from evenshard.common import columns
    from evenshard.common.name_lists import NameList, read_name_list
    from evenshard.common.name_matching import AMBIGUOUS, match_names

    members = columns.binary(names, np.frombuffer(entries, _ENTRY_FIELDS)["name"])
    if isinstance(listed, bytes):
        found = read_name_list(listed, where, lambda wanted: match_names(wanted, members))
    else:
        rows = match_names(pa.array(listed, pa.large_string()), members)
        found = NameList(listed, [""] * len(listed), np.arange(len(listed)) + 1, rows)
    for i in np.flatnonzero(found.rows < 0)[:1]:
        fault = (
            "fits several members: give its folder too" if found.rows[i] == AMBIGUOUS else "is not in the tar"
        )
        others = int((found.rows < 0).sum()) - 1
        raise DataError(
            f'{where} line {found.lines[i]}: "{found.names[i]}" {fault}'
            + f" ({others:,} more like it)" * bool(others)
        )
    labels, label_ends = columns.unbinary(pa.array(found.labels, pa.large_string()))
    return [found.rows.astype("<u4").tobytes(), label_ends.tobytes(), labels.tobytes()]
