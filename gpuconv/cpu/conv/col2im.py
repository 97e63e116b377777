"""The input gradient in any padding mode: each block of windows gives a padded tile, which is added to its cells."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import add_up, at, cover, fit
from gpuconv.cpu.conv.matrices import MAX_K, WIDE_N, batch_inside, matrices, multiply
from gpuconv.cpu.conv.operands import Operand, Output
from gpuconv.cpu.replay import refuse
from gpuconv.cpu.scatter import fold, scatter, sum_type
from gpuconv.cpu.tiles.axes import TileAxis
from gpuconv.geometry.boxes import Box, pieces
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Window, positions, sizes, taps


def _products(y: Operand, w: Operand, rows: int, columns: int) -> Iterator[np.ndarray]:
    groups, filters = w.array.shape[:2]
    longest = blocks.MAX_BYTES // w.dtype.itemsize // (groups * max(rows, columns))
    for part in at(*pieces(filters, min(max(longest, 1), MAX_K))):
        weights = matrices(w.converted(w.array[:, part]), (groups, -1, rows))
        grads = matrices(batch_inside(y.converted(y.array[:, :, part])), (groups, -1, columns))
        yield multiply(weights.swapaxes(1, 2), grads)


def _col2im_tile(y: Operand, w: Operand, axes: Sequence[TileAxis], dtype: DType) -> np.ndarray:
    rows, columns, rank = w.array.shape[2:], (len(y.array), *y.array.shape[3:]), len(axes)
    terms = add_up(_products(y, w, prod(rows), prod(columns)))
    assert terms is not None
    terms = terms.reshape(-1, *rows, *columns)
    return fold(terms.transpose(*range(2, 3 + rank), 0, 1, *range(3 + rank, terms.ndim)), axes, dtype)


def input_gradient(y: Operand, w: Operand, x: Output, window: Window) -> None:
    refuse()
    dtype = sum_type(window, x.dtype)
    room, most = blocks.PRODUCT_BYTES // dtype.itemsize, blocks.MAX_BYTES // dtype.itemsize
    tap_block = fit(taps(window), prod, MAX_K)
    channels = min(w.array.shape[2], max(MAX_K // prod(tap_block), 1))
    cells = fit(sizes(window), prod, most // channels)

    def size(block: Sequence[int]) -> int:
        """Of the largest scratch array for (batch, *positions) of one group."""
        return channels * prod(block) * prod(tap_block)

    wanted = min(max(room // 2, channels * prod(tap_block) * WIDE_N), most)
    block = fit((min(len(x.array), max(most // (channels * prod(cells)), 1)), *positions(window)), size, wanted)
    groups = max(wanted // max(size(block), block[0] * channels * prod(cells)), 1)
    w = w.packed()

    def tile(lead: tuple[slice, ...], tap_box: Box, position_box: Box, axes: Sequence[TileAxis]) -> np.ndarray:
        grads = y.part(*lead[:2], slice(None), *at(*position_box))
        weights = w.part(lead[1], slice(None), lead[2], *at(*tap_box))
        return _col2im_tile(grads, weights, axes, dtype)

    for box in cover(x.array.shape, (block[0], groups, channels, *cells)):
        total = scratch.zeros(tuple(map(len, box)), dtype)
        scatter(total, box[3:], window, block[1:], tap_block, partial(tile, at(*box[:3])))
        x.part(*at(*box)).finish(total)
