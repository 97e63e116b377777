"""Convolutions with few filters or long ones, at any size, stride, dilation and rank, on the FMA units."""

from collections.abc import Iterator
from math import inf

from gpuconv.geometry.problems import Conv
from gpuconv.gpu.device import CLOCK, Device
from gpuconv.gpu.fir.correlation import as_correlation
from gpuconv.gpu.fir.launch import plan_for
from gpuconv.gpu.fir.search import best_tiling
from gpuconv.gpu.fir.tiling import Sliding
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.tensor import Tensors

_MOST_FILTERS, _LONG_FILTER = 8, 32  # with more filters of fewer taps, a GEMM has the reuse that it needs
WORTH_A_SEARCH = 1.5  # times the roofline, which the other plans must take
_LEAST_SECONDS = 3e-6


def plans(problem: Conv, tensors: Tensors, device: Device, to_beat: float) -> Iterator[Plan]:
    """Searching takes some time, so there is no plan where a rival of `to_beat` seconds is close to the roofline."""
    is_narrow = min(problem.filters, problem.channels) <= _MOST_FILTERS
    suits = is_narrow or any(axis.taps >= _LONG_FILTER for axis in problem.window)
    if not problem.batch * problem.channels * problem.filters or not (suits or to_beat == inf):
        return
    correlation = as_correlation(problem, tensors)
    sliding = Sliding(correlation, device)
    clocks = correlation.products * sliding.real_products / device.multiply_adds(sliding.unit) / device.sm_count
    roofline = max(clocks / CLOCK, sum(array.tensor.nbytes for array in correlation.arrays) / device.bandwidth)
    if to_beat > WORTH_A_SEARCH * (roofline + _LEAST_SECONDS):
        yield plan_for(best_tiling(sliding))
