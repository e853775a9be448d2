import contextlib
import gzip
import json
import shutil

import numpy as np
import pytest
from box_samples import Read, coco, voc, write
from hypothesis import given
from hypothesis import strategies as st
from pictures import jpeg, look, tree
from PIL import Image, ImageOps

from evenshard.errors import DataError

CAT = ("cat", 0.1, 0.1, 0.5, 0.6)
CAT_VOC = voc(("cat", 20, 10, 100, 60))
CAT_COCO = [(1, 20, 10, 80, 50)]
QUARTER_TURN = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
CAT_YOLO = "0 0.3 0.35 0.4 0.5\n"
CAT_CSV = "filename,class,xmin,ymin,xmax,ymax\na.jpg,cat,20,10,100,60\n"


@pytest.fixture
def read(tmp_path):
    def read(files, names=("a.jpg",), at="", **image):
        folder = write(tmp_path / str(len(list(tmp_path.iterdir()))), files)
        return Read(folder / at, list(names), tmp_path / "work", **image)

    return read


@pytest.mark.parametrize(
    "files",
    [
        {"a.xml": CAT_VOC},
        {"a.xml": CAT_VOC.encode("utf-16")},
        {"a.jpg.xml": "\n" + CAT_VOC.replace("<annotation>", '<annotation xmlns="urn:voc">')},
        {"renamed.xml": voc(("cat", 20, 10, 100, 60), filename="a.jpg")},
        {"a.xml": voc(("cat", "20.0", " 10 ", 100, 60), size=(0, 0))},
        {"voc/a.xml": voc(("cat", 20, 10, 100, 60), size=(640, 480)), "README.txt": "a cat", "a.jpg": "."},
        {"a.xml": voc(("cat", 100, 60, 20, 10))},
        {
            "a.xml": voc(
                "<object><part><name>ear</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax>"
                "</bndbox></part><bndbox><ymax>60</ymax><xmax>100</xmax><ymin>10</ymin><xmin>20</xmin></bndbox>"
                "<name>cat</name></object>"
            )
        },
        {"boxes.dat": coco({"a.jpg": CAT_COCO})},
        {"b.json": coco({"C:\\photos\\a.jpg": CAT_COCO}).encode("utf-8-sig"), "package.json": "{}"},
        {"b.json": coco({"a.jpg": [("1", "20", "10.0", 80, 50)]}).encode("utf-16")},
        {"b.json.gz": gzip.compress(coco({"a.jpg": CAT_COCO}).encode())},
        {"a.txt": CAT_YOLO, "classes.txt": "cat\r\ndog\r\n", "README.txt": "1 cat"},
        {"a.txt": "\r\n0.0,0.3,\t0.35,0.4,0.5,0.93\r\n", "data.yaml": "names: [cat, dog]"},
        {"a.txt": "0 0.1 0.1 0.5 0.2 0.3 0.6", "data.yaml": "names:\n  0: cat\n"},
        {"a.txt": "0 0.1 0.1 0.5 0.2 0.3 0.6 0.99", "obj.names": "cat"},
        {"a.txt": "0 0.3 0.35 0.4 0.5 0.9 0.9 2", "data.yaml": "names: [cat]\nkpt_shape: [1, 3]"},
        {"a.txt": "0 0.3 0.35 0.4 0.5 0.2 0.2 2 0 0 0", "classes.txt": "cat"},
        {"a.xml": voc(("cat", 40, 20, 200, 120), size=(400, 200))},
        {"b.json": coco({"a.jpg": [(1, 10, 5, 40, 25)]}, size=(100, 50))},
        {"b.json": coco({"a.jpg": [(1, 0.1, 0.1, 0.4, 0.5)]})},
        {"b.json": coco({"a.jpg": CAT_COCO}, score=float("nan"), note='"NaN', depth=[-float("inf")])},
        {"b.json": coco({"a.jpg": [(1, 35, -5, 50, 80)]}, attributes={"rotation": 270.0})},
        {"b.json": coco({"a.jpg": CAT_COCO}, attributes=["rotation"])},
        {"a.xml": voc(("cat", 35, -5, 85, 75)).replace("</bndbox>", f"</bndbox>{QUARTER_TURN}")},
        {"b.csv": "file,class,x1,y1,x2,y2,rotation\na,cat,35,-5,85,75,90\n"},
        {"b.csv": CAT_CSV},
        {"b.json": coco({"a.jpg": CAT_COCO}, [(1, " cat\u00a0")])},
        {"b.csv": "file,cell_type,remarks,x1,y1,x2,y2\na,cat,blurred,20,10,100,60\n"},
        {"b.txt": "YMax;x_max;animal;image_id;y_min;XMin\n60;100,0;cat;a;10;20\n"},
        {"b.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,200,100,cat,20,10,100,60\n"},
        {"b.csv": "image,x,y,width,height,label\na.jpg,20,10,80,50,cat\n"},
        {"b.csv": "image,x_center,y_center,w,h,label\na.jpg,60,35,80,50,cat\n"},
        {"b.csv": "image,x0,y0,x1,y1,label\na.jpg,20,10,100,60,cat\n"},
        {"b.csv": "ImageID,Source,LabelName,XMin,XMax,YMin,YMax\na,click,cat,0.1,0.5,0.1,0.6\n"},
    ],
)
def test_every_way_to_write_a_box_gives_the_same_box(read, files):
    found = read(files)
    assert found.boxes == {"a.jpg": [CAT]}
    assert not found.reasons


