"""Says what a call would do, without doing it."""

import reprlib
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from itertools import groupby
from typing import Any

from gpuconv import cpu, fft
from gpuconv.arguments.call import Request
from gpuconv.dispatch.loading import choose_plan
from gpuconv.dispatch.lookup import prepare_cached, raw_specs_of
from gpuconv.dispatch.run import dask_graph
from gpuconv.dispatch.settings import settings
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.runtime import gpu_status
from gpuconv.interop.adoption import adopt_all
from gpuconv.interop.kinds import is_dask_array
from gpuconv.interop.streams import in_order


def request_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Request:
    """What `function(*args, **kwargs)` would run. `function` is a gpuconv operation, or a `partial` of one."""
    # `functools.wraps` copies the attribute to a wrapper, which may do anything with the arguments.
    if hasattr(function, "request") and not hasattr(getattr(function, "__wrapped__", None), "request"):
        return function.request(*args, **kwargs)
    if isinstance(function, partial):
        return request_of(function.func, *function.args, *args, **function.keywords | kwargs)
    raise TypeError(
        f"function must be a gpuconv operation, not {reprlib.repr(function)}; call explain(gpuconv.conv2d, x, weight)"
    )


def _describe_plan(name: str, device: Device, plan: Plan) -> str:
    lines = [
        f"{name}: backend gpu ({device.name}, sm_{device.arch}), algorithm {plan.algorithm}",
        f"plan: {plan.label}",
    ]
    for (kernel, blocks, threads), same in groupby(plan.launches, lambda x: (x.kernel.name, x.blocks, x.threads)):
        count = sum(launch.times for launch in same)
        lines.append(f"kernel {kernel}.cu: {blocks} blocks of {threads} threads" + f", {count} times" * (count > 1))
    return "\n".join([*lines, f"scratch: {sum(plan.scratch.values())} bytes"])


def _explain(request: Request) -> str:
    if any(map(is_dask_array, request.arrays)):
        return dask_graph(request).explain(_explain)
    name = request.operation.name
    with in_order((*request.operation.arrays, "out"), (*request.arrays, request.out)):
        adopted = adopt_all(request)
        prepared = prepare_cached(adopted, raw_specs_of(adopted))
        problem, device = prepared.call.problem, prepared.device
        if device is None:
            why = f"\nfalling back from the GPU: {prepared.fallback}" if prepared.fallback else ""
            method = "fft, in tiles on numpy.fft" if fft.takes(problem) else cpu.method(problem)
            return f"{name}: backend cpu (NumPy), algorithm {method}{why}"
        if fft.takes(problem):
            return f"{name}: backend gpu ({device.name}, sm_{device.arch}), algorithm fft, in tiles on cupy.fft"
        with nullcontext() if prepared.gpu is None else gpu_status.runtime().using(prepared.gpu):
            return _describe_plan(name, device, choose_plan(prepared, checking=settings.get().tuning))


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """The backend, algorithm and kernels that `function(*args, **kwargs)` would use.

    `function` is an operation of `gpuconv` or `gpuconv.torch`, or a `functools.partial` of one.
    """
    return _explain(request_of(function, *args, **kwargs))
