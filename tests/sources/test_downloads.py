"""Files that the `datasets` and `webdataset` packages write build with no flags, and hold what those read."""

import io
import json
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset
from pictures import encoded, jpeg, look, tarred, tree
from PIL import Image

import evenshard
from evenshard import DataError
from evenshard.common.hashing import content_hash
from evenshard.sources.images import image_tables

datasets.disable_progress_bars()
NAMES = ["zebra", "ant", "unused", "moth"]


def hugging_face(first, count, labels=None, names=NAMES):
    numbers = range(first, first + count)
    columns = {
        "image": [{"bytes": jpeg(n), "path": f"{n}.jpg"} for n in numbers],
        "label": labels or [(0, 1, 3)[n % 3] for n in numbers],
        "caption": [f"photo {n}" for n in numbers],
        "embedding": [[n, 0.5, -1.25] for n in numbers],
        "id": [2**40 + n for n in numbers],
    }
    features = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=names),
        "caption": datasets.Value("string"),
        "embedding": datasets.List(datasets.Value("float32")),
        "id": datasets.Value("int64"),
    }
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def test_a_parquet_download_holds_the_values_that_datasets_reads(tmp_path):
    splits = {"train": hugging_face(0, 7), "test": hugging_face(7, 2, [-1, -1]), "extra": hugging_face(9, 3)}
    for split, data in splits.items():
        data.to_parquet(tmp_path / f"repo/data/{split}-00000-of-00001.parquet", batch_size=2)
    tree(tmp_path / "repo", {"README.md": "Moths", "banner.png": jpeg(99)})
    manifest = evenshard.build(evenshard.Images(tmp_path / "repo"), tmp_path / "ds", quiet=True).manifest
    assert (list(manifest.classes), manifest.class_numbers, manifest.rejected) == (NAMES, (0, 1, 2, 3), 0)
    for split, data in splits.items():
        built = evenshard.open(tmp_path / "ds", split)
        assert len(built) == len(data)
        for row in data:
            record = built[f"{row['id'] - 2**40}.jpg"]
            assert np.array_equal(record["image"], row["image"]) and record.get("label", -1) == row["label"]
            assert (record["caption"], record["id"]) == (row["caption"], row["id"])
            assert record["embedding"].tolist() == row["embedding"]


def test_a_dataset_saved_to_disk_passes_its_bytes_through(tmp_path):
    both = datasets.DatasetDict(train=hugging_face(0, 4), holdout=hugging_face(4, 2))
    both.save_to_disk(tmp_path, num_shards={"train": 2, "holdout": 1})
    datasets.load_from_disk(tmp_path)["train"].map(lambda row: {"more": 1})  # leaves a cache file
    found = look(tmp_path)
    assert found.splits == {f"{n}.jpg": "train" if n < 4 else "holdout" for n in range(6)}
    assert all(found.rows[f"{n}.jpg"]["hash"] == content_hash(jpeg(n)) for n in range(6))


def test_an_unlabelled_test_file_builds_alone(tmp_path):
    hugging_face(0, 2, [-1, -1]).to_parquet(tmp_path / "test-00000-of-00001.parquet")
    found = look(tmp_path)
    assert (found.splits, found.label) == ({"0.jpg": "test", "1.jpg": "test"}, None)


def test_row_groups_of_any_size_give_the_same_records(tmp_path, monkeypatch):
    hugging_face(0, 7).to_parquet(tmp_path / "a.parquet", batch_size=2)
    whole = look(tmp_path)
    monkeypatch.setattr(image_tables, "_PIECE_BYTES", 1)
    monkeypatch.setattr(image_tables, "_BATCH_BYTES", 1)
    for name, row in look(tmp_path).rows.items():
        assert all(value == whole.rows[name][key] for key, value in row.items() if not key.startswith("part"))


def test_files_that_number_their_classes_differently_are_merged_by_name(tmp_path):
    hugging_face(0, 2, [0, 1], ["dog", "cat"]).to_parquet(tmp_path / "train.parquet")
    hugging_face(2, 1, [0], ["cat"]).to_parquet(tmp_path / "test.parquet")
    found = look(tmp_path)
    assert (
        found.classes == {"0.jpg": ["dog"], "1.jpg": ["cat"], "2.jpg": ["cat"]}
        and found.splits["2.jpg"] == "test"
    )


def test_several_class_columns_need_a_choice_and_lists_of_classes_are_kept(tmp_path):
    label = datasets.ClassLabel(names=["a b", "c"])
    features = datasets.Features({"img": datasets.Image(), "fine": datasets.List(label), "coarse": label})
    columns = {
        "img": [Image.open(io.BytesIO(jpeg(n))) for n in range(2)],
        "fine": [[0, 1], []],
        "coarse": [1, 1],
    }
    datasets.Dataset.from_dict(columns, features).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(DataError, match='"fine", "coarse".*--label'):
        look(tmp_path)
    found = look(tmp_path, label="fine")
    assert found.classes == {"a/0": ["a b", "c"], "a/1": []} and found.rows["a/0"]["column/coarse"] == 1


def test_further_columns_of_images_are_masks_or_stay_encoded(tmp_path):
    mask = np.resize(np.uint8([0, 0, 4]), (24, 32))
    columns = {
        "annotation": [encoded(mask, "PNG"), None],
        "image": [jpeg(1), jpeg(2)],
        "sketch": [jpeg(3), None],
    }
    features = datasets.Features(dict.fromkeys(columns, datasets.Image()))
    datasets.Dataset.from_dict(columns, features).to_parquet(tmp_path / "a.parquet")
    found = look(tmp_path)
    assert np.array_equal(Image.open(io.BytesIO(found.rows["a/0"]["mask"])), mask)
    assert found.rows["a/0"]["column/sketch"] == jpeg(3) and found.rejects == {"a/1": "its row has no mask"}


