"""The parts of the report on duplicates, rejects and repairs."""

import re
from typing import Any

import msgspec

from evenshard import storage
from evenshard.exports.report.markup import Html, card, joined, number, own, remark, table, tag
from evenshard.format.manifest import REJECTS, Manifest

_MAX_READ = 1 << 20
_MAX_ROWS = 20
# What differs between two rejects of one cause: quoted values, file names and numbers.
_PARTICULAR = re.compile(r'"[^"]*"|[^\s"]*[\d/.][^\s"]*')
_KINDS = {"rejected": "rejected", "unlabelled": "no label", "note": "part left out"}


def duplicates(statistics: dict[str, Any]) -> Html | None:
    found = {name: split["duplicates"] for name, split in statistics.items()}
    keys = ("records", "across_splits", "labels_disagree")
    rows = [
        [own(name), *(number(each[k]) for k in keys)]
        for name, each in found.items()
        if any(map(each.get, keys))
    ]
    if not rows:
        return None
    # A group that spans splits is listed under each of them.
    groups = {copies[0]["name"]: copies for each in found.values() for copies in each["examples"]}
    examples = [
        card(
            "One content, different labels",
            table(
                ["Name", "Split", "Classes"],
                (
                    [own(c["name"]), own(c["split"]), own(", ".join(c["classes"] or ["none"]))]
                    for c in copies[:6]
                ),
                "text",
            ),
        )
        for copies in list(groups.values())[:12]
    ]
    heads = ["Split", "Extra copies", "Also in another split", "Labels disagree"]
    return joined([table(heads, rows), tag("div.cards.large", examples)])


def rejects(manifest: Manifest, folder: str) -> Html | None:
    path = storage.join(folder, REJECTS)
    info = storage.stat(path)
    if not info or not info.size:
        return None
    with storage.reader(path) as read_at:
        lines = read_at(min(info.size, _MAX_READ), 0).split(b"\n")[:-1]
    causes: dict[tuple[str, str], list[dict[str, str]]] = {}
    for line in lines:
        reject = msgspec.json.decode(line)
        cause = _PARTICULAR.sub("", reject["reason"][:300].replace(reject["name"], ""))
        causes.setdefault((reject.get("kind", "rejected"), cause), []).append(reject)
    common = sorted(causes.items(), key=lambda item: -len(item[1]))
    rows = [
        [
            number(len(found)),
            _KINDS[kind],
            [own(found[0]["reason"], 300), tag("small", [own(each["name"]) for each in found[:3]])],
        ]
        for (kind, _), found in common[:_MAX_ROWS]
    ]
    part = f" The counts here are of its first {len(lines):,} lines." if info.size > _MAX_READ else ""
    rare = f" {len(common) - _MAX_ROWS:,} rarer reasons are not shown." if len(common) > _MAX_ROWS else ""
    return joined(
        [
            table(["Count", "Result", "Reason, by example"], rows, "text"),
            remark(f"{manifest.rejected:,} rejected in all; {REJECTS} lists each.{part}{rare}"),
        ]
    )


def repairs(manifest: Manifest) -> Html | None:
    found = [
        card(
            title,
            table(["Count", "What"], ([number(n), own(what, 200)] for what, n in _most(counts)), "text"),
        )
        for title, counts in (("Repaired or adapted", manifest.repairs), ("Not data", manifest.skipped))
        if counts
    ]
    return tag("div.cards.large", found) if found else None


def _most(counts: dict[str, int]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: -item[1])[: 2 * _MAX_ROWS]
