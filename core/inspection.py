"""Lists the input and inspects it. Each batch is saved, so that a second try need not read it again."""

import dataclasses
import os
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.core import columns, storage
from evenshard.core.hashing import digest
from evenshard.core.job import Job
from evenshard.core.layout import Layout
from evenshard.core.model import Batch, Listing, Notes, Reject, Task
from evenshard.core.tally import merge

POOL = ""  # stands for the split of records that have no ready-made one
CARGO = ".cargo"
_SHOWN = 3


@dataclasses.dataclass(frozen=True)
class Ticket:
    """Stands for a saved batch in the pipeline."""

    index: int  # the task's place in the input's order; -1 for what listing noted
    path: str  # less its suffix
    suffixes: tuple[str, ...]
    series: str | None = None
    rows: int = 0
    layout: str | None = None  # a digest
    # records, classes and rejects by ready-made split; votes; repairs; skipped; input_bytes; shown
    tally: dict[str, Any] = dataclasses.field(default_factory=dict)

    def refs(self) -> pa.Table:
        return columns.unpack(storage.load(self.path + ".refs"))

    def cargo(self) -> pa.Table | None:
        return self.mapped_cargo()[0]

    def mapped_cargo(self) -> tuple[pa.Table, pa.Buffer] | tuple[None, None]:
        """Also the file's bytes, which the table's columns point into."""
        if CARGO not in self.suffixes:
            return None, None
        mapped = storage.load(self.path + CARGO)
        return columns.unpack(mapped), mapped

    def rejects(self) -> bytes:
        return storage.read(self.path + ".rejects") if ".rejects" in self.suffixes else b""


@dataclasses.dataclass(frozen=True)
class Listed:
    """A Listing whose notes have been saved."""

    listing: Listing
    ticket: Ticket


def scan(job: Job, piece: tuple[int, Any]) -> tuple[int, Any]:
    return piece[0], job.source.scan(piece[1], job.work)


def arrange(job: Job, scans: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Task] | Listed]:
    index = 0
    for item in job.source.arrange([found for _, found in sorted(scans, key=lambda pair: pair[0])], job.work):
        if isinstance(item, Task):
            yield index, item
            index += 1
        else:
            rejects = _reject_lines(item.notes.rejects)
            path = storage.join(job.work, "batches", digest(rejects))
            ticket = Ticket(-1, path, _save(path, {".rejects": rejects}), tally=_tally_notes(item.notes))
            yield Listed(dataclasses.replace(item, notes=Notes()), ticket)


def inspect(job: Job, index: int, task: Task, layout: Layout | None = None) -> Ticket:
    stamp = job.stamp(digest(_canonical_pickle(task)), layout, inspection=True)
    path = storage.join(job.work, "batches", stamp)
    if storage.stat(path + ".json"):
        ticket = msgspec.json.decode(storage.read(path + ".json"), type=Ticket)
        if all(storage.stat(path + suffix) for suffix in ticket.suffixes):
            return dataclasses.replace(ticket, index=index, path=path)
    batch = job.source.inspect(task, layout)
    tally = _tally_batch(batch) | {"input_bytes": task.cost}
    if job.build.resplit and "split" in batch.refs.column_names:
        batch = dataclasses.replace(batch, refs=batch.refs.drop_columns("split"))
    suffixes = save_batch(path, batch.refs, batch.cargo) + _save(
        path, {".rejects": _reject_lines(batch.notes.rejects)}
    )
    ticket = Ticket(index, path, suffixes, task.series, batch.rows, _layout_digest(batch.layout), tally)
    storage.write(path + ".json", msgspec.json.encode(dataclasses.replace(ticket, path="")))
    return ticket


def agree(job: Job, votes: Iterable[dict[str, int]]) -> Layout | None:
    """None where nothing could be read; the census says why."""
    total: dict[str, int] = {}
    for each in votes:
        merge(total, each)
    return job.source.agree(dict(sorted(total.items()))) if total else None


def read(job: Job, item: tuple[int, Task]) -> tuple[Task, Ticket]:
    """The first inspection. The task goes along, in case a second is needed."""
    return item[1], inspect(job, *item)


def settle(job: Job, item: tuple[Task, Ticket], layout: Layout | None) -> Ticket:
    """Inspects again a task that was not read as the whole input is."""
    task, ticket = item
    fits = layout is None or ticket.layout in (None, _layout_digest(layout))
    return ticket if fits else inspect(job, ticket.index, task, layout)


def inspect_here(job: Job, most: int | None = None) -> tuple[Listed, list[Task], Layout | None, list[Ticket]]:
    """All these steps in this process: on every task, or on `most` of them, spread over the input."""
    items = list(arrange(job, [scan(job, piece) for piece in enumerate(job.source.find(job.work))]))
    (listed,) = (item for item in items if isinstance(item, Listed))
    tasks = [item[1] for item in items if not isinstance(item, Listed)]
    chosen = np.linspace(0, len(tasks) - 1, min(len(tasks), most or len(tasks))).round().astype(int)
    first = [read(job, (index, tasks[i])) for index, i in enumerate(chosen)]
    layout = agree(job, [ticket.tally["votes"] for _, ticket in first])
    return listed, tasks, layout, [settle(job, item, layout) for item in first]


def save_batch(path: str, refs: pa.Table, cargo: pa.Table | None) -> tuple[str, ...]:
    """The suffixes for its Ticket."""
    tables = {".refs": refs} if cargo is None else {".refs": refs, CARGO: cargo}
    for suffix, table in tables.items():
        with storage.create(path + suffix) as file, pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)
    return tuple(tables)


def _save(path: str, contents: dict[str, bytes]) -> tuple[str, ...]:
    for suffix, data in contents.items():
        if data:
            storage.write(path + suffix, data)
    return tuple(suffix for suffix, data in contents.items() if data)


def _canonical_pickle(task: Task) -> bytes:
    """Equal for equal tasks, whichever of their strings happen to be one object."""
    sink = pa.BufferOutputStream()
    pickler = pickle.Pickler(sink, 4)
    pickler.fast = True
    pickler.dump(task)
    return sink.getvalue().to_pybytes()


def _layout_digest(layout: Layout | None) -> str | None:
    return None if layout is None else digest(msgspec.json.encode(layout))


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
        "kinds": dict(Counter(reject.kind for reject in notes.rejects)),
        "shown": [_printable(f"{r.name}: {r.reason}") for r in (counted or notes.rejects)[:_SHOWN]],
        "repairs": dict(notes.repairs),
        "skipped": dict(notes.skipped),
    }


def _tally_batch(batch: Batch) -> dict[str, Any]:
    refs = batch.refs
    tally: dict[str, Any] = _tally_notes(batch.notes) | {
        "votes": dict(batch.votes),
        "records": {},
        "classes": {},
    }
    ready = refs["split"].fill_null(POOL) if "split" in refs.column_names else pa.repeat(POOL, len(refs))
    for split in pc.unique(ready).to_pylist():
        chosen = pc.equal(ready, split)
        tally["records"][split] = pc.sum(chosen).as_py()
        if "classes" in refs.column_names:
            labels = refs["classes"].filter(chosen)
            tally["classes"][split] = class_counts(labels)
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
