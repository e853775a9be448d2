"""Writes a table's shards directly: far cheaper than a build, and with shards of any sizes."""

import numpy as np
import pyarrow as pa
import xxhash

from evenshard import storage
from evenshard.common import columns
from evenshard.format import example, manifest, tfrecord
from evenshard.format.record_schema import NAME_KEY, Feature


def write_table(folder, counts, first=0, root=""):
    """Record `n` is named `row{n}`, and holds `n` and a `vector` of three times that."""
    shards = []
    for number, count in enumerate(counts):
        values = np.arange(count) + first + sum(counts[:number])
        names = pa.array([f"row{n}" for n in values], pa.large_string())
        vector = pa.FixedSizeListArray.from_arrays(values.repeat(3).astype(np.float32), 3)
        keyed = {"n": pa.array(values), "vector": vector, NAME_KEY: names}
        payloads = example.examples(example.feature(key, column) for key, column in keyed.items())
        data, offsets = columns.unbinary(tfrecord.framed(payloads).joined())
        data = data.copy()
        tfrecord.seal(data, offsets)
        name = manifest.shard_name("train", number, len(counts))
        shard = manifest.Shard(name, count, len(data), xxhash.xxh3_64_hexdigest(data))
        storage.write(storage.join(str(folder), root, shard.file), data)
        storage.write(storage.join(str(folder), root, shard.index), tfrecord.index_text(np.diff(offsets)))
        storage.write(storage.join(str(folder), root, shard.names), columns.pack(pa.table({"name": names})))
        shards.append(shard)
    features = (
        Feature("n", "int64", "int64"),
        Feature("vector", "float32", "float", (3,)),
        Feature(NAME_KEY, "string", "bytes"),
    )
    splits = {"train": manifest.Split(sum(counts), tuple(shards))}
    whole = manifest.Manifest(manifest.FORMAT, "table", splits, features, root=root)
    storage.write(storage.join(str(folder), manifest.MANIFEST), manifest.to_json(whole))
    return folder
