"""The records that come out of a transform."""

import dataclasses
from collections.abc import Collection
from typing import Any

import pyarrow as pa

from evenshard.format.record_schema import LABEL_KEY, NAME_KEY, Feature, RecordSchema
from evenshard.format.rope import Rope
from evenshard.sources.model import Source
from evenshard.sources.tables.encoding import examples
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.measuring import SplitStatistics


@dataclasses.dataclass(frozen=True)
class Outcome:
    summary: DatasetSummary  # with the final schema
    statistics: dict[str, SplitStatistics]
    inputs: dict[str, Any]  # the raw.Input of each tensor that the transform is fed; none if nothing changes
    copied: dict[str, str]  # the final features that are raw ones, with the names of those


def is_protected(name: str, schema: RecordSchema) -> bool:
    """Keys that readers rely on."""
    return name in (NAME_KEY, LABEL_KEY) or (schema.image is not None and name.startswith("image/"))


def final_schema(
    summary: DatasetSummary, outputs: dict[str, Feature], kept: Collection[str]
) -> tuple[RecordSchema, dict[str, str]]:
    """With `outputs` in place of the raw features, but for the labels, the protected and the `kept` ones."""
    schema, features, copied = summary.schema, {}, {}
    for feature in schema.features:
        name = feature.name
        if name in outputs:
            packed = feature.columns if outputs[name].shape == feature.shape else ()
            features[name] = dataclasses.replace(outputs[name], columns=packed)
        elif name in kept or name in (schema.label, schema.label_column) or is_protected(name, schema):
            features[name], copied[name] = feature, name
    features |= {name: outputs[name] for name in sorted(outputs) if name not in features}
    label = schema.label
    if label in outputs and summary.classes:
        # The manifest's classes go by the raw numbers, which move to a key of their own.
        raw = next(feature for feature in schema.features if feature.name == label)
        features[LABEL_KEY], copied[LABEL_KEY] = dataclasses.replace(raw, name=LABEL_KEY), raw.name
        label = LABEL_KEY
    return dataclasses.replace(schema, features=tuple(features.values()), label=label), copied


def final_statistics(
    statistics: dict[str, SplitStatistics], copied: dict[str, str]
) -> dict[str, SplitStatistics]:
    """Only a feature that was copied can still be missing."""
    found = {}
    for split, own in statistics.items():
        missing = [name for name, raw in copied.items() if raw in own.facts.get("missing", ())]
        found[split] = dataclasses.replace(own, facts=own.facts | {"missing": missing})
    return found


class Transformed:
    """Stands for a Source after the transform. A batch that the transform left alone is still the source's."""

    MARK = {b"evenshard": b"transformed"}

    def __init__(self, source: Source) -> None:
        self.source, self.kind = source, source.kind

    def encode(self, refs: pa.Table, row_data: pa.Table | None, schema: RecordSchema) -> Rope:
        if row_data is None or row_data.schema.metadata != self.MARK:
            return self.source.encode(refs, row_data, schema)
        return examples(dict(zip(row_data.column_names, row_data.columns, strict=True)), schema.features)
