"""The one way in for every filter. A warm call on NumPy arrays is one lookup, one allocation and its passes."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from gpuconv.dispatch.isolation import quiet
from gpuconv.dispatch.overlap import may_overlap
from gpuconv.dispatch.run import deferred
from gpuconv.dispatch.settings import Backend, choose_backend, runs_on_gpu, settings
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.filters import Filter
from gpuconv.gpu.runtime import gpu_status
from gpuconv.interop.adoption import adopt
from gpuconv.interop.kinds import gpu_of, is_dask_array, on_device
from gpuconv.ndimage.arguments import result_dtype
from gpuconv.ndimage.plan import Plan
from gpuconv.ndimage.remembering import Describe, as_bytes, find_plan

_BYTE = np.dtype(np.uint8)
_USUAL = {np.dtype(code) for code in "bBhHiIlLfd"}
_NUMBERS = {int, float}
_GPU = Backend.gpu


def as_array(name: str, value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    is_plain = isinstance(value, int | float | complex) or (type(value) is list and set(map(type, value)) <= _NUMBERS)
    return np.asarray(value) if is_plain else adopt(name, value)


def _result(plan: Plan, x: Array, dtype: DType, out: Array) -> Array:
    """On the side of x. It is `out` only if that can be written at once."""
    on_host = type(x) is np.ndarray
    if out is not None and (may_overlap(out, [x]) if on_host else np.may_share_memory(out, x)):
        out = None
    result = (np.empty if on_host else gpu_status.runtime().empty)(x.shape, dtype) if out is None else out
    y = result if result.dtype == plan.filter.result_dtype else result.view(plan.filter.result_dtype)
    if y.size:
        plan.run(x.view(_BYTE) if x.dtype.kind == "b" else x, y)
    if dtype.kind == "b":
        np.minimum(y, 1, out=y)
    elif y is not result:
        y.byteswap(inplace=True)
    return result


_run_quietly = quiet(Plan.run)


@quiet
def _execute(plan: Plan, x: Array, dtype: DType, out: Array, on_gpu: bool) -> Array:
    """The result is on the side of x, wherever it is computed."""
    if type(x) is np.ndarray and not on_gpu:
        y = _result(plan, x, dtype, out)
        if out is not None and y is not out:
            out[...] = y
        return y if out is None else out
    gpus, gpu = gpu_status.runtime(), gpu_of(x)
    with nullcontext() if gpu is None or gpu == gpus.current() else gpus.using(gpu):
        if gpu is None:
            y = gpus.download(_result(plan, gpus.upload(x.astype(x.dtype.type, copy=False)), dtype, None))
        elif on_gpu:
            y = _result(plan, x, dtype, out)
        else:
            y = gpus.upload(_result(plan, gpus.download(x), dtype, None))
        if out is not None and y is not out:
            (np.copyto if gpu is None else gpus.copy)(out, y)
    return y if out is None else out


def _block(image_filter: Filter, dtype: DType, backend: Backend, x: Array) -> Array:
    """The task for one of Dask's blocks."""
    on_gpu = runs_on_gpu(backend, type(x) is not np.ndarray)
    return _execute(Plan(image_filter, x.shape, as_bytes(x.dtype)), x, dtype, None, on_gpu)


def _target(output: Any, x: Array) -> Array:
    if is_dask_array(x):
        raise NotImplementedError("output must be a dtype for a Dask input, whose result is lazy; see dask.array.store")
    out = as_array("output", output)
    if out.shape != x.shape:
        raise RuntimeError(f"output has shape {out.shape}, but must have the input's, {x.shape}")
    if gpu_of(out) != gpu_of(x):
        raise TypeError("output must be where the input is: on the host, or on the same GPU")
    if type(out) is np.ndarray and not out.flags.writeable:
        raise ValueError("output is read-only; pass a writable array")
    return out


def apply(
    describe: Describe, input: Any, output: Any, cval: Any, backend: str | None, *arguments: Any, weights: Any = None
) -> Array:
    """`describe` gets the `weights`, if there are any, before the other `arguments`."""
    if (
        type(input) is np.ndarray
        and output is None
        and input.dtype in _USUAL
        and (weights is None or (type(weights) is np.ndarray and weights.dtype in _USUAL))
        and choose_backend(backend, settings.get()) is not _GPU
    ):  # what follows comes to the same, and takes as long as filtering a small image
        plan, y = find_plan(describe, input, input.dtype, cval, weights, arguments), np.empty(input.shape, input.dtype)
        if y.size:
            _run_quietly(plan, input, y)
        return y
    is_lazy = type(input) is not np.ndarray and is_dask_array(input)
    x = input if is_lazy else as_array("input", input)
    chosen, is_complex = choose_backend(backend, settings.get()), x.dtype.kind == "c"
    on_gpu = not is_lazy and runs_on_gpu(chosen, type(x) is not np.ndarray)
    if weights is not None:
        is_complex |= weights.dtype.kind == "c"
        if type(weights) is not np.ndarray and not on_gpu:
            weights = gpu_status.runtime().download(weights)
    out = None if output is None or isinstance(output, type | np.dtype | str) else _target(output, x)
    dtype = result_dtype(x.dtype, output if out is None else out.dtype, out is not None, is_complex)
    plan = find_plan(describe, x, dtype, cval, weights, arguments)
    if dtype.kind == "b" and x.dtype != dtype and not any(plan.filter.chains):  # a plain copy does not cut 0.5 to 0
        x = x != 0
        plan = find_plan(describe, x, dtype, cval, weights, arguments)
    if is_lazy:
        from gpuconv.interop.dask.filters import filtered

        return filtered(x, plan.filter, dtype, deferred(partial(_block, plan.filter, dtype, chosen), chosen))
    y = _execute(plan, x, dtype, out, on_gpu)
    return output if out is not None and (isinstance(output, np.ndarray) or on_device(output)) else y
