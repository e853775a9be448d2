"""Any iterable as a source: its items are saved in chunks, which the workers take."""

import dataclasses
import io
import os
import pickle
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from evenshard import storage
from evenshard.common.split_names import split_name
from evenshard.errors import UsageError
from evenshard.sources.records import keys, staging, values

_MOST_HEAVY = 1024  # items in a chunk, where each may take milliseconds
_CHECKED_FIRST, _CHECKED_EVERY = 256, 1024


@dataclasses.dataclass(frozen=True)
class Chunk:
    path: str  # of one pickle after another
    first: int  # the place of its first item in the input
    count: int
    bytes: int
    split: str | None

    def items(self) -> list[Any]:
        stream = io.BytesIO(storage.read(self.path))
        return [pickle.load(stream) for _ in range(self.count)]


@dataclasses.dataclass(frozen=True)
class Saved:
    chunks: list[Chunk]
    class_numbers: dict[str, int] | None


def check_iterable(source: Any) -> None:
    if isinstance(source, str | bytes | os.PathLike):
        raise UsageError(
            f"say what {os.fsdecode(source)} holds: give evenshard.Images(path), Table, Arrays or Records"
        )
    if hasattr(source, "__arrow_c_stream__") and not _is_hugging_face(source):
        raise UsageError("give a pandas or Arrow table as evenshard.Table(table)")
    if not isinstance(source, Iterable) and not hasattr(source, "__getitem__"):
        raise UsageError(
            "the source must be evenshard.Images, Table, Arrays or Records, or an iterable of records"
        )
    if isinstance(source, Mapping) and any(hasattr(each, "dtype") for each in source.values()):
        raise UsageError("give a dict of arrays as evenshard.Arrays(arrays)")


def save(source: Any, work: str, mapped: bool, most: int | None = None) -> Saved:
    """A mapping gives each split's items. With `most`, only the first so many of each are taken."""
    by_split = (
        {split_name(k): v for k, v in source.items()} if isinstance(source, Mapping) else {None: source}
    )
    chunks, numbers, types = list[Chunk](), None, dict[str, values.ValueType]()
    for split, items in by_split.items():
        if _is_hugging_face(items):
            items, numbers = _undecoded(items)
        items = items if most is None else (item for _, item in zip(range(most), items, strict=False))
        first = chunks[-1].first + chunks[-1].count if chunks else 0
        chunks += _chunks(items if mapped else _type_checked(items, types), work, first, split, mapped)
    return Saved(chunks, numbers)


def _chunks(items: Iterable[Any], work: str, first: int, split: str | None, mapped: bool) -> Iterator[Chunk]:
    """Chunks grow with the input, so that a small one is shared among all cores too."""
    pickles, size, most = list[bytes](), 0, 0

    def saved() -> Chunk:
        path = storage.join(work, "staged", os.urandom(12).hex())
        storage.write(path, b"".join(pickles))
        return Chunk(path, first, len(pickles), size, split)

    for item in items:
        if not pickles:
            heavy = mapped or (isinstance(item, Mapping) and "image" in item)
            most = min(_MOST_HEAVY, 4 + first // 16) if heavy else min(staging.BATCH_ROWS, 4096 + first // 4)
        pickles.append(_pickled(item, first + len(pickles)))  # at once, as a generator may reuse its arrays
        size += len(pickles[-1])
        if len(pickles) >= most or size >= staging.BATCH_BYTES:
            yield saved()
            first, pickles, size = first + len(pickles), [], 0
    if pickles:
        yield saved()


def _pickled(item: Any, position: int) -> bytes:
    try:
        if b"__main__" not in (data := pickle.dumps(item, 5)):
            return data
    except Exception:
        pass
    import cloudpickle  # several times as slow, but it takes classes that the workers cannot import

    try:
        return cloudpickle.dumps(item)
    except Exception as error:
        raise UsageError(f"item {position} cannot be sent to the workers: {error}") from None


def _type_checked(items: Iterable[Any], types: dict[str, values.ValueType]) -> Iterator[Any]:
    """Looks at some, so that a clash does not wait for a slow generator's end."""
    for position, item in enumerate(items):
        if position < _CHECKED_FIRST or not position % _CHECKED_EVERY:
            record = keys.as_record(item, f"item {position}")
            name = str(record.get(keys.key_for("name", record), position))
            staging.merge_columns(types, staging.types_of(record, name))
        yield item


def _is_hugging_face(items: Any) -> bool:
    return type(items).__module__.partition(".")[0] == "datasets" and bool(getattr(items, "features", None))


def _undecoded(dataset: Any) -> tuple[Iterable[Any], dict[str, int] | None]:
    """With images as their bytes and labels as their names; and the number of each name."""
    images = [key for key, feature in dataset.features.items() if type(feature).__name__ == "Image"]
    for key in images:
        dataset = dataset.cast_column(key, type(dataset.features[key])(decode=False))
    if len(images) == 1 and "image" not in dataset.features:
        dataset = dataset.rename_column(images[0], "image")
    names = getattr(dataset.features.get("label"), "names", None)

    def records() -> Iterator[dict[str, Any]]:
        for record in dataset:
            for key in set(images) & record.keys() - {"image"}:
                record[key] = record[key] and (record[key]["bytes"] or storage.read(record[key]["path"]))
            if names:
                record["label"] = None if record["label"] in (None, -1) else names[record["label"]]
            yield record

    return records(), names and {name: number for number, name in enumerate(names)}
