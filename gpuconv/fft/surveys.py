"""Looks through an operand on the host for values that are extreme or not finite."""

from functools import lru_cache
from math import prod

import numpy as np

from gpuconv.cpu.blocks import at
from gpuconv.cpu.conv.operands import Operand
from gpuconv.cpu.replay import holds, refuse
from gpuconv.fft import tiling
from gpuconv.fft.values import ORDINARY, SAFE_EXPONENT, Survey, is_moderate
from gpuconv.geometry.boxes import boxes
from gpuconv.geometry.dtypes import DType, real_type
from gpuconv.geometry.window import Shape

_SMALL_BYTES = 1 << 19  # that may be copied to test them
_LONG_ROW = 16
_MOST = 4.0**SAFE_EXPONENT


def parts(array: np.ndarray) -> list[np.ndarray]:
    return [array.real, array.imag] if array.dtype.kind == "c" else [array]


@lru_cache(maxsize=256)
def _rows(shape: Shape, strides: Shape) -> tuple[tuple[slice, ...], Shape, Shape]:
    """The index, transposition and shape that show each plane as long rows. BLAS takes a row only forwards."""
    order = sorted(range(2, len(shape)), key=lambda axis: -abs(strides[axis]))
    lengths, step = [1], None
    for axis in order:
        if shape[axis] > 1:
            merges = step in (None, shape[axis] * abs(strides[axis]))
            lengths += [lengths.pop() * shape[axis]] if merges else [shape[axis]]
            step = abs(strides[axis])
    index = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in strides)
    return index, (0, 1, *order), (*shape[:2], *lengths)


def _row_is_ordinary(row: np.ndarray, least: float) -> bool:
    return least < float(np.vdot(row, row).real) < _MOST


def _rows_are_ordinary(rows: np.ndarray, least: float, dtype: DType) -> bool:
    rows = rows.astype(dtype, copy=False)
    squares = np.vecdot(rows, rows).real
    each = (squares.sum(tuple(range(2, squares.ndim))) if squares.ndim > 2 else squares).ravel().tolist()
    return bool(least < min(each) and sum(each) < _MOST)


def _is_ordinary(array: np.ndarray, dtype: DType) -> bool:
    """The quick test, which most pass: each plane's sum of squares is finite, and neither huge nor tiny."""
    index, order, shape = _rows(array.shape, array.strides)
    rows, least = array[index].transpose(order).reshape(shape), prod(shape[2:]) / _MOST
    if array.dtype == dtype and shape[:-1] == (1, 1) and rows.flags.c_contiguous and rows.flags.aligned:
        return holds(_row_is_ordinary, rows[0, 0], least)
    if array.nbytes > _SMALL_BYTES:
        if array.dtype.char not in "fdFD" or not (array.dtype.isnative and array.flags.aligned):
            return False
        dtype = array.dtype
    if shape[-1] < _LONG_ROW:
        rows = rows.swapaxes(-1, max(range(2, rows.ndim), key=shape.__getitem__))
    is_small = rows.size // rows.shape[-1] * rows.itemsize <= _SMALL_BYTES
    return is_small and holds(_rows_are_ordinary, rows, least, dtype)


def _peaks(part: np.ndarray) -> tuple[np.ndarray, bool, int]:
    """Each plane's largest finite magnitude, whether any value is not finite, and how many are infinite."""
    others, sizes = tuple(range(2, part.ndim)), abs(part)
    if np.isfinite(peaks := sizes.max(others)).all():
        return peaks, False, 0
    if np.isfinite(peaks := np.fmax.reduce(sizes, others, initial=0)).all():
        return peaks, True, 0
    count = int(np.count_nonzero(sizes == np.inf))
    sizes += sizes - sizes  # which makes NaN of an infinity
    return np.fmax.reduce(sizes, others, initial=0), True, count


def survey(operand: Operand) -> Survey:
    array, dtype = operand[:2]
    if is_moderate(operand) or _is_ordinary(array, dtype):
        return ORDINARY
    refuse()
    peaks, non_finite, infinities = np.zeros(array.shape[:2], real_type(dtype)), False, 0
    for box in boxes(array.shape, max(tiling.TILE_BYTES // 64 // dtype.itemsize, 1)):
        for part in parts(array[at(*box)].astype(dtype, "C", copy=False)):
            peak, any_here, count = _peaks(part)
            non_finite, infinities = non_finite or any_here, infinities + count
            np.maximum(peaks[at(*box[:2])], peak, out=peaks[at(*box[:2])])
    exponents = np.frexp(peaks)[1]
    shifts = exponents - exponents.clip(-SAFE_EXPONENT, SAFE_EXPONENT)
    return Survey(shifts if shifts.any() else None, non_finite, infinities * (dtype.kind != "c"))
