"""A saved batch's references, completed by what is known of the whole input."""

import dataclasses
import functools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.hashing import content_hash, hash_texts, mix
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.inspection import BatchHandle

_ENDING = re.compile(r"(?i)\.(csv|tsv|tab|txt|dat|data|parquet|pq|arrow|feather|np[yz])(?=[:/])")


@dataclasses.dataclass(frozen=True)
class Assigned:
    """A batch whose records have their splits."""

    handle: BatchHandle
    splits: np.ndarray  # for each record, a position in DatasetSummary.splits


class Refs:
    """A saved batch's references, with what the summary adds. Each part is worked out when it is asked for."""

    def __init__(
        self,
        summary: DatasetSummary,
        handle: BatchHandle,
        rows: np.ndarray | None = None,
        only: tuple[str, ...] = (),
    ) -> None:
        """Of all rows and columns, unless some are named."""
        saved = handle.refs()
        saved = saved.select([key for key in only if key in saved.column_names]) if only else saved
        self._summary, self._handle, self.saved = summary, handle, saved if rows is None else saved.take(rows)

    def __len__(self) -> int:
        return len(self.saved)

    def get(self, column: str) -> columns.Column | None:
        return self.saved[column] if column in self.saved.column_names else None

    @functools.cached_property
    def _rows(self) -> np.ndarray:
        return self.saved["row"].to_numpy() + self._summary.first_row[self._handle.index]

    @functools.cached_property
    def identity(self) -> np.ndarray:
        """A hash of each name."""
        if (given := self.get("identity")) is not None:
            return given.to_numpy()
        if (names := self.get("name")) is not None:
            return hash_texts(names)
        return row_identity(self._handle.series or "", self._rows)

    @functools.cached_property
    def _classes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The batch's distinct classes, as positions in the summary; which of them each label is; how many
        labels each record has."""
        classes = self.get("classes")
        if classes is None:
            return np.empty(0, np.int64), np.empty(0, np.int64), np.zeros(len(self), np.int64)
        values, lengths = columns.unlist(classes)
        if self._summary.unlabelled and (split := self.get("split")) is not None:
            kept = ~pc.is_in(split, pa.array(self._summary.unlabelled)).to_numpy()
            values, lengths = values.filter(np.repeat(kept, lengths)), lengths * kept
        codes = values.dictionary_encode()
        return self._summary.classes.positions(codes.dictionary), codes.indices.to_numpy(), lengths

    def _per_record(self, reduce: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Of a value for each distinct class. 0 for a record with none."""
        _, which, lengths = self._classes
        if len(which) == len(lengths) and lengths.all():
            return values[which]
        result, labelled = np.zeros(len(lengths), values.dtype), lengths > 0
        if len(which):
            result[labelled] = reduce.reduceat(values[which], columns.offsets_of(lengths)[:-1][labelled])
        return result

    @functools.cached_property
    def stratum(self) -> np.ndarray:
        """The rank of each record's rarest class, or 0."""
        return self._per_record(np.minimum, self._summary.classes.rarity[self._classes[0]].astype(np.uint32))

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """A hash of each record's classes, or 0."""
        hashes = hash_texts(self._summary.classes.names.take(self._classes[0])).astype(np.uint32)
        return self._per_record(np.add, hashes) | (self._classes[2] > 0)

    @functools.cached_property
    def table(self) -> pa.Table:
        """As `Source.encode` and `Source.measure` take it."""
        table = self.saved
        if "name" not in table.column_names:
            numbers = pa.array(self._rows).cast(pa.large_string())
            series, nothing = (pa.scalar(text, pa.large_string()) for text in (self._handle.series, ""))
            table = table.append_column("name", pc.binary_join_element_wise(series, numbers, nothing))
        if "classes" in table.column_names:
            (distinct, which, lengths), classes = self._classes, self._summary.classes
            table = table.drop_columns("classes")
            table = table.append_column("numbers", columns.lists(classes.numbers[distinct][which], lengths))
            table = table.append_column(
                "classes", columns.lists(classes.names.take(distinct).take(which), lengths)
            )
        return table


def row_identity(series: str, rows: np.ndarray) -> np.ndarray:
    """By the file's name, so that other files change nothing; less its ending, so that neither does its format."""
    return mix(rows, content_hash(_ENDING.sub("", series).encode()))
