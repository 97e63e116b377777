"""Average pooling and its gradient."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial, reduce
from math import prod

import numpy as np

from gpuconv.cpu.blocks import Arrays, add_up, at, cover, native, sum_along
from gpuconv.cpu.lines import AnyAxis, Line, real_cells, starts
from gpuconv.cpu.pooling.adaptive import cells_under, reduce_cells
from gpuconv.cpu.pooling.tiling import Pooling, Tiling, along_axes, is_one_run, reduce_windows, tiling
from gpuconv.cpu.scatter import fold, scatter, sum_type, summing_into
from gpuconv.cpu.slabs import in_space, load
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.dtypes import FLOAT64, DType, accumulator
from gpuconv.geometry.problems import AdaptivePool, Pool
from gpuconv.geometry.window import Axis

_BLAS_SUM = 256  # BLAS spreads a sum over its vector lanes, which keeps one of this length accurate


def _padded_count(axis: Axis, positions: range) -> np.ndarray:
    return np.minimum(-((starts(axis, positions) - axis.size - axis.after) // axis.dilation), axis.taps)


def _divisors(problem: Pooling, axes: Sequence[AnyAxis], positions: Box, dtype: DType) -> np.ndarray:
    if isinstance(problem, Pool) and (problem.divisor or not any(axis.leaves_input for axis in problem.window)):
        return np.array(problem.divisor or float(prod(axis.taps for axis in problem.window)), dtype)
    if isinstance(problem, Pool) and problem.count_padding:
        counts = list(map(_padded_count, problem.window, positions))
    else:
        counts = [real_cells(axis, part)[1] for axis, part in zip(axes, positions)]
    # Dividing by one number is quicker than by an array of them.
    counts = [count[:1] if count.min() == count.max() else count for count in counts]
    return np.maximum(reduce(np.multiply, along_axes(counts), np.ones(())), 1).astype(dtype)


def _real_parts(source: np.ndarray, result: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Real and imaginary parts go separately, so that an infinity in one stays out of the other."""
    return [(source.real, result.real), (source.imag, result.imag)] if result.dtype.kind == "c" else [(source, result)]


def _window_sums(x: np.ndarray, lines: Sequence[Line], dtype: DType) -> np.ndarray:
    """In an array of their own."""
    slab = load(x, lines, dtype)
    if is_one_run(slab, lines):
        plane = prod(slab.shape[2:])
        length = plane if plane <= _BLAS_SUM else slab.shape[-1]
        if length <= _BLAS_SUM:
            sums = slab.reshape(-1, length) @ np.ones(length, dtype)
            sums = sums if length == plane else sum_along(sums.reshape(-1, plane // length), 1)
            return sums.reshape(*slab.shape[:2], *[1] * len(lines))
    sums = reduce_windows(np.add, slab, lines, FLOAT64)
    return sums.copy("K") if sums is slab else sums


def forward(problem: Pooling, arrays: Arrays) -> None:
    for x, y in _real_parts(arrays["x"], arrays["y"]):
        tiles, dtype = tiling(problem, x), accumulator(native(y.dtype))
        for positions in cover(y.shape[2:], tiles.block[2:]):
            divisors = _divisors(problem, tiles.axes, positions, dtype)
            for planes in cover(y.shape[:2], tiles.block[:2]):
                sums: np.ndarray | None
                if tiles.by_axis:
                    cells = x[at(*planes, *cells_under(tiles, positions))].astype(dtype, copy=False)
                    sums = reduce_cells(np.add, cells, tiles, positions)
                else:
                    sums = add_up(_window_sums(x[at(*planes)], lines, dtype) for _, lines in tiles.lines(positions))
                np.divide(0 if sums is None else sums, divisors, out=y[at(*planes, *positions)], casting="unsafe")


def _slab(
    dy: np.ndarray, divisors: Callable[[Box], np.ndarray], dtype: DType, _: Box, positions: Box, lines: Sequence[Line]
) -> np.ndarray:
    shares = in_space(dy, at(*positions)).astype(dtype, copy=False) / divisors(positions)
    return fold(shares[(None,) * len(lines)], lines, dtype)


def _scatter_shares(problem: Pooling, dy: np.ndarray, dx: np.ndarray) -> None:
    tiles = tiling(problem, dx)
    dtype = sum_type(tiles.axes, accumulator(native(dx.dtype)))
    divisors = lru_cache(1)(partial(_divisors, problem, tiles.axes, dtype=dtype))
    for box in tiles.input_boxes(dx.shape):
        with summing_into(dx[at(*box)], dtype) as total:
            slab = partial(_slab, dy[at(*box[:2])], divisors, dtype)
            scatter(total, box[2:], tiles.axes, tiles.block[2:], tiles.taps, slab)


def _gather_shares(problem: Pooling, tiles: Tiling, dy: np.ndarray, dx: np.ndarray) -> None:
    axes, dtype = tiling(problem, dx).axes, accumulator(native(dx.dtype))
    for box in cover(dx.shape, tiles.block):
        positions = cells_under(tiles, box[2:])
        shares = dy[at(*box[:2], *positions)].astype(dtype, copy=False) / _divisors(problem, axes, positions, dtype)
        dx[at(*box)] = reduce_cells(np.add, shares, tiles, box[2:])


def backward(problem: Pooling, arrays: Arrays) -> None:
    for dy, dx in _real_parts(arrays["dy"], arrays["dx"]):
        if isinstance(problem, AdaptivePool):
            # The windows over a cell are themselves an adaptive window, with sizes and positions swapped.
            swapped = tiling(replace(problem, sizes=problem.positions, positions=problem.sizes), dx)
            if swapped.by_axis:
                _gather_shares(problem, swapped, dy, dx)
                continue
        _scatter_shares(problem, dy, dx)
