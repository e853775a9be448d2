"""The records that come out of a transform."""

import dataclasses
from collections.abc import Collection
from typing import Any

import pyarrow as pa

from evenshard.core.census import Census
from evenshard.core.layout import LABEL_KEY, NAME_KEY, Feature, Layout
from evenshard.core.model import Source
from evenshard.core.rope import Rope
from evenshard.core.tables.encoding import examples


@dataclasses.dataclass(frozen=True)
class Outcome:
    census: Census  # with the final layout
    statistics: dict[str, Any]
    inputs: dict[str, Any]  # the raw.Input of each tensor that the transform is fed; none if nothing changes
    copied: dict[str, str]  # the final features that are raw ones, with the names of those


def is_protected(name: str, layout: Layout) -> bool:
    """Keys that readers rely on."""
    return name in (NAME_KEY, LABEL_KEY) or (layout.image is not None and name.startswith("image/"))


def final_layout(
    census: Census, outputs: dict[str, Feature], kept: Collection[str]
) -> tuple[Layout, dict[str, str]]:
    """With `outputs` in place of the raw features, but for the labels, the protected and the `kept` ones."""
    layout, features, copied = census.layout, {}, {}
    for feature in layout.features:
        name = feature.name
        if name in outputs:
            packed = feature.columns if outputs[name].shape == feature.shape else ()
            features[name] = dataclasses.replace(outputs[name], columns=packed)
        elif name in kept or name in (layout.label, layout.label_column) or is_protected(name, layout):
            features[name], copied[name] = feature, name
    features |= {name: outputs[name] for name in sorted(outputs) if name not in features}
    label = layout.label
    if label in outputs and census.classes:
        # The manifest's classes go by the raw numbers, which move to a key of their own.
        raw = next(feature for feature in layout.features if feature.name == label)
        features[LABEL_KEY], copied[LABEL_KEY] = dataclasses.replace(raw, name=LABEL_KEY), raw.name
        label = LABEL_KEY
    return dataclasses.replace(layout, features=tuple(features.values()), label=label), copied


def final_statistics(statistics: dict[str, Any], copied: dict[str, str]) -> dict[str, Any]:
    """Only a feature that was copied can still be missing."""
    found = {}
    for split, (described, facts, counts) in statistics.items():
        missing = [name for name, raw in copied.items() if raw in facts.get("missing", ())]
        found[split] = described, facts | {"missing": missing}, counts
    return found


class Transformed:
    """Stands for a Source after the transform. A batch that the transform left alone is still the source's."""

    MARK = {b"evenshard": b"transformed"}

    def __init__(self, source: Source) -> None:
        self.source, self.kind = source, source.kind
        self.keeps_duplicates_together = source.keeps_duplicates_together

    def encode(self, refs: pa.Table, cargo: pa.Table | None, layout: Layout) -> Rope:
        if cargo is None or cargo.schema.metadata != self.MARK:
            return self.source.encode(refs, cargo, layout)
        return examples(dict(zip(cargo.column_names, cargo.columns, strict=True)), layout.features)
