"""The last steps: shards are written, described, and put in place."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from evenshard.core import output, storage, writer
from evenshard.core.census import Census
from evenshard.core.inspection import Listed, Ticket
from evenshard.core.job import Job
from evenshard.core.manifest import FORMAT, REJECTS, STATISTICS, Manifest, Shard, Split, shard_name, to_json
from evenshard.core.plan import parts
from evenshard.core.steps import Bucket, Measured, load_refs, total_of
from evenshard.core.tally import merge


def write(job: Job, shard: Bucket, census: Census, plan: tuple[parts.Shape, Any]) -> Shard:
    (number, pieces), whole = shard, plan[0]
    split = whole.split_of(number)
    name = shard_name(list(census.splits)[split], number - whole.first_shard[split], whole.shards(split))
    return writer.write_shard(job, census.staged(job), name, pieces)


def describe(job: Job, runs: Iterable[Measured], census: Census) -> dict[str, Any]:
    """By split: what the source says of it, the facts for readers, and the spine's own counts."""
    measured = total_of(runs)
    return {split: (*job.source.describe(m.pop("source"), census.layout), m) for split, m in measured.items()}


def publish(
    job: Job,
    shards: Iterable[Shard],
    census: Census,
    described: dict[str, Any],
    counts: Iterable[parts.Count],
    listed: Listed,
    tickets: Iterable[Ticket],
) -> Manifest:
    from evenshard.core.exports import label_map, report, tfds, tfdv  # one worker needs them, once

    staged, layout = census.staged(job), census.layout
    shards = sorted(shards, key=lambda shard: shard.file)
    splits = {}
    for name in census.splits:
        own = tuple(shard for shard in shards if shard.file.startswith(name + "-"))
        _, facts, counted = described[name]
        splits[name] = Split(sum(shard.records for shard in own), own, counted["labelled"], facts)
    done = output.published(job)
    if done and not done.root and done.shards() == [s for each in splits.values() for s in each.shards]:  # noqa: SIM102
        if not storage.stat(storage.join(staged, shards[0].file)):
            return done  # a runner may repeat this step
    if sum(shard.records for shard in shards) != sum(census.totals["records"].values()):
        raise RuntimeError("the shards do not hold every record that was inspected")

    tickets = sorted([listed.ticket, *tickets], key=lambda ticket: ticket.index)
    output.write_rejects(storage.join(staged, REJECTS), tickets)
    duplicates = _duplicates(census, counts, tickets[1:])
    statistics = {
        name: {
            "records": split.records,
            "bytes": sum(shard.bytes for shard in split.shards),
            "classes": {c: n for c in census.classes if (n := described[name][2]["classes"].get(c))},
            "duplicates": duplicates[name],
            **described[name][0],
        }
        for name, split in splits.items()
    }
    kinds = census.totals["kinds"]
    manifest = functools.partial(
        Manifest,
        format=FORMAT,
        kind=job.source.kind,
        splits=splits,
        features=layout.features,
        label=layout.label,
        label_column=layout.label_column,
        image=layout.image,
        classes=tuple(census.classes),
        class_numbers=tuple(census.classes.values()),
        multi_label=bool(census.totals.get("several")) and not layout.first_class,
        options=job.options,
        rejected=kinds.get("rejected", 0) + kinds.get("unlabelled", 0),
        repairs=dict(sorted(census.totals["repairs"].items())),
        skipped=dict(sorted(census.totals["skipped"].items())),
        input_bytes=census.totals["input_bytes"],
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


def _duplicates(census: Census, counts: Iterable[parts.Count], tickets: list[Ticket]) -> dict[str, Any]:
    splits = list(census.splits)
    found: dict[int, dict[str, Any]] = {
        number: {"records": 0, "across_splits": 0, "labels_disagree": 0, "examples": []}
        for number in range(len(splits))
    }
    for count in sorted(counts, key=lambda each: each.bucket):
        merge(found, count.duplicates)
    refs = functools.lru_cache(8)(
        lambda batch: load_refs(census, tickets[batch]).table.select(["name", "classes"])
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
