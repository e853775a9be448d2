"""`evenshard.open`: one split of a dataset, by position, by name and in batches."""

import functools
import operator
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from evenshard.common import hashing, option_spec
from evenshard.common.formatting import some
from evenshard.errors import DataError, UsageError
from evenshard.format.manifest import Manifest
from evenshard.readers import keys as keymaps
from evenshard.readers.batches import Batches
from evenshard.readers.collator import Collator, Keys, Record
from evenshard.readers.fields import Name
from evenshard.readers.images import Size
from evenshard.readers.rows import Rows
from evenshard.readers.sampler import Sampler
from evenshard.readers.shards import Shards


def open_dataset(
    path: str | os.PathLike[str], split: str | None = None, *, hold: bool | None = None
) -> "Dataset":
    """One split of a dataset: without `split`, the only one, or else `train`.

    hold: whether to keep the records in memory once read. Without it, tables and arrays are kept if they fit.
    """
    try:
        folder = option_spec.path(path)
    except ValueError as error:
        raise UsageError(str(error)) from None
    shards = Shards(folder, split)
    if hold is None and shards.manifest.kind not in ("table", "arrays"):
        hold = False
    return Dataset(Rows(shards, hold), keymaps.of_manifest(shards.manifest, shards.split), shards.manifest)


class Dataset:
    def __init__(self, rows: Rows, keymap: keymaps.Keymap, manifest: Manifest | None = None) -> None:
        self._rows, self._keymap, self.manifest = rows, keymap, manifest
        self.classes = list(manifest.classes if manifest else ())
        self.class_numbers = list(manifest.class_numbers if manifest else ())
        self._plain = Collator(keymap)

    def __len__(self) -> int:
        return len(self._rows.records)

    def __repr__(self) -> str:
        return f"<evenshard dataset of {len(self):,} records: {some(self._keymap.keys)}>"

    def __getitem__(self, key: int | str) -> Record:
        return self.record(key)

    def __getitems__(self, keys: Iterable[int | str]) -> list[Record]:
        """Much faster than one by one. A DataLoader with a sampler of the user's own calls this."""
        positions = np.array([self._position(key) for key in keys])
        return self._plain.records(self._rows.read(self._plain.fields, positions)) if len(positions) else []

    def __iter__(self) -> Iterator[Record]:
        for block in self._rows.in_order(self._plain.fields):
            for row in range(len(block[self._keymap.name])):  # one decoded image at a time
                yield from self._plain.records({key: column[row : row + 1] for key, column in block.items()})

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._find(name))

    def record(self, key: int | str, **options: Any) -> Record:
        """By position or name. Takes `decode`, `resize`, `num_classes` and `transform`, as `batches` does."""
        collator = Collator(self._keymap, **options) if options else self._plain
        return collator.records(self._rows.read(collator.fields, np.array([self._position(key)])))[0]

    def _position(self, key: int | str) -> int:
        if not isinstance(key, str):
            if not -len(self) <= operator.index(key) < len(self):
                raise IndexError(f"no record {key}: there are {len(self):,}")
            return operator.index(key) % len(self)
        found = self._find(key)
        if not found:
            raise KeyError(key)
        if len(found) > 1:
            raise DataError(f'records {found[0]} and {found[1]} are both named "{key}": ask by position')
        return found[0]

    def _find(self, name: str) -> list[int]:
        hashes, order = self._by_hash
        for spelling in (name, unicodedata.normalize("NFC", name)):
            wanted = np.uint64(hashing.content_hash(spelling.encode(errors="backslashreplace")))
            near = order[hashes.searchsorted(wanted) : hashes.searchsorted(wanted, "right")].tolist()
            if found := [position for position in near if self._names[position].as_py() == spelling]:
                return found
        return []

    @functools.cached_property
    def _names(self) -> pa.Array:
        field = self._keymap.fields[0]
        if self.manifest or isinstance(field, Name):
            return self._rows.records.names
        blocks = self._rows.in_order([field])
        return pa.concat_arrays([pa.array(block[self._keymap.name], pa.large_string()) for block in blocks])

    @functools.cached_property
    def _by_hash(self) -> tuple[np.ndarray, np.ndarray]:
        """A tenth of the memory of a dict, and forked workers share it."""
        hashes = hashing.hash_texts(self._names)
        order = hashes.argsort(kind="stable")
        return hashes[order], order

    def names(self, batch_size: int | None = None, **options: Any) -> list[str]:
        """In the stored order; or, given a reader's arguments, in the order of its first pass."""
        if batch_size is None and not options:
            return self._names.to_pylist()
        options.update(decode=False, resize=None)
        batches = self.batches(batch_size or 1, **options)
        positions = list(batches.sampler.positions(*batches.begin()))
        return self._names.take(np.concatenate(positions)).to_pylist() if positions else []

    def batches(
        self,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = 0,
        step: int = 0,
        rank: int | None = None,
        world: int = 1,
        drop_last: bool = False,
        even_steps: bool = True,
        decode: bool = True,
        resize: int | Size | None = None,
        num_classes: int | None = None,
        transform: Callable[[Record], Record] | None = None,
        x: Keys | None = None,
        y: Keys | None = None,
    ) -> Batches:
        """Dicts of NumPy arrays. One pass over all ranks gives each record once.

        shuffle, seed: over the whole split, anew in each epoch.
        epoch, step: where the first pass starts. Each further pass is the whole of the next epoch.
        rank, world: this process, and how many share the dataset.
        drop_last: leave out what does not fill a batch on every rank.
        even_steps: make the last batches smaller, so that all ranks take the same number of steps.
        decode, resize: whether images are decoded, and to what (height, width), or side of a square.
        num_classes: give labels one-hot, or multi-hot, in this many columns.
        transform: a function from a record's dict to another, called before batching.
        x, y: give `x` or `(x, y)` in place of the dict. Each is a key, or a list of keys that gives a dict.
        """
        if rank is None and world != 1:
            raise UsageError(f"world={world} needs rank= too, or every process would read the same share")
        sampler = Sampler(len(self), batch_size, shuffle, seed, rank or 0, world, drop_last, even_steps)
        collator = Collator(self._keymap, decode, resize, num_classes, transform, x, y)
        return Batches(self._rows, sampler, collator, epoch, step)

    def tf(self, batch_size: int, **options: Any) -> Any:
        """`batches`, with the same arguments, as a tf.data.Dataset of known length."""
        batches = self.batches(batch_size, **options)
        from evenshard.readers import to_tf

        return to_tf.dataset(batches)

    def torch(self, batch_size: int, **options: Any) -> Any:
        """`batches`, with the same arguments and DataLoader's own, as a DataLoader.

        Without `rank` and `world`, they are those of torch.distributed, if it has been started.
        """
        from evenshard.readers import to_torch

        for_loader = {key: options.pop(key) for key in to_torch.LOADER_OPTIONS.intersection(options)}
        if not {"rank", "world"} & options.keys():
            options.update(to_torch.process_group())
        return to_torch.loader(self.batches(batch_size, **options), **for_loader)
