"""Plans for the pools, their gradients, unpooling and col2im."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuconv.geometry.problems import AdaptivePool, Columns, Pool, Reduction, Unpool
from gpuconv.gpu.device import Device
from gpuconv.gpu.offers import Offer
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.pool import general, global_pool, separable, sliding, unpool
from gpuconv.gpu.tensor import Tensors

_BYTE = np.dtype(np.uint8)
_NEAR_BANDWIDTH = 1.2  # times what moving the arrays takes; against such a plan a scan is not worth planning
_WORTH_COMPILING = 1 << 15  # elements; below this the launch is all the time, and one kernel serves every window


def plans(problem: Pool | AdaptivePool | Unpool, tensors: Tensors, device: Device) -> Iterator[Offer]:
    if isinstance(problem, Unpool):
        yield unpool.plan(problem, tensors, device)
        return
    if problem.reduction is not Reduction.avg and tensors["x"].dtype.kind == "b":  # an extreme is one of the bytes
        tensors = {role: replace(t, dtype=_BYTE) if role in ("x", "y") else t for role, t in tensors.items()}
    yield (plain := general.offer(problem, tensors, device))
    if isinstance(problem, Pool):
        tiny = max(tensor.size for tensor in tensors.values()) < _WORTH_COMPILING
        tuned = [*sliding.plans(problem, tensors, device), *global_pool.plans(problem, tensors, device)]
        least = sum(tensor.nbytes for tensor in tensors.values()) / device.bandwidth
        if all(plan.seconds > _NEAR_BANDWIDTH * least for plan in tuned):
            tuned += separable.plans(problem, tensors, device, min(offer.price for offer in (plain, *tuned)))
        yield from (replace(plan, spare=True) if tiny else plan for plan in tuned)


def col2im_plans(problem: Columns, tensors: Tensors, device: Device) -> Iterator[Plan]:
    yield general.col2im(problem, tensors, device)
