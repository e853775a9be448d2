"""Which column of a label file holds the classes, and which classes a cell names."""

import re
import unicodedata
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common.formatting import some
from evenshard.errors import DataError
from evenshard.sources.tables.numbers import NO_LABEL

CLASSES = pa.list_(pa.string())
# The likeliest first.
_HEADERS = [
    re.compile(rf"(?i){word}([ _-]?(id|name)s?)?")
    for word in ("labels?", "class(es)?", "categor(y|ies)", "targets?", "tags?")
]
_PLURAL = re.compile(r"(?i).*(labels|classes|categories|targets|tags|ids|names|genres)")


def label_columns(texts: dict[str, pa.Array], label: str | None, where: str) -> list[str]:
    """One column; or several of 0 and 1, which are a class each."""
    if label:
        found = sorted((name for name in texts if name.lower() == label.lower()), key=label.__ne__)
        if not found:
            raise DataError(f'{where} has no column "{label}": beside the names it has {some(texts, 20)}')
        return found[:1]
    if not texts:
        raise DataError(f"{where} has names and no labels: give it as --list")
    usual = [name for header in _HEADERS for name in texts if header.fullmatch(name)]
    flags = all(set(pc.unique(column).to_pylist()) <= {"0", "1", "0.0", "1.0"} for column in texts.values())
    return usual[:1] or list(texts)[: None if flags else 1]


def are_quantities(texts: pa.Array) -> bool:
    """Whether they are all numbers, and some have fractions."""
    cells = [cell for cell in pc.unique(texts).to_pylist() if cell not in NO_LABEL]
    numbers = all(re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", cell) for cell in cells)
    return numbers and not all(re.fullmatch(r"-?\d+(\.0*)?", cell) for cell in cells)


def classes_of(texts: pa.Array, header: str) -> pa.Array:
    """Each cell as a list of classes."""
    codes = texts.dictionary_encode()
    cells = [unicodedata.normalize("NFC", text.strip()) for text in codes.dictionary.to_pylist()]
    divide = _divider([cell for cell in cells if cell not in NO_LABEL], header)
    found = [
        [] if cell in NO_LABEL else [re.sub(r"^(-?\d+)\.0*$", r"\1", c) for c in divide(cell)]
        for cell in cells
    ]
    return pa.array(found, CLASSES).take(codes.indices)


def _divider(cells: list[str], header: str) -> Callable[[str], list[str]]:
    """`16 0` and `cat|dog` are two classes each, and `golden retriever` is one."""

    def by(pattern: str) -> Callable[[str], list[str]]:
        return lambda cell: list(filter(None, re.split(pattern, cell)))

    plural = _PLURAL.fullmatch(header)
    if not plural and all(re.fullmatch(r"-?\d+(,\d+)?", cell) for cell in cells):
        for cell in (cell for cell in cells if "," in cell):
            raise DataError(
                f'--labels: "{cell}" in the column "{header}" may be one number or two classes: '
                "write a number with a point, or classes with a space between them"
            )
    if all(re.fullmatch(r"[\[\]\d\s,;|]+", cell) for cell in cells):
        return by(r"[\[\]\s,;|]+")
    if any("|" in cell or ";" in cell for cell in cells):
        return by(r"\s*[|;]\s*")
    for pattern in (r"\s*,\s*", r"\s+"):
        words = {word for cell in cells for word in by(pattern)(cell)}
        # Every word also stands alone; or, under a plural header, they mix in more ways than there are words.
        if words != set(cells) and (words <= set(cells) or (plural and len(cells) > len(words))):
            return by(pattern)
    return lambda cell: [cell]
