"""Knows the files that a build wrote, so that an output inside the input is not read as data."""

import functools
import re
from collections.abc import Callable

from evenshard import storage

_WORK = ".evenshard"
_SHARD = r"[a-z][a-z0-9_]*-\d{5}-of-\d{5}"
# Only a file of such a name has its folder looked at. The user's own files beside them stay data.
_WRITTEN = re.compile(
    rf"/(?:transform/.+|{_SHARD}\.tfrecord|[a-z]+/{_SHARD}\.(?:idx|arrow)|(?:[a-z]+/)?\w+\.pb"
    r"|(?:manifest|statistics|dataset_info|features)\.json|(?:rejects|near_copies)\.jsonl|inventory/\d+\.arrow|report\.html|[^/]+\.(?:pbtxt|labels\.txt))$"
)
_SUFFIXES = (".tfrecord", ".idx", ".arrow", ".pb", ".pbtxt", ".json", ".jsonl", ".html", ".labels.txt")


def holds_dataset(folder: str) -> bool:
    try:
        with storage.reader(storage.join(folder, "manifest.json")) as read_at:
            return b'"xxh3_64"' in read_at(1 << 16, 0)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
        return False


def _holds_work(folder: str) -> bool:
    try:
        return storage.stat(storage.join(folder, _WORK)) is not None
    except PermissionError:
        return False


def recognizer(datasets: bool) -> Callable[[str, str], bool]:
    """A test of a file, by its name under the input and its path. With `datasets`, finished ones pass it by."""

    @functools.cache
    def is_output(folder: str) -> bool:
        return not datasets if holds_dataset(folder) else _holds_work(folder)

    def is_own(name: str, path: str) -> bool:
        if _WORK in name and _WORK in name.split("/")[:-1]:
            return True
        at = len(path) - len(name) - 1  # the input's own folder may be the output too
        if name.endswith(_SUFFIXES) or "transform/" in name:
            while match := _WRITTEN.search(path, at):
                if is_output(path[: match.start()]):
                    return True
                at = match.start() + 1
        return False

    return is_own
