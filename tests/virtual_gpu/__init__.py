"""A GPU for machines without one. The real CuPy and NVRTC run unmodified; only what lies under them is replaced.

- `cuda/` stands in for CUDA's runtime and driver, and is stricter than they are.
- `executor/` runs the PTX that NVRTC emits, and checks every access.

It has no clock, CUB, cuBLAS, cuFFT, cuRAND, peer access or `torch.cuda`, and never sees the machine code that ptxas
would make. It needs Linux, g++ and CuPy 14.3.
"""

import ctypes
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path

VARIABLE = "GPUCONV_VIRTUAL_GPUS"  # the names of the cards, with commas between


class _InstallBeforeCupy:
    """An import hook, so that a process that never imports CuPy pays nothing."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "cupy":
            import_module("tests.virtual_gpu.cuda.install")


def is_on() -> bool:
    return VARIABLE in os.environ


def hook() -> None:
    if _InstallBeforeCupy not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _InstallBeforeCupy)


def switch_on(cards: Sequence[str]) -> None:
    """Gives these GPUs to this process and to the Python processes that it starts. CuPy must not be imported yet."""
    assert "cupy" not in sys.modules
    paths = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    os.environ.update({VARIABLE: ",".join(cards), "PYTHONPATH": os.pathsep.join(filter(None, paths))})
    hook()


def has_real_gpu() -> bool:
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False
