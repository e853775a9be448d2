"""Maps `pipeline/` and `transforms/` into the package. All else lies in `src/`, where its import says."""

from setuptools import find_packages, setup

OUTSIDE = {"evenshard.pipeline": "pipeline", "evenshard.transforms": "transforms"}

setup(
    packages=[*find_packages("src"), *OUTSIDE],
    package_dir={"evenshard": "src/evenshard", **OUTSIDE},
    package_data={"": ["py.typed", "*.css"]},
)
