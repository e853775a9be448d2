"""Passes over a dataset, as batches of NumPy arrays. The tf.data and PyTorch readers wrap this."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from evenshard.errors import UsageError
from evenshard.readers import ahead
from evenshard.readers.checks import check_whole
from evenshard.readers.collator import Collator, Started
from evenshard.readers.fields import Block
from evenshard.readers.memory import Recycler
from evenshard.readers.order import SHARDS, Order
from evenshard.readers.passes import Pass, PassReader
from evenshard.readers.progress import Point, Progress
from evenshard.readers.randomness import Randomness
from evenshard.readers.rows import Rows
from evenshard.readers.sampler import Sampler

_DECODED_AHEAD = 2  # batches


class Batches:
    """Each pass is the next epoch."""

    def __init__(self, rows: Rows, order: Order, sampler: Sampler, collator: Collator, start: Point) -> None:
        check_whole("epoch", start.epoch, 0)
        check_whole("step", start.step, 0, sampler.steps)
        self.rows, self.order, self.collator = rows, order, collator
        self.progress = Progress(start)
        # Gives the rank and the world, where they may change after the reader is made.
        self.find_ranks: Callable[[], tuple[int, int]] | None = None
        self._sampler = sampler
        self._stepped_over = 0  # by `step=`, in the pass that is running
        self._saved_world = 0  # of a state that was loaded, where it matters
        rows.records.load_index()
        if collator.sizes_vary and not collator.transform:
            raise UsageError(
                "the images differ in size, so they make no batch: pass resize=(height, width), "
                "decode=False, or a transform= that crops them"
            )
        if collator.sizes_vary:
            self.sample(min(16, sampler.batch_size))  # a transform that leaves them unequal fails now

    @property
    def sampler(self) -> Sampler:
        if self.find_ranks and (ranks := self.find_ranks()) != (self._sampler.rank, self._sampler.world):
            self._sampler = dataclasses.replace(self._sampler, rank=ranks[0], world=ranks[1])
        return self._sampler

    def __len__(self) -> int:
        """The steps of a whole epoch, less those that `step=` leaves out of the present or coming pass."""
        return self.sampler.steps - (self._stepped_over or self._next_start().step)

    def __repr__(self) -> str:
        return f"<evenshard reader of {len(self):,} batches of {self.sampler.batch_size:,}>"

    def __iter__(self) -> Iterator[Any]:
        return self.deliver(self.read)

    def set_epoch(self, epoch: int) -> None:
        """The next pass is this epoch. A state that was loaded for it, or for a later one, still holds."""
        check_whole("epoch", epoch, 0)
        self.progress.set_epoch(int(epoch))

    def state_dict(self) -> dict[str, int]:
        """What has been delivered, not what was read ahead. It is the same on all ranks."""
        point = self.progress.reached or self._next_start()
        delivered = self.sampler.delivered(point.step) if point.step else point.delivered
        state = {"epoch": int(point.epoch), "delivered": int(delivered), **self._identity()}
        return state | ({"world": int(self.sampler.world)} if self.order.shuffle == SHARDS else {})

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """The next pass is the rest of that epoch, also with another batch size or number of ranks."""
        identity = self._identity()
        if not (isinstance(state, Mapping) and state.keys() >= {"epoch", "delivered", *identity}):
            raise UsageError(f"load_state_dict takes what state_dict gave, not {state!r}")
        for key in [key for key in identity if state[key] != identity[key]]:
            raise UsageError(
                f"the state is of another order: it has {key}={state[key]}, and this reader {identity[key]}. "
                "Use the same dataset, selection, shuffle=, seed= and balance="
            )
        check_whole("epoch", state["epoch"], 0)
        check_whole("delivered", state["delivered"], 0, len(self.order))
        self._saved_world = state.get("world", 0)
        self.progress.move_to(Point(state["epoch"], state["delivered"]), restored=True)

    def _identity(self) -> dict[str, int]:
        return {"records": len(self.order), "seed": self.order.seed, "order": self.order.fingerprint}

    def _next_start(self) -> Point:
        return self.progress.next_start(self.sampler.world)

    def next_pass(self) -> Pass:
        start, sampler = self._next_start(), self.sampler
        check_whole("step", start.step, 0, sampler.steps)
        first = start.step
        if start.delivered:
            if self._saved_world not in (0, sampler.world):
                raise UsageError(
                    f'a state saved in mid-epoch under shuffle="shards" needs its {self._saved_world} ranks, '
                    f"not {sampler.world}: or start the next epoch, with epoch={start.epoch + 1} and no state"
                )
            sampler, first = sampler.resumed(start.delivered)
        return Pass(start.epoch, sampler, range(first, sampler.steps))

    def begin(self) -> Pass:
        """Call before workers fork. A resumed pass reads nothing that came before, so holds nothing."""
        current = self.next_pass()
        if not (current.steps.start or current.sampler.skipped):
            self.rows.hold(self.collator.fields, current.sampler.world)
        if self.rows.held(self.collator.fields) is None and not self.order.sequential:
            self.rows.records.advise(self.order.files)
        self.progress.look()
        return current

    def deliver(self, read: Callable[[Pass], Iterator[Any]]) -> Iterator[Any]:
        """The next pass, with its progress kept. Nothing happens before the first batch is asked for, since
        Lightning makes an iterator first and sets the epoch afterwards."""
        stepped_over, current = self._next_start().step, self.begin()
        self._stepped_over = stepped_over
        try:
            for step, batch in zip(current.steps, read(current), strict=True):
                self.progress.reached = current.point_after(step)
                yield batch
                if step == current.steps.start:
                    self.progress.count(current.epoch)
            if not current.steps:
                self.progress.move_to(Point(current.epoch + 1))
        finally:
            self._stepped_over = 0

    def reader(self, current: Pass) -> PassReader:
        return PassReader(self.rows, self.collator.fields, self.order, current)

    def sample(self, size: int) -> Block:
        """A batch from the start of the coming pass, to learn keys, types and shapes from."""
        reader = self.reader(self.next_pass())
        draws = next(reader.draws(), np.array([len(self.rows.records) - 1]))[:size]
        block = self.rows.read(self.collator.fields, self.order.positions(draws))
        return self.collator.whole_batch(self.collator.start(block, reader.randomness(draws)))

    def read(self, current: Pass, threads: int | None = None) -> Iterator[Any]:
        """With `threads=0`, nothing is done ahead."""
        blocks = self.reader(current).by_step(reads_ahead=threads != 0)
        if threads == 0 or not self.collator.decoders:
            memory = Recycler()
            started: Iterator[Started] = (self.collator.start(*each, None, memory) for each in blocks)
        else:
            started = self._decoded_ahead(blocks, threads or ahead.usable_threads())
        return map(self.collator.batch, started)

    def _decoded_ahead(self, blocks: Iterator[tuple[Block, Randomness]], threads: int) -> Iterator[Started]:
        if (first := next(blocks, None)) is None:
            return
        pool = ThreadPoolExecutor(
            1 if self.collator.decoders[0].is_small(first[0]) else threads, "evenshard-decode"
        )
        memory = Recycler()
        try:
            started = (self.collator.start(*each, pool, memory) for each in itertools.chain([first], blocks))
            yield from ahead.started_early(started, _DECODED_AHEAD)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
