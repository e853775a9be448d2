"""Images, tables and arrays to checked, balanced, indexed TFRecord shards, and fast readers for them."""

import importlib
from typing import TYPE_CHECKING, Any

from evenshard.errors import DataError, EvenshardError, UsageError
from evenshard.sources.arrays.options import Arrays
from evenshard.sources.images.options import Images
from evenshard.sources.tables.options import Table
from evenshard.sources.tfrecords.options import Records
from evenshard.version import VERSION as __version__

if TYPE_CHECKING:
    from evenshard.format.verify import verify
    from evenshard.pipeline.api import Result, build, statistics
    from evenshard.readers.dataset import open_dataset as open
    from evenshard.readers.foreign import open_tfrecords
    from evenshard.readers.tar import open_tar

__all__ = [
    "Arrays",
    "DataError",
    "EvenshardError",
    "Images",
    "Records",
    "Result",
    "Table",
    "UsageError",
    "__version__",
    "build",
    "open",
    "open_tar",
    "open_tfrecords",
    "statistics",
    "verify",
]

# Loaded on first use, so that importing evenshard costs next to nothing.
_LAZY = {
    "build": "pipeline.api:build",
    "statistics": "pipeline.api:statistics",
    "Result": "pipeline.api:Result",
    "verify": "format.verify:verify",
    "open": "readers.dataset:open_dataset",
    "open_tar": "readers.tar:open_tar",
    "open_tfrecords": "readers.foreign:open_tfrecords",
}


def __dir__() -> list[str]:
    return [*__all__, "transforms"]


def __getattr__(name: str) -> Any:
    if name == "transforms":
        return importlib.import_module("evenshard.transforms")
    if name not in _LAZY:
        raise AttributeError(f"module 'evenshard' has no attribute '{name}'")
    module, attribute = _LAZY[name].split(":")
    return getattr(importlib.import_module(f"evenshard.{module}"), attribute)