corner = st.integers(-50, 250)


@given(st.lists(st.tuples(st.sampled_from(["cat", "dog"]), corner, corner, corner, corner), min_size=1))
def test_the_four_formats_agree_on_any_boxes(tmp_path_factory, boxes):
    expected = []
    for name, x0, y0, x1, y1 in boxes:
        xs, ys = np.clip(sorted([x0, x1]), 0, 256) / 256, np.clip(sorted([y0, y1]), 0, 128) / 128
        if xs[0] < xs[1] and ys[0] < ys[1]:
            expected.append((name, *(round(float(v), 5) for v in (xs[0], ys[0], xs[1], ys[1]))))
    yolo = "".join(
        f"{int(n == 'dog')} {(a + c) / 512} {(b + d) / 256} {(c - a) / 256} {(d - b) / 128}\n"
        for n, a, b, c, d in boxes
    )
    formats = [
        {"a.xml": voc(*boxes, size=(256, 128))},
        {
            "a.json": coco(
                {"a.jpg": [(7 if n == "dog" else 1, a, b, c - a, d - b) for n, a, b, c, d in boxes]},
                size=(256, 128),
            )
        },
        {
            "a.csv": "file,class,xmin,ymin,xmax,ymax\n"
            + "".join("a,{},{},{},{},{}\n".format(*b) for b in boxes)
        },
    ]
    if all(abs(d - b) < 256 for _, _, b, _, d in boxes):  # more is taken for pixels
        formats.append({"a.txt": yolo, "classes.txt": "cat\ndog"})
    for files in formats:
        folder = write(tmp_path_factory.mktemp("agree"), files)
        found = Read(folder, ["a.jpg"], folder, width=256, height=128)
        assert found.boxes == {"a.jpg": expected}
        assert [reject.kind for reject in found.notes.rejects] == ["note"] * (len(boxes) - len(expected))


@pytest.mark.parametrize(
    "name, text",
    [
        ("a.xml", CAT_VOC),
        ("a.json", coco({"a.jpg": CAT_COCO})),
        ("a.txt", CAT_YOLO * 2),
        ("a.csv", CAT_CSV),
        ("a.yaml", "names: [a, b]"),
    ],
)
@given(
    at=st.floats(0, 1),
    cut=st.integers(0, 9),
    put=st.binary(max_size=4) | st.sampled_from([b"1e999", b"null", b"-", b'"', b"9" * 30, b"\n", b","]),
)
def test_damage_gives_boxes_or_a_message(tmp_path_factory, name, text, at, cut, put):
    data, start = text.encode(), int(at * len(text))
    files = {"a.txt": CAT_YOLO} if name == "a.yaml" else {}
    folder = write(
        tmp_path_factory.mktemp("damage"), files | {name: data[:start] + put + data[start + cut :]}
    )
    with contextlib.suppress(DataError):
        for _, xmin, ymin, xmax, ymax in Read(folder, ["a.jpg"], folder).boxes.get("a.jpg", []):
            assert 0 <= xmin <= xmax <= 1 and 0 <= ymin <= ymax <= 1


