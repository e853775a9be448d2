"""Runs a table or array source without Beam, and reads Examples back with protobuf."""

import dataclasses
import struct
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

import evenshard
from evenshard.core.classes import number_classes
from evenshard.core.layout import NAME_KEY
from evenshard.core.model import Listing, Notes, Task
from evenshard.core.options import Build


def values_of(payload, features):
    """None for a missing value, a plain value for a scalar, and else a flat list."""
    from tensorflow.core.example import example_pb2

    stored, found = example_pb2.Example.FromString(payload).features.feature, {}
    assert set(stored) == {feature.name for feature in features}
    for feature in features:
        kind = stored[feature.name].WhichOneof("kind")
        values = list(getattr(stored[feature.name], kind).value) if kind else None
        if values and feature.storage == "raw":
            values = np.frombuffer(values[0], feature.dtype).tolist()
        elif values and feature.dtype == "string":
            values = [value.decode() for value in values]
        found[feature.name] = values[0] if values and not feature.shape else values
    return found


@dataclasses.dataclass
class Read:
    layout: object
    rows: list
    names: list
    refs: list
    notes: Notes
    tasks: int

    def column(self, name):
        return [row[name] for row in self.rows]

    @property
    def dtypes(self):
        return {f.name: f.dtype for f in self.layout.features if f.name != NAME_KEY}


def read(options, **build):
    build = Build(**build)
    with tempfile.TemporaryDirectory() as work:
        source = options.source(build, work)
        arranged = list(source.arrange([source.scan(piece, work) for piece in source.find(work)], work))
        tasks = [item for item in arranged if isinstance(item, Task)]
        batches = [source.inspect(task, None) for task in tasks]
        layout = source.agree({key: 1 for batch in batches for key in batch.votes})
        batches = [
            b if b.layout == layout else source.inspect(t, layout)
            for t, b in zip(tasks, batches, strict=True)
        ]
    found = Read(
        layout, [], [], [], next(item.notes for item in arranged if isinstance(item, Listing)), len(tasks)
    )
    classes = {name for b in batches for ref in b.refs.to_pylist() for name in ref.get("classes") or ()}
    (final, numbers), first = number_classes(classes, None, build, layout), {}
    for task, batch in zip(tasks, batches, strict=True):
        found.notes.add(batch.notes)
        refs = batch.refs.to_pylist()
        for ref in refs:
            ref.setdefault("name", f"{task.series}{first.get(task.series, 0) + ref['row']}")
            ref["classes"] = [final[name] for name in ref.get("classes") or ()]
            ref["numbers"] = [numbers[name] for name in ref["classes"]]
        first[task.series] = first.get(task.series, 0) + batch.rows
        if refs:
            kinds = {"name": pa.string(), "classes": pa.list_(pa.string()), "numbers": pa.list_(pa.int64())}
            payloads = source.encode(
                pa.Table.from_pylist(refs, pa.schema(kinds)), batch.cargo, layout
            ).joined()
            found.rows += [values_of(payload, layout.features) for payload in payloads.to_pylist()]
            found.refs += refs
    found.names = [row.pop(NAME_KEY) for row in found.rows]
    return found


def read_text(text, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "t.csv")
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(evenshard.Table(path, **options))


def stored(folder, manifest, split="train"):
    """The records of a built split, in order."""
    found = []
    for shard in manifest.splits[split].shards:
        data, at = Path(folder, shard.file).read_bytes(), 0
        while at < len(data):
            (size,) = struct.unpack_from("<Q", data, at)
            found.append(values_of(data[at + 12 : at + 12 + size], manifest.features))
            at += size + 16
    return found
