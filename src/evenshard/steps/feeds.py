"""Makes the Job of a build, and its Feed where the user's code has a part in it.

A plain build loads none of the modules of the user's records: they would add a fifth to its start.
"""

import dataclasses
from typing import TYPE_CHECKING, Any

import msgspec

from evenshard import storage
from evenshard.format.manifest import MANIFEST, Manifest, read_manifest
from evenshard.sources.options import Build, SourceOptions
from evenshard.sources.records.functions import UserFunction
from evenshard.sources.records.options import Storage
from evenshard.steps.job import Job, work_folder

if TYPE_CHECKING:
    from evenshard.sources.records.iterables import Saved
    from evenshard.steps.reading_records import Reader


@dataclasses.dataclass(frozen=True)
class Feed:
    """Where a build's records come from, if the user's code has a part in that."""

    reader: "Reader | None"
    saved: "Saved | None"
    function: UserFunction | None


def _inheriting(build: Build, output: str) -> tuple[Build, Manifest | None]:
    """With --update, how the dataset was split holds unless it is given anew. With no dataset, it is a build."""
    if not build.update:
        return build, None
    if not storage.stat(storage.join(output, MANIFEST)):
        return dataclasses.replace(build, update=False), None
    old = read_manifest(output)
    unsaid = [key for key in ("split", "resplit", "group_by", "shards", "seed") if not getattr(build, key)]
    return dataclasses.replace(
        build, **{key: old.options[key] for key in unsaid if old.options.get(key)}
    ), old


def records_job(
    stored: Storage,
    build: Build,
    output: str,
    local: bool,
    work: str | None = None,
    source: SourceOptions | None = None,
) -> Job:
    """That which writes the user's records. `source` is what they were made from, where that is known."""
    from evenshard.sources.records.source import RecordsSource

    build = _inheriting(build, output)[0]
    options = msgspec.to_builtins(stored.public() | (source.public() if source else {}) | build.public())
    kind = "arrays" if source and source.kind == "arrays" else "table"
    build, work = dataclasses.replace(build, map=None), work or work_folder(output, local)
    return Job(RecordsSource(stored, build, kind), build, output, work, options, (), local)


def jobs(
    source: Any, stored: dict[str, Any], build: Build, output: str, local: bool, work: str | None = None
) -> tuple[Job, Feed | None]:
    """For a whole build. An iterable is not taken yet: see `fed`."""
    known = source if isinstance(source, SourceOptions) else None
    build, old = _inheriting(build, output)
    if known and not build.map:
        job = Job.of(known, build, output, local, work)
        if old and hasattr(job.source, "updating"):
            job = dataclasses.replace(job, source=job.source.updating(output, old, job.options))
        return job, None
    job = records_job(Storage.of(known, **stored), build, output, local, work, known)
    function = UserFunction.of(build.map) if build.map else None
    if known is None:
        return job, Feed(None, None, function)
    from evenshard.steps.reading_records import Reader

    reader = Reader.of(known, dataclasses.replace(build, map=None), output, local, work)
    return dataclasses.replace(job, inputs=reader.job.inputs, reads_shards=reader.job.reads_shards), Feed(
        reader, None, function
    )


def fed(job: Job, feed: Feed | None, source: Any, most: int | None = None) -> Feed | None:
    """With an iterable's items saved for the workers."""
    if feed is None or feed.reader:
        return feed
    from evenshard.sources.records import iterables
    from evenshard.sources.records.source import RecordsSource

    assert isinstance(job.source, RecordsSource)
    label = job.source.options.label or "label"
    saved = iterables.save(source, job.work, feed.function is not None, most, label)
    return dataclasses.replace(feed, saved=saved)