def test_boxes_are_repaired_or_noted_and_the_image_is_kept(read):
    found = read(
        {"a.xml": voc(("a", -3, 10, 205, 60), ("b", 5, 5, 5, 9), ("c", 300, 5, 320, 9), ("d", 20, 9, 10, 5))}
    )
    assert found.boxes == {"a.jpg": [("a", 0, 0.1, 1, 0.6), ("d", 0.05, 0.05, 0.1, 0.09)]}
    flat, outside = found.notes.rejects
    assert (flat.name, flat.kind) == ("a.jpg", "note")
    assert flat.reason.startswith('a.xml object 2: the "b" box from (5, 5) to (5, 9) has no area')
    assert "a.xml object 3" in outside.reason and "outside" in outside.reason
    assert found.notes.repairs["boxes clipped to their image"] == 1
    assert found.notes.repairs["boxes with their corners put in order"] == 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_stay_on_their_object_through_an_exif_turn(read, orientation):
    picture = Image.new("L", (200, 100))
    picture.paste(255, (20, 10, 100, 60))
    picture.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(picture)
    expected = [("cat", *np.divide(upright.getbbox(), upright.size * 2))]
    drawn_upright = voc(("cat", *upright.getbbox()), size=upright.size)
    for text in [drawn_upright, CAT_VOC] if orientation >= 5 else [drawn_upright]:
        assert read({"a.xml": text}, orientation=orientation).boxes["a.jpg"] == expected


@pytest.mark.parametrize(
    "files, reason",
    [
        (
            {"b.xml": voc(("cat", 1, 1, 5, 5), ("cat", 1, "abc", 5, 5))},
            'b.xml object 2: ymin is "abc", not a number',
        ),
        ({"b.xml": voc(("cat", 1, 1, "nan", 5))}, 'b.xml object 1: xmax is "nan"'),
        ({"b.xml": voc("<object><name>cat</name></object>")}, "b.xml object 1: it has no <bndbox>"),
        ({"b.xml": CAT_VOC[:70]}, "b.xml cannot be read as XML"),
        ({"b.xml": ""}, "b.xml cannot be read as XML"),
        ({"b.xml": '<!DOCTYPE a [<!ENTITY e "cat">]>' + voc(("&e;", 1, 1, 5, 5))}, "entities"),
        (
            {"b.xml": ('<!DOCTYPE a [<!ENTITY e "cat">]>' + voc(("&e;", 1, 1, 5, 5))).encode("utf-16")},
            "entities",
        ),
        ({"c.xml": voc()}, "no annotation"),
        (
            {"x.json": coco({"a.jpg": [], "b.jpg": [(3, 1, 1, 5, 5)]})},
            "x.json annotation 100: no category has the id 3",
        ),
        (
            {"x.json": coco({"a.jpg": [], "b.jpg": [(1, 1, 1, 5)]})},
            "x.json annotation 100: its bbox is [1.0, 1.0, 5.0]",
        ),
        ({"a.txt": CAT_YOLO, "b.txt": CAT_YOLO + "0 0.1 0.2"}, "b.txt line 2: it has 3 values"),
        ({"a.txt": CAT_YOLO, "b.txt": "0 60 35 80 50"}, "YOLO gives shares"),
        ({"a.txt": CAT_YOLO, "b.txt": "cat .1 .1 .1 .1"}, 'b.txt line 1: the class is "cat"'),
        ({"b.txt": "1 .5 .5 .1 .1", "classes.txt": "cat"}, "class 1 is not among the 1 names in classes.txt"),
        ({"x.csv": CAT_CSV + "b.jpg,cat,1,2,x,4\n"}, 'x.csv line 3: xmax is "x", not a number'),
        ({"x.csv": CAT_CSV + "b.jpg,,1,2,3,4\n"}, 'x.csv line 3: class is "", not a class'),
        ({"x.csv": CAT_CSV}, "add a row"),
    ],
)
def test_a_bad_annotation_rejects_its_image_and_names_file_and_object(read, files, reason):
    voc_files = any(name.endswith(".xml") for name in files)
    found = read({"a.xml": CAT_VOC} | files if voc_files else files, ["a.jpg", "b.jpg"])
    assert list(found.boxes) == ["a.jpg"]
    assert reason in found.reasons["b.jpg"]


