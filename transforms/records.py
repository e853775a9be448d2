"""The PTransforms that give records."""

import dataclasses
import os
from typing import Any, ClassVar

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions

from evenshard import storage
from evenshard.common import option_spec
from evenshard.common.formatting import some
from evenshard.errors import BadRecord, DataError, UsageError
from evenshard.format.manifest import MANIFEST, Manifest, read_manifest
from evenshard.sources.arrays.options import Arrays
from evenshard.sources.images.options import Images
from evenshard.sources.options import Build, SourceOptions
from evenshard.sources.records.images import ImageMaker
from evenshard.sources.records.keys import as_record, key_for, name_of
from evenshard.sources.tables.options import Table
from evenshard.sources.tfrecords.options import Records
from evenshard.steps.reading_records import Reader
from evenshard.transforms import lifetime
from evenshard.transforms.running import One
from evenshard.transforms.staging import Emit, ReadBatches


@dataclasses.dataclass(frozen=True)
class ReadBefore:
    """What a writer further on needs of a Read step."""

    source: SourceOptions
    findings: tuple[beam.PCollection, ...]  # its Upstream, and what became of each batch


def reads_before(records: beam.PCollection) -> list[ReadBefore]:
    """The Read steps from which these records descend."""
    reads, seen, waiting = [], set[int](), [records]
    while waiting:
        if id(value := waiting.pop()) not in seen:
            seen.add(id(value))
            if read := getattr(value, "evenshard_read", None):
                reads.append(read)
            elif getattr(value, "producer", None):
                waiting += reversed(value.producer.inputs)
    return reads


class _Read(beam.PTransform):
    Options: ClassVar[type[SourceOptions]]

    def __init__(self, input: Any, *, keep_na: bool = False, **options: Any) -> None:
        super().__init__()
        if unknown := set(options) - {name for name, _, _ in self.Options.flags()}:
            raise UsageError(f"{type(self).__name__} has no option {min(unknown)}")
        self.source, self.keep_na = self.Options(input, **options), keep_na  # type: ignore[call-arg]

    def _input(self) -> tuple[SourceOptions, Manifest | None]:
        return self.source, None

    def expand(self, begin: Any) -> beam.PCollection:
        pipeline, (source, manifest) = begin.pipeline, self._input()
        if isinstance(begin, beam.PCollection):
            raise UsageError(
                f"{type(self).__name__} starts a pipeline, and would pass over the PCollection before it"
            )
        local, work = lifetime.is_local(pipeline), lifetime.scratch_for(pipeline)
        reader = Reader.of(source, Build(keep_na=self.keep_na), work, local, work)
        elsewhere = not local and any(map(storage.is_remote, reader.job.inputs))
        if elsewhere and not pipeline.options.view_as(GoogleCloudOptions).temp_location:
            raise UsageError(
                f"{type(self).__name__} needs a folder that all workers reach: pass --temp_location"
            )
        reader = dataclasses.replace(reader, manifest=manifest)
        batches, summary, upstream = begin | ReadBatches(reader)
        emitted = batches | beam.ParDo(Emit(pipeline, reader), One(summary)).with_outputs(
            "outcomes", main="records"
        )
        records = emitted.records
        records.evenshard_read = ReadBefore(source, (upstream, emitted.outcomes))
        return records


class ReadImages(_Read):
    """Takes the arguments of `evenshard.Images`, and gives a record for each image."""

    Options = Images


class ReadTable(_Read):
    """Takes the arguments of `evenshard.Table`, and gives a record for each row."""

    Options = Table


class ReadArrays(_Read):
    """Takes the arguments of `evenshard.Arrays`, and gives a record for each row."""

    Options = Arrays


class ReadDataset(_Read):
    """The records of a dataset, of all its splits or of one; or those of another tool's TFRecords."""

    Options = Records

    def __init__(self, path: str | os.PathLike[str], split: str | None = None, **options: Any) -> None:
        super().__init__(path, **options)
        self.split = split and option_spec.split_name(split)

    def _input(self) -> tuple[SourceOptions, Manifest | None]:
        assert isinstance(self.source, Records)
        folder, *others = (each.path for each in self.source.input)
        if others or not storage.stat(storage.join(folder, MANIFEST)):
            if self.split:
                raise UsageError(f"split: {folder} is no dataset, so name that split's files")
            return self.source, None
        manifest = read_manifest(folder)
        if self.split and self.split not in manifest.splits:
            raise DataError(f"{folder} has no split {self.split}, only {some(manifest.splits)}")
        shards = {
            name: [storage.join(folder, manifest.root, shard.file) for shard in split.shards]
            for name, split in manifest.splits.items()
            if self.split in (None, name)
        }
        return dataclasses.replace(self.source, input=shards), manifest


class StackChannels(beam.PTransform):
    """Makes each record's `image` one decoded array, of height × width × channels."""

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        return records | beam.Map(stack_channels)


def stack_channels(element: Any) -> Any:
    """Beam would take narrower annotations as type hints, and refuse rows."""
    record = as_record(element, "an element")
    key = key_for("image", record)
    try:
        return record | {key: ImageMaker(Images("records")).stacked(record.get(key))}
    except (BadRecord, DataError) as error:
        raise DataError(f"StackChannels: the record {name_of(record)}: {error}") from None
