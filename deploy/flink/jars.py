"""Fetches Flink with pip and Beam's runner with Maven, once, and prints the folder that holds them."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

FLINK = "apache-flink-libraries==1.20.5"
POM = Path(__file__).resolve().with_name("pom.xml")


def folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "evenshard" / f"flink-{hashlib.sha256(FLINK.encode() + POM.read_bytes()).hexdigest()[:12]}"


def fetch() -> Path:
    jars = folder()
    if jars.is_dir():
        return jars
    print("Fetching Flink and Beam's runner for it, once", file=sys.stderr)
    jars.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=jars.parent) as scratch:
        staged, package = Path(scratch, "jars"), Path(scratch, "package")
        pom = shutil.copy(POM, scratch)  # Maven writes beside it
        maven = ["mvn", "-q", "-B", "-f", pom, "dependency:copy-dependencies", "-DincludeScope=runtime"]
        subprocess.run([*maven, f"-DoutputDirectory={staged / 'beam'}"], check=True, stdout=sys.stderr)
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", str(package), FLINK]
        subprocess.run(pip, check=True, stdout=sys.stderr)
        (staged / "flink").mkdir()
        for pattern in ("flink-dist-*.jar", "log4j-*.jar"):
            for jar in (package / "pyflink" / "lib").glob(pattern):
                jar.rename(staged / "flink" / jar.name)
        staged.rename(jars)
    return jars


if __name__ == "__main__":
    print(fetch())
