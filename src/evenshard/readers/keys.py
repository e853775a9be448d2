"""Chooses the keys under which a dataset's features are given."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import Any

from evenshard.format.manifest import Manifest, Split
from evenshard.format.record_schema import LABEL_KEY, NAME_KEY, Bands, Feature
from evenshard.readers.fields import Field, Fixed, Listed, Name, Payload, dtype_of, filler
from evenshard.readers.images import ADDITIONAL, MASK, Image

_LABEL = "image/class/label"
_CORNERS = tuple(f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax"))
_OF_BOXES = {
    "box_labels": "image/object/class/label",
    "box_is_crowd": "image/object/is_crowd",
    "box_difficult": "image/object/difficult",
    "box_area": "image/object/area",
}
_STANDARD = ("encoded", "format", "height", "width", "channels", "filename", "source_id")
_STANDARD_GROUPS = (
    "image/class/",
    "image/object/",
    "image/additional_channels/",
    "image/segmentation/class/",
)
_MASK = "image/segmentation/class/encoded"
BOXES, BOX_COUNT = "boxes", "box_count"


@dataclasses.dataclass
class Keymap:
    fields: list[Field] = dataclasses.field(default_factory=list)
    name: str = "name"  # the key of the record's name
    label: str | None = None  # the key of the class number, or of the regression target
    label_column: str | None = None  # in `y=`, this stands for `label`
    class_numbers: tuple[int, ...] | None = ()  # None where they are not known
    new_numbers: dict[int, int] | None = None  # for each stored class number, where a selection renumbers
    _taken: set[str] = dataclasses.field(default_factory=set)

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for field in self.fields for key in field.keys))

    @property
    def images(self) -> list[Image]:
        return [field for field in self.fields if isinstance(field, Image)]

    @property
    def box_fields(self) -> list[Listed]:
        listed = [field for field in self.fields if isinstance(field, Listed) and field.count == BOX_COUNT]
        return listed if listed and listed[0].key == BOXES else []

    @property
    def label_fields(self) -> list[Fixed | Listed]:
        """The label, and then a column that is itself the label and is called so."""
        columns = {field.key: field for field in self.fields if isinstance(field, Fixed | Listed)}
        if self.label not in columns:
            return []
        label, twin = columns[self.label], columns.get("label")
        return [label, twin] if twin and twin is not label and twin.features == label.features else [label]

    @property
    def has_classes(self) -> bool:
        return self.label is not None and self.class_numbers != ()

    def renumbered(self, numbers: list[int]) -> "Keymap":
        """These classes, as they are numbered now, become 0, 1 and so on."""
        stored = {new: old for old, new in (self.new_numbers or {}).items()}
        new_numbers = {stored.get(number, number): new for new, number in enumerate(numbers)}
        return dataclasses.replace(self, new_numbers=new_numbers, class_numbers=tuple(range(len(numbers))))

    def reserve(self, keys: Iterable[str]) -> None:
        self._taken.update(keys)

    def free(self, key: str) -> str:
        """A key that no column has."""
        while key in self._taken:
            key += "_"
        self._taken.add(key)
        return key

    def add(self, key: str, feature: Feature, missing: Collection[str]) -> None:
        self.fields.append(self._field(key, feature, missing, 0))

    def add_label(
        self, key: str, feature: Feature, missing: Collection[str], numbers: dict[str, int] | None = None
    ) -> None:
        self.label = key
        feature = dataclasses.replace(feature, dtype="int64") if numbers else feature
        self.fields.append(dataclasses.replace(self._field(key, feature, missing, -1), numbers=numbers))

    def _field(self, key: str, feature: Feature, missing: Collection[str], fill: int) -> Fixed | Listed:
        if None not in feature.shape:
            return Fixed(key, feature, self.free(f"{key}_missing") if feature.name in missing else None, fill)
        pad = 0 if dtype_of(feature).kind == "f" else filler(feature, fill)
        return Listed(key, (feature,), self.free(f"{key}_count"), pad)


def of_columns(
    features: Collection[Feature],
    missing: Collection[str],
    name: str | None,
    label: str | None,
    numbers: dict[str, int] | None = None,
) -> Keymap:
    """Each feature under its own key. With none, the records are given whole."""
    by_key = {feature.name: feature for feature in features}
    shown = {key: feature for key, feature in by_key.items() if key not in (NAME_KEY, LABEL_KEY)}
    keymap = Keymap(name=NAME_KEY if "name" in shown else "name")
    keymap.reserve(by_key)
    keymap.fields.append(Fixed(keymap.name, by_key[name]) if name else Name(keymap.name))
    for key, feature in shown.items():
        keymap.add(key, feature, missing)
    if label:
        keymap.add_label(LABEL_KEY if "label" in shown else "label", by_key[label], missing, numbers)
    if not features:
        keymap.fields.append(Payload())
    return keymap


def of_manifest(manifest: Manifest, split: Split) -> Keymap:
    classed = bool(manifest.classes)
    # A mask that one split needs is given in all, so that one model takes them all.
    missing = {key for each in manifest.splits.values() for key in each.facts.get("missing", ())}
    label = manifest.label if split.labelled or not classed else None
    if label and classed:
        missing = missing | {label} if split.labelled < split.records else missing - {label}
    if manifest.kind == "images":
        keymap = _of_images(manifest, split.facts, missing, label)
    else:
        if classed and manifest.label and not label:
            missing.add(manifest.label)
        if manifest.kind == "records":
            keymap = of_columns(manifest.features, missing, None, label, _renumbering(manifest))
        else:
            named = {NAME_KEY: Feature(NAME_KEY, "string", "bytes")} | {f.name: f for f in manifest.features}
            keymap = of_columns(named.values(), missing, NAME_KEY, label)
    keymap.label_column, keymap.class_numbers = manifest.label_column, manifest.class_numbers
    return keymap


def _renumbering(manifest: Manifest) -> dict[str, int] | None:
    """Rebalanced records keep the labels that the other tool wrote, which need not be the class numbers."""
    numbers = {str(number): number for number in manifest.class_numbers}
    numbers |= dict(zip(manifest.classes, manifest.class_numbers, strict=True))
    numbers |= {old: numbers[new] for old, new in (manifest.options.get("label_map") or {}).items()}
    text = any(feature.name == manifest.label and feature.storage == "bytes" for feature in manifest.features)
    return numbers if text or any(label != str(number) for label, number in numbers.items()) else None


def _image_field(manifest: Manifest, facts: dict[str, Any]) -> Image:
    pixels = manifest.image
    assert pixels is not None
    parts = [Fixed("image", Feature("image/encoded", "bytes", "bytes"))]
    if more := len(pixels.parts) - 1:
        parts.append(
            Fixed(ADDITIONAL, Feature("image/additional_channels/encoded", "bytes", "bytes", (more,)))
        )
    parts += [Fixed(side, Feature(f"image/{side}", "int64", "int64")) for side in ("height", "width")]
    mask_dtype = nodata_from = None
    if any(feature.name == _MASK for feature in manifest.features) and _MASK not in facts.get("missing", ()):
        parts.append(Fixed(MASK, Feature(_MASK, "bytes", "bytes")))
        mask_dtype = "uint8" if max(manifest.class_numbers, default=0) <= 255 else "uint16"
    # In any split, so that a model gets its images alike from all.
    tagged = {each.facts["nodata_from"] for each in manifest.splits.values() if "nodata_from" in each.facts}
    if tagged or manifest.options.get("nodata") is not None:
        # As in a build, the colours of a photo are never "no data", though its depth map's 0 is.
        photo = len(pixels.files) > 1 and pixels.files[0] == Bands(3, "uint8") and 0 not in tagged
        nodata_from = 3 if photo else 0
    size = (facts["height"], facts["width"]) if facts.get("height") and facts.get("width") else None
    return Image("image", pixels, size, tuple(parts), nodata_from, mask_dtype)


def _box_fields(manifest: Manifest, by_key: dict[str, Feature]) -> list[Listed]:
    if _CORNERS[0] not in by_key:
        return []
    width = max(each.facts.get("max_boxes") or 0 for each in manifest.splits.values())
    return [Listed(BOXES, tuple(by_key[key] for key in _CORNERS), BOX_COUNT, 0, width)] + [
        Listed(key, (by_key[stored],), BOX_COUNT, -1 if key == "box_labels" else 0, width)
        for key, stored in _OF_BOXES.items()
        if stored in by_key
    ]


def _of_images(manifest: Manifest, facts: dict[str, Any], missing: set[str], label: str | None) -> Keymap:
    by_key = {feature.name: feature for feature in manifest.features}
    name = Fixed("name", Feature("image/filename", "string", "bytes"))
    keymap = Keymap([name, _image_field(manifest, facts), *_box_fields(manifest, by_key)])
    ours = {*keymap.keys, "label", *([MASK] if _MASK in by_key else [])}
    extra = [
        feature
        for key, feature in by_key.items()
        if not (key.startswith(_STANDARD_GROUPS) or key in [f"image/{each}" for each in _STANDARD])
    ]
    keymap.reserve([*ours, *(feature.name for feature in extra)])
    if label == _LABEL:
        shape = (None,) if manifest.multi_label else ()
        keymap.add_label("label", Feature(_LABEL, "int64", "int64", shape), missing)
    elif label and not label.startswith(_STANDARD_GROUPS):
        keymap.add_label("label", by_key[label], missing)
    for feature in extra:
        keymap.add(
            keymap.free(f"column_{feature.name}") if feature.name in ours else feature.name, feature, missing
        )
    return keymap
