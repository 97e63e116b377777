"""The forward pass and the weight gradient by bands."""

from math import prod

import numpy as np

from gpuconv.cpu.blocks import at, has_channels_last, runs, sum_along, widened
from gpuconv.cpu.conv.bands.blocking import Blocking, blocking
from gpuconv.cpu.conv.bands.lowering import Scratch, Tiles, lowered_blocks
from gpuconv.cpu.conv.matrices import SMALL_RESULT, multiply_in_parts
from gpuconv.cpu.conv.operands import Factor, Output
from gpuconv.cpu.copying import copy
from gpuconv.cpu.slabs import restrided
from gpuconv.geometry.boxes import pieces
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.window import Window


def _diagonals(band: np.ndarray, stride: int, taps: int) -> np.ndarray:
    """The view (groups, tile, filters, taps, depth) of a band (groups, tile, filters, cells, depth)."""
    group, position, *others = band.strides
    return restrided(band, (*band.shape[:3], taps, band.shape[4]), (group, position + stride * others[1], *others))


def _band(weights: np.ndarray, block: Blocking) -> np.ndarray:
    """Matrices (groups, 1, tile * filters, cells * depth) from weights (groups, filters, channels, *taps)."""
    groups, filters, _, taps = weights.shape[:4]
    weights = weights.swapaxes(2, 3).reshape(groups, 1, filters, taps, -1)
    cells = (block.tile - 1) * block.stride + taps
    band = np.zeros((groups, block.tile, filters, cells, weights.shape[-1]), weights.dtype)
    _diagonals(band, block.stride, taps)[...] = weights
    return band.reshape(groups, 1, block.tile * filters, -1)


def _multiply(band: np.ndarray, scratch: Scratch, block: Blocking) -> None:
    for x, y, span in scratch.tiles:
        multiply_in_parts(band[:, :, : y.shape[2], span], x, block.parts, y)


def _confine(band: np.ndarray, scratch: Scratch, block: Blocking, taps: int) -> None:
    """Undoes the NaNs that the band's zeros made. Results that are finite without them keep their usual bits."""
    filters, depth = scratch.results.shape[2], prod(scratch.lowered.shape[2:-1])
    plain = np.empty_like(scratch.results)
    for x, y, span in scratch.cut(block.tile, plain):
        for position in range(y.shape[2] // filters):
            start = position * block.stride * depth
            low, high = np.clip([start, start + taps * depth], span.start, span.stop)
            rows = slice(position * filters, (position + 1) * filters)
            np.matmul(band[:, :, rows, low:high], x[:, :, low - span.start : high - span.start], out=y[:, :, rows])
    np.nan_to_num(scratch.lowered, copy=False, posinf=0, neginf=0)
    _multiply(band, scratch, block)
    np.copyto(scratch.results, plain, where=~(np.isfinite(plain) & np.isfinite(scratch.results)))


def correlate(x: Factor, w: Factor, y: Output, window: Window) -> None:
    shape = w.array.shape
    block = blocking(shape, window, len(y.array), y.dtype.itemsize, False, has_channels_last(x.array))
    for groups in runs(range(shape[0]), block.banded_groups):
        band = _band(w.block(groups), block)
        for part, index, scratch in lowered_blocks(x, shape[1], window, block, groups):
            if scratch is None:
                y.part(index).finish(None)
                continue
            _multiply(band[part], scratch, block)
            if block.tile > 1 and not np.isfinite(np.vdot(scratch.results, scratch.results)):
                _confine(band[part], scratch, block, window[0].taps)
            y.part(index).finish(scratch.y)


def _add_products(total: np.ndarray, tiles: Tiles) -> None:
    """Adds `x @ y.T` of every tile to the transposed bands."""
    x, y, span = tiles
    height, width = x.shape[2], y.shape[2]
    products = np.empty((*x.shape[:3], width), x.dtype)
    for rows in at(*pieces(height, SMALL_RESULT // width if width <= 16 else height)):
        np.matmul(x[:, :, rows], y.swapaxes(2, 3), out=products[:, :, rows])
    total[:, span, :width] += sum_along(products, 1)


def weight_gradient(y: Factor, x: Factor, w: np.ndarray, window: Window) -> None:
    """Products off the band are dropped, and with them any NaN that does not belong."""
    filters, taps, dtype = w.shape[1], window[0].taps, accumulator(x.dtype)
    block = blocking(w.shape, window, len(y.array), dtype.itemsize, True, has_channels_last(x.array))
    cells, depth = (block.tile - 1) * block.stride + taps, prod(w.shape[2:]) // taps
    for groups in runs(range(len(w)), block.banded_groups):
        total = np.zeros((len(groups), cells * depth, block.tile * filters), widened(dtype))
        for part, index, scratch in lowered_blocks(x, filters, window, block, groups):
            if scratch is None:
                continue
            copy(scratch.y, y.converted(y.array[index]))
            for tiles in scratch.tiles:
                _add_products(total[part], tiles)
        band = total.reshape(len(groups), cells, depth, block.tile, filters).transpose(0, 3, 4, 1, 2)
        target = w[at(groups)].swapaxes(2, 3)
        target[...] = _diagonals(band, block.stride, taps).sum(1).reshape(target.shape)
