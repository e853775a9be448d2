"""Every mask comes back as its class indices, beside its own image."""

import contextlib
import io
import json

import numpy as np
import pytest
import tifffile
from box_samples import voc
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from pictures import by_name, decoded_by_tensorflow, encoded, jpeg, look, pixels, tarred, tree
from PIL import Image, ImageOps

import evenshard
from evenshard import DataError
from evenshard.errors import BadRecord
from evenshard.imaging import formats, masks, png
from evenshard.sources.annotations.mask_colours import parse_mask_colours

ENCODED, FORMAT = "image/segmentation/class/encoded", "image/segmentation/class/format"
COLOURS = np.random.default_rng(0).integers(0, 256, (256, 3), np.uint8)


def drawn(seed, values=(0, 1, 2), height=24, width=32):
    """Blocks of these values, each of which occurs."""
    blocks = np.random.default_rng(seed).permutation(np.resize(np.uint8(values), 16)).reshape(4, 4)
    return np.kron(blocks, np.ones((height // 4, width // 4), np.uint8))


def with_palette(mask, format="PNG", **options):
    image = Image.fromarray(mask)
    image.putpalette(COLOURS.tobytes())
    return encoded(image, format, **options)


def as_png(mask, **options):
    return encoded(mask, "PNG", **options)


def stored(found, name):
    data = found.rows[name]["mask"]
    if data is None:
        return None
    image = Image.open(io.BytesIO(data))
    assert (image.format, image.mode) == ("PNG", "L")
    return np.asarray(image)


@pytest.fixture
def masked(tmp_path):
    """Looks at images 0.jpg, 1.jpg and so on, with these files as their masks."""

    def masked(*datas, **options):
        for n, data in enumerate(datas):
            tree(tmp_path, {f"photos/{n}.jpg": jpeg(n), f"truth/{n}.png": data})
        return look(tmp_path / "photos", masks=tmp_path / "truth", **options)

    return masked


def as_tiff(mask):
    file = io.BytesIO()
    tifffile.imwrite(file, mask)
    return file.getvalue()


@pytest.mark.parametrize(
    "save",
    [
        as_png,
        with_palette,
        lambda mask: with_palette(mask, bits=2, transparency=0),
        lambda mask: with_palette(mask, "GIF", optimize=False),
        lambda mask: with_palette(mask, "BMP"),
        lambda mask: with_palette(mask, "TIFF"),
        lambda mask: as_png(np.dstack([mask] * 3)),
        lambda mask: as_png(np.dstack([mask, mask, mask, np.full_like(mask, 255)])),
        lambda mask: as_png(mask.astype(np.uint16)),
        lambda mask: as_tiff(mask.astype(np.int32)),
        lambda mask: as_tiff(mask.astype(np.float32)),
    ],
)
def test_every_way_to_save_a_mask_gives_its_indices(masked, save):
    found = masked(save(drawn(1)))
    assert np.array_equal(stored(found, "0.jpg"), drawn(1))
    assert found.numbers == {"0": 0, "1": 1, "2": 2}


def test_255_is_class_one_where_all_masks_are_black_and_white(masked):
    white = drawn(1, (0, 255))
    found = masked(as_png(white), as_png(Image.fromarray(white > 0)), encoded(white), as_png(white * 0))
    assert all(np.array_equal(stored(found, f"{n}.jpg"), white // 255) for n in range(3))
    assert found.numbers == {"0": 0, "1": 1} and found.classes["3.jpg"] == ["0"]
    assert "the masks hold only 0 and 255, which are the classes 0 and 1" in found.guesses


def test_otherwise_255_is_ignored_and_no_class(masked):
    found = masked(
        as_png(drawn(1, (0, 255))), as_tiff(drawn(1, (0, 255))), with_palette(drawn(2, (0, 7, 255)))
    )
    assert all(np.array_equal(stored(found, f"{n}.jpg"), drawn(1, (0, 255))) for n in range(2))
    assert found.numbers == {"0": 0, "7": 7} and 'in the masks, 255 means "ignore"' in found.guesses


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (as_png(drawn(1, height=12)), "truth|1.png: it is 32×12, and its image 32×24"),
        (as_png(COLOURS[drawn(1)]), "--mask-colors"),
        (encoded(drawn(1)), "saved with loss"),
        (as_png(drawn(1).astype(np.uint16) * 200), "holds the value 400"),
        (as_tiff(drawn(1) / 4), "holds the value 0"),
        (as_png(np.uint8(np.clip(np.arange(768).reshape(24, 32) - 300, 0, 255))), "edges are smoothed"),
        (as_png(drawn(1))[:-30], "cut short"),
    ],
)
def test_a_mask_that_gives_no_indices_rejects_its_image(masked, data, reason):
    found = masked(as_png(drawn(0)), data)
    assert found.names == ["0.jpg"] and reason.rpartition("|")[2] in found.rejects["1.jpg"]


@pytest.mark.parametrize(
    "text",
    [
        "sky 0 0 255\nmain road 128 64 128\nignore 9 9 9",
        "name,r,g,b\r\nsky,0,0,255\r\n\r\nmain road, 128, 64, 128\r\nIgnore,9,9,9",
        "# label:color_rgb:parts:actions\nsky:0,0,255::\nmain road:128,64,128::\nignore:9,9,9::",
        "0 0 255\tsky\n128 64 128\tmain road\n9 9 9\tignore",
        '\ufeff"sky";#0000FF\n"main road";#804080\nignore;#090909',
    ],
)
def test_colours_become_the_classes_of_their_file(masked, tmp_path, text):
    colours = np.uint8([(0, 0, 255), (128, 64, 128), (9, 9, 9), (1, 2, 3)])
    file = tree(tmp_path, {"colours.txt": text}) / "colours.txt"
    found = masked(as_png(colours[drawn(1)]), as_png(colours[drawn(1, (0, 3))]), mask_colors=file)
    assert np.array_equal(stored(found, "0.jpg"), np.uint8([0, 1, 255])[drawn(1)])
    assert found.numbers == {"sky": 0, "main road": 1} and "colour 1 2 3" in found.rejects["1.jpg"]


@given(st.text("ab 1290,#:\n", max_size=40))
def test_any_colour_file_gives_classes_or_a_message(text):
    with contextlib.suppress(DataError):
        colours = parse_mask_colours(text, "colours.txt")
        assert {index for _, index in colours.indices} - {255} == set(colours.numbers.values())


@given(arrays.arrays(np.uint8, arrays.array_shapes(min_dims=2, max_dims=2)))
def test_any_indices_survive_encoding_and_are_counted(mask):
    assert np.array_equal(Image.open(io.BytesIO(png.encode_indices(mask))), mask)
    assert np.array_equal(masks.count_values(mask), np.bincount(mask.ravel(), minlength=256))
    data = with_palette(np.tile(mask, (2, 2)))
    with contextlib.suppress(BadRecord):
        kept = masks.read_mask(data, formats.read_header(data, 10_000)).png
        assert np.array_equal(Image.open(io.BytesIO(kept)).convert("L"), np.tile(mask, (2, 2)))


@pytest.mark.parametrize(
    ("image", "mask", "given"),
    [
        ("{s}/images/1.jpg", "{s}/masks/1.png", None),
        ("set/images/{s}/1.jpg", "set/masks/{s}/1.png", None),
        ("{s}_images/1.jpg", "{s}_masks/1_mask.png", None),
        ("{s}/images/1.jpg", "{s}/masks/1.png", "."),
        ("images/{s}/1.jpg", "annotations/{s}/1.png", "."),
        ("{s}/1.png", "{s}/1_mask.png", "."),
        ("{s}/1.png", "{s}/1_truth.png", "{id}_truth.png"),
        ("{s}/rgb/1.jpg", "{s}/m/1_m.png", "m/{id}_m.png"),
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_layouts_pair_each_image_with_its_mask_and_keep_the_splits(tmp_path, image, mask, given, packed):
    splits, files = {"train": "train", "val": "validation"}, {}
    for n, folder in enumerate(splits):
        files |= {image.format(s=folder): jpeg(n), mask.format(s=folder): as_png(drawn(n))}
    root = tree(tmp_path, {"a.tgz": tarred(files, "w:gz")}) / "a.tgz" if packed else tree(tmp_path, files)
    found = look(root, masks=root if given == "." else given)
    assert list(found.splits.values()) == list(splits.values()) and not found.rejects
    assert all(np.array_equal(stored(found, name), drawn(n)) for n, name in enumerate(found.names))


def test_a_pattern_may_lead_out_of_the_input_and_classes_called_masks_stay_classes(tmp_path):
    tree(tmp_path, {"a/mask/1.jpg": jpeg(1), "a/no_mask/2.jpg": jpeg(2), "b/1_x.png": as_png(drawn(1))})
    assert look(tmp_path / "a").numbers == {"mask": 0, "no_mask": 1}
    found = look(tmp_path / "a", masks=f"{tmp_path}/b/{{id}}_x.png")
    assert found.names == ["mask/1.jpg"] and "--masks has no annotation" in found.rejects["no_mask/2.jpg"]
    with pytest.raises(DataError, match="holds the images too"):
        look(tmp_path / "b", masks=tmp_path / "b")


@pytest.mark.parametrize(
    ("images", "given"),
    [("", None), ("", ""), ("", "SegmentationClass"), ("JPEGImages", "SegmentationClass")],
)
def test_pascal_voc_is_selected_and_split_by_its_lists(tmp_path, images, given):
    lists = {
        "Segmentation/train": "a",
        "Segmentation/val": "b",
        "Segmentation/trainval": "a\nb",
        "Main/train": "b\nc",
    }
    files = {f"ImageSets/{name}.txt": text for name, text in lists.items()}
    for n, stem in enumerate("abc"):
        files |= {
            f"JPEGImages/{stem}.jpg": jpeg(n),
            f"Annotations/{stem}.xml": voc(("cat", 2, 2, 9, 9), size=(32, 24)),
        }
    for n, stem in enumerate("ab"):
        files |= {
            f"Segmentation{k}/{stem}.png": with_palette(drawn(n + len(k), (0, 8, 255)))
            for k in ("Class", "Object")
        }
    tree(tmp_path, files)
    options = {"masks": None if given is None else tmp_path / given}
    for found in look(tmp_path / images, **options), look(tmp_path / images, {"split": "a=1,b=1"}, **options):
        assert [name[-5] for name in found.names] == ["a", "b"] and not found.rejects
        assert np.array_equal(stored(found, found.names[1]), drawn(6, (0, 8, 255)))
    assert list(look(tmp_path / images, **options).splits.values()) == ["train", "validation"]
    if images:
        both = look(tmp_path / images, boxes=tmp_path / "Annotations", **options)
        assert (both.classes, both.rejects) == ({"a.jpg": ["cat"], "b.jpg": ["cat"]}, {})
        assert np.array_equal(stored(both, "b.jpg"), drawn(6, (0, 8, 255)))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_mask_stays_on_its_object_through_an_exif_turn_and_a_resize(tmp_path, orientation):
    mask, exif = drawn(1, (0, 100, 200)), Image.Exif()
    exif[0x112] = orientation
    photo = as_png(mask, exif=exif)
    shown = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(photo))))
    forms = {"upright": as_png(shown), "tagged": photo} | (
        {"unturned": as_png(mask)} if orientation > 4 else {}
    )
    for name, data in forms.items():
        tree(tmp_path, {f"images/{name}.png": photo, f"masks/{name}.png": data})
    found, small = look(tmp_path), look(tmp_path, resize=12)
    for name in forms:
        assert np.array_equal(stored(found, f"images/{name}.png"), shown)
        assert np.array_equal(stored(small, f"images/{name}.png"), shown[::2, ::2])


def test_masks_go_with_channels_and_a_palette_is_no_channel(tmp_path):
    files = {
        "1_rgb.jpg": jpeg(1),
        "1_nir.png": as_png(pixels(2, channels=1)),
        "1_mask.png": with_palette(drawn(1)),
    }
    channels = ["{id}_rgb.jpg", "{id}_nir.png"]
    found = look(tree(tmp_path, files), channels=channels, masks="{id}_mask.png")
    assert found.image.channels == 4 and np.array_equal(stored(found, "1_rgb.jpg"), drawn(1))
    with pytest.raises(DataError, match="has a palette.*--masks"):
        look(tmp_path, channels=[*channels, "{id}_mask.png"])


def test_a_build_stratifies_renames_and_measures_masks(tmp_path):
    truth = {n: drawn(n, (0, 1, 5, 255) if n < 4 else (0, 1, 2)) for n in range(20)}
    for n, mask in truth.items():
        tree(tmp_path, {f"in/{n}.jpg": jpeg(n), f"masks/{n}.png": with_palette(mask)})
    source = evenshard.Images(
        [tmp_path / "in", f"test={tree(tmp_path / 'new', ['x.jpg'])}"], masks=tmp_path / "masks"
    )
    names = {"0": "soil", "1": "tree", "2": "tree", "5": "pond"}
    result = evenshard.build(
        source, tmp_path / "ds", split={"train": 3, "validation": 1}, label_map=names, quiet=True
    )
    assert (result.manifest.classes, result.manifest.class_numbers) == (("soil", "tree", "pond"), (0, 1, 5))
    for split, ponds in ("train", 3), ("validation", 1):
        records, measured = by_name(tmp_path / "ds", f"{split}-*"), result.statistics[split]["masks"]
        read = np.stack([decoded_by_tensorflow(record[ENCODED][0])[..., 0] for record in records.values()])
        expected = np.stack([truth[int(name[:-4])] for name in records])
        assert np.array_equal(read, np.where(expected == 2, 1, expected))
        assert measured["pixels"] == {
            name: (read == n).sum() for name, n in (("soil", 0), ("tree", 1), ("pond", 5))
        }
        assert measured["images"] == {"soil": len(read), "tree": len(read), "pond": ponds}
        assert measured["ignored_pixels"] == (read == 255).sum()
    (unlabelled,) = by_name(tmp_path / "ds", "test-*").values()
    assert unlabelled[ENCODED] == unlabelled[FORMAT] == []
    assert result.manifest.splits["test"].facts["missing"] == [ENCODED, FORMAT]
    assert "Pixels per class" in (tmp_path / "ds/report.html").read_text()
    assert json.loads((tmp_path / "ds/statistics.json").read_text())["test"]["masks"]["images_without"] == 1


def test_the_report_draws_a_mask_over_its_image():
    from evenshard.format.record_schema import Bands, Pixels
    from evenshard.imaging import preview

    mask, grey = drawn(1, (0, 3)), np.full((24, 32, 3), 100, np.uint8)
    record = {"image/encoded": as_png(grey), "image/height": 24, "image/width": 32, ENCODED: as_png(mask)}
    (picture,) = preview.pictures(record, Pixels(3, "uint8", (Bands(3, "uint8"),)))
    assert (picture[mask == 0] == 100).all()
    assert np.abs(picture[mask == 3] - (np.array(preview.class_colour(3)) + 100) / 2).max() <= 1
