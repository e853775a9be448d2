"""Joins the annotations of `--boxes` to the images."""

import dataclasses
from collections import Counter

import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.common.notes import Notes
from evenshard.common.option_spec import Input
from evenshard.sources.annotations.gather import BoxFiles, gather
from evenshard.sources.annotations.model import BOXES, EXTRAS, PLACES, Annotations
from evenshard.sources.annotations.pairing import Given, Pairing
from evenshard.sources.annotations.split_lists import SplitList, lists_beside


@dataclasses.dataclass(frozen=True)
class JoinedAnnotations:
    table: pa.Table  # row for row with the images: `split`, `keep`, and the `box_*` columns
    notes: Notes
    class_numbers: dict[str, int] | None  # None where the sorted names count from 1
    understood: tuple[str, ...]
    files: dict[str, set[str]]  # the names of those that were used, by the path of their input


def read_annotations(
    inputs: tuple[Input, ...],
    images: pa.Table,
    work: str,
    look_beside: bool = True,
    chosen: bool = False,
    keep_na: bool = False,
) -> JoinedAnnotations:
    """`images` and `chosen` are as for `Pairing`.

    With `look_beside`, images in no split follow the VOC lists that lie beside an `Annotations` folder.
    """
    notes = Notes()
    gathered = gather(inputs, work, notes, keep_na)
    used = {each.given.path: each.used() for each in gathered}
    every = [Given(each.given, annotations) for each in gathered for annotations in each.annotations]
    sets = [each.annotations for each in every]
    notes.guesses += filter(None, map(_guess, sets))
    pairing = Pairing(images, "--boxes", notes, chosen)
    rows = pairing.add(every)
    lists = _split_lists(gathered, look_beside and not any(pairing.splits))
    pairing.follow(lists)
    if lists and (unlisted := pairing.splits.count(None)):
        notes.repairs["images in no split list"] += unlisted
    remedy = ": for a background image, add a row with its name and no box" * (sets[0].format == "box CSV")
    pairing.settle_the_rest("boxes", any(each.format == "YOLO" for each in sets), remedy)

    understood = [*map(_summary, sets[:20]), *(f"{each.file}: {len(each.names):,} names" for each in lists)]
    if unread := [name for each in gathered for name in each.passed_over]:
        understood.append(f"{len(unread):,} files under --boxes hold no boxes, such as {unread[0]}")
    table = _by_image(pairing, sets, rows)
    return JoinedAnnotations(table, notes, _class_numbers(sets, notes), tuple(understood), used)


def _split_lists(gathered: list[BoxFiles], look_beside: bool) -> list[SplitList]:
    lists = [listed for each in gathered if not each.given.split for listed in each.lists if listed.names]
    if lists or not look_beside:
        return lists
    voc = [each.given.path for each in gathered if any(a.format == "Pascal VOC" for a in each.annotations)]
    folders = [path for path in voc if path.rstrip("/").lower().endswith("/annotations")]
    return [listed for folder in folders for listed in lists_beside(folder, "Main")]


def _by_image(pairing: Pairing, sets: list[Annotations], rows: list[np.ndarray]) -> pa.Table:
    """`rows` has the image of each entry of each set."""
    count, tables = len(pairing.names), []
    place, relative = np.full(count, "", object), np.zeros(count, bool)
    for annotations, own in zip(sets, rows, strict=True):
        place[own[own >= 0]], relative[own[own >= 0]] = PLACES[annotations.format], annotations.relative
        owners = own[annotations.boxes["entry"].to_numpy()]
        kept = (owners >= 0) & pairing.keep[owners.clip(0)]
        tables.append(annotations.boxes.set_column(0, BOXES.field(0), [owners]).filter(kept))
    boxes = pa.concat_tables(tables).sort_by("entry")  # a stable sort
    counts, entries = np.bincount(boxes["entry"].to_numpy(), minlength=count), pairing.entries
    if empty := sum(bool(entries[row]) for row in np.flatnonzero(pairing.keep & (counts == 0))):
        pairing.notes.repairs["images annotated with no box kept as background"] += empty
    formats = {annotations.format for annotations in sets}
    wanted = [name for name in BOXES.names[1:] if name not in EXTRAS or EXTRAS[name] in formats]
    sources = [entry and f"{entry.file} {word}" for entry, word in zip(entries, place, strict=True)]
    return pa.table(
        {
            "split": pa.array(pairing.splits, pa.string()),
            "keep": pairing.keep,
            "box_source": pa.array(sources, pa.string()),
            "box_width": np.array([entry.width if entry else 0 for entry in entries], float),
            "box_height": np.array([entry.height if entry else 0 for entry in entries], float),
            "box_relative": relative,
            **{f"box_{name}": columns.lists(columns.whole(boxes[name]), counts) for name in wanted},
        }
    )


def _class_numbers(sets: list[Annotations], notes: Notes) -> dict[str, int] | None:
    """The files' own numbers where they are from 1 and agree; else the sorted names, from 1."""
    declared = sorted({pair for each in sets for pair in each.declared}, key=lambda pair: pair[::-1])
    if not declared:
        return None
    twice = {name for each in sets for name, n in Counter(name for name, _ in each.declared).items() if n > 1}
    if twice:
        notes.repairs["class names declared twice, each made one class"] += len(twice)
    numbers = dict(reversed(declared))  # the lowest, for a name that has several
    used = {name for each in sets for name in each.boxes["class"].unique().to_pylist()}
    agree = len({number for _, number in declared}) == len(declared) and all(
        numbers[name] == number or name in twice for name, number in declared
    )
    if agree and declared[0][1] >= 1 and used <= numbers.keys():
        return dict(sorted(numbers.items(), key=lambda pair: pair[1]))
    notes.guesses.append("box classes are numbered by name, as the files' own numbers clash or include 0")
    return {name: number for number, name in enumerate(sorted(used | numbers.keys()), 1)}


def _guess(annotations: Annotations) -> str:
    in_shares = annotations.relative and annotations.format != "YOLO"
    remarks = filter(None, [annotations.remark, "coordinates run from 0 to 1" * in_shares])
    return (line := "; ".join(remarks)) and f"{annotations.format}: {line}"


def _summary(annotations: Annotations) -> str:
    entries = annotations.entries
    where = "" if annotations.file_per_image or not entries else f" in {entries[0].file}"
    sound = sum(not entry.problem for entry in entries)
    return f"{annotations.format}{where}: {len(annotations.boxes):,} boxes on {sound:,} images"
