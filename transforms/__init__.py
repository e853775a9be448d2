"""Beam PTransforms: the Read steps give records, which are plain dicts, and `WriteDataset` takes them."""

import importlib
from typing import TYPE_CHECKING, Any

from evenshard.transforms.local_runner import LocalRunner

if TYPE_CHECKING:
    from evenshard.transforms.records import ReadArrays, ReadDataset, ReadImages, ReadTable, StackChannels
    from evenshard.transforms.writing import ComputeStatistics, WriteDataset

__all__ = [
    "ComputeStatistics",
    "LocalRunner",
    "ReadArrays",
    "ReadDataset",
    "ReadImages",
    "ReadTable",
    "StackChannels",
    "WriteDataset",
]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    """Loaded on first use, as a plain build needs none of them."""
    if name not in __all__:
        raise AttributeError(f"module 'evenshard.transforms' has no attribute '{name}'")
    module = "writing" if name in ("ComputeStatistics", "WriteDataset") else "records"
    return getattr(importlib.import_module(f"evenshard.transforms.{module}"), name)
