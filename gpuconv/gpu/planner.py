"""Lists the plans that can run a problem, best estimate first."""

from collections.abc import Iterable
from dataclasses import replace

from gpuconv.geometry.problems import Algorithm, Columns, Conv, Problem, Resampling
from gpuconv.gpu import columns, convolution, polyphase, pool
from gpuconv.gpu.cost import price
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.tensor import Tensors


def _offered(problem: Problem, tensors: Tensors, device: Device) -> Iterable[Plan]:
    """The first comes from the kernel that runs every problem of its kind, which `reference` relies on."""
    match problem:
        case Conv(algorithm=Algorithm.fft):  # only those that `fft.takes` turns down come here
            return convolution.plans(replace(problem, algorithm=Algorithm.auto), tensors, device)
        case Conv():
            return convolution.plans(problem, tensors, device)
        case Columns():
            return columns.plans(problem, tensors, device)
        case Resampling():
            return polyphase.plans(problem, tensors, device)
        case _:
            return pool.plans(problem, tensors, device)


def _plans(problem: Problem, tensors: Tensors, device: Device) -> list[Plan]:
    """Those that the device can launch."""
    plans = [
        plan
        for plan in _offered(problem, tensors, device)
        if all(device.allows(launch.blocks, launch.threads, launch.shared_bytes) for launch in plan.launches)
    ]
    if not plans:
        raise ValueError(f"this call needs more blocks or shared memory than a launch on {device.name} has; split it")
    return plans


def candidates(problem: Problem, tensors: Tensors, device: Device) -> list[Plan]:
    return sorted(
        _plans(problem, tensors, device), key=lambda plan: price(plan.seconds, len(plan.launches), plan.spare)
    )


def reference(problem: Problem, tensors: Tensors, device: Device) -> Plan:
    """The plan that the others are checked against."""
    if isinstance(problem, Conv):
        problem = replace(problem, algorithm=Algorithm.direct)
    return _plans(problem, tensors, device)[0]
