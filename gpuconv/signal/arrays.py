"""Takes a call's arrays in, puts them where the backend wants them, and brings the result back."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from math import gcd
from typing import Any

import numpy as np

from gpuconv.arguments.checks import check_one_gpu
from gpuconv.dispatch.settings import Backend, choose_backend, runs_on_gpu, settings
from gpuconv.geometry.dtypes import Array
from gpuconv.gpu.runtime import gpu_status
from gpuconv.interop.adoption import adopt
from gpuconv.interop.kinds import gpu_of
from gpuconv.interop.streams import in_order

_USUAL = frozenset("?bBhHiIlLqQefdFD")  # dtypes, by their characters


def library(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["cupy"]


def moved(array: Array, to_gpu: bool) -> Array:
    """CuPy's own operations, unlike ours, need aligned elements."""
    if isinstance(array, np.ndarray | np.generic):
        return gpu_status.runtime().upload(np.asarray(array)) if to_gpu else array
    runtime = gpu_status.runtime()
    if not to_gpu:
        return runtime.download(array)
    if gcd(array.data.ptr, *array.strides) % array.itemsize == 0:
        return array
    runtime.copy(aligned := runtime.empty(array.shape, array.dtype), array)
    return aligned


def _adopted(name: str, value: Any) -> Array:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.char in "gGO":
        raise NotImplementedError(f"{name} has dtype {value.dtype}, which is not supported; convert it to float64")
    return adopt(name, value)


def _is_usual(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.char in _USUAL


def run(function: Callable[..., Array], names: tuple[str, str], first: Any, second: Any, backend: str | None) -> Array:
    """`function(first, second)`, which computes wherever `first` is. A host `second` stays there, to be looked at."""
    chosen = choose_backend(backend, settings.get())
    if chosen is not Backend.gpu and _is_usual(first) and _is_usual(second):
        return function(first, second)
    with in_order(names, (first, second)):
        first, second = map(_adopted, names, (first, second))
        home, other = gpus = [gpu_of(first), gpu_of(second)]
        check_one_gpu(names, gpus)
        on_gpu = runs_on_gpu(chosen, home is not None)
        gpu = other if home is None else home
        with nullcontext() if gpu is None else gpu_status.runtime().using(gpu):
            result = function(moved(first, on_gpu), moved(second, on_gpu and other is not None))
            return moved(result, home is not None)
