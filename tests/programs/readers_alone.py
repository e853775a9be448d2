"""Reads datasets and TFRecords with no package but those named, as on a training machine."""

import sys
from importlib import metadata

packages, datasets, tfrecords = sys.argv[1].split(), sys.argv[2:-1], sys.argv[-1]
absent = {
    module
    for module, owners in metadata.packages_distributions().items()
    if not {owner.lower().replace("_", "-") for owner in owners} & {*packages, "evenshard"}
}


class Absent:
    def find_spec(self, name, *_):
        if name in absent:
            raise ModuleNotFoundError(name)


sys.meta_path.insert(0, Absent())

import evenshard  # noqa: E402

for data in [*map(evenshard.open, datasets), evenshard.open_tfrecords(tfrecords)]:
    print(sum(len(batch["name"]) for batch in data.batches(64)) == len(data) == len(data.names()))
    print(data[data.names()[0]]["name"] == data[0]["name"])
