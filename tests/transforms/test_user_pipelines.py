"""Records go through Beam's own steps and come from other libraries, and keep their meaning."""

import traceback

import apache_beam as beam
import numpy as np
import pytest
from pictures import encoded, jpeg, shard_bytes, tree

import evenshard
from evenshard import DataError, Images, UsageError
from evenshard.sources.records import iterables
from evenshard.transforms import LocalRunner, ReadDataset, ReadImages, StackChannels, WriteDataset

HALVES = {"split": "a=1,b=1"}


def build(source, output, **options):
    return evenshard.build(source, output, quiet=True, **options)


def write(steps, output, **options):
    """`steps` is a PTransform that gives records, or a list of records."""
    with beam.Pipeline("FnApiRunner") as pipeline:
        (
            pipeline
            | (beam.Create(steps) if isinstance(steps, list) else steps)
            | WriteDataset(output, **options)
        )
    return output


def names(folder, split):
    return set(evenshard.open(folder, split).names())


@pytest.fixture(scope="module")
def ready_made(tmp_path_factory):
    files = [f"{split}/c{n % 2}/{n}.jpg" for split in ("train", "test") for n in range(4)]
    return tree(tmp_path_factory.mktemp("input"), files)


def test_a_step_that_forgets_the_origin_cannot_move_test_images_into_train(ready_made, tmp_path):
    forgetful = ReadImages(ready_made) | beam.Map(lambda r: {"image": r["image"], "label": r["label"]})
    with pytest.raises(Exception, match="ready-made splits"):
        write(forgetful, tmp_path)


def test_a_function_that_sets_its_own_origin_keeps_the_ready_made_split(ready_made, tmp_path):
    build(Images(ready_made), tmp_path, map=lambda r: {"image": r["image"], "origin": r["name"].upper()})
    assert len(names(tmp_path, "train")) == len(names(tmp_path, "test")) == 4


def test_records_that_are_split_anew_need_an_origin_in_all_or_in_none(tmp_path):
    records = [{"x": n, "split": "train"} | ({"origin": "o"} if n else {}) for n in range(4)]
    with pytest.raises(Exception, match="has neither"):
        write(records, tmp_path, **HALVES)


def test_two_reads_are_flattened_grouped_by_origin_and_written_twice(tmp_path):
    tree(tmp_path, [f"{folder}/{folder}{n % 2}/{n}.jpg" for folder in "pq" for n in range(4)])
    with beam.Pipeline("FnApiRunner") as pipeline:
        records = [pipeline | folder >> ReadImages(tmp_path / folder) for folder in "pq"] | beam.Flatten()
        records | "straight" >> WriteDataset(tmp_path / "straight", **HALVES)
        grouped = records | beam.GroupBy(lambda record: record["origin"]) | beam.FlatMap(lambda pair: pair[1])
        grouped | "grouped" >> WriteDataset(tmp_path / "grouped", **HALVES)
    assert shard_bytes(tmp_path / "grouped") == shard_bytes(tmp_path / "straight")
    data = evenshard.open(tmp_path / "grouped", "a")
    assert sorted(data.classes[record["label"]] for record in data) == ["p0", "p1", "q0", "q1"]


def test_a_record_with_none_of_several_labels_survives_being_read(tmp_path):
    records = [{"name": str(n), "image": jpeg(n), "label": ["a", "b"][: n % 3]} for n in range(6)]
    records.append({"name": "new", "image": jpeg(6), "split": "test"})
    first = write(records, tmp_path / "first")
    assert shard_bytes(write(ReadDataset(first), tmp_path / "second")) == shard_bytes(first)


def test_one_hot_labels_are_not_taken_for_lists_of_classes(tmp_path):
    records = [{"name": str(n), "x": n, "label": np.eye(3, dtype=int)[n]} for n in range(3)]
    with pytest.raises(Exception, match="argmax"):
        write(records, tmp_path / "classes")
    assert evenshard.open(write(records, tmp_path / "ds", regression=True))["2"]["label"].tolist() == [
        0,
        0,
        1,
    ]


def test_names_groups_and_splits_are_taken_as_pandas_holds_them(tmp_path):
    records = [{"name": b"r%d" % n, "x": n, "group": [1, 1.0, 2, 2.0][n], "split": np.nan} for n in range(4)]
    write(records, tmp_path, split="a=3,b=1")
    assert sorted(sorted(names(tmp_path, split)) for split in "ab") == [["r0", "r1"], ["r2", "r3"]]


