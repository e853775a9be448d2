"""Runs the benchmarks, and prints a table for each."""

import argparse
import dataclasses
import importlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import HERE, Case, Result, run_case

PAGE = HERE.parent / "docs" / "benchmarks.md"
AREAS = ("images", "boxes", "tables", "readers", "stores")
HEAD = "| Case | Work | Contender | Seconds | Ratio | Peak MB |\n|---|---|---|--:|--:|--:|\n"


def rows(case: Case, results: dict[str, Result]) -> str:
    """A ratio is a contender's time over the first one's."""
    seconds = {label: result.inner_seconds or result.seconds for label, result in results.items()}
    first, lines = next(iter(seconds.values())), list[str]()
    for label, result in results.items():
        lead = f"| `{case.name}` | {case.title} |" if not lines else "| | |"
        ratio = seconds[label] / first
        lines.append(
            f"{lead} {label} | {_rounded(seconds[label])} | {_rounded(ratio)} | {result.peak_mb:,.0f} |\n"
        )
    return "".join(lines)


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def publish(cases: list[Case], new: dict[str, str]) -> None:
    """Puts new figures in the page's table, and keeps the others."""
    text, _, table = PAGE.read_text().partition(HEAD)
    found = {
        match[1]: match[0] for match in re.finditer(r"^\| `([^`]+)` .*\n(?:\| \| .*\n)*", table, re.MULTILINE)
    } | new
    PAGE.write_text(text + HEAD + "".join(found.get(case.name, "") for case in cases))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="regular expressions for whole case names (default: all)")
    parser.add_argument("--only", default="", help="a regular expression for the contenders to run")
    parser.add_argument("--repeats", type=int, help="at most so many runs of each contender")
    parser.add_argument(
        "--folder", type=Path, help="keep the inputs here (default: made and deleted for each case)"
    )
    parser.add_argument(
        "--publish", action="store_true", help=f"put the figures in docs/{PAGE.name}, and redraw the chart"
    )
    arguments = parser.parse_args()
    cases = [case for area in AREAS for case in importlib.import_module(f"cases_{area}").CASES]
    failed = False
    print(HEAD, end="")
    for case in cases:
        if any(re.fullmatch(pattern, case.name) for pattern in arguments.cases or [".*"]):
            case = dataclasses.replace(case, repeats=min(case.repeats, arguments.repeats or case.repeats))
            with tempfile.TemporaryDirectory() as scratch:
                try:
                    table = rows(
                        case, run_case(case, (arguments.folder or Path(scratch)).resolve(), arguments.only)
                    )
                except subprocess.CalledProcessError as error:
                    print(f"{case.name}: {error}\n{error.output}", file=sys.stderr)
                    failed = True
                    continue
            print(table, end="", flush=True)
            if arguments.publish:
                publish(cases, {case.name: table})
    if arguments.publish:
        importlib.import_module("chart").draw(PAGE)
    return failed


if __name__ == "__main__":
    sys.exit(main())
