"""Blocks of windows laid out as matrix columns: the forward pass and the weight gradient."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from math import inf, prod
from typing import NamedTuple

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import SHORT_SUM, add_up, at, chunks, cover, fit
from gpuconv.cpu.conv.matrices import MAX_K, MAX_SERIAL_K, WIDE_N, batch_inside, matrices, multiply, view_matrices
from gpuconv.cpu.conv.operands import Operand, Output
from gpuconv.cpu.copying import contiguous
from gpuconv.cpu.tiles.axes import TileAxis, exchanged, gap_allowance, real_taps, tile_axis
from gpuconv.cpu.tiles.padded import is_empty, load, windows
from gpuconv.geometry.boxes import Box, pieces
from gpuconv.geometry.dtypes import FLOAT32, DType
from gpuconv.geometry.window import Shape, Window, ceil_div, positions

_COLUMNS_PER_FILTER = 8  # with few filters there is little to pack, and narrower blocks stay in cache
_COPY_BOUND_FILTERS = 4  # with so few, copying takes most of the time, and is quicker within the cache
_MANY_COPIES = 4  # of each cell, which repay putting the cells of a row side by side first
_MAX_SIGNAL_PARTS = 9
_CLEAR_GAIN = 1.7  # from copying along the taps, which leaves BLAS a transposed matrix
_SMALL_GRADIENT = 1 << 16  # weights, up to which adding partial sums costs little
_LARGE_WEIGHT_BYTES, _FEW_COLUMNS = 1 << 22, 128
_FEW_FILTERS = 128  # up to which BLAS does better with the taller matrix on the left


class Blocking(NamedTuple):
    groups: int
    filters: int
    rows: Shape  # (channels, *taps)
    columns: Shape  # (batch, *positions)


@lru_cache(maxsize=256)
def blocking(weight: Shape, outputs: Shape, itemsize: int) -> Blocking:
    """For a weight (groups, filters, channels, *taps) applied at (batch, *positions)."""
    room, most = blocks.PRODUCT_BYTES // itemsize, blocks.MAX_BYTES // itemsize
    if weight[1] <= _COPY_BOUND_FILTERS:
        room = min(max(blocks.CACHE_BYTES // 2 // itemsize, _FEW_COLUMNS * prod(weight[2:])), room)
    # BLAS packs a large weight anew for each block of columns, so those are made wider, and shorter to fit.
    is_large = weight[1] > _FEW_FILTERS and prod(weight[1:]) * itemsize > _LARGE_WEIGHT_BYTES
    is_large = is_large and len(outputs) > 2 and prod(outputs) > _FEW_COLUMNS
    rows, wide = fit(weight[2:], prod, MAX_K // 4 if is_large else MAX_K), 3 * WIDE_N if is_large else WIDE_N
    height, filters = prod(rows), weight[1]
    wanted = max(room // (height + filters), min(wide, _COLUMNS_PER_FILTER * filters))
    columns = fit(outputs, prod, min(wanted, most // max(height, 2)))
    width = prod(columns)
    filters = max(min(filters, most // max(height, width)), 1)
    return Blocking(max(room // (height * width + filters * (height + width)), 1), filters, rows, columns)


def _worthwhile(extents: Shape, real: Sequence[range], block: Shape) -> list[Box]:
    """Boxes over (any, *space) that leave out what is not `real`, if that is most of it."""
    if 2 * prod(map(len, real)) > prod(extents[1:]):
        return list(cover(extents, block))
    return list(product(*map(chunks, (range(extents[0]), *real), block)))


def _gaps(window: Window, in_place: bool) -> float:
    """A tile that is only a view of x may keep gaps of any size."""
    return inf if in_place and not any(axis.leaves_input for axis in window) else gap_allowance(len(window))


def _is_in_place(x: Operand) -> bool:
    return x.array.dtype == x.dtype and x.array.flags.aligned and not x.conjugate


def _columns(x: Operand, window: Window, groups: range, rows: Box, columns: Box) -> np.ndarray | None:
    """The matrices (groups, rows, columns), or None if they hold only padding."""
    gaps = _gaps(window, _is_in_place(x))
    axes = [tile_axis(*each, None, gaps) for each in zip(window, columns[1:], rows[1:])]
    if is_empty(axes):
        return None
    tile = x.tile((columns[0], groups, rows[0]), axes)
    view = windows(tile, axes)
    if tile.strides[-1] != tile.itemsize and view.size >= _MANY_COPIES * tile.size:
        view = windows(contiguous(tile), axes)
    view = view.transpose(*range(1, 3 + len(axes)), 0, *range(3 + len(axes), view.ndim))
    return _lowered(view, (len(groups), prod(map(len, rows)), prod(map(len, columns))), 1, axes)


def _copying_ns(length: int, step: int) -> float:
    """For each cell, in rows of this length."""
    return 0.08 + 2 / length if step == 1 else 0.3 + 4 / length


def _lowered(view: np.ndarray, shape: Shape, first: int, axes: Sequence[TileAxis]) -> np.ndarray:
    """Windows as matrices, whose rows begin at axis `first`. They are copied along taps or along positions."""
    last, stop = axes[-1], first + 1 + len(axes)
    if (found := view_matrices(view, shape, view.dtype)) is not None:
        return found
    if _CLEAR_GAIN * _copying_ns(last.taps, last.dilation) > _copying_ns(last.positions, last.stride):
        return matrices(view, shape)
    turned = view.transpose(*range(first), *range(stop, view.ndim), *range(first, stop))
    return contiguous(turned).reshape(*shape[:-2], shape[-1], shape[-2]).swapaxes(-1, -2)


def _parts(terms: int, rank: int, dtype: DType) -> int:
    """1-D float32 sums are split, at a tenth more time, to stay within twice PyTorch's error, which is low there."""
    return min(ceil_div(terms, MAX_SERIAL_K), _MAX_SIGNAL_PARTS) if rank == 1 and dtype == FLOAT32 else 1


