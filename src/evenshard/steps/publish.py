"""The last steps: shards are written, described, and put in place."""

import functools
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from evenshard import storage
from evenshard.format.manifest import FORMAT, REJECTS, STATISTICS, Manifest, Shard, Split, shard_name, to_json
from evenshard.plan import partitions
from evenshard.stats.accumulators import merge
from evenshard.steps import output, writer
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.inspection import BatchHandle, Listed
from evenshard.steps.job import Job, KeyGroup
from evenshard.steps.measuring import SplitStatistics
from evenshard.steps.placing import Duplicates
from evenshard.steps.references import load_refs


def write(job: Job, shard: KeyGroup, summary: DatasetSummary, plan: partitions.Plan) -> Shard:
    (number, pieces), whole = shard, plan.counts
    split = whole.split_of(number)
    name = shard_name(list(summary.splits)[split], number - whole.first_shard[split], whole.shards(split))
    return writer.write_shard(job, summary.staged(job), name, pieces)


def publish(
    job: Job,
    shards: Iterable[Shard],
    summary: DatasetSummary,
    described: dict[str, SplitStatistics],
    counts: Iterable[Duplicates],
    listed: Listed,
    handles: Iterable[BatchHandle],
) -> Manifest:
    from evenshard.exports import label_map, tfds, tfdv
    from evenshard.exports.report import page as report

    staged, schema = summary.staged(job), summary.schema
    shards = sorted(shards, key=lambda shard: shard.file)
    splits = {}
    for name in summary.splits:
        own = tuple(shard for shard in shards if shard.file.startswith(name + "-"))
        splits[name] = Split(
            sum(shard.records for shard in own), own, described[name].labelled, described[name].facts
        )
    done = output.published(job)
    if done and not done.root and done.shards() == [s for each in splits.values() for s in each.shards]:  # noqa: SIM102
        if not storage.stat(storage.join(staged, shards[0].file)):
            return done  # a runner may repeat this step
    if sum(shard.records for shard in shards) != sum(summary.totals["records"].values()):
        raise RuntimeError("the shards do not hold every record that was inspected")

    handles = sorted([listed.handle, *handles], key=lambda handle: handle.index)
    output.write_rejects(storage.join(staged, REJECTS), handles)
    classes = tuple(summary.classes.names.to_pylist())
    sizes = {
        name: (split.records, sum(shard.bytes for shard in split.shards)) for name, split in splits.items()
    }
    statistics = _statistics(summary, described, sizes, counts, handles[1:])
    kinds = summary.totals["kinds"]
    manifest = functools.partial(
        Manifest,
        format=FORMAT,
        kind="images" if schema.image else job.source.kind,
        splits=splits,
        features=schema.features,
        label=schema.label,
        label_column=schema.label_column,
        image=schema.image,
        classes=classes,
        class_numbers=tuple(summary.classes.numbers.tolist()),
        multi_label=bool(summary.totals.get("several")) and not schema.first_class,
        options=job.options,
        rejected=kinds.get("rejected", 0) + kinds.get("unlabelled", 0),
        repairs=dict(sorted(summary.totals["repairs"].items())),
        skipped=dict(sorted(summary.totals["skipped"].items())),
        guesses=tuple(sorted(summary.totals["guesses"])),
        input_bytes=summary.totals["input_bytes"],
    )
    files = {STATISTICS: to_json(statistics)}
    for export in (tfds, tfdv, label_map, report):
        files |= export.files(manifest(), statistics, staged)
    for name, content in files.items():
        storage.write(storage.join(staged, name), content)
    transform = storage.join(staged, "transform")
    learned = (
        [info.path[len(staged) + 1 :] for info in storage.walk(transform)] if storage.stat(transform) else []
    )
    whole = manifest(files=tuple(sorted([REJECTS, *files, *learned])))
    output.commit(job, staged, whole)
    return whole


def statistics_alone(
    job: Job,
    plan: partitions.Plan,
    summary: DatasetSummary,
    described: dict[str, SplitStatistics],
    counts: Iterable[Duplicates],
    handles: Iterable[BatchHandle],
) -> dict[str, Any]:
    """What statistics.json would hold. It is saved too, since a cluster gives nothing back."""
    sizes = zip(plan.counts.records.tolist(), plan.counts.bytes.tolist(), strict=True)
    ordered = sorted(handles, key=lambda handle: handle.index)
    text = to_json(
        _statistics(summary, described, dict(zip(summary.splits, sizes, strict=True)), counts, ordered)
    )
    storage.write(storage.join(job.output, STATISTICS), text)
    return json.loads(text)


def _statistics(
    summary: DatasetSummary,
    described: dict[str, SplitStatistics],
    sizes: dict[str, tuple[int, int]],
    counts: Iterable[Duplicates],
    handles: list[BatchHandle],
) -> dict[str, Any]:
    """`sizes` has each split's records and bytes."""
    duplicates, classes = _duplicates(summary, counts, handles), summary.classes.names.to_pylist()
    return {
        name: {
            "records": records,
            "bytes": size,
            "classes": {c: n for c in classes if (n := described[name].classes.get(c))},
            "duplicates": duplicates[name],
            **described[name].described,
        }
        for name, (records, size) in sizes.items()
    }


def _duplicates(
    summary: DatasetSummary, counts: Iterable[Duplicates], handles: list[BatchHandle]
) -> dict[str, Any]:
    splits = list(summary.splits)
    found: dict[int, dict[str, Any]] = {
        number: {"records": 0, "across_splits": 0, "labels_disagree": 0, "examples": []}
        for number in range(len(splits))
    }
    for count in sorted(counts, key=lambda each: each.bucket):
        merge(found, count.by_split)
    refs = functools.lru_cache(8)(
        lambda batch: load_refs(summary, handles[batch]).table.select(["name", "classes"])
    )
    for each in found.values():
        each["examples"] = [
            [
                refs(batch).take(np.array([row])).to_pylist()[0] | {"split": splits[split]}
                for batch, row, split in copies
            ]
            for copies in each["examples"][:20]
        ]
    return {splits[number]: each for number, each in found.items()}
