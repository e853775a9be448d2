"""The memory-mapped index of a tar. Opening one that exists needs neither NumPy nor Arrow."""

import mmap
import os
import stat
import struct
from collections.abc import Callable
from typing import Any

import xxhash

from evenshard import storage
from evenshard.errors import DataError
from evenshard.storage.local_store import cache_folder

SUFFIX = ".evenshard-index"
_MAGIC = b"evenshard tar 1\n"
_HEAD = struct.Struct(
    "<16s16sQ"
)  # magic, fingerprint, sections. Each section's size follows, then each section.
# A member's offset and size. A sparse one has its header's offset, and SPARSE for a size.
PLACE = struct.Struct("<QI")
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
    """Sections: how many members are data; places; where names end; name hashes, sorted; their rows; names."""
    import numpy as np

    from evenshard.common import columns
    from evenshard.common.hashing import hash_bytes
    from evenshard.storage import files, tar

    with storage.reader(info.path) as read_at:
        start = read_at(tar.BLOCK, 0)
        if not tar.is_tar(start) and (
            files.is_compressed(start) or start.startswith((b"PK", b"\x28\xb5\x2f\xfd"))
        ):
            raise DataError(
                f"{info.path} is compressed, so no member can be read on its own. Make a plain tar of it (for "
                "gzip: gunzip -k FILE), or build shards from it with `evenshard images`"
            )
        members = tar.list_members(read_at, 0, info.size, info.path)
    names = members.names
    if not b"".join(names).isascii():
        names = [files.text_name(name).encode() for name in names]
    if members.sizes.max(initial=0) >= 2**31 - 4096:
        raise DataError(
            f"{info.path}: {names[members.sizes.argmax()].decode()} is over 2 GB, the most for a member"
        )
    texts = columns.binary(b"".join(names), columns.offsets_of(np.fromiter(map(len, names), np.int64)))
    # Clutter such as ._a.jpg goes last: it has a name but no position.
    clutter = files.which_clutter(texts)
    order = np.argsort(clutter, kind="stable")
    places = np.empty(len(names), [("offset", "<u8"), ("size", "<u4")])
    places["offset"], places["size"] = members.offsets, np.where(members.sparse, SPARSE, members.sizes)
    hashes = hash_bytes(names)[order]
    rows = np.argsort(hashes)
    data, ends = columns.unbinary(texts.take(order))
    arrays = (
        np.array([(~clutter).sum()], "<u8"),
        places[order],
        ends,
        hashes[rows],
        rows.astype("<u4"),
        data,
    )
    return [array.tobytes() for array in arrays]


def of_list(listed: bytes | list[str], where: str, names: memoryview, ends: memoryview) -> list[Any]:
    """Sections: the row of each listed name; where labels end; labels."""
    import numpy as np
    import pyarrow as pa

    from evenshard.common import columns
    from evenshard.common.name_lists import NameList, read_name_list
    from evenshard.common.name_matching import AMBIGUOUS, match_names

    members = columns.binary(names, np.frombuffer(ends, np.int64))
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
