"""One filter along the last axis: a run of cells times a Toeplitz matrix is a tile of results.

Neighbouring runs overlap, which BLAS does not allow within a matrix, so several matrices take turns. The zeros in the
Toeplitz matrix mean that this needs the `guard`.
"""

from collections.abc import Iterator
from functools import lru_cache, partial
from math import prod

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import at, cover, fit, sum_along, widened
from gpuconv.cpu.conv.matrices import LONGEST_PRODUCT, SMALL_SUM, multiply_in_parts
from gpuconv.cpu.conv.operands import Factor, Output
from gpuconv.cpu.copying import aligned, clear, copy, laid_out
from gpuconv.cpu.lines import around
from gpuconv.cpu.sheets import spread, spread_everywhere
from gpuconv.cpu.slabs import in_space
from gpuconv.geometry.boxes import dense_strides, pieces
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Axis, Shape, Window, ceil_div, positions, round_up

_LONGEST_GRADIENT = 1024  # taps; its products grow as their square


def suits(weight: Shape, window: Window, gradient: bool) -> bool:
    """For a weight (groups, filters, channels)."""
    *others, last = window
    longest = _LONGEST_GRADIENT if gradient else LONGEST_PRODUCT
    plain = last.dilation == 1 and last.stride < last.taps <= longest and last.stride <= 8
    return plain and weight[1:] == (1, 1) and all(axis.taps == axis.stride == 1 for axis in others)


def pays(weight: Shape, window: Window, batch: int, gradient: bool) -> bool:
    """Where im2col would copy each cell several times, and there are enough of them to repay the filter's matrix."""
    taps, count = window[-1].taps, batch * prod(positions(window))
    if not 4 <= taps <= 2 * window[-1].positions or (gradient and count < 16 * taps):
        return False
    return count * min(taps, 32) >= 1 << 13 and weight[0] * count * taps >= 1 << 18


def _tile(axis: Axis) -> tuple[int, int, int]:
    """Its positions, the cells that they read, and how many matrices take turns."""
    count = 16 if axis.taps <= 8 else 32
    cells = (count - 1) * axis.stride + axis.taps
    return count, cells, ceil_div(cells, count * axis.stride)


class _Runs:
    """The scratch for blocks of one size: stacks of matrices `x` (runs, cells) and `y` (runs, positions)."""

    def __init__(self, dtype: DType, groups: int, images: int, *axes: tuple[Axis, range]) -> None:
        last, spreads = axes[-1][0], [*[spread(*axis) for axis in axes[:-1]], spread_everywhere(*axes[-1])]
        (tile, cells, turns), stride, counts = _tile(last), last.stride, (images, *[len(part) for _, part in axes])
        extents = (images, *[along.pitch for along in spreads[:-1]], round_up(spreads[-1].pitch, stride))
        steps = dense_strides(extents, range(len(extents)))
        rounds = ceil_div(prod(extents), turns * tile * stride)
        rows = len(pieces(rounds, SMALL_SUM)[0])
        shape, length = (groups, ceil_div(rounds, rows), turns, rows), round_up(rounds, rows) * turns * tile
        sheet, results = np.zeros((groups, length * stride + cells), dtype), aligned((groups, length), dtype)
        lines, apart = [along.lines[0] for along in spreads], (rows * turns * tile, tile, turns * tile)
        slab = laid_out(
            sheet, (images, groups, 1, *[a.length for a in lines]), (steps[0], len(sheet[0]), 0, *steps[1:])
        )
        self.slab, self.lines = slab, lines
        self.x = laid_out(sheet, (*shape, cells), (len(sheet[0]), *[step * stride for step in apart], 1))
        self.y = laid_out(results, (*shape, tile), (length, *apart, 1))
        across = [step // stride for step in steps[:-1]]
        self.true = laid_out(results, (images, groups, 1, *counts[1:]), (across[0], length, 0, *across[1:], 1))
        clear(results)


def _blocks(x: Factor, dtype: DType, window: Window) -> Iterator[tuple[_Runs, tuple[slice, ...]]]:
    """Each block's loaded scratch, and its index in y."""
    last, extents = window[-1], (x.array.shape[1], len(x.array), *positions(window))

    def size(block: Shape) -> int:
        return prod(block[:-1]) * (block[-1] * last.stride + last.taps)

    room = blocks.CACHE_BYTES // dtype.itemsize
    block = fit(extents[1:], size, room)
    block = (max(room // (size(block) + prod(_tile(last))), 1), *block)
    scratch = lru_cache(1)(partial(_Runs, dtype))
    for space in cover(extents[2:], block[2:]):
        cells, local, places = zip(*map(around, window, space))
        source, axes = x._replace(array=in_space(x.array, at(*cells))), list(zip(local, places))
        for groups, images in cover(extents[:2], block[:2]):
            runs = scratch(len(groups), len(images), *axes)
            source.loader(runs.slab, runs.lines)(at(images, groups))
            yield runs, at(images, groups, range(1), *space)


def _diagonals(matrices: np.ndarray, axis: Axis) -> np.ndarray:
    """The view (groups, positions, taps) of Toeplitz matrices (groups, cells, positions)."""
    groups, cells, tile = matrices.shape
    return laid_out(matrices, (groups, tile, axis.taps), (cells * tile, axis.stride * tile + 1, tile))


def correlate(x: Factor, w: Factor, y: Output, window: Window) -> None:
    tile, cells, _ = _tile(window[-1])
    for runs, index in _blocks(x, y.dtype, window):
        matrices = np.zeros((len(runs.x), cells, tile), y.dtype)
        _diagonals(matrices, window[-1])[...] = w.converted(w.array[index[1]]).reshape(len(matrices), 1, -1)
        multiply_in_parts(runs.x, matrices[:, None, None], ceil_div(cells, SMALL_SUM), runs.y)
        y.part(index).finish(runs.true)


def weight_gradient(y: Factor, x: Factor, w: Output, window: Window) -> None:
    total = np.zeros(w.array.shape, widened(w.dtype))
    for runs, index in _blocks(x, w.dtype, window):
        copy(runs.true, y.converted(y.array[index]))
        products = np.matmul(runs.x.swapaxes(3, 4), runs.y)
        matrices = sum_along(products.reshape(len(products), -1, *products.shape[3:]), 1)
        total[index[1]] += _diagonals(matrices, window[-1]).sum(1, total.dtype).reshape(-1, *total.shape[1:])
    w.finish(total)
