"""Runs the benchmarks, and prints a table for each."""

import argparse
import dataclasses
import importlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import HERE, Case, run_case

PAGE = HERE.parent / "docs" / "benchmarks.md"
AREAS = ("images", "pipeline", "boxes", "tables", "readers", "stores", "tars", "buckets")
HEAD = "| Case | Work | Contender | Seconds | Ratio | Peak MB |\n|---|---|---|--:|--:|--:|\n"


Figures = dict[str, tuple[float, float]]  # seconds and peak MB, by contender


def rows(case: Case, figures: Figures) -> str:
    """A ratio is a contender's time over the first one's."""
    first, lines = next(iter(figures.values()))[0], list[str]()
    for label, (seconds, peak) in figures.items():
        lead = f"| `{case.name}` | {case.title} |" if not lines else "| | |"
        lines.append(f"{lead} {label} | {_rounded(seconds)} | {_rounded(seconds / first)} | {peak:,.0f} |\n")
    return "".join(lines)


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def published() -> dict[str, Figures]:
    found: dict[str, Figures] = {}
    for row in PAGE.read_text().partition(HEAD)[2].splitlines():
        name, _, label, seconds, _, peak = (cell.strip(" `") for cell in row.split("|")[1:-1])
        if name:
            figures = found[name] = {}
        figures[label] = float(seconds.replace(",", "")), float(peak.replace(",", ""))
    return found


def publish(cases: list[Case], name: str, new: Figures) -> None:
    """Puts new figures in the page's table, and keeps the others."""
    found = published()
    found[name] = found.get(name, {}) | new
    table = "".join(rows(case, found[case.name]) for case in cases if case.name in found)
    PAGE.write_text(PAGE.read_text().partition(HEAD)[0] + HEAD + table)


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
                    results = run_case(case, (arguments.folder or Path(scratch)).resolve(), arguments.only)
                except subprocess.CalledProcessError as error:
                    print(f"{case.name}: {error}\n{error.output}", file=sys.stderr)
                    failed = True
                    continue
            figures = {label: (r.inner_seconds or r.seconds, r.peak_mb) for label, r in results.items()}
            print(rows(case, figures), end="", flush=True)
            if arguments.publish:
                publish(cases, case.name, figures)
    if arguments.publish:
        importlib.import_module("chart").draw(published(), PAGE.with_suffix(".svg"))
    return failed


if __name__ == "__main__":
    sys.exit(main())
