"""Lists the input and inspects it. Each batch is saved, so that a second try need not read it again."""

import dataclasses
import os
import pickle
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard import storage
from evenshard.common import columns
from evenshard.common.hashing import digest
from evenshard.common.notes import Notes, Reject
from evenshard.format.record_schema import RecordSchema
from evenshard.sources.model import Batch, Listing, Task
from evenshard.steps import receipts
from evenshard.steps.job import Job
from evenshard.storage import files

POOL = ""  # stands for the split of records that have no ready-made one
ROW_DATA = ".rows"
_SHOWN = 3


@dataclasses.dataclass(frozen=True)
class BatchHandle:
    """Stands for a saved batch in the pipeline."""

    index: int  # the task's place in the input's order; -1 for what listing noted
    path: str  # less its suffix
    suffixes: tuple[str, ...]
    series: str | None = None
    rows: int = 0
    schema: str | None = None  # a digest
    # records, classes and rejects by ready-made split; repairs; skipped; input_bytes; shown
    tally: dict[str, Any] = dataclasses.field(default_factory=dict)
    observed: bytes | None = None  # the batch's `Source.Observed`, as MessagePack

    def refs(self) -> pa.Table:
        return columns.unpack(storage.load(self.path + ".refs"))

    def row_data(self) -> pa.Table | None:
        return self.mapped_row_data()[0]

    def mapped_row_data(self) -> tuple[pa.Table, pa.Buffer] | tuple[None, None]:
        """Also the file's bytes, which the table's columns point into."""
        if ROW_DATA not in self.suffixes:
            return None, None
        mapped = storage.load(self.path + ROW_DATA)
        return columns.unpack(mapped), mapped

    def rejects(self) -> bytes:
        return storage.read(self.path + ".rejects") if ".rejects" in self.suffixes else b""


@dataclasses.dataclass(frozen=True)
class Listed:
    """A Listing whose notes have been saved."""

    listing: Listing
    handle: BatchHandle


def find(job: Job, *_after: Any) -> Iterator[tuple[int, Any]]:
    return enumerate(job.source.find(job.work))


def scan(job: Job, piece: tuple[int, Any]) -> tuple[int, Any]:
    return piece[0], job.source.scan(piece[1], job.work)


def arrange(job: Job, scans: Iterable[tuple[int, Any]], *_after: Any) -> Iterator[tuple[int, Task] | Listed]:
    index = 0
    for item in job.source.arrange([found for _, found in sorted(scans, key=lambda pair: pair[0])], job.work):
        if isinstance(item, Task):
            yield index, item
            index += 1
        else:
            path = storage.join(job.work, "batches", digest(_reject_lines(item.notes.rejects)))
            suffixes = (".rejects",) if _save_rejects(path, item.notes.rejects) else ()
            handle = BatchHandle(-1, path, suffixes, tally=_tally_notes(item.notes))
            yield Listed(dataclasses.replace(item, notes=Notes()), handle)


def inspect(job: Job, index: int, task: Task, schema: RecordSchema | None = None) -> BatchHandle:
    fingerprint = job.fingerprint(digest(_canonical_pickle(task)), schema, inspection=True)
    path = storage.join(job.work, "batches", fingerprint)
    if handle := receipts.load(path + ".json", BatchHandle):
        return dataclasses.replace(handle, index=index, path=path)
    batch = job.source.inspect(task, schema)
    tally = _tally_batch(batch) | {"input_bytes": task.cost}
    if job.build.resplit and "split" in batch.refs.column_names:
        batch = dataclasses.replace(batch, refs=batch.refs.drop_columns("split"))
    checksums = save_batch(path, batch.refs, batch.row_data) | _save_rejects(path, batch.notes.rejects)
    suffixes = tuple(file.removeprefix(path) for file in checksums)
    observed = None if batch.observed is None else msgspec.msgpack.encode(batch.observed)
    handle = BatchHandle(
        index, path, suffixes, task.series, batch.rows, _schema_digest(batch.schema), tally, observed
    )
    receipts.save(path + ".json", dataclasses.replace(handle, path=""), checksums | _parts(job, batch.refs))
    return handle


def _parts(job: Job, refs: pa.Table) -> dict[str, str]:
    """The checksums of the files in which a batch's large converted images wait."""
    folder = storage.join(job.work, "batches") + "/"
    keys = [key for key in refs.column_names if re.fullmatch(r"part\d+/path", key)]
    own = (refs[key].filter(pc.starts_with(refs[key], os.fsencode(folder))) for key in keys)
    paths = {os.fsdecode(path) for column in own for path in pc.unique(column).to_pylist()}
    return {path: files.checksum(path) for path in sorted(paths)}


def merge_schemas(job: Job, handles: Iterable[BatchHandle]) -> RecordSchema | None:
    """None where nothing could be read; the summary says why."""
    saved = sorted((handle.index, handle.observed) for handle in handles if handle.observed)
    decoder: msgspec.msgpack.Decoder[Any] = msgspec.msgpack.Decoder(job.source.Observed)
    return job.source.merge_schemas([decoder.decode(data) for _, data in saved]) if saved else None


