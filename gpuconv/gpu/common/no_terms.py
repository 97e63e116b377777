"""Launches of kernels/common/no_terms.cu."""

from math import prod

from gpuconv.geometry.phases import all_phases, phases_cover
from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import Axis, Window, ceil_div
from gpuconv.gpu.common.contraction import whole_result
from gpuconv.gpu.cost import elementwise
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensors, index_type

_THREADS, _CHANNELS, _LONGEST_STRIDE = 256, 16, 31


def _reached(axis: Axis) -> tuple[int, set[int]]:
    """A period, and remainders by it of cells that are known to have terms."""
    if phases_cover(axis):
        return 1, {0}
    if axis.stride > _LONGEST_STRIDE:
        return 1, set()
    return axis.stride, {(tap * axis.dilation - axis.before) % axis.stride for tap in all_phases(axis).first}


def no_terms(problem: Conv, tensors: Tensors, device: Device, skipped: Window = ()) -> Launch:
    """Writes the result of a sum with no terms. It may leave out the cells that the taps of `skipped` reach."""
    to = whole_result(problem, tensors)
    run = WIDEST_ACCESS // to.out.dtype.itemsize if to.whole_vectors else 1
    # Skipping a part of each run, or of each sector, would save nothing.
    skips = skipped and (to.along_n or (phases_cover(skipped[-1]) and to.m.extents[-1] % run == 0))
    reached = list(map(_reached, skipped)) if skips else [(1, set())] * len(problem.window)
    channels = 1 if to.along_n else _CHANNELS
    rows, columns = (to.m.size, to.n.size // run) if to.along_n else (to.m.size // run, ceil_div(to.n.size, channels))
    blocks, share = ceil_div(rows * columns, _THREADS), 1 - prod(len(found) / period for period, found in reached)
    params = {
        "to": to.params(),
        "rows": rows,
        "columns": columns,
        "stride": [period for period, _ in reached],
        "threads": rows * columns,
        "whole_vectors": to.whole_vectors,
        "reached": [sum(1 << remainder for remainder in found) for _, found in reached],
    }
    kernel = Kernel.of("no_terms", index_t=index_type(to.reach), THREADS=_THREADS, CHANNELS=channels, **to.constants())
    work = elementwise(device, blocks, _THREADS, share * to.traffic, 70 + 6 * channels, round_trips=0.3)
    return Launch(kernel, blocks, _THREADS, to.buffers(), params, work)


def unreached(problem: Conv, tensors: Tensors, device: Device) -> Plan:
    """Writes the cells of an input gradient that no contraction will."""
    covered = problem.direction is not Pass.backward_input or all(map(phases_cover, problem.window))
    return Plan("", () if covered else (no_terms(problem, tensors, device, problem.window),))
