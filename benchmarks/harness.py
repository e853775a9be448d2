"""Runs contenders as whole processes, in turn, and takes their time and peak memory."""

import dataclasses
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
Command = list[str | Path]


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    title: str
    # Makes the inputs in a folder, where they are not there yet, and gives each contender's command.
    # Its second argument is where a contender may write. Ratios are to the first contender.
    contenders: Callable[[Path, Path], dict[str, Command]]
    repeats: int = 3


@dataclasses.dataclass(frozen=True)
class Result:
    seconds: float
    peak_mb: float  # the largest sum of resident memory over the process and its children
    # What the contender printed as `seconds=1.5`: the time of its work alone, less imports and set-up.
    inner_seconds: float | None


def evenshard(*arguments: str | Path) -> Command:
    return [sys.executable, "-m", "evenshard", *arguments]


def script(name: str, *arguments: str | Path) -> Command:
    """A file in `contenders/`."""
    return [sys.executable, HERE / "contenders" / f"{name}.py", *arguments]


def _resident(process: psutil.Process) -> int:
    try:
        return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])
    except psutil.Error:
        return 0


def _warm(command: Command) -> None:
    """Reads the inputs, so that no contender waits for the disk where another would not."""
    for path in (each for each in command if isinstance(each, Path) and HERE not in each.parents):
        for file in filter(Path.is_file, path.rglob("*") if path.is_dir() else [path]):
            with file.open("rb", buffering=0) as opened:
                while opened.read(1 << 20):
                    pass


def run_once(command: Command) -> Result:
    with tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=log)
        while True:
            try:
                status = process.wait(0.1)
                break
            except psutil.TimeoutExpired:
                peak = max(peak, _resident(process))
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if status:
        raise subprocess.CalledProcessError(status, command, output[-3000:])
    inner = re.search(r"^seconds=(\S+)$", output, re.MULTILINE)
    return Result(seconds, peak / 1e6, float(inner[1]) if inner else None)


def run_case(case: Case, folder: Path, only: str = "") -> dict[str, Result]:
    """Medians. The contenders take turns, so that a slow minute slows them all."""
    output = folder / "output"
    commands = {k: v for k, v in case.contenders(folder, output).items() if re.search(only, k)}
    runs: dict[str, list[Result]] = {label: [] for label in commands}
    for _ in range(case.repeats):
        for label, command in commands.items():
            if sum(run.seconds for run in runs[label]) < 15:  # a long run varies little
                shutil.rmtree(output, ignore_errors=True)
                os.sync()
                _warm(command)
                runs[label].append(run_once(command))
    shutil.rmtree(output, ignore_errors=True)
    return {
        label: Result(
            statistics.median(run.seconds for run in found),
            max(run.peak_mb for run in found),
            None
            if found[0].inner_seconds is None
            else statistics.median(r.inner_seconds or 0 for r in found),
        )
        for label, found in runs.items()
    }
