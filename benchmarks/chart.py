"""Draws the README's chart from the table in docs/benchmarks.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

# Each case with its caption, and the contenders that are no peers.
SHOWN = {
    "photos-quick": "20,000 photos to shards",
    "tar-quick": "a tar of 200,000 JPEGs to shards",
    "speech": "a 430-column CSV to shards",
    "narrow-10x": "a CSV of 5 million rows to shards",
    "arrays": "50,000 arrays to shards",
    "tar-read": "reading a tar by name",
    "read-undecoded": "reading records in PyTorch",
    "read-photos-torch": "reading photos in PyTorch",
    "read-photos-tf": "reading photos in tf.data",
}
NO_PEER = re.compile(r"evenshard|the same|bare|pread")


def draw(page: Path) -> None:
    peers: dict[str, list[tuple[float, str]]] = {}
    for row in re.findall(r"^\|(.*\d) \|$", page.read_text(), re.MULTILINE):
        name, _, contender, _, ratio, _ = (cell.strip(" `") for cell in row.split("|"))
        if name:
            found = peers.setdefault(name, [])
        if not NO_PEER.match(contender):
            found.append((float(ratio.replace(",", "")), contender))
    bars = [(caption, *min(peers[name])) for name, caption in SHOWN.items() if peers.get(name)]
    if not bars:
        return
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "evenshard", "font.size": 10})
    figure, axes = plt.subplots(figsize=(8, 0.36 * len(bars) + 0.9), layout="constrained")
    captions, ratios, names = zip(*reversed(bars), strict=True)
    drawn = axes.barh(captions, ratios, color="#2f6db3", height=0.62)
    axes.bar_label(
        drawn, [f"{ratio:.1f}×  {name}" for ratio, name in zip(ratios, names, strict=True)], padding=4
    )
    axes.axvline(1, color="#222222", linewidth=0.8)
    axes.set(xlim=(0, max(ratios) * 1.55), xlabel="times as fast as the fastest peer, on two cores")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(page.with_suffix(".svg"), metadata={"Date": None, "Creator": None})
