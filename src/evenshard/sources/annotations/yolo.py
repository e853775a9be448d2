"""YOLO: one text file per image, and a list of class names."""

import dataclasses
import functools
import itertools
import posixpath
import re
from typing import Any

import numpy as np
import yaml

from evenshard.errors import DataError
from evenshard.sources.annotations.model import (
    MAX_COORDINATE,
    Annotations,
    Entry,
    box_table,
    coordinate,
    coordinates,
)

NAMES_FILE = re.compile(
    r"(?i)(^|/)((classes|labels|names|class_names|predefined_classes)\.txt|.*\.(names|labels))$"
)
MAX_YAML = 1 << 20
_MAX_CLASS = 2**31
_LINES_JUDGED = 1000
_UNNAMED = itertools.repeat("a value")
_STARTS_WITH_BOX = re.compile(r"\s*(?:[-+.\deE]+[ \t,]+){4}[-+.\d]")


@dataclasses.dataclass(frozen=True)
class Names:
    file: str = dataclasses.field(compare=False)
    by_number: dict[int, str]
    keypoints: bool = False  # what follows a box is a pose, not more corners of a polygon

    @property
    def is_yaml(self) -> bool:
        return self.file.lower().endswith((".yaml", ".yml"))


def starts_with_box(text: str) -> bool:
    return bool(_STARTS_WITH_BOX.match(text[:1000]))


def names_from_lines(file: str, text: str) -> Names:
    return Names(file, {n: line.strip() for n, line in enumerate(text.strip().splitlines()) if line.strip()})


def names_from_yaml(file: str, text: str) -> Names | None:
    """None for a YAML file about something else."""
    if not re.search(r"\bnames[\"']? *:", text):
        return None
    try:
        if len(text) > MAX_YAML:
            raise ValueError("it is over 1 MB")
        # This loader builds only text, lists and maps: a class called `no` stays one.
        settings = yaml.load(text, yaml.BaseLoader)
        names = settings.get("names") if isinstance(settings, dict) else None
        if not isinstance(names, list | dict):
            return None
        by_number = dict(enumerate(names)) if isinstance(names, list) else {int(n): names[n] for n in names}
        if not all(
            isinstance(name, str) and name.encode() and 0 <= n < _MAX_CLASS for n, name in by_number.items()
        ):
            raise ValueError("give `names` as a list, or as a map from numbers to names")
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise DataError(f"{file}: cannot read the class names: {' '.join(str(error).split())}") from None
    return Names(file, by_number, "kpt_shape" in settings)


def read_yolo(texts: list[tuple[str, str]], own: list[Names], every: list[Names]) -> list[Annotations]:
    """From each file's name and text, the lists of names in the same input, and those in all inputs."""
    by_folder: dict[str, list[Names]] = {}
    for each in own:
        by_folder.setdefault(posixpath.dirname(each.file), []).append(each)

    @functools.cache
    def names_for(folder: str) -> Names | None:
        """A list is for its own folder, and those below it."""
        if folder in by_folder or not folder:
            return _agreed(by_folder.get(folder) or own or every)
        return names_for(posixpath.dirname(folder))

    groups: dict[int, tuple[Names | None, list[tuple[str, str]]]] = {}
    for file, text in texts:
        folder = posixpath.dirname(file)
        # A README above the folders needs no names.
        names = names_for(folder) if starts_with_box(text) else next(iter(own or every), None)
        groups.setdefault(id(names), (names, []))[1].append((file, text))
    return [_read(group, names) for names, group in groups.values()]


def _agreed(lists: list[Names]) -> Names | None:
    for other in lists[1:]:
        if other.by_number != lists[0].by_number:
            raise DataError(f"{lists[0].file} and {other.file} give different class names: remove one")
    return max(lists, key=lambda names: (names.keypoints, names.is_yaml), default=None)


