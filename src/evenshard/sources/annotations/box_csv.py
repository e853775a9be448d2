"""A CSV file with a row per box, read by its header."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.notes import Notes
from evenshard.errors import DataError
from evenshard.sources.annotations.model import (
    MAX_COORDINATE,
    Annotations,
    Entry,
    bounds_of_rotated,
    box_table,
)
from evenshard.sources.tables import numbers
from evenshard.sources.tables.sheet import Sheet, read_sheet

# Header names in lower case, less all but letters and digits. The first that a file has is taken.
_IMAGE = (
    "filename imagename imgname imagefile imagepath imgpath filepath image img imageid imgid file path "
    "frame id name"
)
_CLASS = "classname labelname categoryname class label category labels name classid labelid categoryid type"
_LEFT, _TOP = "xmin x1 left minx xtl bboxxmin bboxx1 bboxx x", "ymin y1 top miny ytl bboxymin bboxy1 bboxy y"
_RIGHT, _BOTTOM = "xmax x2 right maxx xbr bboxxmax bboxx2", "ymax y2 bottom maxy ybr bboxymax bboxy2"
_WIDE, _HIGH = "bboxwidth boxwidth bboxw w width", "bboxheight boxheight bboxh h height"
_FORMS = {
    "corners": (_LEFT, _TOP, _RIGHT, _BOTTOM),
    "numbered corners": ("x0", "y0", "x1", "y1"),
    "centre": ("xcenter xcentre centerx cx xc", "ycenter ycentre centery cy yc", _WIDE, _HIGH),
    "corner and size": (_LEFT, _TOP, _WIDE, _HIGH),
}
_STATED = ("imagewidth imgwidth width w", "imageheight imgheight height h")
_NOT_CLASSES = "split set subset source pose folder"


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _form(names: set[str]) -> str | None:
    fits = (form for form, sides in _FORMS.items() if all(names & set(side.split()) for side in sides))
    return next(fits, None)


def has_header(start: str) -> bool:
    """Whether one of the first lines names four sides of a box."""
    return any(
        _form(set(map(_plain, re.split(separators, line))))
        for line in start.splitlines()[:8]
        for separators in ("[,;|\t]", " ")
    )


class _Header:
    """Gives each column out once."""

    def __init__(self, names: list[str]) -> None:
        self.left = {_plain(name) or name: name for name in reversed(names)}

    def take(self, spellings: str) -> str:
        return next((self.left.pop(name) for name in spellings.split() if name in self.left), "")


class _Columns(NamedTuple):
    """The headers of a file's columns. Empty where it has none such."""

    form: str
    image: str
    sides: list[str]
    stated: list[str]  # the image's width and height
    rotation: str
    label: str


def _columns(name: str, sheet: Sheet) -> _Columns:
    header = _Header(sheet.table.column_names)
    form = _form(set(header.left))
    sides = [header.take(side) for side in _FORMS[form]] if form else []
    image = header.take(_IMAGE)
    if not form or not image:
        names = ", ".join(sheet.table.column_names)[:200]
        has = f"its columns are {names}" if sheet.has_header else "it has no header"
        raise DataError(f"{name}: {has}; a box CSV needs a header like filename,class,xmin,ymin,xmax,ymax")
    if not len(sheet.table):
        raise DataError(f"{name} has a header, and no row that fits it")
    if (angle := header.take("angle theta")) and np.nan_to_num(_numbers(sheet.table, [angle])).any():
        raise DataError(
            f'{name}: the column "{angle}" may rotate the boxes. Name it "rotation" if it does so in degrees '
            "about their centres, and otherwise give it another name"
        )
    stated, rotation = [header.take(side) for side in _STATED], header.take("rotation")
    label = header.take(_CLASS) or _only_text_column(name, sheet, header)
    return _Columns(form, image, sides, stated, rotation, label)


