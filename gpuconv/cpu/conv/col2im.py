"""The input gradient as a matrix product per block of windows, whose columns are then added to their cells."""

from functools import partial
from math import prod

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import add_up, at, cover, fit
from gpuconv.cpu.conv.im2col import batch_inside
from gpuconv.cpu.conv.matrices import LONGEST_PRODUCT, WIDE, matrices
from gpuconv.cpu.conv.operands import Factor, Output
from gpuconv.cpu.scatter import scatter, sum_type
from gpuconv.geometry.boxes import Box, pieces
from gpuconv.geometry.window import Window, positions, sizes, taps


def _terms(y: Factor, w: Factor, lead: Box, tap_box: Box, position_box: Box) -> np.ndarray:
    batch, groups, channels = lead
    rows, columns = tuple(map(len, (channels, *tap_box))), tuple(map(len, (batch, *position_box)))
    longest = blocks.MOST_BYTES // w.dtype.itemsize // (len(groups) * max(prod(rows), prod(columns)))
    sums = add_up(
        matrices(w.block(groups, filters, channels, *tap_box), (len(groups), len(filters), prod(rows))).swapaxes(1, 2)
        @ matrices(
            batch_inside(y.block(batch, groups, filters, *position_box)), (len(groups), len(filters), prod(columns))
        )
        for filters in pieces(w.array.shape[1], min(max(longest, 1), LONGEST_PRODUCT))
    )
    assert sums is not None
    rank = len(tap_box)
    sums = sums.reshape(len(groups), *rows, *columns)
    return sums.transpose(*range(2, 3 + rank), 0, 1, *range(3 + rank, sums.ndim))


def input_gradient(y: Factor, w: Factor, x: Output, window: Window) -> None:
    dtype = sum_type(window, x.dtype)
    cache, most = blocks.CACHE_BYTES // dtype.itemsize, blocks.MOST_BYTES // dtype.itemsize
    filters, channels = w.array.shape[1:3]
    plane, count = prod(sizes(window)), prod(positions(window))
    channels, *cells = fit((channels, *sizes(window)), prod, most)
    tap_block = fit(taps(window), prod, LONGEST_PRODUCT)
    channels = min(channels, max(LONGEST_PRODUCT // prod(tap_block), 1))
    height = channels * prod(tap_block)
    wanted = min(max(cache // height, min(WIDE, 8 * filters)), most // max(height, 2))
    batch, *position_block = fit((len(x.array), *positions(window)), prod, wanted)
    batch = max(min(batch, most // (channels * plane)), 1)
    groups = max(cache // (batch * max(height * count, channels * plane)), 1)
    w = w.packed()
    for box in cover(x.array.shape, (batch, groups, channels, *cells)):
        total = np.zeros(tuple(map(len, box)), dtype)
        scatter(total, box[3:], window, tuple(position_block), tap_block, partial(_terms, y, w, box[:3]))
        x.part(at(*box)).finish(total)
