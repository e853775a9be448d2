"""A standalone Flink cluster on this machine: a JobManager, two TaskManagers and Beam's job server."""

import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
START_SECONDS = 300
# Flink's own scripts open these on Java 17.
_OPENED = (
    "lang lang.reflect net io nio text time util util.concurrent util.concurrent.atomic util.concurrent.locks"
)
_JAVA = [
    "java",
    *(f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in _OPENED.split()),
    "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
    "--add-exports=java.base/sun.net.util=ALL-UNNAMED",
    # The work is in Python: Java should start fast and stay small.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
]
_LOGGING = """\
rootLogger.level = INFO
rootLogger.appenderRef.console.ref = console
appender.console.name = console
appender.console.type = CONSOLE
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{HH:mm:ss.SSS} %p %c{1} %m%n
"""


class ClusterError(Exception):
    pass


class Cluster:
    """Logs go to `folder`. Each part leads a process group, which its Python workers belong to.

    `worker` is the program that starts a Python worker. The folders in `hidden` look empty to the
    TaskManagers, as they would on other machines.
    """

    def __init__(
        self,
        jars: Path,
        folder: Path,
        slots: int,
        heap_mb: int,
        worker: Path = HERE / "worker.py",
        hidden: Sequence[Path] = (),
    ) -> None:
        self._worker, self._hidden = worker, hidden
        self._jars, self._folder, self._slots, self._heap_mb = jars, folder, slots, heap_mb
        self._enter: list[str] = []
        self.parts: dict[str, subprocess.Popen[bytes]] = {}
        self.rest_port, self._rpc_port, self._job_port = _free_ports(3)

    def inside(self, command: Sequence[str | Path]) -> list[str]:
        """The command, made to run where it can reach the cluster."""
        return [*self._enter, *map(str, command)]

    def beam_args(self) -> list[str]:
        return [
            "--runner=FlinkRunner",
            f"--flink_master=localhost:{self.rest_port}",
            f"--job_endpoint=localhost:{self._job_port}",
            f"--parallelism={2 * self._slots}",
            f"--sdk_worker_parallelism={self._slots}",
            "--environment_type=PROCESS",
            f"--environment_config={json.dumps({'command': str(self._folder / 'worker')})}",
        ]

    def log(self, part: str) -> str:
        return (self._folder / f"{part}.log").read_text(errors="replace")

    def kill(self, part: str) -> None:
        process = self.parts.pop(part)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    @contextlib.contextmanager
    def running(self, isolated: bool = True) -> Iterator["Cluster"]:
        try:
            if isolated:
                self._isolate()
            self._start()
            yield self
        finally:
            for part in reversed(list(self.parts)):
                self.kill(part)

    def _spawn(self, part: str, command: list[str]) -> None:
        with open(self._folder / f"{part}.log", "wb") as log:
            self.parts[part] = subprocess.Popen(
                self.inside(command),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _await(self, part: str, words: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while words not in self.log(part):
            for name, process in self.parts.items():
                if process.poll() is not None:
                    raise ClusterError(f"{name} stopped:\n{self.log(name)[-3000:]}")
            if time.monotonic() > deadline:
                raise ClusterError(f"{part} did not start:\n{self.log(part)[-3000:]}")
            time.sleep(0.2)

    def _isolate(self) -> None:
        # Beam's Java services listen on every interface, and run what anyone sends them.
        root = os.geteuid() == 0
        script = "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && echo isolated && exec sleep infinity"
        self._spawn(
            "network", ["unshare", "--net", *([] if root else ["--map-root-user"]), "sh", "-c", script]
        )
        self._await("network", "isolated")
        as_user = [] if root else ["--user", "--preserve-credentials"]
        self._enter = ["nsenter", f"--target={self.parts['network'].pid}", "--net", *as_user]

    def _java(self, part: str, heap_mb: int, main: str, *arguments: str) -> None:
        jars = f"{self._jars}/flink/*:{self._jars}/beam/*"
        logging = f"-Dlog4j.configurationFile={self._folder / 'log4j2.properties'}"
        scratch = f"-Djava.io.tmpdir={self._folder / 'tmp'}"
        command = [*_JAVA, f"-Xmx{heap_mb}m", logging, scratch, "-cp", jars, main, *arguments]
        if self._hidden and part.startswith("taskmanager"):
            mounts = "".join(f"mount -t tmpfs none {shlex.quote(str(path))} && " for path in self._hidden)
            command = ["unshare", "--mount", "sh", "-c", mounts + 'exec "$@"', "sh", *command]
        self._spawn(part, command)

    def _start(self) -> None:
        folder = str(self._folder)
        (self._folder / "tmp").mkdir(exist_ok=True)
        (self._folder / "log4j2.properties").write_text(_LOGGING)
        (self._folder / "config.yaml").write_text("".join(f"{k}: {v}\n" for k, v in self._settings().items()))
        worker = self._folder / "worker"
        worker.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, str(self._worker)])} "$@"\n')
        worker.chmod(0o700)

        runtime = "org.apache.flink.runtime"
        self._java(
            "jobmanager", 512, f"{runtime}.entrypoint.StandaloneSessionClusterEntrypoint", "-c", folder
        )
        managers = ["taskmanager-1", "taskmanager-2"]
        for name in managers:
            named = f"-Dtaskmanager.resource-id={name}"
            self._java(name, self._heap_mb, f"{runtime}.taskexecutor.TaskManagerRunner", "-c", folder, named)
        self._java(
            "jobserver",
            512,
            "org.apache.beam.runners.flink.FlinkJobServerDriver",
            f"--flink-master=localhost:{self.rest_port}",
            f"--job-port={self._job_port}",
            "--artifact-port=0",
            "--expansion-port=0",
            f"--artifacts-dir={folder}/artifacts",
        )
        self._await("jobserver", "JobService started")
        for name in managers:
            self._await(name, "Successful registration at resource manager")

    def _settings(self) -> dict[str, object]:
        hosts = "jobmanager.rpc.address jobmanager.bind-host rest.address rest.bind-address taskmanager.host"
        return {
            **dict.fromkeys([*hosts.split(), "taskmanager.bind-host"], "localhost"),
            "jobmanager.rpc.port": self._rpc_port,
            "rest.port": self.rest_port,
            "taskmanager.numberOfTaskSlots": self._slots,
            "taskmanager.cpu.cores": self._slots,
            "taskmanager.memory.task.heap.size": f"{self._heap_mb}m",
            "taskmanager.memory.task.off-heap.size": "256m",
            "taskmanager.memory.managed.size": f"{self._heap_mb // 2}m",
            "taskmanager.memory.network.min": f"{128 * self._slots}m",
            "taskmanager.memory.network.max": f"{128 * self._slots}m",
            "taskmanager.memory.framework.heap.size": "128m",
            "taskmanager.memory.framework.off-heap.size": "128m",
            "taskmanager.memory.jvm-metaspace.size": "256m",
            "taskmanager.memory.jvm-overhead.min": "192m",
            "taskmanager.memory.jvm-overhead.max": "192m",
            # The graph has many small shuffles open at once, and each would claim 512 buffers.
            "taskmanager.network.sort-shuffle.min-buffers": 32,
            # Beam keeps its Python workers between stages only where its classes outlive the job.
            "classloader.resolve-order": "parent-first",
            # On Flink 1.20, Beam's own flags for retries do not reach a batch job.
            "restart-strategy.type": "fixed-delay",
            "restart-strategy.fixed-delay.attempts": 5,
            "restart-strategy.fixed-delay.delay": "3s",
            # A TaskManager that died is noticed at its second missed beat.
            "heartbeat.interval": "1s",
            "cluster.registration.max-timeout": "1s",
        }


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]
