"""Which results a NaN reaches, on the host. Without infinities that is a matter of geometry, and needs no transform."""

import numpy as np

from gpuconv.cpu.blocks import at
from gpuconv.cpu.tiles.padded import in_space
from gpuconv.fft.pieces import Piece, copy_cells, pieces_of
from gpuconv.fft.tiling import Cut
from gpuconv.fft.values import nan_of
from gpuconv.geometry.boxes import Box, pieces
from gpuconv.geometry.window import Axis, Padding, Window

_FEW_CELLS = 1 << 18  # up to which several channels are tested in one call


def _any_in_windows(marks: np.ndarray, cut: Cut, taps: int) -> np.ndarray:
    """Along the first axis. Each round doubles the taps that a mark stands for."""
    done = 1
    while done < taps:
        more = min(done, taps - done)
        marks, done = marks[: -more * cut.dilation] | marks[more * cut.dilation :], done + more
    return marks[:: cut.stride]


def _from_input(x: np.ndarray, piece: Piece, cuts: tuple[Cut, ...], positions: Box) -> np.ndarray:
    shape = [cut.covered(len(part), len(taps)) for cut, part, taps in zip(cuts, positions, piece.taps)]
    marks = np.zeros((*x.shape[:2], 1, *shape), bool)
    for channels in at(*pieces(x.shape[2], max(_FEW_CELLS // marks.size, 1))):
        finite = np.ones((*x[:, :, channels].shape[:3], *shape), bool)
        for move in piece.moves:
            copy_cells(finite, x[:, :, channels], move, np.isfinite)
        marks |= ~finite.all(2, keepdims=True)
    if not marks.any():
        return np.zeros((), bool)
    for axis, (cut, taps) in enumerate(zip(cuts, piece.taps), 3):
        marks = _any_in_windows(marks.swapaxes(0, axis), cut, len(taps)).swapaxes(0, axis)
    return marks


def _any_on_cells(marks: np.ndarray, axis: Axis, positions: range, taps: range) -> np.ndarray:
    """Along the first axis: for each position, whether a marked tap falls on a cell and not on zeros."""
    starts = np.arange(positions.start, positions.stop) * axis.stride - axis.before
    low, high = ((-((starts - end) // axis.dilation) - taps.start).clip(0, len(taps)) for end in (0, axis.size))
    if axis.mode is not Padding.zeros:
        low[:], high[:] = 0, len(taps)
    # Counting is slow, so the taps that are on cells at every position become one.
    always = range(low.max(), max(high.min(), low.max()))
    counted = np.concatenate([marks[: always.start], marks[always.stop :]])
    before = np.zeros((len(counted) + 1, *marks.shape[1:]), np.int32)
    np.cumsum(counted, 0, out=before[1:])
    return (before[high - len(always)] > before[low]) | marks[always.start : always.stop].any(0)


def _from_kernel(w: np.ndarray, piece: Piece, window: Window, positions: Box) -> np.ndarray:
    marks = np.zeros((1, *w.shape[:2], *map(len, piece.taps)), bool)
    for channel in range(w.shape[2]):
        marks |= ~np.isfinite(in_space(w[:, :, channel], at(*piece.taps)))
    for axis, along in enumerate(zip(window, positions, piece.taps), 3):
        marks = _any_on_cells(marks.swapaxes(0, axis), *along).swapaxes(0, axis)
    return marks


def restore(
    sums: np.ndarray, x: np.ndarray | None, w: np.ndarray | None, window: Window, cuts: tuple[Cut, ...], positions: Box
) -> None:
    """Makes NaN of the sums that have a factor which is not finite. An operand without any is None."""
    reached = np.zeros(sums.shape, bool)
    for piece in pieces_of(window, cuts, positions, pruned=False):
        if x is not None:
            reached |= _from_input(x, piece, cuts, positions)
        if w is not None:
            reached |= _from_kernel(w, piece, window, positions)
    np.copyto(sums, nan_of(sums.dtype), where=reached)
