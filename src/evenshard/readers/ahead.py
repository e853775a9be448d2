"""Working ahead of the consumer."""

import collections
import itertools
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from evenshard.common.machine import cores

T = TypeVar("T")
_MOST_THREADS = 16  # more only wait for the GIL


def usable_threads() -> int:
    """This rank's share of the machine."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(_MOST_THREADS, -(-cores() // ranks))


def in_thread(items: Iterator[T]) -> Iterator[T]:
    """Each next item is made in another thread while this one is in use. None ends them."""
    thread = ThreadPoolExecutor(1, "evenshard-read")
    try:
        item = next(items, None)
        while item is not None:
            coming = thread.submit(next, items, None)
            yield item
            item = coming.result()
    finally:
        thread.shutdown(wait=False, cancel_futures=True)


def started_early(jobs: Iterable[T], count: int) -> Iterator[T]:
    """For jobs that start as they are made: each but the first is given once `count` more have been made."""
    jobs = iter(jobs)
    yield from itertools.islice(jobs, 1)
    started = collections.deque(itertools.islice(jobs, count))
    for job in jobs:
        started.append(job)
        yield started.popleft()
    while started:
        yield started.popleft()
