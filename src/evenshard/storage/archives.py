"""Lists what is in tars and zips, without unpacking them."""

import os
import re
import struct
import unicodedata
import zipfile
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard import storage
from evenshard.common.notes import Notes, Reject
from evenshard.common.option_spec import Input
from evenshard.errors import DataError
from evenshard.storage import files, tar
from evenshard.storage.base import pin_of, pinned
from evenshard.storage.files import ENTRIES, File

SUFFIX = re.compile(r"\.(tar|tgz|tbz2?|txz|zip|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_UTF8_FLAG, _UNICODE_PATH = 0x800, 0x7075
MAX_NESTING = 3
MAX_MEMBER = 2**31 - 2**20  # a record holds 2 GB, and so does one read


def is_archive(file: File) -> bool:
    start = file.read(0, tar.BLOCK)
    return bool(SUFFIX.search(file.name)) or start.startswith(b"PK\x03\x04") or tar.is_tar(start)


def members(file: File, work: str, notes: Notes) -> pa.Table:
    """ENTRIES for the files in one archive. Its content, not its name, tells its kind."""
    file = files.inflated(file, work)
    if file.read(0, 4) in (b"PK\x03\x04", b"PK\x05\x06"):
        return _zip_members(file, notes)
    with storage.reader(file.path) as read_at:
        found = tar.list_members(read_at, file.offset, file.size, file.name)
    if found.replaced:
        notes.skipped["replaced by a later member of the same name"] += found.replaced
    notes.rejects += [
        Reject(files.text_name(name), f"a link to nothing in {file.name}") for name in found.dangling
    ]
    count = len(found.names)
    names = pa.array(found.names, pa.large_binary()).cast(pa.large_string(), safe=False)
    if not pc.all(pc.string_is_ascii(names), min_count=0).as_py():
        names = pa.array(map(files.text_name, found.names), pa.large_string())
    return _entries(
        file,
        names,
        found.offsets,
        found.sizes,
        found.sparse.astype(np.int8),
        np.zeros(count, np.int64),
        np.full(count, file.changed),
    )


def _zip_members(file: File, notes: Notes) -> pa.Table:
    try:
        with file.open() as handle, zipfile.ZipFile(handle) as archive:
            infos, end = sorted(archive.infolist(), key=lambda info: info.header_offset), archive.start_dir
    except DataError:
        raise
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise DataError(
            f"{file.name} is cut short or damaged: its {file.size:,} bytes do not end in a "
            f"zip's directory ({error})"
        ) from None
    ends = [info.header_offset for info in infos[1:]] + [end]
    rows, spellings = {}, dict[str, bytes]()
    for info, stop in zip(infos, ends, strict=False):
        if not 0 <= info.header_offset <= stop <= file.size or info.file_size >= 2**62:
            raise DataError(f'{file.name} is damaged: its directory puts "{info.filename}" outside the file')
        spelling = _zip_spelling(info)
        name = _zip_name(spelling)
        if name and not name.endswith("/"):
            if spellings.setdefault(name, spelling) != spelling:
                raise DataError(f'{file.name} holds two files named "{name}", in two encodings: rename one')
            if name in rows:
                notes.skipped["replaced by a later member of the same name"] += 1
            rows[name] = (
                file.offset + info.header_offset,
                info.file_size,
                stop - info.header_offset,
                info.CRC,
            )
    offsets, sizes, spans, crcs = np.array(list(rows.values()), np.int64).reshape(-1, 4).T
    return _entries(file, list(rows), offsets, sizes, np.full(len(rows), files.ZIPPED, np.int8), spans, crcs)


def _zip_spelling(info: zipfile.ZipInfo) -> bytes:
    """The bytes of a member's name: those of its Unicode Path field, where that is of this very name."""
    name, extra = info.orig_filename.encode("utf-8" if info.flag_bits & _UTF8_FLAG else "cp437"), info.extra
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if kind == _UNICODE_PATH and field[:5] == struct.pack("<BI", 1, zlib.crc32(name)) and field[5:]:
            name = field[5:]
    return name.partition(b"\0")[0].replace(b"\\", b"/").removeprefix(b"./").lstrip(b"/")


def _zip_name(spelling: bytes) -> str:
    # macOS and Info-ZIP write UTF-8 without the flag that says so. All else is the format's own code page.
    try:
        return unicodedata.normalize("NFC", spelling.decode())
    except UnicodeDecodeError:
        return spelling.decode("cp437")


def _entries(file: File, names: pa.Array | list[str], *rest: np.ndarray) -> pa.Table:
    paths = pa.repeat(pa.scalar(os.fsencode(file.path), pa.large_binary()), len(names))
    return pa.table([names, paths, *rest, np.full(len(names), pin_of(file.path))], schema=ENTRIES)


def as_file(entry: pa.Table, work: str) -> File:
    """One row of ENTRIES as a File, saved under `work` first if it is packed."""
    (row,) = entry.to_pylist()
    file = File(
        row["name"], pinned(os.fsdecode(row["path"]), row["pin"]), row["offset"], row["size"], row["changed"]
    )
    if row["packing"] == files.PLAIN:
        return file
    if file.size > MAX_MEMBER:
        raise DataError(f"{file.name} is over 2 GB and is packed inside another archive: extract it first")
    (data,) = files.read_entries(entry)
    if isinstance(data, OSError):
        raise DataError(f"cannot read {file.name}: {data}")
    path = storage.join(work, "inflated", file.fingerprint())
    storage.write(path, data)
    return File(file.name, path, 0, file.size, file.changed)


def list_files(path: str, work: str, notes: Notes) -> pa.Table:
    """ENTRIES for a folder, glob, file or archive of side files, such as annotations, less the clutter."""
    found = [
        (name, info)
        for name, info in files.find(Input(path))
        if info.path == path or not files.is_clutter(name)
    ]
    notes.rejects += [Reject(name, f"cannot be read: {info.problem}") for name, info in found if info.problem]
    plain = [(name, info) for name, info in found if not info.problem]
    if len(plain) == 1 and is_archive(file := files.loose(*plain[0])):
        entries = members(file, work, Notes())
        return entries.filter(~files.which_clutter(entries["name"]))
    return files.entries_of(plain)
