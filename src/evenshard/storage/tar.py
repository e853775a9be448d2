"""Lists a tar from its headers, some ten times as fast as `tarfile`."""

import array
import dataclasses
import functools
import posixpath
import re
import tarfile
import zlib
from typing import IO

import numpy as np

from evenshard.errors import DataError
from evenshard.storage import ReadAt

BLOCK = 512
MAX_HEADER = 16 << 20  # of a long name or a pax header
_FILE, _LINK, _NO_DATA = b"0\x007", b"12", b"123456"
_END = bytes(BLOCK)
_PAX_KEYS = re.compile(rb" (?:path|linkpath|size|GNU\.sparse\.\w+)=")


@dataclasses.dataclass(frozen=True)
class Members:
    """The files of a tar, each name once, in the order stored. Links point at their target's bytes."""

    names: list[bytes]  # with no leading ./ or /
    offsets: np.ndarray  # of the data; for a sparse member, of its first header: see `read_sparse`
    sizes: np.ndarray
    sparse: np.ndarray
    replaced: int  # members that a later one of the same name replaced
    dangling: list[bytes]  # links to nothing in the tar


def is_tar(start: bytes) -> bool:
    return len(start) >= BLOCK and _checks(start[:BLOCK])


def _checks(header: bytes) -> bool:
    field = header[148:156]
    try:
        stated = _number(field)
    except ValueError:
        return False
    # The low half of Adler-32 is 1 + the sum of the bytes, and far faster than sum().
    total = (zlib.adler32(header) & 0xFFFF) - (zlib.adler32(field) & 0xFFFF) + 256
    return total == stated or stated in tarfile.calc_chksums(header)  # type: ignore[attr-defined]


@functools.lru_cache(1 << 15)
def _number(field: bytes) -> int:
    digits = field.rstrip(b"\0 ")
    if digits.isdigit():
        return int(digits, 8)
    if field[0] == 0x80:
        return int.from_bytes(field[1:])
    value = int(field.partition(b"\0")[0].strip() or b"0", 8)
    if value < 0:
        raise ValueError(field)
    return value


def _pax(data: bytes) -> dict[bytes, bytes]:
    found, at = {}, 0
    while at < len(data) and data[at]:
        space = data.index(b" ", at)
        end = at + int(data[at:space])
        if end <= space:
            raise ValueError("a pax record of no length")
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        found[key], at = value, end
    return found


def _clean(name: bytes) -> bytes:
    # `find`, since `in` first tries its operand as an integer, and takes four times as long.
    untidy = name.startswith((b".", b"/")) or name.find(b"/.") >= 0 or name.find(b"//") >= 0
    return posixpath.normpath(name).lstrip(b"/") if untidy else name


