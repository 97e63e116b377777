"""Runs a call on device arrays. A warm call is one lookup, one allocation and its launches."""

from collections.abc import Sequence
from functools import lru_cache
from math import gcd, prod
from typing import Any, NamedTuple

from gpuconv.arguments.call import Call, Operand, Request, Spec
from gpuconv.arguments.checks import check_indices, check_one_gpu, check_out
from gpuconv.arguments.promotion import check_dtype
from gpuconv.dispatch.explain import Explanation, describe_plan
from gpuconv.dispatch.settings import Settings
from gpuconv.geometry.boxes import slowest_first
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.problems import Unpool
from gpuconv.geometry.window import Shape
from gpuconv.gpu import planner
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.runtime import tuner
from gpuconv.gpu.runtime.probation import Probation
from gpuconv.gpu.runtime.program import Program
from gpuconv.gpu.runtime.protocol import Runtime
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor
from gpuconv.gpu.tensor_map import TensorMapRefused

# Shape, strides, dtype, the pointer's low bits and the GPU: all that a plan depends on.
Signature = tuple[Shape, Shape, DType, int, int]


class _Prepared(NamedTuple):
    call: Call
    program: Program
    bounds: list[tuple[int, int]]  # of each input and then `out`, in bytes from its pointer


class _Misaligned(Exception):
    """The array at this position has elements that no kernel can address."""


def _tensor(position: int, operand: Operand, signature: Signature) -> Tensor:
    shape, strides, dtype, low_bits, _ = signature
    steps = tuple(step if length > 1 else 0 for length, step in zip(shape, strides))
    if gcd(low_bits, *steps) % dtype.itemsize:
        raise _Misaligned(position)
    elements = operand.arrange(tuple(step // dtype.itemsize for step in steps), 0)
    return Tensor(operand.role, dtype, operand.arrange(shape, 1), elements, 0, gcd(low_bits, WIDEST_ACCESS))


def _bounds(signature: Signature | None) -> tuple[int, int]:
    if signature is None or 0 in signature[0]:
        return 0, 0
    ends = [(length - 1) * step for length, step in zip(signature[0], signature[1])]
    return sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends) + signature[2].itemsize


def _choose(
    runtime: Runtime, request: Request, signatures: tuple[Signature | None, ...], tuning: bool, *, checking: bool
) -> tuple[Call, Plan]:
    """`signatures` has one entry for each array argument, and a last one for `out`."""
    *inputs, out = signatures
    check_one_gpu(request.operation.arrays, [signature and signature[4] for signature in signatures])
    for name, signature in zip(request.operation.arrays, inputs):
        if signature:
            check_dtype(name, signature[2])
            if not signature[2].isnative:
                raise TypeError(f"{name} is a byte-swapped GPU array ({signature[2]}); upload it in native order")
    call = request.describe(tuple(signature and Spec(*signature[:3]) for signature in inputs))
    first = call.results[0]
    if out:
        check_out(Spec(*out[:3]), first)
    device = runtime.device()
    if not all(first.shape):
        return call, Plan("nothing to compute", ())
    if not out and prod(first.shape) * first.dtype.itemsize > device.memory_bytes:
        raise MemoryError(f"a {first.dtype} result of shape {first.shape} is larger than the GPU's memory")
    results = [(result.shape, result.strides, result.dtype, 0, 0) for result in call.results]
    operands = [*call.inputs, *(result.operand for result in call.results)]
    tensors = {
        operand.role: _tensor(position, operand, signature)
        for position, (operand, signature) in enumerate(zip(operands, [*inputs, out or results[0], *results[1:]]))
        if operand and signature
    }
    key = request, signatures
    plans = (
        plan
        for plan in planner.candidates(call.problem, tensors, device)
        if _probation.admits(runtime, key, plan, checking=checking)
    )
    written = [result.operand.role for result in call.results]
    return call, tuner.fastest(runtime, call.problem, tensors, written, plans) if tuning else next(plans)


@lru_cache(maxsize=1024)
def _prepare(runtime: Runtime, request: Request, signatures: tuple[Signature | None, ...], tuning: bool) -> _Prepared:
    call, plan = _choose(runtime, request, signatures, tuning, checking=True)
    operands = [*call.inputs, *(result.operand for result in call.results)]
    roles = [operand.role if operand else None for operand in operands]
    return _Prepared(call, Program(runtime, plan, roles), list(map(_bounds, signatures)))


_probation = Probation(on_drop=_prepare.cache_clear)


def _overlaps(arrays: Sequence[Array], out: Array, bounds: list[tuple[int, int]]) -> bool:
    pointer = out.data.ptr
    start, end = pointer + bounds[-1][0], pointer + bounds[-1][1]
    for array, (low, high) in zip(arrays, bounds):
        if array is not None and start - high < array.data.ptr < end - low:
            return True
    return False


def _stand_in(runtime: Runtime, array: Array) -> Array:
    """Aligned scratch of the same shape, with its axes in the same order in memory."""
    order, undo = slowest_first(array.strides)
    return runtime.transient(tuple(array.shape[axis] for axis in order), array.dtype).transpose(*undo)


def _through_copy(
    runtime: Runtime, request: Request, arrays: Sequence[Array], out: Array, settings: Settings
) -> list[Any]:
    results = run_on_device(runtime, request, arrays, _stand_in(runtime, out), settings)
    runtime.copy(out, results[0])
    return [out, *results[1:]]


def run_on_device(
    runtime: Runtime, request: Request, arrays: Sequence[Array], out: Array | None, settings: Settings
) -> list[Any]:
    gpu = arrays[0].data.device_id
    if gpu != runtime.current():
        with runtime.using(gpu):
            return run_on_device(runtime, request, arrays, out, settings)
    signatures = tuple(
        [
            None if a is None else (a.shape, a.strides, a.dtype, (data := a.data).ptr & 15, data.device_id)
            for a in (*arrays, out)
        ]
    )
    try:
        if settings.explaining:
            plan = _choose(runtime, request, signatures, settings.tuning, checking=settings.tuning)[1]
            raise Explanation(describe_plan(request.name, runtime.device(), plan))
        call, program, bounds = _prepare(runtime, request, signatures, settings.tuning)
    except TensorMapRefused as refusal:  # in tuning
        _probation.drop(str(refusal))
        return run_on_device(runtime, request, arrays, out, settings)
    except _Misaligned as error:
        (position,) = error.args
        if position == len(arrays):
            return _through_copy(runtime, request, arrays, out, settings)
        arrays = list(arrays)
        aligned = _stand_in(runtime, arrays[position])
        runtime.copy(aligned, arrays[position])
        arrays[position] = aligned
        return run_on_device(runtime, request, arrays, out, settings)
    if out is not None and _overlaps(arrays, out, bounds):
        return _through_copy(runtime, request, arrays, out, settings)
    if type(call.problem) is Unpool and all(arrays[1].shape):
        check_indices(call.problem, runtime.extremes(arrays[1]))
    empty = runtime.transient if settings.transient else runtime.empty
    results = [call.results[0].allocate(empty) if out is None else out]
    if len(call.results) > 1:
        results.append(call.results[1].allocate(empty))
    try:
        program(*arrays, *results)
    except TensorMapRefused as refusal:  # a map holds an address, so this cannot be known sooner
        _probation.drop(str(refusal))
        return run_on_device(runtime, request, arrays, out, settings)
    return results
