"""What a fresh interpreter loads, and how it does without CuPy."""

import subprocess
import sys
from pathlib import Path

import pytest

import gpuconv


def python(code, *folders):
    """`folders` come first on the import path."""
    path = [*map(str, folders), str(Path(gpuconv.__file__).parents[1])]
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[:0] = {path}\n{code}"],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done


def test_numpy_is_the_only_library_that_an_import_and_a_call_load():
    code = """
import numpy.random
before = set(sys.modules)
import gpuconv
gpuconv.max_pool1d(gpuconv.conv1d([1, 2, 3], [1, 1], activation="gelu"), 2)
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - {"numpy"})
"""
    assert python(code).stdout.split() == ["gpuconv"]


@pytest.mark.parametrize(
    ("cupy", "cause"),
    [
        ("raise ModuleNotFoundError(name='cupy')", "CuPy is not installed"),
        ("raise OSError('libcudart.so.12 is missing')", "libcudart.so.12 is missing"),
        ("__version__ = '13.6.0'; ndarray = list", "13.6.0 is too old"),
        ("__version__ = '14.1.0'; ndarray = type('ndarray', (), {})", "has no attribute 'cuda'"),
    ],
)
def test_a_missing_or_broken_cupy_falls_back_with_its_cause(tmp_path, cupy, cause):
    (tmp_path / "cupy.py").write_text(cupy)
    code = """
import numpy as np, gpuconv
print(gpuconv.gpu_available(), gpuconv.conv1d(np.arange(3), np.ones(2), backend="gpu"))
"""
    done = python(code, tmp_path)
    assert done.stdout == "False [1. 3.]\n"
    assert done.stderr.startswith("<string>:4: FallbackWarning")
    assert cause in done.stderr
