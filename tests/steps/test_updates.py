"""--update, for every kind of source: no old record changes its split, and no class its number."""

import json
import shutil

import numpy as np
import pytest
import stores
from box_samples import voc
from pictures import encoded, pixels, tarred, tree
from test_honest_splits import SPLIT, build, photo, splits, table

import evenshard
from evenshard import DataError, Images, Table, storage


def counts(manifest):
    return {key: count for key, count in manifest["update"].items() if count}


def name(n, moved=False):
    return f"{'moved' if moved else 'p'}{n}"


def label(n):
    return "a" if n >= 12 else "mz"[n % 2]  # the new class sorts first


def in_folders(root, ids, **options):
    return Images(tree(root, {f"{label(n)}/{own}.jpg": photo(n) for n, own in ids.items()}), **options)


def quickly(root, ids):
    return in_folders(root, ids, quick=True)


def in_a_tar(root, ids):
    files = {f"{label(n)}/{own}.jpg": photo(n) for n, own in ids.items()} | {"m/bad.jpg": b""}
    return Images(tree(root, {"all.tgz": tarred(files, "w:gz")}) / "all.tgz", resize=32, encoding="raw")


def with_boxes(root, ids):
    tree(root, {f"images/{own}.jpg": photo(n) for n, own in ids.items()})
    tree(root, {f"voc/{own}.xml": voc((label(n), 1, 1, 90, 90), size=(200, 150)) for n, own in ids.items()})
    return Images(root / "images", boxes=root / "voc", resize=64)


def with_masks(root, ids):
    colours = {own: 50 + ord(own) for own in sorted({label(n) for n in ids})}
    tree(root, {"colours.txt": "".join(f"{own} {red} 0 0\n" for own, red in colours.items())})
    for n, own in ids.items():
        mask = np.full((150, 200, 3), (colours[label(n)], 0, 0), np.uint8)
        tree(root, {f"images/{own}.jpg": photo(n), f"masks/{own}.png": encoded(mask, "PNG")})
    return Images(root / "images", masks=root / "masks", mask_colors=root / "colours.txt")


def with_channels(root, ids):
    for n, own in ids.items():
        infrared = encoded(pixels(n, 150, 200, channels=1), "TIFF")
        tree(root, {f"{label(n)}/{own}.jpg": photo(n), f"{label(n)}/{own}_nir.tif": infrared})
    return Images(root, channels=["{id}.jpg", "{id}_nir.tif"])


def flipped(record):
    return record | {"image": np.asarray(record["image"])[:, ::-1]}


@pytest.mark.parametrize(
    ("make", "options", "has_inventory"),
    [
        (quickly, {}, True),
        (in_a_tar, {}, True),
        (with_boxes, {}, False),
        (with_masks, {}, False),
        (with_channels, {}, True),
        (in_folders, {"map": flipped}, True),
    ],
)
def test_renamed_images_keep_their_splits_and_classes_their_numbers(tmp_path, make, options, has_inventory):
    folder, options = tmp_path / "ds", options | {"max_rejects": 1}
    old = build(make(tmp_path / "old", {n: name(n) for n in range(12)}), folder, **SPLIT, **options)

    def number(record):
        return int("".join(filter(str.isdigit, record["name"])))

    before = splits(folder, number)
    if not has_inventory:
        shutil.rmtree(folder / "inventory")
    source = make(tmp_path / "new", {n: name(n, moved=n % 3 > 0) for n in range(1, 20)})
    new = build(source, folder, update=True, **options)
    del before[0]
    assert before.items() < splits(folder, number).items()
    assert counts(new) == {"kept": 11, "added": 8, "removed": 1}
    assert new["classes"] == ["m", "z", "a"] and new["class_numbers"][:2] == old["class_numbers"]
    numbers = dict(zip(new["classes"], new["class_numbers"], strict=True))
    for record in evenshard.open(folder, "train"):
        key = {with_masks: "mask", with_boxes: "box_labels"}.get(make, "label")
        assert set(np.ravel(record[key])) == {numbers[label(number(record))]}