def read_box_csv(name: str, data: bytes, notes: Notes, keep_na: bool = False) -> Annotations:
    sheet = read_sheet(data, name)
    table, named = sheet.table, _columns(name, sheet)
    notes.rejects += sheet.rejects
    entries, owners = _entries(name, table, named)
    values = _numbers(table, named.sides)
    classes = _cells(table, named.label) if named.label else pa.repeat("object", len(table))
    background = np.all([numbers.is_missing(_cells(table, side)) for side in named.sides], axis=0)
    unnamed = numbers.is_missing(classes, ("",) if keep_na else numbers.NO_LABEL)
    unsound = ~(abs(values) < MAX_COORDINATE)
    bad = (unsound.any(axis=1) | unnamed) & ~background
    for row in np.flatnonzero(bad)[::-1].tolist():
        column = named.sides[int(unsound[row].argmax())] if unsound[row].any() else named.label
        cell = table[column][row].as_py()[:40]
        wanted = "a number" if column != named.label else "a class" + " (see --keep-na)" * bool(cell)
        entries[owners[row]].problem = f'line {sheet.lines[row]}: {column} is "{cell}", not {wanted}'

    sound = ~bad & ~background
    corners = _corners(values[sound], named.form)
    if named.rotation:
        degrees = np.nan_to_num(_numbers(table, [named.rotation])[sound, 0], posinf=0, neginf=0)
        if degrees.any() and corners.max() < 2:
            raise DataError(f"{name}: rotated boxes must be in pixels, and these run from 0 to 1")
        corners = bounds_of_rotated(corners, degrees)
    classes, declared = _numbered(classes.filter(pa.array(sound)))
    boxes = box_table(owners[sound], sheet.lines[sound], classes.cast(pa.string()), corners)
    remark = f"images in {named.image}, classes in {named.label or 'no column'}, "
    remark += f"{named.form} in {', '.join(named.sides)}"
    return Annotations("box CSV", entries, boxes, declared, remark=remark)


def _entries(name: str, table: pa.Table, named: _Columns) -> tuple[list[Entry], np.ndarray]:
    """One for each image, and the entry of each row."""
    images = _cells(table, named.image).dictionary_encode()
    owners = images.indices.to_numpy()
    firsts = np.unique(owners, return_index=True)[1]
    sizes = (
        np.nan_to_num(_numbers(table, named.stated)[firsts])
        if all(named.stated)
        else np.zeros((len(firsts), 2))
    )
    listed = zip(images.dictionary.to_pylist(), sizes.tolist(), strict=True)
    return [Entry(name, image, *size) for image, size in listed], owners


def _corners(values: np.ndarray, form: str) -> np.ndarray:
    first, second = values[:, :2], values[:, 2:]
    if form == "centre":
        first = first - second / 2
    return np.hstack([first, second if form.endswith("corners") else first + second])


def _cells(table: pa.Table, column: str) -> pa.Array:
    return pc.utf8_trim_whitespace(columns.whole(table[column]).cast(pa.string()))


def _numbers(table: pa.Table, names: list[str]) -> np.ndarray:
    """NaN where a cell is no number."""
    cells = pa.concat_arrays([_cells(table, name) for name in names])
    # 1,234 alone may be a thousand, and stays unread.
    if pc.any(pc.match_substring_regex(cells, r"^-?(\d+,(\d\d?|\d{4,})|0,\d+)$")).as_py():
        cells = pc.replace_substring(cells, ",", ".")
    return numbers.parse(cells, np.zeros(1, np.int64)).values.reshape(len(names), len(table)).T


def _only_text_column(name: str, sheet: Sheet, header: _Header) -> str:
    """The class column, where it has a name of the user's own, such as `cell_type`."""
    others = [column for key, column in header.left.items() if key not in _NOT_CLASSES.split()]
    others = [column for column in reversed(others) if not re.fullmatch(r"c0|Unnamed: 0|index", column)]
    worded = [
        c for c in others if numbers.parse(_cells(sheet.table, c), np.zeros(1, np.int64)).words is not None
    ]
    worded = [c for c in worded if re.search(r"(?i)class|label|categ|type|species|name", c)] or worded
    if len(worded) > 1 or (others and not worded):
        choices = ", ".join(worded or others)[:200]
        raise DataError(
            f'{name}: cannot tell which column holds the class ({choices}): name that one "class"'
        )
    return worded[0] if worded else ""


def _numbered(classes: pa.Array) -> tuple[pa.Array, list[tuple[str, int]]]:
    """Classes that are all integers keep their values, plus one where they start at 0."""
    if not pc.all(pc.match_substring_regex(classes, r"^(0|[1-9]\d{0,8})(\.0+)?$")).as_py():
        return classes, []
    classes = pc.replace_substring_regex(classes, r"\.0+$", "")
    names = classes.unique().to_pylist()
    return classes, [(name, int(name) + ("0" in names)) for name in names]
