"""The steps that say where near copies ended up. Most of a dataset may be such, so they stay in columns."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.hashing import hash_texts
from evenshard.plan.links import positions_in
from evenshard.steps.copies import Copies
from evenshard.steps.dataset_summary import DatasetSummary
from evenshard.steps.job import Job, ShuffleBlock, opened
from evenshard.steps.references import Assigned, Refs

_EXAMPLES, _SHOWN = 12, 4
_FAULTS = ("across_splits", "labels_disagree")


@dataclasses.dataclass(frozen=True)
class Sightings:
    """In one batch."""

    members: ShuffleBlock | None  # a table of the records that have near copies
    look_alikes: Counter[str]  # by split


@dataclasses.dataclass(frozen=True)
class CopiesReport:
    by_split: dict[str, dict[str, Any]]  # `near_copies` in statistics.json
    listing: bytes  # near_copies.jsonl


def sightings(job: Job, batch: Assigned, summary: DatasetSummary, copies: Copies) -> Sightings:
    refs, splits = Refs(summary, batch.handle), pa.array(list(summary.splits)).take(batch.splits)
    if (column := refs.get("content")) is None:
        return Sightings(None, Counter())
    content = column.to_numpy()
    alike = Counter(splits.filter(positions_in(copies.look_alikes, content) >= 0).to_pylist())
    rows = np.flatnonzero(positions_in(copies.links.members, content) >= 0)
    if not len(rows):
        return Sightings(None, alike)
    table = refs.table
    classes = (
        table["classes"] if "classes" in table.column_names else pa.nulls(len(table), pa.list_(pa.string()))
    )
    names, splits, classes = table["name"].take(rows), splits.take(rows), classes.take(rows)
    entries = [
        msgspec.json.encode({"name": name, "split": split, "classes": sorted(set(own or ()))})
        for name, split, own in zip(names.to_pylist(), splits.to_pylist(), classes.to_pylist(), strict=True)
    ]
    members = {
        "leader": copies.links.leader_of(content[rows]),
        "content": content[rows],
        "name": names.cast(pa.large_string()),
        "split": splits,
        "classes": classes,
        "entry": pa.array(entries, pa.large_binary()),
    }
    packed = np.frombuffer(columns.pack(pa.table(members), compress=False), np.uint8)
    return Sightings(job.send([[packed]])[0], alike)


def report(job: Job, seen: Iterable[Sightings], summary: DatasetSummary) -> CopiesReport:
    seen = list(seen)
    alike = sum((batch.look_alikes for batch in seen), Counter[str]())
    by_split: dict[str, dict[str, Any]] = {
        split: {"records": 0, **dict.fromkeys(_FAULTS, 0), "look_alikes": alike[split], "examples": []}
        for split in summary.splits
    }
    tables = [columns.unpack(opened(batch.members)) for batch in seen if batch.members is not None]
    if not tables:
        return CopiesReport(by_split, b"")
    members, bounds = _in_sets(pa.concat_tables(tables))
    starts, sizes = bounds[:-1], np.diff(bounds)
    splits = pc.index_in(members["split"], pa.array(list(by_split))).to_numpy()
    across = np.minimum.reduceat(splits, starts) != np.maximum.reduceat(splits, starts)
    disagree = _disagree(members, starts)
    lines = _lines(members["entry"], bounds, across, disagree)
    for number, counts in enumerate(by_split.values()):
        here = splits == number
        counts["records"] = int(here.sum())
        for key, is_so in zip(_FAULTS, (across, disagree), strict=True):
            counts[key] = int((here & np.repeat(is_so, sizes)).sum())
        shown = np.flatnonzero(here[starts] & (across | disagree))[:_EXAMPLES]
        counts["examples"] = list(map(_example, lines.take(shown).to_pylist()))
    return CopiesReport(by_split, columns.unbinary(lines)[0].tobytes())


def _in_sets(members: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """Set by set, all in the order of their names; and the sets' bounds."""
    order = pc.sort_indices(members, [("name", "ascending"), ("split", "ascending")]).to_numpy()
    sets = pa.array(members["leader"].to_numpy()[order]).dictionary_encode().indices.to_numpy()
    grouped = np.argsort(sets, kind="stable")
    return members.drop_columns("name").take(order[grouped]), columns.runs(sets[grouped])


def _disagree(members: pa.Table, starts: np.ndarray) -> np.ndarray:
    """For each set, of its pictures: tiles that were cut from one may well differ."""
    names, lengths = columns.unlist(members["classes"])
    pictures = columns.whole(members["content"]).dictionary_encode().indices.to_numpy()
    classes = names.dictionary_encode()
    kinds = max(1, len(classes.dictionary))
    pairs = np.unique(np.repeat(pictures.astype(np.int64), lengths) * kinds + classes.indices.to_numpy())
    sums = np.zeros(len(members), np.uint64)  # a hash of each picture's classes, or 0
    np.add.at(sums, pairs // kinds, hash_texts(classes.dictionary)[pairs % kinds])
    own = sums[pictures]
    most = np.repeat(np.maximum.reduceat(own, starts), np.diff(starts, append=len(own)))
    return np.logical_or.reduceat((own != 0) & (own != most), starts)


def _lines(entries: columns.Column, bounds: np.ndarray, across: np.ndarray, disagree: np.ndarray) -> pa.Array:
    heads = [
        msgspec.json.encode({_FAULTS[0]: first, _FAULTS[1]: second, "records": []}).removesuffix(b"]}")
        for first in (False, True)
        for second in (False, True)
    ]
    comma, tail, nothing = (pa.scalar(text, pa.large_binary()) for text in (b",", b"]}\n", b""))
    records = pc.binary_join(pa.LargeListArray.from_arrays(bounds, columns.whole(entries)), comma)
    head = pa.array(heads, pa.large_binary()).take(2 * across + disagree)
    return pc.binary_join_element_wise(head, records, tail, nothing)


def _example(line: bytes) -> list[dict[str, Any]]:
    """One record for each way in which those of a set differ."""
    records = msgspec.json.decode(line)["records"]
    return list({(own["split"], *own["classes"]): own for own in records}.values())[:_SHOWN]
