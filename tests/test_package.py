"""The layers, the installed package, and the manual."""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from evenshard.pipeline import cli, flags

ROOT = Path(__file__).parents[1]
SOURCE = ["pipeline", "transforms", "src"]


def test_help_loads_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "evenshard", "images", "--help"],
        capture_output=True,
        text=True,
    )
    assert "--channels" in run.stdout and not re.search(
        r"numpy|pyarrow|apache_beam|tensorflow|cv2", run.stderr
    )


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_installed_elsewhere_it_runs_the_main_job(tmp_path, way):
    copy = tmp_path / "source"
    for name in SOURCE:
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    if way == "wheel":
        subprocess.run(
            [sys.executable, "-m", "build", "--no-isolation", copy], check=True, capture_output=True
        )
        (target,) = copy.glob("dist/*.whl")
    else:
        for step in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m all"):
            subprocess.run(["git", *step.split()], cwd=copy, check=True, capture_output=True)
        target = f"git+{copy.as_uri()}"
    # A new environment that borrows the dependencies, but not the checkout, from this one.
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    (next(tmp_path.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )
    install = [
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        target,
    ]
    subprocess.run(install, check=True, capture_output=True)
    shutil.rmtree(copy)
    (tmp_path / "transforms.py").write_text("raise ImportError('the user has a module of this name')")
    subprocess.run([python, ROOT / "examples/draw_shapes.py", tmp_path / "shapes"], check=True)
    job = shlex.split("images --input shapes --output ds --split train=0.9,validation=0.1")
    done = subprocess.run(
        [tmp_path / "env/bin/evenshard", *job], cwd=tmp_path, capture_output=True, text=True
    )
    assert "train: 270 records" in done.stderr and (tmp_path / "ds/report.html").exists()
    where = subprocess.check_output(
        [python, "-c", "import evenshard; print(evenshard.__file__)"], cwd=tmp_path, text=True
    )
    assert where.startswith(str(tmp_path / "env"))


def test_the_options_page_is_made_from_the_declarations():
    page = (ROOT / "docs/options.md").read_text()
    assert flags.reference() in page, (
        "run: python -m evenshard.pipeline.flags, and paste the tables into docs/options.md"
    )


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_commands_parse_and_its_links_lead_somewhere(page):
    text = page.read_text()
    for line in re.findall(r"^evenshard (.*)", text.replace("\\\n", " "), re.MULTILINE):
        arguments, rest = cli.make_parser().parse_known_args(shlex.split(line, comments=True))
        if source := next((each for each in flags.SOURCES if each.kind == arguments.command), None):
            source(**flags.given(arguments, source))
        assert not [
            flag for flag in rest if re.fullmatch(r"--\w+-[\w-]+", flag.split("=")[0])
        ]  # Beam's use _
    for link in re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", text):
        assert (page.parent / link).exists()
