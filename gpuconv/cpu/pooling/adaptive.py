"""Adaptive windows, gathered and reduced one axis at a time, so that the later gathers have little to move."""

import numpy as np

from gpuconv.cpu.blocks import sum_along
from gpuconv.cpu.pooling.blocking import Blocking
from gpuconv.cpu.tiles.axes import real_cells
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.window import ceil_div


def cells_under(cut: Blocking, positions: Box) -> Box:
    return tuple(
        range(part.start * axis.size // axis.positions, ceil_div(part.stop * axis.size, axis.positions))
        for axis, part in zip(cut.axes, positions)
    )


def reduce_cells(operation: np.ufunc, cells: np.ndarray, cut: Blocking, positions: Box) -> np.ndarray:
    """The sums or maxima at `positions`, from the input's `cells_under` them."""
    lead = 1 if cut.channels_last else 2
    cells = np.moveaxis(cells, 1, -1) if cut.channels_last else cells
    # Gathering along the last axis is the slow kind, so it comes when the array is at its smallest.
    shrinking = [i for i, axis in enumerate(cut.axes) if axis.positions <= axis.size]
    for i in shrinking + [i for i in reversed(range(len(positions))) if i not in shrinking]:
        first, count = real_cells(cut.axes[i], positions[i])
        taps = np.arange(cut.axes[i].taps)[:, None]
        terms = cells.take(first - first[0] + np.minimum(taps, count - 1), lead + i)
        if operation is np.add:
            terms[(slice(None),) * (lead + i) + np.nonzero(taps >= count)] = 0
        cells = sum_along(terms, lead + i) if operation is np.add else operation.reduce(terms, lead + i)
    return np.moveaxis(cells, -1, 1) if cut.channels_last else cells
