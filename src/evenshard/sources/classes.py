"""Numbers the classes, alike for every split."""

import re
import unicodedata
from collections.abc import Iterable

from evenshard import storage
from evenshard.common.formatting import some
from evenshard.common.text import as_text
from evenshard.errors import DataError
from evenshard.format.manifest import read_manifest
from evenshard.format.record_schema import RecordSchema
from evenshard.sources.options import Build

MAX_CLASSES = 2_000_000
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")


def number_classes(
    found: Iterable[str], declared: dict[str, int] | None, build: Build, schema: RecordSchema
) -> tuple[dict[str, str], dict[str, int]]:
    """The final name of each class as it was found, and the number of each final name, in order."""
    rename = build.label_map or {}
    final = {name: rename.get(name, name) for name in found}
    if unknown := sorted(set(rename) - set(final) - set(declared or ())):
        raise DataError(
            f"--label-map: no class is called {some(unknown)}; the classes are {some(sorted(final))}"
        )
    names = sorted(set(final.values()))
    mapped = bool(rename) and set(final) <= set(rename)
    integers = (schema.integer_labels or mapped) and all(map(_INTEGER.fullmatch, names))
    if schema.integer_labels and not (integers or declared) and all(map(_INTEGER.fullmatch, final)):
        declared = {name: int(name) for name in final}  # --label-map gives numbers their names
    if build.classes is not None:
        numbers = _given(build.classes, schema.first_class)
        if integers and not set(names) <= set(numbers):  # the labels are numbers, and these their names
            by_number = {str(number): name for name, number in numbers.items()}
            final = {raw: by_number.get(name, name) for raw, name in final.items()}
        if unknown := sorted(set(final.values()) - set(numbers)):
            raise DataError(f"--classes lacks {some(unknown)}: add them, or rename them with --label-map")
    elif declared:
        numbers = {}
        for name, number in sorted(declared.items(), key=lambda item: (item[0] in rename, item[1])):
            numbers.setdefault(rename.get(name, name), number)
    elif integers:
        numbers = {name: int(name) for name in names}
    else:
        numbers = {name: number for number, name in enumerate(names, schema.first_class)}
    return final, dict(sorted(numbers.items(), key=lambda item: item[1]))


def _given(classes: str | tuple[str, ...], first: int) -> dict[str, int]:
    where = "--classes"
    if isinstance(classes, str):
        where, info = classes, storage.stat(classes)
        if info is None:
            raise DataError(f"--classes: no such file or dataset: {classes}")
        if info.is_folder:
            manifest = read_manifest(classes)
            return dict(zip(manifest.classes, manifest.class_numbers, strict=True))
        classes = tuple(filter(None, map(str.strip, as_text(storage.read(classes), where).splitlines())))
    numbers = {unicodedata.normalize("NFC", name): number for number, name in enumerate(classes, first)}
    if len(numbers) < len(classes):
        twice = next(
            name for number, name in enumerate(classes, first) if numbers.get(name, number) != number
        )
        raise DataError(f'{where} names the class "{twice}" twice: give each once')
    return numbers
