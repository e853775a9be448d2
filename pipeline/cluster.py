"""Sets Beam's options for a runner whose workers are elsewhere. What the user gave is left as it is."""

import argparse
import base64
import hashlib
import importlib.metadata
import importlib.util
import logging
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from apache_beam.options.pipeline_options import (
    PipelineOptions,
    PortableOptions,
    SetupOptions,
    StandardOptions,
    WorkerOptions,
)
from apache_beam.runners.runner import PipelineResult, PipelineState
from packaging.requirements import Requirement
from packaging.version import Version

from evenshard import storage
from evenshard.errors import DataError, UsageError
from evenshard.version import VERSION

# In an editable install these lie in folders of their own.
_PACKAGES = ("evenshard", "evenshard.pipeline", "evenshard.transforms")


class FlinkJobOptions(PipelineOptions):
    """Options of Flink's job server that Beam's Python side does not declare."""

    @classmethod
    def _add_argparse_args(cls, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--number_of_execution_retries", type=int)
        parser.add_argument("--execution_retry_delay", type=int, help="in milliseconds")
        parser.add_argument("--execution_mode_for_batch")


_FLINK_DEFAULTS = [
    # Flink gives a job up at its first lost TaskManager. On Flink 1, only the cluster's settings change that.
    (FlinkJobOptions, "number_of_execution_retries", 3),
    (FlinkJobOptions, "execution_retry_delay", 3000),
    # One stage after another, so that a job can go on with the slots that are left.
    (FlinkJobOptions, "execution_mode_for_batch", "BATCH_FORCED"),
    # Beam would run one Python process for all of a TaskManager's slots, and start it again for each stage.
    (PortableOptions, "sdk_worker_parallelism", 0),
    (PortableOptions, "environment_cache_millis", 60_000),
]


def prepare(options: PipelineOptions, scratch: str) -> None:
    """`scratch` must last until the job has been submitted."""
    setup = options.view_as(SetupOptions)
    setup.save_main_session = False  # every step is a function of this package
    if not _has_package(options):
        setup.extra_packages = [*(setup.extra_packages or ()), str(make_wheel(Path(scratch)))]
    if _runs_on(options, "flink"):
        given = {flag.partition("=")[0] for flag in options._flags}
        for view, name, value in _FLINK_DEFAULTS:
            if f"--{name}" not in given:
                setattr(options.view_as(view), name, value)


def check_reach(options: PipelineOptions, paths: Iterable[str]) -> None:
    """Dataflow's workers would take a local path for one on their own disks, and lose the dataset."""
    for path in paths:
        if _runs_on(options, "dataflow") and not storage.is_remote(path):
            raise UsageError(f"Dataflow's workers cannot reach {path}: give a gs:// path")


def wait(result: PipelineResult) -> None:
    """Returns only if the job is done. Ctrl-C cancels it."""

    def is_foreign(record: logging.LogRecord) -> bool:
        # Beam logs a worker's whole traceback. Our own errors are shown as their message alone.
        return "evenshard.errors." not in record.getMessage()

    logging.getLogger().addFilter(is_foreign)
    try:
        state = result.wait_until_finish()
    except KeyboardInterrupt:
        result.cancel()
        raise
    finally:
        logging.getLogger().removeFilter(is_foreign)
    if state != PipelineState.DONE:
        raise DataError(f"the job ended as {state}. The same command goes on from here")


def _runs_on(options: PipelineOptions, runner: str) -> bool:
    return runner in (options.view_as(StandardOptions).runner or "").lower()


def _has_package(options: PipelineOptions) -> bool:
    """Whether the workers run in an environment of the user's own making."""
    portable = options.view_as(PortableOptions)
    return bool(
        options.view_as(WorkerOptions).sdk_container_image
        or portable.environment_type in ("LOOPBACK", "PROCESS")
        or (portable.environment_type == "DOCKER" and portable.environment_config)
        or any(
            Path(path).name.startswith("evenshard-")
            for path in options.view_as(SetupOptions).extra_packages or ()
        )
    )


def make_wheel(folder: Path) -> Path:
    """Of the very code that is running: an installed package has no setup.py to build from."""
    info = f"evenshard-{VERSION}.dist-info"
    metadata = ["Metadata-Version: 2.1", "Name: evenshard", f"Version: {VERSION}"]
    metadata += (f"Requires-Dist: {each}" for each in _pinned_requirements())
    files = dict(sorted(_package_files())) | {
        f"{info}/METADATA": "\n".join([*metadata, ""]).encode(),
        f"{info}/WHEEL": b"Wheel-Version: 1.0\nGenerator: evenshard\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = [f"{name},sha256={_checksum(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    path = folder / f"evenshard-{VERSION}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return path


def _checksum(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def _package_files() -> Iterator[tuple[str, bytes]]:
    for package in _PACKAGES:
        spec = importlib.util.find_spec(package)
        assert spec and spec.origin
        folder = Path(spec.origin).parent
        for file in folder.rglob("*"):
            parts = file.relative_to(folder).parts
            if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in parts):
                yield "/".join([*package.split("."), *parts]), file.read_bytes()


def _pinned_requirements() -> Iterator[str]:
    """At the versions installed here, since the same bytes take the same codecs."""
    for text in importlib.metadata.requires("evenshard") or ():
        requirement = Requirement(text)
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            try:
                yield f"{requirement.name}=={Version(importlib.metadata.version(requirement.name)).public}"
            except importlib.metadata.PackageNotFoundError:
                yield text
