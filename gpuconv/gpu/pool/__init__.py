"""Plans for the pools, their gradients, unpooling and col2im."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuconv.geometry.problems import AdaptivePool, Columns, Pool, Reduction, Unpool
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.pool import general, global_pool, separable, sliding, unpool
from gpuconv.gpu.tensor import Tensors

_BYTE = np.dtype(np.uint8)
_WORTH_COMPILING = 1 << 15  # elements; below this the launch is all the time, and one kernel serves every window


def plans(problem: Pool | AdaptivePool | Unpool, tensors: Tensors, device: Device) -> Iterator[Plan]:
    if isinstance(problem, Unpool):
        yield unpool.plan(problem, tensors, device)
        return
    if problem.reduction is not Reduction.avg and tensors["x"].dtype.kind == "b":  # an extreme is one of the bytes
        tensors = {role: replace(t, dtype=_BYTE) if role in ("x", "y") else t for role, t in tensors.items()}
    yield general.pool(problem, tensors, device)
    if isinstance(problem, Pool):
        tiny = max(tensor.size for tensor in tensors.values()) < _WORTH_COMPILING
        for family in sliding, global_pool, separable:
            for plan in family.plans(problem, tensors, device):
                yield replace(plan, spare=True) if tiny else plan


def col2im_plans(problem: Columns, tensors: Tensors, device: Device) -> Iterator[Plan]:
    yield general.col2im(problem, tensors, device)
