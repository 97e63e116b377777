"""Tensor-core schedules that load each input cell once for all taps: narrow groups, few channels, NCHW arrays."""

from collections.abc import Iterable

from gpuconv.geometry.problems import Conv, Pass
from gpuconv.gpu.device import Device
from gpuconv.gpu.gemm.tiles import has_narrow_operands
from gpuconv.gpu.patch import correlation, gradient
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.tensor import Tensors


def plans(problem: Conv, tensors: Tensors, device: Device) -> Iterable[Plan]:
    depthwise = problem.channels == problem.filters == 1
    if not device.has_tensor_cores or not has_narrow_operands(problem) or len(problem.window) > 3 or depthwise:
        return ()
    # With one tap a patch saves no loads. It then suits only layers too narrow for the GEMM's tiles.
    if all(axis.taps == 1 for axis in problem.window) and min(problem.channels, problem.filters) > 16:
        return ()
    schedule = gradient if problem.direction is Pass.backward_weight else correlation
    return schedule.plans(problem, tensors, device)
