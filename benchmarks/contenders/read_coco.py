"""Reads a COCO file, and finds the boxes of each image: `pycocotools FILE` or `evenshard FILE IMAGES`."""

import sys
import tempfile
from pathlib import Path


def with_pycocotools(path: str) -> int:
    from pycocotools.coco import COCO

    return sum(map(len, COCO(path).imgToAnns.values()))


def with_evenshard(path: str, count: str) -> int:
    import pyarrow as pa

    from evenshard.common.option_spec import Input
    from evenshard.sources.annotations.joining import read_annotations

    sys.path.append(str(Path(__file__).resolve().parents[1]))
    from inputs import name

    names = [name(number, 100) for number in range(int(count))]
    images = pa.table({"name": names, "full": names, "split": pa.nulls(len(names), pa.string())})
    with tempfile.TemporaryDirectory() as work:
        return len(
            read_annotations((Input(path),), images, work).table["box_class"].combine_chunks().flatten()
        )


if __name__ == "__main__":
    boxes = with_evenshard(*sys.argv[2:]) if sys.argv[1] == "evenshard" else with_pycocotools(sys.argv[2])
    print(f"{boxes:,} boxes")
