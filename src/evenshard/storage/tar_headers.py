"""A tar's headers: one member's in full, and thousands of ordinary ones at once."""

import bisect
import dataclasses
import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evenshard.storage.base import ReadAt

BLOCK = 512
MAX_HEADER = 16 << 20  # of a long name or a pax header
MAX_SIZE = 2**62
FILE, HARD_LINK, SYMBOLIC_LINK, FOLDER, OLD_SPARSE, PAX, LONG_NAME = b"0125SxL"
_EXTENSIONS, _NO_DATA = b"xXgLK", b"123456"
_NAME, _SIZE, _CHECKSUM, _KIND = slice(0, 100), slice(124, 136), slice(148, 156), 156
_TARGET, _MAGIC, _PREFIX = slice(157, 257), slice(257, 263), slice(345, 500)
_PAX_KEYS = re.compile(rb" (?:path|linkpath|size|GNU\.sparse\.\w+)=")
_WINDOW = 1 << 20  # read at once where members are small
_SMALL = 8 << 10  # past this, a read for each header is cheaper than reading it all
_MOST_HEADERS = 1024  # that are read singly, for one run
_KEPT = 2 * BLOCK  # of a header that is read singly: a long name or pax data may follow


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _number(field: bytes) -> int:
    value = int.from_bytes(field[1:]) if field[0] == 0x80 else int(_text(field).strip() or b"0", 8)
    if not 0 <= value < MAX_SIZE:
        raise ValueError(field)
    return value


def _padded(size: int) -> int:
    return size + BLOCK - 1 & -BLOCK


def is_header(block: bytes) -> bool:
    try:
        stated, blanked = _number(block[_CHECKSUM]), block[:148] + b" " * 8 + block[156:]
        # The low half of Adler-32 is 1 + the sum of the bytes, and far faster than sum().
        # Some old programs took the bytes as signed.
        return stated == (zlib.adler32(blanked) & 0xFFFF) - 1 or stated in (
            sum(blanked),
            sum(struct.unpack("512b", blanked)),
        )
    except (ValueError, IndexError, struct.error):
        return False


class Member(NamedTuple):
    name: bytes
    kind: int
    offset: int  # of the data
    size: int
    sparse: bool
    target: bytes  # of a link
    end: int  # where the next member starts


def read_member(read_at: ReadAt, at: int, end: int) -> Member:
    """The member whose first header is at `at`. Raises EOFError if it is cut, and ValueError if it is damaged."""
    extended: dict[bytes, bytes] = {}
    while True:
        header = read_at(BLOCK, at) if at + BLOCK <= end else b""
        if len(header) < BLOCK:
            raise EOFError
        if not is_header(header):
            raise ValueError("checksum")
        at += BLOCK
        if header[_KIND] not in _EXTENSIONS:
            return _member(header, extended, read_at, at)
        size = _number(header[_SIZE])
        if size > MAX_HEADER:
            raise ValueError("header size")
        if at + size > end:
            raise EOFError
        extended |= _extension(header[_KIND], read_at(size, at))
        at += _padded(size)


def _extension(kind: int, data: bytes) -> dict[bytes, bytes]:
    """What it says of the next member, under pax's keys."""
    if kind in b"LK":
        return {b"path" if kind == LONG_NAME else b"linkpath": data.rstrip(b"\0")}
    values, at = {}, 0
    while kind in b"xX" and at < len(data) and data[at]:
        space = data.index(b" ", at)
        end = at + int(data[at:space])
        if end <= space:
            raise ValueError("a pax record of no length")
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        values[key], at = value, end
    return values


