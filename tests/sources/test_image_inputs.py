"""Each kind of folder, archive, list and label file that people bring."""

import gzip
import io
import os
import subprocess
import tarfile
import unicodedata
import zipfile

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pictures import encoded, jpeg, look, pixels, tarred, tree

from evenshard import DataError, UsageError
from evenshard.common.hashing import content_hash
from evenshard.common.name_matching import AMBIGUOUS, MISSING, match_names
from evenshard.common.patterns import NamePattern
from evenshard.storage import tar

PETS = {"cat/1.jpg": jpeg(1), "cat/2.jpg": jpeg(2), "dog/3.jpg": jpeg(3)}
PET_CLASSES = {"cat/1.jpg": ["cat"], "cat/2.jpg": ["cat"], "dog/3.jpg": ["dog"]}


def zipped(files, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def under(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


def hashes(found):
    return {name: row["hash"] for name, row in found.rows.items()}


def test_clutter_is_not_data_nor_a_class_nor_a_reject(tmp_path):
    clutter = [".DS_Store", "cat/._1.jpg", "__MACOSX/cat/1.jpg", "dog/Thumbs.db", ".ipynb_checkpoints/1.jpg"]
    files = PETS | dict.fromkeys(clutter, jpeg(9)) | {"README": b"hello", "docs/README.md": b"#"}
    for path in (tree(tmp_path / "a", files), tree(tmp_path, {"a.zip": zipped(files)}) / "a.zip"):
        found = look(path)
        assert (found.classes, found.rejects, sum(found.skipped.values())) == (PET_CLASSES, {}, 7)


def test_odd_names_are_found_and_matched(tmp_path):
    names = ["a b.jpg", "[x]*.jpg", "v1.2.final.jpg", unicodedata.normalize("NFD", "café.jpg"), "naïve.jpg"]
    root = tree(tmp_path / "set [1]", [f"sub/{name}" for name in names] + ["other.jpg"])
    listed = [
        f"sub\\{unicodedata.normalize('NFC' if 'caf' in name else 'NFD', name)} {i}"
        for i, name in enumerate(names)
    ]
    tree(tmp_path, {"list.txt": "\ufeff" + "\r\n\r\n".join(listed)})
    found = look(root, list=tmp_path / "list.txt")
    assert found.classes == {
        unicodedata.normalize("NFC", f"sub/{name}"): [str(i)] for i, name in enumerate(names)
    }
    assert len(look(f"{root}/sub/*.jpg").rows) == 5


def test_a_name_that_is_no_unicode_is_kept(tmp_path):
    tree(tmp_path, {os.fsdecode(b"caf\xe9.jpg"): jpeg(1), os.fsdecode(b"bad\xe9.jpg"): b""})
    found = look(tmp_path)
    assert (list(found.rows), list(found.rejects)) == (["caf\\xe9.jpg"], ["bad\\xe9.jpg"])


def test_links_are_followed_and_a_loop_ends(tmp_path):
    elsewhere, root = tree(tmp_path / "elsewhere", PETS), tmp_path / "root"
    (root / "dog").mkdir(parents=True)
    (root / "cat").symlink_to(elsewhere / "cat")
    (root / "dog/3.jpg").symlink_to(elsewhere / "dog/3.jpg")
    (root / "dog/loop").symlink_to(root)
    (root / "dog/gone.jpg").symlink_to(tmp_path / "nothing")
    os.mkfifo(root / "dog/pipe.jpg")
    found = look(root)
    assert found.classes == PET_CLASSES and set(found.rejects) == {"dog/gone.jpg", "dog/pipe.jpg"}


def test_an_unreadable_folder_is_reported(tmp_path, monkeypatch):
    scandir = os.scandir

    def refuse(path):
        if str(path).endswith("dog"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse)  # permissions do not stop root
    assert look(tree(tmp_path, PETS)).rejects == {"dog": "the folder cannot be read: Permission denied"}


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (
            ["w/train/cat/1", "w/train/dog/2", "w/val/dog/3"],
            ["train/cat/1 train cat", "train/dog/2 train dog", "val/dog/3 validation dog"],
        ),
        (["Training/cat/1", "Testing/2"], ["Testing/2 test", "Training/cat/1 train cat"]),
        (["train/cat/images/1", "test/images/2"], ["test/images/2 test", "train/cat/images/1 train cat"]),
        (
            ["seg_train/seg_train/a/1", "seg_test/seg_test/a/2", "seg_pred/3"],
            ["seg_pred/3 seg_pred", "seg_test/seg_test/a/2 test a", "seg_train/seg_train/a/1 train a"],
        ),
        (["cars_train/a/1", "cars_test/a/2"], ["cars_test/a/2 test a", "cars_train/a/1 train a"]),
        (
            ["bullet_train/1", "test_tube/2", "cat/3"],
            ["bullet_train/1 bullet_train", "cat/3 cat", "test_tube/2 test_tube"],
        ),
        (
            ["train/a/1", "test/a/2", "test_v2/a/3"],
            ["test/a/2 test a", "test_v2/a/3 test_v2 a", "train/a/1 train a"],
        ),
        (["cover", "data/train/a/1", "data/test/a/2"], ["test/a/2 test a", "train/a/1 train a"]),
        (["cat/1", "dog/2", "test/cat/3"], ["cat/1 cat", "dog/2 dog", "test/cat/3 test cat"]),
        (["train/a/1", "pred/pred/2"], ["pred/pred/2 pred", "train/a/1 train a"]),
        (["bus/1", "train/2"], ["bus/1 bus", "train/2 train"]),
        (["cat/1", "cat/2"], ["cat/1 cat", "cat/2 cat"]),
        (["1", "2"], ["1", "2"]),
        (["images/1"], ["images/1"]),
        (["train/cat/1", "train/dog/2"], ["train/cat/1 cat", "train/dog/2 dog"]),
    ],
)
def test_folders_give_splits_and_classes(tmp_path, paths, expected):
    found = look(tree(tmp_path, [path + ".jpg" for path in paths]))
    said = [
        [name.removesuffix(".jpg"), found.splits[name], *(found.classes[name] or ())]
        for name in sorted(found.rows)
    ]
    assert [" ".join(filter(None, words)) for words in said] == expected


