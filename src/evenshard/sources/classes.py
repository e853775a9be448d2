"""Numbers the classes, alike for every split."""

import dataclasses
import functools
import itertools
import pickle
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard import storage
from evenshard.common.formatting import some
from evenshard.common.hashing import digest, hash_texts
from evenshard.common.text import as_text
from evenshard.errors import DataError
from evenshard.format.manifest import Manifest, read_manifest
from evenshard.format.record_schema import RecordSchema
from evenshard.sources.options import Build

MAX_CLASSES = 2_000_000
_MANY = 20_000
INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")


@dataclasses.dataclass(frozen=True)
class Classes:
    """In columns, since there may be millions and every worker gets them."""

    names: pa.Array  # in the order of their numbers
    numbers: np.ndarray
    counts: np.ndarray  # of records
    rarity: np.ndarray  # each one's rank, from 1 for the rarest
    _hashes: np.ndarray  # of the names as they were found, sorted,
    _positions: np.ndarray  # and which class each became
    _path: str | None = None  # where they wait, if they are many

    @staticmethod
    def of(counts: dict[str, int], final: dict[str, str], numbers: dict[str, int]) -> "Classes":
        """`final` is in the order of `counts`."""
        names = pa.array(list(numbers), pa.string())
        positions = pc.index_in(pa.array(list(final.values()), pa.string()), names).to_numpy()
        totals = np.bincount(positions, list(counts.values()), len(names)).astype(np.int64)
        hashes = hash_texts(pa.array(list(counts), pa.string()))
        order, rarity = np.argsort(hashes), np.argsort(np.argsort(totals, kind="stable")) + 1
        return Classes(
            names, np.array(list(numbers.values()), np.int64), totals, rarity, hashes[order], positions[order]
        )

    def saved_if_many(self, path: str) -> "Classes":
        """They are then pickled as their path: Beam's local runner keeps a copy for every step that gets them."""
        if len(self) < _MANY:
            return self
        storage.write(path, pickle.dumps(self, pickle.HIGHEST_PROTOCOL))
        return dataclasses.replace(self, _path=path)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return (_loaded, (self._path,)) if self._path else super().__reduce_ex__(protocol)

    def __len__(self) -> int:
        return len(self.names)

    def positions(self, found: pa.Array) -> np.ndarray:
        """In `names`, of classes as they were found."""
        return self._positions[np.searchsorted(self._hashes, hash_texts(found))]

    def renamed(self, found: list[str]) -> list[str]:
        return self.names.take(self.positions(pa.array(found, pa.string()))).to_pylist()

    def by_name(self) -> dict[str, int]:
        return dict(zip(self.names.to_pylist(), self.numbers.tolist(), strict=True))

    def fingerprint(self) -> str:
        return digest(
            b"".join(map(bytes, (hash_texts(self.names), self.numbers, self._hashes, self._positions)))
        )


@functools.lru_cache(1)
def _loaded(path: str) -> Classes:
    return dataclasses.replace(pickle.loads(storage.read(path)), _path=path)


def number_classes(
    counts: dict[str, int],
    declared: dict[str, int] | None,
    build: Build,
    schema: RecordSchema,
    old: Manifest | None = None,
) -> Classes:
    """`counts` has the records of each class as it was found, and `declared` the input's own numbers.

    The classes of an `old` dataset keep their numbers.
    """
    final, numbers = _numbered(counts, declared, build, schema)
    if old and old.classes:
        meant = bool(declared or build.classes or schema.integer_labels)
        numbers = _continued(dict(zip(old.classes, old.class_numbers, strict=True)), numbers, meant, build)
    return Classes.of(counts, final, numbers)


def _continued(old: dict[str, int], numbers: dict[str, int], meant: bool, build: Build) -> dict[str, int]:
    """New classes come after the old ones, unless their numbers are `meant`, and free."""
    if build.classes and (moved := [name for name in old if numbers.get(name, old[name]) != old[name]]):
        raise DataError(
            f"--classes gives {some(moved)} another number, which --update keeps: add classes at its end"
        )
    taken, new = set(old.values()), [name for name in numbers if name not in old]
    kept = old | {name: numbers[name] for name in new if meant and numbers[name] not in taken}
    kept |= zip([name for name in new if name not in kept], itertools.count(max(kept.values()) + 1))
    return dict(sorted(kept.items(), key=lambda item: item[1]))


def _numbered(
    found: Iterable[str], declared: dict[str, int] | None, build: Build, schema: RecordSchema
) -> tuple[dict[str, str], dict[str, int]]:
    """The final name of each class as it was found, and the number of each final name, in order."""
    rename = build.label_map or {}
    final = {name: rename.get(name, name) for name in found}
    if unknown := sorted(name for name in rename if name not in final and name not in (declared or ())):
        raise DataError(
            f"--label-map: no class is called {some(unknown)}; the classes are {some(sorted(final))}"
        )
    names = sorted(set(final.values()) if rename else final)
    mapped = bool(rename) and set(final) <= set(rename)
    integers = (schema.integer_labels or mapped) and all(map(INTEGER.fullmatch, names))
    if schema.integer_labels and not (integers or declared) and all(map(INTEGER.fullmatch, final)):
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
        new = [name for name in names if name not in numbers]  # which the user's own step gave
        numbers |= zip(new, itertools.count(max(numbers.values()) + 1))
    elif integers:
        numbers = {name: int(name) for name in names}
    else:
        return final, dict(zip(names, itertools.count(schema.first_class)))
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
