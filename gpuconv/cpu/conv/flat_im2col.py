"""Narrow groups on small planes: im2col in which each tap of a whole flattened plane is copied as one run.

In a weight gradient the first axis's taps may shift y instead of x, as in kn2row. Then k x k taps copy only 2k runs:

    w[(filter, first tap), (channel, later taps)] = shifted y @ (shifted x).T
"""

from collections.abc import Iterator
from functools import partial
from math import prod

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import Slices, at, by_shape, widened
from gpuconv.cpu.conv import im2col
from gpuconv.cpu.conv.guard import guarded
from gpuconv.cpu.conv.matrices import FEW_COPIES, MAX_SERIAL_K, SMALL_RESULT, WIDE_N, matrices, multiply
from gpuconv.cpu.conv.operands import Operand, Output, im2col_size, weight_shape
from gpuconv.cpu.copying import in_turn
from gpuconv.cpu.replay import do
from gpuconv.cpu.scratch import CACHE_LINE
from gpuconv.cpu.tiles.flat import FlatAxis, FlatTile, flat_axis
from gpuconv.geometry.boxes import dense_strides, pieces
from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import Axis, Padding, Shape, Window, positions

_MAX_CELLS = 2 * WIDE_N  # in a plane, which is a single sum of a weight gradient
_MAX_FALSE_WINDOWS = 0.5  # for each true one
_NARROW = 16  # columns, up to which `bands` would make many products of a single vector
_FEW_TAPS, _MAX_STRIDE = 9, 2  # with more, copying every tap and phase of x costs more than those products


def _axes(window: Window, shift_y: bool) -> tuple[list[FlatAxis], Shape]:
    """Those of x's tile, and the extents of a flattened plane. With `shift_y`, it has only the real rows of x."""
    first, *later = axes = list(map(flat_axis, (_pointwise(window[0].size) if shift_y else window[0], *window[1:])))
    return axes, (first.positions, *[along.pitch for along in later])


def _pointwise(size: int) -> Axis:
    return Axis(size, 1, 1, 1, 0, 0, size)


def _shifts_y(weight: Shape, window: Window) -> bool:
    fewer_runs = weight[1] * weight[3] + weight[2] * prod(weight[4:]) < prod(weight[2:])
    return fewer_runs and window[0].stride == 1 and window[0].mode is Padding.zeros


def _shape(p: Conv) -> tuple[int, int, int]:
    """One group's runs of y and of x, and the cells that an image has in each."""
    weight = weight_shape(p)
    shift_y = p.direction is Pass.backward_weight and _shifts_y(weight, p.window)
    shifts = weight[3] if shift_y else 1
    return p.filters * shifts, prod(weight[2:]) // shifts, prod(_axes(p.window, shift_y)[1])


def can_run(p: Conv) -> bool:
    if prod(positions(p.window)) > _MAX_CELLS or prod(weight_shape(p)) > blocks.MAX_BYTES // 8:
        return False
    *runs, cells = _shape(p)
    return max(runs) <= MAX_SERIAL_K and cells <= _MAX_CELLS


def pays(p: Conv) -> bool:
    weight, window, narrow = weight_shape(p), p.window, p.batch * prod(positions(p.window[1:])) <= _NARROW
    if len(window) == 1 or p.groups == 1 or im2col_size(p) < FEW_COPIES or any(a.stride > _MAX_STRIDE for a in window):
        return False
    if _shape(p)[2] > (1 + _MAX_FALSE_WINDOWS) * prod(positions(window)):
        return False
    if p.direction is Pass.backward_weight and _shifts_y(weight, window):
        return narrow or prod(weight[1:]) > _FEW_TAPS or window[0].dilation > 1
    return narrow and p.filters == 1 and 1 < prod(weight[1:]) <= _FEW_TAPS