def test_classes_are_numbered_as_keras_does_or_as_told(tmp_path):
    root = tree(tmp_path / "a", ["10/a.jpg", "2/a.jpg", "B/a.jpg", "a/a.jpg"])
    assert look(root).numbers == {"10": 0, "2": 1, "B": 2, "a": 3}
    tree(tmp_path, {"classes.txt": "a\nunused\r\n\nB\n2\n10\n"})
    assert look(root, {"classes": tmp_path / "classes.txt"}).rows["B/a.jpg"]["numbers"] == [2]
    with pytest.raises(DataError, match='--classes lacks "10", "2"'):
        look(root, {"classes": ["a", "B"]})


def test_a_split_that_shares_no_class_is_an_error_that_names_the_cure(tmp_path):
    tree(tmp_path, ["train/>50K/1.jpg", "test/>50K./2.jpg"])
    with pytest.raises(DataError, match=r"test shares no class.*--label-map '>50K\.=>50K'"):
        look(tmp_path)
    with pytest.raises(DataError, match="test shares no class"):
        look(tmp_path, {"resplit": True})
    assert look(tmp_path, {"label_map": [">50K.=>50K"]}).classes["test/>50K./2.jpg"] == [">50K"]


def test_a_label_map_from_or_to_integers_keeps_their_values(tmp_path):
    root = tree(tmp_path / "a", ["a/1.jpg", "b/2.jpg"])
    assert look(root, {"label_map": {"a": 10, "b": 2}}).numbers == {"2": 2, "10": 10}
    listed = tree(tmp_path, {"list": "1.jpg 0\n2.jpg 1"}) / "list"
    assert look(root, {"label_map": {0: "dog", 1: "cat"}}, list=listed).numbers == {"dog": 0, "cat": 1}


def test_ready_made_splits_are_divided_only_on_request(tmp_path):
    tree(tmp_path, ["train/cat/1.jpg", "test/cat/2.jpg"])
    with pytest.raises(UsageError, match="never changed"):
        look(tmp_path, {"split": "train=1,val=1"})
    assert set(look(tmp_path, {"split": "train=1,val=1", "resplit": True}).splits.values()) == {None}
    found = look([tmp_path / "train", f"test={tmp_path}/test"], {"split": "train=1,val=1"})
    assert found.splits == {"cat/1.jpg": None, "cat/2.jpg": "test"}


