"""The input gradient of a strided window as one forward pass, with a filter for every channel and phase.

The phases then share their windows of the output's gradient, and fill BLAS's registers between them. Those with fewer
taps get zeros for the rest, so this needs the `guard`.
"""

from itertools import product
from math import prod

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import at, cover, fit
from gpuconv.cpu.conv.correlation import correlate
from gpuconv.cpu.conv.operands import Operand, Output
from gpuconv.cpu.tiles.padded import in_space
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.phases import all_phases, phases_cover
from gpuconv.geometry.window import Axis, Shape, Window, ceil_div, sizes, taps

_FEWEST_CELLS = 1 << 15


def _padded_taps(window: Window) -> Shape:
    return tuple(ceil_div(axis.taps, axis.stride) * axis.stride for axis in window)


def suits(weight: Shape, window: Window, itemsize: int) -> bool:
    """For a weight (groups, filters, channels)."""
    plain = all(phases_cover(axis) and axis.dilation == 1 for axis in window)
    return plain and prod(weight[:3]) * prod(_padded_taps(window)) * itemsize <= blocks.MAX_BYTES


def pays(weight: Shape, window: Window, batch: int) -> bool:
    """Where a phase alone has too little to multiply."""
    groups, filters, channels = weight
    large = batch * groups * channels * prod(sizes(window)) >= _FEWEST_CELLS
    return large and channels <= 4 and filters <= 8 and any(axis.stride > 1 for axis in window)


def _weight(w: Operand, window: Window, dtype: DType) -> Operand:
    """As (groups, (channels, *phases), filters, *steps), with the steps reversed."""
    lead, rank = w.array.shape[:3], len(window)
    padded = np.zeros((*lead, *_padded_taps(window)), dtype)
    in_space(padded, map(slice, taps(window)))[...] = w.converted(w.array)
    split = padded.reshape(*lead, *[n for axis in window for n in (ceil_div(axis.taps, axis.stride), axis.stride)])
    steps = tuple(range(3, 3 + 2 * rank, 2))
    turned = np.flip(split, steps).transpose(0, 2, *[i + 1 for i in steps], 1, *steps)
    return Operand(turned.reshape(lead[0], -1, lead[1], *turned.shape[-rank:]), dtype)


def _places(axis: Axis, q: range, phase: int) -> tuple[slice, slice]:
    """The cells of one phase, and which of `q` they come from."""
    cells = range(q.start * axis.stride + phase - axis.before, q.stop * axis.stride + phase - axis.before, axis.stride)
    low, high = (min(max(ceil_div(end - cells.start, axis.stride), 0), len(q)) for end in (0, axis.size))
    return (at(cells[low:high])[0] if low < high else slice(0)), slice(low, high)


def input_gradient(y: Operand, w: Operand, x: Output, window: Window) -> None:
    weight, every = _weight(w, window, x.dtype), list(map(all_phases, window))
    strides, members = [axis.stride for axis in window], weight.array.shape[1]
    extents = (len(weight.array), len(x.array), *[len(phases.q) for phases in every])
    block = fit(extents, prod, blocks.PRODUCT_BYTES // x.dtype.itemsize // members)
    for groups, images, *space in cover(extents, block):
        qs = [phases.q[part.start : part.stop] for phases, part in zip(every, space)]
        sliding = tuple(
            Axis(axis.positions, phases.steps, 1, 1, phases.steps - 1 - q.start, q.stop - axis.positions, len(q))
            for axis, phases, q in zip(window, every, qs)
        )
        lead, sums = at(images, groups), scratch.empty((len(images), len(groups), members, *map(len, qs)), x.dtype)
        correlate(y.part(*lead), weight.part(lead[1]), Output(sums, x.dtype), sliding)
        sums = sums.reshape(*sums.shape[:2], -1, *strides, *sums.shape[3:])
        for phase in product(*map(range, strides)):
            cells, rows = zip(*map(_places, window, qs, phase))
            x.part((*lead, slice(None), *cells)).finish(in_space(sums, rows)[(slice(None),) * 3 + phase])
