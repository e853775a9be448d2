"""Statistics as TensorFlow Data Validation's DatasetFeatureStatisticsList: of each split, and of all."""

from typing import Any

import numpy as np

from evenshard.format import tfrecord
from evenshard.format.manifest import Manifest

FILE = "statistics.pb"
_DECILES = [str(tenth / 10) for tenth in range(1, 10)]


def files(manifest: Manifest, statistics: dict[str, Any], folder: str) -> dict[str, bytes]:
    from tensorflow_metadata.proto.v0 import statistics_pb2  # protocol buffers alone, without TensorFlow

    found = statistics_pb2.DatasetFeatureStatisticsList()
    for split, described in statistics.items():
        records, columns = described["records"], dict(described.get("columns") or {})
        if manifest.image and described.get("classes"):
            columns["image/class/text"] = _class_column(
                described["classes"], records, manifest.splits[split].labelled
            )
        dataset = found.datasets.add(name=split, num_examples=records)
        for name, column in columns.items():
            _fill(dataset.features.add(path={"step": [name]}), column, records)
    # `load_statistics` takes a TFRecord of one record, and `infer_schema` takes one split.
    splits = {f"tfdv/{each.name}.pb": _as_tfrecord(type(found)(datasets=[each])) for each in found.datasets}
    return splits | {FILE: found.SerializeToString(deterministic=True)}


def _as_tfrecord(message: Any) -> bytes:
    payload = message.SerializeToString(deterministic=True)
    data = np.frombuffer(bytearray(tfrecord.head(len(payload)) + payload + bytes(4)), np.uint8)
    tfrecord.seal(data, np.array([0, len(data)]))
    return data.tobytes()


def _class_column(classes: dict[str, int], records: int, labelled: int) -> dict[str, Any]:
    count, top = sum(classes.values()), sorted(classes.items(), key=lambda item: -item[1])[:1000]
    return {
        "dtype": "string",
        "count": count,
        "missing": records - labelled,
        "distinct": len(classes),
        "mean_bytes": sum(len(name.encode()) * n for name, n in classes.items()) / count,
        "top": [{"value": name, "count": n} for name, n in top],
    }


def _fill(feature: Any, column: dict[str, Any], records: int) -> None:
    if column["dtype"] == "string":
        feature.type, found = feature.STRING, feature.string_stats
        found.avg_length, found.unique = column["mean_bytes"] or 0, column["distinct"] or 0
        for rank, top in enumerate(column["top"]):
            found.top_values.add(value=top["value"], frequency=top["count"])
            found.rank_histogram.buckets.add(
                low_rank=rank, high_rank=rank, label=top["value"], sample_count=top["count"]
            )
    elif column["dtype"] == "bytes":
        feature.type, found = feature.BYTES, feature.bytes_stats
        found.avg_num_bytes = column["mean_bytes"] or 0
    else:
        is_float = column["dtype"].startswith(("float", "complex"))
        feature.type, found = feature.FLOAT if is_float else feature.INT, feature.num_stats
        _fill_numbers(found, column)
    common = found.common_stats
    # TFDV counts records, while the `count` of a tensor or list is of its elements.
    common.num_missing = column.get("absent", column["missing"])
    common.num_non_missing, common.tot_num_values = records - common.num_missing, column["count"]
    if common.num_non_missing:
        common.avg_num_values = column["count"] / common.num_non_missing
        common.min_num_values, common.max_num_values = column.get("lengths", (1, 1))


def _fill_numbers(found: Any, column: dict[str, Any]) -> None:
    if column["mean"] is None:
        return
    finite = column["count"] - column.get("infinite", 0)
    found.mean, found.min, found.max, found.num_zeros = (
        column[key] for key in ("mean", "min", "max", "zeros")
    )
    found.std_dev = (column["std"] or 0) * (1 - 1 / finite) ** 0.5  # TFDV's is that of the population
    if "quantiles" not in column:
        return
    found.median = column["quantiles"]["0.5"]
    equal_widths = (
        column["histogram"]["edges"],
        [n * finite / column["sample"] for n in column["histogram"]["counts"]],
    )
    deciles = [found.min, *(column["quantiles"][key] for key in _DECILES), found.max], [finite / 10] * 10
    for kind, (edges, counts) in {"STANDARD": equal_widths, "QUANTILES": deciles}.items():
        buckets = found.histograms.add(type=kind).buckets
        for low, high, count in zip(edges, edges[1:], counts, strict=False):
            buckets.add(low_value=low, high_value=high, sample_count=count)
