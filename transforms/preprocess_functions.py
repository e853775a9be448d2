"""The preprocessing functions that TensorFlow Transform traces: ours for --normalize, and the user's."""

import dataclasses
import functools
import os
import sys
import traceback
import types
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_transform as tft

from evenshard.common.hashing import digest
from evenshard.errors import UsageError
from evenshard.steps.preprocessing.scales import Scale

Tensors = dict[str, Any]
MAX_VOCABULARY = 1_000_000
# Columns that are scaled as one matrix. Tracing costs by the operation, and loading by the inputs of each output.
_STACKED = 32


@dataclasses.dataclass(frozen=True)
class Normalize:
    scales: dict[str, Scale]
    texts: tuple[str, ...]

    def __call__(self, inputs: Tensors) -> Tensors:
        outputs, scalars = dict(inputs), defaultdict(list)
        for name, scale in self.scales.items():
            if inputs[name].shape.rank == 1:
                scalars[inputs[name].dtype].append(name)
            else:
                outputs[name] = _z_score(inputs[name], *scale)
        for names in [
            same[i : i + _STACKED] for same in scalars.values() for i in range(0, len(same), _STACKED)
        ]:
            mean, deviation = (
                np.concatenate(part) for part in zip(*map(self.scales.get, names), strict=True)
            )
            matrix = _z_score(tf.stack([inputs[name] for name in names], axis=1), mean, deviation)
            outputs.update(zip(names, tf.unstack(matrix, axis=1), strict=True))
        for name in self.texts:
            outputs[name] = tft.compute_and_apply_vocabulary(
                inputs[name], top_k=MAX_VOCABULARY, num_oov_buckets=1, vocab_filename=vocabulary_name(name)
            )
        return outputs


def _z_score(values: Any, mean: np.ndarray, deviation: np.ndarray) -> Any:
    scores = tf.cast((tf.cast(values, tf.float64) - mean) / deviation, tf.float32)
    return tf.where(tf.math.is_nan(scores), 0.0, scores)


def vocabulary_name(column: str) -> str:
    """The column's own name, where that is safe as a file's."""
    safe = "".join(c if c.isascii() and c.isalnum() else "_" for c in column[:100])
    return safe if safe == column else f"{safe}_{digest(column.encode())[:8]}"


@dataclasses.dataclass(frozen=True)
class Script:
    path: str
    code: bytes

    def __call__(self, inputs: Tensors) -> Tensors:
        try:
            outputs = _loaded(self.path, self.code)(dict(inputs))
        except UsageError:
            raise
        except Exception as error:
            lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == self.path]
            hint = f" (the inputs are {', '.join(list(inputs)[:30])})" * isinstance(error, KeyError)
            place = f" line {lines[-1]}" if lines else ""
            raise UsageError(
                f"{self.path}{place}: {type(error).__name__}: {str(error)[:1000]}{hint}"
            ) from None
        kinds = (tf.Tensor, tf.SparseTensor, tf.RaggedTensor)
        if (
            not isinstance(outputs, dict)
            or not outputs
            or not all(isinstance(v, kinds) for v in outputs.values())
        ):
            raise UsageError(
                f"{self.path}: preprocessing_fn must return a dict of tensors, not {outputs!r:.200}"
            )
        return outputs


@functools.lru_cache(1)
def _loaded(path: str, code: bytes) -> Callable[[Tensors], Tensors]:
    module = sys.modules["evenshard_preprocess"] = types.ModuleType("evenshard_preprocess")
    module.__file__ = path
    sys.path.append(os.path.dirname(path))  # for the modules beside it
    exec(compile(code, path, "exec"), module.__dict__)
    if not callable(getattr(module, "preprocessing_fn", None)):
        raise UsageError(f"{path} defines no preprocessing_fn(inputs)")
    return module.preprocessing_fn


def _parsed(texts: Any) -> Any:
    if isinstance(texts, tf.SparseTensor):
        return texts.with_values(_parsed(texts.values))
    return tf.strings.to_number(tf.where(texts == "", "nan", texts), tf.float64)


@dataclasses.dataclass
class Storable:
    """Gives a function's outputs the types that an Example has, and notes which are just its inputs."""

    function: Callable[[Tensors], Tensors]
    protected: frozenset[str]
    decimals: frozenset[str]  # the inputs that are float64, fed as text
    unchanged: set[str] = dataclasses.field(default_factory=set)

    def __call__(self, given: Mapping[str, Any]) -> Tensors:
        inputs = {name: _parsed(fed) if name in self.decimals else fed for name, fed in given.items()}
        outputs = {}
        for name, value in self.function(inputs).items():
            if value is inputs.get(name):
                self.unchanged.add(name)
            elif name in self.protected:
                raise UsageError(
                    f'preprocessing_fn changes "{name}", which readers rely on: use another name'
                )
            if not isinstance(value, tf.Tensor) and value.shape.rank != 2:
                raise UsageError(f'the output "{name}" is sparse or ragged in more than one axis: flatten it')
            if value.dtype != tf.string:
                value = tf.cast(value, tf.float32 if value.dtype.is_floating else tf.int64)
            outputs[name] = value
        return outputs