def _member(header: bytes, extended: dict[bytes, bytes], read_at: ReadAt, at: int) -> Member:
    kind, name = header[_KIND], _text(header[_NAME])
    if header[_PREFIX.start] and header[_MAGIC] == b"ustar\0":
        name = _text(header[_PREFIX]) + b"/" + name
    name = extended.get(b"GNU.sparse.name") or extended.get(b"path", name)
    stored = int(extended[b"size"]) if b"size" in extended else _number(header[_SIZE])
    stated = extended.get(b"GNU.sparse.realsize") or extended.get(b"GNU.sparse.size")
    size = int(stated) if stated else stored
    if kind == OLD_SPARSE:
        size, more = _number(header[483:495]), header[482]
        while more:  # blocks of its map
            more, at = any(read_at(BLOCK, at)[504:505]), at + BLOCK
    if not (0 <= stored < MAX_SIZE and 0 <= size < MAX_SIZE):
        raise ValueError("size")
    target = extended.get(b"linkpath") or _text(header[_TARGET])
    end = at if kind in _NO_DATA else at + _padded(stored)
    return Member(name, kind, at, size, bool(stated) or kind == OLD_SPARSE, target, end)


class _Steps(dict[bytes, int]):
    """From a header's size field, the distance to the next header. A blank or damaged one raises ValueError."""

    def __missing__(self, field: bytes) -> int:
        step = BLOCK + (int(field.rstrip(b"\0 "), 8) + BLOCK - 1 & -BLOCK)
        if step < BLOCK:
            raise ValueError(field)
        if len(self) < 1 << 16:
            self[field] = step
        return step


_STEPS = _Steps()


@dataclasses.dataclass(frozen=True)
class Run:
    """Headers in a row, found by their size fields alone. They are yet to be checked."""

    positions: list[int]  # of each header in the file, and of what follows the last
    data: bytes
    places: np.ndarray  # of each header in `data`

    def cached(self, read_at: ReadAt) -> ReadAt:
        """Reads that are near a header need no second trip to the store."""
        places = self.places.tolist()

        def read(size: int, offset: int) -> bytes:
            row = bisect.bisect_right(self.positions, offset, hi=len(places)) - 1
            if row >= 0 and (skip := offset - self.positions[row]) + size <= _KEPT:
                data = self.data[places[row] + skip : places[row] + skip + size]
                if len(data) == size:
                    return data
            return read_at(size, offset)

        return read

    def is_dense(self) -> bool:
        return self.positions[-1] - self.positions[0] <= _SMALL * len(self.places)


def dense_run(read_at: ReadAt, start: int, end: int) -> Run:
    """For small members: the headers within one large read."""
    data = read_at(min(_WINDOW, end - start), start)
    places, at, last, steps = [], 0, len(data) - BLOCK, _STEPS
    try:
        while at <= last:
            step = steps[data[at + 124 : at + 136]]
            places.append(at)
            at += step
    except ValueError:
        pass
    array = np.array(places, np.int64)
    return Run([*(array + start).tolist(), start + at], data, array)


def spread_run(read_at: ReadAt, at: int, end: int, count: int = _MOST_HEADERS) -> Run:
    """For large members: a read for each header."""
    positions, pieces, steps = [at], [], _STEPS
    try:
        for _ in range(count):
            if at + _KEPT > end or len(piece := read_at(_KEPT, at)) < _KEPT:
                break
            at += steps[piece[124:136]]
            positions.append(at)
            pieces.append(piece)
    except ValueError:
        pass
    return Run(positions, b"".join(pieces), np.arange(len(pieces)) * _KEPT)


class Ordinary(NamedTuple):
    """What a run holds, row by row."""

    names: list[bytes]
    sizes: np.ndarray
    is_file: np.ndarray  # a plain file, whose name and size are here
    is_other: np.ndarray  # neither that nor a header that adds nothing to it: it needs `read_member`


