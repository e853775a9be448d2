"""--labels and --list: finds the images that the rows of these files name."""

import functools
import itertools
import posixpath
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.name_lists import IMAGE_AND_LABEL, NAME_HEADER, read_name_list
from evenshard.common.name_matching import AMBIGUOUS, MISSING, match_names
from evenshard.common.notes import Reject
from evenshard.common.split_names import TRAIN, split_mentioned
from evenshard.errors import DataError
from evenshard.sources.annotations import label_tables
from evenshard.sources.annotations.base import FoundFile, Matching
from evenshard.sources.annotations.column_values import plain
from evenshard.sources.annotations.label_cells import LabelColumn, are_quantities, as_texts
from evenshard.sources.annotations.label_rows import LabelRows, with_classes, with_rows, with_split
from evenshard.sources.annotations.label_tables import LabelTable, SideFile
from evenshard.sources.images.samples import Samples, is_set

_NAME_COLUMNS_TRIED = 4
_FILE_NAME = "file_name"  # in Hugging Face's metadata files
_OWNER = "/sample"


def follow_lists(samples: Samples, matching: Matching) -> Samples:
    """The listed samples alone, with the classes that the lists give."""
    notes, every, labels = matching.notes, [], list[str]()
    for file in label_tables.side_files(matching.options.list, matching.work):
        look_up = functools.partial(_rows, file, samples=samples, matching=matching)
        listed = read_name_list(file.data, file.where, look_up)
        _note_unmatched(file, pa.array(listed.names), listed.lines, listed.rows, matching)
        every.append(listed.rows[listed.rows >= 0])
        samples = with_split(samples, every[-1], file.split, file.where)
        labels += itertools.compress(listed.labels, (listed.rows >= 0).tolist())
    rows = np.concatenate(every)
    taken, first = np.unique(rows, return_index=True)
    if len(rows) > len(taken):
        notes.repairs["names listed twice taken once"] += len(rows) - len(taken)
    if len(samples) > len(taken):
        notes.skipped["images not in --list"] += len(samples) - len(taken)
    if not matching.build.shuffle:
        taken = taken[np.argsort(first)]
    places = np.zeros(len(samples), np.int64)
    places[taken] = np.arange(len(taken))
    matching.selected, options = True, matching.options
    if not any(labels) or options.boxes or matching.mask_files or options.no_label:
        return samples.take(taken)
    return with_classes(samples.take(taken), _listed_classes(labels, matching), places[rows], matching)


def _listed_classes(labels: list[str], matching: Matching) -> pa.Array:
    cells, options = pa.array(labels, pa.string()), matching.options
    if options.regression or (options.regression is None and are_quantities(cells)):
        raise DataError(
            "--list gives classes, and these labels are numbers to predict: give the file as --labels"
        )
    classes = LabelColumn(cells, "labels" if _are_numbers(labels) else "label", "--list").classes(matching)
    # Such as the corners of a box after each name.
    lengths = set(columns.unlist(classes)[1][is_set(classes)].tolist())
    if len(lengths) == 1 and min(lengths) > 2 and len(labels) > 1 and not options.label_separator:
        raise DataError(
            f'every line of --list has {min(lengths)} labels, such as "{labels[0][:60]}". If these are columns, '
            "give the file as --labels; if they are classes, pass --label-separator"
        )
    return classes


def _are_numbers(labels: list[str]) -> bool:
    return all(re.fullmatch(r"[\d\s,;|]*", label) for label in set(labels))


def join_labels(samples: Samples, matching: Matching) -> Samples:
    """--labels."""
    matched = []
    for file in label_tables.side_files(matching.options.labels, matching.work):
        labels = label_tables.read_label_table(file)
        key, rows = _name_column(file, labels.table, samples, matching)
        if labels.table.num_columns == 1:
            raise DataError(f"{file.where} has names and no labels: give it as --list")
        matching.guess(f'image names from the column "{key}"')
        matched.append((file, labels, key, rows))
    return _with_tables(samples, matched, matching)


