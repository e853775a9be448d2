"""report.html."""

from typing import Any

from evenshard.core.manifest import Manifest
from evenshard.core.report.page import page


def files(manifest: Manifest, statistics: dict[str, Any], folder: str) -> dict[str, bytes]:
    return {"report.html": page(manifest, statistics, folder).encode(errors="replace")}
