"""The steps of --update: each record of the earlier dataset that is still there is pinned to its split."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.formatting import some
from evenshard.common.hashing import hash_texts, hash_values, mix
from evenshard.errors import DataError, UsageError
from evenshard.format import inventory
from evenshard.format.lookup import RecordFinder
from evenshard.format.manifest import Manifest, read_manifest
from evenshard.format.record_schema import Feature, RecordSchema
from evenshard.plan import matching, partitions, splitting
from evenshard.steps import features, recognition
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.inspection import BatchHandle
from evenshard.steps.job import Job, ShuffleBlock, receive_rows
from evenshard.steps.references import Assigned, Refs
from evenshard.steps.splitting import group_hashes, ready_splits

_READ_AT_ONCE = 32 << 20
_NONE = 255  # in `split`: the new record has no ready-made one
_IMAGE = (
    Feature("image/encoded", "bytes", "bytes"),
    Feature("image/additional_channels/encoded", "bytes", "bytes", (None,)),
    Feature("image/class/text", "string", "bytes", (None,)),
    Feature("image/object/class/text", "string", "bytes", (None,)),
)


@dataclasses.dataclass(frozen=True)
class Earlier:
    """The dataset that is being updated."""

    manifest: Manifest
    inventory: list[str]  # where there is none, its shards are read
    schema: RecordSchema  # of what the hashes are of: with an inventory, the rows before any transform
    by_group: bool  # a row's group is not among its features, and counts as part of its content


def open_earlier(job: Job, summary: DatasetSummary) -> Earlier:
    old = read_manifest(job.output)
    if (old.image is None) != (summary.schema.image is None):
        raise UsageError(
            f"--update: {job.output} holds {old.kind}, and this input does not: pass --overwrite"
        )
    files, by_group = inventory.files_of(job.output, old), False
    schema = RecordSchema(old.features, old.label, old.label_column, image=old.image)
    if files and not old.image:
        first = inventory.read(files[0])
        schema = msgspec.json.decode(first.schema.metadata[b"schema"], type=RecordSchema)
        same_groups = _hides_groups(job, summary) and old.options.get("group_by") == job.options["group_by"]
        by_group = same_groups and "group" in first.column_names
    elif not old.image and _is_transformed(old.options) and not old.options.get("name_column"):
        raise DataError(
            f"--update: {job.output} holds transformed rows and lacks its {inventory.FOLDER}/, so nothing tells "
            "which rows they were: pass --overwrite, which draws the splits anew"
        )
    return Earlier(dataclasses.replace(old, classes=(), class_numbers=()), files, schema, by_group)


def _is_transformed(options: dict[str, Any]) -> bool:
    return bool(options.get("normalize") or options.get("preprocess"))


def _hides_groups(job: Job, summary: DatasetSummary) -> bool:
    stored = any(feature.name == job.build.group_by for feature in summary.schema.features)
    return bool(summary.totals.get("grouped")) and not stored


def earlier_files(job: Job, earlier: Earlier) -> list[tuple[int, int]]:
    return [(number, number) for number in range(len(earlier.inventory or earlier.manifest.shards()))]


def earlier_records(
    job: Job, item: tuple[int, int], summary: DatasetSummary, earlier: Earlier
) -> ShuffleBlock:
    """KNOWN, of one file."""
    number, splits = item[0], list(earlier.manifest.splits)
    if earlier.inventory:
        table = inventory.read(earlier.inventory[number])
        split = pc.index_in(table["split"], pa.array(splits)).to_numpy()
        content, name, labels = (table[key].to_numpy() for key in ("content", "name", "labels"))
        named = table["named"].to_numpy()
        content = mix(content + table["group"].to_numpy()) if earlier.by_group else content
    else:
        finder, shard = RecordFinder(job.output, earlier.manifest), earlier.manifest.shards()[number]
        split = splits.index(shard.file.partition("-")[0])
        names = finder.names(shard)
        ranges = columns.batches(finder.sizes(shard), _READ_AT_ONCE, shard.records)
        hashes = [_of_payloads(finder.payloads(shard, a, b), names[a:b], earlier, summary) for a, b in ranges]
        content, labels = map(np.concatenate, zip(*hashes, strict=True))
        name, named = hash_texts(names), recognition.are_named(names, earlier.manifest.options)
    rows = partitions.made(
        matching.KNOWN,
        batch=number,
        row=np.arange(len(name)),
        content=content,
        name=name,
        named=named,
        labels=labels,
        split=split,
    )
    return job.send([[rows.view(np.uint8)]])[0]


def _of_payloads(
    payloads: pa.Array, names: pa.Array, earlier: Earlier, summary: DatasetSummary
) -> tuple[np.ndarray, np.ndarray]:
    """Hashes of their content and labels."""
    if earlier.manifest.image:
        main, more, *classes = features.parsed(payloads, _IMAGE, names).values()
        further = hash_values(more.flatten()).reshape(len(main), -1)
        labels = sum(map(recognition.class_hashes, classes), np.zeros(len(main), np.uint64))
        return recognition.joint_hashes([hash_values(main), *further.T]), labels
    if not (earlier.manifest.features and summary.schema.features):
        return hash_values(payloads), np.zeros(len(payloads), np.uint64)
    pairs = recognition.compared(earlier.schema, summary.schema)
    stored = features.parsed(payloads, [pair.old for pair in pairs], names)
    return recognition.row_hashes(stored, pairs, summary.schema, len(payloads), is_old=True)


def _of_batch(
    job: Job, handle: BatchHandle, refs: Refs, summary: DatasetSummary, earlier: Earlier | None
) -> tuple[np.ndarray, np.ndarray]:
    """Hashes of its content and labels: as an `earlier` dataset would have them, or as an inventory does."""
    table, schema, none = refs.table, summary.schema, np.zeros(len(refs), np.uint64)
    old, in_shards = (earlier.schema, not earlier.inventory) if earlier else (schema, False)
    if schema.image:
        labels = recognition.class_hashes(table["classes"]) if "classes" in table.column_names else none
        if in_shards:  # which do not name the classes in a mask
            from evenshard.sources.annotations.masks import give_the_classes

            content = _stored_hashes(table, handle, len(schema.image.parts))
            return content, none if give_the_classes(schema) else labels
        return table["hash"].to_numpy(), labels
    if not (schema.features and old.features):
        return hash_values(job.source.encode(table, handle.row_data(), schema).joined()), none
    pairs = (recognition.compared if in_shards else recognition.as_hashed)(old, schema)
    stored = features.load_features(job, summary, handle, {pair.new.name for pair in pairs})
    return recognition.row_hashes(stored, pairs, schema, len(refs), is_old=False)


def _stored_hashes(refs: pa.Table, handle: BatchHandle, parts: int) -> np.ndarray:
    row_data, hashes = handle.row_data(), []
    for key in (f"part{number}" for number in range(parts)):
        carried = hash_values(row_data[key]) if row_data and key in row_data.column_names else 0
        hashes.append(np.where(refs[f"{key}/size"].to_numpy() > 0, refs[f"{key}/hash"].to_numpy(), carried))
    return recognition.joint_hashes(hashes)


def new_records(job: Job, handle: BatchHandle, summary: DatasetSummary, earlier: Earlier) -> ShuffleBlock:
    """KNOWN, of one batch."""
    refs = Refs(summary, handle)
    content, labels = _of_batch(job, handle, refs, summary, earlier)
    rows = partitions.made(
        matching.KNOWN,
        batch=handle.index,
        row=np.arange(len(refs)),
        content=mix(content + _groups(refs)) if earlier.by_group else content,
        name=hash_texts(refs.table["name"]),
        named=recognition.are_named(refs.table["name"], job.options),
        labels=labels,
        split=ready_splits(summary, refs.saved) % (_NONE + 1),
    )
    return job.send([[rows.view(np.uint8)]])[0]


def _groups(refs: Refs) -> np.ndarray:
    return np.zeros(len(refs), np.uint64) if (own := refs.get("group")) is None else group_hashes(own)


def pin(
    job: Job,
    olds: Iterable[ShuffleBlock],
    news: Iterable[ShuffleBlock],
    summary: DatasetSummary,
    earlier: Earlier,
) -> Iterator[tuple[int, ShuffleBlock] | dict[str, int]]:
    """Counts of what changed; and by batch, the CHOICE that stands for each record with no ready-made split."""
    old, new = (_in_order(receive_rows(blocks, matching.KNOWN)) for blocks in (olds, news))
    matched = matching.match(old, new)
    if not summary.schema.image:
        _check_columns(job, old, new, matched, recognition.uncompared(earlier.schema, summary.schema))
    if (matched < 0).all():
        raise DataError(
            f"--update: none of the {len(old):,} records of {job.output} is in this input, by content or by name, "
            "so none would keep its split. Give all of the input, old and new, or pass --overwrite"
        )
    kept, before = new[matched >= 0], old[matched[matched >= 0]]
    names = list(summary.splits)
    split = np.array([names.index(name) if name in names else _NONE for name in earlier.manifest.splits])
    split, free = split[before["split"]], kept["split"] == _NONE
    if lost := np.unique(before["split"][free & (split == _NONE)]).tolist():
        gone = [list(earlier.manifest.splits)[number] for number in lost]
        raise UsageError(
            f"--update keeps records in {some(gone)}, which this build lacks: name it in --split"
        )
    yield {
        "kept": len(kept),
        "added": len(new) - len(kept),
        "removed": len(old) - len(kept),
        "relabelled": int((kept["labels"] != before["labels"]).sum()),
        "changed": int((kept["content"] != before["content"]).sum()),
        "moved": int((~free & (kept["split"] != split)).sum()),
    }
    pins = partitions.made(splitting.CHOICE, batch=kept["batch"], row=kept["row"], split=split)[free]
    yield from job.send_rows(partitions.grouped(pins, pins["batch"]))


def _check_columns(
    job: Job, old: np.ndarray, new: np.ndarray, matched: np.ndarray, uncompared: tuple[list[str], list[str]]
) -> None:
    """Where a column changed its name, type or length, the others must be enough to tell the rows apart."""
    lost, gained = uncompared
    if lost and ((matched < 0).all() or (gained and matching.are_guessed(old, new, matched).any())):
        raise DataError(
            f"--update: this input lacks {some(lost)} as {job.output} has it, by name, type or length, and "
            "without that its rows cannot be recognized. Give the columns as they were, or pass --overwrite. A "
            "dataset that is built with --name-column can change its columns freely"
        )


def _in_order(rows: np.ndarray) -> np.ndarray:
    return rows.take(np.argsort(rows["batch"], kind="stable"))


def write_inventory(
    job: Job, run: tuple[int, Iterable[Assigned]], summary: DatasetSummary, final: DatasetSummary
) -> int:
    """One file for some batches. After a transform, the dataset is staged where its `final` summary says."""
    if not (summary.schema.image or _is_transformed(job.options) or _hides_groups(job, summary)):
        return run[0]
    tables = [_inventory(job, batch, summary) for batch in sorted(run[1], key=lambda each: each.handle.index)]
    schema = RecordSchema(summary.schema.features, summary.schema.label, summary.schema.label_column)
    table = pa.concat_tables(tables).replace_schema_metadata({"schema": msgspec.json.encode(schema)})
    inventory.write(final.staged(job), run[0], table)
    return run[0]


def _inventory(job: Job, batch: Assigned, summary: DatasetSummary) -> pa.Table:
    refs = Refs(summary, batch.handle)
    table, (content, labels) = refs.table, _of_batch(job, batch.handle, refs, summary, None)
    own: dict[str, Any] = {"content": content, "name": hash_texts(table["name"]), "labels": labels}
    own["named"] = recognition.are_named(table["name"], job.options)
    if not summary.schema.image and _hides_groups(job, summary):
        own["group"] = _groups(refs)
    own["split"] = pa.array(list(summary.splits)).take(batch.splits)
    if "through" in table.column_names:
        from evenshard.sources.images import known

        own |= {key: table[key] for key in known.COLUMNS if key in table.column_names}
    return pa.table(own)
