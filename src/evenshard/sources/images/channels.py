"""--channels: gathers the files of each sample."""

import posixpath
import re

import numpy as np
import pyarrow as pa

from evenshard.common.formatting import some
from evenshard.common.hashing import hash_texts
from evenshard.common.notes import Notes
from evenshard.common.patterns import NamePattern
from evenshard.errors import BadRecord, DataError
from evenshard.imaging import formats
from evenshard.sources.images import bands
from evenshard.sources.images.checking import entries_of
from evenshard.storage import files

_SAMPLE = 15
_STAIN = re.compile(r"(?i)(?<![a-z])(red|green|blue|yellow|dapi|ch?\d+)(?![a-z])")


def as_files(entries: pa.Table, file: int) -> dict[str, pa.ChunkedArray]:
    return {f"{file}/{key}": entries[key] for key in files.ENTRIES.names}


def gather(entries: pa.Table, texts: tuple[str, ...], notes: Notes) -> pa.Table:
    """A row for each sample: `full` (its first file's name), `id` (its folders and id), `label`, its files,
    and `fault` where one of them is missing."""
    patterns = [NamePattern(text, "id") for text in texts]
    # a_nir.png fits {id}.png too, so the pattern that spells out more goes first.
    order = sorted(range(len(patterns)), key=lambda file: -patterns[file].literal)
    names = entries["name"].to_pylist()
    samples: dict[tuple[str, str], list[int]] = {}
    faults: dict[tuple[str, str], str] = {}
    for row, name in enumerate(names):
        for file in order:
            if key := patterns[file].match(name):
                rows = samples.setdefault(key, [-1] * len(patterns))
                if rows[file] >= 0:
                    faults[key] = (
                        f"{' and '.join(sorted([names[rows[file]], name]))} both fit '{texts[file]}'"
                    )
                rows[file] = row
                break
        else:
            notes.skipped["images that fit no --channels pattern"] += 1
    table = np.array(list(samples.values()), np.int64).reshape(-1, len(patterns))
    for file in np.flatnonzero((table < 0).all(axis=0)).tolist():
        raise DataError(
            f"--channels: no file fits '{texts[file]}'. The images have names like {some(names, 3)}"
        )
    full = []
    for key, rows in samples.items():
        expected = [key[0] + text.replace("{id}", key[1]) for text in texts] if -1 in rows else []
        if expected:
            faults[key] = "missing " + ", ".join(
                name for name, row in zip(expected, rows, strict=True) if row < 0
            )
        full.append(names[rows[0]] if rows[0] >= 0 else expected[0])
    found = {
        "full": pa.array(full, pa.large_string()),
        "id": pa.array([posixpath.join(*key) for key in samples], pa.large_string()),
        "label": entries["label"].take(np.maximum(table[:, 0], 0)),
        "fault": pa.array([faults.get(key) for key in samples], pa.string()),
    }
    for file in range(len(patterns)):
        found |= as_files(entries.take(np.maximum(table[:, file], 0)), file)
    return pa.table(found)


def tinted(samples: pa.Table, patterns: tuple[str, ...], max_pixels: int) -> tuple[bool, ...]:
    """For each file of a sample: whether it is one signal even where it is saved as RGB. A few, by name, decide."""
    count = len(patterns)
    if count == 1:
        return (False,)
    chosen = samples.take(np.argsort(hash_texts(samples["name"]))[:_SAMPLE])
    found = []
    for file in range(count):
        votes = []
        for data in files.read_entries(entries_of(chosen, file)):
            try:
                if isinstance(data, bytes):
                    header = formats.read_header(data, max_pixels)
                    if header.channels != 3:
                        votes.append(header.channels == 1)
                    elif (image := formats.decode(data, header)).any():
                        votes.append(bands.signal_plane(image)[1])
            except BadRecord:
                continue  # inspection rejects it
        # A photo set may hold grey ones, so the first file takes every vote.
        found.append(bool(votes) and (all(votes) if file == 0 else 2 * sum(votes) > len(votes)))
    # Even so it stays RGB, unless it is one of a row of single channels, or is named as one.
    found[0] = found[0] and bool((count > 2 and all(found)) or _STAIN.search(patterns[0]))
    return tuple(found)
