"""Splits that hold: groups, near copies, and datasets that grow."""

import json
import pickle
import shutil
from pathlib import Path

import apache_beam as beam
import cv2
import numpy as np
import pytest
from pictures import command, encoded, pixels, tree

import evenshard
from evenshard import Arrays, DataError, Images, Records, Table, UsageError
from evenshard.format.record_schema import RecordSchema
from evenshard.sources.classes import number_classes
from evenshard.sources.options import Build
from evenshard.transforms import WriteDataset

SPLIT = {"split": "train=0.7,validation=0.3"}


def build(source, output, **options):
    """In this process, which is quicker for so little."""
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | WriteDataset(source, output, **options)
    return json.loads((output / "manifest.json").read_text())


def splits(folder, key=lambda record: record["name"]):
    names = json.loads((folder / "manifest.json").read_text())["splits"]
    return {key(record): split for split in names for record in evenshard.open(folder, split)}


def photo(seed, scale=1.0, quality=90):
    picture = cv2.resize(np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8), (200, 150))
    return encoded(cv2.resize(picture, None, fx=scale, fy=scale), quality=quality)


def table(path, rows, head="id,v,y"):
    return Table(tree(path.parent, {path.name: "\n".join([head, *rows])}) / path.name, label="y")


def test_near_copies_share_a_split_unless_only_exact_ones_are_asked_for(tmp_path):
    files = {f"a/{n}-{k}.jpg": photo(n, scale, 60) for n in range(20) for k, scale in enumerate((1, 0.4))}
    source = Images(tree(tmp_path / "in", files))
    parted = {}
    for copies in ("near", "exact"):
        build(source, tmp_path / copies, copies=copies, **SPLIT)
        found = splits(tmp_path / copies)
        parted[copies] = sum(found[f"a/{n}-0.jpg"] != found[f"a/{n}-1.jpg"] for n in range(20))
        assert list(found.values()).count("validation") == 12
    assert parted["near"] == 0 and parted["exact"] > 3


