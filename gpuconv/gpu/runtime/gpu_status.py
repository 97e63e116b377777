"""Whether there is a usable GPU, and why not."""

import inspect
import os
import warnings
from pathlib import Path
from typing import NamedTuple

from gpuconv.gpu.runtime.protocol import Runtime


class FallbackWarning(UserWarning):
    """A call asked for the GPU and ran on NumPy."""


class Status(NamedTuple):
    runtime: Runtime | None  # None without CuPy
    unavailable: str | None  # the cause and the fix, if kernels cannot run


found: Status | None = None  # looked for when first needed, so that importing gpuconv leaves CuPy alone


def find() -> Status:
    global found
    if found is None:
        try:
            from gpuconv.gpu.runtime import cupy_runtime, installation

            found = Status(cupy_runtime.CupyRuntime(), installation.unavailable_reason())
        except Exception as error:  # a broken CuPy raises more than ImportError
            missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
            cause = "CuPy is not installed" if missing else f"loading CuPy failed ({error})"
            found = Status(None, f"{cause}; install gpuconv's cuda12 or cuda13 extra")
    return found


def runtime() -> Runtime:
    """For use once an array is known to be on a GPU, or a GPU to be usable."""
    loaded = (found or find()).runtime
    assert loaded is not None
    return loaded


def gpu_available() -> bool:
    """Whether `backend="gpu"` runs on a GPU. Never raises."""
    return find().unavailable is None


def warn_of_fallback(unavailable: str) -> None:
    """Attributes the warning to the first caller outside gpuconv."""
    package = str(Path(__file__).parents[2]) + os.sep
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(f"gpuconv is running on NumPy instead of the GPU: {unavailable}", FallbackWarning, stacklevel=level)
