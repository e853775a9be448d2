"""Finds the files of tables and arrays, and gives each the split it was given and a name of its own."""

import dataclasses
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from evenshard.common.formatting import some
from evenshard.common.option_spec import Input
from evenshard.errors import DataError
from evenshard.storage import files
from evenshard.storage.files import File

PACKED = r"(\.(gz|bz2|xz))?$"
_NOT_DATA = re.compile(
    r"(?i)(^|/)(_delta_log/|_committed|_started|(_SUCCESS|_(common_)?metadata|index|\w+file|(md5|sha\d+)sums)$"
    r"|(readme|licen[cs]e|changelog|copying|notice|citation)(\.\w+)?$)"
)
_PART = re.compile(rf"(^|/)(part(-[mr])?-\d+|\d{{6}}_\d+){PACKED}")  # from Spark, Hadoop and Hive
# No suffix, a number, or a compression that is not read: it may be data as well as not.
_UNCLEAR = re.compile(rf"(?i)((^|/)[^./]+|\.(\d+|zst|lz4|snappy|deflate|7z|rar)){PACKED}")


@dataclasses.dataclass(frozen=True)
class InputFile:
    file: File
    split: str | None
    is_data: bool = True


def data_among(names: Sequence[str], suffix: re.Pattern[str]) -> list[bool]:
    """Which files of a folder are data: those with a usual suffix, or, where none has one, all."""
    plausible = [not files.is_clutter(name) and not _NOT_DATA.search(name) for name in names]
    usual = [ok and bool(suffix.search(name)) for name, ok in zip(names, plausible, strict=True)]
    if not any(usual):
        return plausible
    usual = [ok or bool(_PART.search(name)) for name, ok in zip(names, usual, strict=True)]
    for name, might_be, is_data in zip(names, plausible, usual, strict=True):
        if might_be and not is_data and _UNCLEAR.search(name):
            raise DataError(
                f"cannot tell whether {name} is data, as {names[usual.index(True)]} beside it is: "
                "name the files to read, as in --input 'FOLDER/*.csv'"
            )
    return [might_be and is_data for might_be, is_data in zip(plausible, usual, strict=True)]


def passed_over(names: Iterable[str]) -> list[str]:
    """The guess that these files are not data, where there was anything to guess."""
    shown = sorted(name for name in names if not files.is_clutter(name) and not _NOT_DATA.search(name))
    return [f"not read, by the suffix: {some(shown, 3)}"] if shown else []


def find_files(inputs: Sequence[Input], suffix: re.Pattern[str]) -> list[InputFile]:
    """Each file once, however many inputs hold it."""
    by_path: dict[str, InputFile] = {}
    claims: dict[str, list[tuple[Input, set[str]]]] = defaultdict(list)
    for given in inputs:
        listed = list(files.find(given))
        paths = {info.path for _, info in listed}
        for (name, info), usual in zip(listed, data_among([name for name, _ in listed], suffix), strict=True):
            is_data = usual or info.path == given.path
            if info.problem and (is_data or info.is_folder):
                raise DataError(f"cannot read {info.path}: {info.problem}")
            if info.path not in by_path or (is_data and not by_path[info.path].is_data):
                by_path[info.path] = InputFile(files.loose(name, info), None, is_data)
            if is_data and given.split:
                claims[info.path].append((given, paths))
    if not any(each.is_data for each in by_path.values()):
        raise DataError(f"found no file of data in {', '.join(given.path for given in inputs)}")
    return [dataclasses.replace(each, split=_closest(path, claims[path])) for path, each in by_path.items()]


def _closest(path: str, claims: list[tuple[Input, set[str]]]) -> str | None:
    """The split of the input that names this file most closely. A claim is an input, with all its files."""
    if not claims:
        return None
    closest, its_paths = min(claims, key=lambda claim: len(claim[1]))
    for other, paths in claims:
        if other.split != closest.split and len(paths) == len(its_paths):
            raise DataError(
                f"{path} is in both --input {closest.split}={closest.path} and --input "
                f"{other.split}={other.path}: give each file to one split"
            )
    return closest.split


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
