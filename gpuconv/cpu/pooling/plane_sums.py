"""The sum of each plane, as products with vectors of ones, which BLAS takes at the speed of memory."""

from math import prod

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import SHORT_SUM, add_up, at, sum_along, widened
from gpuconv.cpu.replay import assign, constant, do
from gpuconv.geometry.boxes import pieces

_BLAS_SUM = 256  # BLAS spreads a sum along a row over its vector lanes, which keeps one of this length accurate
_LARGE_PLANE = _BLAS_SUM * SHORT_SUM  # cells, which repay calls of BLAS of their own


def _cells(x: np.ndarray) -> np.ndarray | None:
    """The view (images or planes, cells, channels that lie side by side), if there is one."""
    if x.flags.c_contiguous:
        return x.reshape(x.shape[0] * x.shape[1], prod(x.shape[2:]), 1)
    last = np.moveaxis(x, 1, -1)
    return last.reshape(len(x), -1, x.shape[1]) if last.flags.c_contiguous else None


def can_run(x: np.ndarray) -> bool:
    return x.shape[0] * x.shape[1] * x.itemsize <= blocks.MAX_BYTES and x.flags.aligned and _cells(x) is not None


def _ones(count: int, like: np.ndarray) -> np.ndarray:
    return constant(np.ones(count, like.dtype))


def _along_rows(rows: np.ndarray) -> np.ndarray:
    do(np.matmul, rows, _ones(rows.shape[1], rows), sums := scratch.empty((len(rows),), rows.dtype))
    return sums[:, None]


def _folded(cells: np.ndarray, again: bool = True) -> np.ndarray:
    """Adds up a few equal parts of each plane, twice. So little is then left that float64 costs nothing."""
    images, count, channels = cells.shape
    parts = min(count, SHORT_SUM)
    length, left = divmod(count, parts)
    sums = scratch.empty((images, length * channels), cells.dtype)
    do(np.matmul, _ones(parts, cells), cells[:, : count - left].reshape(images, parts, -1), sums)
    if length > 1:
        shorter = sums.reshape(images, length, channels)
        sums = _folded(shorter, False) if again else sum_along(shorter, 1)
    if left:
        do(np.add, sums, _folded(cells[:, -left:]), sums)
    return sums


def _sums(cells: np.ndarray) -> np.ndarray | None:
    if cells.shape[2] == 1 and cells.shape[1] < _LARGE_PLANE:
        return add_up(_along_rows(cells[:, run, 0]) for run in at(*pieces(cells.shape[1], _BLAS_SUM)))
    most = max(blocks.MAX_BYTES // cells.itemsize // cells.shape[2], SHORT_SUM)
    return add_up(_folded(cells[:, run]) for run in at(*pieces(cells.shape[1], most)))


def plane_sums(x: np.ndarray) -> np.ndarray:
    """Of shape (batch, channels, 1, ...)."""
    cells = _cells(x)
    assert cells is not None
    sums = scratch.empty((len(cells), cells.shape[2]), widened(x.dtype) if cells.shape[1] > _BLAS_SUM else x.dtype)
    for some in at(*pieces(len(cells), max(blocks.MAX_BYTES // cells[0].nbytes, 1))):
        assign(sums[some], _sums(cells[some]))
    return sums.reshape(*x.shape[:2], *[1] * (x.ndim - 2))
