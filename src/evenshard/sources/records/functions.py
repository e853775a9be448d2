"""The user's function, on its way to the workers."""

import contextlib
import dataclasses
import functools
import importlib.util
import linecache
import os
import pickle
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from evenshard import storage
from evenshard.common.hashing import digest
from evenshard.errors import BadRecord, DataError, UsageError

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


@dataclasses.dataclass(frozen=True)
class UserFunction:
    """It travels with the graph, so that workers need no copy of the user's file."""

    content: bytes  # a pickle, or the source of the file at `path`
    path: str | None = None
    name: str = ""
    sources: tuple[tuple[str, str], ...] = ()  # of a notebook's cells, for tracebacks

    @staticmethod
    def of(given: str | Callable[..., Any]) -> "UserFunction":
        if isinstance(given, str):
            path, _, name = given.rpartition(":")
            return UserFunction(read_script("--map", path), path, name)
        import cloudpickle

        try:
            content = cloudpickle.dumps(given)
        except Exception as error:
            raise UsageError(
                f"map: the function cannot be sent to the workers ({error}). Make what it uses inside it"
            ) from None
        file = getattr(getattr(given, "__code__", None), "co_filename", "")
        return UserFunction(content, sources=((file, "".join(linecache.getlines(file))),))

    def results(self, item: Any, called: str) -> Iterator[tuple[Any, bool]]:
        """What it makes of one input, and whether that is all that it makes. An image's damage is a BadRecord."""
        with _blamed(f"map failed on {called}"):
            result = _loaded(self)(item)
        if (
            isinstance(result, Iterable)
            and not isinstance(result, Mapping | str | bytes)
            and not hasattr(result, "_asdict")
        ):
            items = iter(result)
            while True:
                with _blamed(f"map failed on {called}"):
                    result = next(items, StopIteration)
                if result is StopIteration:
                    return
                if result is not None:
                    yield result, False
        elif result is not None:
            yield result, True


def read_script(flag: str, path: str) -> bytes:
    try:
        code = storage.read(path)
        compile(code, path, "exec")
    except OSError as error:
        raise UsageError(f"{flag}: cannot read {path}: {error.strerror or error}") from None
    except SyntaxError as error:
        raise UsageError(f"{flag}: {path} line {error.lineno}: {error.msg}") from None
    return code


@functools.lru_cache(4)
def _loaded(function: UserFunction) -> Callable[[Any], Any]:
    sources = (
        [(function.path, importlib.util.decode_source(function.content))]
        if function.path
        else function.sources
    )
    for file, text in sources:
        linecache.cache.setdefault(file, (len(text), None, text.splitlines(True), file))
    if function.path is None:
        return pickle.loads(function.content)
    module = types.ModuleType(f"evenshard_map_{digest(function.content)}")
    module.__file__, sys.modules[module.__name__] = function.path, module
    sys.path.insert(0, os.path.dirname(function.path))  # as for a script, so that it imports its neighbours
    exec(compile(function.content, function.path, "exec"), vars(module))
    if not callable(found := getattr(module, function.name, None)):
        raise UsageError(f'--map: {function.path} has no function "{function.name}"')
    return found


@contextlib.contextmanager
def _blamed(what: str) -> Iterator[None]:
    """The user's error, with their part of the traceback."""
    try:
        yield
    except (BadRecord, UsageError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        shown = traceback.TracebackException.from_exception(error)
        shown.stack[:] = [
            f for f in shown.stack if not f.filename.startswith((_PACKAGE, contextlib.__file__))
        ]
        # No empty line: that is where a cluster's report of the error is taken to end.
        lines = filter(str.strip, "".join(shown.format()).splitlines())
        raise DataError("\n".join([f"{what}:", *lines])) from None
