"""label_map.pbtxt, for the TF Object Detection API."""

from typing import Any

from evenshard.format.image_keys import CLASS_LABEL
from evenshard.format.manifest import Manifest

_ESCAPES = {code: f"\\{code:03o}" for code in [*range(32), 127]} | {ord('"'): '\\"', ord("\\"): "\\\\"}


def files(manifest: Manifest, statistics: dict[str, Any], folder: str) -> dict[str, bytes]:
    if manifest.image is None or all(feature.name != CLASS_LABEL.name for feature in manifest.features):
        return {}
    items = (
        f'item {{\n  id: {number}\n  name: "{name.translate(_ESCAPES)}"\n}}\n'
        for name, number in zip(manifest.classes, manifest.class_numbers, strict=True)
    )
    return {"label_map.pbtxt": "".join(items).encode()}
