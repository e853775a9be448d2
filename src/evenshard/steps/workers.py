"""Child processes that run core functions, over pipes.

Beam's local runner works in threads, or else in processes that listen on every interface. Its threads hand
their batches to these instead: all cores work, no port is open, decoders print to nobody, and a stop is at once.
"""

import contextlib
import functools
import gc
import importlib
import json
import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from evenshard.common.machine import cores
from evenshard.errors import DataError, EvenshardError

# A worker that cannot start answers every call with its error, since nobody sees what it prints.
_START = """
import json, pickle, sys, traceback
sys.path[:] = json.loads(sys.argv[1])
try:
    from evenshard.steps.workers import serve
except Exception:
    while pickle.load(sys.stdin.buffer):
        pickle.dump((None, RuntimeError("a worker could not start:\\n" + traceback.format_exc())), sys.stdout.buffer)
        sys.stdout.flush()
serve()
"""
_ENVIRONMENT = {
    **dict.fromkeys(
        ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
    ),
    # One allocator that keeps a batch's worth of memory: neither fresh pages for each, nor a hoard.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


class Stopped(Exception):
    """The build has already failed, or was interrupted."""


class Shared:
    """An argument that many calls have, and none changes: pickled once, and unpickled once in each process."""

    def __init__(self, value: Any) -> None:
        self._pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._pickled,)


@functools.lru_cache(4)
def _unpickled(data: bytes) -> Any:
    return pickle.loads(data)


class Workers:
    def __init__(self, count: int | None = None, preload: tuple[str, ...] = ()) -> None:
        self.count, self._preload = count or cores(), preload
        self._lock, self.stopped = threading.Lock(), False
        self._children: list[subprocess.Popen[bytes]] = []
        self._lifeline = os.pipe()  # closes when this process dies, however it does
        self._console = os.dup(2)
        # Two start now, while Beam is imported. The rest start when there is work for them.
        self._idle: queue.LifoQueue[subprocess.Popen[bytes] | None] = queue.LifoQueue()
        for number in reversed(range(self.count)):
            self._idle.put(self._start() if number < 2 else None)

    def _start(self) -> "subprocess.Popen[bytes]":
        with self._lock:
            if self.stopped:
                raise Stopped
            arguments = [
                json.dumps(list(map(str, sys.path))),
                str(self._lifeline[0]),
                str(self._console),
                *self._preload,
            ]
            child = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=(self._lifeline[0], self._console),
                env=os.environ | _ENVIRONMENT,
            )
            self._children.append(child)
            return child

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A generator's items come back as a list."""
        request = pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL)
        child = self._idle.get()
        try:
            child = child or self._start()
            assert child.stdin and child.stdout
            try:
                pickle.dump(request, child.stdin, pickle.HIGHEST_PROTOCOL)
                child.stdin.flush()
                result, error = pickle.load(child.stdout)
            except (EOFError, OSError, ValueError, pickle.UnpicklingError):
                if self.stopped:
                    raise Stopped from None
                child.kill()
                raise DataError(
                    f"a worker died with status {child.wait()} (out of memory?): run the build again, "
                    "with fewer workers by --direct_num_workers"
                ) from None
        finally:
            self._idle.put(child)
        if error is not None:
            raise error
        return result

    def stop(self) -> None:
        with self._lock:
            if self.stopped:
                return
            self.stopped = True
            for child in self._children:
                child.kill()
            for child in self._children:
                child.wait()
                for pipe in (child.stdin, child.stdout):
                    with contextlib.suppress(OSError):
                        assert pipe
                        pipe.close()
            for end in (*self._lifeline, self._console):
                os.close(end)


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    threading.Thread(target=lambda: (os.read(int(sys.argv[2]), 1), os._exit(1)), daemon=True).start()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(int(sys.argv[3]), 1)  # what the user's code prints is seen; decoders print to standard error
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    # PyArrow imports pandas if it can, which costs each worker 0.3 s and 40 MB for nothing.
    sys.meta_path.insert(0, _Hidden(("pandas",)))
    with importing(), contextlib.suppress(Exception):  # a call that needs the module gives its error
        for module in sys.argv[4:]:
            importlib.import_module(module)
    while True:
        # Read whole first, so that a request that cannot be unpickled leaves nothing in the pipe.
        request = pickle.load(sys.stdin.buffer)
        try:
            function, arguments = pickle.loads(request)
            result = function(*arguments)
            reply = pickle.dumps((list(result) if isinstance(result, Iterator) else result, None), -1)
        except (EvenshardError, OSError, MemoryError) as error:
            reply = pickle.dumps((None, error))
        except Exception:
            reply = pickle.dumps((None, RuntimeError(traceback.format_exc())))
        replies.write(reply)
        replies.flush()
        request = function = arguments = result = None


def welcome_user_code() -> None:
    """Lets it import what workers hide."""
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _Hidden)]


@contextlib.contextmanager
def importing(hidden: tuple[str, ...] = ()) -> Iterator[None]:
    """For a process of our own. Modules are no garbage, yet looking through them takes a fifth of an import."""
    sys.meta_path.insert(0, finder := _Hidden(hidden))
    gc.disable()
    logging.disable(logging.WARNING)  # of what is hidden
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        logging.disable(logging.NOTSET)
        gc.freeze()
        gc.enable()


class _Hidden:
    """On `sys.meta_path`, makes packages seem not to be installed."""

    def __init__(self, packages: tuple[str, ...]) -> None:
        self.packages = packages

    def find_spec(self, name: str, *_: Any) -> None:
        if name in self.packages:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