def test_a_split_that_is_no_name_names_its_record(tmp_path):
    with pytest.raises(Exception, match='the record r: "0" cannot name a split'):
        write([{"name": "r", "x": 1, "split": 0}], tmp_path)


def test_stacking_names_the_record_whose_image_is_damaged():
    cut = encoded(np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8))[:1500]
    with (
        pytest.raises(Exception, match="the record cut: a JPEG cut"),
        beam.Pipeline("FnApiRunner") as pipeline,
    ):
        pipeline | beam.Create([beam.Row(name="cut", image=cut)]) | StackChannels()


def test_an_error_in_a_beam_step_keeps_its_type_and_traceback(ready_made, tmp_path):
    def divide(record):
        return 1 / 0

    with pytest.raises(ZeroDivisionError) as raised, beam.Pipeline(LocalRunner()) as pipeline:
        pipeline | ReadImages(ready_made) | beam.Map(divide) | WriteDataset(tmp_path)
    assert "in divide" in "".join(traceback.format_exception(raised.value))


def test_beams_default_runner_writes_what_it_is_given_where_it_has_no_prism(
    ready_made, tmp_path, monkeypatch
):
    from apache_beam.runners.portability.prism_runner import PrismRunner

    def unavailable(*_):
        raise OSError("Beam would download Prism")

    monkeypatch.setattr(PrismRunner, "run_pipeline", unavailable)
    with beam.Pipeline(argv=[]) as pipeline:
        pipeline | ReadImages(ready_made) | beam.Filter(lambda r: r["label"] == "c0") | WriteDataset(tmp_path)
    assert len(names(tmp_path, "train")) == len(names(tmp_path, "test")) == 2


def test_beams_bundle_based_runner_builds_and_updates(ready_made, tmp_path):
    shares = {"split": {"train": 0.5, "test": 0.5}, "resplit": True}
    evenshard.build(evenshard.Images(ready_made), tmp_path / "local", quiet=True, **shares)
    for options in (shares, {"update": True}):
        with beam.Pipeline("BundleBasedDirectRunner") as pipeline:
            pipeline | WriteDataset(evenshard.Images(ready_made), tmp_path / "ds", **options)
        assert names(tmp_path / "ds", "test") == names(tmp_path / "local", "test")


def test_another_tools_records_are_read(shared, tmp_path):
    path = shared / "tfx_records/penguin/data/Split-eval/data_tfrecord-00000-of-00001.gz"
    data = evenshard.open(write(ReadDataset(path), tmp_path, label="species"))
    assert (len(data), data.classes) == (100, ["0", "1", "2"])


def saved(source, folder, mapped=False, **options):
    result = iterables.save(source, str(folder), mapped, **options)
    return [item for chunk in result.chunks for item in chunk.items()], result


def test_a_pytorch_dataset_ends_at_its_length_and_saves_only_each_row(tmp_path):
    import torch

    class Rows(torch.utils.data.Dataset):
        table = torch.arange(100_000.0).reshape(-1, 10)

        def __len__(self):
            return 5

        def __getitem__(self, index):
            return {"x": self.table[index]}

    for mapped, kind in ((False, np.ndarray), (True, torch.Tensor)):
        items, result = saved(Rows(), tmp_path, mapped)
        assert [item["x"][0] for item in items] == [0, 10, 20, 30, 40] and isinstance(items[4]["x"], kind)
        assert sum(chunk.bytes for chunk in result.chunks) < 5000


def test_hugging_face_classes_keep_their_names_in_lists_and_under_any_key(tmp_path):
    import datasets

    classes = datasets.ClassLabel(names=["dog", "cat"])
    features = datasets.Features({"label": datasets.Sequence(classes), "fine": classes})
    train = datasets.Dataset.from_dict({"label": [[1], [0, 1]], "fine": [1, -1]}, features)
    items, _ = saved(train.to_iterable_dataset(), tmp_path)
    assert [item["label"] for item in items] == [["cat"], ["dog", "cat"]]
    splits = datasets.DatasetDict(train=train, test=train.remove_columns("fine"))
    items, result = saved(splits, tmp_path, label="fine")
    assert [item.get("fine") for item in items] == ["cat", None, None, None]
    assert result.class_numbers == {"dog": 0, "cat": 1}


def test_one_record_is_no_source_and_one_value_is_no_record(tmp_path):
    with pytest.raises(UsageError, match="put one record in a list"):
        build({"name": "a", "x": 1}, tmp_path)
    with pytest.raises(DataError, match="a record is a dict"):
        build([1], tmp_path)
