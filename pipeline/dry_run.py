"""--dry-run: lists the input, reads a sample of it, and says what a build would make."""

import functools
import tempfile

import numpy as np

from evenshard.common.formatting import counted, in_bytes, some
from evenshard.errors import DataError
from evenshard.format import tfrecord
from evenshard.pipeline.overview import content, guessed, tallied
from evenshard.plan.balancing import shard_count
from evenshard.plan.quotas import apportion
from evenshard.sources.classes import number_classes
from evenshard.sources.options import Build, SourceOptions
from evenshard.stats.accumulators import merge
from evenshard.steps import checks, dataset_summary, inspection, output, references
from evenshard.steps.job import Job

_SAMPLE = 6  # tasks


def dry_run(source: SourceOptions, build: Build, folder: str, beam_args: list[str]) -> str:
    if beam_args:
        from evenshard.pipeline.beam_flags import pipeline_options

        pipeline_options(beam_args)
    with tempfile.TemporaryDirectory() as work:
        job = Job.of(source, build, folder, local=True, work=work)
        output.check(job)
        listed, every, schema, handles = inspection.inspect_here(job, _SAMPLE)
        totals, ordered = dataset_summary.add_up(listed, handles)
        shown = [line for handle in ordered for line in handle.tally["shown"]][:3]
        if schema is None or not totals["records"]:
            raise DataError("\n  ".join(["no record could be read", *shown]))

        whole, listing = len(handles) == len(every), listed.listing
        cost = sum(task.cost for task in every)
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
                        references.load_refs(sample, handle).table, handle.row_data(), schema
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
    if not whole:
        lines.append(
            f"{1 / scale:.1%} of the input was read for this, and repairs and rejects are of that part"
        )
    return "\n  ".join(lines)
