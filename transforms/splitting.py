"""Each record's split: near copies, what --update keeps, and the shares."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import apache_beam as beam

from evenshard.steps import copies, copies_report, references, splitting, updating
from evenshard.steps.inspection import BatchHandle
from evenshard.transforms.running import Every, JoinTo, JoinToBatches, One, Spread, Step, each, once, same

_INVENTORY_BATCHES = 32


class SplitBatches(NamedTuple):
    batches: beam.PCollection  # an Assigned for each
    findings: list[beam.PCollection]  # for `publish.gather_findings`


class Split(Step):
    """From handles and the summary: each record's split."""

    def expand(self, inputs: tuple[beam.PCollection, beam.PCollection]) -> SplitBatches:
        handles, job, summary = inputs[0], self.job, One(inputs[1])
        sought, findings = copies.are_sought(job), []
        if job.build.update:
            choices, changes = inputs | PinEarlier(job)
            findings.append(changes)
        else:
            choices = handles | beam.Map(_with_no_choices)
        near = inputs | FindNearCopies(job) if sought else None
        if job.build.split:
            near = near or once(handles.pipeline, copies.none, job)
            choices, more = (handles, choices, inputs[1], near) | Divide(job)
            findings += more
        batches = each(choices, splitting.with_splits, job, summary)
        if sought:
            seen = each(batches, copies_report.sightings, job, summary, One(near))
            findings.append(once(handles.pipeline, copies_report.report, job, Every(seen), summary))
        return SplitBatches(batches, findings)


def _with_no_choices(handle: BatchHandle) -> tuple[BatchHandle, list[Any]]:
    return handle, []


class Divide(Step):
    """--split. From handles, the same with their pins, the summary and the Copies: each handle with its choices.

    Also the Joins, and with --update the Leaks.
    """

    def expand(self, inputs: tuple[beam.PCollection, ...]) -> tuple[beam.PCollection, list[beam.PCollection]]:
        (handles, pinned), (summary, near), job = inputs[:2], map(One, inputs[2:]), self.job
        pairs = []
        if job.build.group_by or job.source.kind in ("table", "arrays"):
            by_content = each(handles, splitting.grouped_copies, job, summary, near, many=True)
            pairs = [
                Every(each(by_content | "ByContent" >> beam.GroupByKey(), splitting.find_links, job, summary))
            ]
        joins = once(handles.pipeline, splitting.join_links, job, *pairs)
        candidates = each(pinned, splitting.split_candidates, job, summary, near, One(joins), many=True)
        buckets = candidates | "ByUnit" >> beam.GroupByKey()
        surveys = each(buckets, splitting.survey, job, summary)
        allotted = once(handles.pipeline, splitting.allot, job, Every(surveys), summary, many=True)
        choices = each(candidates | JoinTo(allotted), splitting.assign_splits, job, summary, many=True)
        leaks = [each(buckets, splitting.leaks, job)] if job.build.update else []
        return choices | JoinToBatches(handles), [joins, *leaks]


class FindNearCopies(Step):
    """From handles and the summary: one Copies."""

    def expand(self, inputs: tuple[beam.PCollection, beam.PCollection]) -> beam.PCollection:
        handles, job, summary = inputs[0], self.job, One(inputs[1])
        # The local runner ends a Flatten only once all readers of its inputs' inputs have run, and some readers
        # of `handles` wait for this result. So this reads a copy.
        keyed = each(handles | beam.Map(same), copies.signatures, job, summary, many=True)
        signatures, thumbnails = keyed | beam.Partition(_is_below_zero, 2)
        thumbnails = thumbnails | beam.Map(_as_thumbnails)
        pairs = each(
            signatures | "BySorting" >> beam.GroupByKey(), copies.neighbours, job, summary, many=True
        )
        halves = each(pairs | "ByFirst" >> _Beside(thumbnails), copies.fetch_first, job, summary, many=True)
        confirmed = each(halves | "BySecond" >> _Beside(thumbnails), copies.confirm, job)
        return once(handles.pipeline, copies.join_copies, job, Every(confirmed), summary)


def _is_below_zero(keyed: tuple[int, Any], _: int) -> int:
    return int(keyed[0] < 0)


def _as_thumbnails(keyed: tuple[int, Any]) -> tuple[int, list[Any]]:
    return -1 - keyed[0], [keyed[1]]  # in a list, by which it is told from a block of pairs


@beam.ptransform_fn
def _Beside(pairs: beam.PCollection, thumbnails: beam.PCollection) -> beam.PCollection:
    return (pairs, thumbnails) | beam.Flatten() | beam.GroupByKey() | beam.Map(_pairs_first)


def _pairs_first(group: tuple[int, Iterable[Any]]) -> tuple[list[Any], list[Any]]:
    blocks = list(group[1])
    return [b for b in blocks if not isinstance(b, list)], [b[0] for b in blocks if isinstance(b, list)]


class PinEarlier(Step):
    """--update. From handles and the summary: each handle with the splits that stand, and the counts of changes."""

    def expand(self, inputs: tuple[beam.PCollection, beam.PCollection]) -> tuple[beam.PCollection, ...]:
        handles, job, summary, pipeline = inputs[0], self.job, One(inputs[1]), inputs[0].pipeline
        earlier = One(once(pipeline, updating.open_earlier, job, summary))
        files = once(pipeline, updating.earlier_files, job, earlier, many=True) | Spread()
        olds = each(files, updating.earlier_records, job, summary, earlier)
        news = each(handles, updating.new_records, job, summary, earlier)
        pinned = once(pipeline, updating.pin, job, Every(olds), Every(news), summary, earlier, many=True)
        pins, changes = pinned | beam.Partition(_is_counts, 2)
        # A copy, since BundleBasedDirectRunner gives a side input all the outputs of a Partition.
        return pins | JoinToBatches(handles), changes | beam.Map(same)


def _is_counts(item: Any, _: int) -> int:
    return int(isinstance(item, dict))


class WriteInventory(Step):
    """From Assigned batches, their summary, and that after any transform: what the next --update needs, staged."""

    def expand(self, inputs: tuple[beam.PCollection, ...]) -> beam.PCollection:
        runs = inputs[0] | beam.Map(_by_run) | beam.GroupByKey()
        return each(runs, updating.write_inventory, self.job, *map(One, inputs[1:]))


def _by_run(batch: references.Assigned) -> tuple[int, references.Assigned]:
    return batch.handle.index // _INVENTORY_BATCHES, batch
