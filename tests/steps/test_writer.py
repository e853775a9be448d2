"""A shard holds its records in the planned order, however their bytes reached the writer."""

import tempfile
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pictures import payloads, tree

import evenshard
from evenshard import storage
from evenshard.common import columns
from evenshard.format import tfrecord
from evenshard.format.rope import Rope
from evenshard.plan import partitions
from evenshard.sources.options import Build
from evenshard.steps import row_gathering, shard_fragments, writer, writing
from evenshard.steps.job import Job
from evenshard.transforms import WriteDataset

SIZES = st.lists(st.sampled_from([0, 1, 300, 3000, 40_000]), min_size=1, max_size=6)


@given(
    st.lists(SIZES, min_size=1, max_size=4),
    st.booleans(),
    st.sampled_from([1, 5000, 10**7]),
    st.integers(0, 99),
)
def test_fragments_of_any_size_make_the_planned_shards(batches, local, stretch, seed):
    random, wanted, sent = np.random.default_rng(seed), {}, {}
    turns = iter(random.permutation(sum(map(len, batches))))
    with tempfile.TemporaryDirectory() as work, pytest.MonkeyPatch.context() as patch:
        patch.setattr(shard_fragments, "_STRETCH", stretch)
        patch.setattr(shard_fragments, "_WINDOW", 4000)
        job = Job.of(evenshard.Records(work), Build(), work, local, work)
        for batch, sizes in enumerate(batches):
            values, turn = list(map(random.bytes, sizes)), np.array([next(turns) for _ in sizes])
            wanted |= dict(zip(turn.tolist(), values, strict=True))
            storage.write(path := f"{work}/{batch}", *values)
            mapped = storage.load(path)
            records = tfrecord.framed(Rope.of(columns.binary(mapped, columns.offsets_of(sizes))))
            places = partitions.made(
                partitions.PLACE, row=np.arange(len(turn)), shard=turn % 2, position=turn // 2
            )
            found = shard_fragments.cut(
                records.left_in(path, mapped), pa.array(turn).cast(pa.string()), places
            )
            for shard, block in zip(found, job.send(list(found.values())), strict=True):
                sent.setdefault(shard, []).append(block)
        for number, blocks in sent.items():
            with tempfile.NamedTemporaryFile() as spool:
                records = shard_fragments.records_of(blocks, spool)
                (shard,) = writer.write_shards(work, [f"{number}.tfrecord"], 100, records)
            own = range(number, len(wanted), 2)
            assert payloads(Path(work, shard.file)) == [wanted[turn] for turn in own]
            assert columns.unpack(storage.read(f"{work}/{shard.names}"))["name"].to_pylist() == list(
                map(str, own)
            )


@pytest.mark.parametrize("shuffle", [True, False])
def test_gathered_rows_and_shared_tasks_give_the_same_files(tmp_path, monkeypatch, shuffle):
    for part in range(5):
        # Only some batches have a gap, or lack the label.
        rows = (f"{n if n % 50 or part else ''},word {n % 7},{n / 3},{n % 3}\n" for n in range(200))
        tree(tmp_path / "in", {f"{part}.csv": "a,b,c,y\n" + "".join(rows)})
    tree(tmp_path, {"test.csv": "a,b,c\n" + "1,word,2.5\n" * 40})
    source = evenshard.Table([tmp_path / "in", f"test={tmp_path}/test.csv"], label="y")

    def built(name):
        with beam.Pipeline("FnApiRunner") as pipeline:  # in this process, where the limits are changed
            pipeline | WriteDataset(source, tmp_path / name, shards=7, shuffle=shuffle)
        return evenshard.verify(tmp_path / name).splits

    plain = built("plain")
    monkeypatch.setattr(writing, "_FEW_BLOCKS", 1), monkeypatch.setattr(writing, "_LEAST_TASKS", 3)
    shared = built("shared")
    monkeypatch.setattr(row_gathering, "_TAKE_BYTES", 0), monkeypatch.setattr(shard_fragments, "cut", None)
    (
        monkeypatch.setattr(row_gathering, "_STRETCH", 20_000),
        monkeypatch.setattr(row_gathering, "_WINDOW", 3000),
    )
    assert plain == shared == built("gathered")