def test_rows_that_hold_only_paths_are_read_from_those_files(tmp_path):
    tree(tmp_path, ["photos/cat/1.jpg", "photos/dog/1.jpg", "photos/dog/2.jpg"])
    paths = sorted(map(str, tmp_path.glob("photos/*/*")))
    datasets.Dataset.from_dict({"image": paths}).cast_column("image", datasets.Image()).to_parquet(
        tmp_path / "a.parquet"
    )
    Path(paths[2]).unlink()
    for found in look(tmp_path), look(tmp_path / "a.parquet"):
        assert {name: row["hash"] for name, row in found.rows.items()} == {
            "cat/1.jpg": content_hash(jpeg(0)),
            "dog/1.jpg": content_hash(jpeg(1)),
        }
        assert "names no file here" in found.rejects["dog/2.jpg"]


def test_any_parquet_with_a_column_of_image_bytes_is_checked(tmp_path):
    table = {"digest": [b"x"] * 3, "data": [jpeg(1), jpeg(2)[:300], None], "label": ["a", "b", "c"]}
    pq.write_table(pa.table(table | {"objects": [[{"box": [1, 2]}], [], None]}), tmp_path / "a.parquet")
    found = look(tmp_path)
    assert found.classes == {"a/0": ["a"]} and json.loads(found.rows["a/0"]["column/objects"]) == [
        {"box": [1, 2]}
    ]
    assert "cut short" in found.rejects["a/1"] and found.rejects["a/2"] == "its row has no image"
    tree(tmp_path, [f"{n}.jpg" for n in range(3)])
    with pytest.raises(DataError, match="3 image files too"):
        look(tmp_path)
    with pytest.raises(DataError, match="cut.parquet is cut short"):
        look(tree(tmp_path, {"cut.parquet": (tmp_path / "a.parquet").read_bytes()[:-20]}) / "cut.parquet")


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("packed", [False, True])
def test_the_metadata_of_an_image_folder_is_found_by_itself(tmp_path, suffix, packed):
    files = {}
    for n, split in enumerate(["train", "test"]):
        row = {"file_name": "more/1.jpg", "text": f"in {split}", "category": "x", "score": n + 0.5}
        lines = [json.dumps(row)] if suffix == "jsonl" else [",".join(row), ",".join(map(str, row.values()))]
        files |= {f"{split}/more/1.jpg": jpeg(n), f"{split}/metadata.{suffix}": "\n".join(lines).encode()}
    root = tree(tmp_path / "in", files)
    found = look(tree(tmp_path, {"a.tar": tarred(files)}) / "a.tar" if packed else root)
    for split, (row,) in datasets.load_dataset(
        "imagefolder", data_dir=root, cache_dir=tmp_path / "c"
    ).items():
        built = found.rows[f"{split}/more/1.jpg"]
        assert built["split"] == split and all(
            built[f"column/{k}"] == row[k] for k in ("text", "category", "score")
        )
    assert not found.skipped


def test_a_metadata_file_gives_its_label_and_another_table_of_that_name_is_not_data(tmp_path):
    tree(tmp_path, {"a.jpg": jpeg(1), "metadata.csv": "file_name,label\na.jpg,cat"})
    assert look(tmp_path).classes == {"a.jpg": ["cat"]}
    assert look(tree(tmp_path, {"metadata.csv": "camera,year\nx,2020"})).skipped == {".csv files": 1}


def test_webdataset_shards_hold_the_values_that_webdataset_reads(tmp_path):
    with webdataset.ShardWriter(str(tmp_path / "shard-%06d.tar"), maxcount=2, verbose=0) as writer:
        for n in range(4):
            facts = {
                "kind": "ab"[n % 2],
                "width": n,
                "when": "2020-01-01",
                "exif": {"iso": n},
                "tags": ["x"] * n,
            }
            writer.write(
                {"__key__": f"s{n}", "jpg": jpeg(n), "cls": n % 2, "txt": f"café {n}\n", "json": facts}
            )
    found, by_kind = look(tmp_path), look(tmp_path, label="kind")
    samples = list(webdataset.WebDataset(sorted(map(str, tmp_path.iterdir())), shardshuffle=False).decode())
    assert len(samples) == len(found.rows) == 4 and not found.skipped
    for sample in samples:
        name = f"{Path(sample['__url__']).stem}/{sample['__key__']}.jpg"
        row, facts = found.rows[name], sample["json"]
        assert (row["numbers"], row["column/txt"]) == ([sample["cls"]], sample["txt"])
        assert json.loads(row["column/exif"]) == facts.pop("exif")
        assert {key: row[f"column/{key}"] for key in facts} == facts
        assert by_kind.classes[name] == [facts["kind"]]


def test_a_damaged_member_rejects_its_image(tmp_path):
    members = {"a.json": b'{"label": 3}', "b.json": b'{"label"', "c.txt": b"caf\xe9"}
    found = look(tree(tmp_path, {"a.tar": tarred(members | {f"{k}.jpg": jpeg(1) for k in "abc"})}) / "a.tar")
    assert found.numbers == {"3": 3}
    assert (
        "not valid JSON" in found.rejects["b.jpg"]
        and "c.txt cannot be read as UTF-8" in found.rejects["c.jpg"]
    )


def test_members_that_boxes_claims_are_left_to_it(tmp_path):
    members = {"a.jpg": jpeg(1), "a.txt": b"0 0.5 0.5 0.2 0.2", "a.json": b'{"place": "x"}'}
    path = tree(tmp_path, {"a.tar": tarred(members)}) / "a.tar"
    found = look(path, boxes=path)
    assert found.classes == {"a.jpg": ["0"]} and "txt" not in found.features and "place" in found.features
