"""--mask-colors: a class and its colour a line."""

import dataclasses
import re
import unicodedata

from evenshard import storage
from evenshard.common.text import as_text
from evenshard.errors import DataError
from evenshard.imaging.masks import IGNORE

MAX_BYTES = 1 << 20
_IGNORED = "ignore"
_GAP = r"""[\s,;:="'()\[\]]"""
_COLOUR = rf"(?:#(?P<hex>[0-9a-fA-F]{{6}})|(?P<r>\d{{1,3}}){_GAP}+(?P<g>\d{{1,3}}){_GAP}+(?P<b>\d{{1,3}}))"
_NAME_FIRST = re.compile(rf"(?P<name>.+?){_GAP}+{_COLOUR}")
_COLOUR_FIRST = re.compile(rf"{_COLOUR}{_GAP}+(?P<name>.+)")
_MARGINS = " \t,;:\"'()[]"
_LONGEST_LINE = 300


@dataclasses.dataclass(frozen=True)
class MaskColours:
    indices: tuple[tuple[int, int], ...]  # each colour as 0xRRGGBB, with its class's index
    numbers: dict[str, int]  # each class's index


def read_mask_colours(path: str) -> MaskColours:
    info = storage.stat(path)
    if info is None or info.is_folder or info.size > MAX_BYTES:
        raise DataError(
            f"--mask-colors {path}: give a text file of up to 1 MB, with a class and its colour a line"
        )
    return parse_mask_colours(as_text(storage.read(path), path), path)


def parse_mask_colours(text: str, where: str) -> MaskColours:
    """Classes count from 0 in the order of the lines, unless they are all numbers."""
    names: dict[int, str] = {}
    for number, line in enumerate(text.splitlines(), 1):
        line = line.strip(_MARGINS)
        match = len(line) < _LONGEST_LINE and (_NAME_FIRST.fullmatch(line) or _COLOUR_FIRST.fullmatch(line))
        # A header has no digit, and a comment starts with "# ".
        if not line or line.startswith("# ") or not (match or names or re.search(r"\d", line)):
            continue
        parts = (
            (bytes.fromhex(match["hex"]) if match["hex"] else [int(match[c]) for c in "rgb"])
            if match
            else [256]
        )
        if not match or max(parts) > 255:
            raise DataError(
                f'{where} line {number}: "{line[:60]}" is not like "road 128 64 128" or "road #804080"'
            )
        colour, name = (
            int.from_bytes(bytes(parts)),
            unicodedata.normalize("NFC", match["name"].strip(" \t\"'")),
        )
        if names.setdefault(colour, name) != name:
            raise DataError(
                f'{where} line {number}: "{name}" has the colour of "{names[colour]}": give each its own'
            )
    classes = [name for name in dict.fromkeys(names.values()) if name.lower() != _IGNORED]
    numbered = all(re.fullmatch("0|[1-9][0-9]*", name) for name in classes)
    numbers = {
        name: int(name) if numbered else n
        for n, name in enumerate(classes)
        if not numbered or int(name) != IGNORE
    }
    if not numbers or max(numbers.values()) >= IGNORE:
        raise DataError(f"{where}: give 1 to {IGNORE} classes, with indices under {IGNORE}")
    return MaskColours(tuple((colour, numbers.get(name, IGNORE)) for colour, name in names.items()), numbers)