def test_ready_made_splits_stand_beside_those_that_are_kept(tmp_path):
    tree(tmp_path, {f"{'test' if n < 4 else 'pool'}/{'ab'[n % 2]}/{n}.jpg": photo(n) for n in range(14)})
    source = Images([tmp_path / "pool", f"test={tmp_path / 'test'}"])
    build(source, tmp_path / "ds", **SPLIT)
    before = splits(tmp_path / "ds")
    (tmp_path / "test/a/0.jpg").rename(tmp_path / "pool/a/0.jpg")
    tree(tmp_path, {"pool/a/20.jpg": photo(20), "pool/a/copy.jpg": photo(0, 0.5), "test/b/21.jpg": photo(21)})
    assert counts(build(source, tmp_path / "ds", update=True)) == {"kept": 14, "added": 3}
    after = {key.split("/")[-1]: split for key, split in splits(tmp_path / "ds").items()}
    assert all(after[key.split("/")[-1]] == split for key, split in before.items())
    assert after["copy.jpg"] == after["21.jpg"] == "test"


def test_equal_rows_stay_with_their_group_where_its_column_is_dropped(tmp_path):
    def groups(rows, **options):
        table(tmp_path / "t.csv", rows)
        build(Table(tmp_path / "t.csv", label="y", drop=["id"]), tmp_path / "ds", **options)
        places = splits(tmp_path / "ds").items()
        return {(rows[int(key.split(":")[1])].split(",")[0], split) for key, split in places}

    rows = [f"p{n // 4},{n % 3},{n % 2}" for n in range(80)]
    before = groups(rows, group_by="id", **SPLIT)
    after = groups(["new,0.5,0", "new,1,1", "p3,2,1", *rows[::-1]], update=True)
    assert before < after and len(after) == 21


def test_equal_rows_keep_their_own_splits_when_more_are_appended(tmp_path):
    rows = [f"1,{n % 3},{n % 2}" for n in range(80)]
    build(table(tmp_path / "t.csv", rows[:60]), tmp_path / "ds", **SPLIT)
    before = splits(tmp_path / "ds")
    build(table(tmp_path / "t.csv", rows), tmp_path / "ds", update=True)
    assert before.items() < splits(tmp_path / "ds").items()


def test_named_rows_keep_their_splits_when_edited_to_values_that_others_had(tmp_path):
    def named(edited, **options):
        table(tmp_path / "t.csv", [f"{n},{(n + (n < edited)) % 3},{n % 2}" for n in range(90)])
        manifest = build(Table(tmp_path / "t.csv", label="y", name_column="id"), tmp_path / "ds", **options)
        return splits(tmp_path / "ds"), manifest

    before, (after, manifest) = named(0, **SPLIT)[0], named(30, update=True)
    assert before == after and counts(manifest) == {"kept": 90, "changed": 30}


def twice(record):
    return [{"v": sign * record["v"], "label": record["label"]} for sign in (1, -1)]


def test_what_map_made_of_a_row_is_not_recognized_by_the_rows_number(tmp_path):
    rows = [f"{n},{n + 1},{n % 2}" for n in range(30)]
    build(table(tmp_path / "t.csv", rows[:20]), tmp_path / "ds", map=twice, **SPLIT)
    manifest = build(table(tmp_path / "t.csv", rows[:4:-1]), tmp_path / "ds", map=twice, update=True)
    assert counts(manifest) == {"kept": 30, "added": 20, "removed": 10}


def test_old_row_numbers_are_not_taken_for_the_names_of_a_new_name_column(tmp_path):
    build(evenshard.Arrays({"v": np.arange(20), "y": np.arange(20) % 2}, label="y"), tmp_path / "ds", **SPLIT)
    table(tmp_path / "t.csv", [f"{n},{n + 10},{n % 2}" for n in range(20)])
    manifest = build(Table(tmp_path / "t.csv", label="y", name_column="id"), tmp_path / "ds", update=True)
    assert counts(manifest) == {"kept": 10, "added": 10, "removed": 10}


