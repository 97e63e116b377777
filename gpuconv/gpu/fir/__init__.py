"""Convolutions with few filters or long ones, at any size, stride, dilation and rank, on the FMA units."""

from collections.abc import Iterator
from dataclasses import replace

from gpuconv.geometry.problems import Conv
from gpuconv.gpu.common.blocking import is_long, is_narrow
from gpuconv.gpu.cost import RATES
from gpuconv.gpu.device import CLOCK, Device
from gpuconv.gpu.fir.correlation import as_correlation
from gpuconv.gpu.fir.launch import plan_for
from gpuconv.gpu.fir.search import best_tiling
from gpuconv.gpu.fir.tiling import Sliding
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.tensor import Tensors

_CELL_INSTRUCTIONS = 22  # to move one in or out
_LEAST_SECONDS = 4e-6


def least_seconds(sliding: Sliding) -> float:
    """What the best tiling could hope for."""
    correlation, device = sliding.correlation, sliding.device
    source, _, out = (array.tensor for array in correlation.arrays)
    products = correlation.products * sliding.real_products / device.multiply_adds(sliding.unit)
    moving = (min(source.size, correlation.products) + out.size) * _CELL_INSTRUCTIONS * RATES.instruction / 32
    on_dram = 1.3 * (min(source.size, correlation.products) * source.dtype.itemsize + out.nbytes) / device.bandwidth
    return _LEAST_SECONDS + max((1.1 * products + moving) / device.sm_count / CLOCK, on_dram)


def plans(problem: Conv, tensors: Tensors, device: Device, to_beat: float) -> Iterator[Plan]:
    """Searching takes some time, so there is no plan where it could not beat a rival that takes `to_beat` seconds."""
    if not problem.batch * problem.channels * problem.filters or not (is_narrow(problem) or is_long(problem)):
        return
    sliding = Sliding(as_correlation(problem, tensors), device)
    if least_seconds(sliding) < to_beat:
        # Its kernel changes with the image size, and others take short depthwise or 16-bit filters well enough.
        spare = not is_long(problem) and (
            problem.groups > 1 or (problem.dtype.itemsize == 2 and device.has_tensor_cores)
        )
        yield replace(plan_for(best_tiling(sliding)), spare=spare)
