"""Draws the README's chart from the table in docs/benchmarks.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

# Each case with its caption, and the contenders that are no peers.
SHOWN = {
    "photos-quick": "20,000 photos to shards, --quick",
    "tar-quick": "a tar of 200,000 JPEGs, --quick",
    "map": "photos through your function, --quick",
    "generator": "a million dicts to shards",
    "speech": "a 430-column CSV to shards",
    "mixed-10x": "a CSV of 5 million rows to shards",
    "tar-read-memory": "reading a tar by name",
    "crops-torch": "random crops in PyTorch",
    "crops-tf": "random crops in tf.data",
    "bucket-photos-1": "a first epoch of photos from S3",
}
NO_PEER = re.compile(r"evenshard|the same|bare|pread")


def draw(figures: dict[str, dict[str, tuple[float, float]]], path: Path) -> None:
    bars = []
    for name in filter(figures.get, SHOWN):
        (ours, _), *_ = figures[name].values()
        peers = [
            (seconds / ours, label)
            for label, (seconds, _) in figures[name].items()
            if not NO_PEER.match(label)
        ]
        bars.append((SHOWN[name], *min(peers)))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "evenshard", "font.size": 10})
    figure, axes = plt.subplots(figsize=(8, 0.36 * len(bars) + 0.9), layout="constrained")
    captions, ratios, names = zip(*reversed(bars), strict=True)
    drawn = axes.barh(captions, ratios, color="#2f6db3", height=0.62)
    axes.bar_label(
        drawn, [f"{ratio:.1f}×  {name}" for ratio, name in zip(ratios, names, strict=True)], padding=4
    )
    axes.axvline(1, color="#222222", linewidth=0.8)
    axes.set(xlim=(0, max(ratios) * 1.85), xlabel="times as fast as the fastest peer, on two cores")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
