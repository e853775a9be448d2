"""--channels: gathers the files of each sample."""

import contextlib
import posixpath
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common.formatting import some
from evenshard.common.hashing import hash_texts
from evenshard.common.notes import Notes
from evenshard.common.patterns import NamePattern
from evenshard.errors import BadRecord, DataError
from evenshard.imaging import formats
from evenshard.sources.images import bands
from evenshard.sources.images.options import Images
from evenshard.sources.images.samples import Samples
from evenshard.storage import files

_SAMPLE = 15
_STAIN = re.compile(r"(?i)(?<![a-z])(red|green|blue|yellow|dapi|ch?\d+)(?![a-z])")


Key = tuple[str, str]  # a sample's folders, and its id
_ABSENT = -1


def gather(images: Samples, texts: tuple[str, ...], notes: Notes) -> Samples:
    """From a sample for each file, one for each id. One that lacks a file has a `fault`."""
    paths = images.path.to_pylist()
    rows, faults = _rows_by_sample(paths, texts, notes)
    table = np.array(list(rows.values()), np.int64).reshape(-1, len(texts))
    for file in np.flatnonzero((table == _ABSENT).all(axis=0)).tolist():
        raise DataError(
            f"--channels: no file fits '{texts[file]}'. The images have names like {some(paths, 3)}"
        )

    def path_of(key: Key, file: int) -> str:
        row = rows[key][file]
        return key[0] + texts[file].replace("{id}", key[1]) if row == _ABSENT else paths[row]

    for key, own in rows.items():
        if _ABSENT in own:
            faults[key] = "missing " + ", ".join(
                path_of(key, n) for n, row in enumerate(own) if row == _ABSENT
            )
    present = np.maximum(table, 0)
    return images.take(present[:, 0]).replace(
        path=pa.array([path_of(key, 0) for key in rows], pa.large_string()),
        files=tuple(images.files[0].take(column) for column in present.T),
        id=pa.array([posixpath.join(*key) for key in rows], pa.large_string()),
        fault=pc.coalesce(
            pa.array([faults.get(key) for key in rows], pa.string()), images.fault.take(present[:, 0])
        ),
    )


def _rows_by_sample(
    paths: list[str], texts: tuple[str, ...], notes: Notes
) -> tuple[dict[Key, list[int]], dict[Key, str]]:
    """The row of each file of each sample, and the faults of those that two files compete for."""
    patterns = [NamePattern(text, "id") for text in texts]
    # a_nir.png fits {id}.png too, so the pattern that spells out more goes first.
    order = sorted(range(len(patterns)), key=lambda file: -patterns[file].literal)
    rows: dict[Key, list[int]] = {}
    faults: dict[Key, str] = {}
    for row, path in enumerate(paths):
        for file in order:
            if key := patterns[file].match(path):
                own = rows.setdefault(key, [_ABSENT] * len(patterns))
                if own[file] != _ABSENT:
                    faults[key] = f"{' and '.join(sorted([paths[own[file]], path]))} both fit '{texts[file]}'"
                own[file] = row
                break
        else:
            notes.skipped["images that fit no --channels pattern"] += 1
    return rows, faults


def tinted(samples: Samples, options: Images) -> tuple[bool, ...]:
    """For each file of a sample: whether it is one signal even where it is saved as RGB. A few, by name, decide."""
    patterns = options.channels or ()
    if len(patterns) < 2:
        return (False,)
    chosen = samples.take(np.argsort(hash_texts(samples.name))[:_SAMPLE])
    first, *others = (list(_single_signals(entries, options)) for entries in chosen.files)
    single = [2 * sum(votes) > len(votes) for votes in others]
    # A photo set may hold grey ones, so the first file takes every vote. Even so it stays RGB, unless it is one
    # of a row of single channels, or is named as one.
    is_channel = (len(single) > 1 and all(single)) or bool(_STAIN.search(patterns[0]))
    return (bool(first) and all(first) and is_channel, *single)


def _single_signals(entries: pa.Table, options: Images) -> Iterator[bool]:
    """Whether each file holds one signal. Black and damaged ones tell nothing."""
    for data in files.read_entries(entries):
        if isinstance(data, bytes):
            with contextlib.suppress(BadRecord):  # inspection rejects it
                header = formats.read_header(data, options.max_pixels, options.pages)
                if header.channels != 3:
                    yield header.channels == 1
                elif (image := formats.decode(data, header)).any():
                    yield bands.signal_plane(image)[1]
