"""The last steps: the staged dataset is described, and put in place."""

import dataclasses
import functools
import json
import posixpath
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from evenshard import storage
from evenshard.common.formatting import counted
from evenshard.format import inventory
from evenshard.format.manifest import (
    FORMAT,
    NEAR_COPIES,
    REJECTS,
    STATISTICS,
    Manifest,
    Shard,
    Split,
    to_json,
)
from evenshard.plan import partitions
from evenshard.plan.splitting import Leaks
from evenshard.stats.accumulators import merge
from evenshard.steps import output
from evenshard.steps.copies_report import CopiesReport
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.inspection import BatchHandle, Listed
from evenshard.steps.job import Job
from evenshard.steps.measuring import SplitStatistics
from evenshard.steps.placing import Duplicates
from evenshard.steps.references import Refs
from evenshard.steps.splitting import Joins

_SHOWN_BRIDGES = 100


@dataclasses.dataclass(frozen=True)
class Findings:
    """What the steps found out about the records."""

    described: dict[str, SplitStatistics]
    duplicates: list[Duplicates]
    near_copies: CopiesReport | None
    update: dict[str, Any]
    guesses: list[str]
    handles: list[BatchHandle]  # in order, the listing's first


def gather_findings(
    job: Job,
    summary: DatasetSummary,
    described: dict[str, SplitStatistics],
    handles: Iterable[BatchHandle],
    listed: Listed,
    others: Iterable[Any],
) -> Findings:
    """`others` are told by their types: Duplicates, a CopiesReport, Joins, and an update's counts and Leaks."""
    by_type = defaultdict(list)
    for each in others:
        by_type[type(each)].append(each)
    ordered = sorted([listed.handle, *handles], key=lambda handle: handle.index)
    update = (by_type[dict] or [{}])[0] | _linking(
        summary, ordered[1:], [each.bridges for each in by_type[Leaks]]
    )
    guesses = [
        f"taken for boilerplate, not for copies: {counted(count, 'large value')} that over 1% of the rows have"
        for joins in by_type[Joins]
        if (count := len(joins.boilerplate))
    ]
    if torn := sum(each.units for each in by_type[Leaks]):
        units = counted(torn, "group or set of copies", "groups or sets of copies")
        guesses.append(f"left in several splits, since --update moves no record: {units}")
    return Findings(
        described, by_type[Duplicates], next(iter(by_type[CopiesReport]), None), update, guesses, ordered
    )


def _linking(
    summary: DatasetSummary, handles: list[BatchHandle], bridges: list[np.ndarray]
) -> dict[str, Any]:
    places = sorted(place for rows in bridges for place in rows[["batch", "row"]].tolist())
    names = functools.lru_cache(1)(lambda batch: Refs(summary, handles[batch]).table["name"])
    shown = [names(batch)[row].as_py() for batch, row in places[:_SHOWN_BRIDGES]]
    return {"linking": len(places), "linking_names": shown} if places else {}


def publish(job: Job, shards: Iterable[Shard], summary: DatasetSummary, findings: Findings) -> Manifest:
    from evenshard.exports import label_map, tfds, tfdv
    from evenshard.exports.report import page as report

    staged, schema, described = summary.staged(job), summary.schema, findings.described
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

    output.write_rejects(storage.join(staged, REJECTS), findings.handles)
    classes = tuple(summary.classes.names.to_pylist())
    sizes = {
        name: (split.records, sum(shard.bytes for shard in split.shards)) for name, split in splits.items()
    }
    statistics = _statistics(summary, findings, sizes)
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
        guesses=tuple(sorted([*summary.totals["guesses"], *findings.guesses])),
        update=findings.update,
        input_bytes=summary.totals["input_bytes"],
    )
    files = {STATISTICS: to_json(statistics)}
    if findings.near_copies and findings.near_copies.listing:
        files[NEAR_COPIES] = findings.near_copies.listing
    for export in (tfds, tfdv, label_map):
        files |= export.files(manifest(), statistics, staged)
    files |= report.files(manifest(), statistics, staged, posixpath.basename(job.output))
    for name, content in files.items():
        storage.write(storage.join(staged, name), content)
    folders = filter(storage.stat, (storage.join(staged, name) for name in ("transform", inventory.FOLDER)))
    saved = [info.path[len(staged) + 1 :] for folder in folders for info in storage.walk(folder)]
    whole = manifest(
        files=tuple(sorted([REJECTS, *files, *(name for name in saved if not name.endswith(".partial"))]))
    )
    output.commit(job, staged, whole)
    return whole


def statistics_alone(
    job: Job, plan: partitions.Plan, summary: DatasetSummary, findings: Findings
) -> dict[str, Any]:
    """What statistics.json would hold. It is saved too, since a cluster gives nothing back."""
    sizes = zip(plan.counts.records.tolist(), plan.counts.bytes.tolist(), strict=True)
    text = to_json(_statistics(summary, findings, dict(zip(summary.splits, sizes, strict=True))))
    storage.write(storage.join(job.output, STATISTICS), text)
    return json.loads(text)


def _statistics(
    summary: DatasetSummary, findings: Findings, sizes: dict[str, tuple[int, int]]
) -> dict[str, Any]:
    """`sizes` has each split's records and bytes."""
    duplicates = _duplicates(summary, findings.duplicates, findings.handles[1:])
    described, classes, near = findings.described, summary.classes.names.to_pylist(), findings.near_copies
    return {
        name: {
            "records": records,
            "bytes": size,
            "classes": {c: n for c in classes if (n := described[name].classes.get(c))},
            "duplicates": duplicates[name],
            **({"near_copies": near.by_split[name]} if near and summary.schema.image else {}),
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
        lambda batch: Refs(summary, handles[batch]).table.select(["name", "classes"])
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
