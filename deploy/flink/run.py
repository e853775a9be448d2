"""Starts a Flink cluster on this machine, runs one build on it, and stops it.

python deploy/flink/run.py images --input photos --output ds
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import jars
from standalone import Cluster, ClusterError


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    slots = max(1, (os.cpu_count() or 1) // 2)
    parser.add_argument("--slots", type=int, default=slots, help="per TaskManager (default: half the cores)")
    parser.add_argument(
        "--heap", type=int, default=1024, metavar="MB", help="per TaskManager (default: 1024)"
    )
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep the cluster's logs there")
    parser.add_argument(
        "--open-network",
        action="store_true",
        help="use this machine's network, as gs:// and s3:// need; whoever can reach its ports can then run code",
    )
    parser.add_argument("build", nargs=argparse.REMAINDER, help="the arguments of the evenshard command")
    given = parser.parse_args()
    if not given.build:
        parser.error("give the build's arguments, as in: images --input photos --output ds")
    if not given.open_network and any("gs://" in word or "s3://" in word for word in given.build):
        parser.error("the cluster has no network by default: add --open-network, behind a firewall")
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="evenshard-flink-") as scratch:
        folder = Path(given.logs or scratch).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            cluster = Cluster(jars.fetch(), folder, given.slots, given.heap)
            with cluster.running(isolated=not given.open_network):
                build = [sys.executable, "-m", "evenshard", *given.build, *cluster.beam_args()]
                return subprocess.run(cluster.inside(build)).returncode
        except (ClusterError, OSError, subprocess.CalledProcessError) as error:
            print(f"Cannot start Flink (see docs/deployment.md for what it needs): {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130


if __name__ == "__main__":
    sys.exit(main())
