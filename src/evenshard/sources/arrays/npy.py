"""Arrays in .npy and .npz files, read a range of rows at a time. Nothing is ever unpickled."""

import dataclasses
import io
import math
import shutil
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping

import numpy as np
from numpy.lib import format as npy

from evenshard import storage
from evenshard.common.hashing import hash_bytes
from evenshard.common.option_spec import Input
from evenshard.errors import DataError
from evenshard.format.rope import FETCHED_SINGLY, FileRange
from evenshard.sources.tables.row_options import Held
from evenshard.storage import files
from evenshard.storage.files import File

MAGIC = b"\x93NUMPY"
_CHUNK = 16 << 20
MAX_HEADER = 1 << 20  # some 30,000 fields


@dataclasses.dataclass(frozen=True)
class Array:
    name: str
    file: File  # the values alone
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran: bool = False
    field: str | None = None  # of a structured array

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def item(self) -> tuple[np.dtype, tuple[int, ...]]:
        """The type, little-endian, and the shape of one row."""
        dtype = self.dtype[self.field] if self.field else self.dtype
        return dtype.base.newbyteorder("<"), self.shape[1:] + dtype.shape

    def rows(self, start: int, stop: int) -> np.ndarray:
        return read_rows({self.name: self}, start, stop)[self.name]

    def left_in_file(self, start: int, values: np.ndarray) -> FileRange | None:
        """References to the rows from `start`, if the file has them as `values` does and they are worth a read each."""
        as_they_are = not self.field and self.dtype == values.dtype and not storage.is_remote(self.file.path)
        if not as_they_are or self.row_bytes < FETCHED_SINGLY:
            return None
        offsets = self.file.offset + np.arange(start, start + len(values)) * self.row_bytes
        hashes = hash_bytes(values.reshape(len(values), -1).view(np.uint8))
        return FileRange.within(self.file.path, offsets, np.full(len(values), self.row_bytes), hashes)

    def in_row_order(self, work: str) -> "Array":
        """A Fortran array scatters each row over the whole file, so it is turned once, under `work`."""
        if not self.fortran or len(self.shape) < 2 or not self.file.size:
            return self
        path = storage.join(work, "inflated", f"{self.file.fingerprint()}.rows")
        values = np.ndarray(self.shape, self.dtype, storage.load(self.file.path), self.file.offset, order="F")
        step = 1 + _CHUNK // self.row_bytes
        with storage.create(path) as target:
            for start in range(0, len(values), step):
                target.write(values[start : start + step].tobytes())
        return dataclasses.replace(
            self, file=dataclasses.replace(self.file, path=path, offset=0), fortran=False
        )


def read_rows(arrays: Mapping[str, Array], start: int, stop: int) -> dict[str, np.ndarray]:
    """The fields of one structured array share one read."""
    sizes = {array.file: array.row_bytes for array in arrays.values()}
    data = {file: file.read(start * size, (stop - start) * size) for file, size in sizes.items()}
    rows = {}
    for name, array in arrays.items():
        values = np.ndarray((stop - start, *array.shape[1:]), array.dtype, data[array.file])
        rows[name] = np.ascontiguousarray(values[array.field] if array.field else values, array.item[0])
    return rows


def bytes_per_row(arrays: Collection[Array]) -> int:
    return sum({array.file: array.row_bytes for array in arrays}.values())


def save_held(held: Held, work: str) -> tuple[Input, ...]:
    saved = []
    for split, arrays in held.splits.items():
        saved.append(Input(storage.join(work, "listing", "held", f"{split or 'arrays'}.npz"), split))
        with storage.create(saved[-1].path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, values in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, _plain(str(name), values), allow_pickle=False)
    return tuple(saved)


