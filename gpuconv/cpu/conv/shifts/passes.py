"""The forward pass and the weight gradient by shifts."""

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import at, sum_along, widened
from gpuconv.cpu.conv.matrices import SMALL_RESULT
from gpuconv.cpu.conv.operands import Operand, Output
from gpuconv.cpu.conv.shifts.planning import Plan, plan
from gpuconv.cpu.conv.shifts.runs import Runs, batches
from gpuconv.cpu.copying import Step, in_turn, reader
from gpuconv.geometry.boxes import pieces
from gpuconv.geometry.window import Window

Products = list[tuple[np.ndarray, np.ndarray, np.ndarray]]  # (left, right, out)


def correlate(x: Operand, w: Operand, y: Output, window: Window) -> None:
    shape = w.array.shape
    how = plan(shape, window)
    weights = np.ascontiguousarray(w.converted(w.array).swapaxes(2, 3 if how.after > 1 else 2))
    weights, ones = weights.reshape(shape[0], -1, how.depth), np.ones(how.after, y.dtype)
    for runs, places in batches(x, shape[1], window, how, blocks.CACHE_BYTES):
        (lowered, lower), (products, shifts, sums) = runs.lowered(), runs.products()
        finish = y.finisher(runs.true(sums))
        for place in places:
            runs.load(place)
            lower(())
            np.matmul(weights[place[1]], lowered, products)
            if shifts is not None:
                np.matmul(ones, shifts, sums[..., : shifts.shape[3]])
            finish(place)


def _dots(runs: Runs, shifts: np.ndarray, how: Plan, sums: np.ndarray) -> tuple[Products, Step]:
    """One for each weight, on the runs where they lie."""
    taps, lead = [along.taps for along in how.flat_axes], shifts.shape[:3]
    left = shifts.reshape(*lead, *[1] * (len(taps) + 1), runs.pieces, 1, -1)
    out = np.moveaxis(sums.reshape(lead[0], runs.pieces, *lead[1:], -1, *taps, 1, 1), 1, -3)
    return [
        (left, view.reshape(lead[0], 1, 1, *view.shape[1:-1], runs.pieces, -1, 1), out[(slice(None),) * 2 + key])
        for key, view in runs.taps
    ], in_turn([])


def _matrices(runs: Runs, shifts: np.ndarray, how: Plan, sums: np.ndarray) -> tuple[Products, Step]:
    """With what copies both sides' shifts into them."""
    (groups, _, height, depth), (lowered, lower) = sums.shape, runs.lowered()
    rows = scratch.empty(shifts.shape, sums.dtype) if how.after > 1 else shifts
    left = rows.reshape(groups, height, runs.pieces, -1).swapaxes(1, 2)
    right = lowered.reshape(groups, depth, runs.pieces, -1).transpose(0, 2, 3, 1)
    products = [
        (left, right[..., part], sums[..., part]) for part in at(*pieces(depth, max(SMALL_RESULT // height, 1)))
    ]
    return products, lower if rows is shifts else in_turn([lower, reader(rows, shifts)])


def weight_gradient(y: Operand, x: Operand, w: Output, window: Window) -> None:
    """False windows have a gradient of 0, so this needs the `guard`."""
    shape = w.array.shape
    how = plan(shape, window)
    total = np.zeros((shape[0], shape[1] * how.after, how.depth), widened(w.dtype))
    for runs, places in batches(x, shape[1], window, how, blocks.PRODUCT_BYTES):
        true, shifts = runs.gradients()
        sums, read = np.empty((len(shifts), runs.pieces, *total.shape[1:]), w.dtype), y.reader(true)
        products, lower = (_dots if how.dots else _matrices)(runs, shifts, how, sums)
        for place in places:
            runs.load(place)
            read(place)
            lower(())
            for operands in products:
                np.matmul(*operands)
            total[place[1]] += sum_along(sums, 1)
    if how.after > 1:
        total = total.reshape(*shape[:2], how.after, shape[2], *shape[4:])[:, :, ::-1].swapaxes(2, 3)
    w.finish(total.reshape(shape))
