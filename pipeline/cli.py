"""The `evenshard` command."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from evenshard.common import option_spec
from evenshard.errors import EvenshardError, UsageError
from evenshard.pipeline.flags import SOURCES, add_flags, attach_values, given
from evenshard.pipeline.progress import printable
from evenshard.pipeline.request import Request
from evenshard.sources.options import Build
from evenshard.version import VERSION


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "evenshard",
        description="Checked, balanced, indexed TFRecord shards, with statistics.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"evenshard {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, help: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=help, description=help, epilog=epilog, allow_abbrev=False)

    for source in SOURCES:
        sub = command(
            source.kind,
            (source.__doc__ or "").splitlines()[0],
            "Beam's own flags, such as --runner, pass through.",
        )
        add_flags(sub.add_argument_group("what to read"), source)
        group = sub.add_argument_group("what to write")
        group.add_argument("--output", metavar="FOLDER", help="local, gs:// or s3://; a dry run needs none")
        add_flags(group, Build)

    sub = command("inspect", "Show a dataset, or another tool's TFRecords.")
    sub.add_argument("path", nargs="+", metavar="PATH", help="a dataset, or TFRecord files")
    sub.add_argument("--split", help="the split to take records from (default: the first)")
    sub.add_argument(
        "--records", type=option_spec.whole(0, 10_000), default=3, metavar="N", help="how many to show"
    )
    sub.add_argument("--json", action="store_true", help="print JSON")
    sub.add_argument("--save", metavar="FOLDER", help="save those records' images here, with boxes drawn")
    command("verify", "Check every checksum, count and index of a dataset.").add_argument(
        "path", metavar="DATASET"
    )
    command("index", "Index a tar, for evenshard.open_tar.").add_argument("path", metavar="TAR")
    sub = command("cache", "Show what readers have downloaded from buckets.")
    sub.add_argument(
        "--folder", help="the cache= that was given to evenshard.open (default: the user's cache)"
    )
    sub.add_argument("--clear", action="store_true", help="delete it all")
    return parser


def run(argv: Sequence[str] | None = None, own_process: bool = False) -> int:
    """Gives the exit status."""
    arguments, rest = make_parser().parse_known_args(attach_values(sys.argv[1:] if argv is None else argv))
    try:
        source = next((each for each in SOURCES if each.kind == arguments.command), None)
        if source:
            from evenshard.pipeline.api import run_build

            what, how = source(**given(arguments, source)), Build(**given(arguments, Build))
            result = run_build(Request(what, how, rest), arguments.output, own_process=own_process)
            if how.statistics_only and result.statistics:
                print(json.dumps(result.statistics, indent=1))
        elif rest:
            raise UsageError(f"{arguments.command} does not take {rest[0]}")
        elif arguments.command == "cache":
            from evenshard.pipeline import cache_command

            cache_command.run(arguments.folder, arguments.clear)
        else:
            from evenshard.pipeline import commands

            getattr(commands, arguments.command)(arguments)
    except BrokenPipeError:
        return 1
    except (EvenshardError, OSError, MemoryError) as error:
        print(f"evenshard: {printable(str(error)) or 'out of memory'}", file=sys.stderr)
        return getattr(error, "exit_status", 1)
    except KeyboardInterrupt:
        print("evenshard: stopped. The same command goes on from here.", file=sys.stderr)
        return 130
    return 0


def main() -> NoReturn:
    status = run(own_process=True)
    if "apache_beam.runners.portability.portable_runner" in sys.modules or not sys.stdout:
        sys.exit(status)  # a job server is stopped by an exit handler
    # Taking Beam's modules apart at exit costs a tenth of a small build.
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            status = status or 1
    os._exit(status)
