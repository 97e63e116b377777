"""Plans for the pools, their gradients, unpooling and col2im."""

from collections.abc import Iterator
from dataclasses import replace

from gpuconv.geometry.problems import AdaptivePool, Columns, Pool, Reduction, Unpool
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.pool import general, global_pool, separable, sliding, unpool
from gpuconv.gpu.tensor import Tensors

_WORTH_COMPILING = 1 << 15  # elements; below this the launch is all the time, and one kernel serves every window


def plans(problem: Pool | AdaptivePool | Unpool, tensors: Tensors, device: Device) -> Iterator[Plan]:
    if isinstance(problem, Unpool):
        yield unpool.plan(problem, tensors, device)
        return
    yield general.pool(problem, tensors, device)
    if isinstance(problem, Pool):
        tiny = max(tensor.size for tensor in tensors.values()) < _WORTH_COMPILING
        extended = problem.reads_padding or problem.dtype or problem.reduction is Reduction.min
        families = (separable,) if extended else (sliding, global_pool, separable)
        for plan in (plan for family in families for plan in family.plans(problem, tensors, device)):
            yield replace(plan, spare=True) if tiny else plan


def col2im_plans(problem: Columns, tensors: Tensors, device: Device) -> Iterator[Plan]:
    yield general.col2im(problem, tensors, device)
