"""How an option is declared, and the parsers for values that several options share.

The command line, the template's metadata and docs/options.md are all made from these declarations.
"""

import dataclasses
import inspect
import os
import re
import reprlib
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from evenshard.common.split_names import split_name
from evenshard.errors import UsageError


@dataclasses.dataclass(frozen=True)
class Flag:
    help: str
    # Takes the command line's text or Python's value, and also its own result.
    parse: Callable[[Any], Any]
    metavar: str | None = None  # None: a switch
    many: bool = False
    private: bool = False  # a path: kept out of the manifest


def option(
    default: Any,
    help: str,
    parse: Callable[[Any], Any] = bool,
    metavar: str | None = None,
    *,
    many: bool = False,
    private: bool = False,
) -> Any:
    return dataclasses.field(
        default=default,
        kw_only=default is not dataclasses.MISSING,
        metadata={"flag": Flag(help, parse, metavar, many, private)},
    )


def spelled(name: str) -> str:
    return "--" + name.replace("_", "-")


def documented(options: Iterable[tuple[str, Any, Flag]]) -> str:
    """For a docstring."""
    return "\n".join(
        textwrap.fill(f"{name}: {flag.help}.", 100, subsequent_indent="    ") for name, _, flag in options
    )


_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120


@dataclasses.dataclass(frozen=True)
class Options:
    """Frozen options that check themselves."""

    def __init_subclass__(cls) -> None:
        """Runs before `dataclass` does, which then leaves `__repr__` alone."""
        fields = getattr(cls, "__dataclass_fields__", {}) | {
            name: field for name, field in vars(cls).items() if isinstance(field, dataclasses.Field)
        }
        own = [
            (name, each.default, each.metadata["flag"])
            for name, each in fields.items()
            if "flag" in each.metadata
        ]
        cls.__doc__ = f"{inspect.cleandoc(cls.__doc__ or '')}\n\n{documented(own)}".strip()
        cls.__repr__ = vars(cls).get("__repr__", Options._shown)  # type: ignore[method-assign]

    def _shown(self) -> str:
        values = ((name, getattr(self, name), default) for name, default, _ in self.flags())
        given = [f"{name}={_SHORT.repr(value)}" for name, value, default in values if value != default]
        return f"{type(self).__name__}({', '.join(given)})"

    @classmethod
    def flags(cls) -> Iterator[tuple[str, Any, Flag]]:
        """Name, default and declaration of each option."""
        for field in dataclasses.fields(cls):
            yield field.name, field.default, field.metadata["flag"]

    def __post_init__(self) -> None:
        for name, default, flag in self.flags():
            value = getattr(self, name)
            if value is None and default is None:
                continue
            try:
                object.__setattr__(self, name, flag.parse(value))
            except (ValueError, TypeError) as error:
                raise UsageError(f"{spelled(name)}: {error}") from None

    def public(self) -> dict[str, Any]:
        """The options as the manifest records them."""
        return {name: getattr(self, name) for name, _, flag in self.flags() if not flag.private}


@dataclasses.dataclass(frozen=True)
class Input:
    path: str
    split: str | None = None

    def __repr__(self) -> str:
        return repr(f"{self.split}={self.path}" if self.split else self.path)


def path(value: Any) -> str:
    text = os.fsdecode(value)
    if not text:
        raise ValueError("the path is empty")
    url = re.match(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/]*)", text)
    if url is None:
        # Workers may run in another folder.
        return os.path.abspath(os.path.expanduser(text))
    if "@" in url[2]:
        raise ValueError("a URL must not hold credentials: put them in the environment")
    if url[1] not in ("gs", "s3"):
        raise ValueError(f"cannot reach {url[1]}:// paths: give a local, gs:// or s3:// path")
    return text.rstrip("/")


def inputs(value: Any) -> tuple[Input, ...]:
    """One path, `NAME=PATH`, a list of those, or a mapping from split to paths."""
    if isinstance(value, Input):
        return (value,)
    if isinstance(value, Mapping):
        return tuple(Input(each.path, split_name(name)) for name in value for each in inputs(value[name]))
    if isinstance(value, list | tuple):
        if not value:
            raise ValueError("no path was given")
        return tuple(dict.fromkeys(each for item in value for each in inputs(item)))
    named = re.fullmatch(r"([\w-]+)=(.+)", value) if isinstance(value, str) else None
    if named and not os.path.exists(value):
        return (Input(path(named[2]), split_name(named[1])),)
    return (Input(path(value)),)


def whole(least: int, most: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if not re.fullmatch(r"-?\d+", str(value)) or not least <= int(value) <= most:
            raise ValueError(f'"{value}" is not a whole number from {least:,} to {most:,}')
        return int(value)

    return parse


def choice(*allowed: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if str(value).lower() not in allowed:
            raise ValueError(f'"{value}" is not one of {", ".join(allowed)}')
        return str(value).lower()

    return parse


def texts(value: Any) -> tuple[str, ...]:
    return (str(value),) if isinstance(value, str | int) else tuple(map(str, value))


def pairs(value: Any) -> dict[str, str]:
    """A mapping, or a list of `KEY=VALUE`. The last `=` divides, since labels such as `<=50K` hold one."""
    if isinstance(value, Mapping):
        return {str(key): str(item) for key, item in value.items()}
    found = {}
    for text in texts(value):
        match = re.fullmatch(r"(.*[^<>=!])=(.+)", text, re.DOTALL)
        if match is None:
            raise ValueError(f'"{text}" is not of the form NAME=VALUE')
        if match[1] in found:
            raise ValueError(f'"{match[1]}" is given twice')
        found[match[1]] = match[2]
    return found
