"""What a record is recognized by, alike in the shards of an earlier dataset and in a batch of the new input."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.hashing import hash_bytes, hash_texts, hash_values, mix
from evenshard.format.record_schema import LABEL_KEY, NAME_KEY, Feature, RecordSchema
from evenshard.stats.column_stats import elements

_NUMBERED = re.compile(r"(^|:)\d+(#.*)?$")  # after the # is which of the records that map made of the row


@dataclasses.dataclass(frozen=True)
class Compared:
    """A feature that both versions have, and the type in which its values are alike in both."""

    old: Feature
    new: Feature
    dtype: str

    def hashes(self, stored: Mapping[str, pa.Array], is_old: bool) -> np.ndarray:
        feature = self.old if is_old else self.new
        column = stored[feature.name]
        if self.dtype == "bytes":
            return _text_hashes(column)
        if pa.types.is_nested(column.type):
            lengths = columns.unlist(column)[1]
        elif pa.types.is_primitive(column.type):
            lengths = column.is_valid().to_numpy(zero_copy_only=False).astype(np.int64)
        else:
            lengths = pc.binary_length(column).fill_null(0).to_numpy() // np.dtype(feature.dtype).itemsize
        values = _converted(elements(column, feature), np.dtype(self.dtype))
        if feature.shape or values.itemsize > 8:
            return hash_values(
                columns.binary(values.view(np.uint8), columns.offsets_of(lengths) * values.itemsize)
            )
        hashes = np.zeros(len(column), np.uint64)
        hashes[lengths > 0] = mix(values.view(f"u{values.itemsize}"))
        return hashes


def _converted(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """As a column of this type would hold the same numbers."""
    if (values.dtype, dtype) == (np.float32, np.float64):  # by its digits, so that 0.1 stays 0.1
        return pa.array(values).cast(pa.string()).cast(pa.float64()).to_numpy()
    with np.errstate(over="ignore", invalid="ignore"):
        converted = values.astype(dtype)
    if dtype.kind in "iu" and dtype != values.dtype:
        converted[converted != values] = np.iinfo(dtype).max  # 2.5 is no 2
    return converted


def _text_hashes(column: pa.Array) -> np.ndarray:
    if not pa.types.is_nested(column.type):
        return hash_texts(column)
    items, lengths = columns.unlist(column)
    return hash_values(columns.binary(hash_texts(items).view(np.uint8), columns.offsets_of(lengths) * 8))


def compared(old: RecordSchema, new: RecordSchema) -> list[Compared]:
    """New rows may have widened a column. One that turned into text, or changed its shape, tells nothing."""
    olds, pairs = {feature.name: feature for feature in old.features}, []
    for feature in sorted(new.features, key=lambda each: each.name):
        before = olds.get(feature.name)
        if (
            before is None
            or feature.name == NAME_KEY
            or (before.storage == "bytes") != (feature.storage == "bytes")
        ):
            continue
        if before.shape == feature.shape or (
            len(before.shape) == len(feature.shape) and (None,) in (before.shape, feature.shape)
        ):
            dtypes = {before.dtype, feature.dtype}
            if feature.storage == "bytes":
                pairs.append(Compared(before, feature, "bytes"))
            else:
                pairs.append(
                    Compared(
                        before, feature, "float32" if "float32" in dtypes else np.result_type(*dtypes).name
                    )
                )
    return pairs


def as_hashed(old: RecordSchema, new: RecordSchema) -> list[Compared]:
    """As `compared`, but in the old types: an inventory has only the hashes of those."""
    return [
        pair if pair.dtype == "bytes" else dataclasses.replace(pair, dtype=pair.old.dtype)
        for pair in compared(old, new)
    ]


def uncompared(old: RecordSchema, new: RecordSchema) -> tuple[list[str], list[str]]:
    """The old and the new features that tell nothing, as the other version lacks them or has them otherwise."""
    known = {NAME_KEY, *_of_labels(old), *_of_labels(new), *(pair.new.name for pair in compared(old, new))}
    olds, news = ([each.name for each in own.features if each.name not in known] for own in (old, new))
    return olds, news


def _of_labels(schema: RecordSchema) -> tuple[str | None, ...]:
    return schema.label, schema.label_column, LABEL_KEY, "image/class/text"


def row_hashes(
    stored: Mapping[str, pa.Array], pairs: list[Compared], schema: RecordSchema, rows: int, is_old: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Of each row's content, and of its label. 0 where there is nothing to tell it by."""
    content, labels = np.zeros(rows, np.uint64), np.zeros(rows, np.uint64)
    for pair in pairs:
        if pair.new.name == schema.label_column:
            labels = pair.hashes(stored, is_old)
        elif pair.new.name not in _of_labels(schema):
            content = mix(content + pair.hashes(stored, is_old))
    return content, labels


def are_named(names: columns.Column, options: Mapping[str, Any]) -> np.ndarray:
    """False for a name that is only a row's number. `options` are those of the build that gave the names."""
    if options.get("name_column"):
        return np.ones(len(names), bool)
    return ~pc.match_substring_regex(names, _NUMBERED.pattern).to_numpy(zero_copy_only=False)


def class_hashes(classes: columns.Column) -> np.ndarray:
    """Of each record's class names, in any order. 0 for none."""
    names, lengths = columns.unlist(classes)
    coded = names.dictionary_encode()
    sums = np.concatenate(
        [np.zeros(1, np.uint64), hash_texts(coded.dictionary)[coded.indices.to_numpy()].cumsum()]
    )
    return np.diff(sums[columns.offsets_of(lengths)])


def joint_hashes(parts: list[np.ndarray]) -> np.ndarray:
    """Of each image, from those of its parts."""
    return parts[0] if len(parts) == 1 else hash_bytes(map(bytes, np.stack(parts, axis=1)))
