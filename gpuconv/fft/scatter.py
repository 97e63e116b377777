"""Adds the terms of a few NaNs and infinities to a block's sums on the host, one hole at a time."""

from collections.abc import Callable, Iterable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from gpuconv.cpu.blocks import at
from gpuconv.cpu.tiles.axes import Index, wrapped
from gpuconv.cpu.tiles.padded import in_space, outer
from gpuconv.fft import reach
from gpuconv.fft.library import Block
from gpuconv.fft.pieces import Piece, pieces_of
from gpuconv.fft.tiling import Cut
from gpuconv.fft.values import nan_of
from gpuconv.geometry.window import Axis, Padding, ceil_div

_HOLE_NS, _TERM_NS = 6000, 0.4  # roughly, to add a hole's terms
_CELL_NS, _SIGNS_NS, _PIECE_NS = 0.7, 4, 50_000  # and otherwise, for each cell and for each piece


def _listed(marked: Iterable[tuple[slice, np.ndarray]], most: float) -> np.ndarray | None:
    """The index of each mark, unless there are too many. They come some channels at a time."""
    found = []
    for channels, marks in marked:
        if (most := most - int(np.count_nonzero(marks))) < 0:
            return None
        found.append(np.stack(np.unravel_index(np.flatnonzero(marks), marks.shape), 1))
        found[-1][:, 2] += channels.start
    return np.concatenate(found)


def _add(sums: np.ndarray, hole: Any, factors: np.ndarray) -> None:
    if sums.dtype.kind == "c" or hole != hole:
        sums[...] = nan_of(sums.dtype)
    else:
        sums += np.multiply(factors, hole, dtype=sums.dtype)


def _meeting(cut: Cut, cell: int, positions: int, taps: int) -> tuple[slice, slice]:
    """The positions whose windows hold a tile's cell, and their taps on it, counted from the last."""
    stride, dilation = cut.stride, cut.dilation
    low = max(ceil_div(cell - (taps - 1) * dilation, stride), 0)
    low += (cell * pow(stride, -1, dilation) - low) % dilation
    count = len(range(low, min(cell // stride + 1, positions), dilation))
    tap = taps - 1 - (cell - low * stride) // dilation
    return slice(low, low + count * dilation, dilation), slice(tap, tap + count * stride, stride)


def _of_cells(block: Block, piece: Piece, holes: np.ndarray, sums: np.ndarray) -> None:
    x, w = block.x.operand.array, in_space(block.w.operand.array, at(*piece.taps))
    w = in_space(w, [slice(None, None, -1)] * len(piece.taps))
    along = zip(block.window, piece.cells, holes.T[3:])
    values = x[*holes.T[:3], *[wrapped(axis, cells.start + some * cells.step) for axis, cells, some in along]]
    for (image, group, channel, *cell), value in zip(holes.tolist(), values.astype(sums.dtype)):
        positions, taps = zip(*map(_meeting, block.cuts, cell, sums.shape[3:], w.shape[3:]))
        _add(sums[image, group, :, *positions], value, w[group, :, channel, *taps])


def _under(axis: Axis, positions: range, tap: int) -> tuple[slice, Index]:
    """Those of the positions at which the tap is not on padding zeros, and its cells there."""
    first = positions.start * axis.stride + tap * axis.dilation - axis.before
    if axis.mode is not Padding.zeros:
        return slice(None), wrapped(axis, first + np.arange(len(positions)) * axis.stride)
    low, high = (min(max(ceil_div(end - first, axis.stride), 0), len(positions)) for end in (0, axis.size))
    start = max(first + low * axis.stride, 0)
    return slice(low, high), slice(start, start + (high - low) * axis.stride, axis.stride)


def _of_taps(block: Block, piece: Piece, holes: np.ndarray, sums: np.ndarray) -> None:
    x, w = block.x.operand.array, block.w.operand.array
    holes[:, 3:] += [taps.start for taps in piece.taps]
    for (group, member, channel, *tap), value in zip(holes.tolist(), w[*holes.T].astype(sums.dtype)):
        positions, cells = zip(*map(_under, block.window, block.positions, tap))
        source, key = outer(x[:, group, channel], cells)
        target = in_space(sums[:, group, member], positions)
        _add(outer(target, [slice(None) if type(some) is slice else some for some in cells])[0], value, source[key])


def additions(block: Block) -> list[Callable[[np.ndarray], None]] | None:
    """Functions that add all the holes' terms to the sums, if that is quicker than finding their reach."""
    (x, in_x), (w, in_w), found = block.x, block.w, list[Callable[[np.ndarray], None]]()
    (images, groups, channels), filters = x.array.shape[:3], w.array.shape[1]
    each = _CELL_NS + _SIGNS_NS * (bool(in_x.infinities) + bool(in_w.infinities)) * (channels + filters) / 2
    for piece in pieces_of(block.window, block.cuts, block.positions, pruned=False):
        time = _PIECE_NS + each * images * groups * prod(map(len, piece.cells))
        overlap = prod(min(len(part), len(taps)) for part, taps in zip(block.positions, piece.taps))
        in_cells = reach.marked(block, piece, np.dtype(bool), partial(reach.is_hole, x.dtype))
        for survey, marked, terms, add in (
            (in_x, in_cells, filters * overlap, _of_cells),
            (in_w, reach.holes_in_kernel(block, piece), images * prod(map(len, block.positions)), _of_taps),
        ):
            if survey.non_finite:
                if (holes := _listed(marked, time / (_HOLE_NS + _TERM_NS * terms))) is None:
                    return None
                found += [partial(add, block, piece, holes)] * bool(len(holes))
    return found
