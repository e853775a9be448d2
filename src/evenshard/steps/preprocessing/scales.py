"""What --normalize changes, and the means and deviations that it learns from train."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from evenshard.common.split_names import TRAIN
from evenshard.format.record_schema import LABEL_KEY, NAME_KEY, Feature, RecordSchema
from evenshard.stats.accumulators import Moments, merge
from evenshard.stats.column_stats import elements, measure_matrix
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.features import load_features
from evenshard.steps.job import Job
from evenshard.steps.references import Assigned

MAX_CHANNELS = 16  # a longer last axis of a matrix or tensor is a width, not channels
Scale = tuple[np.ndarray, np.ndarray]  # mean, and what to divide by


def is_normalized(feature: Feature, schema: RecordSchema) -> bool:
    own = feature.name in (NAME_KEY, LABEL_KEY, schema.label, schema.label_column)
    plain = feature.dtype not in ("bytes", "bool") and "complex" not in feature.dtype
    return plain and not own and None not in feature.shape and not feature.name.startswith("image/")


def train_rows(batch: Assigned, summary: DatasetSummary) -> np.ndarray:
    return batch.splits == (list(summary.splits).index(TRAIN) if TRAIN in summary.splits else -1)


def measure_train(job: Job, batch: Assigned, summary: DatasetSummary) -> tuple[int, dict[str, Moments]]:
    """The batch's place in the input, and the moments of its numbers."""
    rows = train_rows(batch, summary)
    features = [
        f for f in summary.schema.features if is_normalized(f, summary.schema) and f.dtype != "string"
    ]
    if not features or not rows.any():
        return batch.handle.index, {}
    table, found = load_features(job, summary, batch.handle, {feature.name for feature in features}), {}
    for feature in features:
        column = table[feature.name] if rows.all() else table[feature.name].filter(rows)
        width = math.prod(filter(None, feature.shape[-1:]))
        width = width if len(feature.shape) < 2 or width <= MAX_CHANNELS else 1
        found[feature.name] = measure_matrix(elements(column, feature).reshape(-1, width))["moments"]
    return batch.handle.index, found


def learned(measured: Iterable[tuple[int, dict[str, Moments]]]) -> dict[str, Scale]:
    total: dict[str, Any] = {}
    for _, moments in sorted(measured, key=lambda item: item[0]):  # in one order, for the same last digits
        merge(total, moments)
    return {name: scale(moments.mean, np.sqrt(moments.variance())) for name, moments in total.items()}


def scale(mean: Any, deviation: Any) -> Scale:
    """A constant is only centred, as `tft.scale_to_z_score` does. Rounding leaves one a tiny deviation."""
    mean, deviation = np.asarray(mean, np.float64), np.asarray(deviation, np.float64)
    return np.nan_to_num(mean), np.where(deviation > 1e-14 * np.abs(mean), deviation, 1.0)
