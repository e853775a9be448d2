"""With --update: the images that the earlier build checked, which need not be decoded again."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.common.hashing import digest
from evenshard.format import example_parse, inventory
from evenshard.format.lookup import RecordFinder
from evenshard.format.manifest import Manifest, read_manifest
from evenshard.format.record_schema import Feature, Pixels
from evenshard.sources.images.convert import Converted
from evenshard.stats.image_stats import PixelMeasure

# The columns of the refs that the inventory keeps for this.
COLUMNS = ("height", "width", "channels", "format", "through", "repairs", "moments", "sample", "thumbnail")
# The options that decide how a file is stored and measured.
_DECIDING = ("encoding", "resize", "dtype", "nodata", "max_pixels", "channels", "pages", "bit_depth")
_PARTS = (
    Feature("image/encoded", "bytes", "bytes"),
    Feature("image/additional_channels/encoded", "bytes", "bytes", (None,)),
)


@dataclasses.dataclass(frozen=True)
class KnownImages:
    folder: str
    pixels: Pixels
    version: str  # differs for another dataset in that folder

    @staticmethod
    def of(folder: str, old: Manifest, options: dict[str, Any]) -> "KnownImages | None":
        """None where the earlier build stored or changed its images otherwise, or checked them less."""
        alike = all(old.options.get(key) == options.get(key) for key in _DECIDING)
        altered = any(old.options.get(key) for key in ("map", "preprocess"))
        if not (old.image and alike) or altered or (old.options.get("quick") and not options["quick"]):
            return None
        return KnownImages(folder, old.image, digest(msgspec.json.encode(old)))

    def recall(
        self, hashes: np.ndarray, sampled: Sequence[bool], quick: bool
    ) -> dict[int, tuple[Converted, PixelMeasure | None]]:
        """By row, for those of these files that are known well enough."""
        table, ordered, order, finder = _opened(self)
        if table is None:
            return {}
        at = np.minimum(np.searchsorted(ordered, hashes), len(ordered) - 1)
        rows, recalled = np.flatnonzero(ordered[at] == hashes), {}
        for row, old in zip(rows.tolist(), table.take(order[at[rows]]).to_pylist(), strict=True):
            if not quick and sampled[row] and old["sample"] is None:
                continue
            if parts := _parts(old, finder):
                record = Converted(
                    old["height"], old["width"], old["channels"], old["format"], parts, [], old["repairs"]
                )
                sample = old["sample"] if not quick and sampled[row] else None
                recalled[row] = (
                    record,
                    None if quick else PixelMeasure(old["moments"], sample, old["thumbnail"]),
                )
        return recalled


@functools.lru_cache(1)
def _opened(known: KnownImages) -> tuple[pa.Table | None, np.ndarray, np.ndarray, RecordFinder]:
    """The inventory, its hashes in order, and the row of each."""
    manifest = read_manifest(known.folder)
    tables = [inventory.read(path) for path in inventory.files_of(known.folder, manifest)]
    finder = RecordFinder(known.folder, manifest)
    if not tables or "through" not in tables[0].column_names:
        return None, np.empty(0), np.empty(0), finder
    table = pa.concat_tables(tables).combine_chunks()
    hashes = table["content"].to_numpy()
    # Of copies, one that has a sample of its pixels comes first.
    bare = table["sample"].is_null().to_numpy() if "sample" in table.column_names else np.zeros(len(table))
    order = np.lexsort((bare, hashes))
    return table, hashes[order], order, finder


def _parts(old: dict[str, Any], finder: RecordFinder) -> list[bytes | int] | None:
    """What was encoded anew is taken from the earlier record."""
    if min(old["through"]) >= 0:
        return old["through"]
    payload = finder.find(old["split"], old["name"])
    if payload is None:
        return None
    main, more = example_parse.parse(payload, _PARTS).to_pylist()[0].values()
    return [
        data if file < 0 else file for file, data in zip(old["through"], [main, *(more or ())], strict=True)
    ]


def kept_for_updates(records: Sequence[Converted]) -> dict[str, pa.Array]:
    """The columns of the refs that serve only this: which file each part is, or -1; and the repairs."""
    through = np.array(
        [part if type(part) is int else -1 for record in records for part in record.parts], np.int16
    )
    return {
        "through": columns.lists(through, np.full(len(records), len(records[0].parts))),
        "repairs": pa.array([record.repairs for record in records], pa.list_(pa.string())),
    }
