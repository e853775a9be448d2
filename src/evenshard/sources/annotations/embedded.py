"""What the input itself says of each image: the other columns of a Parquet file, or WebDataset's members."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.name_matching import match_names
from evenshard.sources.annotations.base import Matching
from evenshard.sources.annotations.label_rows import DeclaredClasses, LabelRows, with_rows
from evenshard.sources.annotations.label_tables import table_of_objects
from evenshard.sources.images.samples import CLASS_NAMES, EMBEDDED, MEMBER, Samples, is_set


def with_embedded(samples: Samples, matching: Matching) -> Samples:
    """Turns those values of the samples into classes and features."""
    table, names, members = (_under(prefix, samples) for prefix in (EMBEDDED, CLASS_NAMES, MEMBER))
    others = {k: v for k, v in samples.values.items() if not k.startswith((EMBEDDED, CLASS_NAMES, MEMBER))}
    samples = samples.replace(values=others)
    members = {suffix: _unclaimed(texts, suffix, samples, matching) for suffix, texts in members.items()}
    if "json" in members:
        samples, fields = _parsed(members.pop("json"), samples)
        table |= {f"json.{key}" if key in members else key: column for key, column in fields.items()}
    table |= {suffix: texts for suffix, texts in members.items() if texts.null_count < len(texts)}
    if not table:
        return samples
    declared = {key: DeclaredClasses(column, matching.declared_classes[key]) for key, column in names.items()}
    rows = LabelRows("--input", table, np.arange(len(samples)), None, declared)
    return with_rows(samples, rows, matching, gives_label=not matching.options.labels)


def _under(prefix: str, samples: Samples) -> dict[str, pa.Array]:
    return {
        k.removeprefix(prefix): columns.whole(v) for k, v in samples.values.items() if k.startswith(prefix)
    }


def _unclaimed(texts: pa.Array, suffix: str, samples: Samples, matching: Matching) -> pa.Array:
    """Null where the member is one of the files of --boxes."""
    stems = [name.rpartition(".")[0] for name in matching.claimed if name.lower().endswith(f".{suffix}")]
    rows = match_names(pa.array(stems, pa.string()), samples.path) if stems else np.zeros(0, np.int64)
    return pc.if_else(np.bincount(rows[rows >= 0], minlength=len(samples)) > 0, None, texts)


def _parsed(texts: pa.Array, samples: Samples) -> tuple[Samples, dict[str, pa.Array]]:
    """A column for each top-level key. A sample whose JSON is damaged gets a fault."""
    objects: list[dict[str, Any]] = [{}] * len(texts)
    faults: list[str | None] = [None] * len(texts)
    for row, text in zip(np.flatnonzero(is_set(texts)).tolist(), texts.drop_null().to_pylist(), strict=True):
        try:
            value = json.loads(text)
        except (ValueError, RecursionError) as error:
            faults[row] = f"its .json file is not valid JSON: {error}"
        else:
            objects[row] = value if isinstance(value, dict) else {"json": value}
    table = table_of_objects(objects)
    samples = samples.replace(fault=pc.coalesce(samples.fault, pa.array(faults, pa.string())))
    return samples, {key: columns.whole(table[key]) for key in table.column_names}
