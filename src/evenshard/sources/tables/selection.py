"""Finds the columns that an option means."""

import fnmatch
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence

from evenshard.common.formatting import some
from evenshard.errors import DataError, UsageError
from evenshard.format.record_schema import LABEL_KEY, NAME_KEY


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def matching(selector: str, names: Sequence[str]) -> list[str]:
    """By name, else by position, range, name in any case, pattern, or a list of those with commas."""
    if selector in names:
        return [selector]
    if re.fullmatch(r"-?\d{1,9}", selector):
        return [names[int(selector)]] if -len(names) <= int(selector) < len(names) else []
    if span := re.fullmatch(r"(-?\d{1,9})?:(-?\d{1,9})?", selector):
        return list(names[slice(*(int(end) if end else None for end in span.groups()))])
    wanted = folded(selector)
    found = [name for name in names if folded(name) == wanted]
    found = found or [name for name in names if fnmatch.fnmatchcase(name, selector)]
    if not found and "," in selector:
        parts = [matching(part.strip(), names) for part in selector.split(",")]
        return [name for part in parts for name in part] if all(parts) else []
    return found


def select(flag: str, selectors: Iterable[str], names: Sequence[str]) -> list[str]:
    found = []
    for selector in selectors:
        if not (matches := matching(selector, names)):
            raise UsageError(
                f'{flag}: there is no "{selector}" among the {len(names):,} columns: {some(names)}'
            )
        found += matches
    return list(dict.fromkeys(found))


def select_one(flag: str, selector: str | int | None, names: Sequence[str]) -> str | None:
    if selector is None:
        return None
    found = select(flag, [str(selector)], names)
    if len(found) > 1:
        raise UsageError(f'{flag} takes one column, and "{selector}" means {some(found)}')
    return found[0]


def kept(
    names: Sequence[str],
    columns: Iterable[str] | None,
    drop: Iterable[str] | None,
    label: str | None,
    name_column: str | None,
) -> tuple[str, ...]:
    """The columns to store, in the input's order. The label always is; the name has a key of its own."""
    wanted = set(names if columns is None else select("--columns", columns, names))
    wanted -= {*select("--drop", drop or (), names), name_column}
    found = tuple(name for name in names if name in wanted or name == label)
    if not found:
        raise UsageError(f"no column is left to store, of {some(names)}")
    for key in {NAME_KEY, LABEL_KEY}.intersection(found):
        raise UsageError(f'"{key}" is a key that evenshard writes itself: rename that column, or --drop it')
    return found


def check_present(
    files: Mapping[str, tuple[str | None, Collection[str]]], needed: Sequence[str], label: str | None
) -> None:
    """`files` gives the split and the columns of each. Only a whole ready-made split may lack the label."""
    labelled = {split for split, names in files.values() if label in names} | {None}
    for file, (split, names) in files.items():
        present = {*names, *([] if split in labelled else [label])}
        if lacking := [name for name in needed if name not in present]:
            other = next(each for each in files if lacking[0] in files[each][1])
            raise DataError(
                f"{file} lacks {some(lacking)}, unlike {other}: give both the same columns, leave "
                "those out with --drop, or name only the files that belong together in --input"
            )
