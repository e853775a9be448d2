"""Which part of an epoch's order each rank gets at each step. NumPy, tf.data and PyTorch all ask here."""

import bisect
import dataclasses
import functools

import numpy as np

from evenshard.errors import UsageError
from evenshard.readers.checks import check_whole


@dataclasses.dataclass(frozen=True)
class Sampler:
    """The order is cut into batches, which are dealt to the ranks in turn.

    So what all ranks have been given after any step is the start of the order, and one number says how much.
    """

    records: int
    batch_size: int
    rank: int = 0
    world: int = 1
    drop_last: bool = False
    even_steps: bool = True
    pad: bool = False
    interleaved: bool = False  # a step's records are dealt one by one, so that a rank keeps to its own lane
    skipped: int = 0  # the start of the order, which an earlier run has given

    def __post_init__(self) -> None:
        check_whole("batch_size", self.batch_size, 1)
        check_whole("world", self.world, 1)
        check_whole("rank", self.rank, 0, self.world - 1)
        asked = f"{self._left:,} records, in batches of {self.batch_size:,} with world={self.world}"
        if self.drop_last and not self.batches and not self.skipped:
            raise UsageError(f"drop_last=True leaves no batch of {asked}: make the batches smaller")
        if self.batches > self._dealt:
            raise UsageError(
                f"{asked}, cannot give every rank the same number of steps: pass pad=True to repeat a few, "
                "drop_last=True to leave the last few out, or even_steps=False to let some ranks stop a step early"
            )

    @property
    def _left(self) -> int:
        return self.records - self.skipped

    @property
    def _dealt(self) -> int:
        """With the repeats that pad the last step."""
        return self._left + (-self._left % self.world if self.pad and not self.drop_last else 0)

    @property
    def _ranks_in_step(self) -> int:
        return self.world if self.even_steps or self.pad else 1

    @functools.cached_property
    def batches(self) -> int:
        """Of all ranks together."""
        full, rest = divmod(self._dealt, self.batch_size * self._ranks_in_step)
        return (full + (rest > 0 and not self.drop_last)) * self._ranks_in_step

    @property
    def steps(self) -> int:
        return len(range(self.rank, self.batches, self.world))

    @functools.cached_property
    def _full_batches(self) -> int:
        """The batches after these share the remaining records evenly."""
        if self.drop_last:
            return self.batches
        ranks = self._ranks_in_step
        last_step = self.batches - ranks
        # Where the last step has too few records for all ranks, the one before shares with it.
        return last_step - ranks * (self._dealt - last_step * self.batch_size < ranks)

    def _start(self, batch: int) -> int:
        full = self._full_batches
        if batch <= full:
            return self.skipped + batch * self.batch_size
        rest = self._dealt - full * self.batch_size
        return self.skipped + full * self.batch_size + (batch - full) * rest // (self.batches - full)

    def slots(self, step: int) -> np.ndarray:
        """The places in the order that this rank takes."""
        first = step * self.world
        # Padding must come last in a step, and without even steps the last is not every rank's.
        if self.interleaved and (
            (self.even_steps and not self.pad) or first + self.world <= self._full_batches
        ):
            start = self._start(first)
            return np.arange(
                start + (self.rank - start) % self.world, self._start(first + self.world), self.world
            )
        slots = np.arange(self._start(first + self.rank), self._start(first + self.rank + 1))
        return slots % self.records if self.pad else slots

    def delivered(self, steps: int) -> int:
        """How much of the order all ranks together have had after so many steps."""
        return min(self.records, self._start(min(steps * self.world, self.batches)))

    def resumed(self, delivered: int) -> tuple["Sampler", int]:
        """A sampler for the rest of the order, and its first step. It is this one, if a step ends there."""
        step = bisect.bisect_left(range(self.steps), delivered, key=self.delivered)
        if self.delivered(step) == delivered:
            return self, step
        return dataclasses.replace(self, skipped=delivered), 0
