"""A dataset in a few lines."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from evenshard import storage
from evenshard.common.formatting import counted, in_bytes, some
from evenshard.format.manifest import NEAR_COPIES, REJECTS, STATISTICS, Manifest, read_manifest
from evenshard.format.record_schema import Feature, Pixels
from evenshard.pipeline.progress import in_time

_WORTH_PACKING = 50
_MOST_GUESSES = 20


def tallied(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in sorted(counts.items(), key=lambda item: -item[1]))


def guessed(guesses: Iterable[str]) -> list[str]:
    lines = sorted(guesses)
    more = [f"and {len(lines) - _MOST_GUESSES:,} more guesses"] if len(lines) > _MOST_GUESSES else []
    return lines[:_MOST_GUESSES] + more


def content(features: tuple[Feature, ...], image: Pixels | None) -> str:
    if image:
        return f"images of {counted(image.channels, 'channel')}, {image.dtype}"
    shown = [
        f"{f.name} ({f.dtype}{str(list(f.shape)).replace('None', '?') if f.shape else ''})"
        for f in features
        if not f.name.startswith("record/")
    ]
    more = f" and {len(shown) - 20:,} more" if len(shown) > 20 else ""
    return f"{counted(len(shown), 'feature')}: {', '.join(shown[:20])}{more}"


def statistics_alone(folder: str, seconds: float) -> tuple[dict[str, Any], str]:
    statistics = json.loads(storage.read(storage.join(folder, STATISTICS)))
    records = sum(split["records"] for split in statistics.values())
    return statistics, f"statistics of {counted(records, 'record')}, in {in_time(seconds)}"


def summarize(folder: str, seconds: float | None = None) -> tuple[Manifest, dict[str, Any], str]:
    manifest = read_manifest(folder)
    statistics = json.loads(storage.read(storage.join(folder, manifest.root, STATISTICS)))
    size = sum(shard.bytes for shard in manifest.shards())
    records = sum(split.records for split in manifest.splits.values())
    lines = [
        f"{folder}: {counted(records, 'record')}, {in_bytes(size)} ({size / max(manifest.input_bytes, 1):.2f}× the "
        f"input's {in_bytes(manifest.input_bytes)})" + (f", in {in_time(seconds)}" if seconds else "")
    ]
    for name, split in manifest.splits.items():
        each = in_bytes(statistics[name]["bytes"] / len(split.shards))
        unlabelled = ", unlabelled" if manifest.classes and not split.labelled else ""
        lines.append(
            f"{name}: {counted(split.records, 'record')} in {counted(len(split.shards), 'shard')} of {each}{unlabelled}"
        )
    if manifest.classes:
        lines.append(f"{counted(len(manifest.classes), 'class', 'classes')}: {some(manifest.classes, 5)}")
    line = content(manifest.features, manifest.image)
    name, first = next(iter(statistics.items()))
    if "pixels" in first:
        for key in ("mean", "std"):
            values = " ".join("none" if v is None else f"{v:.4g}" for v in first["pixels"][key][:8])
            line += f"; {name} {key} {values}"
    lines += [line, *guessed(manifest.guesses)]
    numbers = sum(
        not f.shape and f.storage != "bytes" and f.name != manifest.label for f in manifest.features
    )
    if manifest.kind == "table" and numbers >= _WORTH_PACKING:
        lines.append(
            f"{numbers:,} numeric columns would be smaller, and faster to read, as one vector: see --pack"
        )
    copies = {
        key: sum(each["duplicates"][key] for each in statistics.values())
        for key in ("records", "across_splits", "labels_disagree")
    }
    if any(copies.values()):
        lines.append(
            f"duplicates: {copies['records']:,} within a split, {copies['across_splits']:,} identical across "
            f"splits, {copies['labels_disagree']:,} whose labels disagree"
        )
    lines += [*_near_copies(statistics), *_update(manifest.update)]
    lines += [
        f"{title}: {tallied(found)}"
        for title, found in (("repaired", manifest.repairs), ("not data", manifest.skipped))
        if found
    ]
    if manifest.rejected:
        lines.append(f"rejected: {manifest.rejected:,}, listed in {REJECTS}")
    return manifest, statistics, "\n  ".join(lines)


def _near_copies(statistics: dict[str, Any]) -> Iterator[str]:
    def total(key: str) -> int:
        return sum(split.get("near_copies", {}).get(key, 0) for split in statistics.values())

    if total("records"):
        yield (
            f"near copies: {total('records'):,}, of which {total('across_splits'):,} across splits and "
            f"{total('labels_disagree'):,} whose labels disagree, listed in {NEAR_COPIES}"
        )
    if total("look_alikes"):
        yield (
            f"look-alikes: {total('look_alikes'):,} images resemble each other in long chains, as from a fixed "
            "camera, and were not kept together. If they come in scenes or videos, name those with --group-by"
        )


def _update(counts: dict[str, Any]) -> Iterator[str]:
    if not counts:
        return
    rare = {"changed": "with other content", "moved": "moved by the input's own splits"}
    more = "".join(f", {counts[key]:,} {words}" for key, words in rare.items() if counts[key])
    yield (
        "update: {added:,} added, {removed:,} removed, {relabelled:,} relabelled, {kept:,} kept".format(
            **counts
        )
        + more
    )
    if counts.get("linking"):
        yield (
            f"{counted(counts['linking'], 'new record links', 'new records link')} records of two splits, by a "
            f"group or as a copy, so those splits leak: {some(counts['linking_names'], 5)}"
        )
