"""dataset_info.json and features.json, with which `tfds.builder_from_directory` opens a dataset."""

from typing import Any

from evenshard.format.manifest import Manifest, to_json
from evenshard.format.record_schema import LABEL_KEY, Bands, Feature

Spec = dict[str, Any]  # a tensorflow_datasets.Feature message, as JSON
_NOT_DECODED = ("complex64", "complex128", "uint32")  # TFDS fails on their raw bytes, so it gives the bytes
_CLASSES = {
    "featuresDict": "features_dict.FeaturesDict",
    "tensor": "tensor_feature.Tensor",
    "sequence": "sequence_feature.Sequence",
    "image": "image_feature.Image",
    "classLabel": "class_label_feature.ClassLabel",
}


def files(manifest: Manifest, statistics: dict[str, Any], folder: str) -> dict[str, bytes]:
    if not manifest.features:
        return {}  # TFDS reads Examples alone
    missing = {key for split in manifest.splits.values() for key in split.facts.get("missing", ())}
    if manifest.classes and any(split.labelled < split.records for split in manifest.splits.values()):
        missing |= {manifest.label, "image/class/text"}
    specs = {feature.name: _tensor(feature, feature.name in missing) for feature in manifest.features}
    specs |= _images(manifest)
    found = {}
    if (label := manifest.label) in (LABEL_KEY, "image/class/label") and _has_plain_classes(manifest):
        spec = _spec("classLabel", numClasses=len(manifest.classes))
        specs[label] = _sequence(spec) if manifest.multi_label or label in missing else spec
        name = "-".join(part.replace("/", ".") for part in _path(label, specs))
        found[f"{name}.labels.txt"] = "".join(f"{each}\n" for each in manifest.classes).encode()
    splits = [
        {
            "name": name,
            "shardLengths": [shard.records for shard in split.shards],
            "numBytes": sum(shard.bytes for shard in split.shards),
            "filepathTemplate": "{SPLIT}-{SHARD_X_OF_Y}.{FILEFORMAT}",
        }
        for name, split in manifest.splits.items()
    ]
    info = {"name": "evenshard", "version": "1.0.0", "fileFormat": "tfrecord", "splits": splits}
    return found | {"dataset_info.json": to_json(info), "features.json": to_json(_nested(specs))}


def _spec(kind: str, **content: Any) -> Spec:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{_CLASSES[kind]}", kind: content}


def _sequence(spec: Spec) -> Spec:
    return _spec("sequence", feature=spec, length=-1)


def _shape(*sides: int | None) -> Spec:
    return {"dimensions": [-1 if side is None else side for side in sides]}


def _tensor(feature: Feature, missing: bool) -> Spec:
    """What some records lack is a list of one value or none: TFDS has no mask."""
    raw, varies = feature.storage == "raw", None in feature.shape
    if raw and (feature.dtype in _NOT_DECODED or (missing and varies)):
        return _tensor(Feature(feature.name, "bytes", "bytes"), missing)
    dtype = "string" if feature.storage == "bytes" else feature.dtype
    spec = _spec("tensor", shape=_shape(*feature.shape), dtype=dtype, encoding="bytes" if raw else "none")
    return _sequence(spec) if missing and not varies else spec


def _images(manifest: Manifest) -> dict[str, Spec]:
    """The parts that TFDS can decode. The others stay bytes."""
    if manifest.image is None:
        return {}
    sizes = {(split.facts.get("height"), split.facts.get("width")) for split in manifest.splits.values()}
    size = sizes.pop() if len(sizes) == 1 else (None, None)

    def decoded(bands: Bands) -> Spec | None:
        shape = _shape(*size, bands.channels)
        if bands.dtype in _NOT_DECODED:
            return None
        if bands.raw:
            return None if None in size else _spec("tensor", shape=shape, dtype=bands.dtype, encoding="bytes")
        return _spec("image", shape=shape, dtype=bands.dtype) if bands.channels in (1, 3, 4) else None

    first, *others = manifest.image.parts
    specs = {"image/encoded": decoded(first)}
    if len(set(others)) == 1 and (spec := decoded(others[0])):
        specs["image/additional_channels/encoded"] = _spec("sequence", feature=spec, length=len(others))
    return {key: spec for key, spec in specs.items() if spec}


def _has_plain_classes(manifest: Manifest) -> bool:
    """ClassLabel numbers the lines of a file from 0."""
    in_lines = all(name and name == name.strip() and name.isprintable() for name in manifest.classes)
    return (
        bool(manifest.classes) and in_lines and manifest.class_numbers == tuple(range(len(manifest.classes)))
    )


def _path(key: str, specs: dict[str, Spec]) -> list[str]:
    """Standard keys nest. A column's header, such as `km/h`, stays whole."""
    parts = key.split("/")
    blocked = any("/".join(parts[:end]) in specs for end in range(1, len(parts)))
    return parts if parts[0] in ("image", "record") and len(parts) <= 4 and not blocked else [key]


def _nested(specs: dict[str, Spec]) -> Spec:
    top = _spec("featuresDict", features={})
    for key, spec in specs.items():
        *groups, last = _path(key, specs)
        level = top
        for group in groups:
            level = level["featuresDict"]["features"].setdefault(group, _spec("featuresDict", features={}))
        level["featuresDict"]["features"][last] = spec
    return top