def test_several_inputs(tmp_path):
    a, b = tree(tmp_path / "a", PETS), tree(tmp_path / "b", ["dog/4.jpg"])
    assert look([a, b]).classes == PET_CLASSES | {"dog/4.jpg": ["dog"]}
    assert look([a / "cat", a / "dog"]).classes == look([a / name for name in PETS]).classes == PET_CLASSES
    assert (
        look(f"{a}/*/*.jpg").classes == look(f"{a}/**").classes == look([a, a / "cat"]).classes == PET_CLASSES
    )
    tree(b, ["cat/1.jpg"])
    assert {"a/cat/1.jpg": ["cat"], "b/cat/1.jpg": ["cat"]}.items() <= look([a, b]).classes.items()


ARCHIVES = {
    "plain.tar": lambda: tarred(PETS),
    "dots.tar": lambda: tarred(under(".", PETS)),
    "wrapped.tgz": lambda: tarred(under("photos", PETS), "w:gz"),
    "a.tar.bz2": lambda: tarred(PETS, "w:bz2"),
    "a.tar.xz": lambda: tarred(PETS, "w:xz"),
    "misnamed.tar": lambda: tarred(PETS, "w:gz"),
    "no_suffix": lambda: tarred(PETS),
    "joined.tar": lambda: b"".join(tarred({name: data}) for name, data in PETS.items()),
    "deflated.zip": lambda: zipped(PETS),
    "stored.zip": lambda: zipped(PETS, zipfile.ZIP_STORED),
    "windows.zip": lambda: zipped({name.replace("/", "\\"): data for name, data in PETS.items()}),
    "of_tars.tar": lambda: tarred(
        {"cat.tar": tarred({"1.jpg": jpeg(1), "2.jpg": jpeg(2)}), "dog.tar": tarred({"dog/3.jpg": jpeg(3)})}
    ),
    "nested.zip": lambda: zipped({"inner.tar.gz": tarred(PETS, "w:gz")}),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_gives_what_its_folder_does(tmp_path, name):
    found = look(tree(tmp_path, {name: ARCHIVES[name]()}) / name)
    assert found.classes == PET_CLASSES
    assert hashes(found) == {name: content_hash(data) for name, data in PETS.items()}


def test_webdataset_pairs_and_shards(tmp_path):
    shards = {
        f"{split}-00{n}.tar": tarred({"x.jpg": jpeg(n), "x.cls": b"7\n", "x.json": b"{}"})
        for split, n in (("train", 0), ("train", 1), ("val", 2))
    }
    found = look(tree(tmp_path, shards))
    assert found.splits == {
        "train-000/x.jpg": "train",
        "train-001/x.jpg": "train",
        "val-002/x.jpg": "validation",
    }
    assert found.numbers == {"7": 7}


def test_an_archive_beside_its_unpacked_copy_doubles_nothing(tmp_path):
    found = look(tree(tmp_path, PETS | {"download.zip": zipped(PETS)}))
    assert found.classes == PET_CLASSES and found.skipped == {"archives beside the images": 1}


@pytest.mark.parametrize("nested", [False, True])
def test_an_archive_is_passed_over_only_if_its_images_lie_unpacked(tmp_path, nested):
    def looked(files):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        return look(tree(folder, {"a.tar": tarred(files)}) / "a.tar" if nested else tree(folder, files))

    # Bitmaps of one size have one length, so that only their bytes tell them apart.
    one, other = (encoded(pixels(seed), "BMP") for seed in range(2))
    loose = {"cat/1.bmp": one, "dog/2.jpg": jpeg(2)}
    assert looked(loose | {"owl.zip": zipped({"1.bmp": other})}).numbers == {"cat": 0, "dog": 1, "owl": 2}
    assert sorted(looked(loose | {"all.zip": zipped(loose)}).names) == sorted(loose)
    with pytest.raises(
        DataError, match="some images of all.zip lie unpacked beside it, but not all/cat/3.jpg"
    ):
        looked(loose | {"all.zip": zipped(loose | {"cat/3.jpg": jpeg(3)})})


def test_what_folders_decide_is_printed(tmp_path):
    splits = look(tree(tmp_path / "a", ["train/cat/1.jpg", "val/cat/2.jpg"]))
    assert splits.guesses == ["classes from the folders' names", 'splits from the names of "train", "val"']
    vehicles = look(tree(tmp_path / "b", ["bus/1.jpg", "train/2.jpg"]))
    assert 'the folder "train" is a class, not a split' in vehicles.guesses


@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_long_names_links_and_sparse_members_give_the_right_bytes(tmp_path, format):
    long = "d" * 90 + "/" + "é" * 80 + ".jpg"
    root = tree(tmp_path / "root", {long: jpeg(1), "a/sparse.jpg": jpeg(2)})
    os.link(root / long, root / "a/hard.jpg")
    (root / "a/soft.jpg").symlink_to("hard.jpg")
    with open(root / "a/sparse.jpg", "r+b") as file:
        for hole in range(1, 8):
            file.seek(hole << 17)
            file.write(b"x")
    made = subprocess.run(["tar", "-S", f"--format={format}", "-cf", tmp_path / "a.tar", "-C", root, "."])
    if made.returncode:
        pytest.skip("needs GNU tar")
    assert hashes(look(tmp_path / "a.tar")) == hashes(look(root)) and len(look(root).rows) == 4


def test_of_a_name_stored_twice_the_last_wins(tmp_path):
    found = look(tree(tmp_path, {"a.tar": tarred([("a.jpg", jpeg(1)), ("./a.jpg", jpeg(2))])}) / "a.tar")
    assert hashes(found) == {"a.jpg": content_hash(jpeg(2))} and sum(found.skipped.values()) == 1


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.tar", tarred(PETS)[:3000]),
        ("a.tar", tarred(PETS)[: 512 + -(-len(jpeg(1)) // 512) * 512]),
        ("a.tgz", gzip.compress(tarred(PETS))[:-100]),
        ("a.zip", zipped(PETS)[:-100]),
    ],
    ids=["in a member", "between members", "gzip", "zip"],
)
def test_an_archive_cut_short_fails_and_says_where(tmp_path, name, data):
    with pytest.raises(DataError, match=rf"{name} is cut short.*\d"):
        look(tree(tmp_path, {name: data}) / name)


def test_archives_nest_only_so_deep(tmp_path):
    data = tarred(PETS)
    for _ in range(4):
        data = tarred({"inner.tar": data})
    with pytest.raises(DataError, match="within 3 other archives"):
        look(tree(tmp_path, {"a.tar": data}) / "a.tar")


def test_no_images_is_an_error_that_says_what_was_found(tmp_path):
    with pytest.raises(DataError, match=r"no images in .*found 2 \.csv files"):
        look(tree(tmp_path, {"a.csv": "1", "b.csv": "2"}))


def test_a_list_picks_images_and_a_name_with_no_file_is_rejected(tmp_path):
    tree(tmp_path, {"a.tar": tarred(under("data", PETS)), "list.txt": "data/cat/1.jpg\r3\ndog/1.jpg\n"})
    found = look(tmp_path / "a.tar", list=tmp_path / "list.txt")
    assert found.classes == {"cat/1.jpg": ["cat"], "dog/3.jpg": ["dog"]}
    assert 'line 3: no file "dog/1.jpg"' in found.rejects["dog/1.jpg"] and found.skipped == {
        "images not in --list": 1
    }


def test_a_kaggle_label_file(tmp_path):
    root = tree(tmp_path / "images", ["train/1.jpg", "train/2.jpg", "train/3.jpg", "test/1.jpg"])
    tree(tmp_path, {"labels.csv": "Id,Target,age\n1,16 0,30\n2,7,\n9,7,1\n"})
    found = look(root, labels=tmp_path / "labels.csv")
    assert {name: (row["numbers"], row["column/age"]) for name, row in found.rows.items()} == {
        "train/1.jpg": ([16, 0], 30),
        "train/2.jpg": ([7], None),
        "test/1.jpg": ([], None),
    }
    assert set(found.rejects) == {"9", "train/3.jpg"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("file,label\na.jpg,golden retriever\nb.jpg,pug\nc.jpg,pug", ["golden retriever", "pug", "pug"]),
        ("label;file\nx;a.jpg\ny;b.jpg\ny;c.jpg", ["x", "y", "y"]),
        (",image,class\n0,a.jpg,1.0\n1,b.jpg,2.0\n2,c.jpg,1.0", ["1", "2", "1"]),
        ("a.jpg,cat\nb.jpg,dog\nc.jpg,cat dog", ["cat", "dog", "cat+dog"]),
        ("file,labels\na.jpg,x y|z\nb.jpg,z\nc.jpg,z", ["x y+z", "z", "z"]),
        ("file,label\na.jpg,x\na.jpg,y\nb.jpg,x\nb.jpg,x\nc.jpg,y", ["x+y", "x", "y"]),
        ("file,x,y,label\na,1,2,p\nb,1,2,q\nc,3,4,p", ["p", "q", "p"]),
        ("file,category,label\na,u,p\nb,u,q\nc,v,NULL", ["p", "q"]),
        ("image_id,rust,scab\na,1,0\nb,1,1\nc,0,0", ["rust", "rust+scab", ""]),
    ],
)
def test_label_files_as_people_write_them(tmp_path, text, expected):
    root = tree(tmp_path / "images", ["a.jpg", "b.jpg", "c.jpg"])
    found = look(root, labels=tree(tmp_path, {"labels.csv": text}) / "labels.csv")
    assert ["+".join(classes) for classes in found.classes.values()] == expected


def test_a_label_file_for_one_split_leaves_the_others_their_folders(tmp_path):
    root = tree(
        tmp_path / "tiny",
        ["train/n1/images/1.jpg", "train/n2/images/2.jpg", "val/images/3.jpg", "test/p7/4.jpg"],
    )
    found = look(root, labels=tree(tmp_path, {"val.txt": "3.jpg\tn2\t0\t9"}) / "val.txt", label="c1")
    assert list(found.classes.values()) == [[], ["n1"], ["n2"], ["n2"]]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("labels_latest.csv", "id,label\n1,a\n2,b", {"train/1.jpg": ["a"], "train/2.jpg": ["b"]}),
        ("trainLabels.csv", "id,image_id,label\n1,2,a\n2,1,b", {"train/1.jpg": ["b"], "train/2.jpg": ["a"]}),
    ],
)
def test_labels_go_to_the_right_images(tmp_path, name, text, expected):
    root = tree(tmp_path / "images", ["train/1.jpg", "train/2.jpg", "test/1.jpg", "test/2.jpg"])
    found = look(root, labels=tree(tmp_path, {name: text}) / name)
    assert found.classes == expected | {"test/1.jpg": [], "test/2.jpg": []}


