"""Each kind of image file that people bring."""

import contextlib
import errno
import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path
from unittest.mock import Mock

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from pictures import decoded_by_tensorflow, encoded, jpeg, look, pixels, tree
from PIL import Image, ImageOps

from evenshard import DataError
from evenshard.errors import BadRecord
from evenshard.imaging import decoding, formats


def tiff(array, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, array, **options)
    return file.getvalue()


def png(array):
    return imagecodecs.png_encode(np.ascontiguousarray(array.squeeze()))


def seen(found, name):
    """The record's pixels, as readers give them."""
    row = found.rows[name]
    parts = [
        row.get(f"part{n}") or Path(row[f"part{n}/path"].decode()).read_bytes()
        for n in range(len(found.image.parts))
    ]
    return decoding.decode_record(found.image, parts, row["height"], row["width"])


def passed_through(found, name):
    return not found.rows[name].get("part0")


def test_the_content_decides_the_format(tmp_path):
    image = pixels(1)
    lossless = {
        "png.jpg": png(image),
        "bmp.jpg": encoded(image, "BMP"),
        "webp.jpg": encoded(image, "WEBP", lossless=True),
    }
    others = {"gif.jpg": encoded(image, "GIF"), "lossy.webp": encoded(image, "WEBP", quality=95)}
    jpegs = dict.fromkeys(["a.JPG", "b.jpeg", "c.jfif", "no_suffix", "d.jpg_large", "e.png"], jpeg(1))
    found = look(tree(tmp_path, lossless | others | jpegs))
    assert {name: row["format"] for name, row in found.rows.items()} == (
        dict.fromkeys([*lossless, "gif.jpg"], "png") | dict.fromkeys([*jpegs, "lossy.webp"], "jpeg")
    )
    assert all(np.array_equal(seen(found, name), image) for name in lossless)
    assert all(passed_through(found, name) for name in [*jpegs, "png.jpg"])


