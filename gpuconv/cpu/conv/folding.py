"""The input gradient through padding that copies cells: that of the padded input, added to the cells it copies."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import Slices, at, cover, fit
from gpuconv.cpu.conv.operands import Fill, Operand, Output, has_zero_padding
from gpuconv.cpu.replay import do, refuse
from gpuconv.cpu.scatter import scatter, sum_type
from gpuconv.cpu.tiles.axes import TileAxis, tile_axis
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import Axis, Padding, Shape, Window, sizes

_LONGEST = 1 << 21  # cells of an axis that is folded whole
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


@lru_cache(maxsize=256)
def _borders(axis: Axis) -> list[tuple[slice, slice]] | None:
    """Runs of cells of `_padded(axis)`, each with the run that it copies cell for cell. None if it has others."""
    whole = _padded(axis)
    if axis.before < 0 or whole.positions > _LONGEST:
        return None
    found: Any = tile_axis(whole, range(whole.positions), range(1)).moves[1:]
    is_even = all(
        type(border) is slice and len(range(whole.positions)[border]) == len(range(axis.size)[cells])
        for border, cells in found
    )
    return found if is_even and whole.positions > whole.before else None


def _whole_planes(zero_padded: Fill, y: Operand, w: Operand, x: Output, window: Window, extents: Shape) -> None:
    """Folds each axis's borders inwards, in place."""
    local = tuple(map(_over, window, map(range, extents)))
    for box in cover(
        x.array.shape[:3], fit(x.array.shape[:3], prod, blocks.MAX_BYTES // x.dtype.itemsize // prod(extents))
    ):
        lead, sums = at(*box), x.blank((*map(len, box), *extents), x.dtype)
        zero_padded(y.part(*lead[:2]), w.part(lead[1], slice(None), lead[2]), sums, local)
        total = sums.array
        for i, axis in enumerate(window, 3):
            lines, start = total.swapaxes(0, i), _padded(axis).before
            inside = lines[start : start + axis.size]
            for border, cells in _borders(axis) or ():
                do(np.add, inside[cells], lines[border], inside[cells])
            total = inside.swapaxes(0, i)
        x.part(*lead).finish(total)


def input_gradient(zero_padded: Fill, y: Operand, w: Operand, x: Output, window: Window) -> None:
    padded = tuple(map(_padded, window))
    dtype = sum_type(padded, x.dtype)
    most, extents = blocks.MAX_BYTES // dtype.itemsize, tuple(max(a.positions, a.before + a.size) for a in padded)
    if prod(extents) <= most and None not in map(_borders, window):
        _whole_planes(zero_padded, y, w, x, window, extents)
        return
    refuse()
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