def test_a_split_column_gives_splits_and_what_is_ambiguous_is_refused(tmp_path):
    root, labels = tree(tmp_path / "images", ["a.jpg", "b.jpg", "c.jpg"]), tmp_path / "labels.csv"
    labels.write_text("file,label,split\na,x,train\nb,x,Val\nc,x,holdout")
    assert list(look(root, labels=labels).splits.values()) == ["train", "validation", "holdout"]
    for text, cause in (
        ("file,label,split\na,x,train\nb,x,", "b.jpg has no value"),
        ("file;score\na;1,5", "one number or two"),
    ):
        labels.write_text(text)
        with pytest.raises(DataError, match=cause):
            look(root, labels=labels)


def test_archives_named_for_splits_and_shards_are_no_classes(tmp_path):
    shards = {
        f"cc3m-{split}-000{n}.tar": tarred({"x.jpg": jpeg(n)})
        for n, split in enumerate(["train", "train", "validation"])
    }
    found = look(tree(tmp_path, shards))
    assert (list(found.splits.values()), found.numbers) == (["train", "train", "validation"], {})


def test_overlapping_inputs_double_nothing_and_merged_splits_keep_distinct_names(tmp_path):
    tree(tmp_path, ["train/cat/1.jpg", "test/cat/1.jpg"])
    assert look([tmp_path / "train", tmp_path / "train/cat"]).names == ["cat/1.jpg"]
    found = look({"train": tmp_path / "train", "test": tmp_path / "test"}, {"resplit": True})
    assert sorted(found.rows) == ["test/cat/1.jpg", "train/cat/1.jpg"]