def test_damage_is_rejected_by_its_cause(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    whole, lossless = encoded(noise), png(noise)
    bad = {
        "empty.jpg": (b"", "empty"),
        "page.jpg": (b"<!DOCTYPE html><html>404", "HTML"),
        "cut.jpg": (whole[: len(whole) // 2], "cut short"),
        "cut_head.jpg": (whole[:100], "cut short"),
        "hole.jpg": (whole[:2000] + whole[3000:], "damaged"),
        "doubled.jpg": (whole[:3000] + whole[2000:], "damaged"),
        "hidden.jpg": (whole[:20] + b"stray" + whole[20:2000] + whole[3000:], "damaged"),
        "cut.png": (lossless[:-100], "cut short"),
        "flipped.png": (lossless[:500] + b"xx" + lossless[502:], "damaged"),
        "cut.tif": (tiff(noise)[:-500], "cut short"),
        "cut.bmp": (encoded(noise, "BMP")[:-500], "damaged"),
    }
    found = look(tree(tmp_path, {"good.jpg": whole} | {name: data for name, (data, _) in bad.items()}))
    assert list(found.rows) == ["good.jpg"]
    assert {name: cause for name, (_, cause) in bad.items() if cause not in found.rejects[name]} == {}


@pytest.mark.parametrize("progressive", [False, True])
def test_untidy_jpegs_are_kept_in_silence(tmp_path, capfd, progressive):
    whole = encoded(pixels(1), progressive=progressive)
    scan = whole.rindex(b"\xff\xda")
    untidy = {
        "after.jpg": whole + b"trailer\xff\xd8",
        "between.jpg": whole[:20] + b"\x01stray\x00" + whole[20:],
        "before_scan.jpg": whole[:scan] + b"\x00\x01\x02" + whole[scan:],
        "padded.jpg": whole[:-2] + bytes(40) + whole[-2:],
        "fill.jpg": whole[:20] + b"\xff\xff" + whole[20:],
        "jfif2.jpg": whole[:11] + b"\x02" + whole[12:],
    }
    found = look(tree(tmp_path, untidy))
    assert found.rejects == {} and all(passed_through(found, name) for name in untidy)
    assert all(np.array_equal(seen(found, name), decoding.decode_jpeg(whole, 3)) for name in untidy)
    assert capfd.readouterr().err == ""
    assert all(
        np.array_equal(decoded_by_tensorflow(data), decoding.decode_jpeg(whole, 3))
        for data in untidy.values()
    )


def test_damage_is_seen_in_a_jpeg_of_unusual_sampling(tmp_path, shared):
    whole = (shared / "formats/jpeg/fox410.jpg").read_bytes()
    found = look(
        tree(
            tmp_path, {"good.jpg": whole, "cut.jpg": whole[:-5000], "hole.jpg": whole[:-9000] + whole[-4000:]}
        )
    )
    assert passed_through(found, "good.jpg") and set(found.rejects) == {"cut.jpg", "hole.jpg"}


def test_cmyk_is_rgb_and_not_four_bands(tmp_path):
    image = pixels(1)
    cmyk = Image.fromarray(image).convert("CMYK")
    found = look(tree(tmp_path, {"a.jpg": encoded(cmyk), "b.tif": encoded(cmyk, "TIFF")}))
    assert all(np.abs(seen(found, name).astype(int) - image).max() < 12 for name in ("a.jpg", "b.tif"))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("quick", [False, True])
def test_every_orientation_is_stored_upright(tmp_path, format, quick):
    files = {}
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        files[f"{orientation}.img"] = encoded(pixels(1), format, exif=exif, quality=95)
    found = look(tree(tmp_path, files), quick=quick)
    for name, data in files.items():
        shown = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
        assert np.abs(seen(found, name).astype(int) - shown).mean() <= (
            3 if format in ("JPEG", "WEBP") else 0
        )
    assert found.repairs["turned upright"] == 7


@pytest.mark.parametrize(
    ("channels", "dtype"),
    [(1, "uint8"), (2, "uint8"), (4, "uint8"), (1, "uint16"), (3, "uint16"), (4, "uint16")],
)
def test_a_uniform_set_keeps_its_channels_and_depth(tmp_path, channels, dtype):
    images = [pixels(seed, channels=channels, dtype=dtype) for seed in range(3)]
    found = look(tree(tmp_path, {f"{i}.png": png(image) for i, image in enumerate(images)}))
    for i, image in enumerate(images):
        assert passed_through(found, f"{i}.png")
        assert seen(found, f"{i}.png").dtype == dtype and np.array_equal(seen(found, f"{i}.png"), image)


@pytest.mark.parametrize("most", [{"channels": 4}, {"dtype": "uint16"}])
def test_one_stray_file_never_costs_the_rest_a_band(tmp_path, most):
    found = look(tree(tmp_path, {f"{i}.png": png(pixels(i, **most)) for i in range(3)} | {"0a.jpg": jpeg(9)}))
    assert np.array_equal(seen(found, "1.png"), pixels(1, **most))
    assert "most of the set" in found.rejects["0a.jpg"]


def test_the_majority_is_of_the_whole_set_and_not_of_a_batch(tmp_path, monkeypatch):
    monkeypatch.setattr("evenshard.sources.images.arranging._MOST_ROWS", 2)
    alpha = {f"a{i}.png": png(pixels(i, channels=4)) for i in range(2)}
    found = look(tree(tmp_path, alpha | {f"b{i}.jpg": jpeg(i) for i in range(4)}))
    assert found.rejects == {} and all(len(row["moments"]) == 9 for row in found.rows.values())


def test_strays_among_photos_keep_their_bytes_and_are_seen_as_tensorflow_sees_them(tmp_path):
    strays = {
        "grey.jpg": jpeg(1, channels=1),
        "palette.png": encoded(Image.fromarray(pixels(2)).quantize(), "PNG", transparency=0),
        "alpha.png": png(pixels(3, channels=4)),
        "deep.png": png(pixels(4, dtype="uint16")),
    }
    found = look(tree(tmp_path, strays | {f"{i}.jpg": jpeg(i) for i in range(5)}))
    for name, data in strays.items():
        expected = decoded_by_tensorflow(data, 3)
        assert passed_through(found, name) and np.array_equal(seen(found, name), expected)
        assert found.rows[name]["moments"][3:6] == pytest.approx(expected.mean(axis=(0, 1)))
    assert found.repairs["16-bit files read as 8-bit RGB"] == 1


@pytest.mark.parametrize(
    ("channels", "dtype", "planar", "options"),
    [
        (4, "uint8", False, {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
        (4, "uint8", False, {"photometric": "rgb", "extrasamples": ["assocalpha"]}),
        (4, "uint16", True, {"photometric": "minisblack", "planarconfig": "separate"}),
        (7, "uint16", False, {"photometric": "minisblack", "planarconfig": "contig", "tile": (16, 16)}),
        (5, "float32", True, {"photometric": "minisblack", "metadata": {"axes": "CYX"}, "ome": True}),
        (5, "uint8", True, {"metadata": {"axes": "CYX"}, "imagej": True}),
        (6, "int16", True, {"photometric": "minisblack", "compression": "zstd"}),
        (6, "float16", False, {"photometric": "minisblack"}),
        (1, "float32", False, {"byteorder": ">"}),
    ],
)
def test_every_band_of_a_tiff_is_exact(tmp_path, channels, dtype, planar, options):
    image = pixels(1, channels=channels, dtype=dtype)
    found = look(
        tree(tmp_path, {"a.tif": tiff(np.moveaxis(image, 2, 0) if planar else image.squeeze(), **options)})
    )
    assert seen(found, "a.tif").dtype == dtype and np.array_equal(seen(found, "a.tif"), image)
    assert found.rows["a.tif"]["format"] == ("png" if channels == 4 else "raw")


@pytest.mark.parametrize("format", ["GIF", "TIFF", "PNG"])
def test_frames_give_the_first_and_are_counted(tmp_path, format):
    first, *others = (Image.fromarray(pixels(seed, channels=1)[..., 0]) for seed in range(3))
    found = look(
        tree(tmp_path, {"a.img": encoded(first, format, save_all=True, append_images=others)}), pages="first"
    )
    assert np.array_equal(seen(found, "a.img")[..., 0], first)
    assert ["first" in repair for repair in found.repairs] == [True]


def test_no_data_is_left_out_of_the_statistics(tmp_path):
    band = pixels(1, channels=1, dtype="float32")[..., 0]
    band[:5], band[6, 6] = -9999, np.nan
    data = band[band > 0].astype(float)
    tagged = tree(tmp_path / "tagged", {"a.tif": tiff(band, extratags=[(42113, "s", 0, "-9999", True)])})
    plain = tree(tmp_path / "plain", {"a.tif": tiff(band)})
    for found in (look(tagged), look(plain, nodata=-9999)):
        assert found.rows["a.tif"]["moments"] == pytest.approx([len(data), data.mean(), data.std()])


def test_a_huge_image_is_rejected_by_its_header(tmp_path):
    small = png(pixels(1))
    head = b"IHDR" + struct.pack(">II", 20_000, 20_000) + small[24:29]
    huge = small[:12] + head + struct.pack(">I", zlib.crc32(head)) + small[33:]
    assert "--max-pixels" in look(tree(tmp_path, {"a.png": small, "huge.png": huge})).rejects["huge.png"]


@pytest.mark.parametrize("encoding", ["keep", "png", "raw"])
def test_parts_of_mixed_depth_stack_in_the_users_order(tmp_path, encoding):
    colour, depth = jpeg(1), pixels(2, channels=1, dtype="uint16")
    files = {"rgb/cat/1.jpg": colour, "depth/cat/1.png": png(depth)}
    files |= {"rgb/dog/2.jpg": colour, "rgb/dog/3.jpg": colour, "depth/dog/3.png": png(depth[:9])}
    files |= {"rgb/dog/4.jpg": colour, "depth/dog/4.png": png(depth)}
    found = look(
        tree(tmp_path, files),
        channels=["rgb/{id}.jpg", "depth/{id}.png"],
        encoding=encoding,
        nodata=int(depth[0, 0, 0]),
    )
    assert np.array_equal(seen(found, "rgb/cat/1.jpg"), np.dstack([decoded_by_tensorflow(colour), depth]))
    assert found.classes == {"rgb/cat/1.jpg": ["cat"], "rgb/dog/4.jpg": ["dog"]}
    assert found.rows["rgb/cat/1.jpg"]["moments"][:4] == [768, 768, 768, (depth != depth[0, 0]).sum()]
    assert "missing depth/dog/2.png" in found.rejects["rgb/dog/2.jpg"]
    assert "depth/dog/3.png: it is 32×9" in found.rejects["rgb/dog/3.jpg"]


def test_a_tinted_jpeg_is_one_channel_at_full_strength(tmp_path):
    tints = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "yellow": (1, 1, 0)}
    signal = pixels(1, channels=4)
    files = {
        f"a_{name}.jpg": encoded(signal[..., i, None] * np.uint8(tint))
        for i, (name, tint) in enumerate(tints.items())
    }
    found = look(tree(tmp_path, files), channels=[f"{{id}}_{name}.jpg" for name in tints])
    assert np.abs(seen(found, "a_red.jpg").astype(int) - signal).mean(axis=(0, 1)).max() < 4


@pytest.mark.parametrize("colour", [(90, 90, 90), (200, 10, 10)])
def test_a_plain_photo_beside_one_more_channel_keeps_its_three(tmp_path, colour):
    files = {"a.png": png(np.full((24, 32, 3), colour, np.uint8)), "a_nir.png": png(pixels(1, channels=1))}
    assert look(tree(tmp_path, files), channels=["{id}.png", "{id}_nir.png"]).image.channels == 4


def test_the_pattern_that_spells_out_more_takes_the_file(tmp_path):
    image = pixels(1, channels=4)
    found = look(
        tree(tmp_path, {"a.png": png(image[..., :3]), "a_nir.PNG": png(image[..., 3])}),
        channels=["{id}.png", "{id}_nir.png"],
    )
    assert list(found.rows) == ["a.png"] and np.array_equal(seen(found, "a.png"), image)


def test_resizing_by_the_shorter_side_and_exactly(tmp_path):
    image = pixels(1, height=200, width=300)
    tree(
        tmp_path, {"a.png": png(image), "b.jpg": encoded(image), "c.png": png(pixels(2, height=20, width=30))}
    )
    found, expected = look(tmp_path, resize=20), cv2.resize(image, (30, 20), interpolation=cv2.INTER_AREA)
    assert np.array_equal(seen(found, "a.png"), expected) and passed_through(found, "c.png")
    assert np.abs(seen(found, "b.jpg").astype(int) - expected).mean() < 25
    assert found.rows["b.jpg"]["moments"][3:6] == pytest.approx(seen(found, "b.jpg").mean(axis=(0, 1)))
    assert seen(look(tmp_path, resize="40x10"), "b.jpg").shape == (10, 40, 3)


def test_what_an_encoding_cannot_hold_is_refused(tmp_path):
    tree(tmp_path, {"a.png": png(pixels(1, dtype="uint16")), "b.png": png(pixels(1).astype("uint16"))})
    with pytest.raises(DataError, match="holds 8 bits"):
        look(tmp_path, encoding="jpeg")
    assert "does not fit --dtype uint8" in look(tmp_path, encoding="raw", dtype="uint8").rejects["a.png"]
    assert (
        seen(look(tmp_path, encoding="raw", dtype="float32"), "a.png").tolist()
        == pixels(1, dtype="uint16").tolist()
    )


def test_heic_photos_are_stored_upright_as_jpeg(tmp_path):
    """The samples are `pixels(1, 64, 96)` as pillow-heif saves it: as it is, and with EXIF orientation 6."""
    files = {path.name: path.read_bytes() for path in Path(__file__).with_name("samples").glob("*.heic")}
    found, image = look(tree(tmp_path, files | {"cut.heic": files["plain.heic"][:-200]})), pixels(1, 64, 96)
    for name, expected in ("plain.heic", image), ("turned.heic", np.rot90(image, -1)):
        assert found.rows[name]["format"] == "jpeg"
        assert np.abs(seen(found, name).astype(int) - expected).mean() < 4
    assert "damaged" in found.rejects["cut.heic"]


def test_a_heic_photo_with_damaged_metadata_is_read(tmp_path):
    data = (Path(__file__).with_name("samples") / "turned.heic").read_bytes()
    found = look(tree(tmp_path, {"a.heic": data, "b.heic": data.replace(b"Exif", b"E\xe6if", 1)}))
    assert np.array_equal(seen(found, "a.heic"), seen(found, "b.heic"))


def pages_of(*arrays, **options):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for number, array in enumerate(arrays):
            writer.write(array, metadata=None, **options if number else {})
    return file.getvalue()


def test_a_tiffs_pages_are_never_dropped_unasked(tmp_path):
    image = pixels(1, channels=5)
    tree(tmp_path, {"a.tif": pages_of(*np.moveaxis(image, 2, 0))})
    with pytest.raises(DataError, match="5 pages: pass --pages first, or --pages channels"):
        look(tmp_path)
    assert np.array_equal(seen(look(tmp_path, pages="channels"), "a.tif"), image)
    tree(tmp_path, {"a.tif": pages_of(pixels(1), pixels(2, height=30))})
    with pytest.raises(DataError, match="differ in size"):
        look(tmp_path, pages="channels")


@pytest.mark.parametrize("options", [{}, {"subfiletype": 1}])
def test_overviews_are_passed_over(tmp_path, options):
    image = pixels(1, channels=1)[..., 0]
    found = look(tree(tmp_path, {"a.tif": pages_of(image, image[::2, ::2], **options)}))
    assert np.array_equal(seen(found, "a.tif")[..., 0], image)


def test_a_tiff_in_other_colours_gives_rgb_or_is_rejected(tmp_path):
    image = Image.fromarray(pixels(1))
    files = {
        "plain.tif": encoded(image.convert("YCbCr"), "TIFF"),
        "jpeg.tif": tiff(pixels(1), compression="jpeg", compressionargs={"level": 98}),
        "lab.tif": tiff(pixels(1), photometric="cielab"),
    }
    found = look(tree(tmp_path, files))
    assert all(np.abs(seen(found, name).astype(int) - image).mean() < 3 for name in ("plain.tif", "jpeg.tif"))
    assert "Lab" in found.rejects["lab.tif"]


def test_a_band_that_is_no_alpha_is_never_dropped(tmp_path):
    infrared = tiff(pixels(1, channels=4), photometric="rgb", extrasamples=["unspecified"])
    found = look(tree(tmp_path, {"a.tif": infrared, "b.jpg": jpeg(1), "c.jpg": jpeg(2)}))
    assert "4 channels" in found.rejects["a.tif"]


def test_many_files_of_another_depth_are_scaled_or_kept_only_on_request(tmp_path):
    deep = pixels(1, dtype="uint16") // 8
    tree(tmp_path, {"a.png": png(deep), "b.png": png(deep + 1), "c.png": png(pixels(2)), "d.jpg": jpeg(3)})
    with pytest.raises(DataError, match="2 of 4 images have 16 bits.*--bit-depth 16"):
        look(tmp_path)
    assert np.array_equal(seen(look(tmp_path, bit_depth=8), "a.png"), deep >> 8)
    wide = look(tmp_path, bit_depth=16)
    assert np.array_equal(seen(wide, "a.png"), deep) and not wide.rejects
    assert np.array_equal(decoded_by_tensorflow(wide.rows["c.png"]["part0"], 3, "uint16"), pixels(2))


def test_a_jpeg_that_tensorflow_cannot_decode_is_rejected_by_its_header(tmp_path):
    small = jpeg(1)
    at = small.index(b"\xff\xc0") + 5
    huge = small[:at] + struct.pack(">HH", 12_240, 16_320) + small[at + 4 :]
    found = look(tree(tmp_path, {"a.jpg": small, "huge.jpg": huge}), quick=True)
    assert "TensorFlow decodes no JPEG of over 178,956,970: use --resize" in found.rejects["huge.jpg"]


TIGHT_MEMORY = """
import resource, sys, psutil, evenshard
from support import pictures
pictures.look(sys.argv[1] + "/small")
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (60 << 20),) * 2)
for name in "a.png", "b.jpg":
    try:
        print(pictures.look(sys.argv[1] + "/" + name).names)
    except evenshard.DataError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="limits memory as Linux does")
def test_too_little_memory_fails_the_build_and_rejects_nothing(tmp_path):
    large = np.zeros((7000, 7000, 3), np.uint8)
    files = {"a.png": cv2.imencode(".png", large)[1].tobytes(), "b.jpg": encoded(large, progressive=True)}
    tree(tmp_path, files | {"small/a.png": png(pixels(1)), "small/b.jpg": jpeg(1)})
    tests = Path(__file__).parents[1]
    done = subprocess.run(
        [sys.executable, "-c", TIGHT_MEMORY, tmp_path], cwd=tests, capture_output=True, text=True
    )
    assert [line[:27] for line in done.stdout.splitlines()] == ["too little memory to decode"] * 2, done


@pytest.mark.parametrize("error", [OSError(errno.EMFILE, "Too many open files"), ImportError("a codec")])
def test_a_decoder_that_cannot_be_loaded_is_not_the_images_fault(tmp_path, monkeypatch, error):
    monkeypatch.setattr(tifffile, "TiffFile", Mock(side_effect=error))
    with pytest.raises(type(error)):
        look(tree(tmp_path, {"a.tif": tiff(pixels(1)), "b.jpg": jpeg(1)}))


SOUND = [encoded(pixels(1, 8, 8), format) for format in ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM")]


@given(st.sampled_from(SOUND), st.lists(st.tuples(st.integers(0, 700), st.binary(max_size=4)), max_size=4))
def test_any_bytes_give_an_image_as_its_header_says_or_a_reason(data, edits):
    for at, replacement in edits:
        data = data[: at % len(data)] + replacement + data[at % len(data) + 2 :]
    with contextlib.suppress(BadRecord) if edits else contextlib.nullcontext():
        header = formats.read_header(data, 100_000)
        assert formats.decode(data, header).shape == (header.height, header.width, header.channels)
