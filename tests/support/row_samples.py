"""Runs a table or array source without Beam, and reads Examples back with protobuf."""

import dataclasses
import json
import struct
import tempfile
from pathlib import Path

import numpy as np
from support.jobs import lenient_job

import evenshard
from evenshard.common.notes import Notes, Reject
from evenshard.format.record_schema import NAME_KEY
from evenshard.steps import dataset_summary, inspection, references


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
    schema: object
    rows: list
    names: list
    refs: list
    notes: Notes
    tasks: int

    def column(self, name):
        return [row[name] for row in self.rows]

    @property
    def dtypes(self):
        return {f.name: f.dtype for f in self.schema.features if f.name != NAME_KEY}


def read(options, **build):
    """By the build's own steps, in this process."""
    with tempfile.TemporaryDirectory() as work:
        job = lenient_job(options, work, **build)
        listed, tasks, schema, handles = inspection.inspect_here(job)
        found = Read(schema, [], [], [], Notes(), len(tasks))
        for handle in [listed.handle, *handles]:
            rejects = [Reject(**json.loads(line)) for line in handle.rejects().splitlines()]
            found.notes.add(Notes(rejects, handle.tally["repairs"], handle.tally["skipped"]))
            found.notes.guesses = sorted({*found.notes.guesses, *handle.tally["guesses"]})
        if not any(handle.tally["records"] for handle in handles):
            return found
        summary = dataset_summary.summarize_input(job, listed, schema, handles)
        for handle in filter(lambda handle: handle.tally["records"], handles):
            refs = references.Refs(summary, handle).table
            payloads = job.source.encode(refs, handle.row_data(), schema).joined()
            found.rows += [values_of(payload, schema.features) for payload in payloads.to_pylist()]
            found.refs += [{"classes": [], "numbers": []} | ref for ref in refs.to_pylist()]
    found.names = [row.pop(NAME_KEY) for row in found.rows]
    return found


def read_text(text, build=None, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "t.csv")
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(evenshard.Table(path, **options), **build or {})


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
