"""A real S3 server and a Cloud Storage emulator on loopback, and a proxy that counts, delays or fails requests."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
import urllib.request
from pathlib import Path

from evenshard.storage import object_store

KEY, SECRET = "test-key-id", "test-secret-that-must-not-show"
# Where .ci/services puts the programs.
PROGRAMS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "evenshard" / "services" / "bin"


def program(name):
    return shutil.which(name, path=f"{PROGRAMS}:{os.environ['PATH']}")


def need(*names):
    """Skips the test where a program is missing. In CI, that is a failure."""
    if missing := [name for name in names if not program(name)]:
        lacking(", ".join(missing))


def lacking(what):
    import pytest

    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}: run .ci/services")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def s3_environment(port):
    """Dummy keys and a loopback endpoint, so that no client looks further."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextlib.contextmanager
def only(**variables):
    """These variables, with none of the user's own settings, and new clients."""
    import pytest

    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
            patch.delenv(name)
        unread = dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull)
        for name, value in {
            **unread,
            "CLOUDSDK_CONFIG": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            **variables,
        }.items():
            patch.setenv(name, value)
        object_store._shared.cache_clear()
        yield
    object_store._shared.cache_clear()


def s3_client(port):
    import boto3

    return boto3.client(
        "s3",
        endpoint_url=f"http://127.0.0.1:{port}",
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        region_name="us-east-1",
    )


@contextlib.contextmanager
def _serving(command, folder, ready):
    with open(folder / "log", "wb") as log:
        server = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                ready()
                break
            except Exception:
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError((folder / "log").read_text()[-2000:]) from None
                time.sleep(0.2)
        yield
    finally:
        server.kill()
        server.wait()


@contextlib.contextmanager
def seaweedfs(folder):
    """Yields the port of a server that has the bucket `data`, and takes no keys but ours."""
    identity = {
        "name": "test",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = free_ports(len(names))
    command = [
        program("weed"),
        f"-logdir={folder}",
        "server",
        "-dir=.",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=1000",
        "-master.electionTimeout=1s",
        "-volume.max=100",
        "-volume.minFreeSpace=100MiB",
        "-filer.localSocket=filer.sock",
        "-s3",
        "-s3.ip.bind=127.0.0.1",
        "-s3.config=s3.json",
        "-s3.port.iceberg=0",
        "-s3.localSocket=s3.sock",
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]

    def ready():
        socket.create_connection(("127.0.0.1", ports[0])).close()
        client = s3_client(ports[0])
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket="data")
        client.put_object(Bucket="data", Key="ready", Body=b"yes")

    # A young server waits 15 seconds before it makes a second volume.
    (folder / "master.toml").write_text("[master.volume_growth]\ncopy_1 = 1\n")
    try:
        with _serving(command, folder, ready):
            yield ports[0]
    finally:
        for port in ports:
            for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                left.unlink()


@contextlib.contextmanager
def gcs_emulator(folder):
    """Yields the address of an emulator that has the bucket `data`."""
    (port,) = free_ports(1)
    address = f"http://127.0.0.1:{port}"
    command = [program("fake-gcs-server"), "-scheme=http", "-host=127.0.0.1", f"-port={port}"]
    create = urllib.request.Request(f"{address}/storage/v1/b", b'{"name": "data"}')
    create.add_header("Content-Type", "application/json")
    with _serving(
        [*command, "-backend=memory", f"-external-url={address}", "-log-level=error"],
        folder,
        lambda: urllib.request.urlopen(create).close(),
    ):
        yield address


class Proxy:
    """Stands before a port. `requests` holds [method, path, bytes that came back] for each request."""

    def __init__(self, port, delay=0.0):
        self._upstream, self._delay = port, delay
        self.requests = []
        self.refuse = 0  # answer this many more requests with 503
        self.cut = 0  # break off this many more answers
        self.stall = 0  # leave this many more requests unanswered
        self.denied = None  # answer 403 to requests that start as this pattern does

    def __enter__(self):
        started = threading.Event()

        async def serve():
            self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            server = await asyncio.start_server(self._connect, "127.0.0.1", 0, backlog=1024)
            self.port = server.sockets[0].getsockname()[1]
            started.set()
            await self._stop.wait()
            server.close()

        self._thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
        self._thread.start()
        started.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _connect(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._upstream, limit=1 << 20)
        request = None

        async def answers():
            with contextlib.closing(to_client), contextlib.suppress(OSError):
                while data := await from_server.read(1 << 20):
                    request[2] += len(data)
                    if self.cut and len(data) > 2000:
                        self.cut -= 1
                        return to_client.write(data[:-1000])
                    to_client.write(data)
                    await to_client.drain()
            return None

        answering = asyncio.create_task(answers())
        with contextlib.closing(to_server), contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            while head := await from_client.readuntil(b"\r\n\r\n"):
                request = [*head.decode().split()[:2], 0]
                self.requests.append(request)
                if self.stall:
                    self.stall -= 1
                    continue
                if self.denied and re.match(self.denied, head.decode()):
                    to_client.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
                    continue
                if self.refuse:
                    self.refuse -= 1
                    to_client.write(b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\n\r\n")
                    continue
                await asyncio.sleep(self._delay)
                to_server.write(head)
                if length := re.search(rb"(?i)\ncontent-length: (\d+)", head):
                    to_server.write(await from_client.readexactly(int(length[1])))
        answering.cancel()
