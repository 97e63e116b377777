"""The package as users install it, run away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PLAN_AND_FALL_BACK = """
import sys, warnings
import gpuconv
from gpuconv.gpu.runtime.source import unspecialised

assert gpuconv.__file__.startswith(sys.argv[1]), gpuconv.__file__
for name in sys.argv[2:]:
    assert "__global__" in unspecialised(name)[1]
with warnings.catch_warnings(record=True) as caught:
    print(gpuconv.conv1d([1, 2, 3], [1, 10], backend="gpu"), *(warning.message for warning in caught))
"""


def python(*args, **options):
    done = subprocess.run([sys.executable, *map(str, args)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _assert_finds_its_kernels(home, **options):
    entry_points = [path.stem for path in (ROOT / "kernels").glob("*/*.cu")]
    said = python("-c", PLAN_AND_FALL_BACK, home, *entry_points, **options)
    assert said.startswith("[21. 32.] gpuconv is running on NumPy")
    assert "NVIDIA" in said  # the test extra installs CuPy, so a GPU is what is missing


def distribution(kind, folder):
    if kind == "git":
        if not (ROOT / ".git").exists():
            pytest.skip("this is not a git checkout")
        return f"git+{ROOT.as_uri()}"
    python("-m", "build", "--no-isolation", f"--{kind}", "--outdir", folder, ROOT)
    (built,) = folder.iterdir()
    return built


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
@pytest.mark.sweep
def test_an_install_has_every_kernel_and_runs_the_example(kind, tmp_path):
    pytest.importorskip("hatchling")
    site, source = tmp_path / "site", distribution(kind, tmp_path / "dist")
    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-compile", "--target", site, source)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"gpuconv"}
    assert (site / "gpuconv/py.typed").exists()
    kernels = sorted(path.parts[-2:] for path in (ROOT / "kernels").glob("*/*"))
    assert sorted(path.parts[-2:] for path in (site / "gpuconv/kernels").glob("*/*")) == kernels

    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site), "CUDA_VISIBLE_DEVICES": ""}}
    _assert_finds_its_kernels(site, **away)
    assert "Self-check on cpu: passed" in python("-m", "gpuconv", **away)
    assert "174" in python(ROOT / "examples/demo.py", **away)


def test_a_checkout_without_symbolic_links_runs_in_place_and_as_an_editable_install(tmp_path):
    pytest.importorskip("hatchling")
    checkout, site = tmp_path / "checkout", tmp_path / "site"

    def links(folder, names):
        return [name for name in names if Path(folder, name).is_symlink()]

    for name in ("gpuconv", "kernels"):
        shutil.copytree(ROOT / name, checkout / name, ignore=links)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, checkout)
    environment = os.environ | {"PYTHONPATH": "", "CUDA_VISIBLE_DEVICES": ""}
    _assert_finds_its_kernels(checkout, cwd=checkout, env=environment)

    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, "--editable", checkout)
    (pointer,) = site.glob("*.pth")
    search = os.pathsep.join([str(site), *pointer.read_text().splitlines()])  # as site-packages would have it
    _assert_finds_its_kernels(checkout, cwd=tmp_path, env=environment | {"PYTHONPATH": search})
