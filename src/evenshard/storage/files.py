"""Files as rows of a table, alike whether they are loose or inside an archive."""

import bz2
import contextlib
import dataclasses
import io
import lzma
import os
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from isal import igzip, isal_zlib

from evenshard import storage
from evenshard.common.hashing import digest
from evenshard.common.option_spec import Input
from evenshard.errors import DataError
from evenshard.storage import own_output, tar
from evenshard.storage.base import pinned
from evenshard.storage.names import CLUTTER as CLUTTER
from evenshard.storage.names import is_clutter as is_clutter
from evenshard.storage.names import text_name as text_name

PLAIN, SPARSE, ZIPPED = 0, 1, 2
_SUM = ".xxh3"
ENTRIES = pa.schema(
    [
        ("name", pa.large_string()),  # the path under the input, with /
        ("path", pa.large_binary()),  # of the file that holds the bytes, from os.fsencode
        ("offset", pa.int64()),
        ("size", pa.int64()),
        ("packing", pa.int8()),
        ("span", pa.int64()),  # ZIPPED: the bytes from `offset`, with the member's own header
        ("changed", pa.int64()),  # ZIPPED: the member's CRC-32
        ("pin", pa.int64()),  # the version of `path` that the row is true of, or 0: see PinnedPath
    ]
)
MAX_INFLATION = 2_000  # times its size, past the first GB; gzip itself cannot pass 1,032
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": igzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
_ZLIB_TRIAL = 4096
_DAMAGE: tuple[Any, ...] = (EOFError, zlib.error, isal_zlib.error, lzma.LZMAError, igzip.BadGzipFile, OSError)


