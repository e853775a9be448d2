"""--labels and --list: files that name images, and give them classes."""

import dataclasses
import functools
import itertools
import posixpath
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.name_lists import IMAGE_AND_LABEL, NAME_HEADER, read_name_list
from evenshard.common.name_matching import AMBIGUOUS, MISSING, match_names
from evenshard.common.notes import Notes, Reject
from evenshard.common.option_spec import Input
from evenshard.common.split_names import TRAIN, any_split_name, split_mentioned, split_of_folder
from evenshard.errors import DataError
from evenshard.sources.annotations.base import Matching
from evenshard.sources.annotations.label_cells import are_quantities, classes_of, label_columns
from evenshard.sources.images.samples import CLASSES, COLUMN, Samples
from evenshard.storage import files


@dataclasses.dataclass(frozen=True)
class _File:
    where: str
    split: str | None
    data: bytes


def _read(inputs: tuple[Input, ...], work: str) -> Iterator[_File]:
    for given in inputs:
        found = [
            info for name, info in files.find(given) if info.path == given.path or not files.is_clutter(name)
        ]
        if not found:
            raise DataError(f"{given.path} holds no file: name the list or label file itself")
        for info in found:
            file = files.inflated(files.loose(info.path, info), work)
            with file.open() as opened:
                yield _File(info.path, given.split, opened.read(file.size))


def _rows(file: _File, names: columns.Column, samples: Samples) -> np.ndarray:
    """The sample that each name means. A name that several splits hold means the one that the file is for."""

    def look_up(names: columns.Column, among: np.ndarray) -> np.ndarray:
        rows = match_names(names, samples.path.take(among))
        if samples.id.null_count < len(samples) and len(lost := np.flatnonzero(rows == MISSING)):
            rows[lost] = match_names(names.take(lost), samples.id.take(among))
        rows[rows >= 0] = among[rows[rows >= 0]]
        return rows

    rows = look_up(names, np.arange(len(samples)))
    if len(unsure := np.flatnonzero(rows == AMBIGUOUS)):
        split = file.split or split_mentioned(posixpath.basename(file.where)) or TRAIN
        again = look_up(
            names.take(unsure), np.flatnonzero(samples.split.to_numpy(zero_copy_only=False) == split)
        )
        rows[unsure] = np.where(again == MISSING, AMBIGUOUS, again)
    return rows


def _note_unmatched(
    file: _File, names: columns.Column, lines: np.ndarray, rows: np.ndarray, notes: Notes
) -> None:
    for i in np.flatnonzero(rows < 0):
        name = names[i].as_py()
        if rows[i] == AMBIGUOUS:
            raise DataError(
                f'{file.where} line {lines[i]}: "{name}" fits several images: give its folder too'
            )
        problem = f'{file.where} line {lines[i]}: no file "{name}" under --input'
        if not (rows >= 0).any():
            raise DataError(f"{problem}, nor any other that it names (is --input the right folder?)")
        notes.rejects.append(Reject(name, problem, file.split))


def _with_splits(samples: Samples, claims: list[tuple[str, np.ndarray, str | None]]) -> Samples:
    """Each claim is a file, the rows that it names, and its split."""
    splits = samples.split.to_numpy(zero_copy_only=False).copy()
    for where, rows, split in claims:
        if split:
            for row in rows[(splits[rows] != split) & np.not_equal(splits[rows], None)][:1]:  # type: ignore[call-overload]
                raise DataError(
                    f"{where} puts {samples.name[row]} in {split}, but it is in {splits[row]} already"
                )
            splits[rows] = split
    return samples.replace(split=pa.array(splits, pa.string()))


def follow_lists(samples: Samples, matching: Matching) -> Samples:
    """The listed samples alone."""
    inputs, keep_order, notes, work = (
        matching.options.list,
        not matching.build.shuffle,
        matching.notes,
        matching.work,
    )
    claims, labels, own = [], list[str](), samples.classes
    for file in _read(inputs, work):
        listed = read_name_list(file.data, file.where, functools.partial(_rows, file, samples=samples))
        _note_unmatched(file, pa.array(listed.names), listed.lines, listed.rows, notes)
        claims.append((file.where, listed.rows[listed.rows >= 0], file.split))
        labels += itertools.compress(listed.labels, (listed.rows >= 0).tolist())
    rows = np.concatenate([found for _, found, _ in claims])
    samples = _with_splits(samples, claims)
    if any(labels):
        given = _by_sample(classes_of(pa.array(labels), "labels"), rows, len(samples))
        samples = samples.replace(classes=given)
        matching.settle(integer_labels=True)
    taken, first = np.unique(rows, return_index=True)
    notes.repairs.update(
        {"names listed twice taken once": len(rows) - len(taken)} if len(rows) > len(taken) else {}
    )
    notes.skipped.update(
        {"images not in --list": len(samples) - len(taken)} if len(samples) > len(taken) else {}
    )
    order = taken[np.argsort(first)] if keep_order else taken
    return _with_folder_classes(samples.take(order), own.take(order))


