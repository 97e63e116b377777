"""Blocks of the input as the matrices that bands multiply."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.blocks import Blocks
from gpuconv.cpu.conv.bands.blocking import Blocking, later_flat_axes
from gpuconv.cpu.conv.operands import Operand
from gpuconv.cpu.copying import Action, in_turn
from gpuconv.cpu.scratch import CACHE_LINE, strided_view, whole_vectors
from gpuconv.cpu.tiles.axes import TileAxis, tile_axis, without_padding
from gpuconv.cpu.tiles.flat import FlatAxis, FlatTile, flat_axis_of
from gpuconv.geometry.boxes import dense_strides
from gpuconv.geometry.window import Axis, Window, positions


class Bands(NamedTuple):
    """Consecutive bands that use the same part of the banded matrix, and so go in one call to `matmul`."""

    start: int  # the first position
    number: int
    height: int  # positions in each
    cell: int  # the first that the first band reads
    span: slice  # the banded matrix's columns that meet the tile; the others fall on padding that was left out


def _bands(first: TileAxis, skipped: int, height: int, depth: int) -> Iterator[Bands]:
    def extent(start: int) -> tuple[int, int, int]:
        count, top = min(height, first.positions - start), start * first.stride - skipped
        low = max(-top, 0)
        return count, low, max(min((count - 1) * first.stride + first.taps, first.length - top), low)

    for (count, low, high), same in groupby(range(0, first.positions, height), extent):
        start, *others = same
        cell = start * first.stride - skipped + low
        if low < high:
            yield Bands(start, 1 + len(others), count, cell, slice(low * depth, high * depth))
        else:
            yield from (Bands(each, 1, count, 0, slice(0, 0)) for each in (start, *others))


@lru_cache(maxsize=256)
def _layout(window: Window, block: Blocking) -> tuple[list[FlatAxis], list[Bands], Axis]:
    """To the tile, the first axis is one window with a tap on every cell, so that lowering copies each cell once.

    The last result is that axis's true windows, over the tile's cells.
    """
    first = tile_axis(window[0], range(window[0].positions), range(window[0].taps))
    first, skipped = without_padding(first) if block.unpadded else (first, 0)
    cells = flat_axis_of(first._replace(positions=1, taps=first.length, dilation=1))
    bands = list(_bands(first, skipped, block.band_height, block.depth))
    return (
        [cells, *later_flat_axes(window[1:])],
        bands,
        Axis(first.length, first.taps, first.stride, 1, skipped, 0, first.positions),
    )


class Lowered:
    """The scratch for some blocks. `rows` is (groups, cells, channels, *later taps, width); `x` is its bands' views."""

    def __init__(self, x: Operand, filters: int, alike: Blocks, block: Blocking) -> None:
        (images, groups), channels = alike.counts, x.array.shape[2]
        axes, self.bands, self._first = _layout(alike.window, block)
        cells, later, self.columns = axes[0].taps, axes[1:], (images, *positions(alike.window[1:]))
        row, image, *space = dense_strides((1, images, *[along.pitch for along in later]), range(len(axes) + 1))
        self.steps = (image, *space) if block.flat else dense_strides(self.columns, range(len(axes)))
        used = 1 + sum((count - 1) * step for count, step in zip(self.columns, self.steps))
        width = whole_vectors(used, x.dtype)
        self._results = (groups, alike.window[0].positions, filters, width)

        plane = cells * row
        length = groups * channels * plane + width + sum(along.reach * step for along, step in zip(later, space))
        steps = (image, channels * plane, plane, row, *space)
        self.tile = FlatTile((images, groups, channels), axes, steps, length, x.dtype)
        self.rows = scratch.empty((groups, cells, channels, *[along.taps for along in later], width), x.dtype)
        target = self.rows.swapaxes(1, 2)
        if not block.flat:
            if used < width:  # the rest of a row is never written; short rows are quicker to clear whole
                scratch.filled(self.rows if used < CACHE_LINE else self.rows[..., used:])
            target = target[..., :used].reshape(*target.shape[:-1], images, 1, *self.columns[1:])
        self.lower = self.tile.lowerer(target)

        cell = block.depth * width
        steps = (cells * cell, block.band_height * block.stride * cell, width, 1)
        self.x = [
            strided_view(self.rows, (groups, number, span.stop - span.start, width), steps, first * cell)
            for _, number, _, first, span in self.bands
        ]

    def lowerer(self, x: Operand) -> Action:
        """Fills `rows` from some planes of a block's cells."""
        return in_turn([x.loader(self.tile), self.lower])

    def holding_nan(self) -> np.ndarray:
        """Which windows of the tile have a NaN, in a mask that broadcasts against `results`."""
        self.lower(())
        (groups, cells, *_, width), axis = self.rows.shape, self._first
        nans = np.isnan(self.rows, out=scratch.empty(self.rows.shape, np.dtype(bool))).reshape(groups, cells, -1, width)
        padded = scratch.zeros((groups, max(axis.covered, axis.before + cells), width), nans.dtype)
        nans.any(2, out=padded[:, axis.before : axis.before + cells])
        steps = (padded[0].size, axis.stride * width, width, 1)
        windows = strided_view(padded, (groups, axis.positions, axis.taps, width), steps)
        return np.logical_or.reduce(windows, 2, keepdims=True)

    def results(self) -> np.ndarray:
        """A new array (groups, positions, filters, width)."""
        return scratch.empty(self._results, self.rows.dtype)

    def true(self, results: np.ndarray) -> np.ndarray:
        """The true windows among these results, as (batch, groups, filters, *positions)."""
        group, position, member, _ = (stride // results.itemsize for stride in results.strides)
        shape = (self.columns[0], len(results), results.shape[2], results.shape[1], *self.columns[1:])
        return strided_view(results, shape, (self.steps[0], group, member, position, *self.steps[1:]))

    def by_band(self, results: np.ndarray) -> list[np.ndarray]:
        """Results as stacks of matrices, one stack for each of `bands`."""
        groups, width = len(results), results.shape[-1]
        return [
            results[:, start : start + number * height].reshape(groups, number, -1, width)
            for start, number, height, _, _ in self.bands
        ]
