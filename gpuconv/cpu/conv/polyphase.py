"""One filter along long lines at any stride, whole or fractional, as products with banded matrices.

The phases of the filter repeat after a period of positions. A band of neighbouring positions reads a short run of
cells, so in every period and on every line it is that run times the same small matrix. Away from a line's ends, BLAS
reads the input and writes the result where they lie.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from math import lcm
from typing import NamedTuple

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import Arrays, at, chunks, cover, has_channels_last
from gpuconv.cpu.conv.guard import guarded_windows, is_finite
from gpuconv.cpu.conv.matrices import MAX_K, MAX_SERIAL_K, multiply_in_parts
from gpuconv.cpu.conv.operands import Operand, Output, has_zero_padding
from gpuconv.cpu.copying import copy
from gpuconv.cpu.pooling.lines import reduce_run
from gpuconv.cpu.replay import do, holds
from gpuconv.cpu.tiles.padded import restrided
from gpuconv.geometry.boxes import Box, even_length, pieces
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.problems import Conv, Pass, Resampling
from gpuconv.geometry.window import Window, ceil_div, round_up

_WIDTH, _WIDEST, _VECTOR_BYTES = 32, 128, 64  # positions in a band: usually, and when many share each cell
_FEW_OVERLAPS, _LONG_ROW = 6, 48  # so few windows over a cell, with so many taps, are quicker as dot products
_MANY_LINES = 8  # from which the lines are a matrix's rows; with fewer, one line's periods are
_ROWS = 64  # that repay a call to BLAS
_MOST_WEIGHTS, _FEW_WEIGHTS = 1 << 21, 1 << 15  # in all the matrices: at most, and for their taps to be remembered
_LONG_LINE = 1 << 12  # cells or positions that repay taking a line by itself, and its ends apart


class _Bands(NamedTuple):
    width: int  # positions in a band
    depth: int  # cells that it reads
    positions: int  # in a period
    cells: int  # from one period to the next
    turns: int  # BLAS allows no overlap among a matrix's rows, so a line's periods are dealt out in turn to so many


@lru_cache(maxsize=256)
def _bands(p: Resampling) -> _Bands:
    """A band is narrow enough for its matrix to be no more than about half zeros, unless that would waste a vector."""
    overlap = p.taps // p.down  # positions that read each cell
    width = _WIDTH if overlap >= _WIDTH else min(max(_VECTOR_BYTES // p.dtype.itemsize, 8), 1 + 8 * overlap)
    width = max(width, min(p.up // p.down, _WIDEST))
    if p.up == 1 and overlap <= _FEW_OVERLAPS and p.taps >= _LONG_ROW:
        width = 1
    width = max(min(width, _MOST_WEIGHTS // (16 * p.taps // p.up + 1), p.positions), 1)
    period = lcm(p.up, width) if p.up < _WIDTH else p.up
    depth = max(((width - 1) * p.down + p.taps - 1) // p.up + 1, min(width, 2))  # `matmul` is slow at one term
    if period >= p.positions:
        return _Bands(width, depth, p.positions, 0, 1)
    return _Bands(width, depth, period, cells := period // p.up * p.down, ceil_div(depth, cells))


def _windows(p: Resampling, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first cell of each, and the one after its last, counted from the first cell of position 0."""
    taps = p.start % p.up + positions * p.down
    origin = (p.start % p.up - p.taps) // p.up
    return (taps - p.taps) // p.up - origin, taps // p.up - origin


def _taps(p: Resampling) -> np.ndarray:
    """Which tap belongs at each place of the matrices (bands, cells, positions), counting from 1."""
    width, depth, period = _bands(p)[:3]
    positions = np.arange(round_up(period, width)).reshape(-1, 1, width)
    cells = _windows(p, positions[..., :1])[0] + np.arange(depth)[:, None] + (p.start % p.up - p.taps) // p.up + 1
    return 1 + p.start % p.up + positions * p.down - cells * p.up


_remembered_taps = lru_cache(maxsize=16)(_taps)


def _fill_matrices(p: Resampling, w: np.ndarray, matrices: np.ndarray) -> None:
    between_zeros = np.zeros(p.taps + 2, p.dtype)
    between_zeros[1:-1] = w
    between_zeros.take((_remembered_taps if matrices.size <= _FEW_WEIGHTS else _taps)(p), None, matrices, "clip")


