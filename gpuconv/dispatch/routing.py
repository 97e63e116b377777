"""Runs a call whose arrays are not all device arrays already, or that is not to run there."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from gpuconv import cpu
from gpuconv.arguments.call import Call, Request, Spec
from gpuconv.arguments.checks import check_one_gpu, check_out
from gpuconv.dispatch.explain import Explanation
from gpuconv.dispatch.on_device import run_on_device
from gpuconv.dispatch.on_host import run_on_host
from gpuconv.dispatch.overlap import is_private
from gpuconv.dispatch.settings import Backend, Settings
from gpuconv.dispatch.weights import for_upload, noting_lists
from gpuconv.geometry.dtypes import Array
from gpuconv.gpu.runtime import gpu_status
from gpuconv.gpu.runtime.protocol import Runtime
from gpuconv.interop.adapters import adapter, untraced
from gpuconv.interop.adoption import adopt, adopt_all, spec
from gpuconv.interop.kinds import gpu_of, is_foreign, on_device
from gpuconv.interop.streams import in_order


def _adopt_out(out: Any, first: Array, call: Call) -> Array:
    if not (isinstance(out, np.ndarray) or on_device(out) or is_foreign(out)):
        raise TypeError(f"out must be an array to write into, not {type(out).__name__}")
    target = adopt("out", out)
    if (gpu_of(target) is None) != (gpu_of(first) is None):
        place = "host" if gpu_of(first) is None else "GPU"
        raise ValueError(f"out must be on the {place}, as the first array and therefore the result are")
    check_out(Spec(target.shape, target.strides, target.dtype), call.results[0])
    if type(target) is np.ndarray and not target.flags.writeable:
        raise ValueError("out is read-only; pass a writable array")
    return target


def _moved(runtime: Runtime, arrays: Sequence[Array], to_gpu: bool) -> list[Array]:
    move = runtime.upload if to_gpu else runtime.download
    return [a if a is None or (type(a) is np.ndarray) != to_gpu else move(a) for a in arrays]


def _run(
    request: Request, call: Call, arrays: list[Array], out: Array, private: bool, backend: Backend, settings: Settings
) -> list[Any]:
    gpus = [gpu_of(array) for array in (*arrays, out)]
    gpu = next((index for index in gpus if index is not None), None)
    lives_on_gpu = gpus[0] is not None
    use_gpu = backend is Backend.gpu or (backend is Backend.auto and lives_on_gpu)
    runtime, obstacle = gpu_status.find() if use_gpu or gpu is not None else (None, None)
    check_one_gpu(request.operation.arrays, gpus)
    if settings.explaining and (obstacle or not use_gpu):
        why = f"\nfalling back from the GPU: {obstacle}" if use_gpu else ""
        raise Explanation(f"{request.name}: backend cpu (NumPy), algorithm {cpu.method(call.problem)}{why}")
    if use_gpu and obstacle:
        gpu_status.warn_of_fallback(obstacle)
        use_gpu = False
    if runtime is None or (gpu is None and not use_gpu):
        return run_on_host(call, arrays, out, private)

    if use_gpu:
        request, arrays = for_upload(request, arrays)
    in_place = use_gpu == lives_on_gpu
    with nullcontext() if gpu is None else runtime.using(gpu):
        arrays, target = _moved(runtime, arrays, use_gpu), out if in_place else None
        results = (
            run_on_device(runtime, request, arrays, target, settings)
            if use_gpu
            else run_on_host(call, arrays, target, private)
        )
        results = _moved(runtime, results, lives_on_gpu)
        if out is not None and not in_place:
            (runtime.copy if lives_on_gpu else np.copyto)(out, results[0])
    return results


def _as_callers_kind(
    request: Request, values: tuple[Any, ...], out: Any, backend: Backend, settings: Settings
) -> list[Any]:
    first = values[0]
    request, arrays = noting_lists(request, values), adopt_all(request.operation.arrays, values)
    call = request.describe(tuple(None if array is None else spec(array) for array in arrays))
    owner = adapter(first) if is_foreign(first) else None
    if owner and out is None and not settings.explaining:
        out = owner.allocate(call.results[0], first)
    target = None if out is None else _adopt_out(out, arrays[0], call)
    results = _run(request, call, arrays, target, is_private(out), backend, settings)
    given = [] if out is None else [out]
    return given + [owner.give_back(made, first) if owner else made for made in results[len(given) :]]


def _in_order(request: Request, values: tuple[Any, ...], out: Any, backend: Backend, settings: Settings) -> list[Any]:
    with in_order((*request.operation.arrays, "out"), (*values, out)):
        return _as_callers_kind(request, values, out, backend, settings)


def route(request: Request, values: tuple[Any, ...], out: Any, backend: Backend, settings: Settings) -> list[Any]:
    """Given a `Spec` in place of each array, only checks the call, and gives each `Result` it would allocate."""
    first = values[0]
    if type(first) is Spec:
        return list(request.describe(values).results)
    return untraced(_in_order, first)(request, values, out, backend, settings)
