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
from gpuconv.cpu.pooling.times import Layout
from gpuconv.cpu.tiles.axes import reaching, starts
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.problems import Pool
from gpuconv.geometry.window import Axis, Window, ceil_div, positions, sizes

_CELLS_FOR_A_TERM, _FEW_TERMS = 8, 1 << 15


class _Segments(NamedTuple):
    positions: range  # of the windows over them
    windows: np.ndarray  # (terms, segments), counted from the first of those
    absent: tuple[np.ndarray, ...]  # where a segment has fewer windows than there are terms
    lengths: np.ndarray


def _count(axis: Axis) -> int:
    return min(axis.positions * (2 if axis.taps % axis.stride else 1) + axis.taps // axis.stride + 1, axis.size)


def _terms(axis: Axis) -> int:
    return min(ceil_div(axis.taps, axis.stride), axis.positions)


def can_run(window: Window) -> bool:
    """The terms of each axis are listed, and kept."""
    return all(
        a.dilation == 1 and _terms(a) * _count(a) <= max(a.size // _CELLS_FOR_A_TERM, _FEW_TERMS) for a in window
    )


def nanoseconds(window: Window, layout: Layout) -> float:
    """Fitted as those of `times` were."""
    last, planes, together = window[-1], layout.planes, layout.channels if layout.channels_last else 1
    terms = [_terms(a) * prod(positions(window[:i])) * prod(map(_count, window[i:])) for i, a in enumerate(window)]
    singly = 0.62 * terms[-1] + 0.23 * prod(map(_count, window[:-1])) * last.size
    return 37_000 + planes * (singly / together + layout.words * (0.21 * sum(terms) + 0.12 * prod(sizes(window))))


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
        for axis, cut in reversed(axes):  # the last is the slowest, so it goes while the array is small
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
