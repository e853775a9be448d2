"""A text file of names, one a line, each with or without a label."""

import dataclasses
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from evenshard.common.name_matching import IMAGE_SUFFIXES, MISSING
from evenshard.common.text import as_text
from evenshard.errors import DataError

MAX_BYTES = 1 << 30
NAME_HEADER = re.compile(
    r"(?i)(image|img|file|photo)s?[ _-]?(file)?[ _-]?(id|name|path|index)?|id|name|path|fname"
)
IMAGE_AND_LABEL = re.compile(rf"""(?is)"?(.*?\.(?:{IMAGE_SUFFIXES}))"?(?:[\s,;]+"?(.*?)"?)?""")
# For lines that fit no file as read above: a name alone, whatever it holds; then any name and a last word.
_OTHER_READINGS = (re.compile(r"(?s)(.*)()"), re.compile(r"(?s)(.+?)(?:[\s,;]+([^\s,;]+))?"))


@dataclasses.dataclass(frozen=True)
class NameList:
    names: list[str]
    labels: list[str]  # empty where a line has none
    lines: np.ndarray
    rows: np.ndarray  # as `match_names` gives them


def check_size(size: int, where: str) -> None:
    """Call it before the file is read."""
    if size > MAX_BYTES:
        raise DataError(f"{where} is over 1 GB, the limit for a file that is read whole: divide it")


def read_name_list(data: bytes, where: str, look_up: Callable[[pa.Array], np.ndarray]) -> NameList:
    check_size(len(data), where)
    texts = [line.strip() for line in re.split(r"\r\n?|\n", as_text(data, where))]
    lines = np.flatnonzero(list(map(bool, texts))) + 1
    texts = list(filter(None, texts))
    if not texts:
        raise DataError(f"{where} lists no name")
    names, labels = texts.copy(), [""] * len(texts)
    for i, text in enumerate(texts):
        if match := IMAGE_AND_LABEL.fullmatch(text):
            names[i], labels[i] = match[1], match[2] or ""
    rows = look_up(pa.array(names, pa.large_string()))
    for reading in _OTHER_READINGS:
        if len(lost := np.flatnonzero(rows == MISSING)):
            matches = [match for i in lost if (match := reading.fullmatch(texts[i]))]
            rows[lost] = look_up(pa.array([match[1] for match in matches], pa.large_string()))
            for i, match in zip(lost.tolist(), matches, strict=True):
                if rows[i] != MISSING:
                    names[i], labels[i] = match[1], match[2] or ""
    header = len(texts) > 1 and rows[0] == MISSING and NAME_HEADER.fullmatch(re.split(r"[\s,;]", texts[0])[0])
    first = 1 if header else 0
    return NameList(names[first:], labels[first:], lines[first:], rows[first:])
