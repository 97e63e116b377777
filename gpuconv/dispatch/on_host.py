"""Runs a call on NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuconv import cpu
from gpuconv.arguments.call import Call
from gpuconv.dispatch.checks import check_indices
from gpuconv.geometry.problems import Unpool


def run_on_host(call: Call, arrays: Sequence[np.ndarray | None], out: np.ndarray | None) -> list[Any]:
    inputs = [(operand, array) for operand, array in zip(call.inputs, arrays) if operand and array is not None]
    direct = out is not None and not any(np.may_share_memory(out, array) for _, array in inputs)
    results = [out if direct and i == 0 else result.allocate(np.empty) for i, result in enumerate(call.results)]
    if all(call.results[0].shape):
        views = {operand.role: operand.view(array) for operand, array in inputs}
        views |= {result.operand.role: result.operand.view(array) for result, array in zip(call.results, results)}
        if isinstance(call.problem, Unpool):
            check_indices(call.problem, (int(views["indices"].min()), int(views["indices"].max())))
        # NaN and infinity are values like any other here, as they are on the GPU.
        with np.errstate(all="ignore"):
            cpu.run(call.problem, views)
    if out is not None and not direct:
        out[...] = results[0]
        results[0] = out
    return results
