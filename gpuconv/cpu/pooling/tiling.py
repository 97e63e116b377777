"""How pooling is cut into blocks, and the reduction of one block."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import SHORT_SUM, cover, fit, has_channels_last
from gpuconv.cpu.lines import AnyAxis, Line, Ragged, line, slab_length
from gpuconv.cpu.slabs import is_empty, windows_along
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.problems import AdaptivePool, Pool
from gpuconv.geometry.window import Axis, Shape, ceil_div

Pooling = Pool | AdaptivePool


class Tiling(NamedTuple):
    axes: tuple[AnyAxis, ...]
    taps: Shape  # of one block
    block: Shape  # (batch, channels, *positions)
    channels_last: bool
    by_axis: bool  # adaptive windows that each fit in a block; see `adaptive`

    def lines(self, positions: Box) -> Iterator[tuple[Box, list[Line]]]:
        """Each box of taps that has a real cell in these windows, in C order."""
        for taps in cover([axis.taps for axis in self.axes], self.taps):
            lines = list(map(line, self.axes, positions, taps))
            if not is_empty(lines):
                yield taps, lines

    def input_boxes(self, shape: Shape) -> Iterator[Box]:
        """Boxes of the input's gradient, each a run of consecutive cells in its planes."""
        most = blocks.MOST_BYTES // 8
        cells = fit(shape[2:], prod, most // self.block[1] if self.channels_last else most)
        return cover(shape, (*fit(self.block[:2], prod, most // prod(cells)), *cells))


def _without_idle_taps(axis: Axis) -> AnyAxis:
    most = ceil_div(axis.size, axis.dilation)
    return Ragged(axis.size, most, axis.dilation, axis.positions, axis) if axis.taps > 2 * most + 1 else axis


def _adaptive(size: int, positions: int) -> AnyAxis:
    taps, left_over = divmod(size, positions)
    if not left_over:
        return Axis(size, taps, taps, 1, 0, 0, positions)
    return Ragged(size, taps + (2 if positions % left_over else 1), 1, positions)


@lru_cache(maxsize=256)
def _tiling(problem: Pooling, itemsize: int, channels_last: bool) -> Tiling:
    if isinstance(problem, Pool):
        axes = tuple(map(_without_idle_taps, problem.window))
    else:
        axes = tuple(map(_adaptive, problem.sizes, problem.positions))
    cache = blocks.CACHE_BYTES // itemsize
    taps = fit([axis.taps for axis in axes], prod, cache // 2)
    by_axis = isinstance(problem, AdaptivePool) and taps == tuple(axis.taps for axis in axes)
    space = [axis.positions for axis in axes]

    def slab_size(block: Shape) -> int:
        return block[0] * block[1] * prod(map(slab_length, axes, block[2:], taps))

    if not channels_last:
        return Tiling(axes, taps, fit((problem.batch, problem.channels, *space), slab_size, cache), False, by_axis)
    *others, channels = fit(
        (problem.batch, *space, problem.channels), lambda b: slab_size((b[0], b[-1], *b[1:-1])), cache
    )
    return Tiling(axes, taps, (others[0], channels, *others[1:]), True, by_axis)


def tiling(problem: Pooling, array: np.ndarray) -> Tiling:
    """Blocks that follow the layout of `array`."""
    return _tiling(problem, max(array.itemsize, 4), has_channels_last(array))


def is_one_run(slab: np.ndarray, lines: Sequence[Line]) -> bool:
    """Whether each plane is a single window, contiguous in memory."""
    return slab.flags.c_contiguous and all(along.positions == 1 for along in lines)


def _combine(operation: np.ufunc, taps: Sequence[np.ndarray] | np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    total = operation(taps[0], taps[1], out=out)
    for tap in taps[2:]:
        operation(total, tap, out=total)
    return total


def _reduce_rows_as_one(operation: np.ufunc, slab: np.ndarray, along: Line) -> np.ndarray:
    """Takes a window at every cell, across the ends of rows too, since one long run is cheaper than many short ones."""
    cells, everywhere = slab.reshape(-1), np.empty_like(slab)
    count = cells.size - (along.taps - 1) * along.dilation
    _combine(
        operation, [cells[tap * along.dilation :][:count] for tap in range(along.taps)], everywhere.reshape(-1)[:count]
    )
    return everywhere[..., : along.positions]


def reduce_windows(operation: np.ufunc, slab: np.ndarray, lines: Sequence[Line], long_type: DType) -> np.ndarray:
    """Reduces one axis at a time, the long ones in `long_type`. With a single tap this is a view of the slab."""
    if is_one_run(slab, lines) and prod(slab.shape[2:]) > SHORT_SUM:
        return operation.reduce(slab, tuple(range(2, slab.ndim)), long_type, keepdims=True)
    for axis, along in enumerate(lines, -len(lines)):
        if along.taps == 1:
            continue
        taps = windows_along(slab, axis, along)
        if along.taps > SHORT_SUM:
            slab = operation.reduce(taps, 0, long_type)
            continue
        if axis == -1 and slab.flags.c_contiguous and along.stride == 1 and along.positions >= along.taps:
            return _reduce_rows_as_one(operation, slab, along)
        slab = _combine(operation, taps)
    return slab


def along_axes(vectors: Sequence[np.ndarray]) -> list[np.ndarray]:
    """One vector per spatial axis, shaped to broadcast against each other."""
    return [vector.reshape(-1, *[1] * (len(vectors) - 1 - i)) for i, vector in enumerate(vectors)]


def plane_numbers(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The numbers along the batch and channel axes, shaped to broadcast against `shape`."""
    ones = [1] * (len(shape) - 2)
    return np.arange(shape[0]).reshape(-1, 1, *ones), np.arange(shape[1]).reshape(-1, *ones)
