"""Finds the files of tables and arrays, and gives each its ready-made split and a name of its own."""

import dataclasses
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from evenshard.common.option_spec import Input
from evenshard.common.split_names import split_of_folder
from evenshard.errors import DataError
from evenshard.storage import files
from evenshard.storage.files import File

PACKED = r"(\.(gz|bz2|xz))?$"
_NOT_DATA = re.compile(r"(^|/)(_SUCCESS|_committed|_started|(readme|licen[cs]e|changelog)(\.\w+)?$)", re.I)


@dataclasses.dataclass(frozen=True)
class InputFile:
    file: File
    split: str | None
    is_data: bool = True


def data_among(names: Sequence[str], suffix: re.Pattern[str]) -> list[bool]:
    """Which files of a folder are data: those with a usual suffix, or, where none has one, all."""
    plausible = [not files.is_clutter(name) and not _NOT_DATA.search(name) for name in names]
    usual = [ok and bool(suffix.search(name)) for name, ok in zip(names, plausible, strict=True)]
    return usual if any(usual) else plausible


def find_files(inputs: Iterable[Input], suffix: re.Pattern[str]) -> list[InputFile]:
    by_path: dict[tuple[str, str | None], InputFile] = {}
    for given in inputs:
        found = list(files.find(given))
        for (name, info), usual in zip(found, data_among([name for name, _ in found], suffix), strict=True):
            is_data = usual or info.path == given.path
            if info.problem and (is_data or info.is_folder):
                raise DataError(f"cannot read {info.path}: {info.problem}")
            by_path.setdefault(
                (info.path, given.split), InputFile(files.loose(name, info), given.split, is_data)
            )
    if not any(source_file.is_data for source_file in by_path.values()):
        raise DataError(f"found no file of data in {', '.join(given.path for given in inputs)}")
    return list(by_path.values())


def split_word(name: str) -> tuple[str | None, str]:
    """The split that a name such as `x_train` or `test/part-1.csv` mentions, and the name without it."""
    for word in re.finditer(r"[A-Za-z]+", name):
        if split := split_of_folder(word[0]):
            before, after = name[: word.start()], name[word.end() :]
            return split, before + after[1:] if after[:1] in ("/", "_", "-") else before.rstrip(
                "_-. "
            ) + after
    return None, name


def distinct_names(names: Sequence[str], paths: Sequence[str]) -> list[str]:
    """`names`, where two are equal with as much of their paths as tells them apart."""
    found, sharing = list(names), defaultdict(list)
    for i, name in enumerate(names):
        sharing[name].append(i)
    for name, group in sharing.items():
        if len(group) > 1:
            folders = [paths[i].split("/")[: -1 - name.count("/")] for i in group]
            common = len(os.path.commonprefix(folders))
            for i, parts in zip(group, folders, strict=True):
                found[i] = files.text_name("/".join([*parts[common:], name]))
    repeats: Counter[str] = Counter()
    for i in sorted(range(len(found)), key=paths.__getitem__):
        repeats[found[i]] += 1
        found[i] += f"~{repeats[found[i]]}" if repeats[found[i]] > 1 else ""
    return found
