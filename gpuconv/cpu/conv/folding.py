"""The input gradient in any padding mode: each block of windows gives a slab, which is added to its cells."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import add_up, at, cover, fit
from gpuconv.cpu.conv import phases
from gpuconv.cpu.conv.matrices import LONGEST_PRODUCT, WIDE, batch_inside, matrices, multiply
from gpuconv.cpu.conv.operands import Factor, Output
from gpuconv.cpu.lines import Line, slab_length
from gpuconv.cpu.scatter import fold, scatter, sum_type
from gpuconv.geometry.boxes import Box, pieces
from gpuconv.geometry.dtypes import DType, accumulator
from gpuconv.geometry.window import Axis, Window, positions, sizes, taps


def _products(y: Factor, w: Factor, rows: int, columns: int) -> Iterator[np.ndarray]:
    groups, filters = w.array.shape[:2]
    longest = blocks.MOST_BYTES // accumulator(w.dtype).itemsize // (groups * max(rows, columns))
    for part in at(*pieces(filters, min(max(longest, 1), LONGEST_PRODUCT))):
        weights = matrices(w.converted(w.array[:, part]), (groups, -1, rows))
        grads = matrices(batch_inside(y.converted(y.array[:, :, part])), (groups, -1, columns))
        yield multiply(weights.swapaxes(1, 2), grads)


def _col2im_slab(y: Factor, w: Factor, lines: Sequence[Line], dtype: DType) -> np.ndarray:
    rows, columns, rank = w.array.shape[2:], (len(y.array), *y.array.shape[3:]), len(lines)
    terms = add_up(_products(y, w, prod(rows), prod(columns)))
    assert terms is not None
    terms = terms.reshape(-1, *rows, *columns)
    return fold(terms.transpose(*range(2, 3 + rank), 0, 1, *range(3 + rank, terms.ndim)), lines, dtype)


def _phases_slab(y: Factor, w: Factor, lines: Sequence[Line]) -> np.ndarray:
    window = tuple(Axis(a.length, a.taps, a.stride, a.dilation, 0, 0, a.positions) for a in lines)
    slab = np.empty((*y.array.shape[:2], w.array.shape[2], *sizes(window)), accumulator(w.dtype))
    phases.input_gradient(y, w, Output(slab, slab.dtype), window)
    return slab


def input_gradient(y: Factor, w: Factor, x: Output, window: Window, by_phases: bool) -> None:
    """A slab comes from `phases`, or else from a matrix product and col2im."""
    dtype = sum_type(window, x.dtype)
    room, most = blocks.PRODUCT_BYTES // dtype.itemsize, blocks.MOST_BYTES // dtype.itemsize
    tap_block = fit(taps(window), prod, LONGEST_PRODUCT)
    channels = min(w.array.shape[2], max(LONGEST_PRODUCT // prod(tap_block), 1))
    cells = fit(sizes(window), prod, most // channels)

    def size(block: Sequence[int]) -> int:
        """Of the largest scratch array for (batch, *positions) of one group."""
        space = map(slab_length, window, block[1:], tap_block) if by_phases else (*block[1:], *tap_block)
        return block[0] * channels * prod(space)

    wanted = most if by_phases else min(max(room // 2, channels * prod(tap_block) * WIDE), most)
    block = fit((min(len(x.array), max(most // (channels * prod(cells)), 1)), *positions(window)), size, wanted)
    groups = max(wanted // max(size(block), block[0] * channels * prod(cells)), 1)
    w = w if by_phases else w.packed()

    def slab(lead: tuple[slice, ...], tap_box: Box, position_box: Box, lines: Sequence[Line]) -> np.ndarray:
        grads = y.part(*lead[:2], slice(None), *at(*position_box))
        weights = w.part(lead[1], slice(None), lead[2], *at(*tap_box))
        return _phases_slab(grads, weights, lines) if by_phases else _col2im_slab(grads, weights, lines, dtype)

    for box in cover(x.array.shape, (block[0], groups, channels, *cells)):
        total = np.zeros(tuple(map(len, box)), dtype)
        scatter(total, box[3:], window, block[1:], tap_block, partial(slab, at(*box[:3])))
        x.part(at(*box)).finish(total)
