"""Record files that are shards of evenshard's own datasets, whose manifests know their splits and classes."""

import dataclasses
import functools
import re
from collections.abc import Sequence

import pyarrow as pa

from evenshard.common.formatting import some
from evenshard.errors import DataError
from evenshard.format import example_parse_proto
from evenshard.format.manifest import SHARD_NAME, Manifest, read_manifest
from evenshard.storage import own_output

_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_MASK = "image/segmentation/class/encoded"


@dataclasses.dataclass(frozen=True)
class Origin:
    """The dataset and split of one shard."""

    folder: str
    manifest: Manifest
    split: str


@dataclasses.dataclass(frozen=True)
class Labels:
    """What the labels in one file mean."""

    key: str
    names: dict[int, str]  # of the numbers, after `changes`
    changes: dict[int, int]  # from the number in a payload to the one that replaces it


def origins(paths: Sequence[str]) -> list[Origin | None]:
    @functools.cache
    def shards_in(folder: str) -> dict[str, Origin]:
        if not own_output.holds_dataset(folder):
            return {}
        manifest = read_manifest(folder)
        if manifest.root:
            raise DataError(f"{folder} is half replaced: run the build that was overwriting it again")
        splits = manifest.splits.items()
        return {
            shard.file: Origin(folder, manifest, name) for name, split in splits for shard in split.shards
        }

    places = (path.rpartition("/") for path in paths)
    return [shards_in(folder).get(name) if SHARD_NAME.fullmatch(name) else None for folder, _, name in places]


def merge_classes(
    sources: Sequence[Origin | None], label: str | None, reclassed: bool
) -> list[Labels | None]:
    """For each file. None where its labels are taken as they stand, as another tool's are.

    `label` is that of --label. `reclassed` says that the user numbered or renamed the classes.
    """
    manifests = {each.folder: each.manifest for each in sources if each}
    stored = {folder: _stored_classes(manifest) for folder, manifest in manifests.items()}
    keys = {manifests[folder].label for folder in stored if stored[folder]}
    options_given = reclassed or (label is not None and keys != {label})
    pairs = {pair for classes in stored.values() for pair in classes.items()}
    names = dict(sorted(pairs))
    if len(pairs) == len(names) == len(set(names.values())):  # they agree
        # The readers take a class that is called "3" for the label 3.
        misleading = any(_INTEGER.fullmatch(name) and int(name) != number for number, name in pairs)
        unknown = None in sources or not all(stored.values()) or len(keys) != 1
        key = None if unknown or misleading or options_given else keys.pop()
        return [Labels(key, names, {}) if key and "/object/" not in key else None] * len(sources)
    clash = f"{some(sorted(folder for folder in stored if stored[folder]))} number their classes differently"
    if None in sources or options_given:
        raise DataError(f"{clash}: merge them first, with no other files, --label, --classes or --label-map")
    if len(keys) > 1 or any(f.name == _MASK for each in manifests.values() for f in each.features):
        raise DataError(f"{clash}, and cannot be renumbered: build them with the same --classes")
    numbers = _numbered({name for _, name in pairs}, first=min(names))
    key, names = str(keys.pop()), {number: name for name, number in numbers.items()}
    labels = {
        folder: Labels(
            key, names, {old: numbers[name] for old, name in classes.items() if old != numbers[name]}
        )
        for folder, classes in stored.items()
    }
    return [labels[each.folder] for each in sources if each]


def _stored_classes(manifest: Manifest) -> dict[int, str]:
    """By the number that the payloads hold. Empty where they hold none."""
    if not any(f.name == manifest.label and f.storage == "int64" for f in manifest.features):
        return {}
    as_called = manifest.kind == "records"  # its payloads were left as they came
    return {
        int(name) if as_called and _INTEGER.fullmatch(name) else number: name
        for name, number in zip(manifest.classes, manifest.class_numbers, strict=True)
    }


def _numbered(names: set[str], first: int) -> dict[str, int]:
    """A class that is called by a number has that number. The others follow, in order."""
    numbers = {name: int(name) for name in sorted(names) if _INTEGER.fullmatch(name)}
    start = max(numbers.values(), default=first - 1) + 1
    return numbers | {name: number for number, name in enumerate(sorted(names - set(numbers)), start)}


def renumbered(payloads: pa.Array, labels: Labels) -> pa.Array:
    def change(payload: bytes) -> bytes:
        message = example_parse_proto.example_class().FromString(payload)
        if labels.key not in message.features.feature or not message.features.feature[labels.key].int64.value:
            return payload
        values = message.features.feature[labels.key].int64.value
        values[:] = [labels.changes.get(value, value) for value in values]
        return message.SerializeToString(deterministic=True)

    return pa.array(map(change, payloads.to_pylist()), pa.large_binary())
