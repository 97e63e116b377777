"""The gradient of an average with long strides, which is constant between one edge of a window and the next.

Each segment's sum is found once, on a grid that is far smaller than the input, and is then repeated over its cells.
"""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import at, cover, fit, has_channels_last, native, sum_along
from gpuconv.cpu.pooling.average import divisors_at
from gpuconv.cpu.tiles.axes import reaching, starts
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.problems import Pool
from gpuconv.geometry.window import Axis, ceil_div

_CELLS_FOR_A_TERM, _LONG_STRIDE = 8, 8  # the least, of the input for each term of the sums, and along the last axis


class _Segments(NamedTuple):
    positions: range  # of the windows over them
    windows: np.ndarray  # (terms, segments), counted from the first of those
    absent: tuple[np.ndarray, ...]  # where a segment has fewer windows than there are terms
    lengths: np.ndarray


def _count(axis: Axis) -> int:
    return min(axis.positions * (2 if axis.taps % axis.stride else 1) + axis.taps // axis.stride + 1, axis.size)


def _terms(axis: Axis) -> int:
    return min(ceil_div(axis.taps, axis.stride), axis.positions)


def pays(problem: Pool) -> bool:
    window = problem.window
    if any(axis.dilation > 1 for axis in window) or window[-1].stride < _LONG_STRIDE:
        return False
    return _CELLS_FOR_A_TERM * max(map(_terms, window)) * prod(map(_count, window)) <= prod(a.size for a in window)


@lru_cache(maxsize=64)
def _segments(axis: Axis, cells: range) -> _Segments:
    (positions,) = reaching(axis, cells)
    firsts = starts(axis, positions)
    edges = np.unique(
        np.concatenate([[cells.start, cells.stop], firsts, firsts + axis.taps]).clip(cells.start, cells.stop)
    )
    low, high = (np.searchsorted(bounds, edges[:-1], "right") for bounds in (firsts + axis.taps, firsts))
    windows = low + np.arange(_terms(axis))[:, None]
    return _Segments(positions, np.minimum(windows, len(positions) - 1), np.nonzero(windows >= high), np.diff(edges))


def share(problem: Pool, dy: np.ndarray, dx: np.ndarray) -> None:
    dtype, window = accumulator(native(dx.dtype)), problem.window
    order = (0, *range(2, dx.ndim), 1) if has_channels_last(dx) else tuple(range(dx.ndim))
    block = fit([dx.shape[i] for i in order], prod, 2 * blocks.CACHE_BYTES // dtype.itemsize)
    for box in cover(dx.shape, [block[order.index(i)] for i in range(dx.ndim)]):
        target, cuts = dx[at(*box)].transpose(order), list(map(_segments, window, box[2:]))
        if not all(positions := tuple(cut.positions for cut in cuts)):
            target[...] = 0
            continue
        shares = dy[at(*box[:2], *positions)].astype(dtype, copy=False) / divisors_at(problem, window, positions, dtype)
        sums, axes = shares.transpose(order), list(enumerate(cuts, order.index(2)))
        for axis, cut in axes:
            terms = sums.take(cut.windows, axis)
            terms[(slice(None),) * axis + cut.absent] = 0
            sums = sum_along(terms, axis)
        sums = sums.astype(dx.dtype, copy=False)
        for axis, cut in reversed(axes[1:]):
            sums = sums.repeat(cut.lengths, axis)
        axis, cut = axes[0]
        if len(axes) == 1:
            target[...] = sums.repeat(cut.lengths, axis)
        else:  # whole rows, straight into the result
            sums.take(np.arange(len(cut.lengths)).repeat(cut.lengths), axis, target, "wrap")
