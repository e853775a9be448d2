"""tf.train.Example through protobuf, a record at a time: for what is rare, or is done to a sample."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from evenshard.errors import DataError
from evenshard.format.record_scan import Place
from evenshard.format.record_schema import Feature

# TensorFlow's Example and SequenceExample agree in field 1, so one message reads both and tells them apart.
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Integers" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type { name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes" number: 1 type_name: "Bytes" oneof_index: 0 }
  field { name: "float" number: 2 type_name: "Floats" oneof_index: 0 }
  field { name: "int64" number: 3 type_name: "Integers" oneof_index: 0 } }
message_type { name: "Features"
  nested_type { name: "FeatureEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: "Feature" } }
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: "FeatureEntry" } }
message_type { name: "Example"
  field { name: "features" number: 1 type_name: "Features" }
  field { name: "feature_lists" number: 2 type: TYPE_BYTES } }
"""
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f]")


class NotExamples(DataError):
    """The payloads are something other than tf.train.Example."""


@functools.cache
def example_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def features_of(payload: bytes, place: str) -> Any:
    """The Example's map from key to feature."""
    from google.protobuf.message import DecodeError

    try:
        message = example_class().FromString(payload)
    except DecodeError:
        message = None
    if message is not None and message.feature_lists:
        raise NotExamples(f"{place} is not a tf.train.Example: it looks like a SequenceExample")
    # Protobuf takes any other message for an Example with nothing but unknown fields.
    if message is None or (not message.features.feature and payload not in (b"", b"\x0a\x00")):
        raise NotExamples(f"{place} is not a tf.train.Example: it starts with {payload[:16]!r}")
    return message.features.feature


def infer_features(
    payloads: Iterable[bytes] | pa.Array | pa.ChunkedArray, place: Place = "record {}".format
) -> tuple[Feature, ...]:
    """The features of a sample of records, sorted by key. Raises NotExamples.

    A key has a fixed shape where all records that have it agree on its length. Bytes that are all text
    are "string".
    """
    kinds: dict[str, str] = {}
    lengths: dict[str, set[int]] = defaultdict(set)
    binary = set()
    for row, payload in enumerate(payloads):
        payload = payload.as_py() if isinstance(payload, pa.Scalar) else payload
        for key, feature in features_of(payload, place(row)).items():
            kind = feature.WhichOneof("kind")
            if kind is None:
                continue
            values = getattr(feature, kind).value
            if values and any(lengths[key]) and kinds[key] != kind:
                raise DataError(
                    f'{place(row)}: "{key}" has {kind} values, and {kinds[key]} in an earlier record'
                )
            if values or key not in kinds:
                kinds[key] = kind
            lengths[key].add(len(values))
            if kind == "bytes" and key not in binary and not all(map(_is_text, values)):
                binary.add(key)
    return tuple(_feature(key, kinds[key], lengths[key], key in binary) for key in sorted(kinds))


def _is_text(value: bytes) -> bool:
    try:
        return not _CONTROL.search(value.decode())
    except UnicodeDecodeError:
        return False


def _feature(key: str, kind: Any, lengths: set[int], binary: bool) -> Feature:
    dtype = {"int64": "int64", "float": "float32", "bytes": "bytes" if binary else "string"}[kind]
    # A sample in which every image has one object says nothing about the next image.
    if len(lengths) > 1 or lengths == {0} or key.startswith(("image/object/", "objects/")):
        return Feature(key, dtype, kind, (None,))
    return Feature(key, dtype, kind, () if lengths == {1} else tuple(lengths))
