"""The whole programs in docs/training.md run, and their models learn."""

import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import evenshard

PAGE = (Path(__file__).resolve().parents[2] / "docs/training.md").read_text()
PROGRAMS = {
    section.partition("\n")[0]: code
    for section in PAGE.split("\n## ")
    for code in re.findall(r"```python\n(import .*?)```", section, re.DOTALL)
}
FRAMEWORKS = ["PyTorch", "Lightning", "Accelerate", "Keras"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """200 photos with upright stripes, and 100 with level ones."""
    folder, random = tmp_path_factory.mktemp("page"), np.random.default_rng(0)
    for number in range(300):
        stripes = 60 * np.sin(np.arange(40) * random.uniform(0.5, 1) + random.uniform(0, 7))
        photo = random.normal(128, 30, (40, 40, 3)) + (
            stripes[:, None] if number % 3 else stripes[:, None, None]
        )
        path = folder / "photos" / ("upright" if number % 3 else "level") / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), photo.clip(0, 255).astype(np.uint8))
    photos = evenshard.Images(folder / "photos")
    evenshard.build(photos, folder / "ds", split={"train": 4, "validation": 1}, quiet=True)
    evenshard.build(photos, folder / "folds", split={f"fold{n}": 1 for n in range(3)}, quiet=True)
    return folder


def printed(title, folder):
    command, environment = [sys.executable, "-c", PROGRAMS[title]], os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("title", FRAMEWORKS)
def test_a_model_learns_and_a_second_run_resumes(folder, title):
    for _ in range(2 if "checkpoint" in PROGRAMS[title] else 1):
        # Always guessing the larger class would give 0.67.
        assert float(re.search(r"validation accuracy: (\S+)", printed(title, folder))[1]) > 0.9


def test_the_recipes_run(folder):
    assert list(PROGRAMS) == [*FRAMEWORKS, "K-fold cross-validation", "Imbalanced classes"]
    assert printed("K-fold cross-validation", folder).count("200 to train on, 100 to validate on") == 3
    assert printed("Imbalanced classes", folder) == "balanced: [120 120]\n"
