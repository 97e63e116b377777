"""The input gradient of a strided window as one forward pass, with a filter for every channel and phase.

The phases then share their windows of the output's gradient, and fill BLAS's registers between them. Those with fewer
taps get zeros for the rest.
"""

from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import around, at, cover, fit
from gpuconv.cpu.conv import phases, toeplitz
from gpuconv.cpu.conv.guard import guarded
from gpuconv.cpu.conv.operands import Fill, Operand, Output
from gpuconv.cpu.copying import contiguous, copy
from gpuconv.cpu.tiles.padded import in_space
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.phases import all_phases, phases_cover
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import Axis, Window, ceil_div, round_up, sizes, taps

_MAX_CHANNELS, _MAX_FILTERS = 4, 8  # with more, one phase fills the registers by itself
_MIN_CELLS = 1 << 15  # that repay rearranging the weight
_STORE_NS = 3_000  # for each further phase, which needs no pass of its own
_LONG_PHASE = 8  # taps, from which a Toeplitz matrix for each phase is quicker


def can_run(p: Conv) -> bool:
    size = p.groups * p.filters * p.channels * prod(round_up(axis.taps, axis.stride) for axis in p.window)
    dense = all(phases_cover(axis) and axis.dilation == 1 for axis in p.window)
    return phases.can_run(p) and dense and size * accumulator(p.dtype).itemsize <= blocks.CACHE_BYTES


def pays(p: Conv) -> bool:
    if p.channels > _MAX_CHANNELS or p.filters > _MAX_FILTERS or all(axis.stride == 1 for axis in p.window):
        return False
    long_filter = toeplitz.can_run(p) and p.window[-1].taps >= _LONG_PHASE * p.window[-1].stride
    return (
        p.batch * p.groups * p.channels * prod(sizes(p.window)) >= _MIN_CELLS
        and not long_filter
        and phases.pays(p, _STORE_NS)
    )


def _weight(w: Operand, window: Window) -> Operand:
    """As (groups, (channels, *phases), filters, *steps), with the steps reversed."""
    lead, rank = w.array.shape[:3], len(window)
    padded = scratch.zeros((*lead, *[round_up(axis.taps, axis.stride) for axis in window]), w.dtype)
    copy(in_space(padded, map(slice, taps(window))), w.converted(w.array))
    split = padded.reshape(*lead, *[n for axis in window for n in (ceil_div(axis.taps, axis.stride), axis.stride)])
    steps = tuple(range(3, 3 + 2 * rank, 2))
    turned = np.flip(split, steps).transpose(0, 2, *[i + 1 for i in steps], 1, *steps)
    return Operand(contiguous(turned).reshape(lead[0], -1, lead[1], *turned.shape[-rank:]), w.dtype)


def _real_cells(axis: Axis, q: range, phase: int) -> tuple[slice, slice]:
    """The cells of one phase, and which of `q` they come from."""
    cells = range(q.start * axis.stride + phase - axis.before, q.stop * axis.stride + phase - axis.before, axis.stride)
    low, high = (min(max(ceil_div(end - cells.start, axis.stride), 0), len(q)) for end in (0, axis.size))
    return (at(cells[low:high])[0] if low < high else slice(0)), slice(low, high)


def _block(forward: Fill, y: Operand, weight: Operand, x: Output, window: Window, qs: Box) -> None:
    every, shape = list(map(all_phases, window)), (*x.array.shape[:3], prod(axis.stride for axis in window))
    sliding = map(phases.sliding, window, every, qs)
    cells, local = zip(*[around(axis, range(axis.positions)) for axis in sliding])
    grads = scratch.empty((*y.array.shape[:3], *map(len, cells)), x.dtype)
    copy(grads, in_space(y.array, at(*cells)))
    sums = scratch.empty((*shape, *map(len, qs)), x.dtype)
    numbered = list(enumerate(product(*[run.first for run in every])))

    def multiply() -> np.ndarray:
        forward(Operand(grads, x.dtype), weight, Output(sums.reshape(*shape[:2], -1, *sums.shape[4:]), x.dtype), local)
        return sums

    def plainly() -> np.ndarray:
        plain = scratch.empty(sums.shape, x.dtype)
        for number, phase in numbered:
            own = [replace(run, steps=ceil_div(a.taps - p, a.stride)) for a, run, p in zip(window, every, phase)]
            filters = weight.part(
                slice(None), slice(number, None, shape[3]), slice(None), *[slice(-r.steps, None) for r in own]
            )
            forward(y, filters, Output(plain[:, :, :, number], x.dtype), tuple(map(phases.sliding, window, own, qs)))
        return plain

    guarded(multiply, grads, plainly)
    for number, phase in numbered:
        cells, rows = zip(*map(_real_cells, window, qs, phase))
        x.part(*[slice(None)] * 3, *cells).finish(in_space(sums[:, :, :, number], rows))


def input_gradient(forward: Fill, y: Operand, w: Operand, x: Output, window: Window) -> None:
    weight, every = _weight(w, window), list(map(all_phases, window))
    (groups, members, filters, *steps), room = weight.array.shape, blocks.PRODUCT_BYTES // x.dtype.itemsize
    extents = (groups, len(x.array), *[len(run.q) for run in every])

    def size(block: tuple[int, ...]) -> int:
        return prod(block[:2]) * (members * prod(block[2:]) + filters * prod(map(sum, zip(block[2:], steps))))

    for some_groups, images, *space in cover(extents, fit(extents, size, room)):
        planes, qs = at(images, some_groups), tuple(run.q[part.start : part.stop] for run, part in zip(every, space))
        _block(forward, y.part(*planes), weight.part(planes[1]), x.part(*planes), window, qs)
