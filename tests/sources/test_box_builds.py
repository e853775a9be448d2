import json
from xml.etree import ElementTree

import numpy as np
import pytest
import tensorflow as tf
from box_samples import voc, write
from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import EnumDescriptorProto
from PIL import Image, ImageOps
from pycocotools.coco import COCO

import evenshard
from evenshard.exports import label_map
from evenshard.format.image_keys import CLASS_LABEL
from evenshard.format.manifest import Manifest
from evenshard.format.record_schema import Pixels

CORNERS = [f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax")]


def records(folder, split="*"):
    """By name, as TensorFlow parses them."""
    found = {}
    for payload in tf.data.TFRecordDataset(sorted(map(str, folder.glob(f"{split}-*")))).as_numpy_iterator():
        features = tf.train.Example.FromString(payload).features.feature
        record = {
            key: list(getattr(f, f.WhichOneof("kind")).value)
            for key, f in features.items()
            if f.WhichOneof("kind")
        }
        record["boxes"] = np.array([record[key] for key in CORNERS]).T
        found[record["image/filename"][0].decode()] = record
    return found


def test_bccd_gives_the_boxes_of_its_xml_in_the_splits_of_its_lists(shared, tmp_path):
    root = shared / "bccd/BCCD"
    result = evenshard.build(evenshard.Images(root / "JPEGImages", boxes=root / "Annotations"), tmp_path)
    for split, stem in (("train", "train"), ("validation", "val"), ("test", "test")):
        built = records(tmp_path, split)
        assert sorted(built) == sorted(
            f"{s}.jpg" for s in (root / f"ImageSets/Main/{stem}.txt").read_text().split()
        )
        classes = []
        for name, record in built.items():
            things = ElementTree.parse(root / "Annotations" / name.replace(".jpg", ".xml")).findall("object")
            boxes = np.array([[float(t.findtext(f"bndbox/{key[-4:]}")) for key in CORNERS] for t in things])
            has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
            np.testing.assert_allclose(record["boxes"] * (640, 480, 640, 480), boxes[has_area], atol=1e-3)
            texts = [t.findtext("name") for t, kept in zip(things, has_area, strict=True) if kept]
            assert record["image/object/class/text"] == [text.encode() for text in texts]
            assert record["image/object/class/label"] == [" PRW".index(text[0]) for text in texts]
            classes += texts
        counts = [len(record["boxes"]) for record in built.values()]
        boxes = result.statistics[split]["boxes"]
        assert boxes["classes"] == {name: classes.count(name) for name in set(classes)}
        assert boxes["count"] == sum(boxes["sizes"].values()) == sum(boxes["scale"]["counts"]) == len(classes)
        assert boxes["per_image"]["mean"] == pytest.approx(np.mean(counts))
        assert sum(boxes["per_image"]["histogram"]["counts"]) == len(built)
        assert result.manifest.splits[split].facts["max_boxes"] == max(counts)
    notes = [json.loads(line) for line in (tmp_path / "rejects.jsonl").read_text().splitlines()]
    assert [note["kind"] for note in notes] == ["note", "note"] and result.manifest.rejected == 0


def test_the_coco_sample_agrees_with_pycocotools(shared, tmp_path):
    evenshard.build(evenshard.Images(shared / "coco", boxes=shared / "coco/annotations"), tmp_path)
    crowds = 0
    for split, stem in (("train", "train2017"), ("validation", "val2017")):
        coco, built = COCO(shared / f"coco/annotations/instances_{stem}.json"), records(tmp_path, split)
        assert len(built) == len(coco.imgs)
        for number, image in coco.imgs.items():
            record, things = built[f"{stem}/{image['file_name']}"], coco.loadAnns(coco.getAnnIds(number))
            boxes = np.array([thing["bbox"] for thing in things]).reshape(-1, 4)
            boxes[:, 2:] += boxes[:, :2]
            np.testing.assert_allclose(
                record["boxes"], boxes / ((image["width"], image["height"]) * 2), atol=1e-6
            )
            assert record["image/object/class/label"] == [thing["category_id"] for thing in things]
            assert record["image/object/class/text"] == [
                coco.cats[t["category_id"]]["name"].encode() for t in things
            ]
            assert record["image/object/is_crowd"] == [thing["iscrowd"] for thing in things]
            assert record["image/object/area"] == pytest.approx([thing["area"] for thing in things])
            crowds += sum(record["image/object/is_crowd"])
    assert crowds == 2
    items = [f'item {{ id: {c["id"]} name: "{c["name"]}" }}' for c in coco.cats.values()]
    assert (tmp_path / "label_map.pbtxt").read_text().split() == " ".join(items).split()


def test_boxes_stay_on_their_object_with_channels_a_resize_and_an_exif_turn(tmp_path, tmp_path_factory):
    for orientation in range(1, 9):
        picture, exif = Image.new("RGB", (200, 100)), Image.Exif()
        picture.paste((255, 255, 255), (20, 10, 100 + 2 * orientation, 60))
        exif[0x0112] = orientation
        picture.save(tmp_path / f"{orientation}.jpg", exif=exif, quality=95)
        picture.convert("L").save(tmp_path / f"{orientation}_nir.png", exif=exif)
        seen = ImageOps.exif_transpose(Image.open(tmp_path / f"{orientation}_nir.png"))
        seen = picture if orientation in (6, 7) else seen  # a tool that ignores EXIF
        write(tmp_path, {f"{orientation}.xml": voc(("white", *seen.getbbox()), size=seen.size)})
    options = evenshard.Images(tmp_path, boxes=tmp_path, channels=["{id}.jpg", "{id}_nir.png"], resize=50)
    output = tmp_path_factory.mktemp("turned")
    evenshard.build(options, output)
    built = records(output)
    assert len(built) == 8
    for record in built.values():
        for key in ("image/encoded", "image/additional_channels/encoded"):
            bright = Image.fromarray(tf.io.decode_image(record[key][0]).numpy()[:, :, 0] > 128)
            assert sorted(bright.size) == [50, 100]
            np.testing.assert_allclose(record["boxes"][0] * (bright.size * 2), bright.getbbox(), atol=0.01)


def test_listed_images_are_split_by_their_rarest_class(tmp_path):
    (tmp_path / "in").mkdir()
    for n in range(50):
        Image.new("RGB", (200, 100), (5 * n, 0, 0)).save(tmp_path / f"in/{n}.png")
        things = [("common", 1, 1, 9, 9)] * 3 + [("rare", 5, 5, 20, 20)] * (n < 4)
        write(tmp_path, {f"Annotations/{n}.xml": voc(*things)})
    write(tmp_path, {"ImageSets/Main/test.txt": "1", "list.txt": "".join(f"{n}.png\n" for n in range(40))})
    options = evenshard.Images(tmp_path / "in", boxes=tmp_path / "Annotations", list=tmp_path / "list.txt")
    result = evenshard.build(options, tmp_path / "ds", split={"train": 3, "validation": 1}, max_rejects=0)
    assert {name: split["boxes"]["classes"] for name, split in result.statistics.items()} == {
        "train": {"common": 90, "rare": 3},
        "validation": {"common": 30, "rare": 1},
    }


def test_any_class_name_survives_the_label_map():
    names = ('say "hi"', "back\\slash", "line\nbreak", "café")
    manifest = Manifest(
        1,
        "images",
        {},
        (CLASS_LABEL,),
        image=Pixels(3, "uint8", ()),
        classes=names,
        class_numbers=(1, 2, 3, 9),
    )
    text = label_map.files(manifest, {}, "")["label_map.pbtxt"].decode()
    # Another message with repeated items of a name and a number lends its parser.
    parsed = text_format.Parse(
        text.replace("item {", "value {").replace("  id:", "  number:"), EnumDescriptorProto()
    )
    assert [(item.name, item.number) for item in parsed.value] == list(zip(names, (1, 2, 3, 9), strict=True))
