"""Batches as a PyTorch DataLoader, which Lightning and Accelerate take as they take any other."""

import dataclasses
import inspect
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from evenshard.common import extras
from evenshard.errors import UsageError
from evenshard.readers.batches import Batches
from evenshard.readers.checks import check_whole
from evenshard.readers.passes import Pass
from evenshard.readers.progress import Point

extras.require("torch", ".torch()")

import torch  # noqa: E402
from torch.utils.data import DataLoader, Dataset, DistributedSampler  # noqa: E402

from evenshard.readers.torch_workers import TensorReader, as_it_is  # noqa: E402

_INSTEAD = {
    "sampler": "use data.select(...) for a subset, balance=True for weights, or rank= and world=",
    "batch_sampler": "give the dataset itself to a DataLoader of your own",
}
_OURS = ("self", "dataset", "batch_size", "shuffle", "drop_last", "collate_fn")
LOADER_OPTIONS = frozenset(inspect.signature(DataLoader.__init__).parameters).difference(_OURS)


def process_group() -> tuple[int, int]:
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return 0, 1
    return torch.distributed.get_rank(), torch.distributed.get_world_size()


def loader(batches: Batches, **options: Any) -> "Loader":
    for name, instead in _INSTEAD.items():
        if options.pop(name, None) is not None:
            raise UsageError(f".torch() chooses the records itself, so it takes no {name}=: {instead}")
    if not options.get("in_order", True):
        raise UsageError("in_order=False would make the state wrong: leave it out")
    check_whole("num_workers", options.get("num_workers", 0), 0)
    pin_memory = options.pop("pin_memory", False)
    return Loader(_Source(batches, TensorReader(batches, options)), pin_memory=pin_memory)


class Loader(DataLoader):
    """It shows no workers of its own, so that a copy that a framework makes of it reads nothing ahead."""

    def __init__(self, dataset: "_Source", pin_memory: bool = False, **_copied_by_lightning: Any) -> None:
        self._batches, self._reader = dataset.batches, dataset.reader
        sampler, shape = _RanksShare(dataset), dataset.batches.sampler
        super().__init__(
            dataset, shape.batch_size, sampler=sampler, collate_fn=as_it_is, pin_memory=pin_memory
        )
        # DataLoader refuses a sampler beside a batch sampler. Lightning asks for one, and Accelerate the other.
        all_ranks = _AllRanksBatches(sampler, shape.batch_size, shape.drop_last)
        self.__dict__.update(batch_sampler=all_ranks, drop_last=shape.drop_last)

    def __len__(self) -> int:
        # Lightning would cut every later epoch to the length of one that `step=` has shortened.
        under_lightning = "lightning.pytorch" in sys.modules or "pytorch_lightning" in sys.modules
        return self._batches.sampler.steps if under_lightning else len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        return self._batches.deliver(self._reader.pinned if self.pin_memory else self._reader.read)

    def __repr__(self) -> str:
        return repr(self._batches)

    def set_epoch(self, epoch: int) -> None:
        self._batches.set_epoch(epoch)

    def state_dict(self) -> dict[str, int]:
        return self._batches.state_dict()

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self._batches.load_state_dict(state)


class _RanksShare(DistributedSampler):
    """Lightning leaves a loader alone if its sampler is of this class."""

    def __init__(self, source: "_Source") -> None:
        self.dataset = self.source = source

    def __len__(self) -> int:
        return sum(map(len, self.source.batches.reader(self.source.batches.next_pass()).draws()))

    def __iter__(self) -> NoReturn:
        raise UsageError("for the order of a pass, use data.names() with the loader's arguments")

    def set_epoch(self, epoch: int) -> None:
        self.source.batches.set_epoch(epoch)


@dataclasses.dataclass(frozen=True)
class _Turn:
    """Stands for one rank's batch. To Accelerate it is a full list of indices, so none are added to it."""

    current: Pass
    rank: int
    step: int

    def __len__(self) -> int:
        return self.current.sampler.batch_size

    def __iter__(self) -> Iterator["_Turn"]:
        return iter([self] * len(self))

    def __getitem__(self, _: slice) -> NoReturn:
        raise UsageError("leave out Accelerate's split_batches, and divide batch_size by the number of ranks")


class _AllRanksBatches:
    """Accelerate deals these to the ranks in turn, and asks the dataset for each one that it keeps."""

    def __init__(self, sampler: _RanksShare, batch_size: int, drop_last: bool) -> None:
        self._source, self.batch_size, self.drop_last = sampler.source, batch_size, drop_last

    def __len__(self) -> int:
        return len(self._source.batches) * self._source.batches.sampler.world

    def __iter__(self) -> Iterator[_Turn]:
        sampler = self._source.batches.sampler
        if sampler.batches % sampler.world:
            raise UsageError("Accelerate needs the same steps on all ranks: leave out even_steps=False")
        current = self._source.begin()
        for step in current.steps:
            yield from (_Turn(current, rank, step) for rank in range(sampler.world))
        self._source.end(current)


class _Source(Dataset):
    """Serves the loader that Accelerate makes of ours, which asks for each batch before it gives the last."""

    def __init__(self, batches: Batches, reader: TensorReader) -> None:
        self.batches, self.reader = batches, reader
        self._ahead: dict[_Turn, Iterator[Any]] = {}  # a pass, under the turn that it gives next
        self._iteration = 0  # Accelerate's count of whole passes
        self._epoch = 0  # of the latest pass

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_ahead": {}}

    def __len__(self) -> int:
        return len(self.batches.order)

    @property
    def total_dataset_length(self) -> int:
        """`gather_for_metrics` keeps this many of the last step, modulo a whole step. It keeps all for 0."""
        sampler = self.batches.next_pass().sampler
        return sampler.records - sampler.skipped if sampler.pad else 0

    def set_epoch(self, iteration: int) -> None:
        """Accelerate calls this before each pass. It counts from 0 again in a resumed run."""
        progress, moved = self.batches.progress, iteration - self._iteration
        self._iteration = iteration
        if moved and progress.reached:
            progress.move_to(Point(max(0, self._epoch + moved)))
        elif moved and not progress.restored:
            progress.move_to(Point(max(0, progress.start.epoch + moved)))

    def begin(self) -> Pass:
        current = self.batches.begin()
        self._epoch, self._ahead = current.epoch, {}
        return current

    def end(self, current: Pass) -> None:
        self.batches.progress.reached, self._ahead = Point(current.epoch + 1), {}
        if len(current.steps) != 1:
            self.batches.progress.count(current.epoch)

    def __getitems__(self, turns: Any) -> Any:
        turn: _Turn = next(iter(turns))
        current, step = turn.current, turn.step
        if step > current.steps.start:
            self.batches.progress.reached = current.point_after(step - 1)
        if step > current.steps.start + 1:
            self.batches.progress.count(current.epoch)
        reader = self._ahead.pop(turn, None)
        if reader is None:
            sampler = dataclasses.replace(current.sampler, rank=turn.rank)
            reader = self.reader.read(Pass(current.epoch, sampler, range(step, current.steps.stop)))
        self._ahead[dataclasses.replace(turn, step=step + 1)] = reader
        return next(reader)
