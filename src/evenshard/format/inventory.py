"""inventory/: what a build knew of each record, for a later `--update`. Readers do not need it."""

import pyarrow as pa

from evenshard import storage
from evenshard.common import columns
from evenshard.errors import DataError
from evenshard.format.manifest import Manifest

FOLDER = "inventory"


def files_of(folder: str, manifest: Manifest) -> list[str]:
    """None at all if any is missing."""
    paths = [
        storage.join(folder, manifest.root, name) for name in manifest.files if name.startswith(f"{FOLDER}/")
    ]
    return paths if all(map(storage.stat, paths)) else []


def write(folder: str, number: int, table: pa.Table) -> None:
    storage.write(storage.join(folder, FOLDER, f"{number:05d}.arrow"), columns.pack(table))


def read(path: str) -> pa.Table:
    try:
        return columns.unpack(storage.read(path))
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise DataError(
            f"{path} is damaged ({error}): delete it, and the update reads the shards instead"
        ) from None
