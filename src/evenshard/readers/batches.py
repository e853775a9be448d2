"""Passes over a dataset, as batches of NumPy arrays. The tf.data and PyTorch readers wrap this."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from evenshard.errors import UsageError
from evenshard.readers.collator import Collator
from evenshard.readers.images import usable_threads
from evenshard.readers.rows import Rows
from evenshard.readers.sampler import Sampler, check_whole


class Batches:
    """Each pass is the next epoch. `len` is the number of steps in the present pass, or in the coming one."""

    def __init__(self, rows: Rows, sampler: Sampler, collator: Collator, epoch: int, step: int) -> None:
        check_whole("epoch", epoch, 0)
        check_whole("step", step, 0, sampler.steps)
        self.rows, self.sampler, self.collator = rows, sampler, collator
        self.epoch, self.step = epoch, step  # where the next pass starts
        self._first_step = step
        self.at_once = rows.at_once(collator.fields)
        self.sizes_vary = any(not (collator.resize or image.size) for image in collator.images)
        if self.sizes_vary and not collator.transform:
            raise UsageError(
                "the images differ in size, so they make no batch: pass resize=(height, width), "
                "decode=False, or a transform= that crops them"
            )
        if self.sizes_vary:
            self.sample(min(16, sampler.batch_size))  # a transform that leaves them unequal fails now

    def __len__(self) -> int:
        return self.sampler.steps - self._first_step

    def __iter__(self) -> Iterator[Any]:
        self.prepare()
        epoch, steps = self.begin()
        yield from self.read(epoch, steps, usable_threads())
        self.end()

    def sample(self, size: int) -> dict[str, np.ndarray]:
        """A batch from the start of the coming pass, to learn keys, types and shapes from."""
        steps = range(self.step, self.sampler.steps)
        positions = next(self.sampler.positions(self.epoch, steps), np.array([self.sampler.records - 1]))
        return self.collator.whole_batch(self.rows.read(self.collator.fields, positions[:size]))

    def prepare(self) -> None:
        """Call before workers fork. A resumed pass reads nothing that came before, so holds nothing."""
        if not self.step:
            self.rows.hold(self.collator.fields, self.sampler.world)

    def begin(self) -> tuple[int, range]:
        """Starts the next pass: its epoch and its steps."""
        epoch, self._first_step = self.epoch, self.step
        self.epoch, self.step = epoch + 1, 0
        return epoch, range(self._first_step, self.sampler.steps)

    def end(self) -> None:
        self._first_step = 0

    def groups(self, epoch: int, steps: range) -> Iterator[list[np.ndarray]]:
        """The positions of each step, in groups that are worth reading together."""
        positions = self.sampler.positions(epoch, steps)
        while group := list(itertools.islice(positions, max(1, self.at_once // self.sampler.batch_size))):
            yield group

    def read(self, epoch: int, steps: range, threads: int) -> Iterator[Any]:
        held = self.rows.held(self.collator.fields)
        for group in self.groups(epoch, steps):
            if held is not None:
                for positions in group:
                    yield self.collator.batch({key: c.take(positions, 0) for key, c in held.items()}, threads)
                continue
            block, stop = self.rows.read(self.collator.fields, np.concatenate(group)), 0
            for positions in group:
                start, stop = stop, stop + len(positions)
                # Copies, so that a batch that is kept, or sent to another process, holds its own rows alone.
                yield self.collator.batch({key: c[start:stop].copy() for key, c in block.items()}, threads)
