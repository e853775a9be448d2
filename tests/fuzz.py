"""Feeds mutated files to the parsers, under a cap on memory: python tests/fuzz.py SECONDS_EACH [TARGET ...]

Every input must end in a result or an EvenshardError. Any other is saved in the temporary folder.
"""

import contextlib
import io
import json
import random
import resource
import signal
import struct
import sys
import tarfile
import tempfile
import time
import traceback
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from support.pictures import encoded, inspected, jpeg, pixels, tarred, tree

import evenshard
from evenshard.common import columns
from evenshard.format import example, example_parse, tfrecord
from evenshard.format.record_schema import Feature
from evenshard.format.rope import Rope

TOKENS = [bytes([byte]) for byte in b'\0\xff"\n\r, /'] + b"-1 1e999 nan null [] {} 7777777777".split()
TOKENS += [b"\xff\xff\xff\x7f", b"9" * 25, "é".encode(), b"\x80" * 9 + b"\x01"]
PHOTOS = {"a.jpg": jpeg(1, height=8, width=8), "b/c.jpg": jpeg(2, height=8, width=8)}


def mutated(data, luck):
    for _ in range(luck.choice([1, 1, 2, 3, 8])):
        at, other = luck.randrange(len(data) + 1), luck.randrange(len(data) + 1)
        new = luck.choice(
            [luck.randbytes(1), luck.choice(TOKENS), data[other : other + luck.randrange(30)], b""]
        )
        data = data[:at] + new + data[at + luck.choice([len(new), len(new), 0, 1, luck.randrange(20)]) :]
    return data


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in PHOTOS.items():
            info = zipfile.ZipInfo(name)
            field = struct.pack("<BI", 1, zlib.crc32(name.encode())) + f"é{name}".encode()
            info.extra = struct.pack("<HH", 0x7075, len(field)) + field  # the Unicode Path
            archive.writestr(info, data, zipfile.ZIP_DEFLATED)


def images():
    exif, image = Image.Exif(), pixels(1, 8, 8)
    exif[0x112] = 6
    found = [encoded(image, kind, exif=exif) for kind in ("JPEG", "PNG", "TIFF", "WEBP")]
    return (
        found + [encoded(image, kind) for kind in ("GIF", "BMP", "PPM")] + [encoded(image, progressive=True)]
    )


def resummed(tar):
    """With sound header checksums, so that a mutation reaches what lies behind them."""
    blocks = [tar[at : at + 512] for at in range(0, len(tar), 512)]
    return b"".join(
        b[:148] + b"%06o\0 " % (sum(b[:148] + b[156:]) + 256) + b[156:] if b[257:262] == b"ustar" else b
        for b in blocks
    )


FEATURES = [
    Feature("i", "int64", "int64", (None,)),
    Feature("f", "float32", "float"),
    Feature("s", "string", "bytes"),
]
COLUMNS = {"i": pa.array([[1, -2, 300]]), "f": pa.array([1.5], pa.float32()), "s": pa.array(["text"])}
(EXAMPLE,) = example.examples(map(example.feature, COLUMNS, COLUMNS.values())).joined().to_pylist()


def framed(payload):
    data, offsets = columns.unbinary(tfrecord.framed(Rope.of(pa.array([EXAMPLE] * 70 + [payload]))).joined())
    tfrecord.seal(data, offsets)
    return data.tobytes()


def source(kind, name, wrap=bytes, **options):
    return lambda folder, data: inspected(kind(tree(folder, {name: wrap(data)}) / name, **options))


def beside(option, name):
    def run(folder, data):
        tree(folder, {name: data})
        inspected(evenshard.Images(folder / "photos", **{option: folder / name.split("/")[0]}))

    return run


def masked(folder, data):
    tree(folder, {"images/a.jpg": PHOTOS["a.jpg"], "masks/a.png": data})
    inspected(evenshard.Images(folder / "images", masks=folder / "masks"))


def masks():
    size = Image.open(io.BytesIO(PHOTOS["a.jpg"])).size
    grey = Image.fromarray((np.indices(size[::-1]).sum(0) % 3).astype(np.uint8))
    return [saved(lambda f, mode=mode: grey.convert(mode).save(f, "PNG")) for mode in ("L", "P")]


def parquet(file):
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["x", "y"]}}
    rows = [{"image": {"bytes": data, "path": name}, "label": 1} for name, data in PHOTOS.items()]
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), file, compression="none")


def webdataset(data):
    return tarred({"a.jpg": PHOTOS["a.jpg"], "a.json": data, "a.txt": data[:20]})


