"""Charts as inline SVG. They stretch to any width, so their labels are HTML beside them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from evenshard.exports.report.markup import Html, number, tag

MAX_BARS = 128
COLOURS = 6  # the classes s0 to s5 of the style sheet
_WIDE, _HIGH = 1000, 100


def _frame(kind: str, label: str, *shapes: Any) -> Html:
    box = f"0 0 {_WIDE} {_HIGH}"
    return tag(f"svg.{kind}", *shapes, viewBox=box, preserveAspectRatio="none", role="img", aria_label=label)


def _axis(left: str, right: str) -> Html:
    return tag("div.axis", tag("span", left), tag("span", right))


def _outline(edges: np.ndarray, heights: np.ndarray) -> str:
    """Both run from 0 to 1. What is not nothing stays in sight."""
    tops = _HIGH - np.where(heights > 0, np.maximum(heights * (_HIGH - 2), 1.5), 0)
    steps = "".join(
        f"V{y:.1f}H{x:.1f}" for y, x in zip(tops.tolist(), (edges[1:] * _WIDE).tolist(), strict=True)
    )
    return f"M{edges[0] * _WIDE:.1f} {_HIGH}{steps}V{_HIGH}"


def swatch(series: int) -> Html:
    return tag(f"i.swatch.s{series % COLOURS}")


def legend(names: Sequence[str]) -> Html | None:
    return (
        tag("p.legend", (tag("span", swatch(n), name[:40]) for n, name in enumerate(names)))
        if names[1:]
        else None
    )


def histogram(series: Sequence[dict[str, Any] | None], ends: tuple[str, str] | None = None) -> Html | None:
    """One quantity in several splits, each with the same area: the first filled, the rest as lines."""
    drawn = [
        (n, np.array(each["edges"], float) / 2, np.array(each["counts"], float))  # halves never overflow
        for n, each in enumerate(series)
        if each and sum(each["counts"]) and np.isfinite(np.array(each["edges"], float)).all()
    ]
    if not drawn:
        return None
    low, high = min(edges[0] for _, edges, _ in drawn), max(edges[-1] for _, edges, _ in drawn)
    shapes: list[tuple[int, np.ndarray, Any]] = []
    for n, edges, counts in drawn:
        step = -(-len(counts) // MAX_BARS)
        starts = np.arange(0, len(counts), step)
        edges, counts = np.append(edges[starts], edges[-1]), np.add.reduceat(counts, starts)
        if edges[0] == edges[-1]:  # one value: a thin bar, which leaves the scale to the others
            middle = np.clip((edges[0] - low) / (high - low) if high > low else 0.5, 0.02, 0.98)
            shapes.append((n, np.array([middle - 0.02, middle + 0.02]), None))
        else:
            places = (edges - low) / (high - low)
            shapes.append((n, places, counts / counts.sum() / np.maximum(np.diff(places), 1e-9)))
    top = max((density.max() for _, _, density in shapes if density is not None), default=1)
    paths = [
        tag(
            f"path.line.s{n}" if n else "path.area.s0",
            d=_outline(places, np.ones(1) if density is None else density / top),
        )
        for n, places, density in shapes
    ]
    ends = ends or (number(low * 2), number(high * 2))
    return tag("div", _frame("chart", f"histogram from {ends[0]} to {ends[1]}", paths), _axis(*ends))


def profile(values: Sequence[float], series: int, left: str, right: str) -> Html:
    """A bar from zero for each value. Of very many, evenly spaced ones, the first and last among them."""
    picks = np.linspace(0, len(values) - 1, min(len(values), MAX_BARS)).round().astype(int)
    heights = np.array([values[i] for i in picks.tolist()], float)
    heights, edges = heights / max(heights.max(), 1), np.linspace(0, 1, len(picks) + 1)
    gap = 0.12 / len(picks) * (len(picks) == len(values))
    bars = "".join(
        _outline(edges[i : i + 2] + (gap / 2, -gap / 2), heights[i : i + 1]) for i in range(len(picks))
    )
    shape = tag(f"path.area.s{series % COLOURS}", d=bars)
    return tag("div", _frame("chart.low", f"bars from {left} to {right}", shape), _axis(left, right))


def bar(parts: Iterable[float], full: float) -> Html:
    """Parts end to end, in the colours of their splits."""
    shapes, at = [], 0.0
    for n, part in enumerate(parts):
        wide = part / max(full, 1) * _WIDE
        if part:
            shapes.append(
                tag(f"rect.s{n % COLOURS}", x=f"{at:.1f}", width=f"{max(wide, 2):.1f}", height=_HIGH)
            )
        at += wide
    return _frame("bar", f"{at / _WIDE:.0%} of the largest", shapes)
