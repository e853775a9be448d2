"""own_steps.py map|pipeline PHOTOS OUTPUT [BEAM FLAGS]: a build with functions that workers cannot import."""

import sys

import apache_beam as beam
import numpy as np
from apache_beam.options.pipeline_options import PipelineOptions

import evenshard
from evenshard.transforms import LocalRunner, ReadImages, WriteDataset

OPTIONS = {"split": {"train": 0.75, "validation": 0.25}, "shards": 2}


def is_wanted(record):
    return not record["name"].endswith("0.jpg")


def with_brightness(record):
    return record | {"image": [record["image"], np.asarray(record["image"]).max(axis=2)]}


def add_steps(pipeline, photos, output):
    records = pipeline | ReadImages(photos) | beam.Filter(is_wanted) | beam.Map(with_brightness)
    return records | WriteDataset(output, **OPTIONS)


def main(way, photos, output, *flags):
    if way == "map":
        function = lambda record: with_brightness(record) if is_wanted(record) else None  # noqa: E731
        evenshard.build(evenshard.Images(photos), output, map=function, beam_args=list(flags), **OPTIONS)
    else:
        with (
            beam.Pipeline(options=PipelineOptions(flags))
            if flags
            else beam.Pipeline(LocalRunner()) as pipeline
        ):
            add_steps(pipeline, photos, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
