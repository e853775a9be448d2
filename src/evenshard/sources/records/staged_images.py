"""The images of a staged batch. Their new bytes go to one file, so that every image is then a reference."""

import os
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard import storage
from evenshard.common import columns
from evenshard.common.hashing import content_hash
from evenshard.common.notes import Notes, Reject
from evenshard.errors import BadRecord
from evenshard.format.record_schema import Pixels
from evenshard.sources.images.options import Images
from evenshard.sources.records.image_handle import ImageHandle, Place
from evenshard.sources.records.images import ImageMaker, conformed
from evenshard.sources.records.origin import Provenance
from evenshard.stats import image_stats

_PLACE = pa.struct({"path": pa.binary(), "offset": pa.int64(), "size": pa.int64(), "hash": pa.uint64()})
_TYPES = {
    "kind": pa.int32(),
    "height": pa.int64(),
    "width": pa.int64(),
    "channels": pa.int64(),
    "format": pa.string(),
    "hash": pa.uint64(),
    "bytes": pa.int64(),
    "places": pa.list_(_PLACE),
    "nodata": pa.list_(pa.float64()),
    "moments": pa.list_(pa.float64()),
    "sample": pa.large_binary(),
}


class StagedImage(NamedTuple):
    kind: int  # which of the batch's kinds of Pixels it is
    height: int
    width: int
    channels: int
    format: str
    hash: int
    bytes: int
    places: list[tuple[Any, ...]]
    nodata: tuple[float | None, ...]
    moments: list[float] | None
    sample: Any
    thumbnail: Any


class StagedImages:
    def __init__(self, options: Images, path: str) -> None:
        self._options, self._path, self._maker = options, path, ImageMaker(options)
        self._new: list[bytes] = []
        self._kinds = Counter[Pixels]()
        self.bytes = 0

    def add(self, value: Any, name: str, source: Provenance | None, seen: int, notes: Notes) -> StagedImage:
        """`seen` is how many images there are at least."""
        image, repairs = self._maker.make(value)
        share = min(image_stats.sample_share(seen), source.sample_share if source else 1)
        # An image that came back unchanged has been given its thumbnail already.
        staged = self.of(image, image_stats.is_sampled(name, share), thumbnail=source is None)
        notes.add(Notes(repairs=Counter(repairs)))
        return staged

    def of(self, image: ImageHandle, sampled: bool, thumbnail: bool = False) -> StagedImage:
        measure: Any = (None, None, None)
        if not self._options.quick:
            measure = image_stats.measure_pixels(image.images(), list(image.nodata), sampled, thumbnail)
        places = [part if isinstance(part, Place) else self._kept(part) for part in image.parts]
        self._kinds[image.pixels] += 1
        return StagedImage(
            list(self._kinds).index(image.pixels),
            *(image.height, image.width, image.channels, image.format, image.hash),
            sum(place.size for place in places),
            [(os.fsencode(place.path), *place[1:]) for place in places],
            image.nodata,
            *measure,
        )

    def _kept(self, data: bytes) -> Place:
        place = Place(self._path, self.bytes, len(data), content_hash(data))
        self._new.append(data)
        self.bytes += len(data)
        return place

    def kinds(self) -> tuple[tuple[Pixels, int], ...]:
        return tuple(self._kinds.items())

    def columns(self, images: list[StagedImage | None]) -> dict[str, pa.Array]:
        """Also saves the new bytes."""
        if self._new:
            storage.write(self._path, *self._new)
        if not any(images):
            return {}
        return {
            f"image/{field}": pa.array([image and getattr(image, field) for image in images], kind)
            for field, kind in _TYPES.items()
        }


def image_refs(
    staged: pa.Table,
    kinds: list[Pixels],
    pixels: Pixels,
    options: Images,
    share: float,
    path: str,
    notes: Notes,
) -> tuple[dict[str, Any], np.ndarray]:
    """The columns that the images' source needs, and which rows they are of.

    Only those are decoded that differ from the whole set, or lack their sample. Their new bytes go to `path`.
    """
    table = pa.table({field: staged[f"image/{field}"] for field in _TYPES})
    names = staged["name"].to_pylist()
    sampled = image_stats.are_sampled(staged["name"], share) & (not options.quick)
    stray = np.array([kind.parts != pixels.parts for kind in kinds])[table["kind"].to_numpy()]
    again = np.flatnonzero(stray | (sampled & table["sample"].is_null().to_numpy()))
    source, redone, store = np.arange(len(table)), list[StagedImage | None](), StagedImages(options, path)
    for row, own in zip(again.tolist(), table.take(again).to_pylist(), strict=True):
        places = tuple(
            Place(os.fsdecode(p["path"]), p["offset"], p["size"], p["hash"]) for p in own["places"]
        )
        shape = own["height"], own["width"], own["channels"], own["format"]
        image = ImageHandle(*shape, places, kinds[own["kind"]], own["hash"], tuple(own["nodata"]))
        try:
            image, repairs = conformed(image, pixels, options) if stray[row] else (image, [])
            redone.append(store.of(image, bool(sampled[row])))
        except BadRecord as error:
            notes.rejects.append(Reject(names[row], str(error), staged["split"][row].as_py()))
            source[row] = -1
        else:
            notes.add(Notes(repairs=Counter(repairs)))
            source[row] = len(table) + len(redone) - 1
    if redone:
        table = pa.concat_tables([table, pa.table(list(store.columns(redone).values()), list(_TYPES))])
    rows = np.flatnonzero(source >= 0)
    return _as_refs(table.take(source[rows]).combine_chunks(), pixels, sampled[rows], options.quick), rows


def _as_refs(table: pa.Table, pixels: Pixels, sampled: np.ndarray, quick: bool) -> dict[str, Any]:
    refs = {key: table[key] for key in ("height", "width", "channels", "format", "hash", "bytes")}
    places, parts = columns.unlist(table["places"])[0], len(pixels.parts)
    for number in range(parts):
        path, offset, size, hashes = places.take(np.arange(number, len(places), parts)).flatten()
        own = {"path": path.cast(pa.large_binary()), "offset": offset, "size": size, "hash": hashes}
        refs |= {f"part{number}/{field}": column for field, column in own.items()}
    if pc.count(pc.list_flatten(table["nodata"])).as_py():
        refs["nodata"] = table["nodata"]
    if not quick:
        refs["moments"] = pa.FixedSizeListArray.from_arrays(
            columns.unlist(table["moments"])[0], 3 * pixels.channels
        )
        refs["sample"] = table["sample"].take(pa.array(np.arange(len(table)), mask=~sampled))
    return refs
