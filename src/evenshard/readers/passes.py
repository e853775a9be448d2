"""One pass over a dataset, and the reading of its rows."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from evenshard.readers import ahead
from evenshard.readers.fields import Block, Field
from evenshard.readers.order import SHARDS, Order
from evenshard.readers.prefetch import PageCache, Prefetcher, Schedule
from evenshard.readers.progress import Point
from evenshard.readers.randomness import Randomness
from evenshard.readers.rows import Rows
from evenshard.readers.sampler import Sampler

_WORTH_LOADING = 8  # under "shards", a rank loads a shard of which it reads at least one record in so many

Group = list[np.ndarray]  # the draws of some steps; see `Order`


@dataclasses.dataclass(frozen=True)
class Pass:
    """All that decides which records come. It is small, so it can be sent to a worker."""

    epoch: int
    sampler: Sampler
    steps: range

    def point_after(self, step: int) -> Point:
        """The end of an epoch is the start of the next, so that a checkpoint there loses neither."""
        if step + 1 >= self.sampler.steps:
            return Point(self.epoch + 1)
        return Point(self.epoch, self.sampler.delivered(step + 1))


@dataclasses.dataclass(frozen=True)
class PassReader:
    rows: Rows
    fields: Sequence[Field]
    order: Order
    current: Pass

    def draws(self) -> Iterator[np.ndarray]:
        """Of each step."""
        epoch, sampler = self.current.epoch, self.current.sampler
        return (self.order.draws(epoch, sampler.world, sampler.slots(step)) for step in self.current.steps)

    def randomness(self, draws: np.ndarray) -> Randomness:
        return Randomness(self.order.seed, self.current.epoch, draws)

    def by_step(self, reads_ahead: bool) -> Iterator[tuple[Block, Randomness]]:
        """Each block is a copy, so that a batch that is kept holds its own rows alone."""
        if (held := self.rows.held(self.fields)) is not None:
            for draws in self.draws():
                positions = self.order.positions(draws)
                yield {key: column.take(positions, 0) for key, column in held.items()}, self.randomness(draws)
            return
        for group, block in self.by_group(reads_ahead):
            stop = 0
            for draws in group:
                start, stop = stop, stop + len(draws)
                yield (
                    {key: column[start:stop].copy() for key, column in block.items()},
                    self.randomness(draws),
                )

    def by_group(self, reads_ahead: bool) -> Iterator[tuple[Group, Block]]:
        """The rows of steps of one size, as many as are worth reading together."""
        prefetcher = self._prefetcher()

        def read(number: int, group: Group) -> tuple[Group, Block]:
            positions = self.order.positions(np.concatenate(group))
            if prefetcher:
                prefetcher.before_reading(self.rows.records.file_of(positions), hurried=number == 0)
            return group, self.rows.read(self.fields, positions)

        blocks = itertools.starmap(read, enumerate(self._groups()))
        with contextlib.closing(prefetcher) if prefetcher else contextlib.nullcontext():
            yield from ahead.in_thread(blocks) if reads_ahead else blocks

    def _schedule(self) -> Schedule:
        records, steps = self.rows.records, self.current.steps
        if not self.order.sequential:
            return Schedule.throughout(self.order.files, len(self.order))
        files = records.file_of(self.order.positions(np.concatenate([np.zeros(0, int), *self.draws()])))
        if self.order.shuffle != SHARDS:
            return Schedule.in_turn(files)
        # Of an epoch's records, in proportion. A loader's workers each take some of the rank's steps.
        of_epoch = np.diff(records.firsts) * len(self.order) / len(records)
        return Schedule.in_turn(files, of_epoch / (_WORTH_LOADING * steps.step))

    def _prefetcher(self) -> Prefetcher | None:
        records = self.rows.records
        if self.rows.held(self.fields) is not None:
            return None
        if self.order.shuffle == SHARDS and not records.is_remote:
            return Prefetcher(PageCache(records.paths), self._schedule())
        return records.prefetcher(self._schedule)

    def _groups(self) -> Iterator[Group]:
        """The first step is read alone, so that it comes soon."""
        at_once = min(self.rows.at_once(self.fields), self.rows.records.most_at_once(self.order.sequential))
        draws, steps = self.draws(), 1
        while group := list(itertools.islice(draws, steps)):
            yield from (list(alike) for _, alike in itertools.groupby(group, len))
            steps = max(1, at_once // self.current.sampler.batch_size)
