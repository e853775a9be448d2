"""Maps the four top-level folders into the one `evenshard` package."""

from pathlib import Path

from setuptools import setup

FOLDERS = {
    "evenshard": "pipeline",
    "evenshard.transforms": "transforms",
    "evenshard.core": "core",
    "evenshard.readers": "readers",
}

package_dir = {
    ".".join((package, *init.parent.relative_to(folder).parts)): init.parent.as_posix()
    for package, folder in FOLDERS.items()
    for init in sorted(Path(folder).rglob("__init__.py"))
}

setup(
    packages=list(package_dir),
    package_dir=package_dir,
    package_data={"": ["py.typed", "*.css"]},
)
