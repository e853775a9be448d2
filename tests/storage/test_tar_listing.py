"""Our listing of a tar, against tarfile's and GNU tar's."""

import io
import posixpath
import subprocess
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenshard import DataError
from evenshard.storage import tar, tar_headers

NAMES = st.tuples(
    st.sampled_from(["", "./", "/", "a/", "a//", "a/../", ".b/", "é/", "long/" * 22]),
    st.text("xyz", min_size=1),
).map("".join)
SIZES = st.sampled_from([0, 1, 512, 513, 30_000])
KINDS = st.sampled_from([tarfile.REGTYPE] * 6 + [tarfile.DIRTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
FORMATS = st.sampled_from([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])


def clean(name):
    return posixpath.normpath(name).lstrip("/")


def written(members, format=tarfile.PAX_FORMAT):
    """The tar, and what extracting it would leave."""
    files = {}
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=format) as archive:
        for number, (name, size, kind) in enumerate(members):
            info, data = tarfile.TarInfo(name), bytes([number % 256]) * size
            info.type, info.mtime = kind, number / 2  # a fraction takes a pax header
            if kind == tarfile.REGTYPE:
                info.size, files[clean(name)] = size, data
            elif kind == tarfile.LNKTYPE:
                if not (short := [each for each in files if len(each) < 90]):
                    continue
                info.linkname, files[clean(name)] = short[0], files[short[0]]
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue(), files


def listed(data):
    members = tar.list_members(lambda size, at: data[at : at + size], 0, len(data), "a.tar")
    rows = zip(members.names, members.offsets.tolist(), members.sizes.tolist(), members.sparse, strict=True)
    return {
        name.decode(): tar.read_sparse(io.BytesIO(data), at) if sparse else data[at : at + size]
        for name, at, size, sparse in rows
    }


@settings(max_examples=150)
@given(st.lists(st.tuples(NAMES, SIZES, KINDS), max_size=40), FORMATS, st.sampled_from([512, 1536, 1 << 20]))
def test_a_tar_is_listed_as_it_would_be_extracted_wherever_a_read_ends(members, format, window):
    data, files = written(members, format)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tar_headers, "_WINDOW", window)
        patch.setattr(tar, "_FIRST_RUN", 2)
        assert listed(data) == files
        assert listed(data + written([("more", 5, tarfile.REGTYPE)])[0]) == files | {"more": bytes(5)}


@given(st.integers(0, 39), st.integers(0, 147), st.integers(1, 255), st.sampled_from([0, 20_000]))
def test_a_damaged_header_is_never_missed(member, byte, flip, size):
    data = bytearray(written([(f"{n}", size, tarfile.REGTYPE) for n in range(40)], tarfile.GNU_FORMAT)[0])
    start = member * (512 - -size // 512 * 512)
    data[start + byte] ^= flip
    with pytest.raises(DataError, match=f"damaged.* at byte {start:,}"):
        listed(bytes(data))


@pytest.mark.parametrize("format", ["v7", "oldgnu", "gnu", "ustar", "posix"])
def test_what_gnu_tar_writes(tmp_path, format):
    if b"GNU" not in subprocess.check_output(["tar", "--version"]):
        pytest.skip("needs GNU tar")
    (tmp_path / "inner.tar").write_bytes(written([("hidden", 5, tarfile.REGTYPE)])[0])
    (tmp_path / "link").symlink_to("inner.tar")
    with (tmp_path / "holes").open("wb") as file:
        for hole in range(30):
            file.seek(hole << 15)
            file.write(b"x")
    sparse = [] if format in ("v7", "ustar") else ["--sparse"]
    data = subprocess.check_output(["tar", "-c", f"--format={format}", *sparse, "-C", tmp_path, "."])
    assert listed(data) == {path.name: path.read_bytes() for path in tmp_path.iterdir()}
