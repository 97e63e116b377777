"""The input gradient through padding that copies cells: that of the padded input, added to the cells it copies."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import Slices, at, cover, fit
from gpuconv.cpu.conv.operands import Fill, Operand, Output, has_zero_padding
from gpuconv.cpu.scatter import scatter, sum_type
from gpuconv.cpu.tiles.axes import TileAxis
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import Axis, Padding, Window, sizes

_MAX_GROWTH = 4  # of an axis, by padding that the windows mostly step over


def can_run(p: Conv) -> bool:
    return not has_zero_padding(p) and all(
        a.covered <= _MAX_GROWTH * max(a.size, a.positions * a.taps) for a in p.window
    )


def _padded(axis: Axis) -> Axis:
    """A window of one tap at each cell of the padded input. Zero padding is left out."""
    if axis.mode is Padding.zeros:
        return Axis(axis.size, 1, 1, 1, 0, 0, axis.size)
    return Axis(axis.size, 1, 1, 1, axis.before, axis.covered - axis.before - axis.size, axis.covered, axis.mode)


def _over(axis: Axis, cells: range) -> Axis:
    """The windows over these cells of `_padded(axis)`, as if there were zeros around them."""
    before = cells.start + (axis.before if axis.mode is Padding.zeros else 0)
    return replace(axis, size=len(cells), before=before, after=axis.covered - before - len(cells), mode=Padding.zeros)


def input_gradient(zero_padded: Fill, y: Operand, w: Operand, x: Output, window: Window) -> None:
    padded = tuple(map(_padded, window))
    dtype = sum_type(padded, x.dtype)
    most = blocks.MAX_BYTES // dtype.itemsize
    cells, block = (fit(extents, prod, most) for extents in (sizes(window), [axis.positions for axis in padded]))
    planes = fit(x.array.shape[:3], prod, most // max(prod(cells), prod(block)))

    def tile(lead: Slices, _: Box, box: Box, __: Sequence[TileAxis]) -> np.ndarray:
        grads, weights = y.part(*lead[:2]), w.part(lead[1], slice(None), lead[2])
        sums = x.blank((*grads.array.shape[:2], weights.array.shape[2], *map(len, box)), x.dtype)
        zero_padded(grads, weights, sums, tuple(map(_over, window, box)))
        return sums.array

    for box in cover(x.array.shape, (*planes, *cells)):
        total = x.blank(tuple(map(len, box)), dtype).array
        total.fill(0)
        scatter(total, box[3:], padded, block, (1,) * len(window), partial(tile, at(*box[:3])))
        x.part(*at(*box)).finish(total)
