"""The user's own code, near copies, updates, more cores, and start-up."""

import concurrent.futures
import functools
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import cv2
import inputs
import numpy as np
from cases_images import Contenders, images
from cases_tables import mixed, table_file
from harness import Case, Command, evenshard, script
from inputs import PHOTO, built, made, photo_folder, photo_tar

SPLIT = ("--split", "train=0.9,validation=0.1")


def unchanged_image(count: int, folder: Path, output: Path) -> Contenders:
    source = photo_folder(folder, count)
    return {
        "evenshard, map=": script("user_code", "by_map", "length", source, output),
        "evenshard, beam.Map": script("user_code", "by_beam", "length", source, output),
        "litdata": script("photos_peer", "litdata", source, output, "16"),
        "Beam Reshuffle": script("photos_peer", "beam", source, output, "16"),
    }


def added_channel(count: int, folder: Path, output: Path) -> Contenders:
    ways = {"evenshard, map=": "by_map", "evenshard, beam.Map": "by_beam", "bare loop": "bare"}
    return {
        label: script("user_code", way, "edges", photo_folder(folder, count), output)
        for label, way in ways.items()
    }


def generator(count: int, folder: Path, output: Path) -> Contenders:
    ways = {"evenshard": "by_generator", "an Example loop": "example_loop"}
    return {label: script("user_code", way, "none", str(count), output) for label, way in ways.items()}


def _mosaic(number: int) -> bytes:
    """A quarter of each of four photos, so that no two are near copies."""
    random, (height, width, quality) = np.random.default_rng(number), PHOTO
    quarters = []
    for top, left, photo in random.integers(0, (height // 2, width // 2, 2**20), (4, 3)).tolist():
        quarters.append(_photo(photo % 132)[top : top + height // 2, left : left + width // 2])
    picture = np.vstack([np.hstack(quarters[:2]), np.hstack(quarters[2:])])
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


@functools.cache
def _photo(number: int) -> np.ndarray:
    return inputs.picture(number, *PHOTO[:2])


def different_photos(folder: Path, first: int, stop: int, beside: Path | None = None) -> Path:
    """With links to those of another such folder."""

    def make(root: Path) -> None:
        if beside:
            shutil.copytree(beside, root, copy_function=os.link)
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as threads:
            for number, data in enumerate(threads.map(_mosaic, range(first, stop)), first):
                (root / inputs.name(number, 100)).parent.mkdir(parents=True, exist_ok=True)
                (root / inputs.name(number, 100)).write_bytes(data)

    return made(folder / f"different-{stop}", make)


def near_copies(folder: Path, output: Path) -> Contenders:
    source = different_photos(folder, 0, 20_000)
    return {
        "evenshard": images(source, output, *SPLIT),
        "the same, --copies exact": images(source, output, *SPLIT, "--copies", "exact"),
        "bare decode": script("bare_decode", source),
    }


def update(folder: Path, output: Path) -> Contenders:
    before = different_photos(folder, 0, 20_000)
    old, source = (
        built("images", before, "--shards", "16", *SPLIT),
        different_photos(folder, 20_000, 20_200, before),
    )
    # Links make the dataset that is updated at no cost, and an update writes into none of its files.
    linked: Command = ["sh", "-c", 'cp -al "$0" "$1" && shift && exec "$@"', str(old), str(output)]
    return {
        "evenshard --update": [*linked, *images(source, output, "--update")],
        "evenshard --quick": images(source, output, *SPLIT, "--quick"),
    }


def more_cores(arguments: Callable[[Path], list[str | Path]], folder: Path, output: Path) -> Contenders:
    given = arguments(folder)
    subprocess.run(
        script("project_cores", "record", times := folder / "tasks.json", *given, "--output", output),
        check=True,
        capture_output=True,
    )
    counts = {"1 core": 1, "16 cores": 16, "64 cores": 64, "a core for every task": 10**9}
    return {label: script("project_cores", str(cores), times) for label, cores in counts.items()}


def start_up(folder: Path, output: Path) -> Contenders:
    photos, table = photo_folder(folder, 20), table_file(folder, mixed, 100)
    return {
        "evenshard images": images(photos, output),
        "evenshard, map=": script("user_code", "by_map", "length", photos, output),
        "evenshard, beam.Map": script("user_code", "by_beam", "length", photos, output),
        "evenshard table": evenshard("table", "--input", table, "--label", "-1", "--output", output),
        "evenshard, a generator": script("user_code", "by_generator", "none", "100", output),
        "TFRecordWriter script": script("photos_peer", "script", photos, output, "16"),
        "litdata": script("photos_peer", "litdata", photos, output, "16"),
        "Beam Reshuffle": script("photos_peer", "beam", photos, output, "16"),
        "Arrow and tfx_bsl": script("table_arrow", table, "headed", output),
        "an Example loop": script("user_code", "example_loop", "none", "100", output),
        "bare decode": script("bare_decode", photos),
    }


def _case(name: str, title: str, contenders: Callable[..., Contenders], *arguments: object) -> Case:
    return Case(name, title, functools.partial(contenders, *arguments))


CASES = [
    _case("start-up", "20 photos or 100 rows: next to nothing but start-up", start_up),
    _case(
        "map",
        "20,000 photos, --quick, through a function that leaves the image alone",
        unchanged_image,
        20_000,
    ),
    _case(
        "map-edges", "20,000 photos, through a function that adds edges as a channel", added_channel, 20_000
    ),
    _case("generator", "A million dicts of five values", generator, 1_000_000),
    _case("near-copies", "20,000 different photos, split", near_copies),
    _case("update", "200 photos added to those", update),
    _case(
        "search",
        "The search for near copies, on one core",
        lambda *_: {f"{count:,} thumbnails": script("search_copies", str(count)) for count in (10**5, 10**6)},
    ),
    _case(
        "thumbnails",
        "The thumbnails of 20,000 photos, on one core, which --copies exact makes too",
        lambda *_: {"evenshard": script("thumbnails", "20000")},
    ),
    _case(
        "cores-table",
        "Projected: 5 million rows of 12 mixed columns, split",
        more_cores,
        lambda folder: ["table", "--input", table_file(folder, mixed, 5_000_000), "--label", "-1", *SPLIT],
    ),
    _case(
        "cores-images",
        "Projected: a million JPEGs of 64 pixels in a tar, split",
        more_cores,
        lambda folder: ["images", "--input", photo_tar(folder, 1_000_000, (64, 64, 90)), *SPLIT],
    ),
]