@pytest.mark.parametrize(
    "files",
    [
        {"a.xml": CAT_VOC, "b.xml": voc(), "c.xml": voc()},
        {"x.json": coco({"a.jpg": CAT_COCO, "b.jpg": [], "c.jpg": []})},
        {"a.txt": CAT_YOLO, "b.txt": "", "classes.txt": "cat"},
        {"x.csv": CAT_CSV + "b.jpg,,,,,\nc.jpg,NA,NA,NA,NA,NA\n"},
    ],
)
def test_background_images_are_kept_and_counted(read, files):
    found = read(files, ["a.jpg", "b.jpg", "c.jpg"])
    assert found.boxes == {"a.jpg": [CAT], "b.jpg": [], "c.jpg": []}
    assert sum(count for repair, count in found.notes.repairs.items() if "background" in repair) == 2


@pytest.mark.parametrize(
    "files, numbers",
    [
        ({"a.xml": CAT_VOC}, None),
        ({"x.json": coco({"a.jpg": CAT_COCO}, [(90, "ant"), (1, "cat")])}, {"cat": 1, "ant": 90}),
        ({"x.json": coco({"a.jpg": CAT_COCO}, [(0, "dog"), (1, "cat")])}, {"cat": 1, "dog": 2}),
        ({"x.json": coco({"a.jpg": CAT_COCO}, [(1, "cat"), (2, "cat"), (5, "ant")])}, {"cat": 1, "ant": 5}),
        ({"x.json": coco({"a.jpg": CAT_COCO}), "y.json": coco({}, [(1, "dog")])}, {"cat": 1, "dog": 2}),
        ({"a.txt": CAT_YOLO, "d.yml": "names: [no, yes, 7]"}, {"no": 1, "yes": 2, "7": 3}),
        ({"a.txt": CAT_YOLO + "10 .5 .5 .1 .1"}, {"0": 1, "10": 11}),
        ({"x.csv": "file,class,x1,y1,x2,y2\na,10,1,1,5,5\na,2.0,1,1,5,5\n"}, {"2": 2, "10": 10}),
    ],
)
def test_classes_count_from_one_and_keep_their_own_numbers(read, files, numbers):
    assert read(files).numbers == numbers


def test_crowds_difficulty_and_area_are_kept_and_area_follows_a_resize(read):
    row = read({"x.json": coco({"a.jpg": CAT_COCO}, iscrowd=1, area=1000)}, shrink=2).rows["a.jpg"]
    assert (row["box_is_crowd"], row["box_area"]) == ([True], [250])
    row = read({"x.json": coco({"a.jpg": CAT_COCO})}).rows["a.jpg"]
    assert (row["box_is_crowd"], row["box_area"]) == ([False], [pytest.approx(4000)])
    row = read({"a.xml": CAT_VOC.replace("<name>", "<difficult>1</difficult><name>")}).rows["a.jpg"]
    assert row["box_difficult"] == [True] and "box_area" not in row


def test_an_annotation_with_no_image_is_rejected_and_never_lent_to_a_namesake(read):
    files = {"cat/1.txt": CAT_YOLO, "cat/2.txt": CAT_YOLO, "classes.txt": "cat"}
    found = read(files, ["cat/1.jpg", "dog/2.jpg"])
    assert found.boxes == {"cat/1.jpg": [CAT], "dog/2.jpg": []}
    assert "matches no image" in found.reasons["cat/2.txt"]


def test_a_stale_filename_does_not_take_another_image(read):
    files = {"a.xml": voc(("cat", 20, 10, 100, 60), filename="b.jpg"), "b.xml": voc(filename="a.jpg")}
    found = read(files | {"gone.xml": voc(filename="a.jpg")}, ["a.jpg", "b.jpg"])
    assert found.boxes == {"a.jpg": [CAT], "b.jpg": []} and list(found.reasons) == ["gone.xml"]


