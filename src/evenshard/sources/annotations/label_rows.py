"""Gives samples the splits, classes and features in the rows that were matched to them."""

import dataclasses
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.formatting import some
from evenshard.common.split_names import TRAIN, any_split_name, split_of_folder
from evenshard.errors import DataError
from evenshard.sources.annotations import column_values, label_choice
from evenshard.sources.annotations.base import Matching
from evenshard.sources.annotations.label_cells import LabelColumn, are_quantities, as_texts
from evenshard.sources.images.samples import CLASSES, COLUMN, Samples, is_set


@dataclasses.dataclass(frozen=True)
class DeclaredClasses:
    """A column of numbers whose names are in its file's metadata."""

    classes: pa.Array  # for each row, a list of names
    numbers: dict[str, int] | None  # None where the files disagree


@dataclasses.dataclass(frozen=True)
class LabelRows:
    where: str
    columns: dict[str, pa.Array]
    owners: np.ndarray  # the sample of each row
    separator: str | None = None  # as in LabelTable
    declared: dict[str, DeclaredClasses] = dataclasses.field(default_factory=dict)


def with_rows(samples: Samples, rows: LabelRows, matching: Matching, gives_label: bool = True) -> Samples:
    samples, rows = _with_split_column(samples, rows, matching)
    chosen, features = _label_columns(rows, matching) if gives_label else [], dict(rows.columns)
    if chosen and _is_target(chosen, rows, matching):
        matching.settle(target=chosen[0])
        matching.unlabelled_because = f'it has no value in the column "{chosen[0]}"'
        samples = samples.replace(classes=pa.nulls(len(samples), CLASSES))
    elif chosen:
        samples = with_classes(samples, _classes(chosen, rows, matching), rows.owners, matching)
        features = {name: column for name, column in features.items() if name not in chosen}
    elif matching.options.regression and gives_label:
        raise DataError(f"--regression: name the column of {rows.where} to predict with --label")
    return _with_features(samples, dataclasses.replace(rows, columns=features), matching)


def _with_split_column(samples: Samples, rows: LabelRows, matching: Matching) -> tuple[Samples, LabelRows]:
    for name, column in rows.columns.items():
        if name.lower() != "split" or name in matching.options.label_columns:
            continue
        cells = as_texts(column).to_numpy(zero_copy_only=False)
        values = sorted(set(cells))
        if not any(map(split_of_folder, values)):
            continue
        others = dataclasses.replace(rows, columns={k: v for k, v in rows.columns.items() if k != name})
        if not matching.options.labels and (matching.build.split or is_set(samples.split).any()):
            break  # in a table that was found by itself, it stays a feature
        if matching.build.split:
            matching.guess(f'the column "{name}" is left out, as --split divides the images')
            return samples, others
        if "" in values:
            image = samples.name[rows.owners[cells == ""][0]]
            raise DataError(f'{rows.where}: {image} has no value in the column "{name}": give it a split')
        matching.guess(f'splits from the column "{name}"')
        for value in values:
            samples = with_split(
                samples, rows.owners[cells == value], any_split_name(value), f"the column {name}"
            )
        return samples, others
    return samples, rows


def with_split(samples: Samples, rows: np.ndarray, split: str | None, where: str) -> Samples:
    """`where` puts these samples in a split, which must be the one that they have, if any."""
    if not split:
        return samples
    clashing = pc.not_equal(samples.split.take(rows), split).fill_null(False).to_numpy(zero_copy_only=False)
    for row in rows[clashing][:1]:
        raise DataError(
            f"{where} puts {samples.name[row]} in {split}, but it is in {samples.split[row]} already"
        )
    return samples.replace(
        split=pc.if_else(np.bincount(rows, minlength=len(samples)) > 0, split, samples.split)
    )


def _label_columns(rows: LabelRows, matching: Matching) -> list[str]:
    """One; or several of 0 and 1, which are a class each; or none."""
    options = matching.options
    if options.label:
        return label_choice.named_columns(rows.columns, options.label_columns, rows.where)
    if (
        options.no_label
        or options.boxes
        or options.label_from
        or not (options.labels or matching.seeks_label)
    ):
        return []
    table = {name: column for name, column in rows.columns.items() if name != matching.build.group_column}
    # A table that the user did not give as labels may be about anything.
    likely = {
        k: v
        for k, v in table.items()
        if options.labels or k in rows.declared or k.lower() in ("label", "labels")
    }
    chosen = label_choice.usual_column(likely, rows.declared, rows.where)
    if options.labels and not chosen:
        chosen = label_choice.only_columns(table, rows.where)
    if len(chosen) > 1:
        matching.guess(f"a class from each column of 0 and 1: {some(chosen, 5)}")
    elif chosen:
        role = "a number to predict" if _is_target(chosen, rows, matching) else "classes"
        matching.guess(f'{role} from the column "{chosen[0]}"')
    elif table:
        matching.guess(f"no column is a class ({some(table, 5)}): --label names one")
    return chosen


def _is_target(chosen: list[str], rows: LabelRows, matching: Matching) -> bool:
    regression = matching.options.regression
    if regression is not None:
        return regression
    return len(chosen) == 1 and chosen[0] not in rows.declared and are_quantities(rows.columns[chosen[0]])


