"""Reads a pass as tensors: in threads, or in worker processes where the user's Python needs them."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from evenshard.readers.batches import Batches
from evenshard.readers.passes import Pass


def as_it_is(batch: Any) -> Any:
    return batch


class TensorReader:
    def __init__(self, batches: Batches, options: dict[str, Any]) -> None:
        """options: DataLoader's own. Decoding releases the GIL, so only the user's code gains from processes."""
        self._batches, self._steps = batches, _Steps()
        workers = DataLoader(_BatchOfStep(batches), None, sampler=self._steps, collate_fn=as_it_is, **options)
        self._workers = workers if workers.num_workers and batches.collator.runs_users_code else None

    def read(self, current: Pass) -> Iterator[Any]:
        if self._workers is None:
            return _read(self._batches, current, None)
        self._steps.current, self._steps.workers = current, self._workers.num_workers
        next(self._batches.reader(current).draws(), None)  # forked workers then share the order
        return iter(self._workers)

    def pinned(self, current: Pass) -> Iterator[Any]:
        return iter(DataLoader(_Stream(self.read(current)), None, collate_fn=as_it_is, pin_memory=True))


class _Stream(IterableDataset):
    def __init__(self, batches: Iterator[Any]) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[Any]:
        return self._batches


class _Steps:
    """For each step, what is left of its worker's part of the pass. Workers are given steps in turn."""

    current: Pass
    workers: int

    def __iter__(self) -> Iterator[Pass]:
        current, steps = self.current, self.current.steps
        return (dataclasses.replace(current, steps=steps[at :: self.workers]) for at in range(len(steps)))


class _BatchOfStep(Dataset):
    def __init__(self, batches: Batches) -> None:
        self._batches = batches
        self._ahead: dict[Pass, Iterator[Any]] = {}  # a reader, under what it has yet to give

    def __getitem__(self, rest: Pass) -> Any:
        reader = self._ahead.pop(rest, None) or _read(self._batches, rest, 0)
        self._ahead = {dataclasses.replace(rest, steps=rest.steps[1:]): reader}
        return next(reader)


def _read(batches: Batches, current: Pass, threads: int | None) -> Iterator[Any]:
    read = batches.read(current, threads)
    return read if batches.collator.collate else map(_tensors, read)


def _tensors(batch: Any) -> Any:
    if isinstance(batch, np.ndarray):
        return batch.tolist() if batch.dtype.kind in "OSU" else torch.from_numpy(batch)
    if isinstance(batch, dict):
        return {key: _tensors(value) for key, value in batch.items()}
    return tuple(map(_tensors, batch))
