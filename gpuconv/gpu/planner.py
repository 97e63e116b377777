"""Lists the plans that can run a problem, best estimate first."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpuconv.geometry.problems import Algorithm, Columns, Conv, Problem, Resampling
from gpuconv.gpu import columns, convolution, polyphase, pool
from gpuconv.gpu.device import Device
from gpuconv.gpu.offers import Offer, as_offered, cheapest_first
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.tensor import Tensors


def _offered(problem: Problem, tensors: Tensors, device: Device) -> Iterable[Offer]:
    """The first comes from the kernel that runs every problem of its kind, which `reference` relies on."""
    match problem:
        case Conv(algorithm=Algorithm.fft):  # only those that `fft.takes` turns down come here
            return convolution.offers(replace(problem, algorithm=Algorithm.auto), tensors, device)
        case Conv():
            return convolution.offers(problem, tensors, device)
        case Columns():
            return columns.plans(problem, tensors, device)
        case Resampling():
            return polyphase.plans(problem, tensors, device)
        case _:
            return pool.plans(problem, tensors, device)


def _launchable(plans: Iterable[Plan], device: Device) -> Iterator[Plan]:
    plan = None
    for offered in plans:
        if all(device.allows(launch.blocks, launch.threads, launch.shared_bytes) for launch in offered.launches):
            yield (plan := offered)
    if not plan:
        raise ValueError(f"this call needs more blocks or shared memory than a launch on {device.name} has; split it")


def candidates(problem: Problem, tensors: Tensors, device: Device) -> Iterator[Plan]:
    """Later ones may be planned only when they are asked for."""
    return _launchable(cheapest_first(_offered(problem, tensors, device)), device)


def reference(problem: Problem, tensors: Tensors, device: Device) -> Plan:
    """The plan that the others are checked against."""
    if isinstance(problem, Conv):
        problem = replace(problem, algorithm=Algorithm.direct)
    return next(_launchable(as_offered(_offered(problem, tensors, device)), device))
