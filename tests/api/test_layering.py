"""Imports go one way, those inside functions and for type checking included."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Each folder may import only from those after it, and the two backends not from each other.
LAYERS = [
    {"torch", "nn", "ndimage", "signal"},
    {"api"},
    {"dispatch"},
    {"interop", "fft"},
    {"arguments"},
    {"cpu", "gpu"},
    {"geometry"},
]


def _modules(package):
    paths = (ROOT / package).rglob("*.py")
    return {".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path for path in paths}


MODULES = _modules("gpuconv")


def _imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


GRAPH = {name: set(_imports(path)) & set(MODULES) for name, path in MODULES.items()}


def test_no_modules_import_in_a_circle():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(MODULES)


def test_folders_import_only_those_below_them():
    depth = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
    for name, imported in GRAPH.items():
        if name not in ("gpuconv", "gpuconv.__main__"):
            folder = name.split(".")[1]
            for other in imported:
                assert other != "gpuconv" or folder == "torch", f"{name} imports the whole package"
                if other != "gpuconv" and (below := other.split(".")[1]) != folder:
                    assert depth[below] > depth[folder], f"{name} imports {other}"


@pytest.mark.parametrize(
    ("package", "others"),
    [("gpuconv", "bench|tests|workloads"), ("workloads", "bench|tests"), ("bench", "tests"), ("tests", "bench")],
)
def test_the_benchmark_and_the_tests_stay_apart(package, others):
    for path in _modules(package).values():
        assert not [name for name in _imports(path) if re.match(rf"({others})\b", name)], path
        assert not re.search(rf"""(import_module|patch|importorskip)\(f?["']({others})\b""", path.read_text()), path
