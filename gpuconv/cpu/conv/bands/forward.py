"""The forward pass by bands."""

from functools import partial

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.blocks import Blocks, at, chunks, has_channels_last
from gpuconv.cpu.conv.bands.blocking import Blocking, blocking
from gpuconv.cpu.conv.bands.lowering import Lowered
from gpuconv.cpu.conv.guard import guarded_windows
from gpuconv.cpu.conv.operands import Operand, Output
from gpuconv.cpu.copying import by_rows, contiguous
from gpuconv.cpu.replay import assign, do
from gpuconv.cpu.scratch import strided_view
from gpuconv.geometry.boxes import pieces
from gpuconv.geometry.window import Window, ceil_div


def _banded(weights: np.ndarray, block: Blocking) -> np.ndarray:
    """Matrices (groups, 1, (positions, filters), (cells, depth)), with the weights shifted for each position."""
    (groups, filters), height = weights.shape[:2], block.band_height
    weights = contiguous(weights.swapaxes(2, 3)).reshape(groups, 1, filters, -1)
    if height == 1:
        return weights
    shift = block.stride * block.depth
    length = (height - 1) * shift + weights.shape[-1]
    banded = scratch.zeros((groups, 1, height * filters, length), weights.dtype)
    steps = (banded[0].size, filters * length + shift, length, 1)
    assign(*by_rows(strided_view(banded, (groups, height, *weights.shape[2:]), steps), weights))
    return banded


def _correlate_blocks(x: Operand, banded: np.ndarray, y: Output, block: Blocking, alike: Blocks) -> None:
    filters, shift = y.array.shape[2], block.stride * block.depth
    lowered = Lowered(x, filters, alike, block)
    results, products = lowered.results(), []
    spares = lowered.by_band(lowered.results() if block.parts > 1 else results)  # for the later parts of a long sum
    for bands, rows, total, spare in zip(lowered.bands, lowered.x, lowered.by_band(results), spares):
        left = banded[:, :, : total.shape[2], bands.span]
        for part in at(*pieces(rows.shape[2], ceil_div(banded.shape[-1], block.parts))) or [slice(0)]:
            products.append((left[..., part], rows[:, :, part], spare if part.start else total, total))

    def multiply(groups: slice) -> np.ndarray:
        lowered.lower(())
        for left, right, out, total in products:
            do(np.matmul, left[groups], right, out)
            if out is not total:
                do(np.add, total, out, total)
        return results

    def plainly(groups: slice) -> np.ndarray:
        """One position at a time, without the zeros on either side of its weights."""
        sums, length = lowered.results(), banded.shape[-1] - (block.band_height - 1) * shift
        for (_, _, height, _, span), rows, out in zip(lowered.bands, lowered.x, lowered.by_band(sums)):
            for i in range(height):
                low, high = np.clip([i * shift, i * shift + length], span.start, span.stop)
                own, right = slice(i * filters, (i + 1) * filters), rows[:, :, low - span.start : high - span.start]
                np.matmul(banded[groups, :, own, low:high], right, out=out[:, :, own])
        return sums

    true = lowered.true(results)
    for cells, places in alike.places:
        load, finish = x.part(*cells).loader(lowered.tile), y.part(*places).finisher(true)
        for planes in alike.planes:
            load(planes)
            if block.band_height == 1:
                multiply(planes[1])
            else:
                quickly, slowly = partial(multiply, planes[1]), partial(plainly, planes[1])
                guarded_windows(quickly, lowered.tile.memory, slowly, lowered.holding_nan)
            finish(planes)


def correlate(x: Operand, w: Operand, y: Output, window: Window) -> None:
    block = blocking(w.array.shape, window, len(y.array), y.dtype, False, has_channels_last(x.array))
    for groups in chunks(range(len(w.array)), block.banded_groups):
        key = (slice(None), *at(groups))
        inputs, outputs, banded = x.part(*key), y.part(*key), _banded(w.block(groups), block)
        for alike in block.blocks(inputs.array.shape, window):
            _correlate_blocks(inputs, banded, outputs, block, alike)
