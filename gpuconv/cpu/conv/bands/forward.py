"""The forward pass by bands."""

from math import isfinite

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.blocks import at, has_channels_last, runs
from gpuconv.cpu.conv.bands.blocking import Blocking, blocking
from gpuconv.cpu.conv.bands.lowering import LoweredTile, batches
from gpuconv.cpu.conv.operands import Operand, Output
from gpuconv.cpu.copying import by_rows
from gpuconv.cpu.scratch import strided_view
from gpuconv.geometry.boxes import pieces
from gpuconv.geometry.window import Window, ceil_div


def _matrix(weights: np.ndarray, block: Blocking) -> np.ndarray:
    """Matrices (groups, 1, tile * filters, cells * depth) from weights (groups, filters, channels, *taps)."""
    groups, filters = weights.shape[:2]
    weights = np.ascontiguousarray(weights.swapaxes(2, 3)).reshape(groups, 1, filters, -1)
    if block.band_height == 1:
        return weights
    shift = block.stride * block.depth
    length = (block.band_height - 1) * shift + weights.shape[-1]
    matrix = scratch.zeros((groups, 1, block.band_height * filters, length), weights.dtype)
    steps = (matrix[0].size, filters * length + shift, length, 1)
    target, source = by_rows(strided_view(matrix, (groups, block.band_height, *weights.shape[2:]), steps), weights)
    target[...] = source
    return matrix


class _Products:
    """The products of a scratch's tiles with their bands."""

    def __init__(self, matrix: np.ndarray, lowered_tile: LoweredTile, block: Blocking) -> None:
        self._matrix, self._scratch, self._block, self._results = matrix, lowered_tile, block, lowered_tile.results()
        self.sums, self._products = lowered_tile.true(self._results), []
        # The later parts of a long sum go to a spare array first.
        spares = lowered_tile.cut(lowered_tile.results() if block.parts > 1 else self._results)
        for (*_, span), x, y, spare in zip(lowered_tile.bands, lowered_tile.x, lowered_tile.cut(self._results), spares):
            left = matrix[:, :, : y.shape[2], span]
            for rows in at(*pieces(x.shape[2], ceil_div(matrix.shape[-1], block.parts))) or [slice(0)]:
                self._products.append((left[..., rows], x[:, :, rows], spare if rows.start else y, y))

    def _multiply(self, groups: slice) -> None:
        for left, right, out, total in self._products:
            np.matmul(left[groups], right, out)
            if out is not total:
                total += out

    def _confine(self, groups: slice) -> None:
        """Undoes the NaNs that the band's zeros made. Results that are finite without them keep their usual bits."""
        matrix, lowered_tile, results = self._matrix[groups], self._scratch, self._results
        filters, shift, plain = results.shape[2], self._block.stride * self._block.depth, lowered_tile.results()
        length = matrix.shape[-1] - (self._block.band_height - 1) * shift
        for (*_, count, _, span), x, y in zip(lowered_tile.bands, lowered_tile.x, lowered_tile.cut(plain)):
            for position in range(count):
                low, high = np.clip([position * shift, position * shift + length], span.start, span.stop)
                rows = slice(position * filters, (position + 1) * filters)
                np.matmul(
                    matrix[:, :, rows, low:high], x[:, :, low - span.start : high - span.start], out=y[:, :, rows]
                )
        np.nan_to_num(lowered_tile.lowered, copy=False, posinf=0, neginf=0)
        self._multiply(groups)
        np.copyto(results, plain, where=~(np.isfinite(plain) & np.isfinite(results)))

    def update(self, groups: slice) -> None:
        """Fills `sums`, which are (batch, groups, filters, *positions)."""
        self._multiply(groups)
        if self._block.band_height > 1 and not isfinite(np.vdot(self._results, self._results).real):
            self._confine(groups)


def correlate(x: Operand, w: Operand, y: Output, window: Window) -> None:
    shape = w.array.shape
    block = blocking(shape, window, len(y.array), y.dtype.itemsize, False, has_channels_last(x.array))
    for groups in runs(range(shape[0]), block.banded_groups):
        key = (slice(None), *at(groups))
        inputs, outputs, matrix = x.part(*key), y.part(key), _matrix(w.block(groups), block)
        for lowered_tile, places, planes in batches(inputs, shape[1], window, block):
            products = _Products(matrix, lowered_tile, block)
            for cells, space in places:
                lower, finish = lowered_tile.lowerer(inputs.part(*cells)), outputs.part(space).finisher(products.sums)
                for place in planes:
                    lower(place)
                    products.update(place[1])
                    finish(place)