def join_labels(samples: Samples, matching: Matching) -> Samples:
    from evenshard.sources.tables.sheet import read_sheet, typed_columns

    inputs, label, notes, work = (
        matching.options.labels,
        matching.options.label,
        matching.notes,
        matching.work,
    )
    tables, claims, own, divided = [], [], samples.classes, bool(matching.build.split)
    for file in _read(inputs, work):
        sheet = read_sheet(file.data, file.where)
        notes.rejects += sheet.rejects
        table = sheet.table.select([name for name in sheet.table.column_names if name])
        if not len(table):
            raise DataError(f"{file.where} has no rows")
        key, rows = _name_column(file, table, label, samples)
        _note_unmatched(file, table[key], sheet.lines, rows, notes)
        tables.append(table.drop_columns(key).append_column("/row", pa.array(rows)).filter(rows >= 0))
        claims.append((file.where, rows[rows >= 0], file.split))
    table = pa.concat_tables(tables, promote_options="default")
    rows, table = table["/row"].to_numpy(), table.drop_columns("/row")
    texts = {name: columns.whole(table[name]).fill_null("") for name in table.column_names}
    for name in [name for name in texts if name.lower() == "split" and name != label]:
        values = pc.unique(texts[name]).to_pylist()
        if any(map(split_of_folder, values)):
            column = texts.pop(name).to_numpy(zero_copy_only=False)
            if "" in values and not divided:
                image = samples.name[rows[column == ""][0]]
                raise DataError(
                    f'{inputs[0].path}: {image} has no value in the column "{name}": give it a split'
                )
            claims += [
                (f"the column {name}", rows[column == v], any_split_name(v)) for v in values if not divided
            ]
    samples = _with_splits(samples, claims)

    target, chosen = None, label_columns(texts, label, inputs[0].path)
    if len(chosen) > 1:  # a column of 0 and 1 for each class
        marked = np.stack(
            [pc.starts_with(texts.pop(name), "1").to_numpy(zero_copy_only=False) for name in chosen], 1
        )
        classes = columns.lists(pa.array(chosen).take(np.nonzero(marked)[1]), marked.sum(axis=1))
        samples = samples.replace(classes=_by_sample(classes, rows, len(samples), empty_is_label=True))
    elif are_quantities(texts[chosen[0]]):
        target = chosen[0]
    else:
        classes = classes_of(texts.pop(chosen[0]), chosen[0])
        samples = samples.replace(classes=_by_sample(classes, rows, len(samples)))
    first = np.full(len(samples), -1)
    first[rows[::-1]] = np.arange(len(rows))[::-1]
    features = []
    for name, (values, feature) in zip(texts, typed_columns(texts, sheet.separator), strict=True):
        if name.startswith("image/"):
            raise DataError(
                f'{inputs[0].path}: the column "{name}" would hide a key of the record: rename it'
            )
        samples = samples.with_values({COLUMN + name: values.take(pa.array(first, mask=first < 0))})
        features.append(feature)
    matching.settle(features=tuple(features), target=target, integer_labels=True)
    return (
        samples.replace(classes=pa.nulls(len(samples), CLASSES))
        if target
        else _with_folder_classes(samples, own)
    )


def _with_folder_classes(samples: Samples, own: columns.Column) -> Samples:
    """A split that no file labels keeps its folders' classes, if they are of the same kind as the files'."""
    given = samples.classes
    for split in pc.unique(samples.split).to_pylist() if given.null_count else ():
        here = pc.is_in(samples.split, pa.array([split], pa.string()))
        names = columns.unlist(own.filter(here))[0]
        if (
            pc.all(given.filter(here).is_null()).as_py()
            and pc.any(pc.is_in(names, columns.unlist(given)[0])).as_py()
        ):
            given = pc.if_else(here, own, given)
    return samples.replace(classes=given)


def _name_column(file: _File, table: pa.Table, label: str | None, samples: Samples) -> tuple[str, np.ndarray]:
    """The first that names most of its rows' images: file names before usual headers before the rest."""

    def rank(name: str) -> tuple[bool, bool, bool]:
        looks = IMAGE_AND_LABEL.fullmatch(table[name][0].as_py())
        return not looks, not NAME_HEADER.fullmatch(name), name.lower() in ("id", "name")

    tried = []
    for name in sorted((n for n in table.column_names if n != label or table.num_columns == 1), key=rank)[:4]:
        tried.append((name, _rows(file, table[name], samples)))
        if (tried[-1][1] != MISSING).mean() > 0.5:
            break
    return max(tried, key=lambda each: (each[1] != MISSING).sum())


def _by_sample(classes: pa.Array, rows: np.ndarray, count: int, empty_is_label: bool = False) -> pa.Array:
    """All the classes that any line gives each sample, once each; null for a sample with none."""
    values, lengths = columns.unlist(classes)
    codes = values.dictionary_encode()
    owner = np.repeat(rows, lengths)
    first = np.sort(np.unique(owner * len(codes.dictionary) + codes.indices.to_numpy(), return_index=True)[1])
    first = first[np.argsort(owner[first], kind="stable")]
    counts = np.bincount(owner[first], minlength=count)
    lacking = np.bincount(rows, minlength=count) == 0 if empty_is_label else counts == 0
    starts = pa.array(columns.offsets_of(counts).astype(np.int32))
    return pa.ListArray.from_arrays(starts, values.take(first).cast(pa.string()), mask=pa.array(lacking))
