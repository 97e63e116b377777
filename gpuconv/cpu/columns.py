"""im2col and col2im."""

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import Arrays, at, fit
from gpuconv.cpu.lines import line
from gpuconv.cpu.scatter import scatter, sum_type
from gpuconv.cpu.slabs import load, windows
from gpuconv.geometry.boxes import Box, boxes
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.problems import Columns
from gpuconv.geometry.window import positions, taps


def _unflattened(problem: Columns, columns: np.ndarray) -> np.ndarray:
    """Splitting axes never copies."""
    return columns.reshape(problem.batch, problem.channels, *taps(problem.window), *positions(problem.window))


def im2col(problem: Columns, arrays: Arrays) -> None:
    x, columns, rank = arrays["x"], _unflattened(problem, arrays["columns"]), len(problem.window)
    for box in boxes(columns.shape, blocks.MOST_BYTES // max(x.itemsize, 8)):
        lines = list(map(line, problem.window, box[2 + rank :], box[2 : 2 + rank]))
        columns[at(*box)] = windows(load(x[at(*box[:2])], lines, x.dtype, order="C"), lines)


def _terms(columns: np.ndarray, tap_box: Box, position_box: Box) -> np.ndarray:
    return np.moveaxis(columns[(..., *at(*tap_box, *position_box))], (0, 1), (len(tap_box), len(tap_box) + 1))


def col2im(problem: Columns, arrays: Arrays) -> None:
    x, columns, window = arrays["x"], _unflattened(problem, arrays["columns"]), problem.window
    dtype = sum_type(window, accumulator(x.dtype.newbyteorder("=")))
    most = blocks.MOST_BYTES // max(dtype.itemsize, 8)
    plane = prod(x.shape[2:])
    planes = max(blocks.CACHE_BYTES // dtype.itemsize // max(plane, prod(columns.shape[2:])), 1)
    block = fit(columns.shape[2:], prod, most)
    for box in boxes(x.shape, min(planes * plane, most)):
        total = np.zeros(tuple(map(len, box)), dtype)
        terms = partial(_terms, columns[at(*box[:2])])
        scatter(total, box[2:], window, block[len(window) :], block[: len(window)], terms)
        x[at(*box)] = total


def choose(problem: Columns) -> tuple[str, Callable[[Columns, Arrays], None]]:
    return ("col2im, one axis at a time", col2im) if problem.backward else ("im2col, in blocks", im2col)