def test_near_copies_are_found_in_parts_and_join_groups(tmp_path, monkeypatch):
    monkeypatch.setattr("evenshard.plan.partitions.PART_RECORDS", 25)
    monkeypatch.setattr("evenshard.steps.copies._TASK_SIGNATURES", 10)
    files = {
        f"p{p}_{i}.jpg": photo(100 + p // 2, 1 + p % 2) if i else photo(p)
        for p in range(20)
        for i in range(2)
    }
    build(Images(tree(tmp_path / "in", files)), tmp_path / "ds", group_by="{group}_*.jpg", **SPLIT)
    assert len({(int(name[1:-6]) // 2, split) for name, split in splits(tmp_path / "ds").items()}) == 10


def test_near_copies_across_ready_made_splits_are_counted_listed_and_shown(tmp_path):
    files = {f"train/{'ab'[n % 2]}/{n}.jpg": photo(n) for n in range(6)}
    files |= {
        "test/a/small.jpg": photo(0, 0.5),
        "train/b/wrong.jpg": photo(2, 1.5),
        "test/b/own.jpg": photo(9),
    }
    result = evenshard.build(Images(tree(tmp_path / "in", files)), tmp_path / "ds", quiet=True)
    listed = [json.loads(line) for line in (tmp_path / "ds/near_copies.jsonl").read_text().splitlines()]
    assert [
        ([r["name"] for r in line["records"]], line["across_splits"], line["labels_disagree"])
        for line in listed
    ] == [
        (["test/a/small.jpg", "train/a/0.jpg"], True, False),
        (["train/a/2.jpg", "train/b/wrong.jpg"], False, True),
    ]
    assert "near copies: 4, of which 2 across splits and 2 whose labels disagree" in result.summary
    section = (tmp_path / "ds/report.html").read_text().split('id="near-copies"')[1].split("</section>")[0]
    assert section.count("<img") == 4 and "small.jpg" in section


@pytest.mark.parametrize("options", [{}, {"resize": 64}])
def test_an_update_decodes_only_new_images_and_has_the_statistics_of_a_full_build(
    tmp_path, monkeypatch, options
):
    from evenshard.imaging import formats

    source = Images(tree(tmp_path / "in", {f"{'mz'[n % 2]}/{n}.jpg": photo(n) for n in range(30)}), **options)
    build(source, tmp_path / "ds", **SPLIT)
    before = splits(tmp_path / "ds")
    (tmp_path / "in/m/0.jpg").rename(tmp_path / "in/z/moved.jpg"), (tmp_path / "in/m/2.jpg").unlink()
    new = {f"a/{n}.jpg": photo(n) for n in range(30, 40)} | {
        "z/1.jpg": photo(99),
        "z/small.jpg": photo(3, 0.5),
    }
    tree(tmp_path / "in", new)
    decoded, decode = [], formats.decode
    monkeypatch.setattr(
        formats, "decode", lambda data, *a, **k: decoded.append(data) or decode(data, *a, **k)
    )
    manifest = build(source, tmp_path / "ds", update=True)
    after = splits(tmp_path / "ds")
    assert sorted(decoded) == sorted(new.values())
    assert manifest["update"] == {
        "kept": 29,
        "added": 11,
        "removed": 1,
        "relabelled": 1,
        "changed": 1,
        "moved": 0,
    }
    assert all(after.get(name, split) == split for name, split in before.items())
    assert (after["z/moved.jpg"], after["z/small.jpg"]) == (before["m/0.jpg"], before["z/3.jpg"])
    assert manifest["classes"] == ["m", "z", "a"] and manifest["splits"]["validation"]["records"] == 12
    evenshard.verify(tmp_path / "ds")

    for name, split in after.items():
        tree(tmp_path / "ready" / split, {name: (tmp_path / "in" / name).read_bytes()})
    build(Images(tmp_path / "ready", **options), tmp_path / "full")
    updated, full = (json.loads((tmp_path / each / "statistics.json").read_text()) for each in ("ds", "full"))
    for split in full:
        assert updated[split]["pixels"]["histograms"] == full[split]["pixels"]["histograms"]
        for key in ("mean", "std"):
            assert updated[split]["pixels"][key] == pytest.approx(full[split]["pixels"][key], abs=1e-9)


def test_after_ten_updates_no_row_has_changed_its_split_and_no_class_its_number(tmp_path):
    random, rows, seen, numbers = np.random.default_rng(0), [], {}, {}
    for turn in range(11):
        # From the fourth on, `v` holds fractions; from the eighth on, it needs float64.
        rows += [
            f"{turn}-{n},{n + (turn > 3) / 10 + (turn > 7) * 1e9},k{9 - turn // 2 - n % 2}" for n in range(40)
        ]
        rows = list(random.permutation(rows))[3:]
        manifest = build(
            table(tmp_path / "t.csv", rows), tmp_path / "ds", update=True, **{} if turn else SPLIT
        )
        now = splits(tmp_path / "ds", lambda record: record["id"])
        assert all(seen.setdefault(key, split) == split for key, split in now.items()) and len(now) == len(
            rows
        )
        assert all(
            numbers.setdefault(*pair) == pair[1]
            for pair in zip(manifest["classes"], manifest["class_numbers"], strict=True)
        )
        assert abs(manifest["splits"]["validation"]["records"] - 0.3 * len(rows)) <= 1


def test_new_rows_follow_their_group_and_one_that_links_two_splits_is_reported(tmp_path):
    text = "a long text, which would tell a copy " * 4
    rows = [f'p{n // 2},"{n} {text}",{n % 2}' for n in range(40)]
    build(table(tmp_path / "t.csv", rows), tmp_path / "ds", group_by="id", **SPLIT)
    before = splits(tmp_path / "ds", lambda record: record["id"])
    train, validation = (
        next(key for key in before if before[key] == split) for split in ("train", "validation")
    )
    followers = [f"{key},new,0" for key in before if key not in (train, validation)]
    link = f'{train},"{2 * int(validation[1:])} {text}",1'
    table(tmp_path / "t.csv", [link, *followers, *rows])
    done = command(
        "table", "--input", tmp_path / "t.csv", "--label=y", "--output", tmp_path / "ds", "--update"
    )
    assert (
        "19 added, 0 removed, 0 relabelled" in done.stderr
        and "1 new record links" in done.stderr
        and "t.csv:0" in done.stderr
    )
    for split in ("train", "validation"):
        assert {before[record["id"]] for record in evenshard.open(tmp_path / "ds", split)} == {split}


def test_arrays_records_and_the_users_own_are_recognized_by_content(tmp_path):
    x = np.random.default_rng(0).random((60, 3, 2))
    for rows in (slice(20, 60), slice(None)):
        build(
            Arrays({"x": x[rows], "y": np.arange(60)[rows] % 2}, label="y"),
            tmp_path / "arrays",
            update=True,
            **SPLIT,
        )
        build(
            Records(tmp_path / "arrays/*.tfrecord"),
            tmp_path / "records",
            update=True,
            resplit=True,
            seed=5,
            **SPLIT,
        )
        evenshard.build(({"x": own} for own in x[rows]), tmp_path / "own", update=True, quiet=True, **SPLIT)
        now = {
            kind: splits(tmp_path / kind, lambda record: bytes(record["x"]))
            for kind in ("arrays", "records", "own")
        }
        if rows.start:
            before = now
    for kind, own in now.items():
        assert before[kind].items() < own.items() and list(own.values()).count("validation") == 18


def test_a_dataset_of_format_1_can_be_updated(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "released/format1/images", tmp_path / "ds")
    old = evenshard.open(folder)
    files = {"0/new.png": encoded(pixels(1), "PNG"), "0/new_nir.png": encoded(pixels(1, channels=1), "PNG")}
    for name in old.names():
        stored = old.record(name, decode=False)
        files |= {f"x{name}": stored["image"], f"x{name[:-4]}_nir.png": stored["additional_channels"][0]}
    source = Images(tree(tmp_path / "in", files), channels=["{id}.png", "{id}_nir.png"])
    manifest = build(source, folder, update=True, label_map={"xcat": "cat", "xdog": "dog"})
    assert manifest["classes"] == [*old.classes, "0"]
    assert manifest["update"] == {
        "kept": 3,
        "added": 1,
        "removed": 0,
        "relabelled": 0,
        "changed": 0,
        "moved": 0,
    }


def test_an_update_that_could_keep_nothing_is_refused(tmp_path):
    rows = [f"{n},{n},{n % 2}" for n in range(20)]
    build(table(tmp_path / "t.csv", rows), tmp_path / "ds", **SPLIT)
    with pytest.raises(DataError, match="none of the 20 records"):
        build(table(tmp_path / "t.csv", [f"9{row}" for row in rows]), tmp_path / "ds", update=True)
    with pytest.raises(UsageError, match='"validation", which this build lacks'):
        build(table(tmp_path / "t.csv", rows), tmp_path / "ds", update=True, split="train=1,test=1")


def test_a_group_is_one_however_it_is_spelled(tmp_path):
    for part, spelled in enumerate(["{}", "{}.0", "00{}", " {} "]):
        table(
            tmp_path / f"in/{part}.csv", [f'"{spelled.format(n)}",{n + part / 10},{n % 2}' for n in range(30)]
        )
    build(Table(tmp_path / "in", label="y"), tmp_path / "ds", group_by="id", **SPLIT)
    assert (
        len({(int(v), split) for v, split in splits(tmp_path / "ds", lambda record: record["v"]).items()})
        == 30
    )


@pytest.mark.parametrize("more", [20, 3000])
def test_another_file_redraws_next_to_nothing(tmp_path, more):
    table(tmp_path / "in/m.csv", [f"{n},1,{n % 2}" for n in range(2000)])
    build(Table(tmp_path / "in", label="y"), tmp_path / "old", **SPLIT)
    table(tmp_path / "in/a.csv", [f"{n},2,{n % 2}" for n in range(more)])
    build(Table(tmp_path / "in", label="y"), tmp_path / "new", **SPLIT)
    assert len(splits(tmp_path / "old").items() - splits(tmp_path / "new").items()) < 60


def test_labels_that_cannot_be_what_was_meant(tmp_path):
    (
        table(tmp_path / "in/train.csv", [f"{n},1,{n % 2}" for n in range(6)]),
        table(tmp_path / "in/test.csv", ["7,1,-1"]),
    )
    manifest = build(Table(tmp_path / "in", label="y"), tmp_path / "ds")
    assert manifest["classes"] == ["0", "1"] and manifest["splits"]["test"]["labelled"] == 0
    with pytest.raises(DataError, match="--regression .* --no-regression"):
        build(table(tmp_path / "t.csv", [f"{n},1,{1000 + 7 * n}" for n in range(120)]), tmp_path / "prices")
    regions = table(tmp_path / "t.csv", [f"{n},1,{['NA', 'EU', 'AS'][n % 3]}" for n in range(30)])
    with pytest.raises(DataError, match="10 of 30 rows have no label.*--max-unlabelled.*--keep-na"):
        build(regions, tmp_path / "regions")
    assert build(regions, tmp_path / "regions", keep_na=True)["classes"] == ["AS", "EU", "NA"]
    assert build(regions, tmp_path / "fewer", max_unlabelled=10)["splits"]["train"]["records"] == 20


def test_advice_can_be_pasted(tmp_path):
    table(tmp_path / "t.csv", ["1,1,-1", "2,1,1"])
    flags = [
        "--input",
        tmp_path / "t.csv",
        "--label",
        "-1",
        "--label-map",
        "-1=0",
        "1=1",
        "--output",
        tmp_path / "ds",
    ]
    assert command("table", *flags).returncode == 0 and evenshard.open(tmp_path / "ds").classes == ["0", "1"]


def test_a_licence_in_every_row_makes_no_copies_of_them(tmp_path):
    rows = [f"{n // 2},{'free to use and to share ' * 5},{n % 2}" for n in range(100)]
    manifest = build(table(tmp_path / "t.csv", rows), tmp_path / "ds", **SPLIT)
    assert manifest["splits"]["validation"]["records"] == 30 and "boilerplate" in " ".join(
        manifest["guesses"]
    )
    train, validation = (
        {record["id"] for record in evenshard.open(tmp_path / "ds", s)} for s in manifest["splits"]
    )
    assert not train & validation


def test_many_classes_travel_between_steps_as_a_path(tmp_path):
    counts = {f"c{n}": 1 for n in range(30_000)}
    classes = number_classes(counts, None, Build(), RecordSchema()).saved_if_many(str(tmp_path / "classes"))
    pickled = pickle.dumps(classes)
    assert len(pickled) < 1000 and len(pickle.dumps(pickle.loads(pickled))) < 1000
    assert pickle.loads(pickled).by_name() == {name: number for number, name in enumerate(sorted(counts))}
