"""The schema of the user's records, from all their batches and from what the inputs were."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np

from evenshard.common.formatting import some
from evenshard.errors import DataError
from evenshard.format.image_keys import MASK, MASK_FORMAT
from evenshard.format.record_schema import LABEL_KEY, NAME_KEY, Bands, Feature, Pixels, RecordSchema
from evenshard.sources.annotations.box_records import box_features
from evenshard.sources.images import bands
from evenshard.sources.images.samples import ImageSettings
from evenshard.sources.images.source import image_schema
from evenshard.sources.records.masks import MaskPlan
from evenshard.sources.records.options import Storage
from evenshard.sources.records.staging import LABEL, VALUE, Staged
from evenshard.sources.records.values import ValueType
from evenshard.sources.tables.numbers import feature_of
from evenshard.sources.tables.row_source import has_classes, schema_with


@dataclasses.dataclass(frozen=True)
class RecordsPlan:
    schema: RecordSchema
    classes: bool  # whether the label names classes
    box_keys: tuple[str, ...]
    labelled: tuple[str | None, ...]  # the ready-made splits in which every record needs a label
    pooled: bool  # whether train, the only ready-made split, is to be divided
    sample_share: float
    masks: MaskPlan | None = None


def are_classes(label: ValueType | None, options: Storage, read_as: RecordSchema) -> bool:
    if label is None or not _names_classes(label, options, read_as):
        return False
    if label.is_one_hot:
        raise DataError(
            f"the label of {label.witness} is a row of 0 and 1, as all are. Give the classes themselves, with "
            "np.argmax or np.flatnonzero, or pass regression=True to store the rows"
        )
    return True


def _names_classes(label: ValueType, options: Storage, read_as: RecordSchema) -> bool:
    if label.family != "number":
        if options.regression:
            raise DataError(f"regression=True, but the label of {label.witness} is {label}")
        return True
    if options.regression is not None:
        return not options.regression
    was_target = (
        read_as.label is not None and not has_classes(read_as) and read_as.label == read_as.label_column
    )
    if label.shape:
        return not was_target and label.dtype.startswith(("int", "uint")) and len(label.shape) == 1
    return not was_target and not label.fractions


def _value_features(
    types: dict[str, ValueType], read_as: RecordSchema, present: set[str]
) -> dict[str, Feature]:
    """Those of the input in its order, and then the others by name."""
    hints = {feature.name: feature for feature in read_as.features}
    own = {key.removeprefix(VALUE): kind for key, kind in types.items() if key != LABEL}
    order = dict.fromkeys([*(key for key in hints if key in present), *sorted(own)])
    return {key: own[key].feature(key, hints.get(key)) if key in own else hints[key] for key in order}


def table_schema(
    types: dict[str, ValueType], present: set[str], read_as: RecordSchema, options: Storage, whole: bool
) -> tuple[RecordSchema, bool]:
    """`whole` says that every label is a whole number, or the text of one. Also gives whether they are classes."""
    label = types.get(LABEL)
    classes, column = are_classes(label, options, read_as), options.label or read_as.label_column or "label"
    features = _value_features(types, read_as, present | ({column} if label else set()))
    features.pop(NAME_KEY, None), features.pop(LABEL_KEY, None)
    if label is None:
        if not features:
            raise DataError("the records hold nothing but their names")
        return schema_with(list(features.values()), None, False), False
    several, own = bool(label.shape), features.get(column)
    if not classes:
        features[column] = label.feature(column, own)
    elif own is None or (own.storage != "bytes" and not own.shape and not whole):
        integers = whole and label.dtype != "string"
        features[column] = feature_of(column, "int64" if integers else "string", (None,) * several)
    elif own.shape in ((), (None,)) and own.dtype in ("int64", "string"):
        features[column] = dataclasses.replace(own, shape=(None,) * several)
    apart = read_as.label == LABEL_KEY and own == features[column]
    return schema_with(list(features.values()), column, classes, several, apart), classes


def images_schema(
    staged: Sequence[Staged],
    types: dict[str, ValueType],
    present: set[str],
    read_as: RecordSchema,
    options: Storage,
    box_keys: tuple[str, ...],
) -> tuple[RecordSchema, bool]:
    label = types.get(LABEL)
    classes = are_classes(label, options, read_as)
    target = (options.label or read_as.label_column or "label") if label and not classes else None
    features = _value_features(types, read_as, present | {target or ""})
    if label and target:
        features[target] = label.feature(target, features.get(target))
    if ours := [key for key in features if key.startswith("image/")]:
        raise DataError(
            f'the records have {some(ours)}: beside an image, keys that start with "image/" are its own'
        )
    masked = any(batch.masks for batch in staged)
    numbered = bool(label and classes and (label.dtype != "string" or read_as.integer_labels))
    settings = ImageSettings(
        features=(
            *(MASK, MASK_FORMAT) * masked,
            *features.values(),
            *(box_features(box_keys) if box_keys else ()),
        ),
        target=target,
        labelled=classes,
        several_classes=bool(label and label.shape),
        integer_labels=numbered or (masked and not label),
    )
    return image_schema(_pixels(staged), settings, Counter(), options.images), classes


def _pixels(staged: Sequence[Staged]) -> Pixels:
    """As most images are stored."""
    kinds = Counter[Pixels]()
    for batch in staged:
        kinds.update(dict(batch.pixels))
    if len(kinds) == 1:
        return next(iter(kinds))
    lengths = Counter[int]()
    for kind, count in kinds.items():
        lengths[len(kind.parts)] += count
    length = max(sorted(lengths), key=lengths.__getitem__)
    usual = sorted((kind for kind in kinds if len(kind.parts) == length), key=repr)
    parts = []
    for number in range(length):
        counts = Counter[bands.Kind]()
        for kind in usual:
            counts[kind.parts[number].channels, kind.parts[number].dtype] += kinds[kind]
        most = bands.majority(counts)
        raw = any(kind.parts[number] == dataclasses.replace(most, raw=True) for kind in usual)
        parts.append(Bands(most.channels, most.dtype, raw))
    fitting = [kind for kind in usual if kind.parts == tuple(parts)]
    files = tuple(Bands(part.channels, part.dtype) for part in parts)
    dtype = np.result_type(*(part.dtype for part in parts)).name
    return fitting[0] if fitting else Pixels(sum(part.channels for part in parts), dtype, tuple(parts), files)
