"""Building from images, tars and TFRecords; reading from a tar; start-up; the planner."""

import functools
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import inputs
from harness import Case, Command, evenshard, script
from inputs import HUGE, PHOTO, SMALL, built, made, photo_folder, photo_tar

Make = Callable[[Path], Path]
Contenders = dict[str, Command]
PEERS = {"TFRecordWriter script": "script", "litdata": "litdata", "TFDS": "tfds", "Beam Reshuffle": "beam"}
# The same work through the two other interfaces.
API = "import sys, evenshard; evenshard.build(evenshard.Images(sys.argv[1], quick=True), sys.argv[2], shards=16)"
TRANSFORM = """import sys, evenshard, apache_beam as beam
from evenshard.transforms import LocalRunner, WriteDataset
with beam.Pipeline(LocalRunner()) as pipeline:
    pipeline | WriteDataset(evenshard.Images(sys.argv[1], quick=True), sys.argv[2], shards=16)"""


def images(source: Path, output: Path, *more: str) -> Command:
    return evenshard("images", "--input", source, "--output", output, "--shards", "16", *more)


def checked(make: Make, *more: str, limit: str | None = None) -> Callable[[Path, Path], Contenders]:
    def contenders(folder: Path, output: Path) -> Contenders:
        source = make(folder)
        bare = (
            {"bare OpenCV loop": script("opencv_loop", limit, source)}
            if limit
            else {"bare decode": script("bare_decode", source)}
        )
        return {"evenshard": images(source, output, *more), **bare}

    return contenders


def quick(make: Make, others: bool = False) -> Callable[[Path, Path], Contenders]:
    def contenders(folder: Path, output: Path) -> Contenders:
        source = make(folder)
        found = {"evenshard --quick": images(source, output, "--quick")}
        if others:
            found["the same, by evenshard.build"] = [sys.executable, "-c", API, source, output]
            found["the same, by WriteDataset"] = [sys.executable, "-c", TRANSFORM, source, output]
            found["the same, in one shard"] = images(source, output, "--quick", "--shards", "1")
        return found | {
            name: script("photos_peer", peer, source, output, "16") for name, peer in PEERS.items()
        }

    return contenders


def untuned(make: Make, archive: str | None) -> Callable[[Path, Path], Contenders]:
    def contenders(folder: Path, output: Path) -> Contenders:
        source = photos = make(folder)
        if archive:
            source = photos.with_name(photos.name + (".zip" if archive == "zip" else ".tar.gz"))
            made(source, lambda path: Path(shutil.make_archive(str(path), archive, photos)).rename(path))
        return {
            "evenshard --quick": images(source, output, "--quick"),
            "TFRecordWriter script": script("photos_peer", "script", source, output, "16"),
            "evenshard": images(source, output),
            "bare decode": script("bare_decode", photos),
        }

    return contenders


def with_infrared(folder: Path, count: int) -> Path:
    def make(root: Path) -> None:
        shutil.copytree(photo_folder(folder, count), root)
        for path in list(root.rglob("*.jpg")):
            cv2.imwrite(
                str(path.with_name(f"{path.stem}_nir.png")),
                inputs.picture(int(path.stem) + 1, *PHOTO[:2])[..., 2],
            )

    return made(folder / f"infrared-{count}", make)


def tar_readers(work: str, count: int, *readers: str) -> Callable[[Path, Path], Contenders]:
    def contenders(folder: Path, output: Path) -> Contenders:
        tar = photo_tar(folder, count)
        made(
            Path(f"{tar}.names"),
            lambda path: path.write_text("\n".join(inputs.name(n, 100) for n in range(count))),
        )
        subprocess.run(evenshard("index", tar), check=True, capture_output=True)
        return {reader: script("read_tar", work, reader, tar) for reader in ("evenshard", *readers)}

    return contenders


def records(make: Make) -> Callable[[Path, Path], Contenders]:
    def contenders(folder: Path, output: Path) -> Contenders:
        old = built("images", make(folder), "--shards", "16", "--quick", name="records")
        return {
            "evenshard": evenshard("records", "--input", old, "--output", output, "--shards", "16"),
            "tf.data and TFRecordWriter loop": script("records_loop", old, output),
            "evenshard verify": evenshard("verify", old),
            "cat": ["sh", "-c", 'cat "$0"/*.tfrecord > /dev/null', old],
        }

    return contenders


