"""One filter along the last axis, as in an FIR filter: a run of cells times a Toeplitz matrix is a run of results.

Neighbouring runs of cells overlap, which BLAS does not allow among the rows of one matrix. So the runs are dealt out
in turn to several matrices, all of them views of the same flattened tile.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import Blocks, Slices, alike_blocks, cuts, fit, sum_along, widened
from gpuconv.cpu.conv import im2col
from gpuconv.cpu.conv.guard import guarded_windows
from gpuconv.cpu.conv.matrices import MAX_K, MAX_SERIAL_K, multiply_in_parts
from gpuconv.cpu.conv.operands import Operand, Output
from gpuconv.cpu.copying import contiguous, reader
from gpuconv.cpu.pooling.lines import reduce_run
from gpuconv.cpu.replay import assign, do
from gpuconv.cpu.scratch import strided_view
from gpuconv.cpu.tiles.axes import tile_axis
from gpuconv.cpu.tiles.flat import FlatTile, flat_axis, interleave, interleaved_cuts, phase_stride
from gpuconv.cpu.tiles.padded import load, windows
from gpuconv.geometry.boxes import dense_strides, pieces
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import Axis, Shape, Window, ceil_div, positions, round_up

MAX_TAPS = {
    Pass.forward: MAX_K,
    Pass.backward_input: MAX_K,
    Pass.backward_weight: 1024,
}  # a gradient's scratch is square
_MAX_STRIDE, _SHORT_STRIDE = 256, 8  # the matrix has this many rows for each result, nearly all zeros
_MIN_OVERLAP = 2  # windows over each cell, that repay a stride which is not short
_LONG_STRIDE, _FEW_OVERLAPS = 48, 8
_MIN_TAPS = 4  # with fewer, im2col copies little
_MIN_GROUP_WORK, _MIN_WORK = 1 << 13, 1 << 18  # multiplications that repay one filter's matrix, and the whole set-up
_WIDTH = 32  # results from each run of cells
_FEW_RESULTS = 8 * _WIDTH
_FEW_ROWS = 32  # with fewer in each turn, a weight gradient does better to copy the runs into a single matrix


def can_run(p: Conv) -> bool:
    *others, last = p.window
    overlapping = phase_stride(last) < last.taps <= MAX_TAPS[p.direction] and phase_stride(last) <= _MAX_STRIDE
    return overlapping and p.filters == p.channels == 1 and all(axis.taps == axis.stride == 1 for axis in others)


def has_long_stride(axis: Axis) -> bool:
    """So long that a cell is in few windows, and a Toeplitz matrix would be nearly all zeros."""
    return axis.dilation == 1 and axis.stride >= max(_LONG_STRIDE, axis.taps / _FEW_OVERLAPS)


def pays(p: Conv) -> bool:
    last = p.window[-1]
    taps, results = last.taps, p.batch * prod(positions(p.window)) // interleave(last)
    mostly_padding = taps * interleave(last) > 2 * last.positions
    mostly_diagonals = p.direction is Pass.backward_weight and results < _FEW_RESULTS  # which must be added up
    large = results * min(taps, _WIDTH) >= _MIN_GROUP_WORK and p.groups * results * taps >= _MIN_WORK
    mostly_zeros = has_long_stride(last) or phase_stride(last) > max(_SHORT_STRIDE, taps / _MIN_OVERLAP)
    return taps >= _MIN_TAPS and large and not (mostly_padding or mostly_diagonals or mostly_zeros)


def _matrix_shape(axis: Axis) -> tuple[int, int]:
    """(cells, results). A short filter or a long stride gets a narrower matrix, which has fewer zeros."""
    width = _WIDTH // 2 if axis.taps <= _WIDTH // 4 or phase_stride(axis) > _SHORT_STRIDE else _WIDTH
    return (width - 1) * phase_stride(axis) + axis.taps, width


def _diagonals(matrices: np.ndarray, axis: Axis) -> np.ndarray:
    """The view (groups, results, taps) of Toeplitz matrices (groups, cells, results)."""
    groups, cells, width = matrices.shape
    return strided_view(matrices, (groups, width, axis.taps), (cells * width, phase_stride(axis) * width + 1, width))


class _Runs:
    """The scratch for some blocks: `x` (groups, chunks, turns, rows, cells) and `y` (..., rows, results)."""

    def __init__(self, alike: Blocks, dtype: DType, gradient: bool = False) -> None:
        (images, groups), (*others, last) = alike.counts, alike.window
        (cells, width), stride = _matrix_shape(last), phase_stride(last)
        # The tile has a window at every cell that the taps can meet.
        every = replace(last, stride=last.dilation, positions=(last.positions - 1) * stride + 1)
        axes = list(map(flat_axis, (*others, every)))
        extents = (images, *[along.pitch for along in axes[:-1]], round_up(axes[-1].pitch, stride))
        image, *space = dense_strides(extents, range(len(extents)))
        turns = ceil_div(cells, width * stride)
        self.overlapping = gradient and prod(extents) < _FEW_ROWS * turns * width * stride
        turns = 1 if self.overlapping else turns
        rounds = ceil_div(prod(extents), turns * width * stride)
        rows = len(pieces(rounds, MAX_SERIAL_K)[0])  # the weight gradient sums over them
        shape, apart = (groups, ceil_div(rounds, rows), turns, rows), (rows * turns * width, width, turns * width)
        length = round_up(rounds, rows) * turns * width  # of one group's results
        group = length * stride + cells

        self.tile = FlatTile((images, groups, 1), axes, (image, group, 0, *space), groups * group, dtype)
        self.x = strided_view(self.tile.memory, (*shape, cells), (group, *[step * stride for step in apart], 1))
        self.results = scratch.zeros((groups, length), dtype)
        self.y = strided_view(self.results, (*shape, width), (length, *apart, 1))
        steps = (image // stride, length, 0, *[step // stride for step in space[:-1]], 1)
        self.true = strided_view(self.results, (images, groups, 1, *positions(alike.window)), steps)


def _blocks(x: Operand, window: Window, gradient: bool = False) -> Iterator[Blocks]:
    last, room = window[-1], blocks.cache_bytes() // x.dtype.itemsize

    def size(block: Shape) -> int:
        return prod(block[:-1]) * (block[-1] * phase_stride(last) + last.taps)

    images, *space = block = fit(
        (len(x.array), *positions(window[:-1]), ceil_div(last.positions, interleave(last))), size, room
    )
    cells, width = _matrix_shape(last)
    groups = max(room // (size(block) + cells * (width + gradient * prod(block) // (2 * _FEW_ROWS))), 1)
    length = len(pieces(ceil_div(last.positions, interleave(last)), space[-1])[0])
    parts = (*cuts(positions(window[:-1]), space), interleaved_cuts(last, length))
    return alike_blocks(x.array.shape, (images, groups), window, parts)


def _correlate_blocks(x: Operand, w: Operand, y: Output, alike: Blocks) -> None:
    runs, axis = _Runs(alike, y.dtype), alike.window[-1]
    matrices = scratch.zeros((len(runs.x), *_matrix_shape(axis)), y.dtype)
    diagonals, stacked = _diagonals(matrices, axis), matrices[:, None, None]

    def multiply() -> np.ndarray:
        multiply_in_parts(runs.x, stacked, ceil_div(runs.x.shape[-1], MAX_SERIAL_K), runs.y)
        return runs.results

    def plainly() -> np.ndarray:
        sums = scratch.empty(runs.results.shape, y.dtype)
        columns = np.ndarray(runs.y.shape, y.dtype, sums, 0, runs.y.strides)
        for i in range(columns.shape[-1]):
            band = slice(start := i * phase_stride(axis), start + axis.taps)
            np.matmul(runs.x[..., band], stacked[..., band, i : i + 1], out=columns[..., i : i + 1])
        return sums

    def holding_nan() -> np.ndarray:
        cells = np.isnan(runs.tile.memory).ravel()
        steps = (len(cells) // len(matrices), phase_stride(axis))
        return strided_view(reduce_run(np.logical_or, cells, axis.taps, 1), runs.results.shape, steps)

    for cells, places in alike.places:
        load, finish = x.part(*cells).loader(runs.tile), y.part(*places).finisher(runs.true)
        for planes in alike.planes:
            load(planes)
            assign(diagonals, w.converted(w.array[planes[1]]).reshape(len(matrices), 1, -1))
            guarded_windows(multiply, runs.tile.memory, plainly, holding_nan)
            finish(planes)


def correlate(x: Operand, w: Operand, y: Output, window: Window) -> None:
    for alike in _blocks(x, window):
        _correlate_blocks(x, w, y, alike)


def _add_diagonals(products: np.ndarray, axis: Axis, dtype: DType) -> np.ndarray:
    stack = products.reshape(len(products), -1, *products.shape[3:])
    diagonals = _diagonals(stack[:, 0] if stack.shape[1] == 1 else sum_along(stack, 1), axis)
    do(np.add.reduce, diagonals, 1, dtype, sums := scratch.empty((len(products), axis.taps), dtype))
    return sums


def _add_gradients(y: Operand, x: Operand, total: np.ndarray, alike: Blocks) -> None:
    runs, axis = _Runs(alike, x.dtype, True), alike.window[-1]
    products = scratch.empty((*runs.x.shape[:3], *_matrix_shape(axis)), x.dtype)

    def multiply() -> np.ndarray:
        do(np.matmul, (contiguous(runs.x) if runs.overlapping else runs.x).swapaxes(3, 4), runs.y, products)
        return _add_diagonals(products, axis, total.dtype).reshape(-1, *total.shape[1:])

    def plainly(grads: Operand, inputs: Operand, planes: Slices) -> np.ndarray:
        sums = np.empty_like(total[planes[1]])
        im2col.weight_gradient(grads.part(*planes), inputs.part(*planes), Output(sums, x.dtype), alike.window)
        return sums

    def holding_nan(inputs: Operand, planes: Slices) -> np.ndarray:
        axes = [tile_axis(each, range(each.positions), range(each.taps)) for each in alike.window]
        nans = windows(np.isnan(load(inputs.array[planes], axes, x.dtype, order="C")), axes)
        return nans.any((0, *range(-len(axes), 0))).reshape(-1, *total.shape[1:])

    for cells, places in alike.places:
        inputs, grads = x.part(*cells), y.part(*places)
        fill, read = inputs.loader(runs.tile), reader(runs.true, grads.array)
        for planes in alike.planes:
            fill(planes)
            read(planes)
            slowly, reached = partial(plainly, grads, inputs, planes), partial(holding_nan, inputs, planes)
            do(np.add, total[planes[1]], guarded_windows(multiply, runs.tile.memory, slowly, reached), total[planes[1]])


def weight_gradient(y: Operand, x: Operand, w: Output, window: Window) -> None:
    total = scratch.zeros(w.array.shape, widened(w.dtype))
    for alike in _blocks(x, window, True):
        _add_gradients(y, x, total, alike)
    w.finish(total)
