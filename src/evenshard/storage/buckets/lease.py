"""A lock in a bucket: an object that its holder keeps rewriting. No two clocks are compared."""

import contextlib
import errno
import os
import threading
import time
from collections.abc import Iterator

from evenshard.storage.buckets import Bucket

BEAT_SECONDS = 1.5  # Cloud Storage takes one write a second to one name
STALE_SECONDS = 9.0


def _peek(bucket: Bucket, key: str) -> tuple[bytes, str | None]:
    try:
        return bucket.peek(key)
    except FileNotFoundError:
        return b"", None


def _take(bucket: Bucket, key: str, holder: bytes) -> bool:
    first = now = _peek(bucket, key)
    deadline = time.monotonic() + STALE_SECONDS
    while now[1] is not None and time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 5)
        now = _peek(bucket, key)
        if now[1] not in (None, first[1]):
            return False
    # A write that was retried after its answer got lost finds itself in the way.
    return bucket.swap(key, holder, now[1]) or _peek(bucket, key)[0] == holder


@contextlib.contextmanager
def hold(bucket: Bucket, key: str, url: str) -> Iterator[None]:
    holder = os.urandom(16).hex().encode()
    if not _take(bucket, key, holder):
        raise BlockingIOError(errno.EWOULDBLOCK, "Another process holds it", url)
    done, lost = threading.Event(), threading.Event()

    def beat() -> None:
        while not done.wait(BEAT_SECONDS):
            with contextlib.suppress(OSError):  # the next beat may get through
                content, version = _peek(bucket, key)
                if version is not None and not content.startswith(holder):
                    return lost.set()
                bucket.swap(key, b"%s %d" % (holder, time.time_ns()), version)
        return None

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        with contextlib.suppress(OSError):  # one that is left behind goes stale
            if _peek(bucket, key)[0].startswith(holder):
                bucket.delete(key)
    if lost.is_set():
        raise OSError(errno.EBUSY, "Another build took over while this one stood still: run it again", url)
