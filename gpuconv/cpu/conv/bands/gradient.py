"""The weight gradient by bands."""

from math import isfinite, prod

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.blocks import at, has_channels_last, runs, widened
from gpuconv.cpu.conv.bands.blocking import Blocking, blocking
from gpuconv.cpu.conv.bands.lowering import LoweredTile, batches
from gpuconv.cpu.conv.matrices import SMALL_RESULT
from gpuconv.cpu.conv.operands import Operand, Output
from gpuconv.cpu.scratch import strided_view
from gpuconv.geometry.boxes import pieces
from gpuconv.geometry.window import Window


class _Gradient:
    """Each tile's `y @ x.T` is a band. They are spaced so that every position's true part is a row of one matrix.

    Products off the band are dropped, and with them any NaN that does not belong.
    """

    def __init__(self, lowered_tile: LoweredTile, terms: int, block: Blocking) -> None:
        self._scratch, grads = lowered_tile, lowered_tile.results()
        scratch.filled(grads)
        self.y, self._products = lowered_tile.true(grads), []
        groups, count, filters, _ = grads.shape
        shift = block.stride * block.depth * (block.band_height > 1)
        length = (block.band_height - 1) * shift + terms
        step = filters * length + shift
        products = scratch.zeros((groups, count * step + length), grads.dtype)
        self._ones, group = np.ones(count, grads.dtype), products.shape[1]
        # With many filters, BLAS does better with the taller matrix on the left.
        self._turned = block.band_height == 1 and filters > 16
        across = (1, filters) if self._turned else (length, 1)
        for (start, number, _, _, span), x, y in zip(lowered_tile.bands, lowered_tile.x, lowered_tile.cut(grads)):
            height, width = y.shape[2], x.shape[2]
            shape, steps = (groups, number, height, width), (group, block.band_height * step, *across)
            out = strided_view(products, shape, steps, start * step + span.start * across[1] if width else 0)
            for part in at(*pieces(width, max(width if self._turned else SMALL_RESULT // height, 1))):
                self._products.append((y, x[:, :, part].swapaxes(2, 3), out[..., part]))
        rows = (1, count, filters * terms) if block.band_height == 1 else (filters, count, terms)
        self._rows = strided_view(products, (groups, *rows), (group, length, step, 1))
        self._shape = (groups, terms, filters) if self._turned else (groups, filters, terms)

    def sums(self) -> np.ndarray:
        for left, right, out in self._products:
            np.matmul(left, right, out=out)
        sums = np.matmul(self._ones, self._rows).reshape(self._shape)
        return sums.swapaxes(1, 2) if self._turned else sums


def _drop_false_windows(lowered_tile: LoweredTile) -> None:
    """Their gradients are 0, which an infinity in their cells would turn into NaN."""
    false = np.ones(lowered_tile.lowered.shape[-1], bool)
    strided_view(false, lowered_tile.columns, lowered_tile.steps)[...] = False
    lowered_tile.lowered[..., false] = 0


def weight_gradient(y: Operand, x: Operand, w: Output, window: Window) -> None:
    shape = w.array.shape
    filters, terms = shape[1], prod(shape[2:])
    block = blocking(shape, window, len(y.array), w.dtype.itemsize, True, has_channels_last(x.array))
    for chunk in at(*runs(range(shape[0]), block.banded_groups)):
        target, inputs = w.part((chunk,)), x.part(slice(None), chunk)
        total = np.zeros((len(target.array), filters, terms), widened(w.dtype))
        for lowered_tile, places, planes in batches(inputs, filters, window, block):
            gradient = _Gradient(lowered_tile, terms, block)
            for cells, space in places:
                lower, read = (
                    lowered_tile.lowerer(inputs.part(*cells)),
                    y.part(slice(None), chunk).part(*space).reader(gradient.y),
                )
                for place in planes:
                    lower(place)
                    read(place)
                    sums = gradient.sums()
                    if block.flat and not isfinite(np.vdot(sums, sums).real):
                        _drop_false_windows(lowered_tile)
                        sums = gradient.sums()
                    total[place[1]] += sums
        target.finish(total.reshape(target.array.swapaxes(2, 3).shape).swapaxes(2, 3))
