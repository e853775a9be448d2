"""Sets Beam's options for a runner whose workers are elsewhere. What the user gave is left as it is."""

import argparse
import base64
import contextlib
import hashlib
import importlib.metadata
import importlib.util
import logging
import re
import sys
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from apache_beam.options.pipeline_options import (
    DebugOptions,
    FlinkRunnerOptions,
    GoogleCloudOptions,
    JobServerOptions,
    PipelineOptions,
    PortableOptions,
    SetupOptions,
    StandardOptions,
    WorkerOptions,
)
from apache_beam.runners.runner import PipelineResult, PipelineState
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from evenshard import storage
from evenshard.common import extras, option_spec
from evenshard.errors import DataError, UsageError
from evenshard.sources.options import Build
from evenshard.transforms import beam_internals
from evenshard.version import VERSION

# In an editable install these lie in folders of their own.
_PACKAGES = ("evenshard", "evenshard.pipeline", "evenshard.transforms")
_SENT_WITH_THE_GRAPH = ("preprocess", "map")  # options whose files only this process reads
_THIS_MACHINE = re.compile(r"\[(local|auto)\]|(https?://)?(localhost|127\.0\.0\.1)(:\d+)?/?")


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


def paths_read(*given: option_spec.Options) -> list[str]:
    """The paths in these options that workers open: the input, and files such as --labels and --classes."""
    paths = []
    for options in given:
        for name, _, flag in options.flags():
            if flag.private and name not in _SENT_WITH_THE_GRAPH:
                value = getattr(options, name)
                if isinstance(value, str):
                    paths.append(value)
                elif isinstance(value, tuple):  # of inputs, or of the class names themselves
                    paths += [each.path for each in value if isinstance(each, option_spec.Input)]
    return paths


def extras_needed(build: Build, paths: Collection[str]) -> list[str]:
    """By the workers."""
    needs = {
        "gcp": any(path.startswith("gs://") for path in paths),
        "s3": any(path.startswith("s3://") for path in paths),
        "tensorflow": build.normalize or build.preprocess,
    }
    return [extra for extra, needed in needs.items() if needed]


def prepare(options: PipelineOptions, scratch: str, needed: Collection[str] = ()) -> None:
    """`scratch` must last until the job has been submitted. `needed` are the extras for the workers."""
    setup = options.view_as(SetupOptions)
    setup.save_main_session = False  # every step is a function of this package
    if not _has_package(options):
        if _runs_on(options, "flink"):
            _check_staging(options)
        setup.extra_packages = [*(setup.extra_packages or ()), str(make_wheel(Path(scratch), needed))]
    if _runs_on(options, "flink"):
        # Beam would stage a list of this machine's packages, and workers that cannot open it do not start.
        options.view_as(DebugOptions).add_experiment("disable_logging_submission_environment")
        given = beam_internals.given_flags(options)
        for view, name, value in _FLINK_DEFAULTS:
            if f"--{name}" not in given:
                setattr(options.view_as(view), name, value)


def _check_staging(options: PipelineOptions) -> None:
    """Beam's job server keeps our wheel in a temporary folder here, and each TaskManager opens it by that path."""
    flink = options.view_as(FlinkRunnerOptions)
    if not (
        _THIS_MACHINE.fullmatch(flink.flink_master.strip())
        or flink.flink_submit_uber_jar
        or options.view_as(JobServerOptions).artifacts_dir
        or options.view_as(PortableOptions).job_endpoint
    ):
        raise UsageError(
            f"the workers of {flink.flink_master} cannot fetch evenshard from this machine's disk. Give them an "
            "image that holds it (--environment_type=DOCKER --environment_config=IMAGE), or name a folder "
            "that all machines share (--artifacts_dir=FOLDER)"
        )


def check_reach(options: PipelineOptions, paths: Iterable[str]) -> None:
    """Dataflow's workers would take a local path for one on their own disks, and lose the dataset."""
    if _runs_on(options, "dataflow"):
        extras.require("gcp", "Dataflow", only="google.cloud.dataflow_v1beta3")
        for path in paths:
            if not storage.is_remote(path):
                raise UsageError(
                    f"Dataflow's workers cannot reach {path}: copy it to a bucket, and give its gs:// path"
                )


def announce(result: PipelineResult, options: PipelineOptions) -> None:
    """Says where to watch a job on Dataflow, which takes minutes to start."""
    if _runs_on(options, "dataflow"):
        cloud, job = options.view_as(GoogleCloudOptions), result.job_id()
        page = f"https://console.cloud.google.com/dataflow/jobs/{cloud.region}/{job}?project={cloud.project}"
        print(f"Dataflow job {job}: {page}", file=sys.stderr, flush=True)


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


def make_wheel(folder: Path, needed: Collection[str] = ()) -> Path:
    """Of the very code that is running: an installed package has no setup.py to build from."""
    info = f"evenshard-{VERSION}.dist-info"
    metadata = ["Metadata-Version: 2.1", "Name: evenshard", f"Version: {VERSION}"]
    metadata += (f"Requires-Dist: {each}" for each in _pinned_requirements(needed))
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


def _pinned_requirements(needed: Collection[str]) -> Iterator[str]:
    """At the versions installed here, since the same bytes take the same codecs."""
    for text in importlib.metadata.requires("evenshard") or ():
        requirement = Requirement(text)
        marker, requirement.marker = requirement.marker, None
        if marker is None or any(marker.evaluate({"extra": extra}) for extra in ("", *needed)):
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                version = Version(importlib.metadata.version(requirement.name)).public
                requirement.specifier = SpecifierSet(f"=={version}")
            yield str(requirement)
