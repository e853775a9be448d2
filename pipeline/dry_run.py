"""--dry-run: lists the input, reads a sample of it, and says what a build would make."""

import functools
import tempfile
from typing import Any

import numpy as np

from evenshard.common.formatting import counted, in_bytes, some
from evenshard.errors import DataError
from evenshard.format import tfrecord
from evenshard.pipeline.overview import content, guessed, tallied
from evenshard.pipeline.request import Request
from evenshard.plan.balancing import shard_count
from evenshard.plan.quotas import apportion
from evenshard.sources.classes import number_classes
from evenshard.stats.accumulators import merge
from evenshard.steps import (
    checks,
    dataset_summary,
    feeds,
    inspection,
    mapping,
    output,
    reading_records,
    references,
)
from evenshard.steps.feeds import Feed
from evenshard.steps.job import Job

_SAMPLE = 6  # tasks
_SAMPLE_ITEMS = 1000  # of an iterable


def _sampled(job: Job, feed: Feed | None) -> tuple[list[Any] | None, float]:
    """What the user's code makes of some of the input, as scans; and how many times as much all of it is."""
    if feed is None:
        return None, 1
    if feed.saved:
        chunks = enumerate(feed.saved.chunks)
        staged = [batch for chunk in chunks for batch in mapping.map_chunk(job, chunk, feed.function)]
        return [*staged, mapping.saved_upstream(job, feed.saved)], 1
    assert feed.reader
    read = feed.reader.job
    listed, tasks, schema, handles = inspection.inspect_here(read, _SAMPLE)
    summary = reading_records.summarize(read, listed, schema, handles)
    filled = [handle for handle in handles if handle.tally["records"]]
    staged = [batch for handle in filled for batch in mapping.map_batch(job, handle, summary, feed)]
    upstream = reading_records.upstream(read, listed, summary, handles, None)
    return [*staged, upstream], sum(task.cost for task in tasks) / max(1, summary.totals["input_bytes"])


def dry_run(request: Request, folder: str | None) -> str:
    build = request.build
    if request.beam_args:
        from evenshard.pipeline.beam_flags import pipeline_options

        pipeline_options(request.beam_args)
    with tempfile.TemporaryDirectory() as work:
        job, feed = feeds.jobs(request.source, request.stored, build, folder or f"{work}/ds", True, work)
        output.check(job)
        scans, beyond = _sampled(job, feed := feeds.fed(job, feed, request.source, _SAMPLE_ITEMS))
        listed, every, schema, handles = inspection.inspect_here(job, None if feed else _SAMPLE, scans)
        totals, ordered = dataset_summary.add_up(listed, handles)
        shown = [line for handle in ordered for line in handle.tally["shown"]][:3]
        if schema is None or not totals["records"]:
            raise DataError("\n  ".join(["no record could be read", *shown]))

        whole, listing = len(handles) == len(every) and beyond == 1, listed.listing
        cost = totals["input_bytes"] * beyond if feed else sum(task.cost for task in every)
        scale = cost / max(1, totals["input_bytes"])
        unlabelled = dataset_summary.take_unlabelled(job, totals)
        found = dict.fromkeys(listing.classes or (), 0) | functools.reduce(
            merge, totals["classes"].values(), {}
        )
        if whole:
            checks.check_not_quantities(job, schema, listing, found)
        classes = number_classes(found, listing.class_numbers, build, schema)
        numbers, zeros = classes.by_name(), np.zeros(len(handles), np.int64)
        sample = dataset_summary.DatasetSummary(schema, {}, classes, unlabelled, zeros, 1, 0, totals, "")
        sizes = (
            np.concatenate(
                [
                    job.source.encode(
                        references.Refs(sample, handle).table, handle.row_data(), schema
                    ).lengths
                    for handle in handles
                    if handle.tally["records"]
                ]
            )
            + tfrecord.FRAMING
        )

    records = {split: round(count * scale) for split, count in totals["records"].items()}
    records = listing.records if listing.records and not whole else records
    splits, size = dataset_summary.expected_splits(build, records), sizes.sum() * scale
    total, about = sum(records.values()), "" if whole else "about "
    lines = [
        f"dry run: {in_bytes(cost)} of input would make {about}{counted(total, 'record')}, {about}{in_bytes(size)}"
    ]
    lines += [*listing.understood, *guessed(totals["guesses"])]
    for name, count in zip(splits, apportion(total, np.array(list(splits.values()))).tolist(), strict=True):
        shards = shard_count(count, int(size * count / total), build.shards)
        lines.append(f"{name}: {about}{counted(count, 'record')} in {counted(shards, 'shard')}")
    if numbers:
        least = "" if whole or listing.classes or listing.class_numbers else "at least "
        lines.append(f"{least}{counted(len(numbers), 'class', 'classes')}: {some(numbers, 20)}")
    lines.append(content(schema.features, schema.image))
    lines += [
        f"{title}: {tallied(totals[key])}"
        for title, key in (("repaired", "repairs"), ("not data", "skipped"))
        if totals[key]
    ]
    if rejected := totals["kinds"].get("rejected", 0) + totals["kinds"].get("unlabelled", 0):
        lines += [f"rejected: {rejected:,}, such as", *(f"  {line}" for line in shown)]
    if feed and feed.saved:
        lines.append(f"this is of the iterable's first {_SAMPLE_ITEMS:,} items at most")
    if not whole:
        lines.append(
            f"{1 / scale:.1%} of the input was read for this, and repairs and rejects are of that part"
        )
    return "\n  ".join(lines)
