"""Adaptive windows, gathered and reduced one axis at a time, so that the later gathers have little to move."""

import numpy as np

from gpuconv.cpu.blocks import sum_along
from gpuconv.cpu.lines import real_cells
from gpuconv.cpu.pooling.tiling import Tiling
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.window import ceil_div


def cells_under(tiles: Tiling, positions: Box) -> Box:
    return tuple(
        range(part.start * axis.size // axis.positions, ceil_div(part.stop * axis.size, axis.positions))
        for axis, part in zip(tiles.axes, positions)
    )


def reduce_cells(operation: np.ufunc, cells: np.ndarray, tiles: Tiling, positions: Box) -> np.ndarray:
    """The sums or maxima at `positions`, from the input's `cells_under` them."""
    lead = 1 if tiles.channels_last else 2
    cells = np.moveaxis(cells, 1, -1) if tiles.channels_last else cells
    # Gathering along the last axis is the slow kind, so it comes when the array is at its smallest.
    shrinking = [i for i, axis in enumerate(tiles.axes) if axis.positions <= axis.size]
    for i in shrinking + [i for i in reversed(range(len(positions))) if i not in shrinking]:
        first, count = real_cells(tiles.axes[i], positions[i])
        taps = np.arange(tiles.axes[i].taps)[:, None]
        terms = cells.take(first - first[0] + np.minimum(taps, count - 1), lead + i)
        if operation is np.add:
            terms[(slice(None),) * (lead + i) + np.nonzero(taps >= count)] = 0
        cells = sum_along(terms, lead + i) if operation is np.add else operation.reduce(terms, lead + i)
    return np.moveaxis(cells, -1, 1) if tiles.channels_last else cells
