"""How many of each sum's factors are not finite, on the host. That is a matter of geometry, and needs no transform."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from math import prod

import numpy as np

from gpuconv.cpu.blocks import at
from gpuconv.cpu.tiles.padded import in_space
from gpuconv.fft.library import Block
from gpuconv.fft.pieces import Piece, copy_cells, pieces_of
from gpuconv.fft.tiling import Cut
from gpuconv.geometry.boxes import pieces
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Axis, Padding

Mark = Callable[[np.ndarray], np.ndarray]  # of cells

_FEW_CELLS = 1 << 18  # up to which several channels are tested in one call


def is_hole(dtype: DType, cells: np.ndarray) -> np.ndarray:
    """Converting a cell may make it overflow."""
    finite = np.isfinite(cells if np.can_cast(cells.dtype, dtype) else cells.astype(dtype))
    return np.logical_not(finite, out=finite)


def marked(block: Block, piece: Piece, dtype: DType, mark: Mark) -> Iterator[tuple[slice, np.ndarray]]:
    """For some channels at a time, marks on the cells that the piece covers."""
    x, shape = block.x.operand.array, list(map(len, piece.cells))
    for channels in at(*pieces(x.shape[2], max(_FEW_CELLS // prod([*x.shape[:2], *shape]), 1))):
        marks = np.zeros((*x[:, :, channels].shape[:3], *shape), dtype)
        for move in piece.moves:
            copy_cells(marks, x[:, :, channels], move, mark)
        yield channels, marks


def holes_in_kernel(block: Block, piece: Piece) -> Iterator[tuple[slice, np.ndarray]]:
    """Likewise on its taps."""
    w = in_space(block.w.operand.array, at(*piece.taps))
    for channels in at(*pieces(w.shape[2], max(_FEW_CELLS * w.shape[2] // w.size, 1))):
        yield channels, is_hole(block.w.operand.dtype, w[:, :, channels])


def _over_channels(some: Iterator[tuple[slice, np.ndarray]], dtype: DType) -> np.ndarray:
    sums = (
        marks.sum(2, dtype) if marks.shape[2] > 1 else marks[:, :, 0].astype(dtype, copy=False) for _, marks in some
    )
    return reduce(np.add, sums)


def _in_windows(counts: np.ndarray, cut: Cut, taps: int) -> np.ndarray:
    """Sums along the first axis. Each round doubles the taps that a sum stands for, and may add one."""
    if cut.dilation == 1 and (last := len(counts) - taps) < taps // 4:  # the cells that all windows hold become one
        shared = counts[last:taps].sum(0, counts.dtype, keepdims=True)
        counts, taps = np.concatenate([counts[:last], shared, counts[taps:]]), last + 1
    sums, done = counts, 1
    for bit in f"{taps:b}"[1:]:
        sums, done = sums[: -done * cut.dilation] + sums[done * cut.dilation :], 2 * done
        if bit == "1":
            sums = sums[: -cut.dilation]
            sums += counts[done * cut.dilation :]
            done += 1
    return sums[:: cut.stride]


def from_input(block: Block, dtype: DType, mark: Mark) -> np.ndarray:
    """The sum of the marks in each window, which is the same for every filter."""
    total = np.zeros((*block.x.operand.array.shape[:2], 1, *map(len, block.positions)), dtype)
    for piece in pieces_of(block.window, block.cuts, block.positions, pruned=False):
        sums = _over_channels(marked(block, piece, dtype, mark), dtype)[:, :, None]
        for axis, (cut, taps) in enumerate(zip(block.cuts, piece.taps), 3):
            sums = _in_windows(sums.swapaxes(0, axis), cut, len(taps)).swapaxes(0, axis)
        total += sums
    return total


def _on_cells(counts: np.ndarray, axis: Axis, positions: range, taps: range) -> np.ndarray:
    """Along the first axis: for each position, the sum over the taps that fall on cells and not on zeros."""
    starts = np.arange(positions.start, positions.stop) * axis.stride - axis.before
    low, high = ((-((starts - end) // axis.dilation) - taps.start).clip(0, len(taps)) for end in (0, axis.size))
    if axis.mode is not Padding.zeros:
        low[:], high[:] = 0, len(taps)
    # A running sum is slow, so it leaves out the taps that are on cells at every position.
    always = range(low.max(), max(high.min(), low.max()))
    others = np.concatenate([counts[: always.start], counts[always.stop :]])
    before = np.zeros((len(others) + 1, *counts.shape[1:]), np.promote_types(counts.dtype, np.int32))
    np.cumsum(others, 0, out=before[1:])
    sums = (before[high - len(always)] - before[low]).astype(counts.dtype)
    return np.add(sums, counts[always.start : always.stop].sum(0, counts.dtype), out=sums)


def _from_kernel(block: Block, piece: Piece, dtype: DType) -> np.ndarray:
    counts = _over_channels(holes_in_kernel(block, piece), dtype)[None]
    for axis, along in enumerate(zip(block.window, block.positions, piece.taps), 3):
        counts = _on_cells(counts.swapaxes(0, axis), *along).swapaxes(0, axis)
    return counts


def counts(block: Block, dtype: DType) -> np.ndarray:
    """As bools, they tell only whether there are any."""
    found = np.zeros((len(block.x.operand.array), *block.w.operand.array.shape[:2], *map(len, block.positions)), dtype)
    if block.x.survey.non_finite:
        found += from_input(block, dtype, partial(is_hole, block.x.operand.dtype))
    if block.w.survey.non_finite:
        for piece in pieces_of(block.window, block.cuts, block.positions, pruned=False):
            found += _from_kernel(block, piece, dtype)
    return found
