"""The sums or maxima of one block of windows, from its padded tile or its cells. See `sweep` for flattened tiles."""

from collections.abc import Sequence
from math import prod
from operator import setitem

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.blocks import SHORT_SUM, sum_along
from gpuconv.cpu.pooling.planning import PoolPlan
from gpuconv.cpu.pooling.sweep import into
from gpuconv.cpu.replay import constant, do
from gpuconv.cpu.tiles.axes import TileAxis, real_cells
from gpuconv.cpu.tiles.padded import windows_along
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import ceil_div

_ABREAST = 128


def cells_under(plan: PoolPlan, positions: Box) -> Box:
    return tuple(
        range(part.start * axis.size // axis.positions, ceil_div(part.stop * axis.size, axis.positions))
        for axis, part in zip(plan.axes, positions)
    )


def reduce_cells(operation: np.ufunc, cells: np.ndarray, plan: PoolPlan, positions: Box) -> np.ndarray:
    """Adaptive windows, gathered from the `cells_under` them one axis at a time."""
    lead = 1 if plan.channels_last else 2
    cells = np.moveaxis(cells, 1, -1) if plan.channels_last else cells
    # Gathering along the last axis is the slow kind, so it comes when the array is at its smallest.
    shrinking = [i for i, axis in enumerate(plan.axes) if axis.positions <= axis.size]
    for i in shrinking + [i for i in reversed(range(len(positions))) if i not in shrinking]:
        first, count = real_cells(plan.axes[i], positions[i])
        taps = np.arange(plan.axes[i].taps)[:, None]
        picks, axis = constant(first - first[0] + np.minimum(taps, count - 1)), lead + i
        before, after = cells.shape[:axis], cells.shape[axis + 1 :]
        do(
            np.ndarray.take,
            cells,
            picks,
            axis,
            terms := scratch.empty((*before, *picks.shape, *after), cells.dtype),
            "clip",
        )
        if operation is np.add:
            do(setitem, terms, (slice(None),) * axis + np.nonzero(taps >= count), 0)
            cells = sum_along(terms, axis)
        else:
            do(operation.reduce, terms, axis, None, cells := scratch.empty((*before, len(first), *after), cells.dtype))
    return np.moveaxis(cells, -1, 1) if plan.channels_last else cells


def is_one_window(axes: Sequence[TileAxis]) -> bool:
    """Whether each plane of the tile is."""
    return all(along.positions == 1 and along.length == along.taps for along in axes)


def _abreast(operation: np.ufunc, taps: np.ndarray, dtype: DType) -> np.ndarray:
    """Reduces the first axis to a few taps. With few channels last, NumPy's inner loop then runs over many pixels."""
    rounds, left = divmod(len(taps), _ABREAST)
    few = scratch.empty_like(taps[:_ABREAST], dtype)
    do(operation.reduce, taps[left:].reshape(rounds, *few.shape), 0, dtype, few)
    do(into(operation), few[:left], taps[:left], few[:left])
    return few


def reduce_windows(operation: np.ufunc, tile: np.ndarray, axes: Sequence[TileAxis], long_type: DType) -> np.ndarray:
    """Reduces one axis at a time, the long ones in `long_type`. With a single tap this is a view of the tile."""
    if is_one_window(axes) and tile[:1, :1].flags.c_contiguous and prod(tile.shape[2:]) > SHORT_SUM:
        results = scratch.empty((*tile.shape[:2], *[1] * len(axes)), long_type)
        do(operation.reduce, tile, tuple(range(2, tile.ndim)), long_type, results, True)
        return results
    for axis, along in enumerate(axes, -len(axes)):
        if along.taps > SHORT_SUM:
            taps = windows_along(tile, axis, along)
            has_few_channels = tile.itemsize < abs(taps.strides[0]) < _ABREAST * tile.itemsize
            if has_few_channels and along.positions == 1 and along.taps >= 4 * _ABREAST:
                taps = _abreast(operation, taps, long_type)
            do(operation.reduce, taps, 0, long_type, tile := scratch.empty_like(taps[0], long_type))
        elif along.taps > 1:
            first, second, *others = windows_along(tile, axis, along)
            do(into(operation), first, second, tile := scratch.empty_like(first, first.dtype))
            for tap in others:
                do(into(operation), tile, tap, tile)
    return tile
