"""Which records each rank gets at each step. NumPy, tf.data and PyTorch all ask here."""

import dataclasses
import functools
import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from evenshard.errors import UsageError


def check_whole(name: str, value: Any, least: int, most: int | None = None) -> None:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        span = f"of {least:,} or more" if most is None else f"from {least:,} to {most:,}"
        raise UsageError(f"{name}={value!r}: give a whole number {span}")


@dataclasses.dataclass(frozen=True)
class Sampler:
    """One order of all records is cut into batches, which are dealt to the ranks in turn."""

    records: int
    batch_size: int
    shuffle: bool = False
    seed: int = 0
    rank: int = 0
    world: int = 1
    drop_last: bool = False
    even_steps: bool = True

    def __post_init__(self) -> None:
        check_whole("batch_size", self.batch_size, 1)
        check_whole("seed", self.seed, 0)
        check_whole("world", self.world, 1)
        check_whole("rank", self.rank, 0, self.world - 1)
        asked = f"{self.records:,} records, in batches of {self.batch_size:,} with world={self.world}"
        if self.drop_last and not self._batches:
            raise UsageError(f"drop_last=True leaves no batch of {asked}: make the batches smaller")
        if self._batches > self.records:
            raise UsageError(
                f"{asked}, cannot give every rank the same number of steps: pass drop_last=True to leave "
                "the last few out, or even_steps=False to let some ranks stop a step early"
            )

    @functools.cached_property
    def _batches(self) -> int:
        """Of all ranks together."""
        ranks = self.world if self.even_steps else 1
        full, rest = divmod(self.records, self.batch_size * ranks)
        return (full + (rest > 0 and not self.drop_last)) * ranks

    @property
    def steps(self) -> int:
        return len(range(self.rank, self._batches, self.world))

    @functools.cached_property
    def _full_batches(self) -> int:
        """The batches after these share the remaining records evenly."""
        if self.drop_last:
            return self._batches
        ranks = self.world if self.even_steps else 1
        last_step = self._batches - ranks
        # Where the last step has too few records for all ranks, the one before shares with it.
        return last_step - ranks * (self.records - last_step * self.batch_size < ranks)

    def _start(self, batch: int) -> int:
        full = self._full_batches
        if batch <= full:
            return batch * self.batch_size
        rest = self.records - full * self.batch_size
        return full * self.batch_size + (batch - full) * rest // (self._batches - full)

    def positions(self, epoch: int, steps: Iterable[int]) -> Iterator[np.ndarray]:
        """The records of each of these steps."""
        order = _order(self.records, self.seed, epoch) if self.shuffle else None
        for step in steps:
            batch = step * self.world + self.rank
            start, stop = self._start(batch), self._start(batch + 1)
            yield np.arange(start, stop) if order is None else order[start:stop]


@functools.lru_cache(1)
def _order(records: int, seed: int, epoch: int) -> np.ndarray:
    # RandomState, unlike Generator, promises the same order in every version of NumPy.
    order = np.random.RandomState(
        np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(epoch,)))
    ).permutation(records)
    order.flags.writeable = False
    return order
