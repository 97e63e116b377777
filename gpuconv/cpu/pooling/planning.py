"""How pooling is cut into blocks, and how those are reduced."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from math import prod
from typing import NamedTuple

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import SHORT_SUM, around, cover, fit, has_channels_last
from gpuconv.cpu.tiles.axes import AnyAxis, Ragged, TileAxis, gap_allowance, tile_axis, tile_length, trimmed
from gpuconv.cpu.tiles.padded import is_empty
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.problems import AdaptivePool, Pool, Reduction
from gpuconv.geometry.window import Axis, Shape, Window, ceil_div, positions, sizes

Pooling = Pool | AdaptivePool

_WINDOWS_IN_CACHE = 8  # a sweep's block must be well larger than one window
_MIN_SWEPT_CELLS = 6 << 13  # for each phase, to repay setting up a sweep
_MAX_SWEPT_WINDOWS = 4  # for each true one
_MAX_CHANNELS_LAST_STRIDE = 3  # a sweep works at every cell of the last axis
_FEW_TAPS = 4  # with more, a sweep saves work by halving the window
# The times that a sweep's blocks read each cell, beyond which whole lines are quicker.
_MAX_REPEATS, _MAX_SEARCHED_REPEATS = 1.6, 1.25
_MAX_SEARCHED_PHASES = 32  # likewise the taps of a strided axis
_MAX_SWEPT_TAPS, _MAX_SEARCHED_TAPS = 128, 44  # likewise along one axis; a sweep has an array for each halving
_MAX_OVERLAP, _MAX_SEARCHED_OVERLAP = 2.5, 5  # likewise the windows over each cell, for padded tiles
_MIN_LINE_TERMS = 1 << 17  # taps of all windows, that repay setting up a pass for each axis
_FEW_CHANNELS = 4
_LONG_ROW = 32  # cells, from which windows that do not overlap are quick to reduce where they lie


class PoolPlan(NamedTuple):
    axes: tuple[AnyAxis, ...]
    taps: Shape  # of one block
    block: Shape  # (batch, channels, *positions)
    channels_last: bool
    by_axis: bool  # adaptive windows that each fit in a block; see `reduce_cells`
    swept: Window | None = None  # the axes again, if the blocks go through `sweep`
    by_lines: Window | None = None  # the problem's axes, if `lines` takes it instead, in blocks of its own

    def tile_axes(self, positions: Box) -> Iterator[tuple[Box, list[TileAxis]]]:
        """Each box of taps that has a real cell in these windows, in C order."""
        gaps = gap_allowance(len(positions))
        for taps in cover([axis.taps for axis in self.axes], self.taps):
            tile_axes = [tile_axis(*each, None, gaps) for each in zip(self.axes, positions, taps)]
            if not is_empty(tile_axes):
                yield taps, tile_axes

    def around(self, positions: Box) -> tuple[Box, "PoolPlan", Box]:
        """The cells to read, and the plan and positions within them, which most swept blocks have in common."""
        if not self.swept:
            return tuple(range(axis.size) for axis in self.axes), self, positions
        cells, window = zip(*map(around, self.swept, positions))
        return cells, self._replace(axes=window, swept=window), tuple(range(len(part)) for part in positions)

    def input_boxes(self, shape: Shape) -> Iterator[Box]:
        """Boxes of the input's gradient, each a run of consecutive cells in its planes."""
        most = blocks.MAX_BYTES // 8
        cells = fit(shape[2:], prod, most // self.block[1] if self.channels_last else most)
        return cover(shape, (*fit(self.block[:2], prod, most // prod(cells)), *cells))


def _without_idle_taps(axis: Axis) -> AnyAxis:
    """A window far longer than the input keeps only as many taps as can meet it."""
    most = ceil_div(axis.size, axis.dilation)
    return Ragged(axis.size, most, axis.dilation, axis.positions, axis) if axis.taps > 2 * most + 1 else axis


def _adaptive(size: int, positions: int) -> AnyAxis:
    taps, left_over = divmod(size, positions)
    if not left_over:
        return Axis(size, taps, taps, 1, 0, 0, positions)
    return Ragged(size, taps + (2 if positions % left_over else 1), 1, positions)


def _sweepable(axes: Sequence[AnyAxis], cache: int, locating: bool) -> Window | None:
    """The axes, if a sweep can take them. It adds up the phases of a strided window one by one."""

    def fits(axis: Axis) -> bool:
        crowded = locating and axis.taps > _MAX_SEARCHED_OVERLAP * axis.stride
        return axis.stride == 1 or axis.taps <= (_MAX_SEARCHED_PHASES if crowded else SHORT_SUM)

    window = tuple(axis for axis in axes if isinstance(axis, Axis) and fits(axis))
    return window if len(window) == len(axes) and _WINDOWS_IN_CACHE * prod(a.span for a in window) <= cache else None


def _sweep_pays(window: Window, planes: int, channels_last: bool, prefer_sweep: bool) -> bool:
    """Against padded tiles, which are views if there is no padding, and have long rows if the channels come last."""
    last, true, phases = window[-1], prod(positions(window)), prod(min(a.stride, a.taps) for a in window[:-1])
    swept = prod(max(axis.positions, axis.size / axis.stride + axis.span // axis.stride / 2) for axis in window)
    mostly_false = swept > _MAX_SWEPT_WINDOWS * true or last.stride > 2 * last.taps
    small = not prefer_sweep and planes * prod(sizes(window)) < phases * _MIN_SWEPT_CELLS
    trivial = true == 1 or all(axis.taps == 1 for axis in window)
    if mostly_false or small or trivial or (channels_last and last.stride > _MAX_CHANNELS_LAST_STRIDE):
        return False
    if prefer_sweep or any(axis.stride == 1 and axis.taps > _FEW_TAPS for axis in window):
        return True
    abutting = all(axis.stride == axis.span and not axis.leaves_input for axis in window)
    return not channels_last and not (abutting and len(window) > 1 and last.size >= _LONG_ROW)


def _flat_size(window: Window, block: Shape) -> int:
    return prod(block[:2]) * prod((count - 1) * axis.stride + axis.span for axis, count in zip(window, block[2:]))


def _block(extents: Shape, size: Callable[[Shape], int], room: int, channels_last: bool) -> Shape:
    """Of (batch, channels, *positions), cut in the order of memory."""
    if not channels_last:
        return fit(extents, size, room)
    batch, *space, channels = fit((extents[0], *extents[2:], extents[1]), lambda b: size((b[0], b[-1], *b[1:-1])), room)
    return (batch, channels, *space)


@lru_cache(maxsize=256)
def lines_pay(window: Window, planes: int, locating: bool = False) -> bool:
    """Against padded tiles, which go tap by tap. Along a line each cell is visited, whether a window has it or not."""
    terms = [axis.positions * min(axis.taps, 2 * ceil_div(axis.size, axis.dilation) + 1) for axis in window]
    overlaps = [count / trimmed(axis).covered for count, axis in zip(terms, window)]
    if locating:  # tiles search each window whole, but reduce one axis at a time
        crowded = prod(overlaps) > _MAX_SEARCHED_OVERLAP
    else:
        crowded = max(overlaps) > _MAX_OVERLAP and prod(overlaps) > _MAX_OVERLAP
    long = any(axis.taps > _FEW_TAPS for axis in window)
    return long and crowded and planes * prod(terms) >= _MIN_LINE_TERMS


def _swept_block(
    window: Window, extents: Shape, cache: int, roomy: int, channels_last: bool, most_repeats: float
) -> Shape | None:
    """None if neighbouring blocks would share so many cells that going by lines, or tap by tap, is less work."""
    # A sweep has several arrays of a block's size, but blocks should not share most of their rows.
    row = prod(sizes(window[1:])) * (extents[1] if channels_last else 1)
    room = min(max(cache // 2, 4 * (window[0].span - window[0].stride) * row), cache)
    room = max(room, roomy // max(sum(axis.taps.bit_length() - 1 for axis in window), 2))  # among the stages
    block = _block(extents, partial(_flat_size, window), room, channels_last)
    repeats = _flat_size(window, block) / prod(block) * prod(extents) / _flat_size(window, extents)
    return block if repeats <= most_repeats else None


@lru_cache(maxsize=256)
def _plan(problem: Pooling, itemsize: int, channels_last: bool, prefer_sweep: bool, cache_bytes: int) -> PoolPlan:
    if isinstance(problem, Pool):
        axes = tuple(map(_without_idle_taps, problem.window))
    else:
        axes = tuple(map(_adaptive, problem.sizes, problem.positions))
    cache, roomy = blocks.CACHE_BYTES // itemsize, cache_bytes // itemsize
    taps = fit([axis.taps for axis in axes], prod, cache // 2)
    whole = taps == tuple(axis.taps for axis in axes)
    extents = (problem.batch, problem.channels, *[axis.positions for axis in axes])
    by_lines, locating = None, prefer_sweep and problem.reduction is Reduction.max
    swept = _sweepable(axes, cache, locating) if whole else None
    pays = swept and _sweep_pays(swept, problem.batch * problem.channels, channels_last, prefer_sweep)
    most_repeats = max(3, sum(taps) / 2)
    if isinstance(problem, Pool) and lines_pay(problem.window, prod(extents[:2]), locating):
        by_lines = problem.window
        pays = pays and max(taps) <= (_MAX_SEARCHED_TAPS if locating else _MAX_SWEPT_TAPS)
        most_repeats = _MAX_SEARCHED_REPEATS if locating else _MAX_REPEATS
    if swept and pays and (block := _swept_block(swept, extents, cache, roomy, channels_last, most_repeats)):
        return PoolPlan(axes, taps, block, channels_last, False, swept)
    length = partial(tile_length, gaps=gap_allowance(len(axes)))
    block = _block(extents, lambda b: prod(b[:2]) * prod(map(length, axes, b[2:], taps)), roomy, channels_last)
    return PoolPlan(axes, taps, block, channels_last, isinstance(problem, AdaptivePool) and whole, None, by_lines)


def _keeps_channels_last(array: np.ndarray) -> bool:
    """In Fortran order a tile is a transposition anyway, which is slow with a few channels for its rows."""
    in_order = array.ndim < 4 or array.shape[-2] == 1 or abs(array.strides[-1]) <= abs(array.strides[-2])
    return has_channels_last(array) and (in_order or array.shape[1] > _FEW_CHANNELS)


def plan_pool(problem: Pooling, array: np.ndarray, prefer_sweep: bool = False) -> PoolPlan:
    """Blocks that follow the layout of `array`. `prefer_sweep` is for work that padded tiles are slow at."""
    return _plan(problem, max(array.itemsize, 4), _keeps_channels_last(array), prefer_sweep, blocks.cache_bytes())


def along_axes(vectors: Sequence[np.ndarray]) -> list[np.ndarray]:
    """One vector per spatial axis, shaped to broadcast against each other."""
    return [vector.reshape(-1, *[1] * (len(vectors) - 1 - i)) for i, vector in enumerate(vectors)]


def plane_numbers(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The numbers along the batch and channel axes, shaped to broadcast against `shape`."""
    ones = [1] * (len(shape) - 2)
    return np.arange(shape[0]).reshape(-1, 1, *ones), np.arange(shape[1]).reshape(-1, *ones)
