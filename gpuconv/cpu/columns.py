"""im2col and col2im."""

from collections.abc import Sequence
from functools import partial
from math import prod

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import Arrays, Method, at, fit, native
from gpuconv.cpu.copying import copy
from gpuconv.cpu.lines import Line, line
from gpuconv.cpu.scatter import fold, scatter, sum_type, summing_into
from gpuconv.cpu.slabs import in_space, load, windows
from gpuconv.geometry.boxes import Box, boxes
from gpuconv.geometry.dtypes import DType, accumulator
from gpuconv.geometry.problems import Columns
from gpuconv.geometry.window import positions, taps


def _unflattened(problem: Columns, columns: np.ndarray) -> np.ndarray:
    """Splitting axes never copies."""
    return columns.reshape(problem.batch, problem.channels, *taps(problem.window), *positions(problem.window))


def im2col(problem: Columns, arrays: Arrays) -> None:
    x, columns, rank = arrays["x"], _unflattened(problem, arrays["columns"]), len(problem.window)
    for box in boxes(columns.shape, blocks.MOST_BYTES // max(x.itemsize, 8)):
        lines = list(map(line, problem.window, box[2 + rank :], box[2 : 2 + rank]))
        copy(columns[at(*box)], windows(load(x[at(*box[:2])], lines, x.dtype, order="C"), lines))


def _slab(columns: np.ndarray, dtype: DType, tap_box: Box, position_box: Box, lines: Sequence[Line]) -> np.ndarray:
    terms = in_space(columns, at(*tap_box, *position_box)).astype(dtype, copy=False)
    return fold(np.moveaxis(terms, (0, 1), (len(lines), len(lines) + 1)), lines, dtype)


def col2im(problem: Columns, arrays: Arrays) -> None:
    x, columns, window = arrays["x"], _unflattened(problem, arrays["columns"]), problem.window
    dtype = sum_type(window, accumulator(native(x.dtype)))
    most = blocks.MOST_BYTES // max(dtype.itemsize, 8)
    plane = prod(x.shape[2:])
    planes = max(most // max(plane, prod(columns.shape[2:])), 1)
    block = fit(columns.shape[2:], prod, most)
    for box in boxes(x.shape, min(planes * plane, most)):
        with summing_into(x[at(*box)], dtype) as total:
            slab = partial(_slab, columns[at(*box[:2])], dtype)
            scatter(total, box[2:], window, block[len(window) :], block[: len(window)], slab)


def choose(problem: Columns) -> Method:
    if problem.backward:
        return Method("col2im, one axis at a time", partial(col2im, problem))
    return Method("im2col, in blocks", partial(im2col, problem))
