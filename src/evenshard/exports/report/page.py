"""Puts the report together."""

from importlib import resources
from typing import Any

from evenshard.common.formatting import counted, in_bytes
from evenshard.exports.report import balance, distributions, problems
from evenshard.exports.report.markup import Html, joined, number, own, table, tag
from evenshard.format.manifest import Manifest

# Nothing but the page's own styles and pictures, whatever a name holds.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_KINDS = {"images": "Images", "table": "Table", "arrays": "Arrays", "records": "Records"}


def page(manifest: Manifest, statistics: dict[str, Any], folder: str, name: str = "dataset") -> str:
    sections = {
        "Splits": balance.splits(manifest, statistics),
        "Gallery": _gallery(manifest, folder),
        "Classes": balance.classes(manifest, statistics),
        "Boxes": distributions.boxes(statistics),
        "Masks": distributions.masks(statistics),
        "Channels": distributions.channels(statistics, _channel_names(manifest)),
        "Image sizes": distributions.sizes(statistics),
        "Columns": distributions.columns(statistics),
        "Shards": balance.shards(manifest),
        "Duplicates": problems.duplicates(statistics),
        "Near copies": _near_copies(manifest, statistics, folder),
        "Rejects": problems.rejects(manifest, folder),
        "Repairs": problems.repairs(manifest),
        "Features": _features(manifest),
    }
    shown = {
        title: (title.lower().replace(" ", "-"), content) for title, content in sections.items() if content
    }
    title = f"{name[:100]}: {_KINDS.get(manifest.kind, 'Records').lower()}"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", Html(resources.files(__package__).joinpath("style.css").read_text("utf-8"))),
    )
    body = tag(
        "body",
        tag("header", tag("p.brand", "evenshard"), tag("h1", title), _headline(manifest, statistics)),
        tag("nav", (tag("a", name, href=f"#{anchor}") for name, (anchor, _) in shown.items())),
        tag(
            "main",
            (tag("section", tag("h2", name), part, id=anchor) for name, (anchor, part) in shown.items()),
        ),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _gallery(manifest: Manifest, folder: str) -> Html | None:
    if manifest.image is None or all(feature.name != "image/encoded" for feature in manifest.features):
        return None
    from evenshard.exports.report.gallery import gallery

    return gallery(manifest, manifest.image, folder)


def _near_copies(manifest: Manifest, statistics: dict[str, Any], folder: str) -> Html | None:
    counts = {split: each["near_copies"] for split, each in statistics.items() if "near_copies" in each}
    if not any(each["records"] or each["look_alikes"] for each in counts.values()):
        return None
    from evenshard.exports.report.gallery import side_by_side

    keys = ("records", "across_splits", "labels_disagree", "look_alikes")
    heads = ["Split", "Have a near copy", "In another split", "Labels disagree", "Look-alikes"]
    rows = [[own(split), *(number(each[key]) for key in keys)] for split, each in counts.items()]
    sets = [records for each in counts.values() for records in each["examples"]]
    return joined([table(heads, rows), side_by_side(manifest, folder, sets)])


def _channel_names(manifest: Manifest) -> list[str]:
    """By their colour where they are a photo's, and by the pattern of their file where there are several."""
    files = manifest.image.files if manifest.image else ()
    patterns, names = manifest.options.get("channels") or (), list[str]()
    for place, file in enumerate(files):
        pattern = patterns[place] if len(patterns) == len(files) > 1 else ""
        colours = ("Red", "Green", "Blue") if file.dtype == "uint8" and file.channels in (3, 4) else ()
        for band in range(file.channels):
            name = colours[band] if band < len(colours) else f"Channel {len(names) + 1}"
            names.append(f"{name} of {pattern}" if pattern else name)
    return names


def _headline(manifest: Manifest, statistics: dict[str, Any]) -> Html:
    def tile(figure: str, label: str, alarming: bool = False) -> Html:
        return tag("div.alarming" if alarming else "div", tag("b", figure), label)

    size = sum(split["bytes"] for split in statistics.values())
    tiles = [
        tile(number(sum(split.records for split in manifest.splits.values())), "records"),
        tile(in_bytes(size), f"in {counted(sum(len(s.shards) for s in manifest.splits.values()), 'shard')}"),
    ]
    if manifest.input_bytes:
        tiles.append(tile(f"{size / manifest.input_bytes:.2f}×", "the input's size"))
    if manifest.classes:
        tiles.append(tile(number(len(manifest.classes)), "classes" if manifest.classes[1:] else "class"))
    tiles.append(tile(number(manifest.rejected), "rejected", manifest.rejected > 0))
    for key, label in (
        ("across_splits", "identical across splits"),
        ("labels_disagree", "copies whose labels disagree"),
    ):
        if count := sum(split["duplicates"][key] for split in statistics.values()):
            tiles.append(tile(number(count), label, True))
    return tag("div.tiles", tiles)


def _features(manifest: Manifest) -> Html | None:
    features = manifest.features
    rows = [
        [
            own(f.name, 60),
            f.dtype,
            " × ".join("any" if n is None else f"{n:,}" for n in f.shape[:32]) or "one",
        ]
        for f in features[:200]
    ]
    more = ", of which the first 200" if features[200:] else ""
    summary = tag("summary", f"{counted(len(features), 'key')} in each record{more}")
    return tag("details", summary, table(["Key", "Type", "Values"], rows, "text")) if rows else None


def files(
    manifest: Manifest, statistics: dict[str, Any], folder: str, name: str = "dataset"
) -> dict[str, bytes]:
    return {"report.html": page(manifest, statistics, folder, name).encode(errors="replace")}
