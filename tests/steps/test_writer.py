"""A shard holds its records in the planned order, however their bytes reached the writer."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pictures import payloads

import evenshard
from evenshard import storage
from evenshard.common import columns
from evenshard.format import tfrecord
from evenshard.format.rope import Rope
from evenshard.plan import partitions
from evenshard.sources.options import Build
from evenshard.steps import shard_fragments, writer
from evenshard.steps.job import Job

SIZES = st.lists(st.sampled_from([0, 1, 300, 3000, 40_000]), min_size=1, max_size=6)


@given(
    st.lists(SIZES, min_size=1, max_size=4),
    st.booleans(),
    st.sampled_from([1, 5000, 10**7]),
    st.integers(0, 99),
)
def test_pieces_of_any_size_make_the_planned_shards(batches, local, stretch, seed):
    random, wanted, sent = np.random.default_rng(seed), {}, {}
    turns = iter(random.permutation(sum(map(len, batches))))
    with tempfile.TemporaryDirectory() as work, pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "_STRETCH", stretch)
        patch.setattr(writer, "_WINDOW", 4000)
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
            shard, own = (
                writer.write_shard(job, work, f"{number}.tfrecord", blocks),
                range(number, len(wanted), 2),
            )
            assert payloads(Path(work, shard.file)) == [wanted[turn] for turn in own]
            assert columns.unpack(storage.read(f"{work}/{shard.names}"))["name"].to_pylist() == list(
                map(str, own)
            )
