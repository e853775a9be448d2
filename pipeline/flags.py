"""Command-line flags, made from the options' declarations."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from evenshard.common import option_spec
from evenshard.errors import UsageError
from evenshard.sources.arrays.options import Arrays
from evenshard.sources.images.options import Images
from evenshard.sources.options import Build, SourceOptions
from evenshard.sources.tables.options import Table
from evenshard.sources.tfrecords.options import Records

SOURCES: tuple[type[SourceOptions], ...] = (Images, Table, Arrays, Records)
_EVERY: tuple[type[option_spec.Options], ...] = (Build, *SOURCES)
_LOCAL_RUNNERS = ("direct", "switchingdirect", "bundlebaseddirect", "fnapi")


def spellings(name: str, default: Any, flag: option_spec.Flag) -> dict[str, bool | None]:
    """Each flag of an option, with the value that it sets where it is a switch."""
    if flag.metavar:
        return {option_spec.spelled(name): None}
    both: dict[str, bool | None] = {option_spec.spelled(name): True, option_spec.spelled(f"no_{name}"): False}
    return {text: value for text, value in both.items() if value is not default}


def described(default: Any, flag: option_spec.Flag) -> str:
    shown = flag.metavar and default not in (None, dataclasses.MISSING, ())
    return flag.help + (f" (default: {default})" if shown else "")


def every_flag() -> list[str]:
    return [text for options in _EVERY for each in options.flags() for text in spellings(*each)]


def add_flags(group: Any, options: type[option_spec.Options]) -> None:
    for name, default, flag in options.flags():
        for text, value in spellings(name, default, flag).items():
            settings: dict[str, Any] = {"action": "store_const", "const": value}
            if flag.metavar:
                settings = {"metavar": flag.metavar, "required": default is dataclasses.MISSING}
                settings |= {"nargs": "+", "action": "extend"} if flag.many else {}
            help = described(default, flag).replace("%", "%%")
            group.add_argument(text, dest=name, default=argparse.SUPPRESS, help=help, **settings)


def attach_values(arguments: Sequence[str]) -> list[str]:
    """argparse takes a value that starts with a hyphen, as in `--label-map -1=0`, for another flag."""
    lists = {
        option_spec.spelled(name) for options in _EVERY for name, _, flag in options.flags() if flag.many
    }
    attached, flag = list[str](), None
    for argument in arguments:
        if argument.startswith("--") or argument == "-h":
            flag = argument if argument in lists else None
        elif flag and (argument.startswith("-") or attached[-1].startswith(f"{flag}=")):
            attached[-1:] = [] if attached[-1] == flag else attached[-1:]
            argument = f"{flag}={argument}"
        attached.append(argument)
    return attached


def given(arguments: argparse.Namespace, options: type[option_spec.Options]) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name, _, _ in options.flags() if name in arguments}


class RunnerChoices(NamedTuple):
    local: bool
    workers: int | None
    temp_location: str | None


def runner_choices(beam_args: list[str]) -> RunnerChoices:
    """What must be known before Beam is imported."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--runner", default="DirectRunner")
    parser.add_argument("--direct_num_workers", type=option_spec.whole(0, 1024), default=0)
    parser.add_argument("--temp_location")
    try:
        found = parser.parse_known_args(beam_args)[0]
    except argparse.ArgumentError as error:
        raise UsageError(str(error)) from None
    runner = found.runner.rpartition(".")[2].lower().removesuffix("runner")
    return RunnerChoices(runner in _LOCAL_RUNNERS, found.direct_num_workers or None, found.temp_location)


def reference() -> str:
    """The tables of docs/options.md."""
    lines = []
    for options in _EVERY:
        title = f"`evenshard {options.kind}`" if issubclass(options, SourceOptions) else "Every build"
        lines += [f"## {title}", "", "| Option | Meaning |", "|---|---|"]
        for name, default, flag in options.flags():
            value = f" {flag.metavar}{' ...' * flag.many}" if flag.metavar else ""
            cells = (
                ", ".join(f"`{text}{value}`" for text in spellings(name, default, flag)),
                described(default, flag),
            )
            lines.append(
                "| " + " | ".join(cell.replace("|", "\\|").replace("*", "\\*") for cell in cells) + " |"
            )
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference())
