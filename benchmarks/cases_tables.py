"""Tables and arrays, each at a usual size and at ten times that."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from harness import Case, Command, evenshard, script
from inputs import made

Maker = Callable[[np.random.Generator, int], pl.DataFrame]


def speech(random: np.random.Generator, rows: int) -> pl.DataFrame:
    return pl.DataFrame(random.normal(size=(rows, 429))).with_columns(label=random.integers(1928, size=rows))


def narrow(random: np.random.Generator, rows: int) -> pl.DataFrame:
    def words(stem: str, kinds: int) -> pl.Series:
        return stem + pl.Series(random.zipf(1.5, rows) % kinds).cast(pl.String)

    gaps = np.where(random.random(rows) < 0.05, np.nan, random.lognormal(10, 0.5, rows).round(2))
    return pl.DataFrame(
        {
            "user": random.integers(10**9, size=rows),
            "age": random.integers(18, 90, rows),
            "income": pl.Series(gaps, nan_to_null=True),
            "score": random.random(rows).round(4),
            "country": words("land_", 200),
            "device": words("device_", 12),
            "item": words("item, no. ", 50_000),
            "label": words("plan_", 5),
        }
    )


def mixed(random: np.random.Generator, rows: int) -> pl.DataFrame:
    """Those of `narrow`, and four more."""
    days = pl.Series(random.integers(19_000, 20_000, rows)).cast(pl.Date)
    more = {
        "day": days.cast(pl.String),
        "clicks": random.poisson(3, rows),
        "price": random.lognormal(3, 1, rows).round(2),
        "weight": random.normal(size=rows).round(6),
    }
    return pl.DataFrame(more).hstack(narrow(random, rows))


def wide(random: np.random.Generator, rows: int) -> pl.DataFrame:
    frame = pl.DataFrame(random.normal(size=(rows, 2000)).round(3), [f"gene_{i}" for i in range(2000)])
    return frame.with_columns(label=random.integers(10, size=rows))


def long_text(random: np.random.Generator, rows: int) -> pl.DataFrame:
    words = np.array([f"word{i}" for i in range(5000)] + ["so,", '"quoted"', "end.\n", "café"] * 50, object)
    texts = [" ".join(random.choice(words, length)) for length in random.integers(50, 1000, rows)]
    return pl.DataFrame({"text": texts, "label": random.integers(2, size=rows)})


def table_file(folder: Path, make: Maker, rows: int) -> Path:
    def write(path: Path) -> None:
        random, step = np.random.default_rng(0), 500_000 if make in (narrow, mixed) else 10_000
        with path.open("wb") as file:
            for start in range(0, rows, step):
                frame = make(random, min(step, rows - start))
                if make is speech:
                    frame.write_csv(file, separator=" ", include_header=False, float_precision=6)
                else:
                    frame.write_csv(file, include_header=not start)

    return made(folder / f"{make.__name__}-{rows}.csv", write)


def _table(make: Maker, rows: int, with_loop: bool, folder: Path, output: Path) -> dict[str, Command]:
    path, form = table_file(folder, make, rows), "bare" if make is speech else "headed"
    found = {"evenshard": evenshard("table", "--input", path, "--label", "-1", "--output", output)}
    if make in (mixed, speech):
        found["the same, with --split"] = [*found["evenshard"], "--split", "train=0.9,validation=0.1"]
    found["Arrow and tfx_bsl"] = script(
        "table_arrow", path, "multiline" if make is long_text else form, output
    )
    if with_loop:
        found["pandas and an Example loop"] = script("table_loop", path, form, output)
    return found | {"bare Polars parse": script("table_parse", path, form)}


def _normalize(make: Maker, rows: int, with_tft: bool, folder: Path, output: Path) -> dict[str, Command]:
    path, form = table_file(folder, make, rows), "bare" if make is speech else "headed"
    found = {
        "evenshard": evenshard("table", "--input", path, "--label", "-1", "--normalize", "--output", output)
    }
    return found | ({"TFT on row dicts": script("table_tft", path, form, output)} if with_tft else {})


def _arrays(rows: int, folder: Path, output: Path) -> dict[str, Command]:
    def write(path: Path) -> None:
        random = np.random.default_rng(0)
        np.savez(
            path, x=random.integers(0, 256, (rows, 32, 32, 3), np.uint8), y=random.integers(10, size=rows)
        )

    path = made(folder / f"arrays-{rows}.npz", write)
    return {
        "evenshard": evenshard("arrays", "--input", path, "--label", "y", "--output", output),
        "an Example loop": script("arrays_loop", path, output),
    }


def _case(name: str, title: str, contenders: Callable[..., dict[str, Command]], *arguments: object) -> Case:
    return Case(name, title, functools.partial(contenders, *arguments))


# A loop is left out where it would take many minutes, or more memory than a laptop has.
CASES: list[Case] = [
    _case("speech", "200,000 rows of 429 floats and a label", _table, speech, 200_000, True),
    _case("speech-10x", "2 million rows of 429 floats and a label", _table, speech, 2_000_000, False),
    _case("narrow", "500,000 rows of 8 mixed columns", _table, narrow, 500_000, True),
    _case("narrow-10x", "5 million rows of 8 mixed columns", _table, narrow, 5_000_000, True),
    _case("mixed", "500,000 rows of 12 mixed columns", _table, mixed, 500_000, True),
    _case("mixed-10x", "5 million rows of 12 mixed columns", _table, mixed, 5_000_000, False),
    _case("wide", "2,000 rows of 2,000 named columns", _table, wide, 2_000, True),
    _case("wide-10x", "20,000 rows of 2,000 named columns", _table, wide, 20_000, True),
    _case("text", "25,000 texts of 5 KB with quotes and newlines", _table, long_text, 25_000, True),
    _case("text-10x", "250,000 texts of 5 KB with quotes and newlines", _table, long_text, 250_000, True),
    _case("arrays", "50,000 arrays of 32×32×3", _arrays, 50_000),
    _case("arrays-10x", "500,000 arrays of 32×32×3", _arrays, 500_000),
    _case("normalize", "--normalize, 500,000 rows of 8 mixed columns", _normalize, narrow, 500_000, True),
    _case("normalize-10x", "--normalize, 5 million such rows", _normalize, narrow, 5_000_000, False),
    _case("normalize-speech", "--normalize, 200,000 rows of 429 floats", _normalize, speech, 200_000, True),
    _case("normalize-wide", "--normalize, 2,000 rows of 2,000 named columns", _normalize, wide, 2_000, False),
]
