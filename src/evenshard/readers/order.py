"""The order of an epoch: which records come, and after which. It is worked out before anything is read."""

import functools

import numpy as np

from evenshard.common import hashing
from evenshard.readers.checks import check_choice, check_whole
from evenshard.readers.prefetch import WINDOW
from evenshard.readers.records import Records

SHARDS = "shards"
_BALANCE, _SHARD_ORDER = 1, 2  # streams of random numbers, beside the shuffle's


class Order:
    """An order holds draws. A draw is a record's position, plus the number of all records for each time that
    the epoch has repeated it. So each repeat has random numbers of its own."""

    def __init__(
        self,
        records: Records,
        selected: np.ndarray | None,
        shuffle: bool | str,
        seed: int,
        balance_by: np.ndarray | None = None,
    ) -> None:
        """balance_by: a class for each selected record."""
        check_choice("shuffle", shuffle, False, True, SHARDS)
        check_whole("seed", seed, 0)
        self.shuffle, self.seed = shuffle, int(seed)
        self._records, self._selected = records, selected
        self._classes = None if balance_by is None else self._members(balance_by)
        self._latest: tuple[tuple[int, int], np.ndarray | None] | None = None

    def __len__(self) -> int:
        return len(self._records if self._selected is None else self._selected)

    @functools.cached_property
    def fingerprint(self) -> int:
        """Tells this order from one of other records, or of another kind."""
        kind = repr(
            (self.shuffle == SHARDS, bool(self.shuffle), self._classes is None, self._records.identity)
        )
        selected = b"" if self._selected is None else self._selected.astype("<i8").tobytes()
        return hashing.content_hash(kind.encode() + selected) >> 33

    def draws(self, epoch: int, world: int, slots: np.ndarray) -> np.ndarray:
        latest = self._latest
        if latest is None or latest[0] != (epoch, world):
            latest = self._latest = (epoch, world), self._of_epoch(epoch, world)
        return slots if latest[1] is None else latest[1][slots]

    @property
    def sequential(self) -> bool:
        """Whether it goes through a few shards at a time."""
        return self.shuffle == SHARDS or not self.shuffle

    @functools.cached_property
    def files(self) -> list[int]:
        """Those that hold any of the records."""
        if self._selected is None:
            return list(range(len(self._records.paths)))
        return np.unique(self._records.file_of(self._selected)).tolist()

    def positions(self, draws: np.ndarray) -> np.ndarray:
        return draws if self._classes is None else draws % len(self._records)

    def _of_epoch(self, epoch: int, world: int) -> np.ndarray | None:
        """None stands for all records in the stored order."""
        draws = self._selected if self._classes is None else self._balanced(self._classes, epoch)
        if not self.shuffle:
            return draws
        mixed = random_state(self.seed, epoch).permutation(len(self))
        draws = mixed if draws is None else draws[mixed]
        return self._by_shards(draws, epoch, world) if self.shuffle == SHARDS else draws

    def _members(self, classes: np.ndarray) -> list[np.ndarray]:
        """The positions of each class, in the order in which the epochs go round it."""
        mixed = random_state(self.seed, 0, _BALANCE).permutation(len(self))
        mixed = mixed[classes[mixed].argsort(kind="stable")]
        positions = mixed if self._selected is None else self._selected[mixed]
        return np.split(positions, np.flatnonzero(np.diff(classes[mixed])) + 1)

    def _balanced(self, classes: list[np.ndarray], epoch: int) -> np.ndarray:
        """As if the classes took turns through all epochs, each going round its own records."""
        draws = []
        for number, members in enumerate(classes):
            first, stop = (len(range(number, e * len(self), len(classes))) for e in (epoch, epoch + 1))
            turns = np.arange(stop - first)
            draws.append(members[(first + turns) % len(members)] + turns // len(members) * len(self._records))
        joined = np.concatenate(draws)
        return joined[self.positions(joined).argsort(kind="stable")]

    def _by_shards(self, shuffled: np.ndarray, epoch: int, world: int) -> np.ndarray:
        """The shards lie in a random row, which is cut into a lane for each rank. A lane is shuffled a window
        of shards at a time. Place `i` of the order belongs to lane `i % world`."""
        turn_of_shard = random_state(self.seed, epoch, _SHARD_ORDER).permutation(len(self._records.paths))
        turns = turn_of_shard[self._records.file_of(self.positions(shuffled))]
        row = np.lexsort((self.positions(shuffled), turns))
        order, start = np.empty_like(shuffled), 0
        for rank in range(min(world, len(order))):
            lane = row[start : start + len(order[rank::world])]
            windows = np.cumsum(np.diff(turns[lane], prepend=turns[lane[0]]) > 0) // WINDOW
            order[rank::world] = shuffled[lane[np.lexsort((lane, windows))]]
            start += len(lane)
        return order


def random_state(seed: int, *stream: int) -> np.random.RandomState:
    # RandomState, unlike Generator, promises the same numbers in every version of NumPy.
    return np.random.RandomState(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=stream)))
