"""How pooling is cut into blocks, and the reduction of one block."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from math import prod
from typing import NamedTuple

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import SHORT_SUM, around, cover, fit, has_channels_last
from gpuconv.cpu.tiles.axes import AnyAxis, Ragged, TileAxis, tile_axis, tile_length
from gpuconv.cpu.tiles.padded import is_empty, windows_along
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.problems import AdaptivePool, Pool
from gpuconv.geometry.window import Axis, Shape, Window, ceil_div, sizes

Pooling = Pool | AdaptivePool

_FEWEST_SWEPT = 1 << 13  # cells for each phase that repay setting up a sweep


class Blocking(NamedTuple):
    axes: tuple[AnyAxis, ...]
    taps: Shape  # of one block
    block: Shape  # (batch, channels, *positions)
    channels_last: bool
    by_axis: bool  # adaptive windows that each fit in a block; see `adaptive`
    swept: Window | None = None  # windows small enough to go tap by tap over a flattened tile; see `sweep`

    def tile_axes(self, positions: Box) -> Iterator[tuple[Box, list[TileAxis]]]:
        """Each box of taps that has a real cell in these windows, in C order."""
        for taps in cover([axis.taps for axis in self.axes], self.taps):
            tile_axes = list(map(tile_axis, self.axes, positions, taps))
            if not is_empty(tile_axes):
                yield taps, tile_axes

    def around(self, positions: Box) -> tuple[Box, "Blocking", Box]:
        """Cells that hold these windows, and their tiling and positions there. Most swept blocks then look alike."""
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
    most = ceil_div(axis.size, axis.dilation)
    return Ragged(axis.size, most, axis.dilation, axis.positions, axis) if axis.taps > 2 * most + 1 else axis


def _adaptive(size: int, positions: int) -> AnyAxis:
    taps, left_over = divmod(size, positions)
    if not left_over:
        return Axis(size, taps, taps, 1, 0, 0, positions)
    return Ragged(size, taps + (2 if positions % left_over else 1), 1, positions)


def _sweepable(axes: Sequence[AnyAxis], cache: int) -> Window | None:
    """The axes, unless most of a flattened tile's windows would be false ones."""
    window = tuple(axis for axis in axes if isinstance(axis, Axis) and (axis.taps <= SHORT_SUM or axis.stride == 1))
    if len(window) < len(axes) or window[-1].stride > 2 * window[-1].taps:
        return None
    if 8 * prod(axis.span for axis in window) > cache:
        return None
    true = prod(axis.positions for axis in window)
    swept = prod(max(axis.positions, axis.size / axis.stride + axis.span // axis.stride / 2) for axis in window)
    return window if true > 1 and swept <= 4 * true else None


def _sweep_pays(window: Window, planes: int, channels_last: bool, eager: bool) -> bool:
    """Tiles need no copy without padding, and their runs are long when channels come last."""
    phases = prod(min(axis.stride, axis.taps) for axis in window[:-1])
    if planes * prod(sizes(window)) < _FEWEST_SWEPT * phases * (1 if eager else 6):
        return False
    if all(axis.taps == 1 for axis in window) or (channels_last and window[-1].stride > 3):
        return False
    if eager or any(axis.stride == 1 and axis.taps > 4 for axis in window):
        return True
    abutting = all(axis.stride == axis.span and not axis.leaves_input for axis in window)
    return not channels_last and not (abutting and len(window) > 1 and window[-1].size >= 32)


def _flat_size(window: Window, block: Shape) -> int:
    return prod(block[:2]) * prod((count - 1) * axis.stride + axis.span for axis, count in zip(window, block[2:]))


def _block(extents: Shape, size: Callable[[Shape], int], room: int, channels_last: bool) -> Shape:
    """Of (batch, channels, *positions), cut in the order of memory."""
    if not channels_last:
        return fit(extents, size, room)
    batch, *space, channels = fit((extents[0], *extents[2:], extents[1]), lambda b: size((b[0], b[-1], *b[1:-1])), room)
    return (batch, channels, *space)


def _swept_block(window: Window, extents: Shape, cache: int, channels_last: bool) -> Shape | None:
    """None if neighbouring blocks would share so many cells that going tap by tap is less work."""
    # A sweep has several arrays of a block's size, but blocks should not share most of their rows.
    row = prod(sizes(window[1:])) * (extents[1] if channels_last else 1)
    room = min(max(cache // 2, 4 * (window[0].span - window[0].stride) * row), cache)
    block = _block(extents, partial(_flat_size, window), room, channels_last)
    repeats = _flat_size(window, block) / prod(block) * prod(extents) / _flat_size(window, extents)
    return block if repeats <= max(3, sum(axis.taps for axis in window) / 2) else None


@lru_cache(maxsize=256)
def _blocking(problem: Pooling, itemsize: int, channels_last: bool, eager: bool) -> Blocking:
    if isinstance(problem, Pool):
        axes = tuple(map(_without_idle_taps, problem.window))
    else:
        axes = tuple(map(_adaptive, problem.sizes, problem.positions))
    cache = blocks.CACHE_BYTES // itemsize
    taps = fit([axis.taps for axis in axes], prod, cache // 2)
    whole = taps == tuple(axis.taps for axis in axes)
    extents = (problem.batch, problem.channels, *[axis.positions for axis in axes])
    swept = _sweepable(axes, cache) if whole else None
    pays = swept and _sweep_pays(swept, problem.batch * problem.channels, channels_last, eager)
    if swept and pays and (block := _swept_block(swept, extents, cache, channels_last)):
        return Blocking(axes, taps, block, channels_last, False, swept)
    block = _block(extents, lambda b: prod(b[:2]) * prod(map(tile_length, axes, b[2:], taps)), cache, channels_last)
    return Blocking(axes, taps, block, channels_last, isinstance(problem, AdaptivePool) and whole)


def blocking(problem: Pooling, array: np.ndarray, eager: bool = False) -> Blocking:
    """Blocks that follow the layout of `array`. `eager` is for work that is slow on tiles, such as finding indices."""
    return _blocking(problem, max(array.itemsize, 4), has_channels_last(array), eager)


def is_one_run(tile: np.ndarray, tile_axes: Sequence[TileAxis]) -> bool:
    """Whether each plane is a single window, contiguous in memory."""
    return tile.flags.c_contiguous and all(along.positions == 1 for along in tile_axes)


def _combine(operation: np.ufunc, taps: np.ndarray) -> np.ndarray:
    total = operation(taps[0], taps[1], out=scratch.empty_like(taps[0], taps.dtype))
    for tap in taps[2:]:
        operation(total, tap, out=total)
    return total


def reduce_windows(
    operation: np.ufunc, tile: np.ndarray, tile_axes: Sequence[TileAxis], long_type: DType
) -> np.ndarray:
    """Reduces one axis at a time, the long ones in `long_type`. With a single tap this is a view of the tile."""
    if is_one_run(tile, tile_axes) and prod(tile.shape[2:]) > SHORT_SUM:
        return operation.reduce(tile, tuple(range(2, tile.ndim)), long_type, keepdims=True)
    for axis, along in enumerate(tile_axes, -len(tile_axes)):
        if along.taps == 1:
            continue
        taps = windows_along(tile, axis, along)
        if along.taps > SHORT_SUM:
            tile = operation.reduce(taps, 0, long_type)
            continue
        tile = _combine(operation, taps)
    return tile


def along_axes(vectors: Sequence[np.ndarray]) -> list[np.ndarray]:
    """One vector per spatial axis, shaped to broadcast against each other."""
    return [vector.reshape(-1, *[1] * (len(vectors) - 1 - i)) for i, vector in enumerate(vectors)]


def plane_numbers(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The numbers along the batch and channel axes, shaped to broadcast against `shape`."""
    ones = [1] * (len(shape) - 2)
    return np.arange(shape[0]).reshape(-1, 1, *ones), np.arange(shape[1]).reshape(-1, *ones)
