"""Random numbers for each record of a batch, from the seed, the epoch and the record's position alone."""

import dataclasses

import numpy as np

from evenshard.common import hashing

_TRANSFORM = 3  # a stream beside those of the order


@dataclasses.dataclass(frozen=True)
class Randomness:
    seed: int
    epoch: int
    draws: np.ndarray  # see `Order`

    def uniform(self, count: int) -> np.ndarray:
        """A row of so many numbers in [0, 1) for each record."""
        of_records = hashing.mix(hashing.mix(self.draws, self.seed), self.epoch)
        bits = hashing.mix(of_records[:, None] + np.arange(count, dtype=np.uint64))
        return (bits >> np.uint64(11)) * 2.0**-53

    def generator(self, row: int) -> np.random.Generator:
        stream = (self.epoch, _TRANSFORM, int(self.draws[row]))
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=stream))
