"""The plans that a call would choose from on a given card, found without data or a GPU."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count
from typing import NamedTuple
from unittest.mock import patch

import gpuconv
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.problems import Problem
from gpuconv.geometry.window import Shape
from gpuconv.gpu import planner
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.runtime.protocol import Runtime
from gpuconv.gpu.tensor import Tensors
from workloads.cases import Case
from workloads.null_device import H100, null_device

Maker = Callable[[Shape, DType], Array]


class Planned(NamedTuple):
    problem: Problem
    tensors: Tensors
    plans: list[Plan]  # the first is the untuned choice


def plan_call(call: Callable[[Maker], object], card: Device = H100) -> Planned:
    """`call` makes its arrays with the function that it is given, and passes them to a gpuconv operation."""
    candidates, found = planner.candidates, []

    def watch(problem: Problem, tensors: Tensors, card: Device) -> list[Plan]:
        found.append(Planned(problem, tensors, candidates(problem, tensors, card)))
        return found[-1].plans

    with null_device(card) as device, patch.object(planner, "candidates", watch), gpuconv.use_backend("auto"):
        gpuconv.explain(call, device.empty)
    return found[0]


def plan_case(case: Case, card: Device = H100) -> Planned:
    return plan_call(lambda make: case.call(case.arrays(make))(), card)


def precompile(device: Runtime, plans: Iterable[Plan]) -> int:
    """Fills CuPy's cache on every core, and gives the number of kernels."""
    kernels = {launch.kernel for plan in plans for launch in plan.launches}
    with ThreadPoolExecutor(cpu_count()) as pool:
        return len(list(pool.map(lambda kernel: device.load(kernel, 0), kernels)))
