"""The README and the tutorial, followed as a newcomer would."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import evenshard
from evenshard.pipeline.request import BuildOptions
from evenshard.sources.options import Build
from evenshard.sources.records.options import STORAGE_OPTIONS

ROOT = Path(__file__).parents[1]


def blocks(page):
    return re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", (ROOT / page).read_text())


def follow(steps, folder):
    """What they print."""
    (folder / "examples").symlink_to(ROOT / "examples")
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    printed = ""
    for language, code in steps:
        program = ["bash", "-e"] if language == "sh" else [sys.executable]
        done = subprocess.run(
            [*program, "-c", code], cwd=folder, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        printed += done.stdout + done.stderr
    return printed


def test_the_tutorial_trains_a_model_that_tells_the_shapes_apart(tmp_path):
    steps = [
        (kind, "import torch; torch.manual_seed(0)\n" * (kind == "python") + code)
        for kind, code in blocks("docs/tutorial.md")
    ]
    printed = follow(steps, tmp_path)
    assert float(re.search(r"accuracy (\S+)", printed)[1]) > 0.75  # the commonest class is 0.47
    assert "classes from the folders' names" in printed and "0 added, 0 removed" in printed


def test_the_readme_gets_from_photos_to_a_training_loop(tmp_path):
    _, build, in_beam, (_, training), *_ = blocks("README.md")
    draw = "sh", "python examples/draw_shapes.py photos"
    printed = follow(
        [
            draw,
            build,
            in_beam,
            ("python", training + "print('steps', optimizer.state_dict()['state'][0]['step'])"),
        ],
        tmp_path,
    )
    assert "train: 270 records" in printed and "steps tensor(18.)" in printed


def test_help_and_editors_see_every_option():
    names = {name for name, _, _ in Build.flags()} | set(STORAGE_OPTIONS)
    assert set(BuildOptions.__annotations__) == names <= set(inspect.signature(evenshard.build).parameters)
    assert all(f"\n{name}: " in evenshard.build.__doc__ for name in names)
    for source in (evenshard.Images, evenshard.Table, evenshard.Arrays, evenshard.Records):
        assert all(f"\n{name}: " in source.__doc__ for name, _, _ in source.flags())
    assert {"build", "open", "statistics", "transforms"} <= set(dir(evenshard))
    assert repr(evenshard.Images("/photos", resize=64)) == "Images(input=('/photos',), resize=64)"
