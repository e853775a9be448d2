"""A saved batch's references, completed by what is known of the whole input."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.hashing import hash_texts, mix
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.inspection import BatchHandle


@dataclasses.dataclass(frozen=True)
class Assigned:
    """A batch whose records have their splits."""

    handle: BatchHandle
    splits: np.ndarray  # for each record, a position in DatasetSummary.splits


@dataclasses.dataclass(frozen=True)
class Refs:
    """A saved batch's references, with what the summary adds."""

    table: pa.Table  # as `Source.encode` and `Source.measure` take it
    identity: np.ndarray  # a hash of each name
    stratum: np.ndarray  # the rank of the record's rarest class, or 0
    labels: np.ndarray  # a hash of its classes, or 0


def load_refs(summary: DatasetSummary, handle: BatchHandle) -> Refs:
    table = handle.refs()
    if "name" in table.column_names:
        identity = hash_texts(table["name"])
    else:
        # By the file's rank and not its name, so that a renamed or gzipped file gives the same order.
        rows = table["row"].to_numpy() + summary.first_row[handle.index]
        identity = mix(rows, int(summary.series[handle.index]))
        names = pc.binary_join_element_wise(handle.series, pa.array(rows).cast(pa.string()), "")
        table = table.append_column("name", names.cast(pa.large_string()))
    stratum, labels = np.zeros(len(table), np.uint32), np.zeros(len(table), np.uint32)
    if "classes" in table.column_names:
        values, lengths = columns.unlist(table["classes"])
        codes = values.dictionary_encode()
        kinds = np.array([summary.found[name] for name in codes.dictionary.to_pylist()], np.int64)
        every = list(summary.classes)
        final = [every[kind] for kind in kinds]
        numbers = pa.array([summary.classes[name] for name in final], pa.int64()).take(codes.indices)
        table = table.drop_columns("classes").append_column("numbers", columns.lists(numbers, lengths))
        table = table.append_column(
            "classes", columns.lists(pa.array(final, pa.string()).take(codes.indices), lengths)
        )
        if len(values):
            ranks, starts = summary.rarity[kinds][codes.indices.to_numpy()], columns.offsets_of(lengths)[:-1]
            stratum[lengths > 0] = np.minimum.reduceat(ranks, starts[lengths > 0])
            labels[lengths > 0] = np.add.reduceat(mix(ranks), starts[lengths > 0]).astype(np.uint32) | 1
    return Refs(table, identity, stratum, labels)
