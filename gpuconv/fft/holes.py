"""What holes, which are NaNs and infinities, make of the sums on the host.

A few holes in the input add their terms one by one. Otherwise a sum is NaN if `reach` finds a hole among its factors.
Infinities also need the balance: by how many the terms that are +inf outnumber those that are -inf. If that accounts
for all the holes, the sum is infinite. Unless the kernel is positive, it takes one more convolution, of signs.
"""

from collections.abc import Callable
from functools import cache, partial
from math import prod

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.blocks import at
from gpuconv.cpu.tiles.axes import wrapped
from gpuconv.cpu.tiles.padded import in_space
from gpuconv.fft import reach
from gpuconv.fft.library import Block, Code
from gpuconv.fft.pieces import Piece, pieces_of
from gpuconv.fft.tiling import Cut
from gpuconv.fft.values import nan_of
from gpuconv.geometry.dtypes import FLOAT32, FLOAT64, Array, DType
from gpuconv.geometry.window import ceil_div

_COUNTABLE = 1 << 17  # terms, up to which float32 transforms count them to well within a half
# Rough nanoseconds: to add a hole's terms, and otherwise for each cell and for each piece.
_HOLE_NS, _TERM_NS, _REACH_NS, _SIGNS_NS, _LEAST_NS = 6000, 0.4, 0.7, 4, 50_000


def counting_types(w: np.ndarray) -> tuple[DType, DType]:
    """For counts of a sum's factors, and for transforms that count its terms."""
    terms = prod(w.shape[2:])
    return np.min_scalar_type(-2 * terms - 1), FLOAT32 if terms <= _COUNTABLE else FLOAT64


def without_holes(cells: np.ndarray, out: np.ndarray) -> None:
    out[...] = cells  # which may overflow
    np.copyto(out, 0, where=~np.isfinite(out))


def _signs(dtype: DType, least: float, cells: np.ndarray) -> np.ndarray:
    """Of the cells that have at least this magnitude in `dtype`."""
    cells = cells.astype(dtype, copy=False)
    return (cells >= least).view("i1") - (cells <= -least).view("i1")


@cache
def _signs_code(dtype: DType, least: float) -> Code:
    return lambda cells, out: np.copyto(out, _signs(dtype, least, cells))


def _listed(block: Block, piece: Piece, most: int) -> np.ndarray | None:
    """The (image, group, channel, *cell of the tile) of each hole in the input, unless there are too many."""
    found = []
    for channels, marks in reach.marked(block, piece, np.dtype(bool), partial(reach.is_hole, block.x.operand.dtype)):
        if (most := most - int(np.count_nonzero(marks))) < 0:
            return None
        found.append(np.stack(np.unravel_index(np.flatnonzero(marks), marks.shape), 1))
        found[-1][:, 2] += channels.start
    return np.concatenate(found)


def _few(block: Block) -> list[tuple[Piece, np.ndarray]] | None:
    """The holes that each piece meets, if adding their terms is quicker than finding their reach."""
    if block.w.survey.non_finite:
        return None
    x, w, found = block.x.operand.array, block.w.operand.array, []
    for piece in pieces_of(block.window, block.cuts, block.positions, pruned=False):
        cells = prod(x.shape[:2]) * prod(map(len, piece.cells))
        budget = _LEAST_NS + cells * (_REACH_NS + _SIGNS_NS * block.x.survey.infinite * (x.shape[2] + w.shape[1]) / 2)
        terms = w.shape[1] * prod(min(len(part), len(taps)) for part, taps in zip(block.positions, piece.taps))
        if (holes := _listed(block, piece, int(budget / (_HOLE_NS + _TERM_NS * terms)))) is None:
            return None
        if len(holes):
            found.append((piece, holes))
    return found


def _meeting(cut: Cut, cell: int, positions: int, taps: int) -> tuple[slice, slice]:
    """The positions whose windows hold a tile's cell, and their taps on it, counted from the last."""
    stride, dilation = cut.stride, cut.dilation
    low = max(ceil_div(cell - (taps - 1) * dilation, stride), 0)
    low += (cell * pow(stride, -1, dilation) - low) % dilation
    count = len(range(low, min(cell // stride + 1, positions), dilation))
    tap = taps - 1 - (cell - low * stride) // dilation
    return slice(low, low + count * dilation, dilation), slice(tap, tap + count * stride, stride)


def _add_terms(sums: np.ndarray, block: Block, piece: Piece, holes: np.ndarray) -> None:
    x, w = block.x.operand.array, in_space(block.w.operand.array, at(*piece.taps))
    w = in_space(w, [slice(None, None, -1)] * len(piece.taps))
    along = zip(block.window, piece.cells, holes.T[3:])
    values = x[*holes.T[:3], *[wrapped(axis, cells.start + some * cells.step) for axis, cells, some in along]]
    for (image, group, channel, *cell), value in zip(holes.tolist(), values.astype(sums.dtype)):
        positions, taps = zip(*map(_meeting, block.cuts, cell, sums.shape[3:], w.shape[3:]))
        reached = sums[image, group, :, *positions]
        if sums.dtype.kind == "c" or value != value:
            reached[...] = nan_of(sums.dtype)
        else:
            reached += np.multiply(w[group, :, channel, *taps], value, dtype=sums.dtype)


def _balanced(counts: np.ndarray, balance: Array) -> np.ndarray:
    """An infinity where the balance, which is an integer but for its rounding error, is all of the count. Else NaN."""
    sizes = np.abs(balance, dtype=np.promote_types(balance.dtype, FLOAT32))
    sizes += 0.5
    values = np.multiply(balance, sizes > counts, dtype=sizes.dtype)
    values *= np.inf
    return values


def sums(block: Block, finite_sums: Callable[[], Array | None], correlate: Callable[..., Array | None]) -> Array | None:
    if (few := _few(block)) is not None:
        if (found := finite_sums()) is not None:
            for piece, holes in few:
                _add_terms(found, block, piece, holes)
        return found
    (x, in_x), (w, in_w) = block.x, block.w
    is_counted, (whole, floating) = in_x.infinite or in_w.infinite, counting_types(w.array)
    counts = reach.counts(block, whole if is_counted else np.dtype(bool))
    reached, values = counts.astype(bool, copy=False), nan_of(x.dtype)
    if is_counted and not in_w.non_finite and x.dtype.type(w.array.min()) > 0:
        values = _balanced(counts, reach.from_input(block, counts.dtype, partial(_signs, x.dtype, np.inf)))
    elif is_counted and reached.any():
        of_infinities, of_all = _signs_code(x.dtype, np.inf), _signs_code(x.dtype, 0)
        terms = [(of_infinities, of_all)] * in_x.infinite + [(of_all, of_infinities)] * in_w.infinite
        values = _balanced(counts, correlate(terms, floating))
        if reached.all():  # so the finite terms do not matter
            return scratch.as_type(values, x.dtype)
    if (found := finite_sums()) is not None:
        np.copyto(found, values, where=reached)
    return found
