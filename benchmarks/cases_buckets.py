"""Shuffled epochs from a real S3 server on loopback, with 20 ms added to every request, beside litdata."""

import atexit
import contextlib
import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import inputs
from harness import HERE, Case, Command, script

import evenshard

sys.path.append(str(HERE.parent / "tests" / "support"))
import stores  # noqa: E402

LATENCY = 0.020
SHARDS = 64


def for_litdata(dataset: Path) -> Path:
    """The same records, in chunks of the size that litdata advises."""

    def make(folder: Path) -> None:
        from litdata.streaming.cache import Cache

        folder.mkdir()
        chunks, number = Cache(str(folder), chunk_bytes="64MB"), 0
        for batch in evenshard.open(dataset).batches(1000, decode=False):
            for image, name, label in zip(
                batch["image"], batch["name"], batch["label"].tolist(), strict=True
            ):
                chunks[number] = {"image": image, "name": name, "label": label}
                number += 1
        chunks.done()
        chunks.merge()

    return inputs.made(dataset.with_name(f"litdata-{dataset.name}"), make)


def served(source: Path, servers: contextlib.ExitStack) -> stores.Proxy:
    """With evenshard's dataset at s3://data/ours, and litdata's at s3://data/theirs."""
    dataset = inputs.built("images", source, "--quick", "--shards", str(SHARDS), name="bucket")
    folder = Path(servers.enter_context(tempfile.TemporaryDirectory(dir=source.parent)))
    port = servers.enter_context(stores.seaweedfs(folder))
    client = stores.s3_client(port)
    for prefix, top in (("ours", dataset), ("theirs", for_litdata(dataset))):
        for path in filter(Path.is_file, top.rglob("*")):
            client.put_object(Bucket="data", Key=f"{prefix}/{path.relative_to(top)}", Body=path.read_bytes())
    return servers.enter_context(stores.Proxy(port, LATENCY))


_servers = contextlib.ExitStack()
atexit.register(_servers.close)


def contenders(
    source: Callable[[Path], Path], side: int | None, epochs: int, folder: Path, output: Path
) -> dict[str, Command]:
    _servers.close()  # those of the case before
    variables = stores.s3_environment(served(source(folder), _servers).port)
    variables["LITDATA_DISABLE_VERSION_CHECK"] = "1"

    def reading(how: str, prefix: str) -> Command:
        there: Command = ["env", *(f"{name}={value}" for name, value in variables.items())]
        return there + script(
            "read_bucket",
            how,
            f"s3://data/{prefix}",
            str(output),
            str(epochs),
            *([str(side)] if side else []),
        )

    return {
        "evenshard": reading("evenshard", "ours"),
        'evenshard, shuffle="shards"': reading("shards", "ours"),
        "the same, with a cache of a quarter": reading("quarter", "ours"),
        "litdata": reading("litdata", "theirs"),
        "litdata, 2 workers": reading("litdata_workers", "theirs"),
    }


def small(folder: Path) -> Path:
    return inputs.photo_tar(folder, 100_000)


def photos(folder: Path) -> Path:
    return inputs.photo_folder(folder, 20_000)


WORK = [
    ("undecoded", "100,000 records of 10 KB, undecoded", small, None),
    ("small", "100,000 images of 10 KB to crops of 64", small, 64),
    ("photos", "20,000 photos to crops of 224", photos, 224),
]
CASES = [
    Case(
        f"bucket-{name}-{epoch}",
        f"{title}, on S3 at {LATENCY * 1000:.0f} ms a request: the {which} shuffled epoch",
        functools.partial(contenders, source, side, epoch),
    )
    for name, title, source, side in WORK
    for epoch, which in enumerate(("first", "second"), 1)
]
