"""Roughly how long a problem takes on one thread, which is enough to tell whether and how to split it."""

from dataclasses import replace
from math import prod

from gpuconv.cpu.tiles.axes import trimmed
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.problems import (
    AdaptivePool,
    Algorithm,
    Columns,
    Conv,
    Pass,
    Pool,
    Problem,
    Reduction,
    Resampling,
    Unpool,
)
from gpuconv.geometry.window import Window, positions, sizes, taps

_TINY_NS = 150_000
_SERIAL_PRODUCT, _SERIAL_COMPLEX_PRODUCT = 1 << 18, 1 << 12  # multiplications that BLAS keeps on one thread

# In nanoseconds, for float32.
_MULTIPLY, _LOWER, _MOVE = 0.011, 0.03, 0.2  # each multiplication, each element of im2col, and each of an array
_BANDED = 1.5  # times as many multiplications, by zeros, for one or two filters
_ROW = 2  # starting to copy each row
_FLIP = 0.7  # each weight of an input gradient
_TRANSFORM, _SPECTRAL_MULTIPLY = 2.5, 0.3  # each cell of an FFT, and of a product of spectra
_POOL, _LOCATE = 0.3, 1.2  # each cell and position
_GATHERED = 3  # times as long, for adaptive windows
_SHORTEST_ROW = 8  # cells; shorter ones are copied along another axis
_MOST_COPIES = 32  # of a cell; methods for larger kernels copy no more


def _cells(window: Window) -> int:
    return prod(min(axis.size, axis.covered) for axis in window)


def _multiplications(p: Conv | Resampling) -> int:
    if isinstance(p, Resampling):  # of which about half are by zeros
        return p.batch * p.channels * p.positions * 2 * (p.taps // p.up + 1)
    return p.batch * p.groups * p.filters * p.channels * prod(taps(p.window)) * prod(positions(p.window))


def _convolution(p: Conv) -> float:
    images, places = p.batch * p.groups, prod(positions(p.window))
    x, y = images * p.channels * _cells(p.window), images * p.filters * places
    w = p.groups * p.filters * p.channels * prod(taps(p.window))
    if p.algorithm is Algorithm.fft:
        lengths = [min(axis.covered, axis.size + axis.span) for axis in p.window]  # zeros wrap around
        tile = prod(min(length, 4 * axis.span) for length, axis in zip(lengths, p.window))
        padded = images * prod(lengths)
        transformed = padded * (p.channels + p.filters) + p.groups * p.filters * p.channels * tile
        return _TRANSFORM * transformed + _SPECTRAL_MULTIPLY * padded * p.channels * p.filters
    p = replace(p, window=tuple(map(trimmed, p.window)))
    backward, copied = p.direction is Pass.backward_input, p.channels
    if backward and all(axis.stride == 1 for axis in p.window):  # a forward pass over y, unless y is far the larger
        copied = min(p.filters, 3 * p.channels)
    lowered = images * copied * min(prod(taps(p.window)) * places, _MOST_COPIES * _cells(p.window))
    multiplied = _multiplications(p) * (_BANDED if p.filters <= 2 else 1)
    moving = _MOVE * (x + y + w) + _ROW * (x + y) / max(p.window[-1].positions, _SHORTEST_ROW) + _FLIP * w * backward
    return _MULTIPLY * multiplied + _LOWER * lowered + moving


def _elements(p: Pool | AdaptivePool | Unpool | Columns) -> int:
    if isinstance(p, AdaptivePool | Unpool):
        return p.batch * p.channels * (prod(p.sizes) + prod(p.positions))
    copies = prod(taps(p.window)) if isinstance(p, Columns) else 1
    return p.batch * p.channels * (_cells(p.window) + copies * prod(positions(p.window)))


def is_plane_sum(p: Problem) -> bool:
    """Whether it is a global average or its gradient, which is a single pass through memory."""
    return isinstance(p, Pool) and p.reduction is Reduction.avg and taps(p.window) == sizes(p.window)


def nanoseconds(problem: Problem) -> float:
    if isinstance(problem, Conv):
        return _convolution(problem) * accumulator(problem.dtype).itemsize / 4
    if isinstance(problem, Resampling):
        moved = problem.batch * problem.channels * (problem.size + problem.positions)
        return (_MULTIPLY * _multiplications(problem) + _MOVE * moved) * problem.dtype.itemsize / 4
    if isinstance(problem, Unpool | Columns):
        return _POOL * _elements(problem)
    if is_plane_sum(problem):
        return _MOVE / 2 * _elements(problem)
    locating = problem.backward and problem.reduction is Reduction.max
    return (
        (_LOCATE if locating else _POOL) * _elements(problem) * (_GATHERED if isinstance(problem, AdaptivePool) else 1)
    )


def is_tiny(problem: Problem) -> bool:
    """Whether no thread but the caller's would work on it, not even one of BLAS's."""
    if not isinstance(problem, Conv | Resampling):
        return _elements(problem) <= _SERIAL_PRODUCT and nanoseconds(problem) < _TINY_NS
    most = _SERIAL_COMPLEX_PRODUCT if problem.dtype.kind == "c" else _SERIAL_PRODUCT
    return _multiplications(problem) <= most and nanoseconds(problem) < _TINY_NS
