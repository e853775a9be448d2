"""How the peers read a folder or an archive of class folders."""

import os
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path


def paths(folder: str) -> list[str]:
    return sorted(os.path.join(top, name) for top, _, names in os.walk(folder) for name in names)


def label(name: str) -> int:
    return int(name.split("/")[-2].removeprefix("class"))


def contents(source: str, names: list[str] | None = None) -> Iterator[tuple[str, bytes]]:
    """An archive's members in their order, or a folder's files in that of `names`."""
    if os.path.isdir(source):
        for path in names or paths(source):
            yield path, Path(path).read_bytes()
    elif source.endswith(".zip"):
        with zipfile.ZipFile(source) as archive:
            yield from (
                (info.filename, archive.read(info)) for info in archive.infolist() if not info.is_dir()
            )
    else:
        with tarfile.open(source) as tar:
            for member in tar:
                if file := tar.extractfile(member):
                    yield member.name, file.read()