def test_labels_from_names_and_a_file_with_none_is_rejected(tmp_path):
    found = look(tree(tmp_path, ["cat_1.jpg", "big_dog_2.JPG", "odd.jpg"]), label_from="{label}_*.jpg")
    assert found.classes == {"cat_1.jpg": ["cat"], "big_dog_2.JPG": ["big_dog"]}
    assert "does not fit" in found.rejects["odd.jpg"]


def test_a_name_never_matches_another_folders_file():
    have = pa.array(["cat/1.jpg", "dog/1.jpg", "dog/2.jpg", "3.jpg", "3.png"])
    wanted = {
        "/data/cat/1.jpg": 0,
        "1.jpg": AMBIGUOUS,
        "cat/2.jpg": MISSING,
        "2": 2,
        "DOG/2.JPEG": 2,
        "3.png": 4,
        "3": AMBIGUOUS,
    }
    assert match_names(pa.array(list(wanted)), have).tolist() == list(wanted.values())


WORDS = st.text(st.characters(codec="utf-8", exclude_characters="/\\\0{}*"), min_size=1, max_size=60)


@given(WORDS, WORDS, WORDS)
def test_a_pattern_gives_back_what_was_put_in_it(before, value, after):
    assert NamePattern(f"{before}{{id}}{after}", "id").match(f"top/{before}{value}{after}") == ("top/", value)


