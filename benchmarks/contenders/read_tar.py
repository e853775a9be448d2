"""read_tar.py index|read|reopen READER TAR. Prints the seconds of that work alone."""

import contextlib
import os
import random
import sys
import tarfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

READS = 100_000


def opened(reader: str, path: str) -> Callable[[str], Any]:
    if reader == "evenshard":
        import evenshard

        return evenshard.open_tar(path).__getitem__
    if reader.startswith("ratarmount"):
        from ratarmountcore.mountsource.formats.tar import SQLiteIndexedTar

        in_memory = reader == "ratarmount-memory"
        mount = SQLiteIndexedTar(path, writeIndex=True, indexFilePath=":memory:" if in_memory else None)
        return lambda name: mount.read(info := mount.lookup("/" + name), info.size, 0)
    tar = tarfile.open(path)  # noqa: SIM115
    members = {member.name: member for member in tar}
    if reader == "pread":
        places, file = (
            {name: (m.size, m.offset_data) for name, m in members.items()},
            os.open(path, os.O_RDONLY),
        )
        return lambda name: os.pread(file, *places[name])
    return lambda name: tar.extractfile(name).read()  # type: ignore[union-attr]


def main(work: str, reader: str, path: str) -> None:
    if work == "index":
        with contextlib.suppress(FileNotFoundError):
            os.remove(
                path + {"evenshard": ".evenshard-index", "ratarmount": ".index.sqlite"}.get(reader, ".none")
            )
    start = time.perf_counter()
    read, share = opened(reader, path), 1.0
    if work == "read":
        names = random.Random(0).choices(Path(path + ".names").read_text().split(), k=READS)
        if reader == "tarfile":  # getmember searches a list: time a hundredth of the reads
            names, share = names[: READS // 100], 0.01
        start = time.perf_counter()
        for name in names:
            read(name)
    print(f"seconds={(time.perf_counter() - start) / share}")


if __name__ == "__main__":
    main(*sys.argv[1:])