def list_members(read_at: ReadAt, start: int, size: int, where: str) -> Members:
    """Of the tar that fills `size` bytes from `start`. Offsets count from the start of the whole file."""
    rows: dict[bytes, int] = {}
    offsets, sizes, sparse = array.array("q"), array.array("q"), []
    symbolic: dict[bytes, bytes] = {}
    dangling: list[bytes] = []
    extra: dict[bytes, bytes] = {}
    at = first = start
    end, name, replaced = start + size, b"", 0

    def failure(what: str) -> DataError:
        near = f', at or after "{name.decode(errors="replace")}"' if name else ""
        return DataError(f"{where} is {what} at byte {min(at, end) - start:,}{near}: copy or make it again")

    while True:
        if at + BLOCK > end:
            raise failure("cut short")
        header = read_at(BLOCK, at)
        if header == _END:
            # Tars joined with `cat` go on after their end blocks.
            while at < end and not (rest := read_at(min(1 << 16, end - at), at)).strip(b"\0") and rest:
                at += len(rest)
            at += (len(rest) - len(rest.lstrip(b"\0"))) // BLOCK * BLOCK
            if at + BLOCK > end:
                break
            first = at
            continue
        try:
            if not _checks(header):
                raise ValueError("checksum")
            kind, length = header[156], _number(header[124:136])
            at += BLOCK
            # Most members are a plain file under a short new name, and need nothing of what follows.
            if kind == 48 and not (extra or symbolic or header[345] or length >> 62):
                name = header[:100].partition(b"\0")[0]
                if name[-1:] != b"/" and (name := _clean(name)) not in rows:
                    rows[name] = len(offsets)
                    offsets.append(at)
                    sizes.append(length)
                    at = first = at + (length + BLOCK - 1 & -BLOCK)
                    continue
            if kind in b"xXgLK":
                if length > MAX_HEADER:
                    raise ValueError("header size")
                data = read_at(length, at)
                if kind in b"LK":
                    extra[b"path" if kind == 76 else b"linkpath"] = data.rstrip(b"\0")
                elif kind != 103 and _PAX_KEYS.search(data):
                    extra |= _pax(data)
                at += -(-length // BLOCK) * BLOCK
                continue
            name = header[:100].partition(b"\0")[0]
            if header[345] and header[257:263] == b"ustar\0":
                name = header[345:500].partition(b"\0")[0] + b"/" + name
            offset, real = at, None
            if extra:
                name = extra.get(b"GNU.sparse.name") or extra.get(b"path", name)
                length = int(extra.get(b"size", length))
                if stated := extra.get(b"GNU.sparse.realsize") or extra.get(b"GNU.sparse.size"):
                    real = int(stated)
            if kind == 83:  # old GNU sparse: more of its map may follow
                real, more = _number(header[483:495]), header[482]
                while more:
                    more, at = read_at(BLOCK, at)[504], at + BLOCK
            if not (0 <= length < 2**62 and 0 <= (real or 0) < 2**62):
                raise ValueError("size")
        except (ValueError, IndexError):
            raise failure("damaged, or is no tar,") from None
        if kind not in _NO_DATA:
            at += -(-length // BLOCK) * BLOCK
        if (kind in _FILE or kind in _LINK or real is not None) and not name.endswith(b"/"):
            name = _clean(name)
            row: int | None = len(offsets)
            if kind in _LINK:
                target = extra.get(b"linkpath") or header[157:257].partition(b"\0")[0]
                row = rows.get(_clean(target)) if kind == 49 else None
            else:
                offsets.append(offset if real is None else first)
                sizes.append(length if real is None else real)
                if real is not None:
                    sparse.append(len(offsets) - 1)
            if name in rows or (symbolic and name in symbolic):
                replaced += 1
                rows.pop(name, None)
                symbolic.pop(name, None)
            if row is not None:
                rows[name] = row
            elif kind == 50:
                symbolic[name] = _clean(posixpath.normpath(posixpath.join(posixpath.dirname(name), target)))
            else:
                dangling.append(name)
        first = at
        if extra:
            extra = {}

    for link, target in symbolic.items():
        for _ in range(40):  # as Linux limits a chain of links
            target = symbolic.get(target, target)
        if target in rows:
            rows[link] = rows[target]
        else:
            dangling.append(link)
    kept = np.fromiter(rows.values(), np.int64, len(rows))
    return Members(
        list(rows),
        np.asarray(offsets, np.int64)[kept],
        np.asarray(sizes, np.int64)[kept],
        np.isin(kept, sparse),
        replaced,
        dangling,
    )


def read_sparse(file: IO[bytes], offset: int) -> bytes:
    """The content of the sparse member whose first header is at `offset`."""
    file.seek(offset)
    try:
        with tarfile.open(fileobj=file, mode="r:") as tar:
            member = tar.next()
            content = tar.extractfile(member) if member else None
            if content is None:
                raise tarfile.TarError("no file there")
            return content.read()
    except (tarfile.TarError, ValueError) as error:
        raise OSError(f"the sparse member at byte {offset:,} is damaged: {error}") from None
