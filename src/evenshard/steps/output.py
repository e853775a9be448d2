"""The output folder: whether a build may use it, and how a staged dataset takes its place whole."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec

from evenshard import storage
from evenshard.errors import DataError
from evenshard.format.manifest import (
    MANIFEST,
    REJECTS,
    SHARD_NAME,
    STATISTICS,
    WORK,
    Manifest,
    is_inside,
    read_manifest,
    to_json,
)
from evenshard.steps.inspection import BatchHandle
from evenshard.steps.job import Job

_SCRATCH = ("shuffle", "staged", "batches", "inflated", "listing", "ready")


@dataclasses.dataclass(frozen=True)
class Journal:
    """What unfinished builds leave for the next."""

    first_build: str | None = None  # the fingerprint of a build that found no dataset here
    owned: tuple[str, ...] = ()  # files that evenshard wrote, which the manifest may not name


def staging(job: Job, fingerprint: str) -> str:
    return storage.join(job.output, WORK, "ready", fingerprint)


def _journal_path(job: Job) -> str:
    return storage.join(job.output, WORK, "journal.json")


def _journal(job: Job) -> Journal:
    try:
        journal = msgspec.json.decode(storage.read(_journal_path(job)), type=Journal)
    except FileNotFoundError:
        return Journal()
    except msgspec.DecodeError:
        # After a power cut. A commit syncs the journal first, so only a failed build's rejects can be missing.
        return Journal(owned=(REJECTS,))
    return dataclasses.replace(journal, owned=tuple(filter(is_inside, journal.owned)))


def _own(job: Job, names: Iterable[str]) -> set[str]:
    """Notes files before they are written, so that a later build may delete them. Gives all that are noted."""
    journal = _journal(job)
    owned = set(journal.owned).union(names)
    storage.write(_journal_path(job), to_json(dataclasses.replace(journal, owned=tuple(sorted(owned)))))
    return owned


def published(job: Job) -> Manifest | None:
    return read_manifest(job.output) if storage.stat(storage.join(job.output, MANIFEST)) else None


def _exists(folder: str) -> bool:
    info = storage.stat(folder)
    if info and not info.is_folder:
        raise DataError(f"{folder} is a file: --output names a folder")
    return info is not None


@contextlib.contextmanager
def held(folder: str) -> Iterator[None]:
    """Locks the output. A folder made here goes again if nothing was left in it."""
    existed = _exists(folder)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(storage.lock(folder))
        except BlockingIOError:
            raise DataError(f"another build is writing to {folder}: wait for it, or stop it") from None
        try:
            yield
        finally:
            if not existed:
                with contextlib.suppress(OSError):
                    os.rmdir(folder)


def check(job: Job) -> Manifest | None:
    """Refuses an output that this build may not write to. Gives the dataset that is there."""
    found = storage.expand(storage.join(job.output, "*")) if _exists(job.output) else []
    old, journal = published(job), _journal(job)
    if (
        old
        and not (job.build.overwrite or job.build.update)
        and journal.first_build != job.fingerprint(job.inputs)
    ):
        raise DataError(
            f"{job.output} already holds a dataset: pass --overwrite to replace it, or --update to keep its splits"
        )
    ours = {*journal.owned, *(old.every_file() if old else ())}
    if old and job.reads_shards:
        place = os.path.realpath(job.output) + "/"
        given = (os.path.realpath(each.path) for path in job.inputs for each in storage.expand(path))
        if any(place.startswith(path + "/") or path.removeprefix(place) in ours for path in given):
            raise DataError(
                f"{job.output} is part of the input, and sources are never changed: choose another output"
            )
    here = [os.path.basename(each.path) for each in found]
    _refuse_foreign(job, [n for n in here if SHARD_NAME.fullmatch(n) or n in (REJECTS, STATISTICS)], ours)
    return old


def claim(job: Job) -> None:
    """The first step of a build."""
    if check(job) is None:
        storage.write(_journal_path(job), to_json(Journal(job.fingerprint(job.inputs), _journal(job).owned)))


def _refuse_foreign(job: Job, names: Iterable[str], ours: set[str]) -> None:
    for name in names:
        if name not in ours and storage.stat(storage.join(job.output, name)):
            raise DataError(
                f"{job.output} holds {name}, which evenshard did not write: move it, or choose "
                "another --output"
            )


def write_rejects(path: str, handles: Iterable[BatchHandle]) -> None:
    with storage.create(path) as file:
        for handle in handles:
            file.write(handle.rejects())


def save_failed_rejects(job: Job, handles: Iterable[BatchHandle]) -> str:
    """Where a dataset is in the way, its own rejects stay as they are."""
    path = storage.join(job.output, WORK, REJECTS)
    if not published(job):
        _own(job, [REJECTS])
        path = storage.join(job.output, REJECTS)
    write_rejects(path, handles)
    return path


def commit(job: Job, staged: str, manifest: Manifest) -> None:
    """At every moment, manifest.json is absent or names one whole dataset."""
    old, names = published(job), manifest.every_file()
    previous = old.every_file() if old else []
    _refuse_foreign(job, names, {*_journal(job).owned, *previous})
    owned = _own(job, [*previous, *names])
    path = storage.join(job.output, MANIFEST)
    root = staged[len(job.output) :].strip("/")
    storage.sync(job.output, [f"{WORK}/journal.json", *(f"{root}/{name}" for name in names)])
    if old:
        storage.write_durably(path, to_json(dataclasses.replace(manifest, root=root)))
    with ThreadPoolExecutor(32 if storage.is_remote(job.output) else 1) as threads:
        list(threads.map(lambda n: storage.copy(storage.join(staged, n), storage.join(job.output, n)), names))
        list(threads.map(lambda name: _delete(job.output, name), owned.difference(names)))
    storage.sync(job.output, names)
    storage.write_durably(path, to_json(manifest))
    clear(job)


def _delete(folder: str, name: str) -> None:
    storage.delete(storage.join(folder, name))
    with contextlib.suppress(OSError):  # its folders too, while they are empty
        while name := os.path.dirname(name):
            os.rmdir(os.path.join(folder, name))


def clear(job: Job) -> None:
    # The journal goes last: until then, the same command may still finish the job.
    for folder in dict.fromkeys([job.work, storage.join(job.output, WORK)]):
        for name in _SCRATCH:
            storage.delete_tree(storage.join(folder, name))
        storage.delete_tree(folder)


def drop_transient(job: Job) -> None:
    """What the user's code made is never kept for a second try: the code, or what it imports, may have changed."""
    for name in ("shuffle", "staged"):
        storage.delete_tree(storage.join(job.work, name))


@contextlib.contextmanager
def building(job: Job) -> Iterator[None]:
    """Around the run of a build's graph, while the output is held."""
    try:
        check(job)
        yield
    except BaseException:
        if job.local:
            with contextlib.suppress(OSError):
                tidy(job)
        raise


def tidy(job: Job) -> None:
    """After a failed run that held the lock: drops what no second try could use."""
    drop_transient(job)
    if not storage.is_remote(job.work) and os.path.isdir(job.work):
        for info in storage.walk(job.work):
            if info.path.endswith(".partial"):
                storage.delete(info.path)
    useful = [storage.join(job.work, "batches"), storage.join(job.work, "inflated"), staging(job, "")]
    if not any(map(storage.stat, useful)) and not _journal(job).owned:
        storage.delete(_journal_path(job))
        storage.delete_tree(storage.join(job.work, "listing"))
        with contextlib.suppress(OSError):
            os.rmdir(job.work)
