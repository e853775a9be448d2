"""The names and splits of the images that came from Parquet and Arrow files."""

import posixpath
import re

import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common.split_names import TRAIN, any_split_name, split_of_folder, splits_of_files
from evenshard.errors import DataError
from evenshard.sources.annotations.base import Matching
from evenshard.sources.images.samples import MASK_FILE, Samples, is_set
from evenshard.sources.images.scanning import Scan

_SHARD = re.compile(r"(\w+)-\d{5}-of-\d{5}[^/]*")  # train-00000-of-00002.parquet
_MOST_STRAYS = 10  # loose pictures, as a README has


def table_samples(scans: list[Scan], loose: list[Scan], matching: Matching) -> Samples:
    """`loose` are the scans of other images under --input."""
    if matching.options.channels:
        raise DataError(f"--channels stacks files, and {scans[0].source} holds its images in a column")
    parts = []
    for scan, split in zip(scans, _splits(scans, matching), strict=True):
        samples = scan.samples()
        parts.append(samples.replace(split=pa.repeat(pa.scalar(split, pa.string()), len(samples))))
    try:
        samples = Samples.concat(parts)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise DataError(f"the files of --input give one column two types: {error}") from None
    _pass_over(loose, samples, matching)
    for column in {column for scan in scans for column in scan.class_names}:
        names, *others = {scan.class_names[column] for scan in scans if column in scan.class_names}
        matching.declared_classes[column] = None if others else {name: n for n, name in enumerate(names)}
    if MASK_FILE in samples.companions:
        samples = _with_masks(samples, matching)
    names = _names(
        samples, qualified=len({scan.origin.split for scan in scans}) > 1 and matching.build.resplit
    )
    return samples.replace(path=names, name=names)


def _splits(scans: list[Scan], matching: Matching) -> list[str | None]:
    """Hugging Face names a shard for its split, or else the shard's folder."""
    names = list(dict.fromkeys(str(scan.source) for scan in scans if not scan.origin.split))
    splits = dict(zip(names, splits_of_files(names, alone=not matching.build.split), strict=True))
    if own := {name: split for name in names if (split := _split_of_shard(name))}:
        usual = any(map(split_of_folder, own.values()))
        divided = len(set(own.values())) > 1 or not (matching.build.split or TRAIN in own.values())
        splits |= own if usual and divided else dict.fromkeys(own)
    if made := sorted(set(filter(None, splits.values()))):
        matching.guess(f"splits from the files' names: {', '.join(made[:8])}")
    return [scan.origin.split or splits[str(scan.source)] for scan in scans]


def _split_of_shard(name: str) -> str | None:
    folder, file = posixpath.split(name)
    shard = _SHARD.fullmatch(file)
    word = shard and (posixpath.basename(folder) if shard[1] == "data" else shard[1])
    return any_split_name(word) if word else None


def _pass_over(loose: list[Scan], samples: Samples, matching: Matching) -> None:
    """Loose images are those that the rows name, or a few pictures beside the data."""
    if pc.any(pc.not_equal(samples.files[0]["pin"], 0)).as_py():
        matching.guess("rows that hold only an image's path are read from that file")
    every = [*samples.files, *samples.companions.values()]
    linked = pa.chunked_array(
        [chunk for entries in every for chunk in entries["path"].chunks], pa.large_binary()
    )
    others = [
        entries.filter(pc.invert(pc.is_in(entries["path"], linked))) for entries in map(Scan.entries, loose)
    ]
    count = sum(map(len, others))
    if matching.options.masks or not count:
        return
    if count > min(_MOST_STRAYS, len(samples) - 1):
        example = next(entries["name"][0] for entries in others if len(entries))
        raise DataError(
            f"--input holds tables of images, and {count:,} image files too, such as {example}. Give it the one or "
            "the other, as a folder or a glob"
        )
    matching.notes.skipped["images beside the tables of images"] += count


def _with_masks(samples: Samples, matching: Matching) -> Samples:
    matching.guess("the second column of images holds the masks")
    has_mask = is_set(samples.companions[MASK_FILE]["size"])
    expected = pc.is_in(samples.split, pc.unique(samples.split.filter(has_mask))).to_numpy(
        zero_copy_only=False
    )
    return samples.replace(
        fault=pc.coalesce(samples.fault, pc.if_else(expected & ~has_mask, "its row has no mask", None))
    )


def _names(samples: Samples, qualified: bool) -> pa.Array:
    """The paths that the rows give, where these tell them all apart; else the file, the row and any such name."""
    given, places = samples.id.to_pylist(), samples.path.to_pylist()
    if all(given) and len(set(given)) == len(given):
        above = posixpath.commonprefix(given).rfind("/") + 1
        return pa.array([path[above:] for path in given], pa.large_string())
    names = [
        f"{place}/{posixpath.basename(path)}" if path else place
        for place, path in zip(places, given, strict=True)
    ]
    if qualified:  # another split may have a file of the same name
        names = [
            f"{split}/{name}" if split else name
            for split, name in zip(samples.split.to_pylist(), names, strict=True)
        ]
    return pa.array(names, pa.large_string())
