"""The layers, the installed package, and the manual."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

from evenshard import UsageError
from evenshard.common import extras
from evenshard.pipeline import cli, flags
from evenshard.pipeline.beam_flags import pipeline_options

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
        str(Path(pytest.__file__).parents[1])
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
    advice = "from evenshard.common.extras import install_command; print(install_command('s3'))"
    assert str(copy) in subprocess.check_output([python, "-c", advice], cwd=tmp_path, text=True)


def test_a_plain_install_builds_and_names_the_extra_that_a_feature_needs(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["all"] == [f"evenshard[{','.join(extras.MODULES)}]"]
    assert not re.search(
        r"'(tensorflow[<>=]|tensorflow-transform|torch|boto|google-cloud)", str(project["dependencies"])
    )
    # Python takes a module that is None for one that is not installed. Workers run this file too.
    absent = [module for modules in extras.MODULES.values() for module in modules]
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    (tmp_path / "a.csv").write_text("x,y\n1,a\n2,b\n")

    def run(*arguments):
        variables = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=variables, capture_output=True, text=True
        ).stderr

    build = shlex.split("-m evenshard table --input a.csv --label y --output")
    assert "train: 2 records" in run(*build, "ds")
    assert all((tmp_path / "ds" / name).exists() for name in ("statistics.pb", "features.json"))
    for extra, arguments in [
        ("tensorflow", [*build, "other", "--normalize"]),
        ("s3", [*build, "s3://data/ds"]),
        ("gcp", [*build, "gs://data/ds"]),
        ("tensorflow", ["-c", "import evenshard; evenshard.open('ds').tf(1)"]),
        ("torch", ["-c", "import evenshard; evenshard.open('ds').torch(1)"]),
    ]:
        assert re.search(rf'needs the extra "{extra}".*pip install .*\[{extra}\]', run(*arguments))


def test_the_options_page_is_made_from_the_declarations():
    page = (ROOT / "docs/options.md").read_text()
    assert flags.reference() in page, (
        "run: python -m evenshard.pipeline.flags, and paste the tables into docs/options.md"
    )


def parse(line):
    """As the command would, up to the start of its work."""
    arguments, rest = cli.make_parser().parse_known_args(shlex.split(line, comments=True))
    if source := next((each for each in flags.SOURCES if each.kind == arguments.command), None):
        source(**flags.given(arguments, source))
        pipeline_options(rest)
    elif rest:
        raise UsageError(f"{arguments.command} does not take {rest[0]}")


@pytest.mark.parametrize("line", ["images --input a --output b --bogus", "verify ds --bogus"])
def test_the_check_of_commands_refuses_an_unknown_flag(line):
    with pytest.raises(UsageError, match="--bogus"):
        parse(line)


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_commands_parse_and_its_links_lead_somewhere(page):
    text = page.read_text()
    # Code blocks, fenced or indented. A sentence may start with the word too.
    code = "\n".join(re.findall(r"(?ms)^```.*?^```|^    [^\n]*", text))
    for line in re.findall(r"^(?:    )?evenshard ([a-z-].*)", code.replace("\\\n", " "), re.MULTILINE):
        parse(line)
    for link in re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", text):
        assert (page.parent / link).exists()
