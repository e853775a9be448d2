"""Where batches end changes nothing, and a batch's memory is bounded whatever its files decode to."""

import tempfile

import numpy as np
import pytest
from box_samples import voc
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import encoded, jpeg, pixels, tree

import evenshard
from evenshard.format.rope import FileRange
from evenshard.sources.images import arranging, parts
from evenshard.sources.options import Build
from evenshard.steps import dataset_summary, inspection, references
from evenshard.steps.job import Job

FILES = [
    jpeg(1),
    jpeg(2, channels=1),
    encoded(pixels(3, channels=4), "PNG"),
    encoded(pixels(4, channels=1, dtype="uint16"), "PNG"),
    encoded(pixels(5), "TIFF"),
    b"damaged",
]
BOXES = [("cat", 2, 2, 20, 20), ("dog", 20, 10, 60, 50)]
MASK_VALUES = [[0], [0, 255], [255], [0, 3, 255]]


def outcome(source, rows, held=1 << 30):
    """The records, schema and notes of a build in batches of so many rows; or its error."""
    with tempfile.TemporaryDirectory() as work, pytest.MonkeyPatch.context() as patch:
        patch.setattr(arranging, "_MOST_ROWS", rows)
        patch.setattr(parts, "_MOST_HELD", held)
        job = Job.of(source, Build(max_rejects="100%"), work + "/out", local=True, work=work)
        try:
            listed, _, schema, handles = inspection.inspect_here(job)
            summary = dataset_summary.summarize_input(job, listed, schema, handles)
        except evenshard.DataError as error:
            return str(error).partition("\n")[0]
        records = []
        for handle in filter(lambda handle: handle.tally["records"], handles):
            refs = references.Refs(summary, handle).table
            records += job.source.encode(refs, handle.row_data(), schema).joined().to_pylist()
        rejects = sorted(b"".join(handle.rejects() for handle in handles).splitlines())
        return records, schema, rejects, summary.totals["repairs"], sorted(summary.totals["guesses"])


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.sampled_from(FILES), st.lists(st.sampled_from(BOXES), max_size=6)),
        min_size=2,
        max_size=7,
    ),
    st.sampled_from(["folders", "boxes", "labels", "masks"]),
    st.integers(1, 3),
)
def test_batches_of_any_size_give_the_same_dataset(tmp_path_factory, images, kind, rows):
    files = {
        "labels.csv": "file,label,v\n"
        + "".join(f"{n},{len(b)},{n / 4 if n else 7}\n" for n, (_, b) in enumerate(images))
    }
    for n, (data, boxes) in enumerate(images):
        files |= {f"in/c{n % 2}/{n}.png": data, f"boxes/{n}.xml": voc(*boxes, size=(32, 24))}
        files[f"masks/{n}.png"] = encoded(np.resize(np.uint8(MASK_VALUES[len(boxes) % 4]), (24, 32)), "PNG")
    root = tree(tmp_path_factory.mktemp("batches"), files)
    options = {"folders": {}, "boxes": {"boxes": root / "boxes"}, "labels": {"labels": root / "labels.csv"}}
    options["masks"] = {"masks": root / "masks"}
    source = evenshard.Images(root / "in", **options[kind])
    assert outcome(source, rows) == outcome(source, 1000)


def test_converted_images_past_the_limit_wait_in_files(tmp_path, monkeypatch):
    files = {f"{n}.tif": encoded(pixels(n, channels=1, dtype="int32"), "TIFF") for n in range(7)}
    source, fetched = evenshard.Images(tree(tmp_path, files)), []
    in_memory, fetch = outcome(source, 1000), FileRange.fetch
    monkeypatch.setattr(FileRange, "fetch", lambda self: fetched.extend(self.size.tolist()) or fetch(self))
    assert outcome(source, 1000, held=2 * 24 * 32 * 4) == in_memory
    assert fetched == [24 * 32 * 4] * 6 + [0]
