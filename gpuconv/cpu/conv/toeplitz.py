"""One filter along the last axis: a run of cells times a Toeplitz matrix is a tile of results.

Neighbouring runs overlap, which BLAS does not allow within a matrix, so several matrices take turns. The zeros in the
Toeplitz matrix mean that this needs the `guard`.
"""

from collections.abc import Iterator
from functools import lru_cache, partial
from math import prod

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import at, cover, fit, sum_along, widened
from gpuconv.cpu.conv.matrices import MAX_K, MAX_SERIAL_K, multiply_in_parts
from gpuconv.cpu.conv.operands import Operand, Output
from gpuconv.cpu.copying import copy
from gpuconv.cpu.scratch import strided_view
from gpuconv.cpu.tiles.axes import around
from gpuconv.cpu.tiles.flat import flat_axis, unstrided_flat_axis
from gpuconv.cpu.tiles.padded import in_space
from gpuconv.geometry.boxes import dense_strides, pieces
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Axis, Shape, Window, ceil_div, positions, round_up

_LONGEST_GRADIENT = 1024  # taps; its products grow as their square


def suits(weight: Shape, window: Window, gradient: bool) -> bool:
    """For a weight (groups, filters, channels)."""
    *others, last = window
    longest = _LONGEST_GRADIENT if gradient else MAX_K
    plain = last.dilation == 1 and last.stride < last.taps <= longest and last.stride <= 8
    return plain and weight[1:] == (1, 1) and all(axis.taps == axis.stride == 1 for axis in others)


def pays(weight: Shape, window: Window, batch: int, gradient: bool) -> bool:
    """Where im2col would copy each cell several times, and there are enough of them to repay the filter's matrix."""
    taps, count = window[-1].taps, batch * prod(positions(window))
    if not 4 <= taps <= 2 * window[-1].positions or (gradient and count < 16 * taps):
        return False
    return count * min(taps, 32) >= 1 << 13 and weight[0] * count * taps >= 1 << 18


def _matrix_shape(axis: Axis) -> tuple[int, int, int]:
    """Its positions, the cells that they read, and how many matrices take turns."""
    count = 16 if axis.taps <= 8 else 32
    cells = (count - 1) * axis.stride + axis.taps
    return count, cells, ceil_div(cells, count * axis.stride)


class _Runs:
    """The scratch for blocks of one size: stacks of matrices `x` (runs, cells) and `y` (runs, positions)."""

    def __init__(self, dtype: DType, groups: int, images: int, *axes: tuple[Axis, range]) -> None:
        last, flat_axes = axes[-1][0], [*[flat_axis(*axis) for axis in axes[:-1]], unstrided_flat_axis(*axes[-1])]
        (width, cells, turns), stride, counts = (
            _matrix_shape(last),
            last.stride,
            (images, *[len(part) for _, part in axes]),
        )
        extents = (images, *[along.pitch for along in flat_axes[:-1]], round_up(flat_axes[-1].pitch, stride))
        steps = dense_strides(extents, range(len(extents)))
        rounds = ceil_div(prod(extents), turns * width * stride)
        rows = len(pieces(rounds, MAX_SERIAL_K)[0])
        shape, length = (groups, ceil_div(rounds, rows), turns, rows), round_up(rounds, rows) * turns * width
        flat, results = scratch.zeros((groups, length * stride + cells), dtype), scratch.empty((groups, length), dtype)
        tile_axes, apart = [along.tile_axes[0] for along in flat_axes], (rows * turns * width, width, turns * width)
        tile = strided_view(
            flat, (images, groups, 1, *[a.length for a in tile_axes]), (steps[0], len(flat[0]), 0, *steps[1:])
        )
        self.tile, self.tile_axes = tile, tile_axes
        self.x = strided_view(flat, (*shape, cells), (len(flat[0]), *[step * stride for step in apart], 1))
        self.y = strided_view(results, (*shape, width), (length, *apart, 1))
        across = [step // stride for step in steps[:-1]]
        self.true = strided_view(results, (images, groups, 1, *counts[1:]), (across[0], length, 0, *across[1:], 1))
        scratch.filled(results)


def _blocks(x: Operand, dtype: DType, window: Window) -> Iterator[tuple[_Runs, tuple[slice, ...]]]:
    """Each block's loaded scratch, and its index in y."""
    last, extents = window[-1], (x.array.shape[1], len(x.array), *positions(window))

    def size(block: Shape) -> int:
        return prod(block[:-1]) * (block[-1] * last.stride + last.taps)

    room = blocks.CACHE_BYTES // dtype.itemsize
    block = fit(extents[1:], size, room)
    block = (max(room // (size(block) + prod(_matrix_shape(last))), 1), *block)
    runs_for = lru_cache(1)(partial(_Runs, dtype))
    for space in cover(extents[2:], block[2:]):
        cells, local, places = zip(*map(around, window, space))
        source, axes = x._replace(array=in_space(x.array, at(*cells))), list(zip(local, places))
        for groups, images in cover(extents[:2], block[:2]):
            runs = runs_for(len(groups), len(images), *axes)
            source.loader(runs.tile, runs.tile_axes)(at(images, groups))
            yield runs, at(images, groups, range(1), *space)


def _diagonals(matrices: np.ndarray, axis: Axis) -> np.ndarray:
    """The view (groups, positions, taps) of Toeplitz matrices (groups, cells, positions)."""
    groups, cells, width = matrices.shape
    return strided_view(matrices, (groups, width, axis.taps), (cells * width, axis.stride * width + 1, width))


def correlate(x: Operand, w: Operand, y: Output, window: Window) -> None:
    width, cells, _ = _matrix_shape(window[-1])
    for runs, index in _blocks(x, y.dtype, window):
        matrices = np.zeros((len(runs.x), cells, width), y.dtype)
        _diagonals(matrices, window[-1])[...] = w.converted(w.array[index[1]]).reshape(len(matrices), 1, -1)
        multiply_in_parts(runs.x, matrices[:, None, None], ceil_div(cells, MAX_SERIAL_K), runs.y)
        y.part(index).finish(runs.true)


def weight_gradient(y: Operand, x: Operand, w: Output, window: Window) -> None:
    total = np.zeros(w.array.shape, widened(w.dtype))
    for runs, index in _blocks(x, w.dtype, window):
        copy(runs.true, y.converted(y.array[index]))
        products = scratch.empty((*runs.x.shape[:3], runs.x.shape[4], runs.y.shape[4]), w.dtype)
        np.matmul(runs.x.swapaxes(3, 4), runs.y, out=products)
        matrices = sum_along(products.reshape(len(products), -1, *products.shape[3:]), 1)
        total[index[1]] += _diagonals(matrices, window[-1]).sum(1, total.dtype).reshape(-1, *total.shape[1:])
    w.finish(total)
