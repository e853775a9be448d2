"""`evenshard.open`: a split of a dataset, by position, by name and in batches."""

import functools
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from evenshard import storage
from evenshard.common import option_spec
from evenshard.common.formatting import counted, some
from evenshard.common.split_names import TRAIN
from evenshard.errors import DataError, UsageError
from evenshard.format.manifest import Manifest
from evenshard.readers import image_options, labels, selection
from evenshard.readers import keys as keymaps
from evenshard.readers.batches import Batches
from evenshard.readers.bucket_shards import BucketShards
from evenshard.readers.cache import Cache, parse_size
from evenshard.readers.checks import check_choice
from evenshard.readers.collator import Collator, Record, Transform
from evenshard.readers.fields import Block, Fixed, Listed, Name
from evenshard.readers.image_options import CROP_SCALE, ImageOptions, Moments
from evenshard.readers.images import Size
from evenshard.readers.names import NameIndex
from evenshard.readers.order import SHARDS, Order
from evenshard.readers.picks import Keys
from evenshard.readers.progress import Point
from evenshard.readers.randomness import Randomness
from evenshard.readers.rows import Rows
from evenshard.readers.sampler import Sampler
from evenshard.readers.shards import Shards


def open_dataset(
    path: str | os.PathLike[str],
    split: str | Sequence[str] | None = None,
    *,
    hold: bool | None = None,
    cache: bool | str | os.PathLike[str] = True,
    cache_size: int | str | None = None,
) -> "Dataset":
    """A split of a dataset, or a list of splits as one. Without `split`, the only one, or else `train`.

    hold: whether to keep the records in memory once read. Without it, tables and arrays are kept if they fit.
    cache: for a dataset in a bucket, the local folder to keep its shards in. True is the user's cache folder.
    cache_size: in bytes, or as "200GB". Without it, half of the free disk.
    """
    try:
        folder = option_spec.path(path)
        parent = None if cache is None or isinstance(cache, bool) else option_spec.path(cache)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if parent and storage.is_remote(parent):
        raise UsageError(f'cache="{parent}": give a folder on this machine')
    kept = Cache(parent, None if cache_size is None else parse_size(cache_size))
    is_cached = storage.is_remote(folder) and cache is not False
    shards = BucketShards(folder, split, kept) if is_cached else Shards(folder, split)
    if hold is None and shards.manifest.kind not in ("table", "arrays"):
        hold = False
    return Dataset(Rows(shards, hold), keymaps.of_manifest(shards.manifest, shards.split), shards.manifest)