@given(
    st.lists(
        st.tuples(
            st.lists(WORDS.map("x{}".format), min_size=1, max_size=3).map("/".join), st.binary(max_size=1100)
        )
    ),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
    st.integers(0, 4000),
)
def test_a_tar_is_listed_as_it_was_written_and_a_cut_is_never_missed(members, format, cut):
    data = tarred(members, format=format)

    def listed(size):
        found = tar.list_members(lambda n, at: data[:size][at : at + n], 0, size, "a.tar")
        return {
            name.decode(): data[at : at + n]
            for name, at, n in zip(found.names, found.offsets, found.sizes, strict=True)
        }

    assert listed(len(data)) == dict(members)
    try:
        assert listed(cut) == dict(members)
    except DataError as error:
        assert "cut short" in str(error)


def test_a_label_file_may_be_gzipped_and_have_decimal_commas(tmp_path):
    root = tree(tmp_path / "photos", ["a.jpg", "b.jpg"])
    text = "id;label;weight;sizes\na;cat;3,5;1.200\nb;dog;20;7\n"
    tree(tmp_path, {"labels.csv.gz": gzip.compress(text.encode()), "wide.csv": text.encode("utf-16")})
    found = look(root, labels=tmp_path / "labels.csv.gz")
    assert found.classes == {"a.jpg": ["cat"], "b.jpg": ["dog"]}
    assert [(row["column/weight"], row["column/sizes"]) for row in found.rows.values()] == [
        (3.5, 1200),
        (20, 7),
    ]
    alone = tree(tmp_path, {"alone.csv": "id;label;sizes\na;cat;1.200\nb;dog;7\n"}) / "alone.csv"
    assert [row["column/sizes"] for row in look(root, labels=alone).rows.values()] == ["1.200", "7"]
    with pytest.raises(DataError, match="wide.csv line 1: .*save it as UTF-8$"):
        look(root, labels=tmp_path / "wide.csv")


def test_a_long_listing_keeps_each_image_with_its_class_file(tmp_path, monkeypatch):
    monkeypatch.setattr("evenshard.sources.images.finding._CHUNK", 1)
    tree(
        tmp_path,
        {f"{n}.{end}": data for n in range(3) for end, data in (("cls", str(n)), ("rgb.jpg", jpeg(n)))},
    )
    assert look(tmp_path).classes == {f"{n}.rgb.jpg": [str(n)] for n in range(3)}


def test_annotations_beside_the_images_are_not_counted_as_other_files(tmp_path):
    files = {"a.jpg": jpeg(1), "a.txt": "0 0.5 0.5 0.2 0.2", "classes.txt": "cat", "notes.md": "Hello"}
    assert look(tree(tmp_path, files), boxes=tmp_path).skipped == {".md files": 1}
