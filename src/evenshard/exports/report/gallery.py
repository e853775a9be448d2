"""Thumbnails of the first records of some shards, which are a random sample where the build shuffled."""

import base64
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import simplejpeg

from evenshard import storage
from evenshard.common.formatting import counted
from evenshard.errors import DataError
from evenshard.exports.report.markup import Html, card, joined, own, remark, tag
from evenshard.format import example_parse, index, record_scan
from evenshard.format.image_keys import CLASS_LABEL, CLASS_TEXT, MASK
from evenshard.format.lookup import RecordFinder
from evenshard.format.manifest import Manifest, Shard
from evenshard.format.record_schema import Feature, Pixels
from evenshard.imaging import preview
from evenshard.imaging.decoding import JPEG_MAGIC

MAX_RECORDS = 24
MAX_EXTRA = 8  # channels shown beside the picture
_MAX_SETS = 12
_MAX_READ = 48 << 20
_MAX_VALUES = 150_000_000  # to decode; a JPEG's count a tenth, as it is decoded small
_MAX_PAGE = 2 << 20
_NAME = Feature("image/filename", "string", "bytes")
_CLASSES = Feature("image/class/text", "string", "bytes", (None,))


def gallery(manifest: Manifest, pixels: Pixels, folder: str) -> Html:
    boxed = any(feature.name == CLASS_LABEL.name for feature in manifest.features)
    masked = MASK in manifest.features
    extras = pixels.channels - (3 if pixels.channels >= 3 else 1)
    most = MAX_RECORDS // (2 if boxed or masked or extras else 1)
    figures: list[Html] = []
    keys: dict[str, int] = {}
    values = written = 0
    for split, record in _records(manifest, folder, most):
        cost = (record["image/height"] or 0) * (record["image/width"] or 0) * pixels.channels
        cost //= 10 if (record["image/encoded"] or b"").startswith(JPEG_MAGIC) and not extras else 1
        if not cost or values + cost > _MAX_VALUES or written > _MAX_PAGE:
            continue
        values += cost
        figures.append(_figure(record, split, pixels, 400 if boxed or masked else 200))
        written += len(figures[-1])
        keys |= zip(record[CLASS_TEXT.name] or (), record[CLASS_LABEL.name] or (), strict=True)
    if masked and not boxed and not manifest.label:
        keys = {name: n for name, n in zip(manifest.classes, manifest.class_numbers, strict=True) if n}
    if not figures:
        return remark("The images are too large to show here.")
    colours = (
        tag(
            "span",
            tag("i.swatch", style="--c:rgb({},{},{})".format(*preview.class_colour(keys[name]))),
            own(name),
        )
        for name in sorted(keys)[:60]
    )
    shown = f" The first {MAX_EXTRA} of {extras:,} are shown." if extras > MAX_EXTRA else ""
    return joined(
        [
            remark(f"Each further channel is in grey, stretched from black to white.{shown}")
            if extras
            else None,
            remark('Masks are drawn in colours. Class 0 is left clear, and "ignore" is white.')
            if masked
            else None,
            tag("p.legend", colours) if keys else None,
            tag(
                f"div.gallery{'.large' * bool(boxed or masked or extras)}{'.banded' * (extras > 1)}", figures
            ),
        ]
    )


def side_by_side(manifest: Manifest, folder: str, sets: list[list[dict[str, Any]]]) -> Html | None:
    """Each set of records, by name and split, in a card of its own."""
    assert manifest.image
    finder, cards, values = RecordFinder(folder, manifest), [], 0
    for members in sets[:_MAX_SETS]:
        figures = []
        for member in members:
            if values < _MAX_VALUES and (payload := finder.find(member["split"], member["name"])) is not None:
                (record,) = example_parse.parse(payload, (*preview.FEATURES, _NAME, _CLASSES)).to_pylist()
                values += record["image/height"] * record["image/width"]
                figures.append(_figure(record, member["split"], manifest.image, 200))
        crosses = len({member["split"] for member in members}) > 1
        cards += [
            card("In different splits" if crosses else "Different labels", tag("div.gallery", figures))
        ] * bool(figures)
    return tag("div.cards.large", cards) if cards else None


def _records(manifest: Manifest, folder: str, most: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """Of each of the first splits a few, and the rest from the very first."""
    names = list(manifest.splits)[:3]
    quotas = [min(most // 6, manifest.splits[name].records) for name in names[1:]]
    left = _MAX_READ
    for name, quota in zip(names, [most - sum(quotas), *quotas], strict=True):
        shards = manifest.splits[name].shards
        shards = shards[:: -(-len(shards) // min(quota, 4))]
        for n, shard in enumerate(shards):
            offsets = _first_offsets(folder, shard, len(range(n, quota, len(shards))))
            offsets = offsets[offsets <= left]
            left -= int(offsets[-1])
            yield from zip(itertools.repeat(name), _parsed(folder, shard, offsets))


def _first_offsets(folder: str, shard: Shard, count: int) -> np.ndarray:
    with storage.reader(storage.join(folder, shard.index)) as read_at:
        lines = read_at(48 * count, 0).splitlines()[:count]
    return index.parse(b"\n".join(lines)) if lines else np.zeros(1, np.int64)


def _parsed(folder: str, shard: Shard, offsets: np.ndarray) -> list[dict[str, Any]]:
    if len(offsets) < 2:
        return []
    with storage.reader(storage.join(folder, shard.file)) as read_at:
        data = np.frombuffer(read_at(int(offsets[-1]), 0), np.uint8)
    payloads = record_scan.payloads(data, offsets, record_scan.numbered(shard.file))
    return example_parse.parse(payloads, (*preview.FEATURES, _NAME, _CLASSES)).to_pylist()


def _figure(record: dict[str, Any], split: str, pixels: Pixels, side: int) -> Html:
    try:
        main, *extras = preview.pictures(record, pixels, side)
    except DataError as error:  # --quick lets damage past the header through
        shown = [tag("p.damaged", f"Cannot be shown: {error}")]
    else:
        first = pixels.channels - len(extras) + 1
        shown = [_image(main, "the record's image")]
        shown += [_image(grey, f"channel {n}") for n, grey in enumerate(extras[:MAX_EXTRA], first)]
    classes, boxes = record[_CLASSES.name] or (), record[CLASS_LABEL.name]
    title = own(", ".join(classes), 60) if classes else None
    facts = [split[:40], f"{record['image/width']}×{record['image/height']}"]
    if boxes is not None:
        facts.append(counted(len(boxes), "box", "boxes"))
    caption = tag("figcaption", tag("b", title), own(record[_NAME.name], 60), tag("span", " · ".join(facts)))
    return tag("figure", tag("div", shown), caption)


def _image(picture: np.ndarray, label: str) -> Html:
    space = "RGB" if picture.shape[2] == 3 else "GRAY"
    data = simplejpeg.encode_jpeg(
        np.ascontiguousarray(picture), 80, space, "444" if space == "RGB" else "Gray"
    )
    return tag("img", src=f"data:image/jpeg;base64,{base64.b64encode(data).decode()}", alt=label, title=label)
