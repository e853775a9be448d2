"""The parts of the report on splits, classes and shards."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from evenshard.common.formatting import counted, in_bytes
from evenshard.exports.report import charts
from evenshard.exports.report.markup import Html, card, cards, joined, number, own, remark, table, tag
from evenshard.format.manifest import Manifest

_COMMONEST, _RAREST = 20, 5


def splits(manifest: Manifest, statistics: dict[str, Any]) -> Html:
    total = sum(split.records for split in manifest.splits.values())
    rows = [
        [
            [charts.swatch(n), own(name)],
            number(split.records),
            f"{split.records / total:.1%}",
            *([number(split.labelled)] if manifest.classes else []),
            number(len(split.shards)),
            in_bytes(statistics[name]["bytes"]),
        ]
        for n, (name, split) in enumerate(manifest.splits.items())
    ]
    return table(
        ["Split", "Records", "Share", *(["Labelled"] if manifest.classes else []), "Shards", "Size"], rows
    )


def classes(manifest: Manifest, statistics: dict[str, Any]) -> Html | None:
    if not manifest.classes:
        return None
    boxed = all("boxes" in split for split in statistics.values())
    by_split = {name: (split["boxes"] if boxed else split)["classes"] for name, split in statistics.items()}
    totals = Counter(dict.fromkeys(manifest.classes, 0))
    for counts in by_split.values():
        totals.update(counts)
    ranked = totals.most_common()
    used = [count for _, count in ranked if count]
    if not used:
        return remark(f"{counted(len(ranked), 'class is', 'classes are')} declared, and no record has one.")
    shown = dict(list(by_split.items())[: charts.COLOURS])
    numbers = dict(zip(manifest.classes, manifest.class_numbers, strict=True))

    def rows(some: Sequence[tuple[str, int]]) -> list[list[Any]]:
        found = []
        for name, _ in some:
            counts = [each.get(name, 0) for each in shown.values()]
            label = [own(name), None if name == str(numbers[name]) else tag("small", f" #{numbers[name]}")]
            found.append([label, charts.bar(counts, used[0]), *map(number, counts)])
        return found

    unit = ("box", "boxes") if boxed else ("record", "records")
    facts = [f"The commonest has {counted(used[0], *unit)} and the rarest {used[-1]:,}."] if used[1:] else []
    if len(used) < len(ranked):
        facts.append(f"{counted(len(ranked) - len(used), 'class has', 'classes have')} none.")
    for name, counts in shown.items():
        if counts and len(counts) < len(used):
            facts.append(f"{name[:40]} lacks {len(used) - len(counts):,} of them.")
    ranked, overview = ranked[: len(used)], None
    if len(ranked) <= _COMMONEST + 2 * _RAREST:
        body = rows(ranked)
    else:
        gap = [tag("small", f"… {len(ranked) - _COMMONEST - _RAREST:,} more"), *[""] * (len(shown) + 1)]
        body = [*rows(ranked[:_COMMONEST]), gap, *rows(ranked[-_RAREST:])]
        overview = charts.profile(used, 0, f"commonest: {used[0]:,}", f"rarest: {used[-1]:,}")
    heads = ["Class", unit[1].capitalize(), *map(own, shown)]
    return joined([remark(" ".join(facts)) if facts else None, overview, table(heads, body, "bars")])


def shards(manifest: Manifest) -> Html | None:
    found = []
    for n, (name, split) in enumerate(list(manifest.splits.items())[: charts.COLOURS]):
        if len(split.shards) > 1:
            sizes, records = [s.bytes for s in split.shards], [s.records for s in split.shards]
            each = f"{min(records):,} to " * (min(records) < max(records)) + counted(max(records), "record")
            spread = f"the largest is {max(sizes) / min(sizes) - 1:.2%} over the smallest"
            chart = charts.profile(sizes, n, f"least {in_bytes(min(sizes))}", f"most {in_bytes(max(sizes))}")
            found.append(card(own(name), chart, remark(f"{len(sizes):,} shards of {each}; {spread}")))
    return cards(found) if found else None