def test_files_in_folders_label_the_images_beside_them(read):
    files = {"day/x.json": coco({"1.jpg": CAT_COCO}), "night/x.json": coco({"1.jpg": []})}
    assert read(files, ["day/1.jpg", "night/1.jpg"]).boxes == {"day/1.jpg": [CAT], "night/1.jpg": []}


@pytest.mark.parametrize(
    "files, words",
    [
        ({"a.txt": CAT_YOLO, "classes.txt": "café".encode("latin-1")}, ["caf", "UTF-8"]),
        ({"a.txt": "0 0.3 0.35 0.4 0.5 0.2 0.2 0.4 0.5 0.3 0.3"}, ["a.txt", "kpt_shape"]),
        ({"x.csv": "file,class,x1,y1,x2,y2,angle\na,cat,1,1,5,5,0.5\n"}, ['"angle"', "rotation"]),
        ({"z.xml": CAT_VOC}, ["no annotation", "a.jpg", "z.xml"]),
        ({"a.xml": CAT_VOC, "x.csv": CAT_CSV}, ["a.xml", "x.csv", "both label a.jpg"]),
        ({"x.json": coco({"a.jpg": []}), "y.json": coco({"a.jpg": []})}, ["x.json and y.json"]),
        ({"x.json": coco({"a.jpg": CAT_COCO})[:60], "a.xml": CAT_VOC}, ["x.json is not valid COCO"]),
        ({"x.json": coco({"a.jpg": [(1, "x", 1, 1, 1)]})}, ["x.json", "annotations[0].bbox[0]"]),
        ({"x.json": '{"shapes": []}', "y.json": "[" * 100_000}, ["has no Pascal VOC", "2 .json"]),
        ({"x.csv": "a.jpg,1,1,5,5,cat\na.jpg,1,1,6,6,cat\n"}, ["x.csv", "needs a header"]),
        ({"x.csv": "file,kind,colour,x1,y1,x2,y2\na,cat,red,1,1,5,5\n"}, ["kind, colour"]),
        ({"a.txt": CAT_YOLO, "classes.txt": "cat", "d.yaml": "names: [dog]"}, ["classes.txt and d.yaml"]),
        ({"a.txt": CAT_YOLO, "d.yaml": "names: " + "[" * 5000}, ["d.yaml"]),
        ({"a.xml": CAT_VOC, "train.txt": "a", "val.txt": "a"}, ["train.txt", "val.txt", "a.jpg"]),
    ],
)
def test_what_cannot_be_settled_is_an_error_that_names_the_cause(read, files, words):
    with pytest.raises(DataError) as error:
        read(files)
    assert all(word in str(error.value) for word in words), error.value


def test_a_list_of_class_names_is_for_its_own_folder(read):
    files = {
        "p/a.txt": CAT_YOLO,
        "p/classes.txt": "ant\nbee",
        "q/b.txt": CAT_YOLO,
        "q/classes.txt": "bee\nant",
    }
    found = read(files | {"README.txt": "Two sessions"}, ["p/a.jpg", "q/b.jpg"])
    assert [boxes[0][0] for boxes in found.boxes.values()] == ["ant", "bee"]


@pytest.mark.parametrize(
    ("header", "as_size", "fault"),
    [("x,y,width,height", False, "reach far outside"), ("x1,y1,x2,y2", True, "end before they start")],
)
def test_a_file_whose_numbers_mean_something_else_is_an_error(tmp_path, header, as_size, fault):
    corners = np.sort(np.random.default_rng(0).uniform(0, (32, 24), (200, 2, 2)), axis=1)
    values = np.hstack([corners[:, 0], corners[:, 1] - corners[:, 0] * as_size])
    text = f"file,class,{header}\n" + "".join("a.jpg,cat,{},{},{},{}\n".format(*box) for box in values)
    tree(tmp_path, {"a.jpg": jpeg(1), "b.csv": text})
    with pytest.raises(DataError, match=f"of 200 boxes {fault}.*--clip-boxes"):
        look(tmp_path, boxes=tmp_path / "b.csv")
    assert len(look(tmp_path, boxes=tmp_path / "b.csv", clip_boxes=True).classes["a.jpg"]) == 200


