"""Makes a dataset's report again, and prints the seconds of that alone: make_report.py DATASET."""

import json
import sys
import time
from pathlib import Path

import evenshard.sources.images.source  # noqa: F401  (a build's worker has it already)
from evenshard.format.manifest import STATISTICS, read_manifest

manifest, statistics = read_manifest(sys.argv[1]), json.loads(Path(sys.argv[1], STATISTICS).read_text())
start = time.perf_counter()
from evenshard.exports.report import page as report  # noqa: E402

report.files(manifest, statistics, sys.argv[1])
print(f"seconds={time.perf_counter() - start}")
