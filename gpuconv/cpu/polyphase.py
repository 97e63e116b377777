"""A convolution at a fractional stride, as products with banded matrices.

The phases of the filter repeat after a period of positions. A band of neighbouring positions reads a short run of
cells, so in every period and on every line it is that run times the same small matrix.
"""

from dataclasses import replace
from functools import lru_cache
from math import lcm
from typing import NamedTuple

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import Arrays, by_shape, has_channels_last
from gpuconv.cpu.conv.guard import guarded_windows
from gpuconv.cpu.conv.matrices import MAX_SERIAL_K, multiply_in_parts
from gpuconv.cpu.copying import copy
from gpuconv.cpu.tiles.padded import restrided
from gpuconv.geometry.boxes import pieces
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.problems import Resampling
from gpuconv.geometry.window import Shape, ceil_div, round_up

_WIDTH, _VECTOR = 32, 16  # positions in a band: at most, and as many as one instruction multiplies
_MANY_LINES = 8  # from which the lines are a matrix's rows; with fewer, one line's periods are
_ROWS = 64  # that repay a call to BLAS
_MOST_WEIGHTS = 1 << 21  # in all the matrices


class _Bands(NamedTuple):
    width: int  # positions in a band
    depth: int  # cells that it reads
    positions: int  # in a period
    cells: int  # from one period to the next