def parse_run(run: Run) -> Ordinary:
    blocks = np.frombuffer(run.data, np.uint8, len(run.data) & -BLOCK).reshape(-1, BLOCK)
    rows = run.places // BLOCK
    headers = blocks.take(rows, axis=0)
    kinds, sizes = headers[:, _KIND], _octal(headers[:, _SIZE])
    sound = (sizes >= 0) & _checksums_match(headers)
    names, is_plain = _names(headers)
    is_file = sound & is_plain & (kinds == FILE)
    is_idle = sound & (kinds == FOLDER) & (sizes == 0)
    # Headers that extend an ordinary file's, with data of one block.
    extends = sound & (sizes > 0) & (sizes <= BLOCK) & np.append(is_file[1:], False)
    for kind, read_names in ((PAX, _pax_names), (LONG_NAME, _long_names)):
        if len(own := np.flatnonzero(extends & (kinds == kind))):
            is_idle[own] = True
            for number, name in read_names(blocks[rows[own] + 1, : sizes[own].max() + 1], sizes[own]):
                row = int(own[number])
                if name and not name.endswith(b"/"):
                    names[row + 1] = name
                else:
                    is_idle[row] = False
    return Ordinary(names, sizes, is_file, ~(is_file | is_idle))


def _checksums_match(headers: np.ndarray) -> np.ndarray:
    # Each half's sum fits in 16 bits, which are much faster to add than 32.
    halves = headers.reshape(-1, 2, BLOCK // 2).sum(axis=2, dtype=np.uint16).astype(np.int64)
    fields = np.ascontiguousarray(headers[:, _CHECKSUM].T)
    return _octal(fields.T) == halves[:, 0] + halves[:, 1] - fields.sum(axis=0, dtype=np.int64) + 8 * ord(" ")


def _names(headers: np.ndarray) -> tuple[list[bytes], np.ndarray]:
    """The name fields, and which are a file's whole name as they stand."""
    names = np.ascontiguousarray(headers[:, _NAME]).view("S100")[:, 0]
    lengths = np.strings.str_len(names)
    # In the oldest format, only a last slash marks a folder.
    is_plain = (headers[:, _PREFIX.start] == 0) & (headers[np.arange(len(headers)), lengths - 1] != ord("/"))
    if np.count_nonzero(names.view(np.uint8)) != lengths.sum():  # leftovers behind the end of a name
        is_plain &= np.count_nonzero(headers[:, _NAME], axis=1) == lengths
    return names.tolist(), is_plain


def _octal(fields: np.ndarray) -> np.ndarray:
    """Of rows of digits that NULs or spaces follow. -1 for any other form."""
    columns = np.ascontiguousarray(fields.T)
    digits = columns - np.uint8(ord("0"))
    is_digit = digits < 8
    odd = (
        ~is_digit[0]
        | (is_digit[1:] > is_digit[:-1]).any(axis=0)
        | (~is_digit & (columns | 32 != 32)).any(axis=0)
    )
    shifts = 3 * np.arange(len(columns) - 1, -1, -1)[:, None]
    values = ((digits * is_digit).astype(np.int64) << shifts).sum(axis=0)
    return np.where(odd, -1, values >> 3 * (~is_digit).sum(axis=0))


def _long_names(data: np.ndarray, sizes: np.ndarray) -> Iterator[tuple[int, bytes | None]]:
    return enumerate(
        text[:size].rstrip(b"\0") for text, size in zip(_texts(data), sizes.tolist(), strict=True)
    )


def _pax_names(data: np.ndarray, sizes: np.ndarray) -> Iterator[tuple[int, bytes | None]]:
    """For the rows that tell more than times: the name, or None where they tell more than that."""
    joined = data.tobytes()
    if not any(key in joined for key in (b"path=", b"size=", b"GNU.sparse.")):
        return
    for number, (text, size) in enumerate(zip(_texts(data), sizes.tolist(), strict=True)):
        if keys := _PAX_KEYS.findall(text):
            try:
                yield number, _extension(PAX, text[:size]).get(b"path") if keys == [b" path="] else None
            except ValueError:
                yield number, None


def _texts(data: np.ndarray) -> list[bytes]:
    return np.ascontiguousarray(data).view(f"S{data.shape[1]}")[:, 0].tolist()