def read(job: Job, item: tuple[int, Task]) -> tuple[Task, BatchHandle]:
    """The first inspection. The task goes along, in case a second is needed."""
    return item[1], inspect(job, *item)


def settle(job: Job, item: tuple[Task, BatchHandle], schema: RecordSchema | None) -> BatchHandle:
    """Inspects again a task that was not read as the whole input is."""
    task, handle = item
    fits = schema is None or handle.schema in (None, _schema_digest(schema))
    return dataclasses.replace(handle if fits else inspect(job, handle.index, task, schema), observed=None)


def inspect_here(
    job: Job, most: int | None = None, scans: list[Any] | None = None
) -> tuple[Listed, list[Task], RecordSchema | None, list[BatchHandle]]:
    """All these steps in this process: on every task, or on `most` of them, spread over the input."""
    items = list(
        arrange(job, [scan(job, piece) for piece in find(job)] if scans is None else enumerate(scans))
    )
    (listed,) = (item for item in items if isinstance(item, Listed))
    tasks = [item[1] for item in items if not isinstance(item, Listed)]
    chosen = np.linspace(0, len(tasks) - 1, min(len(tasks), most or len(tasks))).round().astype(int)
    first = [read(job, (index, tasks[i])) for index, i in enumerate(chosen)]
    schema = merge_schemas(job, [handle for _, handle in first])
    return listed, tasks, schema, [settle(job, item, schema) for item in first]


def save_batch(path: str, refs: pa.Table, row_data: pa.Table | None) -> dict[str, str]:
    """The checksum of each file."""
    checksums = {}
    for suffix, table in {".refs": refs, ROW_DATA: row_data}.items():
        if table is not None:
            with storage.create(path + suffix) as file:
                summed = receipts.Summed(file)
                with pa.ipc.new_stream(summed, table.schema) as writer:
                    writer.write_table(table)
            checksums[path + suffix] = summed.checksum()
    return checksums


def _save_rejects(path: str, rejects: list[Reject]) -> dict[str, str]:
    return receipts.write(path + ".rejects", _reject_lines(rejects)) if rejects else {}


def _canonical_pickle(task: Task) -> bytes:
    """Equal for equal tasks, whichever of their strings happen to be one object."""
    sink = pa.BufferOutputStream()
    pickler = pickle.Pickler(sink, 4)
    pickler.fast = True
    pickler.dump(task)
    return sink.getvalue().to_pybytes()


def _schema_digest(schema: RecordSchema | None) -> str | None:
    return None if schema is None else digest(msgspec.json.encode(schema))


def _printable(text: str) -> str:
    return os.fsencode(text).decode(errors="backslashreplace")


def _reject_lines(rejects: list[Reject]) -> bytes:
    return msgspec.json.Encoder().encode_lines(
        [dataclasses.replace(r, name=_printable(r.name), reason=_printable(r.reason)) for r in rejects]
    )


def _tally_notes(notes: Notes) -> dict[str, Any]:
    counted = [reject for reject in notes.rejects if reject.kind == "rejected"]
    return {
        "rejects": dict(Counter(reject.split or POOL for reject in counted)),
        "unlabelled": dict(Counter(r.split or POOL for r in notes.rejects if r.kind == "unlabelled")),
        "kinds": dict(Counter(reject.kind for reject in notes.rejects)),
        "shown": [
            _printable(f"{r.name}: {r.reason.removeprefix(r.name + ': ')}")
            for r in (counted or notes.rejects)[:_SHOWN]
        ],
        "repairs": dict(notes.repairs),
        "skipped": dict(notes.skipped),
        "guesses": dict.fromkeys(map(_printable, notes.guesses), 1),
    }


def _tally_batch(batch: Batch) -> dict[str, Any]:
    refs = batch.refs
    tally: dict[str, Any] = _tally_notes(batch.notes) | {
        "records": {},
        "classes": {},
    }
    if "group" in refs.column_names:
        tally["grouped"] = len(refs) - refs["group"].null_count
    ready = refs["split"].fill_null(POOL) if "split" in refs.column_names else pa.repeat(POOL, len(refs))
    for split in pc.unique(ready).to_pylist():
        chosen = pc.equal(ready, split)
        tally["records"][split] = pc.sum(chosen).as_py()
        if "classes" in refs.column_names:
            labels = refs["classes"].filter(chosen)
            # As JSON: Beam would unpack a million names at every step that the handle passes.
            tally["classes"][split] = msgspec.json.encode(class_counts(labels)).decode()
            tally["several"] = tally.get("several", 0) + int((columns.unlist(labels)[1] > 1).sum())
    return tally


def class_counts(classes: columns.Column) -> dict[str, int]:
    """How many records have each class."""
    names, lengths = columns.unlist(classes)
    codes = names.dictionary_encode()
    found, kinds = codes.indices.to_numpy().astype(np.int64), len(codes.dictionary)
    if lengths.max(initial=0) > 1:
        found = np.unique(np.repeat(np.arange(len(lengths)), lengths) * kinds + found) % kinds
    return dict(zip(codes.dictionary.to_pylist(), np.bincount(found, minlength=kinds).tolist(), strict=True))
