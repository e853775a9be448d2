"""The parts of the report on pixels, sizes, boxes and columns. Figures are of the first split."""

from collections.abc import Callable
from typing import Any

from evenshard.common.formatting import counted, in_bytes
from evenshard.exports.report import charts
from evenshard.exports.report.markup import Html, card, cards, joined, number, own, remark, table, tag

MAX_CHANNELS = 16
MAX_CARDS = 36  # columns with a chart,
MAX_COLUMNS = 1_000  # and with a row in the table of the rest
_SPLITS = 3
_TOP = 6
_MASK_CLASSES = 24


def _of(statistics: dict[str, Any], key: str) -> tuple[list[dict[str, Any]], Html | None]:
    """One part of the first splits' statistics, and a line that says whose figures are shown."""
    names = list(statistics)[:_SPLITS]
    parts = [statistics[name].get(key) or {} for name in names]
    whose = f"Figures and filled bars are of {names[0][:40]}; lines are other splits, of equal area."
    return parts, joined([remark(whose), charts.legend(names)]) if names[1:] else None


def _spread(parts: list[dict[str, Any]], key: str, title: str, unit: Callable[[float], str] = number) -> Html:
    found = [part[key] for part in parts if part.get(key)]
    first = found[0]
    if min(each["min"] for each in found) == max(each["max"] for each in found):
        return card(title, tag("p.figure", unit(first["min"])), remark("the same for all"))
    series = [part.get(key, {}).get("histogram") for part in parts]
    edges = [edge for each in series if each for edge in each["edges"]]
    chart = charts.histogram(series, (unit(min(edges)), unit(max(edges)))) if edges else None
    return card(
        title, chart, remark(f"{unit(first['min'])} to {unit(first['max'])}, mean {unit(first['mean'])}")
    )


def _counts(rows: list[tuple[Any, int]]) -> Html:
    most = max((count for _, count in rows), default=1)
    return table((), ([label, charts.bar([count], most), number(count)] for label, count in rows), "bars")


def sizes(statistics: dict[str, Any]) -> Html | None:
    parts, whose = _of(statistics, "sizes")
    if not parts[0]:
        return None
    varied = len({(each["width"], each["height"]) for part in parts for each in part.get("common", ())}) > 1
    common = [(f"{each['width']} × {each['height']}", each["count"]) for each in parts[0]["common"][:_TOP]]
    formats = sorted(_of(statistics, "formats")[0][0].items(), key=lambda item: -item[1])[:_TOP]
    found = [
        *(_spread(parts, side, side.capitalize()) for side in ("width", "height") if varied),
        _spread(parts, "bytes", "Bytes", in_bytes),
        card("Commonest sizes" if varied else "Size", _counts(common)),
        card("Formats", _counts(formats)),
    ]
    return joined([whose, cards(found)])


def channels(statistics: dict[str, Any], names: list[str]) -> Html | None:
    parts, whose = _of(statistics, "pixels")
    first = parts[0]
    if not first:
        return None
    count, found = len(first["mean"]), []
    for n in range(min(count, MAX_CHANNELS)):
        series = [(part.get("histograms") or [None] * count)[n] for part in parts]
        ends = ("0", "255") if series[0] and series[0]["edges"] == list(range(257)) else None
        line = remark(f"mean {number(first['mean'][n])}, deviation {number(first['std'][n])}")
        title = names[n][:60] if n < len(names) else f"Channel {n + 1}"
        found.append(card(title, charts.histogram(series, ends), line))
    more = f" The first {MAX_CHANNELS} of {count:,} channels are shown." if count > MAX_CHANNELS else ""
    sample = counted(first.get("sample_images", 0), "image")
    usual = first.get("per_image") or first
    mean, std = (
        ", ".join("None" if v is None else f"{v:.5g}" for v in usual[key][:MAX_CHANNELS])
        for key in ("mean", "std")
    )
    advice = remark(
        f"To normalize, as normalize=True does: mean ({mean}), deviation ({std}). Each image weighs the same."
    )
    return joined(
        [
            whose,
            cards(found),
            advice,
            remark(f"Means and deviations are exact; histograms are of {sample}.{more}"),
        ]
    )


def boxes(statistics: dict[str, Any]) -> Html | None:
    parts, whose = _of(statistics, "boxes")
    first = parts[0]
    if not first:
        return None
    without = remark(
        f"{counted(first['count'], 'box', 'boxes')}; {counted(first['images_without'], 'image')} with none"
    )
    found = [
        _spread(parts, "per_image", "Boxes per image"),
        card(
            "Scale",
            charts.histogram([part.get("scale") for part in parts]),
            remark("the square root of a box's share of its image"),
        ),
        card("Size, by COCO's bounds", _counts(list(first["sizes"].items())), without),
    ]
    return joined([whose, cards(found)])


def masks(statistics: dict[str, Any]) -> Html | None:
    first = _of(statistics, "masks")[0][0]
    if not first.get("pixels"):
        return None

    def by_class(key: str) -> Html:
        rows = sorted(first[key].items(), key=lambda item: -item[1])
        return _counts([(own(name, 40), count) for name, count in rows[:_MASK_CLASSES]])

    more = f" The {_MASK_CLASSES} commonest classes are shown." * (len(first["pixels"]) > _MASK_CLASSES)
    ignored = remark(f"{counted(first['ignored_pixels'], 'pixel')} ignored")
    figures = [
        card("Pixels per class", by_class("pixels"), ignored),
        card("Images per class", by_class("images")),
    ]
    return joined([remark(f"Figures are of {next(iter(statistics))[:40]}.{more}"), cards(figures)])


def columns(statistics: dict[str, Any]) -> Html | None:
    parts, whose = _of(statistics, "columns")
    names = list(parts[0])
    if not names:
        return None
    found = [_column(name, [part.get(name, {}) for part in parts]) for name in names[:MAX_CARDS]]
    keys = ("missing", "mean", "std", "min", "max")
    rows = [
        [own(n, 60), *(number(parts[0][n].get(key)) for key in keys)] for n in names[MAX_CARDS:MAX_COLUMNS]
    ]
    rest = tag(
        "details",
        tag("summary", counted(len(names) - MAX_CARDS, "more column")),
        table(["Column", "Missing", "Mean", "Deviation", "Least", "Most"], rows),
        remark("The rest are in statistics.json.") if names[MAX_COLUMNS:] else None,
    )
    return joined([whose, cards(found), rest if rows else None])


def _column(name: str, splits: list[dict[str, Any]]) -> Html:
    first, facts = splits[0], []
    ends = [each[key] for each in splits if "histogram" in each for key in ("min", "max")] or [0]
    chart = charts.histogram(
        [each.get("histogram") for each in splits], (number(min(ends)), number(max(ends)))
    )
    if first.get("mean") is not None:
        facts.append(f"mean {number(first['mean'])}, deviation {number(first['std'])}")
    elif first.get("top"):
        chart = _counts([(own(each["value"], 40), each["count"]) for each in first["top"][:_TOP]])
        facts.append(counted(first["distinct"], "distinct value") if first.get("distinct") else "many values")
    if first.get("missing"):
        facts.append(f"{first['missing']:,} missing")
    return card([own(name), tag("small", f" {first.get('dtype', '')}")], chart, remark("; ".join(facts)))