def test_of_cocos_three_files_only_instances_counts(read):
    captions = {"images": [{"id": 0, "file_name": "a.jpg"}], "annotations": [{"image_id": 0, "caption": "a"}]}
    files = {
        "captions_val2017.json": json.dumps(captions),
        "instances_val2017.json": coco({"a.jpg": CAT_COCO}),
        "person_keypoints_val2017.json": coco({"a.jpg": CAT_COCO}, [(1, "person")], num_keypoints=3),
    }
    found = read(files)
    assert found.boxes == {"a.jpg": [CAT]} and found.splits == {"a.jpg": None}


@pytest.mark.parametrize("at", ["", "Annotations"])
def test_voc_lists_give_the_splits_and_trainval_is_not_a_third(read, at):
    lists = {"train": "a", "val": "b\r\n", "trainval": "a\nb\nd", "test": "c", "cat_train": "a 1\nb -1"}
    files = {f"Annotations/{stem}.xml": CAT_VOC for stem in "abcd"}
    files |= {f"ImageSets/Main/{stem}.txt": text for stem, text in lists.items()}
    found = read(files | {"ImageSets/Segmentation/val.txt": "a"}, [f"JPEGImages/{s}.jpg" for s in "abcd"], at)
    assert list(found.splits.values()) == ["train", "validation", "test", "train"]
    assert not found.reasons


def test_splits_come_from_file_names_or_from_the_call(read, tmp_path):
    files = {
        "instances_train2017.json": coco({"a.jpg": CAT_COCO}),
        "instances_val2017.json": coco({"b.jpg": []}),
    }
    assert read(files, ["a.jpg", "b.jpg"]).splits == {"a.jpg": "train", "b.jpg": "validation"}
    with pytest.raises(DataError, match="instances_val2017.json puts train/b.jpg in validation"):
        read(files, ["train/a.jpg", "train/b.jpg"])
    first, second = (write(tmp_path, files) / name for name in files)
    found = Read([f"train={second}", f"test={first}"], ["a.jpg", "b.jpg"], tmp_path)
    assert found.splits == {"a.jpg": "test", "b.jpg": "train"}


def test_a_split_may_have_no_annotations_unless_it_is_train(read):
    names = ["train/a.jpg", "test/b.jpg"]
    assert read({"a.xml": CAT_VOC}, names).boxes == {"train/a.jpg": [CAT], "test/b.jpg": []}
    with pytest.raises(DataError, match="no image of train"):
        read({"b.xml": CAT_VOC}, names)


@pytest.mark.parametrize(
    "image, label", [("{}/images/1.jpg", "{}/labels/1.txt"), ("images/{}/1.jpg", "labels/{}/1.txt")]
)
@pytest.mark.parametrize("zipped", [False, True])
def test_a_roboflow_export_gives_splits_and_boxes(tmp_path, image, label, zipped):
    files = {label.format("train"): CAT_YOLO, label.format("valid"): "", "README.roboflow.txt": "Cats, v1"}
    path = write(tmp_path / "export", files | {"data.yaml": "train: ../train/images\nnames: ['cat']"})
    names = [image.format("train"), image.format("valid")]
    found = Read(shutil.make_archive(str(path), "zip", path) if zipped else path, names, tmp_path)
    assert list(found.boxes.values()) == [[CAT], []]
    assert list(found.splits.values()) == ["train", "validation"] and not found.reasons


def test_bccd_gives_the_same_boxes_from_its_xml_and_its_csv(shared, tmp_path):
    names = sorted(path.name for path in (shared / "bccd/BCCD/JPEGImages").iterdir())
    xml, csv = (
        Read(shared / "bccd" / p, names, tmp_path, 640, 480) for p in ("BCCD/Annotations", "test.csv")
    )
    assert len(xml.boxes) == 364 and sum(map(len, xml.boxes.values())) == 4886
    assert xml.boxes == csv.boxes