def _have_keypoints(texts: list[tuple[str, str]], names: Names | None) -> bool:
    """Whether what follows each box is a pose. A polygon has as many numbers, and means something else."""
    if names and names.keypoints:
        return True
    lines = (
        line.split()[1:]
        for _, text in texts
        if starts_with_box(text)
        for line in text.replace(",", " ").splitlines()
    )
    rows = list(itertools.islice(filter(None, lines), _LINES_JUDGED))
    try:
        values = np.array(rows, float)
    except ValueError:  # polygons differ in length
        return False
    if values.ndim < 2 or values.shape[1] < 7 or not (abs(values) < MAX_COORDINATE).all():
        return False
    visibility = values[:, 6::3]
    if values.shape[1] % 3 == 1 and np.isin(visibility, (0, 1, 2)).all() and (visibility == 2).any():
        return True
    if not (names and names.is_yaml) and any(_fill_their_boxes(values, step) for step in (2, 3)):
        raise DataError(
            f"{next(file for file, text in texts if starts_with_box(text))}: its lines may be polygons, or boxes "
            "with keypoints. Add the dataset's YAML file to --boxes: with `kpt_shape` for keypoints, and with "
            "`names` alone for polygons"
        )
    return False


def _fill_their_boxes(values: np.ndarray, step: int) -> bool:
    """Whether the points after the first four numbers lie in the box that these give, and spread over it."""
    if (values.shape[1] - 4) % step:
        return False
    points = values[:, 4:].reshape(len(values), -1, step)[:, :, :2]
    centre, size = values[:, None, :2], values[:, 2:4]
    points = np.where((points == 0).all(axis=2, keepdims=True), centre, points)  # not labelled
    inside = (abs(points - centre) <= 0.6 * size[:, None]).all(axis=(1, 2))
    spread = (np.ptp(points, axis=1) >= 0.25 * size).all(axis=1)
    return bool(inside.mean() >= 0.9 and spread.mean() >= 0.5)


def _read(texts: list[tuple[str, str]], names: Names | None) -> Annotations:
    entries = []
    facts: list[Any] = []  # each box's entry, line and class
    every_corner: list[float] = []
    classes: dict[str, tuple[str, int]] = {}  # by how a line spells them
    keypoints = _have_keypoints(texts, names)
    for number, (file, text) in enumerate(texts):
        entry = Entry(file, file.rpartition(".")[0] or file)
        entries.append(entry)
        for place, line in enumerate(text.replace(",", " ").splitlines(), 1):
            fields = line.split()
            if not fields or fields[0].startswith("#"):
                continue
            try:
                corners = _corners(fields[1:5] if keypoints else fields[1:])
                if fields[0] not in classes:
                    classes[fields[0]] = _class(fields[0], names)
            except ValueError as error:
                entry.problem = f"line {place}: {error}"
                break
            facts += number, place, classes[fields[0]][0]
            every_corner += corners
    declared = [(name, n) for n, name in names.by_number.items()] if names else list(classes.values())
    boxes = box_table(facts[::3], facts[1::3], facts[2::3], every_corner)
    remark = (
        f"class names from {names.file}"
        if names
        else "no classes.txt or YAML, so classes are named by number"
    )
    remark += "; the keypoints after each box are left out" * keypoints
    return Annotations("YOLO", entries, boxes, [(name, n + 1) for name, n in declared], True, remark)


def _class(text: str, names: Names | None) -> tuple[str, int]:
    value = coordinate(text, "the class")
    if not (value.is_integer() and 0 <= value < _MAX_CLASS):
        raise ValueError(f"the class is {text}, not a whole number from 0")
    if names and int(value) not in names.by_number:
        raise ValueError(f"class {text} is not among the {len(names.by_number)} names in {names.file}")
    return names.by_number[int(value)] if names else str(int(value)), int(value)


def _corners(fields: list[str]) -> tuple[float, float, float, float]:
    """Of a box or a polygon. An odd value at the end is a confidence."""
    if len(fields) < 4:
        raise ValueError(f"it has {len(fields) + 1} values, and a box is `class x y width height`")
    values = coordinates(fields[: len(fields) // 2 * 2], _UNNAMED)
    if len(values) == 4:
        x, y, width, height = values
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    else:
        corners = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    if corners[2] - corners[0] >= 2 or corners[3] - corners[1] >= 2:
        raise ValueError(
            f'"{" ".join(fields)[:60]}" is twice the image or more: YOLO gives shares of it, such as 0.25'
        )
    return corners