def _products(
    x: Operand,
    w: Operand,
    window: Window,
    groups: range,
    filters: range,
    row_boxes: Sequence[Box],
    columns: Box,
    out: np.ndarray | None,
) -> Iterator[np.ndarray]:
    for rows in row_boxes:
        lowered = _columns(x, window, groups, rows, columns)
        if lowered is not None:
            weights = matrices(w.block(groups, filters, *rows), (len(groups), len(filters), lowered.shape[1]))
            yield multiply(weights, lowered, out, _parts(lowered.shape[1], len(window), lowered.dtype))


@lru_cache(maxsize=256)
def _whole(weight: Shape, window: Window, batch: int, itemsize: int, in_place: bool) -> list[TileAxis] | None:
    """The axes of the one tile, if a single block covers a problem with one image."""
    outputs = (batch, *positions(window))
    real = [real_taps(axis, range(axis.positions)) for axis in window]
    block = blocking(weight, outputs, itemsize)
    one_block = block.groups >= weight[0] and block[1:] == (weight[1], weight[2:], outputs)
    if not one_block or 2 * prod(map(len, real)) <= prod(weight[3:]):
        return None
    return [tile_axis(axis, range(axis.positions), range(axis.taps), None, _gaps(window, in_place)) for axis in window]


def _correlate_whole(x: Operand, w: Operand, y: Output, axes: Sequence[TileAxis]) -> None:
    """Small problems would otherwise spend most of their time in cutting out blocks."""
    batch, groups, filters = y.array.shape[:3]
    tile = x.converted(load(x.array, axes, y.dtype, order="C"))
    weights = matrices(w.converted(w.array), (groups, filters, -1))
    lowered = _lowered(windows(tile, axes), (batch, groups, weights.shape[2], prod(y.array.shape[3:])), 2, axes)
    out = view_matrices(y.array, (batch, groups, filters, -1), y.dtype)
    sums = multiply(weights, lowered, out, _parts(weights.shape[2], len(axes), y.dtype))
    y.finish(y.array if sums is out else sums.reshape(y.array.shape))


def correlate(x: Operand, w: Operand, y: Output, window: Window) -> None:
    if len(y.array) == 1 and (axes := _whole(w.array.shape, window, 1, y.dtype.itemsize, _is_in_place(x))):
        _correlate_whole(x, w, y, axes)
        return
    shape, outputs = w.array.shape, (len(y.array), *positions(window))
    block = blocking(shape, outputs, y.dtype.itemsize)
    w = w.packed()
    for batch in pieces(outputs[0], block.columns[0]):
        for groups, filters, *space in cover((*shape[:2], *outputs[1:]), (*block[:2], *block.columns[1:])):
            real = list(map(real_taps, window, space))
            row_boxes = _worthwhile(shape[2:], real, block.rows)
            part = y.part(*at(batch, groups, filters, *space))
            target = batch_inside(part.array)
            flat = (len(groups), len(filters), prod(target.shape[2:]))
            out = view_matrices(target, flat, y.dtype) if len(row_boxes) == 1 else None
            sums = add_up(_products(x, w, window, groups, filters, row_boxes, (batch, *space), out))
            if sums is not None:
                unflattened = sums.reshape(target.shape).transpose(2, 0, 1, *range(3, target.ndim))
                sums = part.array if sums is out else unflattened
            part.finish(sums)


def _gradients(
    x: Operand, y: Operand, window: Window, groups: range, filters: range, rows: Box, column_boxes: Sequence[Box]
) -> Iterator[np.ndarray]:
    for columns in column_boxes:
        lowered = _columns(x, window, groups, rows, columns)
        if lowered is not None:
            grads = batch_inside(y.block(columns[0], groups, filters, *columns[1:]))
            grads = matrices(grads, (len(groups), len(filters), lowered.shape[2]))
            # A small gradient can afford to sum each quarter of an image by itself, which is more accurate.
            small = len(column_boxes) <= 2 and len(filters) * lowered.shape[1] <= _SMALL_GRADIENT
            parts = min(4 * len(columns[0]), SHORT_SUM) if small else 1
            if len(filters) < lowered.shape[1] and len(filters) <= _FEW_FILTERS:
                yield multiply(lowered, grads.swapaxes(1, 2), parts=parts).swapaxes(1, 2)
            else:
                yield multiply(grads, lowered.swapaxes(1, 2), parts=parts)


def weight_gradient(y: Operand, x: Operand, w: Output, window: Window) -> None:
    outputs = (len(y.array), *positions(window))
    block = blocking(w.array.shape, outputs, w.dtype.itemsize)
    for box in cover(w.array.shape, (*block[:2], *block.rows)):
        real = [real_taps(exchanged(axis), part) for axis, part in zip(window, box[3:])]
        sums = add_up(_gradients(x, y, window, box[0], box[1], box[2:], _worthwhile(outputs, real, block.columns)))
        w.part(*at(*box)).finish(None if sums is None else sums.reshape(tuple(map(len, box))))
