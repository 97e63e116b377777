"""Average pooling and its gradient."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np

from gpuconv.cpu.blocks import Arrays, add_up, at, cover
from gpuconv.cpu.lines import AnyAxis, real_cells, starts
from gpuconv.cpu.pooling.tiling import Pooling, along_axes, reduce_windows, tiling
from gpuconv.cpu.scatter import scatter, sum_type
from gpuconv.cpu.slabs import load
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.dtypes import FLOAT64, DType, accumulator
from gpuconv.geometry.problems import Pool
from gpuconv.geometry.window import Axis


def _padded_count(axis: Axis, positions: range) -> np.ndarray:
    return np.minimum(-((starts(axis, positions) - axis.size - axis.after) // axis.dilation), axis.taps)


def _divisors(problem: Pooling, axes: Sequence[AnyAxis], positions: Box, dtype: DType) -> np.ndarray:
    if isinstance(problem, Pool) and problem.divisor:
        return np.array(problem.divisor, dtype)
    if isinstance(problem, Pool) and problem.count_padding:
        counts = list(map(_padded_count, problem.window, positions))
    else:
        counts = [real_cells(axis, part)[1] for axis, part in zip(axes, positions)]
    # Dividing by one number is quicker than by an array of them.
    counts = [count[:1] if count.min() == count.max() else count for count in counts]
    return np.maximum(reduce(np.multiply, along_axes(counts), 1.0), 1).astype(dtype)


def _real_parts(source: np.ndarray, result: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, DType]]:
    """Real and imaginary parts go separately, so that an infinity in one stays out of the other."""
    for pair in (
        [(source.real, result.real), (source.imag, result.imag)] if result.dtype.kind == "c" else [(source, result)]
    ):
        yield *pair, accumulator(pair[1].dtype.newbyteorder("="))


def forward(problem: Pooling, arrays: Arrays) -> None:
    for x, y, dtype in _real_parts(arrays["x"], arrays["y"]):
        tiles = tiling(problem, x)
        for positions in cover(y.shape[2:], tiles.block[2:]):
            divisors = _divisors(problem, tiles.axes, positions, dtype)
            for planes in cover(y.shape[:2], tiles.block[:2]):
                source = x[at(*planes)]
                sums = add_up(_window_sums(source, lines, dtype) for _, lines in tiles.lines(positions))
                y[at(*planes, *positions)] = 0 if sums is None else np.divide(sums, divisors, out=sums)


def _window_sums(x, lines, dtype):
    slab = load(x, lines, dtype)
    sums = reduce_windows(np.add, slab, lines, FLOAT64)
    return sums.copy("K") if sums is slab else sums


def _shares(
    problem: Pooling, axes: Sequence[AnyAxis], dy: np.ndarray, dtype: DType, _taps: Box, positions: Box
) -> np.ndarray:
    shares = dy[:, :, *at(*positions)].astype(dtype, copy=False) / _divisors(problem, axes, positions, dtype)
    return shares[(None,) * len(axes)]


def backward(problem: Pooling, arrays: Arrays) -> None:
    for dy, dx, dtype in _real_parts(arrays["dy"], arrays["dx"]):
        tiles = tiling(problem, dx)
        for box in tiles.input_boxes(dx.shape):
            target = dx[at(*box)]
            total = np.zeros_like(target, sum_type(tiles.axes, dtype))
            shares = partial(_shares, problem, tiles.axes, dy[at(*box[:2])], dtype)
            scatter(total, box[2:], tiles.axes, tiles.block[2:], tiles.taps, shares)
            target[...] = total