@dataclasses.dataclass(frozen=True)
class File:
    """One PLAIN row of ENTRIES."""

    name: str
    path: str  # for an input, a PinnedPath
    offset: int
    size: int
    changed: int

    def open(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        return storage.open_range(self.path, self.offset, self.size)

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        size = max(0, min(self.size - start, self.size if size is None else size))
        (data,) = storage.read_ranges([self.path], [self.offset + start], [size])
        if isinstance(data, OSError):
            raise data
        return data

    def fingerprint(self) -> str:
        return digest(repr(self).encode(errors="backslashreplace"))


def which_clutter(names: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return pc.match_substring_regex(names, CLUTTER.pattern).to_numpy(zero_copy_only=False)


def find(given: Input, datasets: bool = False) -> Iterator[tuple[str, storage.Info]]:
    """Every file that one input stands for, with its name under the input.

    What evenshard itself wrote there is passed over, but for finished datasets where `datasets` are wanted.
    """
    matches = storage.expand(given.path)
    if not matches:
        raise DataError(f"{given.path}: no such file or folder, and nothing matches it as a glob")
    root = given.path if matches[0].path == given.path and matches[0].is_folder else None
    if root is None:
        # The folder before the first wildcard, or the one that holds a lone file.
        root = os.path.commonprefix([given.path, *(match.path for match in matches)]).rpartition("/")[0]
    walked, is_own = None, own_output.recognizer(datasets)
    for match in sorted(matches, key=lambda match: match.path.split("/")):
        if walked and match.path.startswith(walked):
            continue  # `**` matches a folder and what is in it
        walked = match.path.rstrip("/") + "/" if match.is_folder else None
        for info in storage.walk(match.path) if match.is_folder else [match]:
            name = info.path[len(root) :].lstrip("/")
            if info.path == given.path or not is_own(name, info.path):
                yield text_name(name), info


def loose(name: str, info: storage.Info) -> File:
    return File(name, pinned(info.path, info.changed), 0, info.size, info.changed)


def entries_of(found: Sequence[tuple[str, storage.Info]]) -> pa.Table:
    """For loose files, as `find` gives them."""
    names, infos, zeros = (
        [name for name, _ in found],
        [info for _, info in found],
        np.zeros(len(found), np.int64),
    )
    paths = [info.path if info.path.isascii() else os.fsencode(info.path) for info in infos]
    sizes, changes = [info.size for info in infos], [info.changed for info in infos]
    return pa.table(
        [names, paths, zeros, sizes, np.full(len(found), PLAIN, np.int8), zeros, changes, changes],
        schema=ENTRIES,
    )


def is_compressed(start: bytes) -> bool:
    return _decompressor(start) is not None


def _decompressor(start: bytes) -> Callable[..., Any] | None:
    start = b"BZh9" + start[4:] if start.startswith(b"BZh") else start  # the digit is the block size
    return next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None)


def is_zlib(file: File) -> bool:
    """Text can start as zlib does, so some of it is inflated as a trial."""
    if file.read(0, 2) not in (b"x\x01", b"x^", b"x\x9c", b"x\xda"):
        return False
    inflater = zlib.decompressobj()
    try:
        inflater.decompress(file.read(0, _ZLIB_TRIAL))
    except zlib.error:
        return False
    return inflater.eof or file.size > _ZLIB_TRIAL


class _ZlibReader(io.RawIOBase):
    """Streams that follow each other read as one, as gzip's do."""

    def __init__(self, packed: IO[bytes]) -> None:
        self._packed, self._inflater = packed, zlib.decompressobj()

    def read(self, size: int = -1) -> bytes:
        while True:
            inflater = self._inflater
            data = (inflater.unused_data if inflater.eof else inflater.unconsumed_tail) or self._packed.read(
                1 << 20
            )
            if inflater.eof:
                if not data:
                    return b""
                self._inflater = inflater = zlib.decompressobj()
            if content := inflater.decompress(data, max(size, 0)):
                return content
            if not data and not inflater.eof:
                raise EOFError


def _is_whole(path: str) -> bool:
    """Whether an earlier try's file is as it was written. A power cut can leave it short, or full of zeros."""
    if not (storage.stat(path + _SUM) and storage.stat(path)):
        return False
    return storage.read(path + _SUM) == checksum(path).encode()


def checksum(path: str) -> str:
    total, info = xxhash.xxh3_64(), storage.stat(path)
    with storage.reader(path) as read_at:
        for offset in range(0, info.size if info else 0, 4 << 20):
            total.update(read_at(4 << 20, offset))
    return total.hexdigest()


def inflated(file: File, work: str) -> File:
    """The file itself, or, if it is gzip, zlib, bzip2 or xz, its content, saved once under `work`."""
    start = file.read(0, 8)
    opener = _decompressor(start) or (_ZlibReader if start[:1] == b"x" and is_zlib(file) else None)
    if opener is None:
        return file
    path = storage.join(work, "inflated", file.fingerprint())
    if not _is_whole(path):
        with (
            file.open() as packed,
            opener(packed) as source,
            storage.create(path) as target,
            ThreadPoolExecutor(1) as ahead,  # one core inflates while another writes
        ):
            total, size, coming = xxhash.xxh3_64(), 0, ahead.submit(source.read, 4 << 20)
            try:
                while chunk := coming.result():
                    size, coming = size + len(chunk), ahead.submit(source.read, 4 << 20)
                    if size > (1 << 30) + MAX_INFLATION * file.size:
                        raise DataError(f"{file.name} inflates to over {MAX_INFLATION:,} times its size")
                    target.write(chunk)
                    total.update(chunk)
            except _DAMAGE as error:
                if getattr(error, "errno", None):
                    raise
                what = "cut short" if isinstance(error, EOFError) else f"damaged ({error})"
                raise DataError(f"{file.name} is {what} near byte {packed.tell():,}: copy it again") from None
        storage.write(path + _SUM, total.hexdigest().encode())
    info = storage.stat(path)
    assert info is not None
    return File(file.name, path, 0, info.size, file.changed)


def read_entries(entries: pa.Table) -> list[bytes | OSError]:
    """The content of each row, or why it cannot be read."""
    versions = list(zip(entries["path"].to_pylist(), entries["pin"].to_pylist(), strict=True))
    distinct = {version: pinned(os.fsdecode(version[0]), version[1]) for version in set(versions)}
    paths = [distinct[version] for version in versions]
    offsets, sizes, packing = (entries[key].to_pylist() for key in ("offset", "size", "packing"))
    if not any(packing):
        return storage.read_ranges(paths, offsets, sizes)
    spans, crcs = entries["span"].to_pylist(), entries["changed"].to_pylist()
    lengths = [(size, 0, span)[how] for size, span, how in zip(sizes, spans, packing, strict=True)]
    found = storage.read_ranges(paths, offsets, lengths)
    for i, data in enumerate(found):
        try:
            if packing[i] == ZIPPED and isinstance(data, bytes):
                found[i] = _unzip(data, sizes[i], crcs[i])
            elif packing[i] == SPARSE:
                with storage.open_range(paths[i], 0, 2**62) as file:
                    found[i] = tar.read_sparse(file, offsets[i])
        except OSError as error:
            if storage.is_machine_failure(error):
                raise
            found[i] = error
    return found


def _unzip(member: bytes, size: int, crc: int) -> bytes:
    flags, method, name_length, extra_length = struct.unpack_from("<6xHH16xHH", member[:30].ljust(30))
    data = memoryview(member)[30 + name_length + extra_length :]
    if flags & 1:
        raise OSError("it is encrypted in the zip")
    if method not in (0, 8, 12):
        raise OSError(f"zip method {method} is not supported: zip it again with deflate")
    inflater: Any = isal_zlib.decompressobj(-15) if method == 8 else bz2.BZ2Decompressor()
    try:
        content = inflater.decompress(data, size + 1) if method else bytes(data[:size])
    except _DAMAGE as error:
        raise OSError(f"it is damaged in the zip: {error}") from None
    if len(content) != size or isal_zlib.crc32(content) != crc:
        raise OSError("it is damaged in the zip: its checksum does not match")
    return content
