"""Loose images on a real S3 server on loopback, with 20 ms added to every request."""

import atexit
import contextlib
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import inputs
from harness import HERE, Case, Command, evenshard, script

sys.path.append(str(HERE.parent / "tests" / "support"))
import stores  # noqa: E402

COUNT = 5000
LATENCY = 0.020


def loose(folder: Path, output: Path) -> dict[str, Command]:
    photos = inputs.photo_folder(folder, COUNT)
    servers = contextlib.ExitStack()
    atexit.register(servers.close)
    port = servers.enter_context(
        stores.seaweedfs(Path(servers.enter_context(tempfile.TemporaryDirectory(dir=folder))))
    )
    client = stores.s3_client(port)

    def upload(path: Path) -> None:
        client.put_object(Bucket="data", Key=f"photos/{path.relative_to(photos)}", Body=path.read_bytes())

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(upload, photos.rglob("*.jpg")))
    proxy = servers.enter_context(stores.Proxy(port, LATENCY))
    there: Command = [
        "env",
        *(f"{name}={value}" for name, value in stores.s3_environment(proxy.port).items()),
    ]
    return {
        "evenshard": there
        + evenshard("images", "--input", "s3://data/photos", "--output", output, "--shards", "16"),
        "serial loop": there + script("serial_s3", "data", "photos/", output),
    }


CASES = [Case("s3", f"{COUNT:,} loose photos on S3, {LATENCY * 1000:.0f} ms a request", loose)]
