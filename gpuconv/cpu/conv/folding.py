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
from gpuconv.geometry.boxes import Box, pieces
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


def _fold(lines: np.ndarray, axis: Axis) -> np.ndarray:
    """Adds the borders of the first axis to the cells that they copy, in place, and gives those."""
    inside = lines[_padded(axis).before :][: axis.size]
    for border, cells in _borders(axis) or ():
        do(np.add, inside[cells], lines[border], inside[cells])
    return inside


def _in_place(zero_padded: Fill, y: Operand, w: Operand, x: Output, window: Window, extents: Shape) -> None:
    """In slabs of the first axis. If there are several, its borders are slabs of their own."""
    most, (first, *later) = blocks.MAX_BYTES // x.dtype.itemsize, window

    def slab(lead: Slices, rows: range) -> np.ndarray:
        """Its first axis is those rows of `_padded(first)`, and its other borders are folded."""
        box = (rows, *map(range, extents[1:]))
        sums = x.blank((*x.array[lead].shape[:3], *map(len, box)), x.dtype)
        zero_padded(y.part(*lead[:2]), w.part(lead[1], slice(None), lead[2]), sums, tuple(map(_over, window, box)))
        total = sums.array
        for i, axis in enumerate(later, 4):
            total = _fold(total.swapaxes(0, i), axis).swapaxes(0, i)
        return total.swapaxes(0, 3)

    for box in cover(x.array.shape[:3], fit(x.array.shape[:3], prod, most // prod(extents))):
        lead, start = at(*box), _padded(first).before
        if prod(extents) <= most:
            x.part(*lead).finish(_fold(slab(lead, range(extents[0])), first).swapaxes(0, 3))
            continue
        for rows in pieces(first.size, most // prod(extents[1:])):
            total = slab(lead, range(start + rows.start, start + rows.stop))
            for border, cells in _borders(first) or ():
                copies = [pair for pair in zip(range(extents[0])[border], range(first.size)[cells]) if pair[1] in rows]
                if copies:
                    (low, one), (high, other) = copies[0], copies[-1]
                    target = total[min(one, other) - rows.start :][: len(copies)][:: 1 if one <= other else -1]
                    do(np.add, target, slab(lead, range(low, high + 1)), target)
            x.part(*lead, *at(rows)).finish(total.swapaxes(0, 3))


def input_gradient(zero_padded: Fill, y: Operand, w: Operand, x: Output, window: Window) -> None:
    padded = tuple(map(_padded, window))
    dtype = sum_type(padded, x.dtype)
    most, extents = blocks.MAX_BYTES // dtype.itemsize, tuple(max(a.positions, a.before + a.size) for a in padded)
    if prod(extents[1:]) <= most and None not in map(_borders, window):
        _in_place(zero_padded, y, w, x, window, extents)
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