class _Runs:
    """The shifts of some (images, groups) of `x`, as matrices (groups, runs, (first axis, images, later axes))."""

    def __init__(self, x: Operand, axes: list[FlatAxis], counts: Shape, extents: Shape) -> None:
        (images, groups), members = counts, x.array.shape[2]
        row, image, *later = dense_strides((extents[0], images, *extents[1:]), range(len(axes) + 1))
        width, self.steps = scratch.whole_vectors(extents[0] * row, x.dtype), (image, row, *later)
        length = scratch.unaliased_pitch(width + sum(a.reach * step for a, step in zip(axes, (row, *later))), x.dtype)
        steps = (image, members * length, length, row, *later)
        tile = FlatTile((*counts, members), axes, steps, groups * members * length, x.dtype)
        runs = scratch.empty((groups, members, *[along.taps for along in axes], width), x.dtype)
        self.matrices, self.fill = runs.reshape(groups, -1, width), in_turn([x.loader(tile), tile.lowerer(runs)])


def _blocks(x: Operand, extents: Shape, runs: int) -> Iterator[tuple[Shape, Iterator[Slices]]]:
    planes = max(blocks.cache_bytes() // x.dtype.itemsize // (runs * (prod(extents) + CACHE_LINE)), 1)
    images = max(min(WIDE_N // prod(extents), planes, len(x.array)), 1)
    return by_shape(x.array.shape, (images, planes // images))


def correlate(x: Operand, w: Operand, y: Output, window: Window) -> None:
    (axes, extents), filters = _axes(window, False), w.array.shape[1]
    weights = matrices(w.converted(w.array), (len(w.array), filters, -1))
    for counts, alike in _blocks(x, extents, filters + weights.shape[2]):
        runs = _Runs(x, axes, counts, extents)
        (image, *space), width = runs.steps, runs.matrices.shape[2]
        sums, steps = scratch.empty((counts[1], filters, width), y.dtype), (image, filters * width, width, *space)
        finish = y.finisher(scratch.strided_view(sums, (*counts, filters, *positions(window)), steps))
        for planes in alike:
            runs.fill(planes)
            multiply(weights[planes[1]], runs.matrices, sums)
            finish(planes)


def weight_gradient(y: Operand, x: Operand, w: Output, window: Window) -> None:
    shape, first, shift_y = w.array.shape, window[0], _shifts_y(w.array.shape, window)
    (x_axes, extents), y_window = _axes(window, shift_y), list(map(_pointwise, positions(window)))
    if shift_y:  # its taps come in reverse
        y_window[0] = Axis(first.positions, first.taps, 1, first.dilation, first.span - 1 - first.before, 0, first.size)
    height, depth = shape[1] * y_window[0].taps, prod(shape[2:]) // y_window[0].taps
    total = scratch.zeros((shape[0], height, depth), widened(w.dtype))

    def as_weight(sums: np.ndarray) -> np.ndarray:
        if shift_y:
            return sums.reshape(-1, shape[1], first.taps, shape[2], *shape[4:])[:, :, ::-1].swapaxes(2, 3)
        return sums.reshape(-1, *shape[1:])

    def products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        sums = scratch.empty((len(left), height, depth), w.dtype)
        for part in at(*pieces(depth, max(SMALL_RESULT // height, 1))):
            do(np.matmul, left, right[:, part].swapaxes(1, 2), sums[..., part])
        return sums

    def plainly(planes: Slices) -> np.ndarray:
        sums = np.empty_like(total[planes[1]])
        im2col.weight_gradient(y.part(*planes), x.part(*planes), Output(as_weight(sums), w.dtype), window)
        return sums

    for counts, alike in _blocks(x, extents, height + depth):
        left, right = _Runs(y, list(map(flat_axis, y_window)), counts, extents), _Runs(x, x_axes, counts, extents)
        quickly = partial(products, left.matrices, right.matrices)
        for planes in alike:
            left.fill(planes)
            right.fill(planes)
            do(np.add, total[planes[1]], guarded(quickly, right.matrices, partial(plainly, planes)), total[planes[1]])
    w.finish(as_weight(total))
