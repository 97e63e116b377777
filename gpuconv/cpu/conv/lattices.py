"""A signal under a widely dilated filter, folded into rows as long as the dilation. The filter is then a column."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import Slices, at, chunks, cover, widened
from gpuconv.cpu.conv.operands import Fill, Operand, Output
from gpuconv.cpu.replay import do
from gpuconv.cpu.tiles.axes import tile_axis
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import Axis, Window, ceil_div

_WIDE, _MANY_TAPS = 14, 16  # with less, the lattices go one at a time, or im2col copies little
_FEW_MEMBERS = 2  # filters times channels; with more, im2col's copying is shared


def can_run(p: Conv) -> bool:
    axis, size = p.window[0], max(p.channels, p.filters) * accumulator(p.dtype).itemsize
    is_dilated = len(p.window) == axis.stride == 1 and axis.dilation > 1 and axis.taps > 1
    return is_dilated and p.batch > 0 and 4 * axis.span * size <= blocks.MAX_BYTES


def pays(p: Conv) -> bool:
    (axis,) = p.window
    is_large = axis.dilation >= _WIDE and axis.taps >= _MANY_TAPS and axis.positions >= axis.span
    return is_large and p.filters * p.channels <= _FEW_MEMBERS


def _blocks(x: Operand, axis: Axis, filters: int) -> Iterator[tuple[Slices, range, Operand, Window]]:
    """Some planes and positions, and the cells and windows of their whole rows."""
    room, width = blocks.MAX_BYTES // x.dtype.itemsize // max(x.array.shape[2], filters), axis.dilation
    rows = min(ceil_div(axis.positions, width), max(room // width - axis.taps, 1))
    count = max(room // ((rows + axis.taps) * width), 1)
    for planes in cover(x.array.shape[:2], (max(count // x.array.shape[1], 1), count)):
        for positions in chunks(range(axis.positions), rows * width):
            height = ceil_div(len(positions), width) + axis.taps - 1
            cells = Axis(axis.size, 1, 1, 1, axis.before - positions.start, 0, height * width, axis.mode)
            tile = x.tile(planes, [tile_axis(cells, range(cells.positions), range(1))])
            window = Axis(height, axis.taps, 1, 1, 0, 0, height - axis.taps + 1), Axis(width, 1, 1, 1, 0, 0, width)
            yield at(*planes), positions, Operand(tile.reshape(*tile.shape[:3], height, width), x.dtype), window


def correlate(forward: Fill, x: Operand, w: Operand, y: Output, window: Window) -> None:
    for planes, positions, cells, local in _blocks(x, window[0], w.array.shape[1]):
        target = y.part(*planes, slice(None), *at(positions))
        sums = scratch.empty((*target.array.shape[:3], local[0].positions, local[1].positions), y.dtype)
        forward(cells, w._replace(array=w.array[planes[1], ..., None]), Output(sums, y.dtype), local)
        target.finish(sums.reshape(*sums.shape[:3], -1)[..., : len(positions)])


def weight_gradient(gradient: Fill, y: Operand, x: Operand, w: Output, window: Window) -> None:
    total = scratch.zeros(w.array.shape, widened(w.dtype))
    for planes, positions, cells, (rows, columns) in _blocks(x, window[0], w.array.shape[1]):
        grads, (whole, rest) = y.array[*planes, :, *at(positions)], divmod(len(positions), columns.size)
        sums, done = scratch.empty(total[planes[1]].shape, w.dtype), whole * columns.size
        # A last, short row goes by itself: zeros in place of its missing gradients would spread NaNs.
        for first, height, width, part in (
            (0, whole, columns.size, grads[..., :done]),
            (whole, 1, rest, grads[..., done:]),
        ):
            if part.size:
                local = replace(rows, size=height + rows.taps - 1, positions=height), Axis(width, 1, 1, 1, 0, 0, width)
                under = cells._replace(array=cells.array[..., first : first + local[0].size, :width])
                folded = y._replace(array=part.reshape(*part.shape[:3], height, width))
                turned = (each._replace(array=each.array.swapaxes(3, 4)) for each in (folded, under))  # for Toeplitz
                gradient(next(turned), next(turned), Output(sums[..., None, :], w.dtype), local[::-1])
                do(np.add, total[planes[1]], sums, total[planes[1]])
    w.finish(total)