class Dataset:
    def __init__(
        self,
        rows: Rows,
        keymap: keymaps.Keymap,
        manifest: Manifest | None = None,
        selected: np.ndarray | None = None,
    ) -> None:
        """selected: the stored position of each record, unless all are there in the stored order."""
        self._rows, self._keymap, self.manifest, self._selected = rows, keymap, manifest, selected
        self.classes = list(manifest.classes if manifest else ())
        self.class_numbers = list(manifest.class_numbers if manifest else ())
        if keymap.new_numbers:
            names = dict(zip(self.class_numbers, self.classes, strict=True))
            self.classes = [names.get(old, str(old)) for old in keymap.new_numbers]
            self.class_numbers = list(keymap.new_numbers.values())

    def __len__(self) -> int:
        return len(self._rows.records if self._selected is None else self._selected)

    def __repr__(self) -> str:
        records = self._rows.records
        splits = f" {'+'.join(records.split_names)}" if isinstance(records, Shards) else ""
        classes = f", {len(self.classes):,} classes" if len(self.classes) > 1 else ""
        return (
            f"<evenshard dataset{splits}: {counted(len(self), 'record')}{classes}; {some(self._keymap.keys)}>"
        )

    def __getitem__(self, key: int | str) -> Record:
        return self.record(key)

    def __getitems__(self, keys: Iterable[int | str]) -> list[Record]:
        """Much faster than one by one. A DataLoader with a sampler of the user's own calls this."""
        rows = [self._row(key) for key in keys]
        return self._records(self._plain, rows) if rows else []

    def __iter__(self) -> Iterator[Record]:
        plain, positions = self._plain, self._stored(np.arange(len(self)))
        unused = Randomness(0, 0, positions[:1])
        for block in self._rows.in_order(plain.fields, positions):
            for row in range(len(block[self._keymap.name])):  # one decoded image at a time
                one = {key: column[row : row + 1] for key, column in block.items()}
                yield from plain.records(plain.start(one, unused, apart=True))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._name_index.find(name))

    def record(self, key: int | str, *, seed: int = 0, epoch: int = 0, **options: Any) -> Record:
        """By position or name. Takes `decode`, `num_classes`, `transform` and the image options of `batches`."""
        collator = self._collator(**options) if options else self._plain
        return self._records(collator, [self._row(key)], seed, epoch)[0]

    def names(self, batch_size: int | None = None, **options: Any) -> list[str]:
        """In the stored order; or, given a reader's arguments, in the order of its first pass."""
        if batch_size is None and not options:
            return self._names.to_pylist()
        options = {name: value for name, value in options.items() if name not in image_options.NAMES}
        options["decode"] = False
        batches = self.batches(batch_size or 1, **options)
        draws = list(batches.reader(batches.next_pass()).draws())
        return (
            self._stored_names.take(batches.order.positions(np.concatenate(draws))).to_pylist()
            if draws
            else []
        )

    @property
    def labels(self) -> np.ndarray:
        """Each record's class number or regression target, or an array where it has several classes.

        The first use reads the records, without decoding them.
        """
        return self._label_block[self._label_field.key].copy()

    @property
    def statistics(self) -> dict[str, Any]:
        """The split's entry in statistics.json, whatever is selected. For several splits, a dict of theirs."""
        records = self._rows.records
        if not isinstance(records, Shards):
            raise UsageError("these files have no statistics: `evenshard records` makes a dataset of them")
        by_split = {name: records.statistics[name] for name in records.split_names}
        return by_split if len(by_split) > 1 else by_split[records.split_names[0]]

    def select(
        self,
        *,
        classes: Iterable[str | int] | None = None,
        positions: Iterable[int] | None = None,
        names: Iterable[str] | None = None,
        where: Sequence[bool] | np.ndarray | None = None,
        share: float | None = None,
        seed: int = 0,
        renumber: bool = False,
    ) -> "Dataset":
        """A dataset of the records that meet every condition given. Nothing is copied.

        classes: names or numbers. A record with several classes needs one of these.
        positions, names: these records, in this order.
        where: a boolean for each record.
        share, seed: a random part of what is left, with each class in proportion.
        renumber: number `classes` from 0, in the order given.
        """
        if renumber and classes is None:
            raise UsageError("renumber=True needs classes=")
        rows, keymap = self._listed_rows(positions, names), self._keymap
        if where is not None:
            rows = rows[selection.of_booleans(where, len(self))[rows]]
        if classes is not None:
            numbers = selection.class_numbers(
                classes, dict(zip(self.classes, self.class_numbers, strict=True))
            )
            of_labels, labelled = self._class_labels("classes=")
            rows = rows[np.isin(rows, labelled[np.isin(of_labels, numbers)])]
            keymap = keymap.renumbered(numbers) if renumber else keymap
        if not len(rows):
            raise UsageError("the selection has no records")
        if share is not None:
            strata = self._rarest_classes("share=")[rows] if keymap.has_classes else np.zeros(len(rows))
            rows = rows[selection.share_of(strata, share, seed)]
        return Dataset(self._rows, keymap, self.manifest, self._stored(rows))

    def batches(
        self,
        batch_size: int,
        *,
        shuffle: bool | str = False,
        seed: int = 0,
        balance: bool = False,
        epoch: int = 0,
        step: int = 0,
        rank: int | None = None,
        world: int = 1,
        drop_last: bool = False,
        even_steps: bool = True,
        pad: bool = False,
        decode: bool = True,
        resize: int | Size | None = None,
        crop: str | None = None,
        crop_scale: tuple[float, float] = CROP_SCALE,
        flip: bool = False,
        normalize: bool | Moments = False,
        channels_first: bool = False,
        num_classes: int | None = None,
        transform: Transform | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        x: Keys | None = None,
        y: Keys | None = None,
    ) -> Batches:
        """Dicts of NumPy arrays. One pass over all ranks gives each record once.

        shuffle, seed: anew in each epoch. True mixes the whole split, and "shards" a few shards at a time.
        balance: give the classes equally often, in an epoch of the same length.
        epoch, step: where the first pass starts. Each further pass is the whole of the next epoch.
        rank, world: this process, and how many share the dataset.
        drop_last: leave out what does not fill a batch on every rank.
        even_steps: make the last batches smaller, so that all ranks take the same number of steps.
        pad: repeat a few records, so that the last batches have one size on all ranks.
        decode, resize: whether images are decoded, and to what (height, width), or side of a square.
        crop, crop_scale: "center", or "random" with this share of the area. Boxes and masks move with it.
        flip: mirror half of the images, left to right.
        normalize: give float32, by train's mean and deviation, or by (mean, std) in stored units.
        channels_first: give channels × height × width.
        num_classes: give labels one-hot, or multi-hot, in this many columns.
        transform: a function from a record's dict to another, called before normalizing and batching. If it
            has a parameter `rng`, it gets a NumPy generator for that record and epoch.
        collate_fn: a function that makes the batch from a list of records.
        x, y: give `x` or `(x, y)` in place of the dict. Each is a key, or a list of keys that gives a dict.
        """
        if rank is None and world != 1:
            raise UsageError(f"world={world} needs rank= too, or every process would read the same share")
        sampler = Sampler(
            len(self), batch_size, rank or 0, world, drop_last, even_steps, pad, shuffle == SHARDS
        )
        collator = self._collator(
            decode=decode,
            resize=resize,
            crop=crop,
            crop_scale=crop_scale,
            flip=flip,
            normalize=normalize,
            channels_first=channels_first,
            num_classes=num_classes,
            transform=transform,
            collate=collate_fn,
            x=x,
            y=y,
        )
        check_choice("balance", balance, False, True)
        order = Order(
            self._rows.records, self._selected, shuffle, seed, self._to_balance() if balance else None
        )
        return Batches(self._rows, order, sampler, collator, Point(epoch, step=step))

    def tf(self, batch_size: int, **options: Any) -> Any:
        """`batches`, with the same arguments, as a tf.data.Dataset of known length."""
        if options.get("collate_fn"):
            raise UsageError(".tf() takes no collate_fn=: use transform=, or the dataset's own map()")
        batches = self.batches(batch_size, **options)
        from evenshard.readers import to_tf

        return to_tf.dataset(batches)

    def torch(self, batch_size: int, **options: Any) -> Any:
        """`batches`, with the same arguments and DataLoader's own, as a DataLoader.

        Without `rank` and `world`, they are those of torch.distributed, whenever that is started.
        """
        from evenshard.readers import to_torch

        for_loader = {key: options.pop(key) for key in to_torch.LOADER_OPTIONS.intersection(options)}
        batches = self.batches(batch_size, **options)
        if not {"rank", "world"} & options.keys():
            batches.find_ranks = to_torch.process_group
        return to_torch.loader(batches, **for_loader)

    @functools.cached_property
    def _plain(self) -> Collator:
        return Collator(self._keymap)

    def _collator(self, decode: bool = True, **options: Any) -> Collator:
        for_images = {name: options.pop(name) for name in image_options.NAMES.intersection(options)}
        images = self._keymap.images if decode else []
        return Collator(
            self._keymap, decode, ImageOptions.checked(images, self._train_moments, **for_images), **options
        )

    def _train_moments(self) -> Moments:
        records = self._rows.records
        statistics = records.statistics if isinstance(records, Shards) else {}
        if not (pixels := statistics.get(TRAIN, {}).get("pixels")):
            why = "was built with --quick" if TRAIN in statistics else "has no train split with statistics"
            raise UsageError(
                f"normalize=True needs train's mean, and this dataset {why}: pass normalize=(mean, std)"
            )
        # A channel that never varies, or that is all "no data", is only shifted.
        return [mean or 0 for mean in pixels["per_image"]["mean"]], [
            std or 1 for std in pixels["per_image"]["std"]
        ]

    def _records(self, collator: Collator, rows: list[int], seed: int = 0, epoch: int = 0) -> list[Record]:
        positions = self._stored(np.array(rows))
        block = self._rows.read(collator.fields, positions)
        return collator.records(collator.start(block, Randomness(seed, epoch, positions), apart=True))

    def _stored(self, rows: np.ndarray) -> np.ndarray:
        return rows if self._selected is None else self._selected[rows]

    def _row(self, key: int | str) -> int:
        if not isinstance(key, str):
            if not -len(self) <= operator.index(key) < len(self):
                raise IndexError(f"no record {key}: there are {len(self):,}")
            return operator.index(key) % len(self)
        rows = self._name_index.find(key)
        if not rows:
            raise KeyError(key)
        if len(rows) > 1:
            raise DataError(f'records {rows[0]} and {rows[1]} are both named "{key}": ask by position')
        return rows[0]

    def _listed_rows(self, positions: Iterable[int] | None, names: Iterable[str] | None) -> np.ndarray:
        if names is not None:
            if positions is not None:
                raise UsageError("give positions= or names=, not both")
            try:
                positions = [self._row(str(name)) for name in selection.listed("names", names)]
            except KeyError as error:
                raise UsageError(f"names= has {error}, and no record is named so") from None
        if positions is None:
            return np.arange(len(self))
        rows = selection.of_positions(positions, len(self))
        selection.check_once(rows)
        return rows

    @functools.cached_property
    def _stored_names(self) -> pa.Array:
        field = self._keymap.fields[0]
        if self.manifest or isinstance(field, Name):
            return self._rows.records.names
        blocks = self._rows.in_order([field])
        return pa.concat_arrays([pa.array(block[self._keymap.name], pa.large_string()) for block in blocks])

    @functools.cached_property
    def _names(self) -> pa.Array:
        return self._stored_names if self._selected is None else self._stored_names.take(self._selected)

    @functools.cached_property
    def _name_index(self) -> NameIndex:
        return NameIndex(self._names)

    @property
    def _label_field(self) -> Fixed | Listed:
        if not self._keymap.label_fields:
            raise UsageError("these records have no label of their own")
        return self._keymap.label_fields[0]

    @functools.cached_property
    def _label_block(self) -> Block:
        field, numbers = self._label_field, self._keymap.new_numbers
        self._rows.keep([field])  # for all selections of this split
        block = self._rows.read([field], self._stored(np.arange(len(self))))
        return block | labels.renumbered(field, block, numbers) if numbers else block

    def _class_labels(self, option: str) -> tuple[np.ndarray, np.ndarray]:
        """Every class label, and the row of each."""
        if not self._keymap.has_classes:
            raise UsageError(f"{option} needs a class label for each record, and this split has none")
        return labels.flattened(self._label_field, self._label_block)

    def _rarest_classes(self, option: str) -> np.ndarray:
        return selection.rarest_classes(*self._class_labels(option), len(self))

    def _to_balance(self) -> np.ndarray:
        classes = self._rarest_classes("balance=True")
        if unlabelled := int((classes == selection.NO_CLASS).sum()):
            raise UsageError(
                f"balance=True needs a class for every record, and finds none for {unlabelled:,}: "
                "leave those out with select(classes=data.classes)"
            )
        return classes
