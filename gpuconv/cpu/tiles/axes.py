"""Along one axis: which input cells a block of windows reads, and where they go in its tile."""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import gcd
from typing import NamedTuple

import numpy as np

from gpuconv.geometry.window import Axis, Padding, ceil_div

Index = slice | np.ndarray

_SHORT_AXIS = 1024  # taps of all windows, up to which an axis is worth remembering, and takes little memory
_GAPPED_SIZE = 6  # of a whole tile with gaps, for each cell that its windows read
_GAPS = 1.5  # a tile's length, in input cells, up to which it may keep the gaps between windows


@dataclass(frozen=True, slots=True)
class Ragged:
    """Pooling windows of unequal length: adaptive ones, or those `of` a padded axis cut down to their real cells."""

    size: int
    taps: int  # no window has more
    dilation: int
    positions: int
    of: Axis | None = None


AnyAxis = Axis | Ragged


class TileAxis(NamedTuple):
    """One axis of a tile, in which window `p` has tap `t` at `p * stride + t * dilation`."""

    positions: int
    taps: int
    stride: int
    dilation: int
    length: int
    moves: list[tuple[Index, Index]]  # (tile cells, input cells); one cell may fill a slice. The rest is padding.
    padded: bool  # whether there are any such cells


def _numbers(values: range) -> np.ndarray:
    return np.arange(values.start, values.stop, values.step)


def starts(axis: AnyAxis, positions: range) -> np.ndarray:
    """The cell under each window's first tap."""
    if isinstance(axis, Ragged):
        return real_cells(axis, positions)[0]
    return _numbers(positions) * axis.stride - axis.before


