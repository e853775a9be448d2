import base64
import io
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from box_samples import voc, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import evenshard
from evenshard.exports.report import charts
from evenshard.exports.report import page as report
from evenshard.format.manifest import Manifest, Shard, Split
from evenshard.format.record_schema import Bands, Feature, Pixels
from evenshard.imaging import preview

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;"


class Page(HTMLParser):
    """The text of each section, and every tag."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.sections, self._at = [], {"": ""}, ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "section":
            self._at = dict(attributes)["id"]
            self.sections[self._at] = ""

    def handle_data(self, data):
        self.sections[self._at] += data + "|"

    def pictures(self):
        sources = [attributes["src"] for tag, attributes in self.tags if tag == "img"]
        return [np.array(Image.open(io.BytesIO(base64.b64decode(s.partition(",")[2])))) for s in sources]


def page_of(folder):
    return Page((folder / "report.html").read_text("utf-8"))


def noise(seed, shape=(40, 60, 3)):
    data = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 255, shape, np.uint8)).save(data, "PNG")
    return data.getvalue()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    files = {
        f"{label}/{n}.png": noise(n + 10 * i) for i, label in enumerate(("cat", MARKUP)) for n in range(5)
    }
    files |= {"cat/copy.png": files[f"{MARKUP}/0.png"], "cat/empty1.jpg": b"", f"cat/{MARKUP}.jpg": b""}
    sound = noise(99)
    files["cat/damaged.png"] = sound[:200] + bytes(100) + sound[300:]
    photos = evenshard.Images(write(root / "in", files), quick=True)
    evenshard.build(photos, root / "photos", max_rejects=5, shards=2)

    for n in range(4):
        write(
            root / "cells", {f"{n}.xml": voc(("cell", 20, 10, 100, 60)), f"{n}_nir.png": noise(n, (100, 200))}
        )
        Image.new("RGB", (200, 100), (n, 0, 0)).save(root / f"cells/{n}.jpg")
    cells = evenshard.Images(root / "cells", boxes=root / "cells", channels=["{id}.jpg", "{id}_nir.png"])
    evenshard.build(cells, root / "boxes")

    rows = "".join(
        f"{n},{'ab'[n % 2]},{'' if n % 4 else n / 7},<b>{n % 3},5,,{'inf' if n else 1}\n" for n in range(40)
    )
    table = write(root, {"t.csv": f"<i>age,label,gappy,text,same,none,endless\n{rows}"}) / "t.csv"
    evenshard.build(evenshard.Table(table, label="label"), root / "table", split={"train": 3, "test": 1})
    return root


def test_the_report_shows_classes_copies_and_rejects_and_keeps_names_as_text(built):
    page = page_of(built / "photos")
    assert "|12|100.0%|" in page.sections["splits"]
    assert f"|{MARKUP}| #0|5|" in page.sections["classes"] and "|cat| #1|7|" in page.sections["classes"]
    assert "2 shards of 6 records" in page.sections["shards"]
    assert (
        "|cat/copy.png|" in page.sections["duplicates"] and f"|{MARKUP}/0.png|" in page.sections["duplicates"]
    )
    assert "|2|rejected|" in page.sections["rejects"] and f"|cat/{MARKUP}.jpg|" in page.sections["rejects"]
    assert not any(tag == "script" or "onerror" in attributes for tag, attributes in page.tags)
    links = [attributes[key] for _, attributes in page.tags for key in ("src", "href") if key in attributes]
    assert all(link.startswith(("data:image/jpeg", "#")) for link in links)


def test_damage_that_a_quick_build_lets_through_costs_only_its_thumbnail(built):
    page = page_of(built / "photos")
    assert len(page.pictures()) == 11 and "Cannot be shown" in page.sections["gallery"]


def test_the_gallery_draws_boxes_and_shows_each_further_channel(built):
    page = page_of(built / "boxes")
    pictures = page.pictures()
    assert [picture.shape for picture in pictures] == [(100, 200, 3), (100, 200)] * 4
    assert Image.fromarray(pictures[0].max(axis=2) > 128).getbbox() == (20, 10, 101, 61)
    assert "Channel 4" in page.sections["channels"] and "4 boxes" in page.sections["boxes"]


def test_each_column_is_described(built):
    text = page_of(built / "table").sections["columns"]
    train = json.loads((built / "table/statistics.json").read_text())["train"]["columns"]
    assert all(f"|{name}|" in text for name in ("<i>age", "gappy", "<b>0", "same", "none", "endless"))
    assert f"mean {train['<i>age']['mean']:.4g}," in text and f"{train['gappy']['missing']} missing" in text


@pytest.mark.parametrize("dtype, top", [("uint16", 60_000), ("float32", 1), ("int16", -500)])
def test_deep_pixels_are_stretched_to_be_seen(dtype, top):
    image = np.linspace(0, top, 10 * 20 * 5).reshape(10, 20, 5).astype(dtype)
    record = {"image/encoded": image.tobytes(), "image/height": 10, "image/width": 20}
    found = preview.pictures(record, Pixels(5, dtype, (Bands(5, dtype, raw=True),)))
    assert [picture.shape for picture in found] == [(10, 20, 3), (10, 20, 1), (10, 20, 1)]
    assert all((p.dtype, p.min(), p.max()) == (np.uint8, 0, 255) for p in found)


@given(st.lists(st.lists(st.floats(), min_size=2, max_size=300), min_size=1, max_size=3), st.randoms())
def test_any_histogram_stays_inside_its_chart(every_edges, random):
    series = [
        {"edges": sorted(e), "counts": [random.choice([0, 1, 10**9]) for _ in e[1:]]} for e in every_edges
    ]
    for tag, attributes in Page(charts.histogram(series) or "").tags:
        if tag == "path":
            assert all(0 <= float(value) <= 1000 for value in re.split("[MVH ]", attributes["d"])[1:])


def test_the_report_of_a_huge_dataset_stays_small(built, tmp_path):
    long = '<"' * 500
    column = json.loads((built / "table/statistics.json").read_text())["train"]["columns"]["<i>age"]
    split = json.loads((built / "boxes/statistics.json").read_text())["train"]
    classes = tuple(f"{n}{long}" for n in range(20_000))
    split["classes"] = split["boxes"]["classes"] = {name: n for n, name in enumerate(classes)}
    split["columns"] = dict.fromkeys(classes[:2000], column)
    split["pixels"] = {key: split["pixels"][key] * 100 for key in ("mean", "std", "histograms")}
    copies = [[{"name": name, "split": "train", "classes": classes[:50]}] * 50 for name in classes[:100]]
    split["duplicates"] = {"records": 9, "across_splits": 9, "labels_disagree": 9, "examples": copies}
    shards = tuple(Shard("", 1000, 10**8 + n, "") for n in range(99_999))
    splits = {f"split{n}": Split(10**8, shards if n < 2 else shards[:9]) for n in range(100)}
    features = tuple(Feature(name, "int64", "int64") for name in classes[:2000])
    repairs = dict.fromkeys(classes, 1)
    manifest = Manifest(
        1, "table", splits, features, classes=classes, class_numbers=tuple(range(20_000)), repairs=repairs
    )
    reasons = (
        json.dumps({"name": long, "reason": chr(0x4E00 + n) * 400, "kind": "rejected"}) for n in range(3000)
    )
    write(tmp_path, {"rejects.jsonl": "\n".join(reasons)})
    (html,) = report.files(manifest, dict.fromkeys(splits, split), str(tmp_path)).values()
    assert len(html) < 2_000_000  # and the gallery's own bound is under 3 MB
    assert "The counts here are of its first" in Page(html.decode()).sections["rejects"]


# The report allows no script, so this looks at copies of it from the page around them.
FRAMES = """<body><script>
onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument;
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    shown: [...page.images].filter(image => image.naturalWidth && image.width > 50).length,
    flat: [...page.querySelectorAll("svg")].filter(chart => chart.clientWidth < 20 || !chart.clientHeight).length,
    styled: frame.contentWindow.getComputedStyle(page.querySelector(".tiles")).display,
  };
}))</script>"""


def test_the_report_fits_a_wide_and_a_narrow_browser(built, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not browser:
        pytest.skip("needs Chromium on PATH")
    frames = [
        f'<iframe width={w} src="{n}/report.html"></iframe>'
        for n in ("photos", "boxes", "table")
        for w in (1200, 340)
    ]
    write(built, {"frames.html": FRAMES + "".join(frames)})
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}"]
    seen = subprocess.run(
        [*command, (built / "frames.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    expected = [{"overflow": 0, "shown": n, "flat": 0, "styled": "grid"} for n in (11, 11, 8, 8, 0, 0)]
    assert json.loads(Page(seen.stdout).sections[""].strip("|\n")) == expected
