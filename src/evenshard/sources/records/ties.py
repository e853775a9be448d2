"""The columns by which the planner splits and orders the user's records."""

from typing import Any

import numpy as np
import pyarrow as pa

from evenshard.common.hashing import content_hash, hash_texts
from evenshard.common.split_names import split_name
from evenshard.errors import DataError, UsageError
from evenshard.sources.options import Build
from evenshard.sources.records.images import joint_hash
from evenshard.sources.records.origin import Origin
from evenshard.sources.records.record_columns import RecordColumns, as_text, as_texts


def tie_columns(records: RecordColumns, build: Build, grouped: bool) -> dict[str, Any]:
    """`grouped` says that `--group-by` was applied when the inputs were read."""
    ties = _Ties(records)
    groups = _grouped(ties.groups, records, build) if build.group_by and not grouped else ties.groups
    return {
        "name_hash": ties.name_hashes,
        "identity": ties.identities,
        "origin": ties.origins,
        "content": ties.contents,
        "split": pa.array(_splits(records), pa.string()),
        "group": pa.array(groups, pa.string()),
    } | ({"thumbnail": pa.array(ties.thumbnails, pa.large_binary())} if any(ties.thumbnails) else {})


class _Ties:
    """Records that agree in an origin, a group or a content share a split. 0 and None tie nothing."""

    def __init__(self, records: RecordColumns) -> None:
        images = records.reserved["image"]
        self.name_hashes = hash_texts(pa.array(records.names, pa.large_string()))
        self.identities = self.name_hashes.copy()
        self.origins, self.contents = np.zeros(len(records), np.uint64), np.zeros(len(records), np.uint64)
        self.groups = records.texts("group")
        self.thumbnails = [image and image.thumbnail for image in images]
        for row, (origin, image) in enumerate(zip(records.origins, images, strict=True)):
            if origin is None or (isinstance(origin, Origin) and origin.provenance.whole):
                if image:  # the record is an input itself, and is tied to its copies
                    self.contents[row] = image.hash
            elif isinstance(origin, Origin):
                self._follow_input(row, origin, records.names[row], image and image.hash)
            else:  # an origin of the user's own, of which only the name is known
                self.origins[row], self.thumbnails[row] = content_hash(origin.encode()), None

    def _follow_input(self, row: int, origin: Origin, name: str, image_hash: int | None) -> None:
        source = origin.provenance
        self.origins[row], self.contents[row] = source.identity, source.content
        self.thumbnails[row] = source.thumbnail
        if name == origin:
            self.identities[row] = source.identity
        if self.groups[row] in (None, source.group):
            self.groups[row] = source.group
        elif source.content and image_hash is not None and image_hash != source.content:
            # Tiles that were given groups stay apart, yet each goes with its twin from a copy of the input.
            self.contents[row], self.thumbnails[row] = joint_hash([source.content, image_hash]), None


def _grouped(groups: list[str | None], records: RecordColumns, build: Build) -> list[str | None]:
    """By `--group-by`, where a record has no group of its own."""
    pattern, by = build.group_pattern, str(build.group_by)
    if pattern:
        inputs = zip(records.origins, records.names, strict=True)
        asked = [pattern.value(str(origin or name)) for origin, name in inputs]
    else:
        asked = as_texts(records.others.get(by, [None] * len(records)))
    for name, own, given in zip(records.names, groups, asked, strict=True):
        if own is None and given is None and (pattern or by not in records.others):
            problem = f"does not fit '{by}'" if pattern else f'has no "{by}"'
            raise DataError(f"group_by: the record {name} {problem}")
    return [given if own is None else own for own, given in zip(groups, asked, strict=True)]


def _splits(records: RecordColumns) -> list[str | None]:
    given = records.texts("split")
    if not any(given) and not any(records.origins):
        return [None] * len(records)
    return list(map(split_of, given, records.origins, records.names))


def split_of(split: Any, origin: Any, name: str) -> str | None:
    """A record's own ready-made split, or else its input's."""
    if split is None or not (text := as_text(split)):
        return origin.provenance.split if isinstance(origin, Origin) else None
    try:
        return split_name(text)
    except UsageError as error:
        raise DataError(f"the record {name}: {error}") from None
