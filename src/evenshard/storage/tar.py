"""Lists a tar from its headers, many times as fast as `tarfile`."""

import array
import bisect
import dataclasses
import itertools
import posixpath
from typing import IO

import numpy as np

from evenshard.errors import DataError
from evenshard.storage import tar_headers
from evenshard.storage.base import ReadAt
from evenshard.storage.tar_headers import BLOCK as BLOCK
from evenshard.storage.tar_headers import HARD_LINK, SYMBOLIC_LINK, Member, Run

_FILES, _LINKS = b"0\x007", (HARD_LINK, SYMBOLIC_LINK)
_END = bytes(BLOCK)
_FIRST_RUN = 16  # headers, which show whether the members are small
_LONGEST_CHAIN = 40  # of links, as on Linux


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
    return len(start) >= BLOCK and tar_headers.is_header(start[:BLOCK])


def list_members(read_at: ReadAt, start: int, size: int, where: str) -> Members:
    """Of the tar that fills `size` bytes from `start`. Offsets count from the start of the whole file."""
    scan = _Scan(start, start + size)
    try:
        scan.read(read_at)
    except DataError:
        raise
    except (EOFError, ValueError) as error:
        what = "cut short" if isinstance(error, EOFError) else "damaged, or is no tar,"
        near = f', at or after "{scan.names[-1].decode(errors="replace")}"' if scan.names else ""
        at = min(scan.at - start, size)
        raise DataError(f"{where} is {what} at byte {at:,}{near}: copy or make it again") from None
    names, offsets, sizes = (
        _clean_all(scan.names),
        np.array(scan.offsets, np.int64),
        np.array(scan.sizes, np.int64),
    )
    sparse = np.zeros(len(names), bool)
    sparse[scan.sparse] = True
    if not scan.links and len(set(names)) == len(names):
        return Members(names, offsets, sizes, sparse, 0, [])
    rows, replaced, dangling = _resolve(names, scan.links)
    kept = np.fromiter(rows.values(), np.int64, len(rows))
    return Members(list(rows), offsets[kept], sizes[kept], sparse[kept], replaced, dangling)


class _Scan:
    """Every file and link, as it is stored. Its rows are those of `names`."""

    def __init__(self, start: int, end: int) -> None:
        self.at, self._end = start, end
        self.names: list[bytes] = []
        self.offsets, self.sizes = array.array("q"), array.array("q")
        self.sparse: list[int] = []
        self.links: dict[int, Member] = {}

    def read(self, read_at: ReadAt) -> None:
        run = tar_headers.spread_run(read_at, self.at, self._end, _FIRST_RUN)
        while True:
            if len(run.places):
                self._take_run(run, run.cached(read_at))
            elif self.at + BLOCK > self._end or read_at(BLOCK, self.at) != _END:
                self._take_member(read_at)
            elif not self._skip_zeros(read_at):
                return
            follow = tar_headers.dense_run if run.is_dense() else tar_headers.spread_run
            run = follow(read_at, min(self.at, self._end), self._end)

    def _take_run(self, run: Run, read_at: ReadAt) -> None:
        parsed = tar_headers.parse_run(run)
        files = np.flatnonzero(parsed.is_file)
        names, sizes = list(itertools.compress(parsed.names, parsed.is_file.tolist())), parsed.sizes[files]
        offsets = np.array(run.positions[:-1], np.int64)[files] + BLOCK
        files_before = np.append(0, np.cumsum(parsed.is_file)).tolist()
        row, count = 0, len(run.places)
        for other in [*np.flatnonzero(parsed.is_other).tolist(), count]:
            if other < row:  # a further header of the last member
                continue
            if (first := files_before[row]) < (last := files_before[other]):
                self.names += names[first:last]
                self.offsets.frombytes(offsets[first:last].tobytes())
                self.sizes.frombytes(sizes[first:last].tobytes())
            self.at = run.positions[other]
            if other == count:
                return
            self._take_member(read_at)
            row = bisect.bisect_left(run.positions, self.at)
            if row > count or run.positions[row] != self.at:  # its size field did not tell its size
                return

    def _take_member(self, read_at: ReadAt) -> None:
        member = tar_headers.read_member(read_at, self.at, self._end)
        if (member.kind in _FILES or member.kind in _LINKS or member.sparse) and not member.name.endswith(
            b"/"
        ):
            if member.kind in _LINKS:
                self.links[len(self.names)] = member
            elif member.sparse:
                self.sparse.append(len(self.names))
            self.names.append(member.name)
            self.offsets.append(self.at if member.sparse else member.offset)
            self.sizes.append(member.size)
        self.at = member.end

    def _skip_zeros(self, read_at: ReadAt) -> bool:
        """Whether more follows, as in tars joined with `cat`."""
        while self.at + BLOCK <= self._end:
            data = read_at(min(1 << 16, self._end - self.at), self.at)
            if len(data) < BLOCK:
                raise EOFError
            zeros = len(data) - len(data.lstrip(b"\0"))
            self.at += zeros & -BLOCK
            if zeros < len(data):
                break
        return self.at + BLOCK <= self._end


def _clean(name: bytes) -> bytes:
    # `find`, since `in` first tries its operand as an integer, and takes four times as long.
    untidy = name.startswith((b".", b"/")) or name.find(b"/.") >= 0 or name.find(b"//") >= 0
    return posixpath.normpath(name).lstrip(b"/") if untidy else name


def _clean_all(names: list[bytes]) -> list[bytes]:
    """As `_clean` of each. Most tars need none of it, or only the loss of a leading ./"""
    joined = b"/" + b"/".join(names)
    dotted = joined.count(b"/.")
    if b"//" not in joined:
        if not dotted:
            return names
        stripped = [name.removeprefix(b"./") for name in names]
        if sum(map(len, stripped)) == len(joined) - len(names) - 2 * dotted:
            return stripped
    return list(map(_clean, names))


def _resolve(names: list[bytes], links: dict[int, Member]) -> tuple[dict[bytes, int], int, list[bytes]]:
    """As extracting would leave them: each name's row, how many were replaced, and the links to nothing."""
    rows: dict[bytes, int] = {}
    symbolic: dict[bytes, bytes] = {}
    replaced, dangling = 0, []
    for own, name in enumerate(names):
        link = links.get(own)
        row = own if link is None else rows.get(_clean(link.target)) if link.kind == HARD_LINK else None
        if name in rows or name in symbolic:
            replaced += 1
            rows.pop(name, None)
            symbolic.pop(name, None)
        if row is not None:
            rows[name] = row
        elif link and link.kind == SYMBOLIC_LINK:
            symbolic[name] = _clean(posixpath.normpath(posixpath.join(posixpath.dirname(name), link.target)))
        else:
            dangling.append(name)
    for name, target in symbolic.items():
        for _ in range(_LONGEST_CHAIN):
            target = symbolic.get(target, target)
        if target in rows:
            rows[name] = rows[target]
        else:
            dangling.append(name)
    return rows, replaced, dangling


def read_sparse(file: IO[bytes], offset: int) -> bytes:
    """The content of the sparse member whose first header is at `offset`."""
    import tarfile  # slow to import, and such members are rare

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
