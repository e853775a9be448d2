"""Batches as a tf.data.Dataset."""

import atexit
import ctypes
import math
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from evenshard.common import extras
from evenshard.errors import UsageError
from evenshard.readers.batches import Batches
from evenshard.readers.passes import Pass

extras.require("tensorflow", ".tf()", only="tensorflow")

import tensorflow as tf  # noqa: E402

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


class _Exit:
    """Python kills a thread that runs Python code after the exit handlers, and TensorFlow then waits for its
    prefetching thread for ever. So an exit first ends all passes, and waits until they are quiet."""

    def __init__(self) -> None:
        self._exiting = threading.Event()
        self._quiet_from: dict[int, float] = {}  # by pass
        atexit.register(self._wait)

    def guarded(self, items: Iterator[Any]) -> Iterator[Any]:
        while not self._exiting.is_set():
            self._quiet_from[id(items)] = math.inf
            try:
                item = next(items)
            except StopIteration:
                return
            except RuntimeError:
                if self._exiting.wait(1):  # thread pools close just before the exit handlers run
                    return
                raise
            finally:
                self._quiet_from[id(items)] = time.monotonic() + 0.3  # for TensorFlow's own Python code
            yield item

    def _wait(self) -> None:
        self._exiting.set()
        deadline = time.monotonic() + 60
        while time.monotonic() < min(deadline, max(list(self._quiet_from.values()), default=0)):
            time.sleep(0.02)


_EXIT = _Exit()


def _keep_freed_memory() -> None:
    """Beside TensorFlow, glibc gives each image and batch fresh pages, which takes about a third of the time.

    These are the most that it would choose by itself: blocks of 32 MB come from the heap, and 64 MB may lie free.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 64 << 20)


class _Passes:
    """tf.data reads ahead, so only what leaves it can tell a pass from a look at its first batch."""

    def __init__(self, batches: Batches) -> None:
        self._batches, self._epoch = batches, 0
        self._resumed = batches.progress.start.step > 0

    def generate(self) -> Iterator[Any]:
        batches = self._batches
        if self._resumed and not batches.next_pass().steps.start:
            # Keras would cut every later epoch to the length of the first, without a word.
            raise UsageError(
                "with step=, .tf() gives the rest of one epoch: call it again for the next epochs"
            )
        _keep_freed_memory()
        current = batches.begin()
        self._epoch = current.epoch
        yield from _stacks(batches, current) if batches.collator.is_rowwise else batches.read(current)

    def counted(self, data: Any) -> Any:
        """With several ranks, a pass takes an epoch's number when its second batch leaves."""
        second = min(1, len(self._batches) - 1)

        def count() -> bool:
            self._batches.progress.count(self._epoch)
            return True

        def passing(step: Any, batch: Any) -> Any:
            counted = tf.cond(step == second, lambda: tf.numpy_function(count, [], tf.bool), lambda: True)
            with tf.control_dependencies([counted]):
                return tf.nest.map_structure(tf.identity, batch)

        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False
        options.experimental_optimization.map_parallelization = False
        # This is one rank's share already.
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        return data.enumerate().map(passing).with_options(options)


def dataset(batches: Batches) -> Any:
    collator, sampler, passes = batches.collator, batches.sampler, _Passes(batches)
    rows = [sampler.batch_size if sampler.drop_last else None]
    signature = _signature(batches, [None, *rows] if collator.is_rowwise else rows)
    data = tf.data.Dataset.from_generator(
        lambda: _EXIT.guarded(passes.generate()), output_signature=signature
    )
    data = data.prefetch(1 if collator.decoders else 2)  # images are decoded ahead already
    if collator.is_rowwise:  # half the cost of `unbatch`
        data = data.flat_map(
            lambda *stack: tf.data.Dataset.from_tensor_slices(stack if stack[1:] else stack[0])
        )
    if sampler.world > 1:
        data = passes.counted(data)
    return data.apply(tf.data.experimental.assert_cardinality(len(batches)))


def _stacks(batches: Batches, current: Pass) -> Iterator[Any]:
    """Batches of one size, many at a time: each call from TensorFlow into Python costs more than a batch."""
    reader, collator = batches.reader(current), batches.collator
    for group, block in reader.by_group(reads_ahead=False):  # tf.data does that
        joined = collator.batch(collator.start(block, reader.randomness(np.concatenate(group))))
        shape = len(group), len(group[0])
        yield tf.nest.map_structure(
            lambda column, shape=shape: column.reshape(*shape, *column.shape[1:]), joined
        )


def _signature(batches: Batches, leading: list[int | None]) -> Any:
    """From a batch of one record, since a transform may give anything."""
    collator = batches.collator
    # For each key, how many of its first axes may differ from batch to batch.
    loose = {field.key: 1 for field in collator.lists if collator.transform or not field.width}
    if collator.sizes_vary and batches.sampler.batch_size == 1:
        loose |= {key: 2 for decoder in collator.decoders for key in decoder.image.decoded_keys}
        if collator.image_options.channels_first:
            loose |= {decoder.image.key: 3 for decoder in collator.decoders}

    def spec(key: str, column: np.ndarray) -> Any:
        axes = [None if axis < loose.get(key, 0) else n for axis, n in enumerate(column.shape[1:])]
        return tf.TensorSpec([*leading, *axes], tf.string if column.dtype.kind in "OSU" else column.dtype)

    return collator.picks.apply({key: spec(key, column) for key, column in batches.sample(1).items()})
