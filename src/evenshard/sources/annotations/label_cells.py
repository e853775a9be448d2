"""Which classes the cells of a label column name."""

import dataclasses
import json
import re
import unicodedata
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from evenshard.errors import DataError
from evenshard.sources.annotations.base import Matching
from evenshard.sources.images.options import NO_SEPARATOR
from evenshard.sources.images.samples import CLASSES
from evenshard.sources.tables.numbers import NO_LABEL

PLURAL = re.compile(r"(?i).*(labels|classes|categories|targets|tags|ids|names|genres)")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_WHOLE = re.compile(r"(-?\d+)(\.0*)?")
_NUMBERS = re.compile(r"[\[\]()\d\s,;|.+-]+")
_BETWEEN_NUMBERS = r"[\[\]()\s,;|]+"
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_PRINTED_LIST = re.compile(rf"\[\s*((?:{_QUOTED.pattern})[\s,]*)*\]")  # as pandas saves a list: ['a', 'b']
Divider = Callable[[str], list[str]]


def as_texts(column: pa.Array) -> pa.Array:
    """Each cell as a CSV file would spell it."""
    if pa.types.is_nested(column.type) or "binary" in str(column.type):
        cells = [
            "" if v is None else json.dumps(v, ensure_ascii=False, default=str) for v in column.to_pylist()
        ]
        return pa.array(cells, pa.string())
    return pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("")


def are_quantities(column: pa.Array) -> bool:
    """Whether they are all numbers, and some have fractions."""
    values = column.flatten() if pa.types.is_nested(column.type) else column
    cells = [cell for cell in pc.unique(as_texts(values)).to_pylist() if cell not in NO_LABEL]
    return all(map(_NUMBER.fullmatch, cells)) and not all(map(_WHOLE.fullmatch, cells))


@dataclasses.dataclass(frozen=True)
class LabelColumn:
    cells: pa.Array
    header: str
    shown: str  # in messages: 'the column "tags"'

    def classes(self, matching: Matching) -> pa.Array:
        """Each cell as a list of classes, and null where it holds no label."""
        codes = as_texts(self.cells).dictionary_encode()
        cells = [unicodedata.normalize("NFC", text) for text in codes.dictionary.to_pylist()]
        blanks = {""} if matching.build.keep_na else set(NO_LABEL)
        if words := sorted(blanks.intersection(cells) - {""}):
            matching.unlabelled_because = f'it has none, or "{words[0]}". If that is a class, pass --keep-na'
        divide = self._divider([cell for cell in cells if cell not in blanks], matching)
        lists = [None if cell in blanks else list(map(_class_name, divide(cell))) for cell in cells]
        return pa.array(lists, CLASSES).take(codes.indices)

    def _divider(self, cells: list[str], matching: Matching) -> Divider:
        """`16 0` and `cat|dog` are two classes each, and `golden retriever` is one."""
        if pa.types.is_nested(self.cells.type) and not all(map(_NUMBERS.fullmatch, cells)):
            return lambda cell: [str(item).strip() for item in json.loads(cell) if item is not None]
        if separator := matching.options.label_separator:
            return _whole if separator == NO_SEPARATOR else _by(rf"\s*{re.escape(separator)}\s*")
        if all(map(_NUMBERS.fullmatch, cells)):
            divide, how = self._of_numbers(cells)
        elif all(map(_PRINTED_LIST.fullmatch, cells)):
            divide, how = _quoted_items, "holds lists of classes"
        elif any("|" in cell or ";" in cell for cell in cells):
            divide, how = _by(r"\s*[|;]\s*"), 'holds several classes, divided by "|" or ";"'
        else:
            divide, how = self._of_words(cells)
        if how:
            matching.guess(f"{self.shown} {how}")
        return divide

    def _of_numbers(self, cells: list[str]) -> tuple[Divider, str]:
        divide = _by(_BETWEEN_NUMBERS)
        rows = [list(map(_class_name, divide(cell))) for cell in cells]
        if all(len(row) == 1 for row in rows) or not all(_NUMBER.fullmatch(n) for row in rows for n in row):
            return (divide if all(len(row) == 1 for row in rows) else _whole), ""
        if not PLURAL.fullmatch(self.header) and all(re.fullmatch(r"-?\d+(,\d+)?", cell) for cell in cells):
            raise DataError(
                f'"{max(cells, key=lambda cell: "," in cell)}" in {self.shown} may be one number or two classes: '
                "pass --regression, or --label-separator ,"
            )
        if len(set(map(len, rows))) == 1 and {number for row in rows for number in row} <= {"0", "1"}:
            return _flags_set, "holds a 0 or 1 for each class, and the classes count from 0"
        for cell, row in zip(cells, rows, strict=True):
            if len(set(row)) < len(row) or not all(number.isdecimal() for number in row):
                raise DataError(
                    f'"{cell[:60]}" in {self.shown} is no list of classes. Give each value a column of its own, '
                    "and the file as --labels; or pass --label-separator"
                )
        return divide, "holds several class numbers"

    def _of_words(self, cells: list[str]) -> tuple[Divider, str]:
        """Words are classes where each stands alone too, or where they mix freely under a plural header."""
        plural, alone = PLURAL.fullmatch(self.header), set(cells)
        for separator, name, pattern in ((",", "commas", r"\s*,\s*"), (" ", "spaces", r"\s+")):
            divided = {cell: own for cell in cells if len(own := _by(pattern)(cell)) > 1}
            words = {word for cell in cells for word in _by(pattern)(cell)}
            mix_freely = len(cells) > len(words)
            if divided and (words <= alone or (plural and mix_freely)):
                return _by(pattern), f"holds several classes, divided by {name}"
            partly = any if plural or separator == "," else all
            for cell, own in divided.items():
                if mix_freely or partly(word in alone for word in own):
                    raise DataError(
                        f'"{cell[:60]}" in {self.shown} may be one class or {len(own)}: pass '
                        f"--label-separator '{separator}' to divide it, or --label-separator {NO_SEPARATOR}"
                    )
        spaced = next((cell for cell in sorted(cells) if " " in cell or "," in cell), None)
        return _whole, f'holds one class a cell, such as "{spaced[:40]}"' if spaced else ""


def _class_name(text: str) -> str:
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else " ".join(text.split())  # a no-break space too


def _whole(cell: str) -> list[str]:
    return [cell]


def _by(pattern: str) -> Divider:
    split = re.compile(pattern).split
    return lambda cell: list(filter(None, split(cell)))


def _quoted_items(cell: str) -> list[str]:
    return [(single or double).strip() for single, double in _QUOTED.findall(cell)]


def _flags_set(cell: str) -> list[str]:
    return [str(place) for place, flag in enumerate(_by(_BETWEEN_NUMBERS)(cell)) if float(flag)]