@pytest.mark.parametrize("options", [{}, {"group_by": "g"}, {"normalize": True}])
def test_rows_are_recognized_through_new_columns_new_types_and_new_labels(tmp_path, options):
    if options.get("normalize"):
        pytest.importorskip("tensorflow_transform")

    def source(rows, head):
        table(tmp_path / "t.csv", rows, head)
        return Table(tmp_path / "t.csv", label="y", drop=["g"])

    rows = [f"g{n},{n},{n / 10},{n if n % 5 else ''},{'ab'[n % 2]}" for n in range(40)]
    wide = "g99,99,1234567.891,1,a"  # the only one for which `f` needs float64
    build(source([*rows, wide], "g,i,f,gaps,y"), tmp_path / "ds", **SPLIT, **options)
    before = splits(tmp_path / "ds")
    rows = [f"{row},{n}" for n, row in enumerate([rows[0][:-1] + "b", *rows[1:], "g50,2.5,1,0.5,a"])]
    manifest = build(source(rows[::-1], "g,i,f,gaps,y,more"), tmp_path / "ds", update=True, **options)
    assert counts(manifest) == {"kept": 40, "added": 1, "removed": 1, "relabelled": 1}
    after = splits(tmp_path / "ds")
    assert all(before[f"t.csv:{n}"] == after[f"t.csv:{40 - n}"] for n in range(40))


def test_rows_that_only_a_changed_vector_told_apart_are_not_paired_by_chance(tmp_path):
    def source(width, **options):
        head = ",".join(["id", "sex", "y", *(f"x{k}" for k in range(width))])
        rows = [f"{n},{'fm'[n % 2]},{n % 3}" + f",{n}" * width for n in range(40)]
        table(tmp_path / "t.csv", rows[::-1] if width > 2 else rows, head)
        return Table(tmp_path / "t.csv", label="y", pack={"x": "x*"}, **options)

    build(source(2, drop=["id"]), tmp_path / "ds", **SPLIT)
    assert counts(build(source(2, drop=["id"]), tmp_path / "ds", update=True)) == {"kept": 40}
    with pytest.raises(DataError, match='lacks "x" .*--name-column'):
        build(source(3, drop=["id"]), tmp_path / "ds", update=True)
    build(source(2, name_column="id"), tmp_path / "named", **SPLIT)
    before = splits(tmp_path / "named")
    build(source(3, name_column="id"), tmp_path / "named", update=True)
    assert splits(tmp_path / "named") == before


def test_groups_that_the_old_splits_part_are_reported(tmp_path):
    source = table(tmp_path / "t.csv", [f"p{n // 10},{n},{n % 2}" for n in range(40)])
    build(source, tmp_path / "ds", **SPLIT)
    places = splits(tmp_path / "ds", lambda record: (record["id"], int(record["v"])))
    parted = len({(group, split) for (group, _), split in places.items()}) - 4
    build(source, tmp_path / "ds", update=True, group_by="id")
    guesses = json.loads((tmp_path / "ds/manifest.json").read_text())["guesses"]
    assert parted > 1 and any(f"{parted} groups or sets of copies" in line for line in guesses)


def test_a_dataset_in_a_bucket_is_updated(tmp_path, monkeypatch):
    stores.need("fake-gcs-server")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with stores.gcs_emulator(tmp_path) as address, stores.only(STORAGE_EMULATOR_HOST=address):
        places = []
        for count in (12, 20):
            source = in_folders(tmp_path / "in", {n: name(n) for n in range(count)}, resize=32)
            result = evenshard.build(source, "gs://data/ds", update=True, quiet=True, **SPLIT)
            places.append(
                {(s, n) for s in result.manifest.splits for n in evenshard.open("gs://data/ds", s).names()}
            )
        assert places[0] < places[1] and "8 added, 0 removed" in result.summary
        evenshard.verify("gs://data/ds")


def test_an_update_that_stops_while_it_publishes_can_be_run_again(tmp_path, monkeypatch):
    left, copy = iter(range(3)), storage.copy

    def failing(source, target):
        if next(left, None) is None:
            raise DataError("stopped")
        copy(source, target)

    folder = tmp_path / "ds"
    build(in_folders(tmp_path / "in", {n: name(n) for n in range(12)}, resize=32), folder, **SPLIT)
    before, source = splits(folder), in_folders(tmp_path / "in", {n: name(n) for n in range(20)}, resize=32)
    with monkeypatch.context() as patch, pytest.raises(DataError, match="stopped"):
        patch.setattr(storage, "copy", failing)
        build(source, folder, update=True)
    evenshard.verify(folder)
    assert build(source, folder, update=True)["classes"] == ["m", "z", "a"]
    assert before.items() < splits(folder).items() and not (folder / ".evenshard").exists()
    evenshard.verify(folder)
