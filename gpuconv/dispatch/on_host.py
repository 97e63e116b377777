"""Runs a call on NumPy arrays."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from gpuconv import cpu
from gpuconv.arguments.call import Call, Request, Spec
from gpuconv.arguments.checks import check_indices
from gpuconv.arguments.promotion import check_dtype
from gpuconv.cpu.blocks import Method
from gpuconv.dispatch.isolation import quiet
from gpuconv.dispatch.overlap import may_overlap
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.problems import Unpool
from gpuconv.geometry.window import Shape
from gpuconv.interop.adoption import spec


@quiet
def _fill(call: Call, method: Method, arrays: Sequence[np.ndarray | None], results: list[np.ndarray]) -> None:
    views = {}
    for operand, array in zip((*call.inputs, *[result.operand for result in call.results]), (*arrays, *results)):
        if operand and array is not None:
            views[operand.role] = operand.view(array)
    if type(call.problem) is Unpool:
        check_indices(call.problem, (int(views["indices"].min()), int(views["indices"].max())))
    method.run(views)


def run_on_host(call: Call, arrays: Sequence[np.ndarray | None], out: np.ndarray | None, private: bool) -> list[Any]:
    """`private` says that `out` is known to have no second mapping."""
    direct = out is not None and not may_overlap(out, arrays, private)
    results: list[Any] = [
        out if direct and i == 0 else result.allocate(np.empty) for i, result in enumerate(call.results)
    ]
    if results[0].size:
        _fill(call, cpu.choose(call.problem), arrays, results)
    if out is not None and not direct:
        out[...] = results[0]
        results[0] = out
    return results


@lru_cache(maxsize=1024)
def _prepare(request: Request, signatures: tuple[tuple[Shape, Shape, DType] | None, ...]) -> tuple[Call, Method | None]:
    """The method is None if there is nothing to compute."""
    for name, signature in zip(request.operation.arrays, signatures):
        if signature:
            check_dtype(name, signature[2])
    call = request.describe(tuple(signature and spec(Spec(*signature)) for signature in signatures))
    return call, cpu.choose(call.problem) if all(call.results[0].shape) else None


def run_plainly(request: Request, arrays: Sequence[np.ndarray | None]) -> list[Any]:
    """The short way, for NumPy arrays as they are and no `out`."""
    call, method = _prepare(request, tuple([None if a is None else (a.shape, a.strides, a.dtype) for a in arrays]))
    results = [result.allocate(np.empty) for result in call.results]
    if method:
        _fill(call, method, arrays, results)
    return results