BOX = "<xmin>1</xmin><ymin>1</ymin><xmax>5.5</xmax><ymax>6</ymax>"
COCO = {
    "images": [{"id": 1, "file_name": "a.jpg", "width": 8, "height": 8}],
    "annotations": [{"image_id": 1, "category_id": 2, "bbox": [1, 1, 3, 3], "area": 9, "iscrowd": 0}],
    "categories": [{"id": 2, "name": "x"}],
}
ARRAY = np.arange(24, dtype="f4").reshape(4, 2, 3)
LONG = PHOTOS | {"d" * 120 + "/e.jpg": b""}
# Each is a function of a folder and the bytes, and some sound bytes to start from.
TARGETS = {
    "image": (source(evenshard.Images, "a.jpg"), images()),
    "tar": (
        source(evenshard.Images, "a.tar", resummed),
        [tarred(LONG, format=f)[:6144] for f in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)],
    ),
    "packed": (
        source(evenshard.Images, "a.zip"),
        [saved(zipped), tarred(PHOTOS, "w:gz"), tarred(PHOTOS, "w:xz")],
    ),
    "list": (beside("list", "list.txt"), [b"a.jpg 1\nb/c.jpg 2\n", b"a\nc,x y\n"]),
    "labels": (
        beside("labels", "labels.csv"),
        [b"id,label,age\na,1 2,3.5\nc,2,\n", b"a.jpg;0;1\nc.jpg;1;1\n"],
    ),
    "jsonl": (
        beside("labels", "labels.jsonl"),
        [
            b'{"file_name": "a.jpg", "label": ["x"], "v": [1.5, 2]}\n{"file_name": "b/c.jpg", "label": ["y"]}\n'
        ],
    ),
    "mask": (masked, masks()),
    "parquet": (source(evenshard.Images, "a.parquet"), [saved(parquet)]),
    "webdataset": (source(evenshard.Images, "a.tar", webdataset), [b'{"label": 1, "n": [1, 2.5], "s": "x"}']),
    "heic": (
        source(evenshard.Images, "a.heic"),
        [path.read_bytes() for path in Path(__file__).parent.glob("imaging/samples/*.heic")],
    ),
    "voc": (
        beside("boxes", "voc/a.xml"),
        [
            f"<annotation><size><width>8</width><height>8</height></size><object><name>x</name><bndbox>{BOX}</bndbox></object></annotation>".encode()
        ],
    ),  # noqa: E501
    "coco": (beside("boxes", "coco.json"), [json.dumps(COCO).encode()]),
    "yolo": (beside("boxes", "yolo/a.txt"), [b"0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.9 0.1 0.5 0.9\n"]),
    "box-csv": (
        beside("boxes", "boxes.csv"),
        [b"filename,class,xmin,ymin,xmax,ymax\na.jpg,x,1,1,5,6\nc.jpg,y,0,0,2,2\n"],
    ),
    "csv": (
        source(evenshard.Table, "a.csv", label="-1"),
        [
            b'a,b,c\n1,"x\ny",u\n2.5,NA,v\n',
            b"1 2.5 0\n3 4.5 1\n",
            b"T\n\na;b\n1,5;x\n2,5;y\n",
            b'a,b\n  "p ""q"", r" ,1\n"""",2\n',
        ],
    ),
    "npy": (
        source(evenshard.Arrays, "a.npy"),
        [
            saved(lambda f: np.save(f, ARRAY)),
            saved(lambda f: np.savez(f, x=ARRAY)),
            saved(lambda f: np.savez_compressed(f, x=ARRAY)),
        ],
    ),
    "tfrecord": (source(evenshard.Records, "a.tfrecord"), [framed(EXAMPLE)[-2 * (len(EXAMPLE) + 16) :]]),
    "zlib": (source(evenshard.Records, "a.tfrecord"), [zlib.compress(framed(EXAMPLE))]),
    "example": (lambda _, data: example_parse.parse(pa.array([EXAMPLE] * 70 + [data]), FEATURES), [EXAMPLE]),
    "records": (source(evenshard.Records, "a.tfrecord", framed), [EXAMPLE]),
}


def main(seconds, *names):
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
    signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
    faults, luck = set(), random.Random()
    for name in names or TARGETS:
        (run, seeds), until, count = TARGETS[name], time.monotonic() + float(seconds), 0
        with tempfile.TemporaryDirectory() as scratch:
            tree(Path(scratch, "photos"), PHOTOS)
            for seed in seeds:
                run(Path(scratch), seed)
            while time.monotonic() < until:
                data, count = mutated(luck.choice(seeds), luck), count + 1
                signal.alarm(30)
                try:
                    with contextlib.suppress(evenshard.EvenshardError):
                        run(Path(scratch), data)
                except Exception as error:
                    ours = [
                        f
                        for f in traceback.extract_tb(error.__traceback__)
                        if "site-packages" not in f.filename
                    ]
                    if (place := f"{ours[-1].filename}:{ours[-1].lineno}") not in faults:
                        faults.add(place)
                        path = Path(tempfile.gettempdir(), f"evenshard-fuzz-{name}-{len(faults)}")
                        path.write_bytes(data)
                        print(f"{path}: {place}: {error!r:.200}", flush=True)
        print(f"{name}: {count:,} inputs", flush=True)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
