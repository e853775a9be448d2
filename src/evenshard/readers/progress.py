"""How far a reader has come, and where its next pass starts."""

from typing import NamedTuple


class Point(NamedTuple):
    epoch: int
    delivered: int = 0  # records of the epoch's order, over all ranks
    step: int = 0  # as `step=` gave it: it counts as records once the ranks are known


class Progress:
    """A pass moves on to the next epoch once it is asked for a second batch. Until then it may be a look at
    the first, which one rank alone may take."""

    def __init__(self, start: Point) -> None:
        self.reached: Point | None = None  # by the latest pass, unless the reader has been moved since
        self.start = start
        self.restored = start != Point(0)  # it then outranks a loop that counts epochs from 0 again
        self._looks = 0
        self._loop_lag = 0  # how far such a loop is behind

    def next_start(self, world: int) -> Point:
        """With one rank, each look gets a new epoch. The first is free, so it loses no resumed epoch's rest."""
        looks = self._looks - (self.start.delivered > 0) if world == 1 else 0
        return Point(self.start.epoch + looks) if looks > 0 else self.start

    def look(self) -> None:
        self._looks += 1

    def count(self, epoch: int) -> None:
        """The pass over this epoch is more than a look."""
        self.start, self.restored, self._looks = Point(epoch + 1), False, 0

    def move_to(self, start: Point, restored: bool = False) -> None:
        self.start, self.restored, self.reached, self._looks = start, restored, None, 0

    def set_epoch(self, epoch: int) -> None:
        if not self.restored:
            self.move_to(Point(epoch + self._loop_lag))
        elif epoch <= self.start.epoch:
            self._loop_lag = self.start.epoch - epoch
            self.move_to(self.start, restored=True)
        else:
            self._loop_lag = 0
            self.move_to(Point(epoch))