def start_up(folder: Path, output: Path) -> Contenders:
    return {
        "evenshard, 100 photos": evenshard(
            "images", "--input", photo_folder(folder, 100), "--output", output
        ),
        "import apache_beam": [sys.executable, "-c", "import apache_beam"],
        "evenshard --help": evenshard("--help"),
    }


def planner(folder: Path, output: Path) -> Contenders:
    return {f"{n} million": script("plan_references", f"{n}000000", output) for n in (5, 10, 50)}


photos = functools.partial(photo_folder, count=20_000)
tar = functools.partial(photo_tar, count=200_000)
infrared = functools.partial(with_infrared, count=5_000)
CHANNELS = ("--channels", "{id}.jpg", "{id}_nir.png")
# Name, title, usual count, the rest of photo_folder's arguments, and the archive to make of it.
UNTUNED: list[tuple[str, str, int, dict[str, Any], str | None]] = [
    ("tiny", "32-pixel PNGs", 50_000, {"size": (32, 32, 0), "suffix": ".png"}, None),
    ("huge", "12-megapixel photos", 40, {"size": HUGE, "distinct": 40}, None),
    (
        "classes",
        "JPEGs of 10 KB in 20,000 classes",
        20_000,
        {"size": SMALL, "classes": 20_000, "distinct": 20_000},
        None,
    ),
    ("one-class", "photos in one class", 1_000, {"classes": 1, "distinct": 1_000}, None),
    ("few", "photos", 10, {}, None),
    ("zip", "photos in a zip", 1_000, {"distinct": 1_000}, "zip"),
    ("targz", "photos in a .tar.gz", 1_000, {"distinct": 1_000}, "gztar"),
]

CASES = [
    Case("photos", "20,000 photos of 110 KB in 100 classes, checked", checked(photos)),
    Case(
        "report",
        "The report of that dataset, with its imports",
        lambda folder, _: {
            "evenshard": script(
                "make_report", built("images", photos(folder), "--shards", "16", name="checked")
            )
        },
    ),
    Case("photos-quick", "20,000 photos of 110 KB, headers only", quick(photos, others=True)),
    Case("start", "Start-up", start_up, 5),
    Case(
        "resize",
        "5,000 photos, --resize 256",
        checked(functools.partial(photo_folder, count=5_000), "--resize", "256", limit="resize"),
    ),
    Case("channels", "5,000 photos with a PNG channel each", checked(infrared, *CHANNELS)),
    Case(
        "channels-png",
        "The same, --encoding png",
        checked(infrared, *CHANNELS, "--encoding", "png", limit="stack"),
    ),
    Case("tar", "200,000 JPEGs of 10 KB in one tar, checked", checked(tar)),
    Case("tar-quick", "200,000 JPEGs of 10 KB in one tar, headers only", quick(tar)),
    Case("tar-index", "The first index of that tar", tar_readers("index", 200_000, "tarfile", "ratarmount")),
    Case(
        "tar-read",
        "100,000 reads by name from that tar",
        tar_readers("read", 200_000, "ratarmount", "tarfile", "pread"),
    ),
    Case("records", "Resharding 200,000 records of 10 KB", records(tar)),
    Case(
        "2m",
        "2 million JPEGs of 10 KB in one tar, checked",
        lambda f, o: {"evenshard": images(photo_tar(f, 2_000_000), o)},
        1,
    ),
    Case("2m-reopen", "Opening that tar again, with the import", tar_readers("reopen", 2_000_000)),
    Case("plan", "Planning made-up references", planner, 1),
    *(
        Case(
            f"untuned-{name}-{n}",
            f"{n:,} {title}",
            untuned(functools.partial(photo_folder, count=n, **rest), archive),
            1,
        )
        for name, title, count, rest, archive in UNTUNED
        for n in (count, 10 * count)
    ),
]