def real_cells(axis: AnyAxis, positions: range) -> tuple[np.ndarray, np.ndarray]:
    """Each window's first cell inside the input, and how many it has there."""
    if isinstance(axis, Axis):
        start = starts(axis, positions)
        skipped = np.maximum(-(start // axis.dilation), 0)
        end = np.minimum(-((start - axis.size) // axis.dilation), axis.taps)
        return start + skipped * axis.dilation, np.maximum(end - skipped, 0)
    if axis.of:
        return real_cells(axis.of, positions)
    scaled = _numbers(positions) * axis.size
    first = scaled // axis.positions
    return first, -(-(scaled + axis.size) // axis.positions) - first


def real_taps(axis: Axis, positions: range) -> range:
    """A run that includes every tap which reads the input at one of these positions."""
    if axis.mode is not Padding.zeros:
        return range(axis.taps)
    low, high = axis.before - positions[-1] * axis.stride, axis.before + axis.size - positions[0] * axis.stride
    return range(max(ceil_div(low, axis.dilation), 0), min(ceil_div(high, axis.dilation), axis.taps))


def trimmed(axis: Axis) -> Axis:
    """Without the taps that meet only padding."""
    real = real_taps(axis, range(axis.positions)) or range(1)
    return replace(axis, taps=len(real), before=axis.before - real.start * axis.dilation)


def exchanged(axis: Axis) -> Axis:
    """The same cells, with taps for positions and positions for taps."""
    return Axis(axis.size, axis.positions, axis.dilation, axis.stride, axis.before, axis.after, axis.taps, axis.mode)


def commuted(axis: Axis) -> Axis:
    """The same sums with the input as the kernel and the kernel as the input, both reversed.

    It needs zero padding and no dilation.
    """
    shift = axis.size - axis.taps
    return Axis(axis.taps, axis.size, axis.stride, 1, axis.before + shift, axis.after + shift, axis.positions)


def reaching(axis: AnyAxis, cells: range) -> list[range]:
    """Disjoint runs of positions that include every window with a tap in `cells`."""
    if isinstance(axis, Ragged):
        if axis.of:
            return reaching(axis.of, cells)
        return [range(cells.start * axis.positions // axis.size, ceil_div(cells.stop * axis.positions, axis.size))]

    def starting_before(cell: int) -> int:
        return min(max(ceil_div(cell + axis.before, axis.stride), 0), axis.positions)

    low, high = starting_before(cells.start - axis.span + 1), starting_before(cells.stop)
    if axis.mode is Padding.zeros:
        return [range(low, high)]
    # Through its padding, a window at either end may reach any cell.
    head, tail = starting_before(0), starting_before(axis.size - axis.span + 1)
    low, high = 0 if low <= head else low, axis.positions if high >= tail else high
    return [range(head if low else 0), range(low, high), range(max(tail, high), axis.positions)]


def gap_allowance(rank: int) -> float:
    """How much longer each axis of a tile may be for keeping the gaps between its windows, which makes it a slice."""
    return _GAPPED_SIZE ** (1 / rank)


def tile_length(axis: AnyAxis, positions: int, taps: int, gaps: float = 1) -> int:
    """An upper bound on the length of a tile axis with consecutive positions."""
    if isinstance(axis, Ragged):
        return positions * taps
    return min((positions - 1) * axis.stride + (taps - 1) * axis.dilation + 1, int(gaps * positions * taps))


def without_padding(along: TileAxis) -> tuple[TileAxis, int]:
    """The axis cut down to its real cells, if they are one run, and how many cells that skips at its start."""
    if len(along.moves) != 1 or not isinstance(real := along.moves[0][0], slice):
        return along, 0
    length = real.stop - real.start
    return along._replace(length=length, moves=[(slice(0, length), along.moves[0][1])], padded=False), real.start


def wrapped(axis: Axis, cells: np.ndarray) -> np.ndarray:
    """The cells that padding copies. Zero padding stays outside the input."""
    if axis.mode is Padding.zeros:
        return cells
    if axis.mode is Padding.replicate:
        return cells.clip(0, axis.size - 1)
    if axis.mode is Padding.circular:
        return cells % axis.size
    repeats_edge = axis.mode is Padding.symmetric
    period = 2 * axis.size if repeats_edge else max(2 * axis.size - 2, 1)
    cells = cells % period
    return np.minimum(cells, period - repeats_edge - cells)


def _listed(targets: np.ndarray, cells: np.ndarray, within: range) -> list[tuple[Index, Index]]:
    """A move by index arrays, without the cells that are not `within`."""
    real = (cells >= within.start) & (cells < within.stop)
    return [(targets[real], cells[real] - within.start)] if real.any() else []


def simplified(move: tuple[Index, Index]) -> tuple[Index, Index]:
    """As slices, which are far quicker, if both sides are evenly spaced. One cell that is repeated stays one cell."""
    slices = []
    for cells in move:
        if isinstance(cells, slice) or not len(cells):
            return move
        first, last = int(cells[0]), int(cells[-1])
        step = int(cells[1]) - first if len(cells) > 1 else 0
        if (np.diff(cells) != step).any():
            return move
        stop = last + (1 if step >= 0 else -1)
        slices.append(slice(first, stop if stop >= 0 else None, step or 1))
    return slices[0], slices[1]


def _tap_by_tap(axis: AnyAxis, positions: range, taps: range, within: range) -> TileAxis:
    """Gives every tap of every window a cell of its own, and so skips the gaps between them."""
    steps = _numbers(taps)[:, None]
    cells = starts(axis, positions) + steps * axis.dilation
    if isinstance(axis, Ragged):
        cells[steps >= real_cells(axis, positions)[1]] = -1
    else:
        cells = wrapped(axis, cells)
    moves = _listed(np.arange(cells.size), cells.ravel(), within)
    padded = bool(cells.min() < within.start or cells.max() >= within.stop)
    return TileAxis(len(positions), len(taps), 1, len(positions), cells.size, moves, padded)


def _tile_axis(axis: AnyAxis, positions: range, taps: range, within: range | None, gaps: float) -> TileAxis:
    # Whoever names the cells has a pass over them anyway, beside which the gaps between windows cost little.
    cheap_gaps = _GAPS * len(within) if within else 0
    within = within or range(axis.size)
    if isinstance(axis, Ragged):
        return _tap_by_tap(axis, positions, taps, within)
    count, width = len(positions), len(taps)
    stride = axis.stride * positions.step if count > 1 else 0
    dilation = axis.dilation * taps.step if width > 1 else 0
    step = gcd(stride, dilation) or 1
    length = ((count - 1) * stride + (width - 1) * dilation) // step + 1
    if length > max(gaps * count * width, cheap_gaps):
        return _tap_by_tap(axis, positions, taps, within)

    first = positions.start * axis.stride + taps.start * axis.dilation - axis.before
    low, high = max(ceil_div(within.start - first, step), 0), min(ceil_div(within.stop - first, step), length)
    moves: list[tuple[Index, Index]] = []
    if low < high:
        cell = first + low * step - within.start
        moves.append((slice(low, high), slice(cell, cell + (high - low - 1) * step + 1, step)))
    padded = high - low < length
    if padded and axis.mode is not Padding.zeros:
        inside = range(max(ceil_div(-first, step), 0), max(ceil_div(axis.size - first, step), 0))
        for border in map(_numbers, filter(None, (range(min(inside.start, length)), range(inside.stop, length)))):
            moves += map(simplified, _listed(border, wrapped(axis, first + border * step), within))
        padded = len(within) < axis.size
    return TileAxis(count, width, stride // step or 1, dilation // step or 1, length, moves, padded)


_short_tile_axis = lru_cache(maxsize=512)(_tile_axis)


def tile_axis(axis: AnyAxis, positions: range, taps: range, within: range | None = None, gaps: float = 1) -> TileAxis:
    """Input cells count from the start of `within`, and those outside it are left out like padding.

    `gaps` is the `gap_allowance`.
    """
    is_short = len(positions) * len(taps) <= _SHORT_AXIS
    return (_short_tile_axis if is_short else _tile_axis)(axis, positions, taps, within, gaps)