def join_metadata(samples: Samples, files: Iterable[FoundFile], matching: Matching) -> Samples:
    """Hugging Face's `metadata.csv` or `metadata.jsonl`, whose `file_name` is a path from its own folder."""
    matched = []
    for file in (label_tables.side_file(*each, matching.work) for each in files):
        if _FILE_NAME.encode() not in file.data:  # some other table of that name
            continue
        labels = label_tables.read_label_table(file)
        if _FILE_NAME in labels.table.column_names:
            folder = file.where[: file.where.rfind("/") + 1]
            names = pc.replace_substring_regex(as_texts(plain(labels.table[_FILE_NAME])), r"^\./", "")
            rows = _rows(file, pc.binary_join_element_wise(folder, names, ""), samples, matching)
            matching.guess(f"{posixpath.basename(file.where)} describes the images beside it")
            matching.count_as_used([file.where])
            matched.append((file, labels, _FILE_NAME, rows))
    return _with_tables(samples, matched, matching) if matched else samples


def _with_tables(
    samples: Samples, matched: list[tuple[SideFile, LabelTable, str, np.ndarray]], matching: Matching
) -> Samples:
    """Each file comes with its table, its column of names, and the sample of each row."""
    tables, where = [], matched[0][0].where
    for file, labels, key, rows in matched:
        matching.notes.rejects += labels.rejects
        _note_unmatched(file, as_texts(plain(labels.table[key])), labels.lines, rows, matching)
        samples = with_split(samples, rows[rows >= 0], file.split, file.where)
        table = {name: plain(labels.table[name]) for name in labels.table.column_names if name != key}
        tables.append(pa.table(table | {_OWNER: rows}).filter(rows >= 0))
    separators = [labels.separator for _, labels, _, _ in matched]
    if any(separators) and not all(separators):
        raise DataError(f"{where} and the other label files are not all CSV: save them in one format")
    whole = label_tables.concat(tables, "labels")
    named = {name: columns.whole(whole[name]) for name in whole.column_names}
    owners = named.pop(_OWNER).to_numpy()
    return with_rows(samples, LabelRows(where, named, owners, separators[-1]), matching)


def _name_column(
    file: SideFile, table: pa.Table, samples: Samples, matching: Matching
) -> tuple[str, np.ndarray]:
    """The first that names most of its rows' images: file names before usual headers before the rest."""
    names = [name for name in table.column_names if name not in matching.options.label_columns]
    names = [name for name in names if not pa.types.is_nested(table[name].type)] or table.column_names

    def rank(name: str) -> tuple[bool, bool, bool]:
        looks = IMAGE_AND_LABEL.fullmatch(as_texts(plain(table[name][:1]))[0].as_py())
        return not looks, not NAME_HEADER.fullmatch(name), name.lower() in ("id", "name")

    tried = []
    for name in sorted(names, key=rank)[:_NAME_COLUMNS_TRIED]:
        tried.append((name, _rows(file, as_texts(plain(table[name])), samples, matching)))
        if (tried[-1][1] != MISSING).mean() > 0.5:
            break
    return max(tried, key=lambda each: (each[1] != MISSING).sum())


def _rows(file: SideFile, names: columns.Column, samples: Samples, matching: Matching) -> np.ndarray:
    """The sample that each name means. A name that several splits hold means the one that the file is for."""

    def look_up(names: columns.Column, among: np.ndarray) -> np.ndarray:
        rows = match_names(names, samples.path.take(among))
        if matching.options.channels and len(lost := np.flatnonzero(rows == MISSING)):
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
        if not file.split:
            matching.guess(
                f"a name in {posixpath.basename(file.where)} that several splits hold means {split}"
            )
    return rows


def _note_unmatched(
    file: SideFile, names: columns.Column, lines: np.ndarray, rows: np.ndarray, matching: Matching
) -> None:
    any_matched = (rows >= 0).any()
    for i in np.flatnonzero(rows < 0):
        name, place = names[i].as_py(), f"{file.where} line {lines[i]}"
        if rows[i] == AMBIGUOUS:
            raise DataError(f'{place}: "{name}" fits several images: give its folder too')
        problem = f'{place}: no file "{name}" under --input'
        if matching.selected:
            matching.notes.skipped["labels of images that are in no list"] += 1
        elif not any_matched:
            raise DataError(f"{problem}, nor any other that it names (is --input the right folder?)")
        else:
            matching.notes.rejects.append(Reject(name, problem, file.split))