def _plain(name: str, values: object) -> np.ndarray:
    if np.ma.is_masked(values):
        raise DataError(f'array "{name}" has masked values: fill them first, as with .filled(np.nan)')
    try:
        array = np.asarray(values)
    except ValueError:
        raise DataError(
            f'the rows of "{name}" differ in shape: pad them, or use a table with a list column'
        ) from None
    if array.dtype.kind in "OT" and all(isinstance(value, str) for value in array.flat):
        array = np.array(array.tolist(), str)
    if array.dtype.hasobject:
        raise DataError(f'array "{name}" holds Python objects: give numbers or text of one shape')
    return array


def arrays_in(file: File, work: str) -> Iterator[Array]:
    """The array of a .npy file, named after it, or those of a .npz. A structured one gives each field."""
    if file.read(0, 2) == b"PK":
        found = [_header(member, f"{file.name}: {member.name}") for member in _members(file, work)]
    else:
        found = [_header(dataclasses.replace(file, name=file.name.rpartition("/")[2]), file.name)]
    for array in (array.in_row_order(work) for array in found):
        if not array.dtype.names:
            yield array
        for field in array.dtype.names or ():
            name = field if len(found) == 1 else f"{array.name}.{field}"
            # A view of this field alone, so that tasks do not carry every field's type once for each field.
            yield dataclasses.replace(array, name=name, dtype=array.dtype[[field]], field=field)


def _members(file: File, work: str) -> Iterator[File]:
    try:
        with file.open() as handle, zipfile.ZipFile(handle) as archive:
            for info in archive.infolist():
                if info.filename.endswith("/") or info.filename.startswith("__MACOSX/"):
                    continue
                if info.file_size > (1 << 30) + files.MAX_INFLATION * file.size:
                    raise DataError(f"{file.name} inflates to over {files.MAX_INFLATION:,} times its size")
                member = File(info.filename, file.path, 0, info.file_size, file.changed)
                with archive.open(info) as source:
                    if info.compress_type == zipfile.ZIP_STORED:
                        while source.read(1 << 20):  # to the end, where its checksum is checked
                            pass
                        if source.tell() != info.file_size:
                            raise EOFError(f"{info.filename} is shorter than the directory says")
                        lengths = struct.unpack("<HH", file.read(info.header_offset + 26, 4))
                        yield dataclasses.replace(
                            member, offset=file.offset + info.header_offset + 30 + sum(lengths)
                        )
                        continue
                    path = storage.join(work, "inflated", member.fingerprint())
                    with storage.create(path) as target:
                        shutil.copyfileobj(source, target, 1 << 20)
                    yield dataclasses.replace(member, path=path, size=source.tell())
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise DataError(f"{file.name} is cut short or damaged ({error}): copy it again") from None


def _header(file: File, where: str) -> Array:
    start = file.read(0, 12)
    if not start.startswith(MAGIC):
        raise DataError(f"{where} is not a .npy or .npz file: save it with numpy.save or numpy.savez")
    version = start[6:7]
    prefix = 10 if version == b"\x01" else 12
    length = int.from_bytes(start[8:prefix], "little")
    if length > MAX_HEADER:
        raise DataError(f"{where} has a header of {length:,} bytes, and the limit is 1 MB: is it damaged?")
    try:
        # NumPy has no public reader for version 3, which is version 2 in UTF-8. Escapes make it ASCII.
        text = file.read(prefix, length).decode("utf-8" if version == b"\x03" else "latin-1")
        escaped = text.encode("ascii", "backslashreplace")
        header = io.BytesIO(struct.pack("<I", len(escaped)) + escaped)
        shape, fortran, dtype = npy.read_array_header_2_0(header, len(escaped))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError) as error:
        raise DataError(f"{where} has a damaged header ({str(error)[:100]}): copy it again") from None
    size = 0 if dtype.hasobject else math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or prefix + length + size > file.size:
        raise DataError(f"{where} is cut short: shape {shape} needs {size:,} bytes: copy it again")
    name = file.name[:-4] if file.name.lower().endswith(".npy") else file.name
    return Array(
        name,
        dataclasses.replace(file, offset=file.offset + prefix + length, size=size),
        dtype,
        shape,
        fortran,
    )
