"""Chooses among a prepared call's plans, and makes the function that launches it."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gpuconv import cpu, fft
from gpuconv.arguments.call import Call, Operand
from gpuconv.arguments.checks import check_indices
from gpuconv.cpu.blocks import Method
from gpuconv.dispatch.isolation import quiet
from gpuconv.dispatch.prepare import Prepared
from gpuconv.dispatch.settings import settings
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.problems import Conv, Problem, Unpool
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.runtime import gpu_status, tuner
from gpuconv.gpu.runtime.probation import Probation
from gpuconv.gpu.runtime.program import Program

Launcher = Callable[..., None]  # of the inputs and then the results


@lru_cache(maxsize=2048)
def remembered(key: Hashable) -> dict[bool, Any]:
    """Holds the call that has this key once it has been prepared, by whether `out` overlaps an input.

    Calls on tensors keep theirs here too, so that dropping a plan forgets them all.
    """
    return {}


probation = Probation(on_drop=remembered.cache_clear)


def choose_plan(prepared: Prepared, *, checking: bool) -> Plan:
    """The best estimate, or under `autotune` the fastest. Without `checking`, probation runs no kernel."""
    runtime, call, tensors = gpu_status.runtime(), prepared.call, prepared.tensors
    if not tensors:
        return Plan("nothing to compute", ())
    key = call.problem, *tensors.values()
    plans = (plan for plan in prepared.candidates() if probation.admits(runtime, key, plan, checking=checking))
    written = [result.operand.role for result in call.results]
    return tuner.fastest(runtime, call.problem, tensors, written, plans) if settings.get().tuning else next(plans)


def load_plan(call: Call, plan: Plan) -> Launcher:
    """Compiles the plan's kernels for the current GPU."""
    runtime, problem = gpu_status.runtime(), call.problem
    program = Program(runtime, plan, [operand.role if operand else None for operand in call.operands])
    if not (isinstance(problem, Unpool) and plan.launches):
        return program

    def unpool(values: Array, indices: Array, result: Array) -> None:
        check_indices(problem, runtime.extremes(indices))
        program(values, indices, result)

    return unpool


def host_method(integer_result: bool, problem: Problem) -> Method:
    if isinstance(problem, Conv) and fft.takes(problem):
        return fft.on_host(problem)
    return cpu.choose(problem, integer_result)


@quiet
def _on_numpy(problem: Problem, method: Method, operands: Sequence[Operand | None], *arrays: np.ndarray) -> None:
    views = {}
    for operand, array in zip(operands, arrays):
        if operand:
            views[operand.role] = operand.view(array)
    if type(problem) is Unpool:
        check_indices(problem, (int(views["indices"].min()), int(views["indices"].max())))
    method.run(views)


def _by_fft_on_gpu(problem: Conv, operands: Sequence[Operand | None], *arrays: Array) -> None:
    from gpuconv.fft.gpu import GPU  # which imports CuPy

    if gpu_status.runtime().capturing():
        raise ValueError('algorithm="fft" makes cuFFT plans, so a CUDA graph cannot capture it; use algorithm="auto"')
    fft.convolve(
        GPU, problem, {operand.role: operand.view(array) for operand, array in zip(operands, arrays) if operand}
    )


def load(prepared: Prepared) -> Launcher:
    call = prepared.call
    if not all(call.results[0].shape):
        prepared.launch = lambda *arrays: None
    elif prepared.device is None:
        method = cpu.on_every_core(partial(host_method, call.results[0].dtype.kind in "iu"), call.problem)
        prepared.launch = partial(_on_numpy, call.problem, method, call.operands)
    elif isinstance(call.problem, Conv) and fft.takes(call.problem):
        prepared.launch = partial(_by_fft_on_gpu, call.problem, call.operands)
    else:
        prepared.launch = load_plan(call, choose_plan(prepared, checking=True))
    return prepared.launch
