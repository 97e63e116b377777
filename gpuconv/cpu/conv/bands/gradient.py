"""The weight gradient by bands.

A band's `y @ x.T` is the gradient of its banded matrix. These products are stored so that every position's weights
form one row of a single matrix, whose rows BLAS then adds up. What lies beside the weights is never read.
"""

from math import prod

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.blocks import Blocks, at, chunks, has_channels_last, widened
from gpuconv.cpu.conv.bands.blocking import Blocking, blocking
from gpuconv.cpu.conv.bands.lowering import Lowered
from gpuconv.cpu.conv.guard import is_finite
from gpuconv.cpu.conv.matrices import SMALL_RESULT
from gpuconv.cpu.conv.operands import Operand, Output
from gpuconv.cpu.copying import reader
from gpuconv.cpu.replay import constant, do, holds
from gpuconv.cpu.scratch import strided_view
from gpuconv.geometry.boxes import pieces
from gpuconv.geometry.window import Window

_MANY_FILTERS = 16  # beyond this, BLAS does better at the transposed product


def _add_gradients(y: Operand, x: Operand, total: np.ndarray, block: Blocking, alike: Blocks) -> None:
    (filters, terms), height = total.shape[1:], block.band_height
    lowered = Lowered(x, filters, alike, block)
    grads = scratch.filled(lowered.results())
    (groups, count), shift = grads.shape[:2], block.stride * block.depth * (height > 1)
    length = (height - 1) * shift + terms  # of a row of the banded matrix
    step = filters * length + shift  # from one position's weights to the next's
    memory, group = scratch.zeros((groups, count * step + length), x.dtype), count * step + length
    transposed = height == 1 and filters > _MANY_FILTERS
    across, products = (1, filters) if transposed else (length, 1), []
    for (start, number, _, _, span), rows, left in zip(lowered.bands, lowered.x, lowered.by_band(grads)):
        m, n = left.shape[2], rows.shape[2]
        offset = start * step + span.start * across[1] if n else 0
        out = strided_view(memory, (groups, number, m, n), (group, height * step, *across), offset)
        for part in at(*pieces(n, max(n if transposed else SMALL_RESULT // m, 1))):
            products.append((left, rows[:, :, part].swapaxes(2, 3), out[..., part]))
    shape = (1, count, filters * terms) if height == 1 else (filters, count, terms)
    by_position, ones = (
        strided_view(memory, (groups, *shape), (group, length, step, 1)),
        constant(np.ones(count, x.dtype)),
    )

    def multiply() -> np.ndarray:
        for left, right, out in products:
            do(np.matmul, left, right, out)
        do(np.matmul, ones, by_position, sums := scratch.empty((groups, shape[0], shape[2]), x.dtype))
        return sums.reshape(groups, terms, filters).swapaxes(1, 2) if transposed else sums.reshape(-1, filters, terms)

    def without_false_windows() -> np.ndarray:
        false = np.ones(grads.shape[-1], bool)
        strided_view(false, lowered.columns, lowered.steps)[...] = False
        lowered.rows[..., false] = 0
        return multiply()

    true, has_holes = lowered.true(grads), False
    for cells, places in alike.places:
        lower, read = lowered.lowerer(x.part(*cells)), reader(true, y.array[places])
        for planes in alike.planes:
            lower(planes)
            read(planes)
            # A false window's zero gradient would spread a NaN. Where one block has any, the next is likely to.
            sums = without_false_windows() if has_holes else multiply()
            if block.flat and not has_holes and (has_holes := not holds(is_finite, sums)):
                sums = without_false_windows()
            do(np.add, total[planes[1]], sums, total[planes[1]])


def weight_gradient(y: Operand, x: Operand, w: Output, window: Window) -> None:
    shape = w.array.shape
    block = blocking(shape, window, len(y.array), w.dtype, True, has_channels_last(x.array))
    for groups in at(*chunks(range(shape[0]), block.banded_groups)):
        target, grads, inputs = w.part(groups), y.part(slice(None), groups), x.part(slice(None), groups)
        total = scratch.zeros((len(target.array), shape[1], prod(shape[2:])), widened(w.dtype))
        for alike in block.blocks(inputs.array.shape, window):
            _add_gradients(grads, inputs, total, block, alike)
        target.finish(total.reshape(target.array.swapaxes(2, 3).shape).swapaxes(2, 3))
