"""How the user's own records are stored."""

import dataclasses
from typing import Any

from evenshard.errors import UsageError
from evenshard.sources.images.options import Images
from evenshard.sources.options import Build, SourceOptions

# They mean what they mean for `Images`.
_OF_IMAGES = ("quick", "encoding", "resize", "dtype", "nodata", "max_pixels")
STORAGE_OPTIONS = (*_OF_IMAGES, "label", "regression")


@dataclasses.dataclass(frozen=True)
class Storage:
    images: Images
    label: str | None = None  # the key that holds the label, in place of `label`
    regression: bool | None = None

    @staticmethod
    def of(source: SourceOptions | None = None, **given: Any) -> "Storage":
        """What is not given is as for `source`, but for `resize`, which reading has done."""
        inherited = ("quick", "encoding", "dtype", "nodata", "max_pixels", "regression")
        options = {key: getattr(source, key) for key in inherited if hasattr(source, key)} | given
        label, regression = options.pop("label", None), options.pop("regression", None)
        if not isinstance(label, str | None):
            raise UsageError(f"label={label!r}: give the key of the records that holds the label")
        return Storage(Images("records", **options), label, regression)

    def public(self) -> dict[str, Any]:
        """As the manifest records them."""
        return {key: getattr(self.images, key) for key in _OF_IMAGES} | {"regression": self.regression}


def divide_options(caller: str, source: Any, options: dict[str, Any]) -> tuple[Build, dict[str, Any]]:
    """Those of the build, and those that say how the user's records are stored."""
    known = isinstance(source, SourceOptions)
    stored = {
        key: options[key] for key in STORAGE_OPTIONS if key in options and (not known or options.get("map"))
    }
    if unknown := set(options) - set(stored) - {name for name, _, _ in Build.flags()}:
        theirs = known and min(unknown) in {name for name, _, _ in source.flags()}
        raise UsageError(
            f"{caller} has no option {min(unknown)}" + f": give it to {type(source).__name__}()" * theirs
        )
    Storage.of(**stored)
    return Build(**{key: value for key, value in options.items() if key not in stored}), stored
