"""Any iterable as a source: its items are saved in chunks, which the workers take."""

import copyreg
import dataclasses
import functools
import io
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from evenshard import storage
from evenshard.common.split_names import split_name
from evenshard.errors import UsageError
from evenshard.sources.records import keys, staging, values

_MOST_HEAVY = 1024  # items in a chunk, where each may take milliseconds
_CHECKED_FIRST, _CHECKED_EVERY = 256, 1024
_IMMUTABLE = frozenset({int, float, bool, str, bytes, type(None)})
_RUN_ITEMS, _RUN_BYTES = 256, 1 << 16  # of plain dicts that are pickled at once


@dataclasses.dataclass(frozen=True)
class Chunk:
    path: str  # of one pickled list of items after another
    first: int  # the place of its first item in the input
    count: int
    bytes: int
    split: str | None

    def items(self) -> list[Any]:
        stream, items = io.BytesIO(storage.read(self.path)), list[Any]()
        while len(items) < self.count:
            items += pickle.load(stream)
        return items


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
    if isinstance(source, Mapping) and not all(map(_holds_items, source.values())):
        raise UsageError(
            "a dict gives the records of each split, as in {'train': records}: put one record in a list"
        )


def _holds_items(value: Any) -> bool:
    return (isinstance(value, Iterable) or hasattr(value, "__getitem__")) and not isinstance(
        value, str | bytes
    )


def save(source: Any, work: str, mapped: bool, most: int | None = None, label: str = "label") -> Saved:
    """A mapping gives each split's items. With `most`, only the first so many of each are taken."""
    by_split = (
        {split_name(k): v for k, v in source.items()} if isinstance(source, Mapping) else {None: source}
    )
    chunks, numbers, types = list[Chunk](), None, dict[str, values.ValueType]()
    for split, items in by_split.items():
        if _is_hugging_face(items):
            items, declared = _undecoded(items, label)
            numbers = numbers or declared
        elif hasattr(items, "__len__") and not isinstance(items, Iterable):
            items = map(items.__getitem__, range(len(items)))  # a PyTorch Dataset need not raise IndexError
        items = items if most is None else (item for _, item in zip(range(most), items, strict=False))
        first = chunks[-1].first + chunks[-1].count if chunks else 0
        chunks += _chunks(items if mapped else _type_checked(items, types), work, first, split, mapped)
    return Saved(chunks, numbers)


def _chunks(items: Iterable[Any], work: str, first: int, split: str | None, mapped: bool) -> Iterator[Chunk]:
    """Chunks grow with the input, so that a small one is shared among all cores too."""
    pickles, count, size, most = list[bytes](), 0, 0, 0

    def saved() -> Chunk:
        path = storage.join(work, "staged", os.urandom(12).hex())
        storage.write(path, b"".join(pickles))
        return Chunk(path, first, count, size, split)

    for run, data in _pickled_runs(items, first, mapped):
        if not pickles:
            heavy = mapped or (isinstance(run[0], Mapping) and "image" in run[0])
            most = min(_MOST_HEAVY, 4 + first // 16) if heavy else min(staging.BATCH_ROWS, 4096 + first // 4)
        pickles.append(data)
        count, size = count + len(run), size + len(data)
        if count >= most or size >= staging.BATCH_BYTES:
            yield saved()
            first, pickles, count, size = first + count, [], 0, 0
    if pickles:
        yield saved()


def _pickled_runs(items: Iterable[Any], first: int, mapped: bool) -> Iterator[tuple[list[Any], bytes]]:
    """Each item is pickled at once, as a generator may reuse its arrays. Small plain dicts are copied, and wait."""
    dumps = _tensor_pickler(mapped) if "torch" in sys.modules else functools.partial(pickle.dumps, protocol=5)
    run, most, is_plain = list[Any](), 1, _IMMUTABLE.issuperset
    for position, item in enumerate(items, first):
        if not mapped and type(item) is dict and "image" not in item and is_plain(map(type, item.values())):
            run.append(item.copy())
            if len(run) < most:
                continue
        else:
            run.append(item)
        data = _pickled(run, position, dumps)
        yield run, data
        run, most = [], min(2 * len(run), _RUN_ITEMS) if len(data) < _RUN_BYTES else 1
    if run:
        yield run, _pickled(run, position, dumps)


def _tensor_pickler(mapped: bool) -> Callable[[Any], bytes]:
    """PyTorch would save, with each row of a tensor, the whole tensor. Only a function needs tensors back."""
    torch = sys.modules["torch"]

    def reduce(tensor: Any) -> tuple[Any, ...]:
        return torch.as_tensor if mapped else np.asarray, (tensor.numpy(force=True),)

    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, 5)
    pickler.dispatch_table = copyreg.dispatch_table | {torch.Tensor: reduce}

    def dumps(item: Any) -> bytes:
        stream.seek(0)
        stream.truncate()
        pickler.clear_memo()
        pickler.dump(item)
        return stream.getvalue()

    return dumps


def _pickled(item: Any, position: int, dumps: Callable[[Any], bytes]) -> bytes:
    try:
        if b"__main__" not in (data := dumps(item)):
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


def _undecoded(dataset: Any, label: str) -> tuple[Iterable[Any], dict[str, int] | None]:
    """With images as their bytes and labels as their names; and the number of each name."""
    images = [key for key, feature in dataset.features.items() if type(feature).__name__ == "Image"]
    for key in images:
        dataset = dataset.cast_column(key, type(dataset.features[key])(decode=False))
    if len(images) == 1 and "image" not in dataset.features:
        dataset = dataset.rename_column(images[0], "image")
    feature = dataset.features.get(label)
    several = hasattr(feature, "feature")
    names: Any = getattr(feature.feature if several else feature, "names", None)

    def records() -> Iterator[dict[str, Any]]:
        for record in dataset:
            for key in set(images) & record.keys() - {"image"}:
                record[key] = record[key] and (record[key]["bytes"] or storage.read(record[key]["path"]))
            if names and (own := record[label]) is not None:
                record[label] = [names[n] for n in own] if several else names[own] if own >= 0 else None
            yield record

    return records(), names and {name: number for number, name in enumerate(names)}
