"""How pooling is cut into blocks, and how those are reduced."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from typing import NamedTuple

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import SHORT_SUM, around, cover, fit, has_channels_last
from gpuconv.cpu.pooling import times
from gpuconv.cpu.tiles.axes import AnyAxis, Ragged, TileAxis, gap_allowance, tile_axis, tile_length
from gpuconv.cpu.tiles.flat import phase_stride
from gpuconv.cpu.tiles.padded import is_empty
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.problems import AdaptivePool, Pool, Reduction
from gpuconv.geometry.window import Axis, Shape, Window, ceil_div, sizes

Pooling = Pool | AdaptivePool

_WINDOWS_IN_CACHE = 8  # a sweep's block must be well larger than one window
_MAX_PHASES = 64  # each of which is loaded by itself
_MAX_SWEPT_TAPS, _MAX_SEARCHED_TAPS = 128, 64  # along one axis; a sweep has an array for each halving
_FEW_CHANNELS = 4
_LONG_PIXEL = 1024  # channels that come last, and that a tile keeps together even if it must cut the window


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


def _can_sweep(window: Window, cache: int, reduction: Reduction, locating: bool) -> bool:
    """It takes the phases of a strided axis one by one, which is accurate only for a short sum."""
    strided = [axis for axis in window[:-1] if phase_stride(axis) > 1]
    if any(axis.taps > (SHORT_SUM if reduction is Reduction.avg else 2 * SHORT_SUM) for axis in strided):
        return False
    return (
        prod(min(phase_stride(axis), axis.taps) for axis in strided) <= _MAX_PHASES
        and max(axis.taps for axis in window) <= (_MAX_SEARCHED_TAPS if locating else _MAX_SWEPT_TAPS)
        and _WINDOWS_IN_CACHE * prod(axis.span for axis in window) <= cache
    )


def _flat_size(window: Window, block: Shape) -> int:
    return prod(block[:2]) * prod((count - 1) * axis.stride + axis.span for axis, count in zip(window, block[2:]))


def _block(extents: Shape, size: Callable[[Shape], int], room: int, channels_last: bool) -> Shape:
    """Of (batch, channels, *positions), cut in the order of memory."""
    if not channels_last:
        return fit(extents, size, room)
    batch, *space, channels = fit((extents[0], *extents[2:], extents[1]), lambda b: size((b[0], b[-1], *b[1:-1])), room)
    return (batch, channels, *space)


def _swept_block(window: Window, extents: Shape, cache: int, roomy: int, channels_last: bool) -> Shape:
    # A sweep has several arrays of a block's size, but blocks should not share most of their rows.
    row = prod(sizes(window[1:])) * (extents[1] if channels_last else 1)
    room = min(max(cache // 2, 4 * (window[0].span - window[0].stride) * row), cache)
    room = max(room, roomy // max(sum(axis.taps.bit_length() - 1 for axis in window), 2))  # among the stages
    return _block(extents, partial(_flat_size, window), room, channels_last)


def layout_of(problem: Pooling, array: np.ndarray, locating: bool = False) -> times.Layout:
    return times.Layout(
        problem.batch, problem.channels, _keeps_channels_last(array), max(array.itemsize / 4, 1), locating
    )


@lru_cache(maxsize=256)
def plans(problem: Pooling, layout: times.Layout, cache_bytes: int) -> dict[str, tuple[float, PoolPlan]]:
    """For each way that can take the problem, its time and its plan."""
    if isinstance(problem, Pool):
        axes = tuple(map(_without_idle_taps, problem.window))
    else:
        axes = tuple(map(_adaptive, problem.sizes, problem.positions))
    cache, roomy = (int(size / 4 / layout.words) for size in (blocks.CACHE_BYTES, cache_bytes))
    channels_last = layout.channels_last
    regular = tuple(axis for axis in axes if isinstance(axis, Axis))
    in_place = channels_last and regular == axes and not layout.locating  # the others copy each window anyway
    side_by_side = min(problem.channels, _LONG_PIXEL) if in_place else 1
    taps = fit([axis.taps for axis in axes], prod, max(cache // max(side_by_side, 2), 1))
    whole = taps == tuple(axis.taps for axis in axes)
    extents = (problem.batch, problem.channels, *[axis.positions for axis in axes])
    length = partial(tile_length, gaps=gap_allowance(len(axes)))
    block = _block(extents, lambda b: prod(b[:2]) * prod(map(length, axes, b[2:], taps)), roomy, channels_last)
    tiled = PoolPlan(axes, taps, block, channels_last, isinstance(problem, AdaptivePool) and whole)
    if isinstance(problem, AdaptivePool) and regular != axes:
        return {"tiles": (0, tiled)}
    window = problem.window if isinstance(problem, Pool) else regular
    found = {
        "tiles": (times.by_tiles(tuple(replace(a, taps=b.taps) for a, b in zip(window, axes)), layout, block), tiled)
    }
    if isinstance(problem, Pool):
        found["lines"] = times.by_lines(window, layout), tiled._replace(by_lines=window)
    if regular == axes and whole and _can_sweep(window, cache, problem.reduction, layout.locating):
        block = _swept_block(window, extents, cache, roomy, channels_last)
        found["sweep"] = (
            times.by_sweep(window, layout, block),
            PoolPlan(axes, taps, block, channels_last, False, window),
        )
    return found


def _keeps_channels_last(array: np.ndarray) -> bool:
    """In Fortran order a tile is a transposition anyway, which is slow with a few channels for its rows."""
    in_order = array.ndim < 4 or array.shape[-2] == 1 or abs(array.strides[-1]) <= abs(array.strides[-2])
    return has_channels_last(array) and (in_order or array.shape[1] > _FEW_CHANNELS)


def plan_pool(problem: Pooling, array: np.ndarray, locating: bool = False) -> PoolPlan:
    """The quickest plan whose blocks follow the layout of `array`."""
    return times.quickest(plans(problem, layout_of(problem, array, locating), blocks.cache_bytes()))


def along_axes(vectors: Sequence[np.ndarray]) -> list[np.ndarray]:
    """One vector per spatial axis, shaped to broadcast against each other."""
    return [vector.reshape(-1, *[1] * (len(vectors) - 1 - i)) for i, vector in enumerate(vectors)]


def plane_numbers(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The numbers along the batch and channel axes, shaped to broadcast against `shape`."""
    ones = [1] * (len(shape) - 2)
    return np.arange(shape[0]).reshape(-1, 1, *ones), np.arange(shape[1]).reshape(-1, *ones)
