"""Copies of a convolution's operands in the layout and dtype that load fastest."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from gpuconv.geometry.problems import Conv
from gpuconv.gpu.common.copy import copy
from gpuconv.gpu.common.matrix import whole
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import SCRATCH_BYTES, Plan
from gpuconv.gpu.tensor import Tensor, Tensors, channels_last

_PREFIX = "repacked "


def _gains(problem: Conv, tensor: Tensor) -> bool:
    if tensor.dtype != problem.dtype:
        return True
    vector = channels_last("", problem.dtype, tensor.shape).vector(1)
    improves = tensor.strides[1] != 1 or tensor.vector(1) < vector
    return tensor.shape[1] > 1 and vector * problem.dtype.itemsize >= 4 and improves


def _repacked(problem: Conv, role: str, tensor: Tensor) -> Tensor:
    return replace(channels_last(_PREFIX + role, problem.dtype, tensor.shape), is_scratch=True)


def layouts(problem: Conv, tensors: Tensors, device: Device) -> Iterator[tuple[Plan, Tensors]]:
    """The operands as they are, and with each worthwhile set of them copied first by the plan."""
    roles = [role for role in problem.operands if _gains(problem, tensors[role])]
    # cp.async needs aligned words, which a tap's shift breaks in 16-bit NCHW. Other activations are best read in place.
    unaligned = problem.dtype.itemsize == 2 and any(axis.taps > 1 for axis in problem.window)
    nchw = [role for role in roles if role != "w" and tensors[role].dtype == problem.dtype and not unaligned]
    usual = [[], [role for role in roles if role not in nchw]]
    for count in range(len(roles) + 1):
        for chosen in combinations(roles, count):
            copies = {role: _repacked(problem, role, tensors[role]) for role in chosen}
            launches = tuple(copy(whole(tensors[role]), whole(made), device) for role, made in copies.items())
            label = "".join(f", {made.buffer}" for made in copies.values())
            scratch = {made.buffer: made.nbytes for made in copies.values()}
            yield Plan(label, launches, scratch, spare=list(chosen) not in usual), {**tensors, **copies}


def within_scratch_bound(plan: Plan) -> bool:
    exempt = max((size for name, size in plan.scratch.items() if name.startswith(_PREFIX)), default=0)
    return sum(plan.scratch.values()) - exempt <= SCRATCH_BYTES
