"""A large product as many small ones, for which OpenBLAS has quicker kernels on AVX-512.

They pack nothing and run near the processor's peak. If many rows on the left meet it, the right matrix must come as
contiguous panels of four vectors' width, and that copy is made here.
"""

from collections.abc import Iterator

import numpy as np

from gpuconv.cpu import blas, scratch
from gpuconv.cpu.blocks import SHORT_SUM, at
from gpuconv.cpu.copying import copy
from gpuconv.cpu.replay import do
from gpuconv.geometry.boxes import pieces
from gpuconv.geometry.dtypes import FLOAT32, FLOAT64
from gpuconv.geometry.window import ceil_div

SMALL_PRODUCT = 10**6  # multiplications, up to which OpenBLAS uses those kernels
_PANEL_BYTES, _KERNEL_ROWS = 256, 6  # what they keep in registers
_MAX_TERMS = 384  # in one sum, as in OpenBLAS's other kernels
_MIN_WORK = 1 << 23  # multiplications
_MIN_ROWS, _MIN_ROWS_TO_TRANSPOSE = 48, 256  # that repay the copy in float64
_CACHED_BYTES = 1 << 16  # of a tile of the right matrix, if it is not copied
_PAGE_BYTES = 4096  # rows that are a multiple of this apart compete for one set of the cache
_FEW_TERMS = 128  # in float32 the usual kernels are as quick, except at short sums


def _stays_in_place(left: np.ndarray, right: np.ndarray) -> bool:
    """Whether so few rows read the right matrix that it is best left where it lies."""
    (rows, terms), pitch = left.shape[-2:], right.strides[-2]
    if rows >= _MIN_ROWS or right.strides[-1] != right.itemsize:
        return False
    return right.dtype == FLOAT32 or (terms > SHORT_SUM and pitch % _PAGE_BYTES != 0)


def pay(left: np.ndarray, right: np.ndarray) -> bool:
    rows, (terms, columns), transposed = left.shape[-2], right.shape[-2:], right.strides[-1] != right.itemsize
    work, is_real = rows * terms * columns, right.dtype in (FLOAT32, FLOAT64)
    if work <= SMALL_PRODUCT or columns * right.itemsize < _PANEL_BYTES or not (is_real and blas.has_small_kernels()):
        return False
    if _stays_in_place(left, right):
        return min(rows, terms) > 1 and terms <= SHORT_SUM * _MAX_TERMS
    if right.dtype == FLOAT32:
        return work >= _MIN_WORK and terms <= _FEW_TERMS <= rows and not transposed
    return work >= _MIN_WORK and rows >= (_MIN_ROWS_TO_TRANSPOSE if transposed else _MIN_ROWS)


def _tilings(extent: int, length: int) -> Iterator[tuple[slice, int]]:
    """The run that whole tiles cover and their length, and then the same for what is left."""
    whole = extent - extent % length
    if whole:
        yield slice(whole), length
    if whole < extent:
        yield slice(whole, extent), extent - whole


def _tiles(matrices: np.ndarray, height: int, width: int) -> np.ndarray:
    """The view (..., tiles across, tiles down, height, width)."""
    *lead, rows, columns = matrices.shape
    return np.moveaxis(matrices.reshape(*lead, rows // height, height, columns // width, width), -2, -4)


def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray, parts: int) -> None:
    """`left @ right`, summed in at least this many parts."""
    (rows, terms), width = left.shape[-2:], _PANEL_BYTES // right.itemsize
    runs = at(*pieces(terms, min(ceil_div(terms, parts), _MAX_TERMS)))
    if in_place := _stays_in_place(left, right):
        width *= max(_CACHED_BYTES // (_PANEL_BYTES * max(runs[0].stop, _KERNEL_ROWS)), 1)
    height = SMALL_PRODUCT // (runs[0].stop * width) // _KERNEL_ROWS * _KERNEL_ROWS
    total = out if len(runs) == 1 or out.flags.c_contiguous else scratch.empty(out.shape, out.dtype)
    term = scratch.empty(out.shape, out.dtype) if len(runs) > 1 else total
    for run in runs:
        depth, sums = run.stop - run.start, term if run.start else total
        for across, columns in _tilings(right.shape[-1], width):
            panels = cells = _tiles(right[..., run, across], depth, columns)
            if not in_place:
                copy(panels := scratch.empty(cells.shape, cells.dtype), cells)
            for down, count in _tilings(rows, height):
                do(
                    np.matmul,
                    _tiles(left[..., down, run], count, depth),
                    panels,
                    _tiles(sums[..., down, across], count, columns),
                )
            del panels
        if run.start:
            do(np.add, total, term, total)
    if total is not out:
        copy(out, total)
