"""The folders import one way, and no modules import each other in a circle."""

import ast
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each may import those before it.
LAYERS = [
    *("version", "errors", "common", "storage", "format", "imaging", "stats"),
    *("sources", "plan", "exports", "steps", "readers", "transforms", "pipeline"),
]
FILES = {
    ".".join(["evenshard", *path.relative_to(base).with_suffix("").parts]).removesuffix(".__init__"): path
    for base, folder in ((ROOT / "src/evenshard", "."), (ROOT, "transforms"), (ROOT, "pipeline"))
    for path in (base / folder).rglob("*.py")
}


def imports(module):
    """Those inside functions too."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            whole = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in FILES else node.module for name in whole)


def layer(module):
    return module.split(".")[1]


INNER = [module for module in FILES if module not in ("evenshard", "evenshard.__main__")]


def test_a_folder_imports_only_those_before_it():
    wrong = [
        (module, other)
        for module in INNER
        for other in imports(module)
        if other in INNER and LAYERS.index(layer(other)) > LAYERS.index(layer(module))
    ]
    assert not wrong


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: {other for other in imports(module) if other in FILES} for module in FILES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(FILES)


@pytest.mark.parametrize(
    ("library", "allowed"),
    [
        ("apache_beam", {"transforms", "pipeline"}),
        ("tensorflow", {"readers", "transforms"}),
        ("torch", {"readers"}),
    ],
)
def test_heavy_libraries_stay_in_their_folders(library, allowed):
    users = {layer(module) for module in INNER if library in {name.split(".")[0] for name in imports(module)}}
    assert users and users <= allowed


def test_the_readers_need_nothing_of_a_build():
    used = {
        layer(other)
        for module in INNER
        if layer(module) == "readers"
        for other in imports(module)
        if other in INNER
    }
    assert not used & {"sources", "plan", "exports", "steps"}