def _classes(chosen: list[str], rows: LabelRows, matching: Matching) -> pa.Array:
    """Of each row."""
    name = chosen[0]
    if len(chosen) > 1:
        # A class that no image has keeps its number, and integers keep their values.
        if not all(map(str.isdecimal, chosen)):
            matching.class_numbers = {name: number for number, name in enumerate(sorted(chosen))}
        flags = np.stack([_flags(name, rows) for name in chosen], axis=1)
        return columns.lists(pa.array(chosen).take(np.nonzero(flags)[1]), flags.sum(axis=1))
    if name in rows.declared:
        matching.class_numbers = rows.declared[name].numbers
        return rows.declared[name].classes
    return LabelColumn(rows.columns[name], name, f'the column "{name}"').classes(matching)


def _flags(name: str, rows: LabelRows) -> np.ndarray:
    for cell in label_choice.other_than_flags(rows.columns[name])[:1]:
        raise DataError(
            f'{rows.where}: the column "{name}" holds "{cell[:40]}". Where --label names several columns, each '
            "must hold only 0 and 1"
        )
    return pc.match_substring_regex(as_texts(rows.columns[name]), "^[1tT]").to_numpy(zero_copy_only=False)


def with_classes(samples: Samples, classes: pa.Array, owners: np.ndarray, matching: Matching) -> Samples:
    """From the classes of each row, and the sample that owns it."""
    given = _by_sample(classes, owners, len(samples))
    names = set(pc.unique(columns.unlist(given)[0]).to_pylist())
    if not names and matching.options.labels:
        raise DataError(
            "--labels gives no image a class: its label column is empty. Name another with --label"
        )
    if not names:  # a test set alone
        return samples
    if columns.unlist(given)[1].max() > columns.unlist(classes)[1].max():
        matching.guess("an image on several rows has the classes of them all")
    matching.settle(integer_labels=True)
    matching.seeks_label = False
    matching.unlabelled_because = matching.unlabelled_because or "no label file gives it one"
    return samples.replace(
        classes=_or_of_folders(given, names, samples, matching) if given.null_count else given
    )


def _or_of_folders(given: pa.Array, names: set[str], samples: Samples, matching: Matching) -> columns.Column:
    """A split in which nothing is `given` keeps its folders' classes, if it is train or shares their `names`."""
    own, splits = samples.classes, pc.unique(samples.split).to_pylist()
    for split in splits:
        here = pc.is_in(samples.split, pa.array([split], pa.string()))
        if is_set(given.filter(here)).any():
            continue
        own_names = set(pc.unique(columns.unlist(own.filter(here))[0]).to_pylist())
        spelled = _spelled_as(own_names, names)
        trains = split == TRAIN or (split is None and TRAIN not in splits)
        if trains and not own_names:
            name = samples.name.filter(here)[0]
            raise DataError(
                f"no image of train has a label, such as {name}: add its labels, or pass --no-label"
            )
        renamed = {(matching.build.label_map or {}).get(name, name) for name in spelled.values()}
        if own_names and (trains or names & (renamed | set(spelled.values()))):
            matching.guess(f"{split or TRAIN} is in no label file, and has the classes of its folders")
            given = pc.if_else(here, _renamed(own, spelled), given)
    return given


def _spelled_as(folders: set[str], labels: set[str]) -> dict[str, str]:
    """Each folder's class: 00002 is 2 where the label file has no zeros in front."""
    numbered = all(re.fullmatch("[0-9]{1,18}", name) for name in folders | labels)
    by_number = {int(label): label for label in labels} if numbered else {}
    if len(by_number) < len(labels):
        return {folder: folder for folder in folders}
    padded = any(label != str(number) for number, label in by_number.items())
    return {name: by_number.get(int(name), name if padded else str(int(name))) for name in folders}


def _renamed(classes: columns.Column, names: dict[str, str]) -> pa.Array:
    values, lengths = columns.unlist(classes)
    codes = values.dictionary_encode()
    renamed = pa.array([names.get(name, name) for name in codes.dictionary.to_pylist()], pa.string())
    starts = pa.array(columns.offsets_of(lengths), pa.int32())
    return pa.ListArray.from_arrays(starts, renamed.take(codes.indices), mask=pa.array(~is_set(classes)))


def _by_sample(classes: pa.Array, owners: np.ndarray, count: int) -> pa.Array:
    """All the classes that any row gives each sample, once each. Null where no row gives it a list."""
    values, lengths = columns.unlist(classes)
    codes = values.dictionary_encode()
    owner = np.repeat(owners, lengths)
    first = np.sort(np.unique(owner * len(codes.dictionary) + codes.indices.to_numpy(), return_index=True)[1])
    first = first[np.argsort(owner[first], kind="stable")]
    starts = pa.array(columns.offsets_of(np.bincount(owner[first], minlength=count)), pa.int32())
    lacking = np.bincount(owners[is_set(classes)], minlength=count) == 0
    return pa.ListArray.from_arrays(starts, values.take(first).cast(pa.string()), mask=pa.array(lacking))


def _with_features(samples: Samples, rows: LabelRows, matching: Matching) -> Samples:
    for column in column_values.typed(rows.columns, rows.separator):
        values, feature = column_values.by_sample(column, rows.owners, len(samples))
        name = feature.name
        if name.startswith("image/"):
            raise DataError(f'{rows.where}: the column "{name}" would hide a key of the record: rename it')
        if COLUMN + name in samples.values:
            raise DataError(f'{rows.where}: the images have a column "{name}" already: rename it')
        if name == matching.settings.target and feature.dtype in ("string", "bytes"):
            raise DataError(f'--regression: the column "{name}" of {rows.where} holds text, not only numbers')
        samples = samples.with_values({COLUMN + name: values})
        matching.settle(features=(*matching.settings.features, feature))
    return samples