class _Block(NamedTuple):
    """So many periods of a `tile` (lines, cells) give `sums` (lines, positions)."""

    problem: Resampling
    matrices: np.ndarray
    offsets: list[int]  # of each band's cells in its period
    periods: int
    tile: np.ndarray
    sums: np.ndarray

    def _stacked(self, lines: np.ndarray, period: int, length: int) -> np.ndarray:
        """The view (turns, rows, length)."""
        (between, step), turns = lines.strides, min(_bands(self.problem).turns, self.periods)
        if len(lines) > 1:
            return restrided(lines, (self.periods, len(lines), length), (period * step, between, step))
        return restrided(lines, (turns, self.periods // turns, length), (period * step, turns * period * step, step))

    def _operands(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        _, depth, positions, cells, _ = _bands(self.problem)
        return self._stacked(self.tile, cells, self.offsets[-1] + depth), self._stacked(sums, positions, positions)

    def multiply(self) -> np.ndarray:
        (runs, results), (_, depth, width) = self._operands(self.sums), self.matrices.shape
        parts = ceil_div(depth, MAX_SERIAL_K if width > 1 else MAX_K)
        for band, (offset, matrix) in enumerate(zip(self.offsets, self.matrices)):
            cells, out = runs[..., offset : offset + depth], results[..., band * width : (band + 1) * width]
            if parts == 1:
                do(np.matmul, cells, matrix[:, : out.shape[2]], out)
            else:
                multiply_in_parts(cells, matrix[:, : out.shape[2]], parts, out)
        return self.sums

    def plainly(self) -> np.ndarray:
        """One phase at a time, without the zeros on either side of its taps."""
        runs, results = self._operands(sums := np.empty_like(self.sums))
        for position, (start, end) in enumerate(zip(*_windows(self.problem, np.arange(results.shape[2])))):
            band, column = divmod(position, self.matrices.shape[2])
            taps = self.matrices[band, start - self.offsets[band] : end - self.offsets[band], column]
            results[..., position] = runs[..., start:end] @ taps
        return sums

    def holding_nan(self) -> np.ndarray:
        p, nans = self.problem, np.isnan(self.tile)
        if p.up == 1 and len(nans) == 1:
            return reduce_run(np.logical_or, nans[0], p.taps, 1)[:: p.down][None, : self.sums.shape[1]]
        before, reached = np.zeros((len(nans), nans.shape[1] + 1), np.int32), np.empty(self.sums.shape, bool)
        np.cumsum(nans, 1, out=before[:, 1:])
        _, depth, positions, cells, _ = _bands(p)
        starts, ends = _windows(p, np.arange(positions))
        counts = self._stacked(before, cells, self.offsets[-1] + depth + 1)
        np.greater(counts[..., ends], counts[..., starts], out=self._stacked(reached, positions, positions))
        return reached


def _lines(lines: int, length: int, dtype: DType, across: bool) -> np.ndarray:
    """Scratch (lines, length), in which neighbouring lines are neighbours in memory if `across`."""
    return scratch.empty((length, lines), dtype).T if across else scratch.empty((lines, length), dtype)


def _boxes(p: Resampling, across: bool, interior: range) -> Iterator[Box]:
    """Of (batch, channels, periods). NumPy is slow to copy a few interleaved channels at once."""
    bands = _bands(p)
    size, extents = (
        bands.cells + bands.positions,
        (p.batch, p.channels, periods := ceil_div(p.positions, bands.positions)),
    )
    room = max(blocks.CACHE_BYTES // 2 // p.dtype.itemsize, _ROWS * size * (bands.turns + 1))
    room = min(room, blocks.MAX_BYTES // p.dtype.itemsize)
    if across:
        channels = max(min(p.channels, room // (size + 4 * bands.depth)), 1)
        some = max(min(periods, (room // channels - bands.depth) // size), 1)
        return cover(extents, (max(room // (channels * (some * size + bands.depth)), 1), channels, some))
    if min(lines := room // (periods * size + bands.depth), p.batch) >= _MANY_LINES:
        return cover(extents, (lines, 1, periods))
    interior = interior[: len(interior) // bands.turns * bands.turns]
    runs = [range(periods)]
    if len(interior) * size >= 4 * _LONG_LINE and bands.depth <= MAX_SERIAL_K * (1 if bands.width > 1 else 8):
        runs = [range(interior.start), interior, range(interior.stop, periods)]
    parts = [
        part
        for run in runs
        if run
        for part in chunks(run, round_up(even_length(len(run), max(room // size, 1)), bands.turns))
    ]
    return ((*line, part) for line in cover(extents[:2], (1, 1)) for part in parts)


def _suits_blas(line: np.ndarray, dtype: DType) -> bool:
    return line.size == line.shape[-1] and line.dtype == dtype and line.flags.c_contiguous and line.flags.aligned


def _filter(p: Resampling, x: Operand, w: np.ndarray, y: Output) -> None:
    """x and y are (batch, 1, channels, cells)."""
    width, depth, positions, cells, turns = _bands(p)
    if positions > (most := max(_MOST_WEIGHTS // max(depth, p.down // p.up), width)):  # too long a period for scratch
        for part in pieces(p.positions, most):
            each = replace(p, start=p.start + part.start * p.down, positions=len(part))
            _filter(each, x, w, y.part(*[slice(None)] * 3, *at(part)))
        return
    offsets = _windows(p, np.arange(0, positions, width))[0].tolist()
    do(_fill_matrices, p, w, matrices := scratch.empty((len(offsets), depth, width), p.dtype))
    origin, reach, step = (p.start - p.taps) // p.up + 1, offsets[-1] + depth, max(cells, 1)
    interior = range(
        ceil_div(max(-origin, 0), step), min((p.size - origin - reach) // step + 1, p.positions // positions)
    )
    across = p.channels >= _MANY_LINES and has_channels_last(x.array[:, 0])
    for batch, channels, some in _boxes(p, across, interior):
        lines, first = len(batch) * len(channels), origin + some.start * cells
        periods = len(some) if lines > 1 or len(some) < turns else round_up(len(some), turns)
        length, planes = (periods - 1) * cells + reach, at(batch, range(1), channels)
        low, high = (min(max(end - first, 0), length) for end in (0, p.size))
        source = x.array[*planes, max(first + low, 0) : max(first + high, 0)]
        target = y.part(*planes, slice(some.start * positions, some.stop * positions))
        stored = target.array.shape[3] == periods * positions and _suits_blas(target.array, p.dtype)
        sums = target.array[0, 0] if stored else _lines(lines, periods * positions, p.dtype, across)
        in_place = high - low == length and _suits_blas(source, p.dtype) and not x.conjugate
        if in_place and (p.up == width == 1 or holds(is_finite, source)):
            _Block(p, matrices, offsets, periods, source[0, 0], sums).multiply()
        else:
            block = _Block(p, matrices, offsets, periods, _lines(lines, length, p.dtype, across), sums)
            tile = block.tile.reshape(*source.shape[:3], length, copy=False)
            for padding in (tile[..., :low], tile[..., high:]):
                if padding.size:
                    scratch.filled(padding)
            copy(tile[..., low:high], source)
            if x.conjugate:
                do(np.conjugate, tile, tile)
            guarded_windows(block.multiply, block.tile, block.plainly, block.holding_nan)
        target.finish(target.array if stored else sums[:, : target.array.shape[3]].reshape(target.array.shape))


def resample(p: Resampling, arrays: Arrays) -> None:
    _filter(p, Operand(arrays["x"][:, None], p.dtype), arrays["w"], Output(arrays["y"][:, None], p.dtype))


def can_run(p: Conv) -> bool:
    return len(p.window) == p.channels == p.filters == p.window[0].dilation == 1 and has_zero_padding(p) and p.batch > 0


def pays(p: Conv) -> bool:
    """Toeplitz matrices take short lines, and those of many groups, together."""
    (axis,) = p.window
    is_long = min(axis.size, axis.covered) >= _LONG_LINE * (1 if p.batch * p.groups == 1 else 8)
    overlapping = axis.taps > (axis.stride if p.direction is Pass.forward else 1)
    return is_long and overlapping and axis.taps <= min(MAX_K * axis.stride, axis.size // 2)


def _each_group(p: Resampling, x: Operand, w: Operand, y: Output) -> None:
    for group, taps in enumerate(w.array[:, 0, 0]):
        index = slice(None), slice(group, group + 1)
        _filter(p, x.part(*index), w.converted(taps), y.part(*index))


def correlate(x: Operand, w: Operand, y: Output, window: Window) -> None:
    (a,) = window
    problem = Resampling(len(x.array), 1, a.size, a.taps, 1, a.stride, a.taps - 1 - a.before, a.positions, y.dtype)
    _each_group(problem, x, w._replace(array=w.array[..., ::-1]), y)


def input_gradient(y: Operand, w: Operand, x: Output, window: Window) -> None:
    (a,) = window
    _each_group(Resampling(len(y.array), 1, a.positions, a.taps, a.stride, 1, a.before, a.size, x.dtype), y, w, x)
