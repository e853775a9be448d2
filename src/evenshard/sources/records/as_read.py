"""Makes records of a batch that a source has read."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.common.hashing import content_hash
from evenshard.format.image_keys import CORNERS, MASK
from evenshard.format.record_schema import LABEL_KEY, NAME_KEY, Pixels, RecordSchema
from evenshard.sources.annotations import mask_records
from evenshard.sources.images.convert import nodata_of_files
from evenshard.sources.images.parts import part_bytes
from evenshard.sources.images.samples import COLUMN
from evenshard.sources.records import masks
from evenshard.sources.records.image_handle import ImageHandle, Place
from evenshard.sources.records.images import joint_hash, nodata_of_parts
from evenshard.sources.records.keys import BOX_VALUES, RESERVED
from evenshard.sources.records.values import python_values

Columns = dict[str, list[Any]]
ENCODED, ADDITIONAL = "image/encoded", "image/additional_channels/encoded"
_FETCHED_TOGETHER = 8 << 20
_OF_BOXES = {key: f"image/object/{key.removeprefix('box_')}" for key in BOX_VALUES}


def labels_of(classes: columns.Column, several: bool) -> list[Any]:
    """Among several labels, an empty list is a label: that of a record with no class."""
    lists = classes.to_pylist()
    return lists if several else [names[0] if names else None for names in lists]


def value_columns(stored: Mapping[str, pa.Array], schema: RecordSchema) -> Columns:
    """All but what a record has under keys of its own. The mask is among them."""
    imaged = ENCODED in stored or schema.image is not None
    result = {
        feature.name: python_values(stored[feature.name], feature)
        for feature in schema.features
        if feature.name in stored
        and feature.name not in (NAME_KEY, LABEL_KEY)
        and not (imaged and feature.name.startswith("image/"))
    }
    if imaged and MASK.name in stored:
        handles = [masks.MaskHandle(data) if data else None for data in stored[MASK.name].to_pylist()]
        result[masks.STAGED if masks.KEY in result else masks.KEY] = handles
    return result


def joined(reserved: Columns, others: Columns, count: int) -> Iterator[dict[str, Any]]:
    """Where a column has the name of a reserved key, that is spelled out."""
    clashes = [key for key in RESERVED if key in others]
    table = {key: own for key, own in reserved.items() if key not in clashes} | others
    table |= {f"record/{key}": reserved.get(key, [None] * count) for key in clashes}
    return (dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True))


def further_columns(refs: pa.Table) -> dict[str, pa.Array]:
    """By the names of their features."""
    mask = {MASK.name: columns.whole(refs[mask_records.PNG])} if mask_records.PNG in refs.column_names else {}
    return mask | {
        key.removeprefix(COLUMN): columns.whole(refs[key])
        for key in refs.column_names
        if key.startswith(COLUMN)
    }


def boxes_of(lists: Mapping[str, columns.Column], labels: list[list[str] | None]) -> Columns:
    """`lists` has the columns `box_xmin` and so on."""
    corners = np.stack([columns.unlist(lists[f"box_{corner}"])[0].to_numpy() for corner in CORNERS], axis=1)
    ends = np.cumsum(columns.unlist(lists["box_xmin"])[1])[:-1]
    result: Columns = {"boxes": np.split(corners, ends), "box_labels": [own or [] for own in labels]}
    for key in BOX_VALUES:
        if key in lists:
            result[key] = np.split(columns.unlist(lists[key])[0].to_numpy(False, writable=True), ends)
    return result


def stored_boxes(stored: Mapping[str, pa.Array]) -> Columns:
    """Of parsed Examples."""
    keys = {f"box_{corner}": f"image/object/bbox/{corner}" for corner in CORNERS} | _OF_BOXES
    lists = {key: as_lists(stored[name]) for key, name in keys.items() if name in stored}
    labels = next(
        (stored[key] for key in ("image/object/class/text", "image/object/class/label") if key in stored),
        None,
    )
    if "box_xmin" not in lists or labels is None:
        return {}
    return boxes_of(lists, as_lists(labels).cast(pa.list_(pa.string())).to_pylist())


def as_lists(column: pa.Array) -> pa.Array:
    """Another tool's records may hold one box each, and so seem to hold no lists."""
    if pa.types.is_nested(column.type):
        return column
    return columns.lists(column.drop_null(), column.is_valid().to_numpy(zero_copy_only=False))


def stored_images(stored: Mapping[str, pa.Array], pixels: Pixels | None, nodata: float | None) -> list[Any]:
    """Of parsed Examples: handles where the manifest describes them, and else their bytes."""
    mains = stored[ENCODED].to_pylist()
    more = as_lists(stored[ADDITIONAL]).to_pylist() if ADDITIONAL in stored else [None] * len(mains)
    datas = [main and (main, *(rest or ())) for main, rest in zip(mains, more, strict=True)]
    if pixels is None:
        return datas
    sizes = zip(
        *(stored[f"image/{key}"].to_pylist() for key in ("height", "width", "channels", "format")),
        strict=True,
    )
    blank = nodata_of_parts(pixels, nodata_of_files(pixels, nodata))
    return [
        ImageHandle(
            height, width, channels, kind, parts, pixels, joint_hash(list(map(content_hash, parts))), blank
        )
        for (height, width, channels, kind), parts in zip(sizes, datas, strict=True)
    ]


def image_handles(
    refs: pa.Table, row_data: pa.Table | None, pixels: Pixels, fetch: bool
) -> Iterator[ImageHandle]:
    """Of a batch of the images' source. With `fetch`, their bytes are read ahead, many at a time."""
    for start, stop in columns.batches(refs["bytes"].to_numpy(), _FETCHED_TOGETHER, len(refs)):
        some, carried = refs.slice(start, stop - start), row_data and row_data.slice(start, stop - start)
        numbers = range(len(pixels.parts))
        parts = list(zip(*(_parts(some, carried, number) for number in numbers), strict=True))
        datas: Any = [None] * len(some)
        if fetch:
            datas = zip(*(part_bytes(some, carried, n).joined().to_pylist() for n in numbers), strict=True)
        sizes = zip(
            *(some[key].to_pylist() for key in ("height", "width", "channels", "format")), strict=True
        )
        blank = [None] * len(pixels.parts)
        nodata = some["nodata"].to_pylist() if "nodata" in some.column_names else [None] * len(some)
        for (height, width, channels, kind), own, hashed, of_files, data in zip(
            sizes, parts, some["hash"].to_pylist(), nodata, datas, strict=True
        ):
            yield ImageHandle(
                height,
                width,
                channels,
                kind,
                own,
                pixels,
                hashed,
                nodata_of_parts(pixels, of_files) if of_files else tuple(blank),
                data,
            )


def _parts(refs: pa.Table, row_data: pa.Table | None, number: int) -> list[Place | bytes]:
    key = f"part{number}"
    places = zip(*(refs[f"{key}/{field}"].to_pylist() for field in Place._fields), strict=True)
    carried = row_data[key].to_pylist() if row_data and key in row_data.column_names else [b""] * len(refs)
    return [
        data or Place(os.fsdecode(path), *rest) for (path, *rest), data in zip(places, carried, strict=True)
    ]
