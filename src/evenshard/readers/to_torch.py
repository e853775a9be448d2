"""Batches as a PyTorch DataLoader."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from evenshard.common import extras
from evenshard.readers.batches import Batches
from evenshard.readers.images import usable_threads

extras.require("torch", ".torch()")

import torch  # noqa: E402
from torch.utils.data import DataLoader, Dataset, get_worker_info  # noqa: E402

_OURS = ("dataset", "batch_size", "shuffle", "sampler", "batch_sampler", "drop_last", "collate_fn")
LOADER_OPTIONS = frozenset(inspect.signature(DataLoader.__init__).parameters).difference(_OURS)


def process_group() -> dict[str, int]:
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return {}
    return {"rank": torch.distributed.get_rank(), "world": torch.distributed.get_world_size()}


def loader(batches: Batches, **options: Any) -> Any:
    batches.sample(1)  # loads the libraries that each worker of each pass would else load for itself
    return DataLoader(_BatchOfStep(batches), None, sampler=_Steps(batches), collate_fn=_tensors, **options)


class _Steps:
    """Runs in the main process, so that workers, persistent or not, need not know the epoch."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        self._batches.prepare()
        return self._next_pass()  # lazy: a DataLoader makes iterators that it never uses

    def _next_pass(self) -> Iterator[tuple[int, int]]:
        epoch, steps = self._batches.begin()
        yield from ((epoch, step) for step in steps)
        self._batches.end()

    def set_epoch(self, epoch: int) -> None:
        """Training loops written for DistributedSampler call this."""
        self._batches.epoch = epoch


class _BatchOfStep(Dataset):
    def __init__(self, batches: Batches) -> None:
        self._batches = batches
        self._ahead: dict[tuple[int, int], Iterator[Any]] = {}  # a reader, under the step that it gives next

    def __len__(self) -> int:
        return len(self._batches.rows.records)

    def __getitem__(self, key: tuple[int, int]) -> Any:
        # Workers are given steps in turn, so each can read ahead. Any other order is slower, never wrong.
        (epoch, step), worker = key, get_worker_info()
        stride, threads = (worker.num_workers, 1) if worker else (1, usable_threads())
        steps = range(step, self._batches.sampler.steps, stride)
        reader = self._ahead.pop(key, None) or self._batches.read(epoch, steps, threads)
        batch = next(reader)
        self._ahead = {(epoch, step + stride): reader} if len(steps) > 1 else {}
        return batch


def _tensors(batch: Any) -> Any:
    if isinstance(batch, np.ndarray):
        return batch.tolist() if batch.dtype.kind in "OSU" else torch.from_numpy(batch)
    if isinstance(batch, dict):
        return {key: _tensors(value) for key, value in batch.items()}
    return tuple(map(_tensors, batch))
