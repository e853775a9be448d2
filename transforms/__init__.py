"""Beam PTransforms. `WriteDataset` is a whole build; the others are its steps, which share a `Job`."""

from evenshard.steps.job import Job
from evenshard.transforms.dataset import RunJob, WriteDataset, WriteShards
from evenshard.transforms.local_runner import LocalRunner
from evenshard.transforms.planning import Measure, Place, Split
from evenshard.transforms.reading import Inspect, ListInputs

__all__ = [
    "Inspect",
    "Job",
    "ListInputs",
    "LocalRunner",
    "Measure",
    "Place",
    "RunJob",
    "Split",
    "WriteDataset",
    "WriteShards",
]
