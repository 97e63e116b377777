"""Convolutions whose kernel is the large array, recast so that it is the small one, which the quick methods expect.

The three arrays meet in `y[position] += w[tap] * x[cell]`, and any of them can play another's part.
"""

from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import around, at
from gpuconv.cpu.conv.guard import is_finite
from gpuconv.cpu.conv.operands import Fill, Operand, Output, has_zero_padding, im2col_size
from gpuconv.cpu.conv.parts import result_blocks
from gpuconv.cpu.replay import do, holds
from gpuconv.cpu.tiles.axes import commuted, exchanged, real_taps
from gpuconv.cpu.tiles.flat import interleave
from gpuconv.geometry.boxes import Box, boxes
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import Axis, Window, positions, sizes, taps

_LARGER = 1.5  # the kernel and the result, in inputs, from which most products are with padding
_MIN_WORK = 1 << 20  # multiplications for each group, that repay recasting
LARGE_KERNEL, _FEW_POSITIONS = 1024, 1 / 4  # taps, and positions for each tap


def _lattice(axis: Axis, first: int) -> tuple[slice, slice, Axis]:
    """Under a dilation, some positions read only evenly spaced cells: those cells, those positions, and their axis."""
    dilation, step = (axis.dilation, interleave(axis)) if axis.taps > 1 else (1, 1)
    shift, cell = divmod(first * axis.stride - axis.before, dilation)
    size, count = len(range(cell, axis.size, dilation)), len(range(first, axis.positions, step))
    local = Axis(size, axis.taps, axis.stride * step // dilation, 1, -shift, 0, count)
    return slice(cell, None, dilation), slice(first, None, step), replace(local, after=local.covered + shift - size)


def _lattices(axis: Axis) -> range:
    return range(min(interleave(axis), axis.positions) if axis.taps > 1 else 1)


def can_commute(p: Conv) -> bool:
    size = p.batch * p.groups * p.channels * prod(sizes(p.window)) * accumulator(p.dtype).itemsize
    return has_zero_padding(p) and 0 < size <= blocks.MAX_BYTES


def commuting_pays(p: Conv) -> bool:
    window = tuple(_lattice(axis, 0)[2] for axis in p.window)
    larger = min(prod(taps(window)), prod(positions(window))) >= _LARGER * prod(sizes(window))
    return larger and im2col_size(replace(p, window=window)) >= _MIN_WORK * p.groups * p.channels


def _add_cell(sums: np.ndarray, value: np.ndarray, w: Operand, window: Window, box: Box, cell: list[int]) -> None:
    """Adds one cell's terms to `sums` (filters, *box), from a weight (filters, *taps)."""
    places, under = [], []
    for axis, part, i in zip(window, box, cell):
        alone = replace(axis, size=1, before=axis.before + i - part.start * axis.stride, positions=len(part))
        places.append(reached := real_taps(exchanged(alone), range(axis.taps)))
        under.append(slice(alone.before - reached.start * axis.stride, None, -axis.stride))
    if all(places):
        terms = w.converted(w.array[:, *under][:, *map(slice, map(len, places))])
        sums[:, *at(*places)] += value * terms


def _commute(forward: Fill, x: Operand, w: Operand, y: Output, window: Window) -> None:
    """The input slides over the weight, both reversed. Its NaNs and infinities would meet the weight's padding, and so
    reach too far; their terms are added apart."""
    space, data = tuple(range(3, 3 + len(window))), x.converted(x.array)
    image, turned = w._replace(array=np.flip(w.array, space).swapaxes(0, 1)), tuple(map(commuted, window))
    finite, non_finite = scratch.copy_of(data), None
    if not holds(is_finite, finite):
        non_finite = ~np.isfinite(data)
        np.nan_to_num(finite, copy=False, posinf=1, neginf=-1)
    kernel = Operand(np.flip(finite, space).swapaxes(0, 1), y.dtype)
    for box in result_blocks(y, w.array.shape[1], len(w.array)):
        (batch, groups, filters), (cells, local) = at(*box[:3]), zip(*map(around, turned, box[3:]))
        sums = (scratch.empty if all(cells) else scratch.zeros)(tuple(map(len, box)), y.dtype)
        if all(cells):
            inputs = image.part(filters, groups, slice(None), *at(*cells))
            forward(inputs, kernel.part(groups, batch), Output(sums.swapaxes(0, 2), y.dtype), local)
        for flat in () if non_finite is None else np.flatnonzero(non_finite[batch, groups]):
            i, group, channel, *cell = index = [*map(int, np.unravel_index(flat, data[batch, groups].shape))]
            weight = w._replace(array=w.array[groups, filters][group, :, channel])
            _add_cell(sums[i, group], data[batch, groups][*index], weight, window, box[3:], cell)
        y.part(*at(*box)).finish(sums)


def commute(forward: Fill, x: Operand, w: Operand, y: Output, window: Window) -> None:
    whole = (slice(None),) * 3
    for firsts in product(*map(_lattices, window)):
        cells, places, local = zip(*map(_lattice, window, firsts))
        if all(sizes(local)):
            _commute(forward, x.part(*whole, *cells), w, y.part(*whole, *places), local)
        else:
            y.part(*whole, *places).clear()


def _exchanged(p: Conv) -> Conv:
    """The weight gradient that is this forward pass, or the other way round."""
    direction = Pass.forward if p.direction is Pass.backward_weight else Pass.backward_weight
    return replace(p, direction=direction, batch=p.channels, channels=p.batch, window=tuple(map(exchanged, p.window)))


def can_exchange(p: Conv) -> bool:
    results = p.batch * p.filters * prod(positions(p.window)) * accumulator(p.dtype).itemsize
    return p.batch > 0 and (p.direction is Pass.backward_weight or results <= blocks.MAX_BYTES)


def exchanging_pays(p: Conv) -> bool:
    count = prod(taps(p.window))
    if count < LARGE_KERNEL or im2col_size(p) < _MIN_WORK * p.groups * p.channels:
        return False
    commutes = p.direction is Pass.backward_weight and can_commute(other := _exchanged(p)) and commuting_pays(other)
    return commutes or prod(positions(p.window)) <= _FEW_POSITIONS * count


def correlate_as_gradient(gradient: Fill, x: Operand, w: Operand, y: Output, window: Window) -> None:
    """With few positions, they are the taps of a weight gradient whose batch is the channels."""
    shape = y.array.shape
    for (groups,) in boxes(shape[1:2], blocks.MAX_BYTES // y.dtype.itemsize // (y.array.size // shape[1])):
        planes = (slice(None), *at(groups))
        target = y.part(*planes)
        sums = scratch.empty(target.array.shape, y.dtype)
        # The first operand of a gradient is never conjugated, so the other is, and then the result.
        grads = Operand(w.array[planes[1]].transpose(2, 0, 1, *range(3, len(shape))), y.dtype)
        inputs = Operand(x.array[planes].swapaxes(0, 2), y.dtype, x.conjugate != w.conjugate)
        gradient(grads, inputs, Output(np.moveaxis(sums, 0, 2), y.dtype), tuple(map(exchanged, window)))
        if w.conjugate:
            do(np.conjugate, sums, sums)
        target.finish(sums)


def gradient_as_correlation(forward: Fill, y: Operand, x: Operand, w: Output, window: Window) -> None:
    """The reverse: the output's gradient is the kernel."""
    inputs, kernel = x._replace(array=x.array.swapaxes(0, 2)), y._replace(array=np.moveaxis(y.array, 0, 2))
    forward(inputs, kernel, w._replace(array=np.moveaxis(w.array, 2, 0)), tuple(map(exchanged, window)))
