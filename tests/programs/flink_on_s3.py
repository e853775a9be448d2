"""Builds from a bucket to a bucket on Flink, and copies the dataset out. To run in a network namespace."""

import os
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "support"))
import stores  # noqa: E402
from elsewhere import copy_tree  # noqa: E402

run, photos, output, *options = sys.argv[1:]
server = Path(output).with_name("s3")
server.mkdir()
with stores.seaweedfs(server) as port:
    os.environ.update(stores.s3_environment(port))
    build = ["images", "--input", copy_tree(photos, "s3://data/photos"), "--output", "s3://data/ds", *options]
    subprocess.run([sys.executable, run, "--heap=512", "--open-network", *build], check=True)
    copy_tree("s3://data/ds", output)
