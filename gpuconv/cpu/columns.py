"""im2col and col2im."""

from collections.abc import Sequence
from functools import partial
from math import prod

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import Arrays, at, fit, native
from gpuconv.cpu.copying import copy
from gpuconv.cpu.scatter import fold, scatter, sum_type, summing_into
from gpuconv.cpu.tiles.axes import TileAxis, tile_axis
from gpuconv.cpu.tiles.padded import in_space, load, windows
from gpuconv.geometry.boxes import Box, boxes
from gpuconv.geometry.dtypes import DType, accumulator
from gpuconv.geometry.problems import Columns
from gpuconv.geometry.window import positions, taps


def _unflattened(problem: Columns, columns: np.ndarray) -> np.ndarray:
    """Splitting axes never copies."""
    return columns.reshape(problem.batch, problem.channels, *taps(problem.window), *positions(problem.window))


def im2col(problem: Columns, arrays: Arrays) -> None:
    x, columns, rank = arrays["x"], _unflattened(problem, arrays["columns"]), len(problem.window)
    for box in boxes(columns.shape, blocks.MAX_BYTES // max(x.itemsize, 8)):
        axes = list(map(tile_axis, problem.window, box[2 + rank :], box[2 : 2 + rank]))
        copy(columns[at(*box)], windows(load(x[at(*box[:2])], axes, x.dtype, order="C"), axes))


def _tile(columns: np.ndarray, dtype: DType, tap_box: Box, position_box: Box, axes: Sequence[TileAxis]) -> np.ndarray:
    terms = in_space(columns, at(*tap_box, *position_box)).astype(dtype, copy=False)
    return fold(np.moveaxis(terms, (0, 1), (len(axes), len(axes) + 1)), axes, dtype)


def col2im(problem: Columns, arrays: Arrays) -> None:
    x, columns, window = arrays["x"], _unflattened(problem, arrays["columns"]), problem.window
    dtype = sum_type(window, accumulator(native(x.dtype)))
    most = blocks.MAX_BYTES // max(dtype.itemsize, 8)
    plane = prod(x.shape[2:])
    planes = max(most // max(plane, prod(columns.shape[2:])), 1)
    block = fit(columns.shape[2:], prod, most)
    for box in boxes(x.shape, min(planes * plane, most)):
        with summing_into(x[at(*box)], dtype) as total:
            tile = partial(_tile, columns[at(*box[:2])], dtype)
            scatter(total, box[2:], window, block[len(window) :], block[: len(window)], tile)
