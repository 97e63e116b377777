"""Gathers the plans of every convolution schedule."""

from collections.abc import Iterable
from dataclasses import replace

from gpuconv.geometry.problems import Algorithm, Conv, Pass
from gpuconv.geometry.window import Padding
from gpuconv.gpu import depthwise, hopper, patch
from gpuconv.gpu.common import fold
from gpuconv.gpu.common.repack import within_scratch_bound
from gpuconv.gpu.device import Device
from gpuconv.gpu.gemm import algorithms, banded
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.tensor import Tensors

# Each yields plans for the problems it is good at, and nothing for the rest.
_TUNED = (depthwise.plans, patch.plans, banded.plans, hopper.plans)


def plans(problem: Conv, tensors: Tensors, device: Device) -> Iterable[Plan]:
    if problem.fill or tensors[problem.result].dtype.kind in "iu":
        # Only these kernels take a fill or write integers, whichever algorithm is asked for.
        problem = replace(problem, algorithm=Algorithm.direct)
        return [*algorithms.plans(problem, tensors, device), *depthwise.plans(problem, tensors, device)]
    folds = problem.direction is Pass.backward_input and any(x.mode is not Padding.zeros for x in problem.window)
    if folds:
        found = fold.plans(problem, tensors, device, plans)
    else:
        schedules = (algorithms.plans, *(_TUNED if problem.batch else ()))
        found = [plan for schedule in schedules for plan in schedule(problem, tensors, device)]
    return [
        plan for plan in found if problem.algorithm in (Algorithm.auto, plan.algorithm) and within_scratch_bound(plan)
    ]
