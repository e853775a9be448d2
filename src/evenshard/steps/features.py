"""Any source's records as columns."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from evenshard.common import columns
from evenshard.format import example_parse
from evenshard.format.record_schema import Feature
from evenshard.sources.tables import row_source
from evenshard.sources.tables.encoding import as_stored
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.inspection import BatchHandle
from evenshard.steps.job import Job
from evenshard.steps.references import Refs


def load_features(
    job: Job, summary: DatasetSummary, handle: BatchHandle, names: Collection[str]
) -> dict[str, pa.Array]:
    """These features of a batch, as its records would hold them."""
    refs, row_data = Refs(summary, handle).table, handle.row_data()
    features = [feature for feature in summary.schema.features if feature.name in names]
    if job.source.kind != "records" and not summary.schema.image:
        table = row_source.completed(refs, row_data, summary.schema)
        return {f.name: columns.whole(as_stored(row_source.at_hand(table[f.name]), f)) for f in features}
    return parsed(job.source.encode(refs, row_data, summary.schema).joined(), features, refs["name"])


def parsed(payloads: pa.Array, features: Sequence[Feature], names: columns.Column) -> dict[str, pa.Array]:
    """A raw tensor stays its bytes."""
    features = [Feature(f.name, "bytes", "bytes") if f.storage == "raw" else f for f in features]
    table = example_parse.parse(payloads, features, lambda row: names[row].as_py())
    return {name: columns.whole(table[name]) for name in table.column_names}
