"""A dataset that a release wrote opens whole in every later one. Never write `released/` again: add to it."""

from pathlib import Path

import evenshard

FORMAT_1 = Path(__file__).parents[1] / "released/format1"


def test_format_1_images():
    evenshard.verify(FORMAT_1 / "images")
    data = evenshard.open(FORMAT_1 / "images")
    assert {record["name"]: (record["label"], record["image"][3, 5].tolist()) for record in data} == {
        "cat/0.png": (0, [3, 3, 3, 1]),
        "dog/1.png": (1, [43, 43, 43, 41]),
        "dog/2.png": (1, [83, 83, 83, 81]),
    }


def test_format_1_table():
    evenshard.verify(FORMAT_1 / "table")
    data = evenshard.open(FORMAT_1 / "table")
    keys = ("n_missing", "x", "t", "when", "kind", "label")
    assert [[data[f"t.csv:{row}"][key] for key in keys] for row in range(2)] == [
        [False, 0.5, "a", 1700000000.25, "u", 0],
        [True, 1.5, "b", 1700000001.5, "v", 1],
    ]