@lru_cache(maxsize=256)
def _bands(p: Resampling) -> _Bands:
    """A band is narrow enough for its matrix to be no more than about half zeros."""
    overlap = p.taps // p.down  # positions that read each cell
    width = _WIDTH if overlap >= _WIDTH else _VECTOR if overlap >= _VECTOR // 8 else 1 + 3 * overlap
    width = max(min(width, _MOST_WEIGHTS // (16 * p.taps // p.up + 1), p.positions), 1)
    period = lcm(p.up, width) if p.up < _WIDTH else p.up
    depth = ((width - 1) * p.down + p.taps - 1) // p.up + 1
    return _Bands(width, depth, min(period, p.positions), period // p.up * p.down * (period < p.positions))


def _first_cells(p: Resampling, positions: np.ndarray) -> np.ndarray:
    return (p.start - p.taps + positions * p.down) // p.up + 1


def _matrices(p: Resampling, bands: _Bands, w: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Each band's first cell, and its matrix (cells, positions)."""
    positions = np.arange(round_up(bands.positions, bands.width)).reshape(-1, 1, bands.width)
    firsts = _first_cells(p, positions[..., :1])
    between_zeros = np.zeros(p.taps + 2, p.dtype)
    between_zeros[1:-1] = w
    taps = (1 + p.start + positions * p.down - firsts * p.up) - np.arange(bands.depth)[:, None] * p.up
    return firsts.ravel().tolist(), between_zeros.take(taps, mode="clip")


def _lines(counts: Shape, length: int, dtype: DType, across: bool) -> np.ndarray:
    """Scratch (lines, length), in which neighbouring lines are neighbours in memory if `across`."""
    lines = counts[0] * counts[1]
    if across:
        return scratch.empty((length, lines), dtype).T
    return scratch.empty((lines, length), dtype)


class _Block:
    """The scratch for so many (batch, channels, periods)."""

    def __init__(self, p: Resampling, firsts: list[int], matrices: np.ndarray, counts: Shape, across: bool) -> None:
        self._problem, self._bands, self._matrices = p, _bands(p), matrices
        self._offsets = [first - firsts[0] for first in firsts]
        (_, depth, positions, cells), periods = self._bands, counts[2]
        # BLAS allows no overlap among the rows of a matrix, so one line's periods are dealt out in turn to several.
        self._turns = periods if counts[0] * counts[1] > 1 else min(ceil_div(depth, max(cells, 1)), periods)
        self._periods = round_up(periods, self._turns)
        self.tile = _lines(counts, (self._periods - 1) * cells + self._offsets[-1] + depth, p.dtype, across)
        self._sums = _lines(counts, self._periods * positions, p.dtype, across)
        self._runs = self._stacked(self.tile, cells, self._offsets[-1] + depth)
        self._results = self._stacked(self._sums, positions, positions)

    def _stacked(self, lines: np.ndarray, period: int, length: int) -> np.ndarray:
        """The view (turns, rows, length)."""
        between, step = (stride // lines.itemsize for stride in lines.strides)
        rows, apart = (len(lines), between) if len(lines) > 1 else (self._periods // self._turns, self._turns * period)
        return restrided(lines, (self._turns, rows, length), [n * lines.itemsize for n in (period * step, apart, step)])

    def _multiply(self) -> np.ndarray:
        width, depth = self._bands[:2]
        for first, offset, matrix in zip(range(0, self._bands.positions, width), self._offsets, self._matrices):
            runs, out = self._runs[..., offset : offset + depth], self._results[..., first : first + width]
            if depth <= MAX_SERIAL_K:
                np.matmul(runs, matrix[:, : out.shape[2]], out)
            else:
                multiply_in_parts(runs, matrix[:, : out.shape[2]], ceil_div(depth, MAX_SERIAL_K), out)
        return self._sums

    def _windows(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Where in the tile the cells of the first positions start, and where they end."""
        p, positions = self._problem, np.arange(count)
        starts = _first_cells(p, positions)
        return starts - starts[0], (p.start + positions * p.down) // p.up + 1 - starts[0]

    def _plainly(self) -> np.ndarray:
        """One phase at a time, without the zeros on either side of its taps."""
        sums, (width, _, positions, _) = np.empty_like(self._sums), self._bands
        results = self._stacked(sums, positions, positions)
        for position, (start, end) in enumerate(zip(*self._windows(positions))):
            band, column = divmod(position, width)
            taps = self._matrices[band, start - self._offsets[band] : end - self._offsets[band], column]
            results[..., position] = self._runs[..., start:end] @ taps
        return sums

    def _holding_nan(self) -> np.ndarray:
        starts, ends = self._windows(self._sums.shape[1])
        before = np.zeros((len(self.tile), self.tile.shape[1] + 1), np.int32)
        np.cumsum(np.isnan(self.tile), 1, out=before[:, 1:])
        return before.take(ends, 1) > before.take(starts, 1)

    def sums(self) -> np.ndarray:
        return guarded_windows(self._multiply, self.tile, self._plainly, self._holding_nan)


def _counts(p: Resampling, bands: _Bands, periods: int, across: bool) -> Shape:
    """The (batch, channels, periods) of a block. NumPy is slow to copy a few interleaved channels at once."""
    size = bands.cells + bands.positions
    room = blocks.CACHE_BYTES // 2 // p.dtype.itemsize
    room = min(max(room, _ROWS * (size + bands.depth)), blocks.MAX_BYTES // p.dtype.itemsize)
    if across:
        channels = max(min(p.channels, room // (size + 4 * bands.depth)), 1)
        some = max(min(periods, (room // channels - bands.depth) // size), 1)
        return max(room // (channels * (some * size + bands.depth)), 1), channels, some
    lines = room // (periods * size + bands.depth)
    return (lines, 1, periods) if min(lines, p.batch) >= _MANY_LINES else (1, 1, max(room // size, 1))


def resample(p: Resampling, arrays: Arrays) -> None:
    x, y, bands = arrays["x"], arrays["y"], _bands(p)
    most = max(_MOST_WEIGHTS // max(bands.depth, p.down // p.up), bands.width)
    if bands.positions > most:  # too long a period for scratch
        for part in pieces(p.positions, most):
            each = replace(p, start=p.start + part.start * p.down, positions=len(part))
            resample(each, {**arrays, "y": y[..., part.start : part.stop]})
        return
    shift, phase = divmod(p.start, p.up)  # which keeps NumPy's integers from overflowing
    p, across = replace(p, start=phase), p.channels >= _MANY_LINES and has_channels_last(x)
    (firsts, matrices), periods = _matrices(p, bands, arrays["w"]), ceil_div(p.positions, bands.positions)
    for counts, alike in by_shape((p.batch, p.channels, periods), _counts(p, bands, periods, across)):
        block = _Block(p, firsts, matrices, counts, across and counts[0] * counts[1] > 1)
        tile = block.tile.reshape(*counts[:2], -1, copy=False)
        for batch, channels, some in alike:
            first = shift + firsts[0] + some.start * bands.cells
            low, high = (min(max(end - first, 0), tile.shape[2]) for end in (0, p.size))
            tile[..., :low] = tile[..., high:] = 0
            if low < high:
                copy(tile[..., low:high], x[batch, channels, first + low : first + high])
            target = y[batch, channels, some.start * bands.positions : some.stop * bands.positions]
            copy(target, block.sums()[:, : target.shape[2]].reshape(target.shape))
